"""Where in tile memory, and when, each value that a Graph computes can be read."""

from typing import NamedTuple

import numpy as np

from tilewright.graph import Value
from tilewright.layout import View
from tilewright.lowering.link import port_of
from tilewright.lowering.supersteps import Agenda
from tilewright.lowering.tasks import Buffer, Terminal, from_host
from tilewright.planner.plan import Place, Plan, Tensor
from tilewright.program import Executable, Port


class Probe(NamedTuple):
    place: Place
    moment: int  # after which it is whole; in a loop, in each iteration
    buffer: slice  # its rows of the Program's buffers

    def port(self, program: Executable) -> Port:
        """The whole tensor, flat, as the host could read it."""
        layout, origin, rows = (
            self.place.tensor.layout,
            self.place.tensor.origin,
            program.buffers[self.buffer],
        )
        addresses = np.zeros(program.target.tiles, np.int64)
        addresses[rows["tile"]] = rows["address"]
        buffer, segments = Buffer(origin, rows["size"]), from_host(View.identity(layout.size), layout)
        terminal = Terminal(Value((layout.size,), layout.dtype), buffer, segments)
        return port_of(origin.name, terminal, {buffer: addresses})


def probes_of(plan: Plan, agenda: Agenda) -> dict[Value, Probe]:
    """Views have none, nor have values within a fused kernel, nor what a loop carries or stacks."""
    rows: dict[Tensor | None, slice] = {}
    end = 0
    for buffer in agenda.lifetimes:
        start, end = end, end + int(np.count_nonzero(buffer.sizes))
        rows[buffer.tensor] = slice(start, end)

    written: dict[Tensor | None, dict[int, int]] = {}  # the last moment in each section
    moment = 0
    for section, (groups, _) in enumerate(agenda.sections):
        for tasks in (tasks for group in groups for tasks in group.moments()):
            moment += 1
            for buffer, strides in (x for task in tasks for x in task.operands[-task.writes :]):
                if strides is None:
                    written.setdefault(buffer.tensor, {})[section] = moment
        moment += 2
    return {
        value: Probe(place, max(moments.values()), rows[place.tensor.storage])
        for value, place in plan.places.items()
        if len(moments := written.get(place.tensor.storage, {})) == 1
    }
