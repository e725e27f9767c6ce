"""`--chips`, from a model to its outputs on simulated chips."""

import numpy as np
import pytest
from command_line import figures, tilewright
from random_graphs import RandomGraph
from support import assert_close, loop_counts, normal, run_and_compare, small_network
from tiny_decoders import tiny_model

import tilewright as tw
from tilewright.cache import alike

SMALL_SIGLIP = ["siglip-so400m", "--tiles", 8, "--effort", 0]
SMALL_SIGLIP += [f"--dim={size}" for size in ("layers=4", "tokens=9", "width=32", "heads=4", "hidden=64")]


def layers(count, width=64):
    g = tw.Graph()
    x = g.input("x", (8, width))
    for layer in range(count):
        with g.named(f"layers.{layer}"):
            x = g.map("tanh", g.matmul(x, g.constant(normal(width, width, seed=layer, scale=width**-0.5))))
    g.output(x)
    return g


@pytest.fixture
def compiles(monkeypatch):
    """The Modules that are really compiled."""
    seen, original = [], alike.compile_through_cache
    monkeypatch.setattr(alike, "compile_through_cache", lambda x: seen.append(x) or original(x))
    return seen


@pytest.mark.parametrize("parallel", ["pipeline", "tensor"])
@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_match_the_reference(seed, parallel):
    model, chips = RandomGraph(seed), 2 + seed % 4
    x = model.g.reshape(model.values[-1], (-1, *(model.values[-1].shape[-1:] or (1,))))
    for layer in range(3):  # so that there is always something to cut
        weights = normal(x.shape[-1], 11, seed=layer, scale=x.shape[-1] ** -0.5)
        x = model.g.map("tanh", model.g.matmul(x, model.g.constant(weights)))
    model.g.output(x)
    program = run_and_compare(model.g, model.inputs, tiles=5, chips=chips, parallel=parallel, effort=0)
    assert program.report("summary")["chips"] == chips


@pytest.mark.parametrize(
    ("name", "chips", "parallel"),
    [("llama", 3, "pipeline"), ("llama", 2, "tensor"), ("t5", 2, "pipeline"), ("gpt2", 3, "tensor")],
)
def test_a_generator_gives_the_tokens_of_transformers(name, chips, parallel, tmp_path):
    options = {"chips": chips, "parallel": parallel, "precision": "model", "tiles": 4, "effort": 0}
    generator, prompts = tw.compile_generator(tiny_model(name), 16, 2, **options), [[5, 9, 3], [7]]
    wanted = generator.reference_tokens(prompts, 6)
    assert generator.generate(prompts, 6).tokens == wanted
    assert generator.generate(prompts, 6, temperature=0.7, top_k=1).tokens == wanted
    generator.save(tmp_path / "saved.twp")
    assert tw.compile_generator(tmp_path / "saved.twp").generate(prompts, 6).tokens == wanted


def test_stages_that_are_alike_compile_once_and_keep_their_own_weights(compiles):
    program = run_and_compare(layers(12), [normal(8, 64)], chips=6, parallel="pipeline", effort=0)
    assert len(compiles) == 3  # the first stage, the last, and those between
    assert all(loop_counts(program._on_chip(chip)) == [2] for chip in range(6))
    names = {name for name, _ in program._on_chip(2)._executable.labels}
    assert "layers.*" in names
    assert not names & {"layers.2", "layers.3"}


def test_ranks_that_are_alike_compile_once_with_their_collectives_in_a_loop(compiles):
    program = run_and_compare(layers(8), [normal(8, 64)], chips=4, parallel="tensor", effort=0)
    assert len(compiles) == 1
    assert loop_counts(program) == [4]


def test_layers_with_their_own_fp8_scales_are_rolled_again():
    g, scales = tw.Graph(), np.float32([1, 2**-6, 2**6, 1] * 2)[:, None, None]
    weights = g.constant(scales * normal(8, 32, 32, scale=0.2))
    g.output(
        g.repeat(8, lambda _, x, w: g.norm(g.matmul(x, w), epsilon=1e-9), [g.input("x", (8, 32))], [weights])[
            0
        ]
    )
    x, options = normal(8, 32), {"precision": "fp8", "tiles": 4, "effort": 0}
    program = tw.compile(g, chips=2, parallel="pipeline", **options)
    assert loop_counts(program) == [4]
    assert_close(program(x), tw.compile(g, **options)(x), "f16")


