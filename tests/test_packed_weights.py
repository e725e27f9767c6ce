"""Weights that stay packed on the tiles, and are expanded there."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.blank import blank
from tilewright.numerics.packing import bytes_per_weight

MOST_BYTES = {"int8": 1.2, "int4": 0.7}


def normal(seed, *shape, scale=1.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


def on_grid(seed, *shape, weight_format="int4"):
    """Rows that rounding to the format leaves as they are: each group has the lowest level, and a scale."""
    rng, half = np.random.default_rng(seed), {"int8": 128, "int4": 8}[weight_format]
    codes = rng.integers(-half, half, shape)
    codes[..., ::16] = -half
    return (codes * 2.0 ** rng.integers(-4, -2, (*shape[:-1], 1)) / half).astype(np.float32)


def layers(weights, rows=4):
    g = tw.Graph()
    x = g.input("x", (rows, weights[0].shape[1]))
    for number, matrix in enumerate(weights):
        with g.named(f"layer.{number}"):
            x = g.map("tanh", g.matmul(x, g.transpose(g.constant(matrix, f"w.{number}"), (1, 0))))
    g.output(x)
    return g


def tied(table, tokens=3):
    g = tw.Graph()
    weights = g.constant(table, "table")
    with g.named("embed"):
        x = g.gather(weights, g.input("ids", (tokens,), "i32"))
    with g.named("head"):
        g.output(g.matmul(x, g.transpose(weights, (1, 0))))
    return g


def plan_file(tmp_path, text):
    (tmp_path / "plan.toml").write_text(f"version = 1\n{text}\n")
    return tmp_path / "plan.toml"


def assert_matches(program, graph, *inputs):
    (wanted,) = graph.evaluate(*inputs)
    np.testing.assert_allclose(program(*inputs), wanted, atol=0.01 * np.abs(wanted).max())


def bytes_each(program, weights):
    return program.report("summary")["weight_bytes"] / weights


@pytest.mark.parametrize(("weight_format", "count"), [("int8", 6), ("int4", 11)])
def test_a_model_that_does_not_fit_in_f16_runs_packed(weight_format, count):
    weights = [on_grid(seed, 512, 512, weight_format=weight_format) for seed in range(count)]
    graph = layers(weights)
    with pytest.raises(tw.DoesNotFitError, match="--weight-format"):
        tw.compile(graph, precision="f16", tiles=4)
    program = tw.compile(graph, precision="f16", tiles=4, weight_format=weight_format)
    assert bytes_each(program, count * 512**2) <= MOST_BYTES[weight_format]
    assert program.report("summary")["weight_storage"] == "packed"
    assert_matches(program, graph, normal(0, 4, 512))


@pytest.mark.parametrize("weight_format", MOST_BYTES)
def test_a_tied_table_is_stored_once_and_never_expanded_whole(weight_format):
    table = on_grid(1, 6000, 256, weight_format=weight_format)  # in F16, more than the four tiles have
    graph = tied(table)
    program = tw.compile(graph, precision="f16", tiles=4, weight_format=weight_format)
    assert bytes_each(program, table.size) <= MOST_BYTES[weight_format]
    assert_matches(program, graph, np.array([0, 5999, 1234]))
    with pytest.warns(tw.SaturationWarning, match="position 6000 of an axis of size 6,000"):
        assert not program(np.array([6000, 1, 2]))[0].any()


@pytest.mark.parametrize("precision", ["f16", "model"])
@pytest.mark.parametrize("expansions", [1, 2])
@pytest.mark.parametrize("form", ["right", "left", "batched", "broadcast", "tied"])
def test_weights_of_odd_sizes_in_any_position(form, expansions, precision, tmp_path):
    g = tw.Graph()
    weights = g.constant(on_grid(2, *((3, 131, 57) if form == "batched" else (131, 57))), "w")
    x = normal(3, *{"left": (57, 5), "broadcast": (3, 57, 5)}.get(form, (3, 5, 57)))
    if form == "tied":
        g, x = tied(weights.data), np.array([130, 0, 7])
    else:
        given = g.input("x", x.shape)
        with g.named("head"):
            if form in ("left", "broadcast"):
                g.output(g.matmul(weights, given))
            else:
                g.output(g.matmul(given, g.transpose(weights, (0, 2, 1) if form == "batched" else (1, 0))))
    plan = plan_file(tmp_path, f"[matmul.head]\nexpansions = {expansions}")
    program = tw.compile(g, precision=precision, tiles=7, weight_format="int4", plan=plan)
    assert program.report("summary")["weight_storage"] == "packed"
    assert_matches(program, g, x)


def test_nested_loops_slice_packed_stacks():
    g = tw.Graph()

    def outer(_, x, stack, shared):
        return g.repeat(3, lambda _, y, w: g.map("tanh", g.matmul(g.matmul(y, w), shared)), [x], [stack])

    stacks = [4 * on_grid(4, 2, 3, 64, 64).swapaxes(-1, -2), 2 * on_grid(5, 2, 64, 64).swapaxes(-1, -2)]
    g.output(g.repeat(2, outer, [g.input("x", (4, 64))], [g.constant(x) for x in stacks])[0])
    program = tw.compile(g, precision="f16", tiles=4, weight_format="int4")
    assert bytes_each(program, 8 * 64 * 64) <= MOST_BYTES["int4"]
    assert_matches(program, g, normal(6, 4, 64))


def test_the_accuracy_report_shows_what_rounding_costs():
    graph, x = layers([normal(seed, 64, 64, scale=0.1) for seed in range(2)]), normal(9, 4, 64)
    reports = {
        name: tw.compile(graph, precision="f16", tiles=4, weight_format=name).report("accuracy", x)
        for name in MOST_BYTES
    }
    assert reports["int4"]["precisions"]["f16"]["cosine"] > reports["int8"]["precisions"]["int8"]["cosine"]
    assert reports["int8"]["precisions"]["int8"]["cosine"] > 0.9999
    assert 0.98 < reports["int4"]["precisions"]["int4"]["cosine"] < 0.999
    # Rounding to steps of s adds noise of s/√12, and the largest of 32 normal numbers is about 2.3.
    assert reports["int4"]["packed_weights"][0]["error"] == pytest.approx(2.3 / 8 / 12**0.5, rel=0.15)


def test_a_plan_fixes_what_is_packed_and_a_saved_one_repeats(tmp_path):
    graph = layers([normal(0, 96, 64), normal(1, 32, 96)])
    plan = plan_file(tmp_path, '[matmul."layer.1"]\npacked = false')
    program = tw.compile(graph, precision="f16", tiles=4, weight_format="int8", plan=plan)
    assert [x["name"] for x in program.report("accuracy")["packed_weights"]] == ["w.0"]
    program.save_plan(plan)
    assert (
        tw.compile(graph, precision="f16", tiles=4, weight_format="int8", plan=plan).cycles == program.cycles
    )
    with pytest.raises(tw.InputError, match="not quantised: give a --weight-format"):
        tw.compile(graph, precision="f16", tiles=4, plan=plan)


def test_other_weights_come_from_the_cache_and_a_saved_program_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    plan, ids = plan_file(tmp_path, "[matmul.head]\nexpansions = 2"), np.array([1, 2, 99])
    for seed in (0, 1):
        graph = tied(on_grid(seed, 100, 64))
        program = tw.compile(graph, precision="f16", tiles=4, weight_format="int4", plan=plan)
        assert program.cached == bool(seed)
        assert_matches(program, graph, ids)
    program.save(tmp_path / "packed.twp")
    loaded = tw.load(tmp_path / "packed.twp")
    assert np.array_equal(loaded(ids), program(ids))
    assert loaded.report("summary")["weight_storage"] == "packed"


def test_weights_that_have_only_shapes_get_the_same_plan():
    real, empty = (
        tw.compile(tied(table), precision="f16", tiles=4, weight_format="int4").report("summary")
        for table in (normal(0, 6001, 256), blank((6001, 256), np.float32))
    )
    assert (real["cycles"], real["weight_bytes"]) == (empty["cycles"], empty["weight_bytes"])


def test_a_rotary_table_is_not_rounded():
    g = tw.Graph()
    angles = np.outer(np.arange(512), 1e4 ** -np.linspace(0, 1, 32)).astype(np.float32)
    g.output(g.gather(g.constant(np.cos(angles)), g.input("positions", (4,), "i32")))
    program, positions = tw.compile(g, tiles=2, weight_format="int4"), np.array([0, 3, 100, 511])
    assert np.array_equal(program(positions), np.cos(angles)[positions])
    assert "No weights are in int4" in " ".join(program.report("summary")["notes"])


def test_a_generator_shares_packed_weights_between_its_entry_points():
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=1000, tie_word_embeddings=True, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    generator = tw.compile_generator(model, context=16, tiles=4, weight_format="int8")
    assert generator.report()["weight_bytes"] <= MOST_BYTES["int8"] * model.num_parameters()
    prompts = [[5, 9, 2]]
    assert generator.generate(prompts, max_new_tokens=4).tokens == generator.reference_tokens(prompts, 4)


def test_bad_formats_are_refused():
    with pytest.raises(tw.InputError, match="must be int8 or int4, not 'int3'"):
        tw.compile("gemm", weight_format="int3")
    with pytest.raises(tw.InputError, match="cannot be used at the precision fp8"):
        tw.compile("gemm", precision="fp8", weight_format="int4")


def test_the_bytes_of_a_weight():
    assert bytes_per_weight("int8", 1024) == 1 + 2 / 1024
    assert bytes_per_weight("int4") == 0.5 + 2 / 32
