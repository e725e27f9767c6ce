"""The linker: it gives buffers their addresses, and turns a Schedule into a Program.

Code and data compete for a tile's memory, and each depends on the other. Buffers lie above the code, so
placing them needs the code's size. But much of the code is exchange rows, whose size is known only once the
transfers have start times, and those depend on the buffers' addresses. So the linker guesses, and checks:

    1. Guess where each tile's code will end.
    2. Place the buffers above that (`placement.py`).
    3. Emit the supersteps, with their addresses, start times and rows (`emit.py`).
    4. If some tile's code is longer than the guess, raise the guess and go back to 2.

A generous guess nearly always holds at the first try. If it leaves the buffers too little room, the linker
starts again from a low one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.errors import DoesNotFitError
from tilewright.exchange import Scheduler
from tilewright.kernels.copies import PATCH
from tilewright.layout import segments as s
from tilewright.lowering.constraints import Constraints, find_constraints
from tilewright.lowering.emit import Emitter, Labels, port_of
from tilewright.lowering.image import Recipe, lay_out_image
from tilewright.lowering.placement import Addresses, place
from tilewright.lowering.schedule import EntrySchedule, LiveRange, Schedule, TaskGroup
from tilewright.lowering.tasks import Buffer
from tilewright.parallel import in_parallel, threads
from tilewright.program import BUFFER, EntryPoint, Executable, Superstep
from tilewright.program.program import code_size, with_kernels
from tilewright.program.regions import map_leaves
from tilewright.progress import busy, track
from tilewright.target import Target


class Guess(NamedTuple):
    """How to guess the size of a tile's code."""

    row_bytes: int  # for each end of a transfer
    optional_calls: bool  # whether to count the calls that linking may find that a tile does not need


GENEROUS, LOW = Guess(10, True), Guess(4, False)


class Linked(NamedTuple):
    """A Program whose image has no weights yet, and the recipes from which `pack_weights` makes them."""

    executable: Executable
    recipes: list[Recipe]


def link(
    schedule: Schedule, target: Target, output_names: Sequence[Sequence[str]], scheduler: Scheduler | None
) -> Linked:
    """`output_names` has those of each entry point. Raises DoesNotFitError."""
    labels, constraints = _labels(schedule), find_constraints(schedule, target.tiles)
    try:
        addresses, supersteps = _settle(schedule, constraints, target, labels, scheduler, GENEROUS)
    except DoesNotFitError:
        addresses, supersteps = _settle(schedule, constraints, target, labels, scheduler, LOW)

    def entry_point(entry: EntrySchedule, names: Sequence[str]) -> EntryPoint:
        buffers = [_rows(x, addresses[x], labels, live) for x, live in entry.live_ranges.items()]
        return EntryPoint(
            entry.name,
            map_leaves(entry.body, supersteps.__getitem__),
            np.concatenate([np.zeros(0, BUFFER), *buffers]),
            tuple(port_of(tensor.value.name, tensor, addresses) for tensor in entry.inputs),
            tuple(port_of(name, x, addresses) for name, x in zip(names, entry.outputs, strict=True)),
        )

    image, starts, recipes = lay_out_image(schedule.residents)
    residents = [_rows(x, addresses[x], labels, LiveRange(0, 0), starts[x]) for x in schedule.residents]
    executable = Executable(
        target,
        tuple(map(entry_point, schedule.entries, output_names)),
        np.concatenate([np.zeros(0, BUFFER), *residents]),
        image,
        tuple((origin.name, origin.source) for origin in labels),
    )
    return Linked(executable, recipes)


def _labels(schedule: Schedule) -> Labels:
    """Number the operations and buffers, by which the Program's tables name them."""
    origins = [task.origin for entry in schedule.entries for _, task in entry.tasks()]
    origins += [buffer.origin for entry in schedule.entries for buffer in entry.live_ranges]
    origins += [buffer.origin for buffer in schedule.residents]
    return {origin: number for number, origin in enumerate(dict.fromkeys(origins))}


def _settle(
    schedule: Schedule,
    constraints: Constraints,
    target: Target,
    labels: Labels,
    scheduler: Scheduler | None,
    guess: Guess,
) -> tuple[Addresses, dict[TaskGroup, Superstep]]:
    """Place and emit, until the code fits below the buffers. The guess only grows, so this ends."""
    code_end = _guess_code_end(schedule, target, guess)
    while True:
        with busy("Placing"):
            addresses = place(schedule, constraints, target, code_end)
        supersteps = _emit_all(schedule, Emitter(target, addresses, labels, schedule.library, scheduler))
        needed = code_size(supersteps.values(), target.tiles).end(target.memory)
        if (needed <= code_end).all():
            return addresses, supersteps
        code_end = np.maximum(code_end, needed)


def _guess_code_end(schedule: Schedule, target: Target, guess: Guess) -> Ints:
    tiles = target.tiles
    steps, transfer_ends, kernels = np.zeros(tiles, np.int64), np.zeros(tiles, np.int64), set()
    for _, group in schedule.groups():
        for task in group.calls:
            kernels.add(task.kernel)
            if guess.optional_calls or not task.echo_of:
                steps += np.bincount(task.calls["tile"], minlength=tiles)
        if group.needs_patch:
            kernels.add(schedule.library.select(PATCH))
            steps += int(guess.optional_calls)
        if group.sends:
            steps += 1
        for send in group.sends:
            received = np.bincount(send.segments[:, s.TARGET], minlength=tiles)
            sent = np.bincount(send.segments[:, s.SOURCE], minlength=tiles)
            transfer_ends += received + np.minimum(sent, received)  # a multicast has many segments
    return with_kernels(steps, guess.row_bytes * transfer_ends, kernels).end(target.memory)


def _emit_all(schedule: Schedule, emitter: Emitter) -> dict[TaskGroup, Superstep]:
    """On all cores, a few supersteps at a time so that progress shows."""
    located = list(schedule.groups())
    supersteps: dict[TaskGroup, Superstep] = {}
    share = 4 * threads()
    for first in track("Scheduling", range(0, len(located), share)):
        sites, groups = zip(*located[first : first + share], strict=True)
        emitted = in_parallel(lambda pair: emitter.superstep(*pair), zip(groups, sites, strict=True))
        supersteps.update(zip(groups, emitted, strict=True))
    return supersteps


def _rows(
    buffer: Buffer, addresses: Ints, labels: Labels, live: LiveRange, image: Ints | None = None
) -> Array:
    """A buffer's rows in the Program's table: one for each tile that it has bytes on."""
    tiles = np.flatnonzero(buffer.sizes)
    rows = np.zeros(len(tiles), BUFFER)
    rows["tile"] = tiles
    rows["address"] = addresses[tiles]
    rows["size"] = buffer.sizes[tiles]
    rows["first"], rows["last"] = live
    rows["role"] = buffer.role
    rows["label"] = labels[buffer.origin]
    if image is not None:
        rows["image"] = image[tiles]
    return rows
