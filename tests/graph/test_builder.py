import numpy as np
import pytest
from support import normal

import tilewright as tw
from tilewright.graph import Block, Node, Origin, Value, ops
from tilewright.numerics import DType

X = normal(3, 4, 5)


@pytest.mark.parametrize(
    ("build", "wanted"),
    [
        (lambda g, x: g.reshape(x, (-1, 6)), X.reshape(-1, 6)),
        (lambda g, x: g.transpose(x, (2, 0, -2)), X.transpose(2, 0, 1)),
        (lambda g, x: g.slice(x, -1, -2, None, -2), X[..., -2::-2]),
        (
            lambda g, x: g.broadcast(g.slice(x, 1, 0, 1), (2, 3, 7, 5)),
            np.broadcast_to(X[:, :1], (2, 3, 7, 5)),
        ),
        (
            lambda g, x: g.pad(x, [(0, 1), (2, 0), (1, 1)], 7),
            np.pad(X, [(0, 1), (2, 0), (1, 1)], constant_values=7),
        ),
        (
            lambda g, x: g.windows(x, 2, 2, 2, 2),
            np.lib.stride_tricks.sliding_window_view(X, 3, 2)[:, :, ::2, ::2],
        ),
        (lambda g, x: g.concat([x, x], -2), np.concatenate([X, X], 1)),
        (lambda g, x: g.map("sub", 2, x), 2 - X),
        (lambda g, x: g.reduce("mean", x, (0, 2), keepdims=True), X.mean((0, 2), keepdims=True)),
        (lambda g, x: g.matmul(x, g.constant(X[0, 0])), X @ X[0, 0]),
        (lambda g, x: g.matmul(g.constant(X[0, :, 0]), x), X[0, :, 0] @ X),
        (lambda g, x: g.matmul(g.constant(X[0].T), x), X[0].T @ X),
        (lambda g, x: g.reduce("argmax", g.map("floor", x), 1), np.floor(X).argmax(1)),
        (lambda g, x: g.reduce("argmin", g.map("sqrt", x)), np.where(X < 0, np.nan, X).argmin(-1)),
        (lambda g, x: g.reduce("all", g.map("gt", x, -1), 0), (X > -1).all(0)),
        (
            lambda g, x: g.pad(g.cast(x, "i32"), [(1, 0)] * 3, -7),
            np.pad(X.astype(int), (1, 0), constant_values=-7),
        ),
        (lambda g, x: g.matmul(g.cast(x, "i32"), g.constant(np.arange(5))), X.astype(int) @ np.arange(5)),
        (lambda g, x: g.gather(x, g.constant([[3, 0], [1, 1]]), 1), X.take([[3, 0], [1, 1]], 1)),
        (lambda g, x: g.update(x, g.constant(3), g.slice(x, 2, 0, 2), 2), X[..., [0, 1, 2, 0, 1]]),
        (lambda g, x: g.update(x, g.constant([3, 0, 3]), g.slice(x, 1, 0, 3), 1), X[:, [1, 1, 2, 2]]),
        (lambda g, x: g.reduce("prod", g.slice(x, 1, 0, 0), 1), np.ones((3, 5))),
        (lambda g, x: g.softmax(x, 0, 2), np.exp(2 * X) / np.exp(2 * X).sum(0)),
        (lambda g, x: g.norm(x, epsilon=0), (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True)),
    ],
)
def test_operations_mean_what_they_do_in_numpy(build, wanted):
    g = tw.Graph()
    g.output(build(g, g.input("x", X.shape)))
    np.testing.assert_allclose(g.evaluate(X)[0], wanted, rtol=1e-5, atol=1e-6)


def test_a_loop_carries_slices_counts_and_stacks():
    g = tw.Graph()
    rows, outside = g.input("rows", (4, 5)), g.input("outside", (5,))

    def body(index, total, row):
        total = g.map("add", total, g.map("mul", row, g.cast(index, "f32")))
        return total, g.map("add", total, outside)

    for result in g.repeat(4, body, [g.constant(np.zeros(5))], [rows]):
        g.output(result)
    totals = np.cumsum(X[0] * np.arange(4)[:, None], axis=0)
    last, stacked = g.evaluate(X[0], X[1, 0])
    np.testing.assert_allclose(last, totals[-1], rtol=1e-5)
    np.testing.assert_allclose(stacked, totals + X[1, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, x: g.matmul(x, x), r"cannot multiply f32\[3, 4\] by f32\[3, 4\]"),
        (lambda g, x: g.map("add", x, g.constant(np.ones(3))), r"cannot broadcast \[3, 4\] with \[3\]"),
        (lambda g, x: g.map("add", x, g.cast(x, "f16")), "differ in type"),
        (lambda g, x: g.map("zeta", x), "unknown function 'zeta'"),
        (lambda g, x: g.reshape(x, (5, -1)), "cannot view"),
        (lambda g, x: g.softmax(x, 2), "has no axis 2"),
        (lambda g, x: g.input("x", (1,)), "already an input"),
        (lambda g, x: g.input("y", (1,), "int8"), "'i32' or 'bool'"),
        (lambda g, x: g.map("exp", g.cast(x, "i32")), "exp does not take i32"),
        (lambda g, x: g.map("add", g.cast(x, "i32"), 0.5), "0.5, which is not a 32-bit integer"),
        (lambda g, x: g.constant([1, 2**31], "ids"), "ids holds 2147483648"),
        (lambda g, x: g.map("select", x, x, x), "a condition is boolean"),
        (lambda g, x: g.gather(x, x), "positions are integers"),
        (lambda g, x: g.update(x, g.constant([0, 1]), x), "cannot write"),
        (lambda g, x: g.matmul(x, np.ones((4, 4))), "not ndarray"),
        (lambda g, x: g.map("add", x, tw.Graph().input("y", (3, 4))), "another graph"),
        (
            lambda g, x: g.repeat(2, lambda i, x: g.reshape(x, (12,)), [x]),
            "must first return its carried values",
        ),
        (lambda g, x: g.repeat(2, lambda i, x, y: x, [x], [x]), "cannot take 2 slices"),
        (lambda g, x: tw.compile(g), "no outputs"),
    ],
)
def test_mistakes_are_refused_where_they_are_made(build, cause):
    g = tw.Graph()
    with pytest.raises(tw.InputError, match=cause):
        build(g, g.input("x", (3, 4)))


def test_the_printer_shows_types_and_names():
    g = tw.Graph()
    with g.named("layer"), g.named("up"):
        g.output(g.matmul(g.input("x", (2, 3)), g.constant(np.ones((3, 4)), "w")))
    assert str(g).splitlines() == [
        "(%0: f32[2, 3]) {",
        "  %1: f32[2, 4] = matmul(%0, w: f32[3, 4])  # layer.up",
        "  return %1",
        "}",
    ]


def test_the_verifier_refuses_a_use_before_its_definition():
    x = Value((2,), DType.F32)
    first = Node.make(ops.Map("exp"), [x], Origin("first"))
    second = Node.make(ops.Map("exp"), first.results, Origin("second"))
    with pytest.raises(tw.CheckError, match="second uses a value before it is defined"):
        Block((x,), (second, first), second.results).verify()
