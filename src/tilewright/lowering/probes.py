"""Where in tile memory, and when, each value that a Graph computes can be read."""

from typing import NamedTuple

import numpy as np

from tilewright.graph import Value
from tilewright.layout import View
from tilewright.lowering.emit import port_of
from tilewright.lowering.lower import from_host
from tilewright.lowering.schedule import EntrySchedule
from tilewright.lowering.tasks import Buffer, HostTensor
from tilewright.planner.plan import Place, Plan, Tensor
from tilewright.program import Executable, Port


class Probe(NamedTuple):
    place: Place
    point: int  # after which it is whole; in a loop, in each iteration
    buffer: slice  # its rows of the entry point's buffers

    def port(self, program: Executable) -> Port:
        """The whole tensor, flat, as the host could read it."""
        layout, origin = self.place.tensor.layout, self.place.tensor.origin
        rows = program.buffers[self.buffer]
        addresses = np.zeros(program.target.tiles, np.int64)
        addresses[rows["tile"]] = rows["address"]
        buffer = Buffer(origin, rows["size"])
        segments = from_host(View.identity(layout.size), layout)
        tensor = HostTensor(Value((layout.size,), layout.dtype), buffer, segments)
        return port_of(origin.name, tensor, {buffer: addresses})


def probes_of(plan: Plan, entry: EntrySchedule) -> dict[Value, Probe]:
    """Only a value with a buffer to itself has a probe.

    That leaves out views, values within a fused kernel, what a loop carries or stacks, and what is changed
    in place.
    """
    rows: dict[Tensor | None, slice] = {}
    end = 0
    for buffer in entry.live_ranges:
        start, end = end, end + int(np.count_nonzero(buffer.sizes))
        rows[buffer.tensor] = slice(start, end)

    sections = {point: site.section for site in entry.numbering.sites for point in site.points}
    last_writes: dict[Tensor | None, dict[int, int]] = {}  # the last point in each section that writes it
    for point, task in entry.tasks():
        for buffer, strides in task.writes:
            if strides or any(use.buffer is buffer for use in task.reads):
                rows.pop(buffer.tensor, None)
            last_writes.setdefault(buffer.tensor, {})[sections[point]] = point
    probes = {}
    for value, place in plan.places.items():
        points = last_writes.get(place.tensor.storage, {})
        if len(points) == 1 and place.tensor.storage in rows:
            probes[value] = Probe(place, max(points.values()), rows[place.tensor.storage])
    return probes
