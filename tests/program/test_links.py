"""One chip's side of link phases: passes, planning, the checker and the file."""

import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from linked import compile_chip, link, vector
from support import assert_close, normal, with_entry

import tilewright as tw
from tilewright.cache.entry import _empty_provenance
from tilewright.graph.links import Link
from tilewright.layout import segments as s
from tilewright.machine_code import build_images
from tilewright.planner.strategies.links import link_layout
from tilewright.program import file
from tilewright.program.checker import check
from tilewright.program.regions import leaves, map_leaves
from tilewright.program.timeline import stretches, timing
from tilewright.reports.catalogue import REPORTS
from tilewright.reports.provenance import decisions_of
from tilewright.simulator import Chip
from tilewright.target import load_target


def run_with_echo(program, *inputs):
    """Run a chip whose peer returns its k-th offered vector as its k-th expected one."""
    chip, start = Chip(program), program.target.memory.start
    for phase in chip.run_to_links(inputs, Counter()):
        for sent, received in zip(phase.sent, phase.received, strict=False):
            source = chip.memory[sent["tile"], sent["address"] - start :][: sent["size"]]
            chip.memory[received["tile"], received["address"] - start :][: sent["size"]] = source
    return [chip.read(port) for port in program.outputs]


def link_names(program):
    return [program.labels[phase.label][0] for phase in program.entry.link_runs]


def layers_with_links(echo):
    g = tw.Graph()
    x = g.input("x", (8, 32))
    for layer in range(4):
        with g.named(f"layer{layer}"):
            y = g.matmul(g.map("tanh", x), g.constant(normal(32, 32, seed=layer, scale=0.2), f"w{layer}"))
            x = g.map("add", x, echo(g, y))
    g.output(x)
    return g


def echoed(g, y):
    link(g, name="before")
    return g.reshape(link(g, [y], [vector(y.size)])[0], y.shape)


@pytest.fixture(scope="module")
def layers():
    return compile_chip(layers_with_links(echoed), tiles=6)


@pytest.mark.parametrize(("precision", "kernels"), [("model", "published"), ("f16", "assembly")])
def test_layers_with_links_are_rolled_and_computed(precision, kernels):
    program = compile_chip(
        layers_with_links(echoed), tiles=6, precision=precision, kernels=kernels
    ).executable
    assert [loop.iterations for loop in program.numbering.loops] == [4]
    assert link_names(program) == ["layer*.before", "layer*.link"] * 4
    (wanted,) = layers_with_links(lambda _, y: y).evaluate(normal(8, 32))
    assert_close(run_with_echo(program, normal(8, 32))[0], wanted, precision)


def test_equal_unused_and_empty_links_all_stay_in_their_order():
    g = tw.Graph()
    x = g.input("x", (16, 16))
    link(g, [], [vector(8)], "a")
    link(g, [], [vector(8)], "b")
    y = g.softmax(g.matmul(x, x))
    link(g, [y], [], "c")
    link(g, [], [], "d")
    link(g, [g.constant(normal(8))], [vector(8)], "e")
    g.repeat(2, lambda *_: link(g, [], [], "f"), [], [])
    g.repeat(3, lambda _, w: link(g, [w], [], "g"), [], [g.constant(normal(3, 64))])
    g.output(y)
    assert "".join(link_names(compile_chip(g, tiles=4).executable)) == "abcdeffggg"


def test_loop_tiling_moves_nothing_past_a_link(tmp_path):
    g = tw.Graph()
    x = g.input("x", (16, 16))
    with g.named("first"):
        y = g.matmul(x, g.constant(normal(16, 16)))
    link(g, [y], [], "a")
    link(g, [x], [], "b")
    g.output(y)
    (tmp_path / "plan.toml").write_text("[matmul.first]\nrounds = 2")
    program = compile_chip(g, tiles=4, plan=tmp_path / "plan.toml").executable
    assert program.numbering.loops
    assert link_names(program) == ["a", "b"]


