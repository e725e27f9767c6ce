"""What samples say of each product in each layer: its operands' ranges, and what FP8 would do to it.

The Graph is evaluated on the host in F32. Every sample counts for the ranges. Errors vary far less from
sample to sample, and take several times as long to measure, so a few samples do for those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.arrays import Array
from tilewright.calibration.gradients import product_gradients
from tilewright.graph import Block, Node, ops
from tilewright.graph.passes.fp8 import candidates, is_softmax, within_limits
from tilewright.graph.products import Site
from tilewright.graph.stepping import Step, steps
from tilewright.kernels.softmax import TERMS_SCALE
from tilewright.numerics import F16_MAX, DType, decode, encode, fp8_scale
from tilewright.numerics.errors import largest, relative_error, typical_error
from tilewright.progress import track

HEADROOM = 2
"""An activation's scale holds at least this many times the largest value that the samples gave it."""

WEIGHING_FLOPS, WEIGHINGS = 1.2e11, (1, 8)
"""Errors are measured on as many samples as have this much arithmetic, within these bounds."""

ROWS = 128
"""Of each matrix, at most this many rows are multiplied in FP8 to find a product's own error."""


@dataclass
class Measured:
    """What was measured of one product. Each array has an entry for each iteration of its loop."""

    site: Site
    largest: Array  # [operand, iteration]
    scales: Array  # [operand, iteration]
    clipped: Array  # [operand, iteration]: the most values that one sample clipped
    error: Array  # of the result, relative to it
    effect: Array  # the squared relative error that this gives the model's outputs

    @property
    def flops(self) -> int:
        """The arithmetic in one iteration."""
        return 2 * self.site.node.results[0].size * self.site.node.operands[0].shape[-1]

    def figures(self, iteration: int) -> dict[str, object]:
        return {
            "largest": self.largest[:, iteration].tolist(),
            "clipped": self.clipped[:, iteration].astype(int).tolist(),
            "error": float(np.nan_to_num(self.error[iteration], posinf=1, nan=1)),
            "effect": float(np.nan_to_num(np.sqrt(self.effect[iteration]), posinf=1, nan=1)),
        }


def measure(block: Block, samples: Sequence[Sequence[Array]]) -> list[Measured]:
    found: dict[Node, Measured] = {}
    for site in candidates(block):
        each, pairs = site.iterations, (2, site.iterations)
        found[site.node] = Measured(site, *(np.zeros(x) for x in (pairs, pairs, pairs, each, each)))
    if not found:
        return []
    for sample in track("Measuring ranges", samples):
        for step in steps(block, sample):
            if product := found.get(step.node):
                _widen(product, step, first=sample is samples[0])
    for product in found.values():
        product.scales = _scales(product)

    flops = sum(x.flops * x.site.runs for x in found.values())
    count = int(np.clip(WEIGHING_FLOPS / flops, *WEIGHINGS))
    for turn in track("Measuring errors", range(count)):
        for step, gradient in product_gradients(block, samples[turn * len(samples) // count], turn):
            if product := found.get(step.node):
                with np.errstate(all="ignore"):
                    _weigh(product, step, gradient, 1 / count)
    return list(found.values())


def _widen(product: Measured, step: Step, first: bool) -> None:
    """Widen the ranges of a product's operands to hold those of one of its runs."""
    for side, (operand, weights) in enumerate(zip(step.operands, product.site.weights, strict=True)):
        at = side, step.iteration or 0
        if weights is None:
            product.largest[at] = max(product.largest[at], largest(operand))
        elif first:  # they are rounded whole, even if this product uses only a part
            product.largest[at] = largest(weights.data[at[1]] if weights.sliced else weights.data)


def _scales(product: Measured) -> Array:
    site, scales = product.site, np.zeros(product.largest.shape, int)
    for side, (operand, weights) in enumerate(zip(site.node.operands, site.weights, strict=True)):
        held = product.largest[side] if weights else np.minimum(HEADROOM * product.largest[side], F16_MAX)
        scales[side] = TERMS_SCALE if is_softmax(site.block, operand) else [fp8_scale(x) for x in held]
    return within_limits(scales, site)


def _weigh(product: Measured, step: Step, gradient: Array, weight: float) -> None:
    """Add one sample's share to a product's error and effect.

    Rounding errors are taken to add up within a row or a column, and to be independent between them.
    """
    site, iteration, (left, right) = product.site, step.iteration or 0, step.operands
    undivided = isinstance(getattr(site.block.producers.get(site.node.operands[0]), "op", None), ops.Softmax)
    peaks = left.max(axis=-1, keepdims=True) if undivided else None  # the chip rounds exp(x - max x)
    near_left, clipped_left = _rounded(left if peaks is None else left / peaks, product.scales[0, iteration])
    near_right, clipped_right = _rounded(right, product.scales[1, iteration])
    near_left = near_left if peaks is None else near_left * peaks

    by_row = np.einsum("...ij,...ij->...i", gradient, (near_left - left) @ right)
    by_column = np.einsum("...ij,...ij->...j", gradient, near_left @ (near_right - right))
    by_column = by_column.reshape(-1, right.shape[-1]).sum(axis=0) if right.ndim == 2 else by_column
    product.effect[iteration] += weight * sum(
        np.nansum(np.square(x, dtype=float)) for x in (by_row, by_column)
    )

    rows = np.s_[..., :: -(-left.shape[-2] // ROWS), :]
    got, wanted = near_left[rows] @ near_right, step.results[0][rows]
    counted = np.isfinite(wanted)
    got, wanted = got[counted], wanted[counted]
    product.error[iteration] += weight * max(relative_error(got, wanted), typical_error(got, wanted))
    product.clipped[:, iteration] = np.maximum(product.clipped[:, iteration], [clipped_left, clipped_right])


def _rounded(values: Array, scale: int) -> tuple[Array, int]:
    if values.ndim > 1 and abs(values.strides[-1]) > abs(values.strides[-2]):  # as they lie, which is quicker
        rounded, clipped = _rounded(values.swapaxes(-1, -2), scale)
        return rounded.swapaxes(-1, -2), clipped
    codes, clipped = encode(values, DType.FP8, int(scale))
    rounded = decode(codes, DType.FP8)
    rounded *= np.float32(2.0**scale)
    return rounded, clipped
