"""For `make test-oldest`: prints the lowest versions that pyproject.toml allows, or the tests to run."""

import re
import sys
import tomllib
from pathlib import Path

TESTS = {
    "cli/test_commands.py": [
        "test_run_reports_time_memory_and_agreement",
        "test_the_summary_says_simulated_and_progress_stays_off_standard_output",
        "test_a_saved_program_runs_on_a_users_input_and_has_no_reference",
        "test_failures_have_a_cause_and_an_exit_status",
        "test_help_does_not_import_the_compiler",
    ],
    "frontends/test_experts.py": ["test_a_model_in_its_default_form_runs_every_expert_and_says_so"],
    "frontends/test_hlo.py": ["test_each_kind_of_message_is_told_by_its_content"],
    "frontends/test_hugging_face.py": [
        "test_a_batch_of_pictures_matches_pytorch",
        "test_a_picture_as_people_save_it_reads_like_a_plain_one",
        "test_a_decoder_with_rotary_positions_and_grouped_queries",
    ],
    "frontends/test_jax.py": [
        "test_stablehlo_as_text_and_as_bytecode",
        "test_pytrees_go_in_and_out_and_weights_cannot_change",
    ],
    "frontends/test_onnx.py": [
        "test_shape_arithmetic_folds_and_a_written_out_norm_is_recognised",
        "test_external_data_is_found_beside_the_model_and_named_when_it_is_gone",
    ],
    "frontends/test_onnx_quantised.py": ["test_a_network_from_quantize_static"],
    "frontends/test_pytorch.py": [
        "test_nested_keyword_and_fixed_arguments_and_nested_results",
        "test_everything_unsupported_is_listed_at_once_with_its_line",
        "test_a_saved_program_with_a_dynamic_batch_takes_its_examples_shapes",
    ],
    "frontends/test_pytorch_state.py": [],
    "frontends/test_pytorch_writes.py": [],
    "frontends/test_recurrent.py": ["test_pytorchs_layers"],
    "frontends/test_torch_backend.py": [],
    "generation/test_generator.py": ["test_prompts_end_at_different_times_and_may_outnumber_the_batch"],
    "generation/test_speech.py": [],
    "partition/test_cluster.py": [],
    "test_diagram.py": [],
    "test_sweep.py": ["test_a_cluster_gives_the_same_rows_though_a_worker_is_killed"],
}
"""Some tests of each file, or all of them if none is named. Together they use every dependency."""


def pins():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [x for name, extra in project["optional-dependencies"].items() if name != "dev" for x in extra]
    for requirement in [*project["dependencies"], *extras]:
        if not (found := re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)):
            sys.exit(f"pyproject.toml gives {requirement} no lowest version")
        yield f"{found[1]}=={found[2]}"


def tests():
    for file, names in TESTS.items():
        yield from [f"tests/{file}::{name}" for name in names] or [f"tests/{file}"]


if __name__ == "__main__":
    print(*{"pins": pins, "tests": tests}[sys.argv[1]](), sep="\n")