@pytest.mark.parametrize("weight_format", [None, "int8"])
def test_auto_takes_one_chip_if_that_will_do_and_otherwise_enough(weight_format):
    options = {"tiles": 2, "chips": "auto", "precision": "f16", "effort": 0, "weight_format": weight_format}
    assert tw.compile(layers(2), **options).report("summary")["chips"] == 1
    graph, x = layers(12, 320), normal(8, 320)
    program = tw.compile(graph, **options)
    assert program.report("summary")["chips"] == (2 if weight_format else 3)
    assert_close(program(x), graph.evaluate(x)[0], "fp8" if weight_format else "f16")


def test_too_few_chips_are_refused_with_how_many_would_do():
    with pytest.raises(tw.DoesNotFitError, match=r"use \d chips") as refusal:
        tw.compile(layers(12, 320), tiles=2, chips=2, effort=0)
    chips = refusal.value.report["chips"]
    assert tw.compile(layers(12, 320), tiles=2, chips=chips, effort=0).report("summary")["chips"] == chips


def test_a_loop_whose_shared_weights_exceed_a_chip_is_split_by_tensors():
    g = tw.Graph()
    up = g.constant(normal(512, 768, scale=512**-0.5))
    down = g.constant(normal(768, 512, scale=768**-0.5))
    x = g.input("x", (2, 512))
    (y,) = g.repeat(3, lambda _, x: [g.matmul(g.map("tanh", g.matmul(x, up)), down)], [x])
    g.output(y)
    program = tw.compile(g, precision="f16", tiles=2, chips="auto", effort=0)
    assert program.report("summary")["chips"] == 2
    assert_close(program(data := normal(2, 512)), g.evaluate(data)[0], "f16")


@pytest.mark.parametrize("chips", [2, "auto"])
def test_more_chips_are_not_advised_for_weights_that_cannot_be_divided(chips):
    g = tw.Graph()
    with g.named("table"):
        rows = g.gather(g.constant(normal(400_000, 1)), g.input("i", (4,), "i32"), 0)
    g.output(g.matmul(g.reshape(rows, (1, 4)), g.constant(normal(4, 8))))
    with pytest.raises(tw.DoesNotFitError, match=r"weights of table\S* cannot be divided") as refusal:
        tw.compile(g, tiles=2, chips=chips, effort=0)
    assert refusal.value.report["chips"] is None


def test_auto_says_that_a_model_which_cannot_be_cut_does_not_fit():
    g = tw.Graph()
    g.output(g.softmax(g.input("x", (1000, 1000))))
    with pytest.raises(tw.DoesNotFitError, match="too few operations and weights to cut"):
        tw.compile(g, tiles=2, chips="auto", effort=0)


def test_a_plan_that_gives_only_the_ranks_is_kept(tmp_path):
    (plan := tmp_path / "plan.toml").write_text("[cut]\nranks = 2")
    assert tw.compile(layers(2), tiles=2, effort=0, plan=plan).report("summary")["chips"] == 2


def test_a_saved_plan_gives_the_same_cut_and_cycles_and_can_be_edited(tmp_path):
    plan = tmp_path / "plan.toml"
    first = figures("compile", *SMALL_SIGLIP, "--chips", 2, "--parallel", "pipeline", "--save-plan", plan)
    assert first["link_cycles"] > 0
    assert first["interval_cycles"] < first["cycles"]
    again = figures("compile", *SMALL_SIGLIP, "--plan", plan)
    assert (again["chips"], again["cycles"]) == (2, first["cycles"])

    plan.write_text('[cut]\nranks = 2\nstarts = ["layers.1.norm2"]\n')
    edited = figures("run", *SMALL_SIGLIP, "--plan", plan)
    assert edited["chips"] == 4
    assert edited["cosine"] > 0.99
    assert (
        "The model is cut into a pipeline of 2 stages, each split by tensors over 2 chips." in edited["notes"]
    )