@pytest.mark.parametrize("dtype", ["f16", "f32", "i32", "bool"])
def test_every_type_crosses_exactly(dtype):
    g = tw.Graph()
    x = g.input("x", (3, 224), dtype)
    g.output(link(g, [g.transpose(x, (1, 0))], [vector(x.size, dtype)])[0])
    given = (100 * normal(3, 224)).astype(x.dtype.numpy) if dtype != "bool" else normal(3, 224) > 0
    (got,) = run_with_echo(compile_chip(g, tiles=5).executable, given)
    np.testing.assert_array_equal(got, given.T.reshape(-1))


@pytest.mark.parametrize("size", [8, 72, 2048, 10_000, 400_000])
def test_a_vector_is_spread_over_the_contexts_in_aligned_pieces(size):
    target = load_target()
    layout = link_layout(vector(size), target)
    assert layout.piece_bytes.sum() == 4 * size
    assert not (layout.piece_bytes % 32).any()
    assert layout.piece_bytes.min() >= min(4 * size, 128)
    assert len(set(target.contexts.of(layout.pieces[:, s.TILE]))) == min(len(layout.pieces), 32)


def test_a_link_takes_only_vectors_of_whole_units():
    with pytest.raises(tw.InputError, match="whole 32-byte units"):
        Link((vector(7),)).infer()


def test_a_chips_own_time_has_a_barrier_for_each_link(layers):
    program = layers.executable
    parts = list(stretches(program))
    assert len(parts) == 9
    assert timing(program).cycles == sum(x.cycles for x in parts) + 8 * program.target.barrier
    assert "transfer with chips: offers 1,024 bytes and expects 1,024" in str(program)


def test_packets_count_as_code(layers):
    program = layers.executable
    bare = map_leaves(program.entry.body, lambda step: replace(step, off_chip=None))
    added = program.code_size.row_bytes - with_entry(program, body=bare).code_size.row_bytes
    (phase,) = (step.link for step in leaves(program.entry.body) if step.link and len(step.link.sent))
    assert added.sum() == 2 * 16 * sum(-(-size // 256) for size in phase.sent["size"])


def changed(pieces, field, change):
    pieces = pieces.copy()
    pieces[field][-1] += change
    return pieces


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: replace(x, sent=changed(x.sent, "address", 8)), "aligned units"),
        (lambda x: replace(x, sent=changed(x.sent, "address", 2**17)), "transfer with chips for"),
        (lambda x: replace(x, sent=changed(x.sent, "tile", 99)), "on no tile"),
        (lambda x: replace(x, sent=changed(x.sent, "offset", 32)), "whole vectors"),
        (lambda x: replace(x, received=x.received[:-1]), "nothing has written"),
        (lambda x: replace(x, received=x.sent), "overlaps another piece"),
        (lambda x: replace(x, code_bytes=0 * x.code_bytes), "no room for a link phase's packets"),
    ],
)
def test_the_checker_refuses_a_broken_link(layers, change, cause):
    def broken(step):
        return replace(step, off_chip=change(step.link)) if step.link and len(step.link.sent) else step

    program = layers.executable
    with pytest.raises(tw.CheckError, match=cause):
        check(with_entry(program, body=map_leaves(program.entry.body, broken)))


def test_a_chip_with_links_is_stored_and_reported_on(layers):
    stored = io.BytesIO()
    file.write(layers.executable, [_empty_provenance(1)], stored)
    assert b'"version":3' in stored.getvalue()
    program, (provenance,) = file.read(stored, "it")
    check(program)
    assert str(program) == str(layers.executable)
    assert decisions_of(layers).drawing.nodes
    for report in REPORTS.values():
        assert report(program, provenance)


def test_one_chip_of_several_neither_runs_alone_nor_has_machine_code(layers):
    with pytest.raises(tw.UnsupportedError, match="without the other chips"):
        Chip(layers.executable).run([normal(8, 32)])
    with pytest.raises(tw.UnsupportedError, match="--emulate and export --images"):
        build_images(layers.executable)
