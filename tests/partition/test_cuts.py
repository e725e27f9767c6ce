"""Cuts are judged here by their meaning in NumPy, before any chip is compiled."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from partitions import Chips, cut, prepared
from random_graphs import RandomGraph
from support import assert_close, normal

import tilewright as tw
from tilewright.graph import ops
from tilewright.graph.links import Link
from tilewright.layout import View
from tilewright.partition.parts import shape_of, source_part, view_between, whole, with_axis
from tilewright.partition.weights import constant_bytes
from tilewright.workloads.models import siglip

SMALL_SIGLIP = {"layers": 4, "tokens": 9, "width": 48, "heads": 6, "hidden": 96}


def weight_bytes(module):
    return sum(constant_bytes(node, None) for block in module.blocks for node in block.nodes)


def links_in(module):
    return [node.origin.name for node in module.blocks[0].nodes if isinstance(node.op, Link)]


@pytest.mark.parametrize(
    ("chips", "ranks", "room"), [(2, 1, 2**40), (5, 1, 300), (3, 3, 2**40), (4, 2, 2000)]
)
def test_a_cut_keeps_the_meaning_of_random_graphs(chips, ranks, room):
    refusals = []
    for seed in range(40):
        model = RandomGraph(seed)
        try:
            partition = cut(prepared(main=model.g), chips, ranks, room)
        except tw.InputError as error:
            refusals.append(str(error))
            continue
        assert len(partition.modules) == chips
        for got, wanted in zip(
            Chips(partition).run(*model.inputs), model.g.evaluate(*model.inputs), strict=True
        ):
            assert_close(got, wanted)
    assert len(refusals) < 30
    assert all(refusal.startswith("the model cannot be") for refusal in refusals)


@pytest.mark.parametrize("ranks", [2, 3, 4, 5])
def test_a_split_by_tensors_shares_out_the_weights_with_two_collectives_in_a_layer(ranks):
    graph, x = siglip(**SMALL_SIGLIP), normal(1, 9, 588)
    module = prepared(main=graph)
    partition = cut(module, ranks, ranks)
    assert_close(Chips(partition).run(x)[0], graph.evaluate(x)[0])
    in_layer = [name for name in links_in(partition.modules[0]) if name.startswith("layers.1.")]
    assert list(dict.fromkeys(in_layer)) == ["layers.1.out.all_reduce", "layers.1.down.all_reduce"]
    everything = weight_bytes(cut(module, 1).modules[0])
    assert max(map(weight_bytes, partition.modules)) < 1.6 * everything / ranks


def test_a_matrix_that_no_stage_has_room_for_is_divided():
    g, table, head = tw.Graph(), normal(300, 64), normal(64, 300, scale=0.1)
    g.output(g.matmul(g.gather(g.constant(table), g.input("ids", (5,), "i32")), g.constant(head)))
    partition, ids = cut(prepared(main=g), 4, room=50_000), np.array([3, 299, 0, 7, 7])
    assert max(map(weight_bytes, partition.modules)) <= 50_000 < table.nbytes
    assert_close(Chips(partition).run(ids)[0], table[ids] @ head)


@pytest.mark.parametrize(("chips", "ranks", "room"), [(3, 1, 4000), (3, 3, 2**40)])
def test_weights_on_the_left_are_divided_too(chips, ranks, room):
    g, weights, x = tw.Graph(), normal(96, 24), normal(24, 5)
    g.output(g.matmul(g.constant(weights), g.input("x", x.shape)))
    partition = cut(prepared(main=g), chips, ranks, room)
    assert max(map(weight_bytes, partition.modules)) < weights.nbytes / 2
    assert_close(Chips(partition).run(x)[0], weights @ x)


@pytest.mark.parametrize(("chips", "ranks"), [(3, 1), (2, 2), (4, 2)])
def test_state_that_the_first_stage_reads_and_the_last_writes_goes_back(chips, ranks):
    weights, start = [normal(16, 16, seed=i, scale=0.3) for i in range(3)], normal(2, 16)
    step, peek = tw.Graph(), tw.Graph()
    x = memory = step.state("memory", start)
    for matrix in weights:
        x = step.map("tanh", step.matmul(x, step.constant(matrix)))
    step.update_state(memory, x)
    peek.output(peek.matmul(peek.state("memory", start), peek.constant(weights[2])))

    running, wanted = Chips(cut(prepared(step=step, peek=peek), chips, ranks)), start
    for _ in range(2):
        running.run(entry="step")
        for matrix in weights:
            wanted = np.tanh(wanted @ matrix)
    assert_close(running.run(entry="peek")[0], wanted @ weights[2])


def test_a_pipeline_is_balanced_by_cycles_and_cut_where_only_the_residual_crosses():
    partition = cut(prepared(main=siglip(**SMALL_SIGLIP | {"layers": 12, "tokens": 64})), 3)
    products = [sum(isinstance(x.op, ops.MatMul) for x in m.blocks[0].nodes) for m in partition.modules]
    assert max(products) <= 1.25 * min(products)
    assert [[message.size for message in phase] for phase in partition.wirings[0].phases] == [
        [64 * 48 * 4]
    ] * 2


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.permutations(range(3)), st.sampled_from([(4, 6, 5), (2, 12, 5), (24, 5, 1)]), st.data())
def test_the_view_between_two_parts_gives_that_part_of_the_whole_view(order, shape, data):
    source = np.arange(120).reshape(shape)
    transposed = tuple((4, 6, 5)[axis] for axis in order)
    op = ops.Reindex(View.transpose((4, 6, 5), order), transposed)
    axis = data.draw(st.integers(0, 2))
    start = data.draw(st.integers(0, transposed[axis] - 1))
    run = range(start, data.draw(st.integers(start + 1, transposed[axis])))
    part = with_axis(whole(transposed), axis, run)

    least = source_part(op, shape, part)
    held = source[np.ix_(*(np.concatenate(selection) for selection in least))]
    got = view_between(op, shape, least, part).apply(held, shape_of(part))
    np.testing.assert_array_equal(got, op.evaluate(source)[0].take(run, axis))
    assert held.size == got.size
