import subprocess
import sys

import numpy as np
import pytest
from command_line import figures, tilewright
from support import normal
from xla_support import snapshots

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.frontends.hlo.text import module_of_text
from tilewright.xla.contents import read_contents
from tilewright.xla.literals import make_literal, type_of
from tilewright.xla.schema import message

TEXT = """HloModule example
ENTRY main {
  x = f32[2,3] parameter(0)
  w = f32[3] constant({1, 2, 3})
  b = f32[2,3] broadcast(w), dimensions={1}
  ROOT y = f32[2,3] multiply(x, b), metadata={op_name="scale" source_file="net.py" source_line=7}
}"""
X = normal(2, 3)


@pytest.fixture(scope="module")
def module():
    return module_of_text(TEXT)


def saved(tmp_path, data, name="module.pb"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
    return tmp_path / name


@pytest.mark.filterwarnings("ignore::tilewright.SaturationWarning")
def test_stablehlos_test_programs_give_their_stored_results_or_are_refused(tmp_path):
    matched = 0
    for name, data in snapshots().items():
        try:
            model = import_model(saved(tmp_path, data))
        except tw.UnsupportedError:
            continue
        instructions = [
            x for computation in read_contents(data).module.computations for x in computation.instructions
        ]
        tolerance = 2e-2 if any(type_of(x.shape).endswith("float16") for x in instructions) else 1e-4
        outputs = tw.compile(model, tiles=8, effort=0).run(*model.inputs).outputs
        for got, wanted in zip(outputs, model.stored_outputs, strict=True):
            allowed = tolerance * (wanted.dtype.kind == "f")
            np.testing.assert_allclose(
                got.astype(float), wanted.astype(float), allowed, allowed, err_msg=name
            )
        matched += 1
    assert matched >= 240


def test_each_kind_of_message_is_told_by_its_content(module, tmp_path):
    hlo, arguments, wanted = {"hlo_module": module}, [make_literal(X)], X * np.float32([1, 2, 3])
    for proto, reference in [
        (module, "the Graph in F32"),
        (message("HloProto", **hlo), "the Graph in F32"),
        (message("HloUnoptimizedSnapshot", **hlo, partitions=[{"arguments": arguments}]), "the Graph in F32"),
        (
            message("HloSnapshot", hlo=hlo, arguments=arguments, result=make_literal(wanted)),
            "the snapshot's stored result",
        ),
    ]:
        found = figures("run", saved(tmp_path, proto), "--tiles=1")
        assert (found["reference"], found["max_abs_error"]) == (reference, 0)
        assert found["random_inputs"] == ("Snapshot" not in proto.DESCRIPTOR.name)


def test_a_message_needs_neither_jax_nor_tensorflow(module, tmp_path):
    script = "import sys, tilewright.frontends as f; f.import_model(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script, saved(tmp_path, module)], capture_output=True, check=True, text=True
    )
    assert not {"jax", "jaxlib", "tensorflow", "torch", "onnx"} & set(loaded.stdout.split())


def test_text_as_people_save_it_keeps_names_and_lines(tmp_path):
    program = tw.compile(saved(tmp_path, TEXT.replace("\n", "\r\n").encode("utf-16"), "a.hlo"), tiles=1)
    np.testing.assert_array_equal(program(X), X * np.float32([1, 2, 3]))
    assert ("scale", "net.py:7") in program._executable.labels


def test_what_is_ignored_gets_a_notice(tmp_path):
    text = TEXT.replace("example", "example, input_output_alias={ {}: (0, {}, may-alias) }").replace(
        "parameter(0)", "parameter(0), sharding={replicated}"
    )
    notes = " ".join(figures("compile", saved(tmp_path, text.encode(), "a.hlo"), "--tiles=1")["notes"])
    assert "Aliasing" in notes
    assert "Sharding" in notes


def changed(module, name, **fields):
    copy = message("HloModuleProto")
    copy.CopyFrom(module)
    instructions = {x.name: x for x in copy.computations[0].instructions}
    for field, value in fields.items():
        instructions[name].ClearField(field)
        instructions[name].MergeFrom(message("HloInstructionProto", **{field: value(instructions)}))
    return copy


def shortened(instructions):
    literal = make_literal(np.float32([1, 2]))
    literal.shape.dimensions[0] = 3
    return literal


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda m: b"", "it is empty"),
        (lambda m: m.SerializeToString()[:90], "cut short"),
        (lambda m: TEXT.replace("{1, 2, 3}", "{...}").encode(), "on line 4, a constant is printed as {...}"),
        (lambda m: changed(m, "b", operand_ids=lambda x: [x["y"].id]), "operands form a cycle: b -> y -> b"),
        (lambda m: changed(m, "b", operand_ids=lambda x: [99]), "id 99, which does not exist"),
        (lambda m: changed(m, "w", literal=shortened), "has 2 elements, not 3"),
    ],
)
def test_a_damaged_module_gets_one_clear_error(module, tmp_path, spoil, cause):
    complaint = tilewright("compile", saved(tmp_path, spoil(module)), status=2).stderr
    assert cause in complaint.splitlines()[-1]
