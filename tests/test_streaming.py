"""Weights that stay on the host, and are read in each run."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from command_line import figures, tilewright
from random_graphs import RandomGraph
from support import assert_close, loop_counts, normal, run_and_compare

import tilewright as tw
from tilewright import pipeline
from tilewright.planner import streaming
from tilewright.program.checker import check
from tilewright.program.regions import leaves, map_leaves

GEMM = ["gemm", "--dim=m=4", "--dim=k=512", "--dim=n=2048", "--tiles=2", "--precision=f16", "--stream"]


def product(left, right, weights_first=False):
    g = tw.Graph()
    x_shape, weights_shape = (right, left) if weights_first else (left, right)
    x, weights = g.input("x", x_shape), g.constant(normal(*weights_shape, scale=left[-1] ** -0.5), "w")
    g.output(g.matmul(weights, x) if weights_first else g.matmul(x, weights))
    return g, [normal(*x_shape)]


def layers(count=6, width=256, hidden=512, seed=0):
    g = tw.Graph()
    up = normal(count, width, hidden, scale=width**-0.5, seed=seed)
    up *= 2.0 ** (np.arange(count) % 3)[:, None, None]  # so that FP8 scales differ from layer to layer
    down = normal(count, hidden, width, scale=hidden**-0.5, seed=seed)

    def body(_, x, up, down):
        return (g.matmul(g.map("tanh", g.matmul(x, up)), down),)

    g.output(g.repeat(count, body, [g.input("x", (3, width))], [g.constant(up), g.constant(down)])[0])
    return g, [normal(3, width)]


def embedding(rows, width, count):
    g = tw.Graph()
    g.output(g.gather(g.constant(normal(rows, width), "table"), g.input("ids", (count,), "i32")))
    return g, [np.random.default_rng(0).integers(rows, size=count)]


def reads_of(program):
    return [(site.runs, step.host_read) for site, step in program._executable.supersteps() if step.host_read]


@pytest.fixture
def nothing_resident(monkeypatch):
    """Stream even the weights of a tiny model, and in tiny chunks."""

    def streamed(module, target, compile_):
        return compile_(streaming.stream_weights(module, target, resident=0, chunk_bytes=1024))

    monkeypatch.setenv("TILEWRIGHT_CACHE", "off")
    monkeypatch.setattr(streaming, "LEAST_BYTES", 8)
    monkeypatch.setattr(pipeline, "until_streamed", streamed)


@cache
def streamed_layers():
    return run_and_compare(*layers(), "f16", tiles=2, stream=True, effort=0)


def test_a_model_that_fits_streams_nothing():
    graph, _ = product((4, 64), (64, 64))
    plain, allowed = (tw.compile(graph, tiles=2, stream=x).report("summary") for x in (False, True))
    assert allowed == plain
    assert (allowed["streamed_bytes"], allowed["extrapolated"]) == (0, False)


def test_a_loop_of_layers_stays_rolled_and_most_of_the_chip_holds_weights():
    with pytest.raises(tw.DoesNotFitError, match="--stream"):
        tw.compile(layers()[0], precision="f16", tiles=2)
    program = streamed_layers()
    summary, room = program.report("summary"), 2 * program._executable.target.memory.data_bytes
    assert 6 in loop_counts(program)
    assert summary["weight_bytes"] > 0.7 * room
    assert summary["streamed_bytes"] + summary["weight_bytes"] == pytest.approx(6 * 4 * 256 * 512, rel=0.01)


def test_the_time_is_the_hosts_rule_and_is_inside_the_cycles():
    program = streamed_layers()
    summary, transfers = program.report("summary"), sum(runs for runs, _ in reads_of(program))
    one_context = summary["streamed_bytes"] / 3.2
    assert summary["stream_cycles"] == pytest.approx(15_000 * transfers + one_context, abs=transfers)
    assert summary["stream_cycles"] < summary["exchange_cycles"] < summary["cycles"]
    assert summary["estimated_cycles"] == pytest.approx(summary["cycles"], rel=0.05)
    assert summary["extrapolated"]
    assert "extrapolated" in summary["notes"][0]


@pytest.mark.parametrize(
    ("left", "right", "weights_first"),
    [
        ((3, 300), (300, 2501), False),
        ((2501, 300), (300, 3), True),
        ((1, 20_001), (20_001, 40), False),  # even a narrow strip is too large, so the inner axis is cut
        ((24, 20_001), (20_001, 1), True),
        ((3, 2, 200), (3, 200, 1000), False),
    ],
)
def test_one_weight_may_be_larger_than_the_chip(left, right, weights_first):
    program = run_and_compare(*product(left, right, weights_first), "f16", tiles=1, stream=True, effort=0)
    assert program.report("summary")["streamed_bytes"] > 400_000


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_weights_that_are_used_again_at_once_are_read_once(in_a_loop, nothing_resident):
    g = tw.Graph()
    x, weights = g.input("x", (2, 32)), g.constant(normal(32, 32, scale=0.2))

    def step(_, x):
        return (g.map("tanh", g.matmul(x, weights)),)

    (y,) = g.repeat(5, step, [x]) if in_a_loop else step(1, g.map("sin", *step(0, x)))
    g.output(y)
    program = run_and_compare(g, [normal(2, 32)], "f16", tiles=2, stream=True)
    assert program.report("summary")["streamed_bytes"] == 2 * 32 * 32


@pytest.mark.parametrize("kernels", ["published", "assembly"])
def test_fp8_weights_are_streamed_in_fp8_with_each_layers_scale(kernels):
    graph, inputs = layers(4, 256, 512)
    options = {"precision": "fp8", "effort": 0, "kernels": kernels, "calibration": [tuple(inputs)]}
    streamed, resident = (
        tw.compile(graph, tiles=1, stream=True, **options),
        tw.compile(graph, tiles=4, **options),
    )
    assert_close(streamed.run(*inputs).outputs[0], resident.run(*inputs).outputs[0], "fp8")
    assert 0.5e6 < streamed.report("summary")["streamed_bytes"] < 1.05e6


@pytest.mark.parametrize(("weight_format", "count"), [("int8", 3), ("int4", 6)])
def test_packed_weights_are_streamed_packed_and_partly_stay_resident(weight_format, count):
    graph, inputs = layers(count, 256, 1024)
    options = {"precision": "f16", "effort": 0, "weight_format": weight_format}
    streamed, resident = (
        tw.compile(graph, tiles=1, stream=True, **options),
        tw.compile(graph, tiles=8, **options),
    )
    assert_close(streamed.run(*inputs).outputs[0], resident.run(*inputs).outputs[0], "f16")
    summary = streamed.report("summary")
    assert 300_000 < summary["weight_bytes"] < summary["streamed_bytes"] < 1.5e6


@pytest.mark.parametrize(
    ("rows", "width", "count", "tiles"), [(20_000, 21, 7, 3), (50, 9000, 5, 3), (3000, 96, 200, 1)]
)
def test_only_the_rows_of_an_embedding_that_are_asked_for_are_read(rows, width, count, tiles):
    graph, inputs = embedding(rows, width, count)
    program = tw.compile(graph, tiles=tiles, stream=True)
    np.testing.assert_array_equal(program.run(*inputs).outputs[0], graph.evaluate(*inputs)[0])
    assert program.report("summary")["streamed_bytes"] == count * -(-width // 8) * 32


def test_a_short_row_counts_as_280_bytes_and_a_stray_position_gives_zeros():
    graph, _ = embedding(20_000, 16, 4)
    program = tw.compile(graph, tiles=1, stream=True)
    assert program.report("summary")["stream_cycles"] == 15_000 + 4 * 280 / 3.2
    with pytest.warns(UserWarning, match="looked up position 20000 of an axis of size 20,000"):
        (found,) = program.run(np.array([3, 20_000, -1, 19_999])).outputs
    np.testing.assert_array_equal(found, normal(20_000, 16)[[3, 0, 0, 19_999]] * [[1], [0], [0], [1]])


@pytest.mark.parametrize("seed", range(200, 220))
def test_a_random_graph_matches_its_reference_with_every_weight_on_the_host(seed, nothing_resident):
    model, precision = RandomGraph(seed), ["model", "f16", "fp8", "f16"][seed % 4]
    program = tw.compile(
        model.g, precision=precision, tiles=[1, 2, 3, 7, 50][seed % 5], effort=0, stream=True
    )
    for got, wanted in zip(program.run(*model.inputs).outputs, model.g.evaluate(*model.inputs), strict=True):
        if wanted.dtype.kind == "f":
            assert_close(got, wanted, precision)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_generator_streams_its_layers_and_its_tied_embedding():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 512, "num_hidden_layers": 3, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=3000, tie_word_embeddings=True, initializer_range=0.3, **sizes
    )
    model = transformers.LlamaForCausalLM(config).eval()
    generator = tw.compile_generator(model, 16, 1, "model", tiles=2, effort=0, chunk=4, stream=True)
    prompts = [[5, 2999, 3, 40, 7]]
    assert generator.generate(prompts, max_new_tokens=5).tokens == generator.reference_tokens(prompts, 5)
    assert any(read.table for _, read in reads_of(generator.program.entry("decode")))


@pytest.mark.parametrize("parallel", ["pipeline", "tensor"])
def test_the_chips_of_a_cut_model_stream_and_share_their_machines_rate(parallel, tmp_path):
    def compiled(machine_rate):
        path = tmp_path / "slow.toml"
        path.write_text(
            f'base = "bow"\n[host]\nread_gb_per_second = 1\nmachine_gb_per_second = {machine_rate}'
        )
        options = {"target": path, "chips": 2, "parallel": parallel, "stream": True, "effort": 0}
        return run_and_compare(*layers(4), "f16", tiles=1, **options).report("summary")

    apart, sharing = compiled(2), compiled(1)
    assert apart["streamed_bytes"] == sum(chip["streamed_bytes"] for chip in apart["per_chip"]) > 1e6
    # Stages take turns in one run, and overlap only in runs that follow each other. Ranks work side by side.
    slowing = sharing["stream_cycles"] / apart["stream_cycles"]
    assert slowing == 1 if parallel == "pipeline" else 1.4 < slowing < 2
    assert sharing["interval_cycles"] > 1.3 * apart["interval_cycles"]


def test_alike_chips_stream_parts_of_one_matrix(nothing_resident):
    g, weights = tw.Graph(), normal(64, 512, scale=1 / 8)
    x = g.input("x", (2, 64))
    whole = g.constant(weights)
    hidden = g.map("tanh", g.matmul(x, whole))
    g.output(g.matmul(hidden, g.transpose(whole, (1, 0))))
    g.output(g.matmul(g.map("relu", x), g.slice(whole, 1, 0, 256)))
    options = {"chips": 2, "parallel": "tensor", "stream": True, "effort": 0}
    run_and_compare(g, [normal(2, 64)], "model", tiles=2, **options)


def test_a_saved_program_has_the_hosts_weights(tmp_path):
    graph, inputs = embedding(20_000, 21, 7)
    for program, given in (streamed_layers(), layers()[1]), (tw.compile(graph, tiles=1, stream=True), inputs):
        program.save(tmp_path / "a.twp")
        opened = tw.load(tmp_path / "a.twp")
        np.testing.assert_array_equal(opened.run(*given).outputs[0], program.run(*given).outputs[0])
        assert opened.cycles == program.cycles


def test_the_cache_packs_other_weights_for_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    programs = [run_and_compare(*layers(3, seed=i), "f16", tiles=1, stream=True, effort=0) for i in (1, 2)]
    assert [program.cached for program in programs] == [False, True]


def test_without_weights_it_has_the_same_cycles_and_cannot_run():
    real, blank = figures("compile", *GEMM), figures("compile", *GEMM, "--no-weights")
    assert (blank["cycles"], blank["streamed_bytes"]) == (real["cycles"], real["streamed_bytes"])
    graph, inputs = embedding(20_000, 21, 7)
    with pytest.raises(tw.InputError, match="without its weights"):
        tw.compile(graph, tiles=1, stream=True, no_weights=True).run(*inputs)


def test_the_command_reports_what_it_streams_and_refuses_machine_code():
    assert "of weights from the host in each run" in tilewright("run", *GEMM, "--min-cosine=0.9999").stdout
    with pytest.raises(tw.UnsupportedError, match="streamed weights has no machine code"):
        streamed_layers().run(*layers()[1], emulate=True)


def test_exported_tables_have_the_reads(tmp_path):
    streamed_layers().save(tmp_path / "a.twp")
    tilewright("export", tmp_path / "a.twp", "--tables", tmp_path / "tables")
    reads = np.genfromtxt(tmp_path / "tables" / "host-reads.csv", int, delimiter=",", names=True)
    order = np.loadtxt(tmp_path / "tables" / "order.txt", int)
    total = sum(reads["size"][reads["superstep"] == number].sum() for number in order)
    assert total == streamed_layers().report("summary")["streamed_bytes"]


def with_first_read(change):
    executable = streamed_layers()._executable
    first = next(step for step in leaves(executable.entry.body) if step.host_read)
    altered = replace(first, off_chip=change(first.host_read))
    body = map_leaves(executable.entry.body, lambda step: altered if step is first else step)
    return replace(executable, entries=(replace(executable.entry, body=body),))


def shifted(column, by):
    def change(read):
        received = read.received.copy()
        received[column][0] += by
        return replace(read, received=received)

    return change


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (shifted("address", 0x30000), "lands outside the host window"),
        (shifted("address", 8), "not 32-byte aligned"),
        (shifted("size", 16_384), "more than 16,384 bytes"),
        (shifted("size", -32), "copy"),
        (shifted("offset", 10**9), "not in the image"),
        (lambda read: replace(read, strides=read.strides + 2**62), "not in the image"),
        (lambda read: replace(read, code_bytes=read.code_bytes // 2), "no room for the packets"),
    ],
)
def test_the_checker_refuses_a_read_that_breaks_a_rule(change, fault):
    with pytest.raises(tw.CheckError, match=fault):
        check(with_first_read(change))
