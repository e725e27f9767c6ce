"""Seeded weights. Each depends on its name alone, and each layer of a stack on its number too."""

import math
import zlib
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from tilewright.bounds import MOST_COMPUTED, check_shape
from tilewright.graph import Graph, Value
from tilewright.parallel import in_parallel
from tilewright.workloads.normals import fill_normal

TINY = 1e-3
"""The deviation of biases."""

_counted: ContextVar[list[int] | None] = ContextVar("counted", default=None)


def count_weights(build: Callable[[], Graph]) -> int:
    """The elements of a model's matrices. They are not drawn, so this takes no time or memory."""
    sizes: list[int] = []
    token = _counted.set(sizes)
    try:
        build()
    finally:
        _counted.reset(token)
    return sum(sizes)


class Weights:
    """Draws a model's constants. With `layers`, each is a stack with an item for every layer."""

    def __init__(self, graph: Graph, prefix: str = "", layers: int | None = None) -> None:
        self.graph, self.prefix = graph, prefix
        self.stack = () if layers is None else (layers,)

    def normal(self, name: str, shape: tuple[int, ...], deviation: float) -> Value:
        name = self.prefix + name
        check_shape(self.stack + shape, name, MOST_COMPUTED)
        if (sizes := _counted.get()) is not None:
            if len(shape) > 1:
                sizes.append(math.prod(self.stack + shape))
            return self.graph.constant(np.broadcast_to(np.float32(0), self.stack + shape), name)
        layers = np.empty((math.prod(self.stack), *shape), np.float32)

        def draw(layer: int) -> None:
            fill_normal(layers[layer].reshape(-1), [zlib.crc32(name.encode()), layer], deviation)

        in_parallel(draw, range(len(layers)))
        return self.graph.constant(layers.reshape(self.stack + shape), name)

    def matrix(self, name: str, inputs: int, outputs: int, fused: int = 1) -> Value:
        """Gaussian Xavier weights, for `fused` products side by side."""
        return self.normal(f"{name}.weight", (inputs, fused * outputs), math.sqrt(2 / (inputs + outputs)))

    def linear(self, name: str, inputs: int, outputs: int, fused: int = 1) -> list[Value]:
        return [
            self.matrix(name, inputs, outputs, fused),
            self.normal(f"{name}.bias", (fused * outputs,), TINY),
        ]

    def norm(self, name: str, width: int) -> list[Value]:
        scales = self.graph.constant(np.ones((*self.stack, width), np.float32), f"{self.prefix}{name}.weight")
        return [scales, self.normal(f"{name}.bias", (width,), TINY)]
