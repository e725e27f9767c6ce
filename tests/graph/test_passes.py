import numpy as np
import pytest
from random_graphs import RandomGraph
from support import assert_close, normal, prepared

import tilewright as tw
from tilewright.calibration import use_fp8
from tilewright.graph import Op, ops
from tilewright.graph.builder import finish
from tilewright.graph.experts import Experts
from tilewright.graph.packed import Packed
from tilewright.graph.passes import merge_products, reroll, set_precision, simplify, split_softmax
from tilewright.graph.products import fp8_share
from tilewright.planner.strategies import STRATEGIES

X = normal(6, 8)


def passed(g, *passes):
    """The Graph after the passes, which must keep its meaning."""
    block = finish(g)[0]
    for graph_pass in passes:
        block = graph_pass(block)
        block.verify()
    for got, wanted in zip(block.evaluate(X), g.evaluate(X), strict=True):
        assert_close(got, wanted)
    return block


def kinds(block):
    return [str(node.op).partition("[")[0] for node in block.nodes]


def linear(g, x, seed, columns=8):
    with g.named(f"layer.{seed}"):
        return g.map(
            "add",
            g.matmul(x, g.constant(normal(8, columns, seed=seed, scale=0.3))),
            g.constant(normal(columns, seed=seed)),
        )


def test_constants_fold_views_cancel_and_equal_or_unused_nodes_go():
    g = tw.Graph()
    x = g.input("x", X.shape)
    g.map("log", x)
    twice = g.map("add", g.map("exp", x), g.map("exp", g.transpose(g.transpose(x, (1, 0)), (1, 0))))
    g.output(g.map("mul", twice, g.map("tanh", g.broadcast(g.constant(X[0]), X.shape))))
    block = passed(g, simplify)
    assert kinds(block) == ["exp", "add", "mul"]
    assert block.nodes[-1].operands[1].data.strides[0] == 0


def test_q_k_and_v_become_one_product_with_one_bias():
    g = tw.Graph()
    x = g.input("x", X.shape)
    for seed, columns in enumerate([8, 3, 5]):
        g.output(linear(g, x, seed, columns))
    block = passed(g, simplify, merge_products)
    assert kinds(block) == ["matmul", "add", "view", "view", "view"]
    assert block.nodes[0].origin.name == "layer.0+1+2"


def layers(count, tap=None):
    g = tw.Graph()
    x = g.input("x", X.shape)
    mask, x = g.map("sigmoid", x), g.map("add", x, x)  # this addition only looks like a layer's last
    for seed in range(count):
        x = g.map("add", x, g.map("mul", linear(g, g.norm(x), seed), mask))
        if seed == tap:
            g.output(x)
    g.output(x)
    return g


def test_identical_layers_roll_into_a_loop():
    block = passed(layers(5), simplify, reroll)
    assert kinds(block) == ["sigmoid", "add", "repeat"]
    loop = block.nodes[-1].op
    assert (loop.count, loop.carried, loop.sliced) == (5, 1, 2)  # the norms' equal scales are stored once
    assert loop.body.nodes[1].origin.name == "layer.*"


def test_a_layer_whose_result_is_used_later_ends_a_loop():
    block = passed(layers(6, tap=3), simplify, reroll)
    loop = next(node for node in block.nodes if isinstance(node.op, ops.Repeat))
    assert block.outputs[0] in loop.results
    assert block.outputs[1] not in loop.results


def test_attention_divides_after_the_product_with_v():
    g = tw.Graph()
    x = g.input("x", X.shape)
    g.output(g.matmul(g.softmax(x), g.transpose(x, (1, 0))))
    assert kinds(passed(g, split_softmax)) == ["softmax_terms", "view", "matmul", "div", "view", "mul"]


def test_fp8_scales_suit_weights_and_softmax_terms_and_attention_may_decline_it():
    g = tw.Graph()
    y = g.matmul(g.input("x", X.shape), g.constant(np.full((8, 6), 0.1)))
    g.output(g.matmul(g.softmax(g.matmul(y, y)), y))
    block = passed(g, lambda block: use_fp8(set_precision(block, "fp8"), (), (), 2**30, []))
    assert [node.op for node in block.nodes if isinstance(node.op, ops.MatMul)] == [
        ops.MatMul(((0,), (-11,))),
        ops.MatMul(((0,), (0,)), optional=True),
        ops.MatMul(((-7,), (0,)), optional=True),
    ]
    assert fp8_share(block) == 1


@pytest.mark.parametrize("seed", range(200, 260))
def test_all_the_passes_together_keep_a_random_graphs_meaning(seed):
    model = RandomGraph(seed)
    block = split_softmax(prepared(finish(model.g)[0], "model"))
    for got, wanted in zip(block.evaluate(*model.inputs), model.g.evaluate(*model.inputs), strict=True):
        assert_close(got, wanted)


def test_every_kind_of_operation_has_a_strategy():
    def kinds_under(kind):
        return {x for child in kind.__subclasses__() for x in (child, *kinds_under(child))}

    rewritten_before_the_search = {Experts, Packed, ops.ByteMatMul}
    assert kinds_under(Op) == {*STRATEGIES, ops.Repeat, *rewritten_before_the_search}
