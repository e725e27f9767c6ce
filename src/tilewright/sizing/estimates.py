"""The estimate: one copy of the weights and the state, shared among chips that are each nearly full."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.numerics.packing import WEIGHT_FORMATS
from tilewright.options import Options
from tilewright.partition.capacity import weight_room
from tilewright.sizing.holdings import Holding, Use

FILL = 0.94
"""How much of the room on its chips a cut usually fills. It can cut only between pieces of matrices."""


class Estimate(NamedTuple):
    """What a model needs at one precision, and perhaps with one weight format."""

    precision: str
    weight_format: str | None
    weight_bytes: int
    state_bytes: int
    chips: int

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + self.state_bytes

    @property
    def flag(self) -> str:
        """The option that asks for it."""
        if self.weight_format:
            return f"--weight-format {self.weight_format}"
        return f"--precision {self.precision}"


def estimate(holdings: Sequence[Holding], options: Options) -> Estimate:
    weights = round(sum(x.bytes_with(options) for x in holdings if x.use is not Use.STATE))
    state = round(sum(x.bytes_with(options) for x in holdings if x.use is Use.STATE))
    filled = (weights + state) / weight_room(options.target)
    chips = 1 if filled <= 1 else math.ceil(filled / FILL)
    return Estimate(options.precision or "model", options.weight_format, weights, state, chips)


def lighter_estimates(holdings: Sequence[Holding], options: Options) -> Iterator[Estimate]:
    """Those of each precision and weight format that takes fewer bytes, the most accurate first."""
    forms: list[tuple[str, str | None]] = [("f16", None), *(("f16", x) for x in WEIGHT_FORMATS)]
    if options.target.fp8:
        forms.insert(1, ("fp8", None))
    present = estimate(holdings, options)
    for precision, weight_format in forms:
        changed = replace(options, precision=precision, weight_format=weight_format, samples={}, keep_f16=())
        if (found := estimate(holdings, changed)).total_bytes < present.total_bytes:
            yield found
