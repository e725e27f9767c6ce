"""A View as HLO's slices, pads, reshapes, transpositions, reversals and broadcasts."""

import math

import numpy as np

from tilewright.layout.view import Shape, View
from tilewright.xla.export.emitter import Emitter, Instruction

Axis = tuple[int, int]
"""A size and a stride."""


def viewed(e: Emitter, x: Instruction, view: View, shape: Shape) -> Instruction:
    for digits, offset in () if view.is_identity else reversed(view.stages):
        axes = [(digit.high - digit.low, digit.stride) for digit in digits]
        first = offset + sum(digit.low * digit.stride for digit in digits)
        x = _strided(e, e.reshape(x, [math.prod(x.shape)]), axes, first)
        x = e.pad(x, [(digit.low, digit.size - digit.high) for digit in digits], view.fill)
    return e.reshape(x, shape)


def _strided(e: Emitter, flat: Instruction, axes: list[Axis], first: int) -> Instruction:
    """A strided view of a vector, as NumPy's `as_strided` makes."""
    sizes = [size for size, _ in axes]
    if 0 in sizes:
        return e.full(sizes, 0, flat.type)
    moving = sorted(
        (a for a, (size, stride) in enumerate(axes) if size > 1 and stride), key=lambda a: -abs(axes[a][1])
    )
    for rank, a in enumerate(moving[:-1]):
        reach = sum((sizes[b] - 1) * abs(axes[b][1]) for b in moving[rank + 1 :])
        if reach >= abs(axes[a][1]):  # windows overlap, so take each place of the shorter axis by itself
            short = min(a, moving[rank + 1], key=sizes.__getitem__)
            rest = [(1, 0) if b == short else axis for b, axis in enumerate(axes)]
            return e.concatenate(
                [_strided(e, flat, rest, first + i * axes[short][1]) for i in range(sizes[short])], short
            )

    backwards = [rank for rank, a in enumerate(moving) if axes[a][1] < 0]
    first += sum((sizes[moving[rank]] - 1) * axes[moving[rank]][1] for rank in backwards)
    x = flat
    for size, stride in [*((sizes[a], abs(axes[a][1])) for a in moving), (1, 1)]:  # split the last axis
        x = e.pad(x, [(0, 0)] * (len(x.shape) - 1) + [(-first, first + size * stride - x.shape[-1])])
        x, first = e.reshape(x, (*x.shape[:-1], size, stride)), 0
    x = e.reshape(x, x.shape[:-2])
    if backwards:
        x = e.add("reverse", x.shape, x.type, x, dimensions=backwards)
    if moving != sorted(moving):
        x = e.add(
            "transpose", [sizes[a] for a in sorted(moving)], x.type, x, dimensions=np.argsort(moving).tolist()
        )
    return e.broadcast(x, sizes, sorted(moving))
