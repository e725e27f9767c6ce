"""The warnings of a run that clipped values, with the option that would mend an overflow of F16."""

from collections.abc import Mapping

from tilewright.calibration.keeping import mending_names
from tilewright.graph import Block
from tilewright.graph.passes.narrowing import keep_f32_advice
from tilewright.graph.products import fp8_share
from tilewright.simulator.chip import Clipping


def clipping_warnings(clipped: Mapping[Clipping, int], graph: Block | None) -> list[str]:
    """A message for each place that clipped. `graph` is the one that was planned, if that is known."""
    overflows = {x.operation for x in clipped if x == Clipping(x.operation)}  # and not stray positions
    places, names = mending_names(graph, overflows) if graph and overflows else (set(), [])
    advice = keep_f32_advice(names)
    if graph and places and fp8_share(graph):
        advice += ". Where only FP8 is too narrow, --calibrate or --keep-f16 costs less"
    return [
        f"{x.message(count)}. {advice}" if x.operation in places else x.message(count)
        for x, count in clipped.items()
    ]
