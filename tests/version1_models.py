"""The models whose programs, plans and outputs `tests/program/version1/` keeps.

Together they use every family of kernel that version 1 of the program file could name.
"""

import numpy as np
from support import normal

import tilewright as tw


def weights(graph, *shape, name="", seed=0):
    return graph.constant(normal(*shape, seed=seed, scale=shape[0] ** -0.5), name)


def feed_forward():
    """Two layers in a loop whose FP8 scales differ by layer, with a bias and a GELU."""
    g = tw.Graph()
    growth = np.array([1, 16], np.float32).reshape(2, 1, 1)

    def layer(_, x, up, bias, down):
        hidden = g.map("gelu_tanh", g.map("add", g.matmul(x, up), bias))
        return g.matmul(hidden, down)

    stacks = [
        g.constant(normal(2, 32, 64, scale=0.2) * growth, "up"),
        g.constant(normal(2, 64, scale=0.1), "bias"),
        g.constant(normal(2, 64, 32, scale=0.1) / growth, "down"),
    ]
    g.output(g.repeat(2, layer, [g.input("x", (24, 32))], stacks)[0])
    return g, [normal(24, 32)]


def norms():
    """Whole rows, rows in parts, and the norm of a sum."""
    g = tw.Graph()
    x, y, long = g.input("x", (8, 48)), g.input("y", (8, 48)), g.input("long", (1, 2048))
    g.output(g.norm(g.map("add", x, y)))
    g.output(g.norm(x, centred=False))
    g.output(g.norm(long))
    g.output(g.map("gelu_tanh", g.map("add", y, weights(g, 48))))
    return g, [normal(8, 48), normal(8, 48, seed=1), normal(1, 2048)]


def attention():
    g = tw.Graph()
    x = g.input("x", (2, 40, 32))
    scores = g.matmul(x, g.transpose(x, (0, 2, 1)))
    g.output(g.matmul(g.softmax(scores, scale=0.1), x))
    g.output(g.transpose(g.map("gelu_tanh", x), (0, 2, 1)))
    return g, [normal(2, 40, 32)]


def tables():
    """Look-ups, writes, reductions, integers, a deep product and a chain of elementwise functions, in F32."""
    g = tw.Graph()
    positions, x = g.input("positions", (5,), "i32"), g.input("x", (5, 24))
    table = weights(g, 30, 24, name="table")
    rows = g.gather(table, positions)
    g.output(g.update(table, positions, g.map("mul", g.map("sigmoid", x), rows)))
    g.output(g.reduce("mean", g.pad(rows, [(1, 1), (0, 3)], 0.5)))
    g.output(g.reduce("argmax", g.softmax(g.norm(x))))
    g.output(g.matmul(g.input("deep", (2, 1024)), weights(g, 1024, 8, name="w")))
    return g, [np.array([3, 29, 0, 7, 11], np.int32), normal(5, 24), normal(2, 1024)]


def casts():
    """A tall product whose operand is cast to FP8 in panels, a plain addition, and a change of type."""
    g = tw.Graph()
    x, y = g.input("x", (384, 64)), g.input("y", (384, 64))
    total = g.map("add", x, y)
    g.output(g.matmul(g.norm(total), weights(g, 64, 16, name="w")))
    g.output(total)
    g.output(g.cast(g.slice(x, 0, 0, 2), "i32"))
    return g, [normal(384, 64), normal(384, 64, seed=1)]


MODELS = {
    "feed_forward": (feed_forward, "fp8"),
    "norms": (norms, "f16"),
    "attention": (attention, "fp8"),
    "tables": (tables, "model"),
    "casts": (casts, "fp8"),
}
