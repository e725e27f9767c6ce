"""Seeded weights. Each depends on its name alone, and each layer of a stack on its number too."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from tilewright.blank import blank
from tilewright.bounds import MOST_COMPUTED, check_shape
from tilewright.graph import Graph, Value
from tilewright.parallel import in_parallel
from tilewright.workloads.normals import fill_normal

TINY = 1e-3
"""The deviation of biases."""

_are_blank: ContextVar[bool] = ContextVar("are_blank", default=False)


@contextmanager
def blank_weights() -> Iterator[None]:
    """Build models from shapes alone, which takes no time or memory, since no weights are drawn."""
    token = _are_blank.set(True)
    try:
        yield
    finally:
        _are_blank.reset(token)


class Weights:
    """Draws a model's constants. With `layers`, each is a stack with an item for every layer."""

    def __init__(self, graph: Graph, prefix: str = "", layers: int | None = None) -> None:
        self.graph, self.prefix = graph, prefix
        self.stack = () if layers is None else (layers,)

    def check_size(self, shape: tuple[int, ...], what: str, most: int = MOST_COMPUTED) -> None:
        """Refuse to draw more than the host can be expected to hold."""
        if not _are_blank.get():
            check_shape(self.stack + shape, what, most)

    def normal(self, name: str, shape: tuple[int, ...], deviation: float) -> Value:
        name = self.prefix + name
        if _are_blank.get():
            return self.graph.constant(blank(self.stack + shape, np.float32), name)
        self.check_size(shape, name)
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
        check_shape((*self.stack, width), self.prefix + name, MOST_COMPUTED)
        scales = self.graph.constant(np.ones((*self.stack, width), np.float32), f"{self.prefix}{name}.weight")
        return [scales, self.normal(f"{name}.bias", (width,), TINY)]