@pytest.mark.parametrize(
    ("options", "plan", "cause"),
    [
        (["--chips", 9], "", "8"),
        (["--chips", 0], "", "at least 1, or auto"),
        (["--chips", "many"], "", "at least 1, or auto"),
        (["--parallel", "tensor"], "", "say how many"),
        (["--chips", 2, "--parallel", "data"], "", "parallel must be one of"),
        (["--chips", 3], "[cut]\nchips = 2", "is for 2 chips, and not for 3"),
        ([], "[cut]\nchips = 3\nranks = 2", "cannot be divided into stages of 2"),
        ([], "[cut]\nchips = 2\n[chip.0.experts.mlp]\nevery_expert = false", "chosen before the cut"),
        (["--parallel", "pipeline"], "[cut]\nchips = 2\nranks = 2", "does not allow"),
        ([], '[cut]\nstarts = ["layers.1.norm3"]', "Did you mean layers.1.norm"),
        ([], '[cut]\nstarts = ["layers.2.norm1", "layers.1.norm1"]', "leaves the stage before it empty"),
        ([], '[cut]\nchips = 3\nstarts = ["layers.2.norm1"]', "must name 2 operations"),
        ([], "[cut]\nstages = 2", "has a table [cut], with any of chips"),
        ([], "cut = 2", "got `int`"),
        (["--chips", 2], "[chip.5.matmul.embed]\ntransposed = true", "numbered from 0 to 1"),
        (["--chips", 2], "[matmul.embed]\ntransposed = true", "[chip.0.matmul.embed]"),
        ([], "[chip.0.matmul.embed]\ntransposed = true", "say how many"),
    ],
)
def test_what_cannot_apply_is_refused_with_the_cause(options, plan, cause, tmp_path):
    (tmp_path / "plan.toml").write_text(plan)
    result = tilewright("compile", *SMALL_SIGLIP, *options, "--plan", tmp_path / "plan.toml", status=2)
    assert cause in " ".join(result.output.split())


def test_the_chips_may_be_a_numpy_integer_and_the_cluster_must_be_an_address():
    options = {"dims": {"m": 4, "k": 32, "n": 32}, "tiles": 2, "effort": 0, "chips": np.int64(2)}
    assert tw.compile("gemm", **options).report("summary")["chips"] == 2
    with pytest.raises(tw.InputError, match="address must be a string"):
        tw.compile("gemm", **options, cluster=True)


def test_a_sweep_varies_the_chips_and_resumes(tmp_path):
    command = [
        "sweep",
        *SMALL_SIGLIP,
        "--vary=chips=1,2",
        "--parallel=pipeline",
        "--no-weights",
        "--workers=1",
    ]
    one, two = figures(*command, "-o", path := tmp_path / "a.csv")["rows"]
    assert (one["chips_used"], two["chips_used"], one["link_cycles"]) == ("1", "2", "0")
    assert (one["extrapolated"], two["extrapolated"]) == ("false", "true")
    assert "links is extrapolated" in tilewright(*command, "-o", path).stdout
    assert int(two["interval_cycles"]) < int(one["interval_cycles"])
    path.write_text(path.read_text().replace(two["row_bytes"] + ",", "123456,"))
    assert figures(*command, "-o", path)["rows"][1]["row_bytes"] == "123456"


def test_a_model_with_nothing_to_cut_is_refused():
    g = tw.Graph()
    g.output(g.map("exp", g.input("x", (64,))))
    with pytest.raises(tw.InputError, match="pipeline of 2 stages, because it has operations for only 1"):
        tw.compile(g, tiles=2, chips=2, parallel="pipeline")
    with pytest.raises(tw.InputError, match="cannot be split by tensors over 2 chips"):
        tw.compile(g, tiles=2, chips=2, parallel="tensor")


def test_the_assembly_kernels_run_on_several_chips():
    run_and_compare(small_network(), [normal(37, 48)], "f16", chips=2, kernels="assembly", effort=0)
