"""The built-in models. A keyword argument is a size that `--dim` can set."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from tilewright.bounds import MOST_COMPUTED, check_iterations
from tilewright.errors import InputError
from tilewright.graph import Graph, Value
from tilewright.workloads.weights import Weights

PATCH = 3 * 14 * 14
EPSILON = 1e-6


def gemm(m: int = 1024, k: int = 1024, n: int = 1024) -> Graph:
    g = Graph()
    with g.named("product"):
        g.output(g.matmul(g.input("x", (m, k)), Weights(g).matrix("product", k, n)), "y")
    return g


def siglip_mlp(batch: int = 1) -> Graph:
    g = Graph()
    weights, x = Weights(g), g.input("x", (batch, 729, 1152))
    g.output(_mlp(g, x, [weights.matrix("up", 1152, 4304)], [weights.matrix("down", 4304, 1152)]), "y")
    return g


def siglip(
    batch: int = 1,
    layers: int = 27,
    tokens: int = 729,
    width: int = 1152,
    heads: int = 16,
    hidden: int = 4304,
) -> Graph:
    """The vision tower of SigLIP So400m/14, from patches to the pooled embedding."""
    if width % heads:
        raise InputError(f"width ({width}) must be a multiple of heads ({heads})")
    check_iterations(layers)
    g = Graph()
    weights, stacks = Weights(g), Weights(g, "layers.*.", layers)
    stacks.check_size((4 * width + 2 * hidden, width), "the stack of the layers' weights", 2 * MOST_COMPUTED)

    def layer(_: Value, x: Value, *items: Value) -> Value:
        norm1, qkv, out, norm2, up, down = (items[i : i + 2] for i in range(0, len(items), 2))
        fused = _linear(g, "qkv", _norm(g, "norm1", x, norm1), qkv)
        q, k, v = (g.slice(fused, -1, i * width, (i + 1) * width) for i in range(3))
        x = _residual(g, "residual1", x, _linear(g, "out", _attention(g, q, k, v, heads), out))
        return _residual(g, "residual2", x, _mlp(g, _norm(g, "norm2", x, norm2), up, down))

    x = _linear(g, "embed", g.input("patches", (batch, tokens, PATCH)), weights.linear("embed", PATCH, width))
    x = _residual(g, "position", x, weights.normal("position", (tokens, width), width**-0.5))
    per_layer = [
        *stacks.norm("norm1", width),
        *stacks.linear("qkv", width, width, fused=3),
        *stacks.linear("out", width, width),
        *stacks.norm("norm2", width),
        *stacks.linear("up", width, hidden),
        *stacks.linear("down", hidden, width),
    ]
    with g.named("layers.*"):
        (x,) = g.repeat(layers, layer, [x], per_layer)
    x = _norm(g, "final_norm", x, weights.norm("final_norm", width))

    pool = Weights(g, "pool.")
    with g.named("pool"):
        q = _linear(g, "q", pool.normal("query", (1, 1, width), 1), pool.linear("q", width, width))
        k, v = (_linear(g, name, x, pool.linear(name, width, width)) for name in "kv")
        x = _attention(g, g.broadcast(q, (batch, 1, width)), k, v, heads)
        x = _linear(g, "out", x, pool.linear("out", width, width))
        normed = _norm(g, "norm", x, pool.norm("norm", width))
        x = _residual(
            g,
            "residual",
            x,
            _mlp(g, normed, pool.linear("up", width, hidden), pool.linear("down", hidden, width)),
        )
    g.output(g.reshape(x, (batch, width)), "pooled")
    return g


def _use_of_helper() -> str:
    """The line that called the calling helper. A profile cites it, since all uses share the helper's own."""
    frame = inspect.currentframe()
    return f"{Path(__file__).name}:{inspect.getouterframes(frame, 0)[2].lineno}"


def _linear(g: Graph, name: str, x: Value, parameters: Sequence[Value]) -> Value:
    with g.named(name, _use_of_helper()):
        product = g.matmul(x, parameters[0])
        return g.map("add", product, parameters[1]) if len(parameters) > 1 else product


def _norm(g: Graph, name: str, x: Value, parameters: Sequence[Value]) -> Value:
    with g.named(name, _use_of_helper()):
        return g.norm(x, parameters[0], parameters[1], EPSILON)


def _residual(g: Graph, name: str, x: Value, branch: Value) -> Value:
    with g.named(name, _use_of_helper()):
        return g.map("add", x, branch)


def _mlp(g: Graph, x: Value, up: Sequence[Value], down: Sequence[Value]) -> Value:
    hidden = _linear(g, "up", x, up)
    with g.named("gelu"):
        hidden = g.map("gelu_tanh", hidden)
    return _linear(g, "down", hidden, down)


def _attention(g: Graph, q: Value, k: Value, v: Value, heads: int) -> Value:
    def by_head(x: Value, order: Sequence[int]) -> Value:
        return g.transpose(g.reshape(x, (*x.shape[:2], heads, -1)), order)

    with g.named("qk"):
        scores = g.matmul(by_head(q, (0, 2, 1, 3)), by_head(k, (0, 2, 3, 1)))
    with g.named("softmax"):
        weights = g.softmax(scores, scale=(q.shape[-1] // heads) ** -0.5)
    with g.named("pv"):
        return g.reshape(g.transpose(g.matmul(weights, by_head(v, (0, 2, 1, 3))), (0, 2, 1, 3)), q.shape)
