"""The chips of a System, loaded and run together.

Each chip has a memory of its own, and bytes cross between chips only by the System's tables of transfers.
The run goes in rounds. Every chip that is free runs to its next link phase, and then each phase whose chips
have all arrived is carried out, which frees them again.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bytes, Ints
from tilewright.program.system import LinkPhase, System
from tilewright.progress import track
from tilewright.simulator.chip import Clipping
from tilewright.simulator.stepper import LocalSteppers, Spans, Stepper, Steppers, units


class _Route(NamedTuple):
    """One chip's part in a link phase."""

    leaving: Spans
    landing: Spans
    taken: Ints  # the units that land, among all that leave the phase's chips in their order


class Machine:
    """It keeps its weights and state from run to run, and runs the entry point that `program` selects."""

    def __init__(self, program: System, steppers: Steppers | None = None) -> None:
        program.require_weights()
        self.program = program
        self._steppers = steppers or LocalSteppers(program.chips)
        self._routes: dict[tuple[LinkPhase, int], _Route] = {}

    def reset(self) -> None:
        """Give the state its first values again."""
        self._steppers.call(dict.fromkeys(range(len(self.program.chips)), Stepper.reset))

    def copy_state(self) -> list[list[Bytes]]:
        chips = range(len(self.program.chips))
        copies = self._steppers.call(dict.fromkeys(chips, Stepper.copy_state))
        return [copies[chip] for chip in chips]

    def set_state(self, state: Sequence[Sequence[Bytes]]) -> None:
        self._steppers.call({chip: partial(Stepper.set_state, state=own) for chip, own in enumerate(state)})

    def run(self, inputs: Sequence[Array]) -> tuple[list[Array], Counter[Clipping]]:
        """The outputs, and how many values each operation clipped on all the chips."""
        entry = self.program.entry
        self._start(inputs)
        landings = self._run_through_links()
        ends = self._steppers.call(
            {chip: partial(Stepper.finish, landing=landings.get(chip)) for chip in self.program.active}
        )
        clipped = sum((counts for _, counts in ends.values()), Counter[Clipping]())
        return [ends[chip][0][port] for _, (chip, port) in entry.outputs], clipped

    def _start(self, inputs: Sequence[Array]) -> None:
        entry = self.program.entry
        given = {place: x for (_, places), x in zip(entry.inputs, inputs, strict=True) for place in places}
        own: dict[int, list[Array]] = {chip: [] for chip in self.program.active}
        for place in sorted(given):
            own[place.chip].append(given[place])
        self._steppers.call({x: partial(Stepper.start, entry=entry.name, inputs=own[x]) for x in own})

    def _run_through_links(self) -> dict[int, tuple[Spans, Bytes]]:
        """Run each chip as far as its last link phase, and give what lands on it there."""
        entry = self.program.entry
        ahead = {chip: list(reversed(order)) for chip, order in enumerate(entry.orders) if order}
        landings: dict[int, tuple[Spans, Bytes]] = {}
        offers: dict[int, dict[int, Bytes]] = {}  # by meeting, and then by chip
        free = list(ahead)
        progress = track("Simulating", entry.meetings)
        next(progress, None)
        while free:
            work: dict[int, Callable[[Stepper], Bytes]] = {}
            for chip in free:
                leaving = self._route(ahead[chip][-1], chip).leaving
                work[chip] = partial(Stepper.advance, landing=landings.pop(chip, None), leaving=leaving)
            for chip, sent in self._steppers.call(work).items():
                offers.setdefault(ahead[chip].pop(), {})[chip] = sent
            free = []
            for meeting in [x for x, arrived in offers.items() if len(arrived) == len(entry.members[x])]:
                members, offered = entry.members[meeting], offers.pop(meeting)
                data = np.concatenate([offered[chip] for chip in members])
                for chip in members:
                    route = self._route(meeting, chip)
                    landings[chip] = route.landing, data[route.taken]
                free += [chip for chip in members if ahead[chip]]
                next(progress, None)
        return landings

    def _route(self, meeting: int, chip: int) -> _Route:
        phase = self.program.entry.phases[self.program.entry.meetings[meeting]]
        if (phase, chip) not in self._routes:
            transfers = phase.transfers[np.argsort(phase.transfers["source"], kind="stable")]
            sizes = transfers["size"].astype(np.int64)
            leaves, lands = transfers["source"] == chip, transfers["destination"] == chip
            self._routes[phase, chip] = _Route(
                Spans(transfers["source_tile"][leaves], transfers["source_address"][leaves], sizes[leaves]),
                Spans(
                    transfers["destination_tile"][lands],
                    transfers["destination_address"][lands],
                    sizes[lands],
                ),
                units((sizes.cumsum() - sizes)[lands], sizes[lands]),
            )
        return self._routes[phase, chip]
