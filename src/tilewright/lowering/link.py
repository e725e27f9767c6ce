"""The linker: it gives buffers their addresses, and turns a Schedule into a Program.

Code and data compete for a tile's memory, and each depends on the other. Buffers lie above the code, so
placing them needs the code's size. But much of the code is *exchange rows*: a row is the instructions with
which one tile sends and receives in one exchange. Their size is known only once the transfers have start
times, and those depend on the buffers' addresses. So the linker guesses, and checks:

    1. Guess where each tile's code will end.
    2. Place the buffers above that (`placement.py`), as their kernels require (`constraints.py`).
    3. Emit the supersteps, with their addresses, start times and rows (`emit.py`).
    4. If some tile's code is longer than the guess, raise the guess and go back to 2.

A generous guess nearly always holds at the first try. If it leaves the buffers too little room, the linker
starts again from a low one. If that fails too, the model does not fit, and `shortage.py` says why.

It also lays out the *image* (`image.py`): the first contents of the *resident* buffers, which are the
constants and the state that stay on the chip from run to run; and any weights that stay on the host.
"""

from collections.abc import Callable, Sequence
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

    row_bytes: int  # the bytes of exchange rows for each send and each receive
    optional_calls: bool  # whether to count calls that may prove needless: copies of echoes, and patches


GENEROUS = Guess(row_bytes=10, optional_calls=True)
LOW = Guess(row_bytes=4, optional_calls=False)


class Linked(NamedTuple):
    """A Program whose image has no weights yet, and the recipes from which `pack_weights` makes them."""

    executable: Executable
    recipes: list[Recipe]


def link(
    schedule: Schedule,
    target: Target,
    output_names: Sequence[Sequence[str]],
    scheduler: Scheduler | None,
    no_weights: bool = False,
) -> Linked:
    """Place a Schedule's buffers and emit its code, or raise DoesNotFitError.

    `output_names` has a list of names for each entry point. `scheduler` is a user's own, to choose the
    transfers' start times in place of the built-in one. With `no_weights`, the image has no room for them.
    """
    labels = _labels(schedule)
    constraints = find_constraints(schedule, target.tiles)
    image, starts, recipes = lay_out_image([*schedule.residents, *schedule.on_host], no_weights)

    def emitter_for(addresses: Addresses) -> Emitter:
        return Emitter(target, addresses, labels, schedule.library, scheduler, starts)

    try:
        addresses, supersteps = _place_and_emit(schedule, constraints, target, emitter_for, GENEROUS)
    except DoesNotFitError:
        addresses, supersteps = _place_and_emit(schedule, constraints, target, emitter_for, LOW)

    def entry_point(entry: EntrySchedule, names: Sequence[str]) -> EntryPoint:
        buffers = [_buffer_records(x, addresses[x], labels, live) for x, live in entry.live_ranges.items()]
        return EntryPoint(
            entry.name,
            map_leaves(entry.body, supersteps.__getitem__),
            np.concatenate([np.zeros(0, BUFFER), *buffers]),
            tuple(port_of(tensor.value.name, tensor, addresses) for tensor in entry.inputs),
            tuple(port_of(name, x, addresses) for name, x in zip(names, entry.outputs, strict=True)),
        )

    residents = [
        _buffer_records(x, addresses[x], labels, LiveRange(0, 0), starts[x]) for x in schedule.residents
    ]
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


def _place_and_emit(
    schedule: Schedule,
    constraints: Constraints,
    target: Target,
    emitter_for: Callable[[Addresses], Emitter],
    guess: Guess,
) -> tuple[Addresses, dict[TaskGroup, Superstep]]:
    """Repeat steps 2 to 4 until the code fits below the buffers. `code_end` only grows, so this ends."""
    code_end = _guess_code_end(schedule, target, guess)
    while True:
        with busy("Placing"):
            addresses = place(schedule, constraints, target, code_end)
        supersteps = _emit_all(schedule, emitter_for(addresses))
        needed = code_size(supersteps.values(), target.tiles).end(target.memory)
        if (needed <= code_end).all():
            return addresses, supersteps
        code_end = np.maximum(code_end, needed)


def _guess_code_end(schedule: Schedule, target: Target, guess: Guess) -> Ints:
    """For each tile, the address at which its code is expected to end."""
    tiles = target.tiles
    steps = np.zeros(tiles, np.int64)  # the calls and exchanges that each tile takes part in
    transfer_ends = np.zeros(tiles, np.int64)  # its sends and receives
    packet_code = np.zeros(tiles, np.int64)
    kernels = set()
    for _, group in schedule.groups():
        for task in group.calls:
            kernels.add(task.kernel)
            if guess.optional_calls or not task.echo_of:
                steps += np.bincount(task.calls["tile"], minlength=tiles)
        if group.needs_patch:
            kernels.add(schedule.library.select(PATCH))
            if guess.optional_calls:
                steps += 1
        if group.sends or group.off_chip:
            steps += 1
        if group.off_chip:
            packet_code += group.off_chip.code_bytes
        for send in group.sends:
            received = np.bincount(send.segments[:, s.TARGET], minlength=tiles)
            sent = np.bincount(send.segments[:, s.SOURCE], minlength=tiles)
            # A multicast is one send but has a segment for each receiver, so `sent` overcounts. Cap it.
            transfer_ends += received + np.minimum(sent, received)
    row_bytes = guess.row_bytes * transfer_ends + packet_code
    return with_kernels(steps, row_bytes, kernels).end(target.memory)


def _emit_all(schedule: Schedule, emitter: Emitter) -> dict[TaskGroup, Superstep]:
    """Emit every superstep, on all cores. They go in small batches so that the progress bar advances."""
    located = list(schedule.groups())
    supersteps: dict[TaskGroup, Superstep] = {}
    batch_size = 4 * threads()
    for first in track("Scheduling", range(0, len(located), batch_size)):
        sites, groups = zip(*located[first : first + batch_size], strict=True)
        emitted = in_parallel(lambda pair: emitter.superstep(*pair), zip(groups, sites, strict=True))
        supersteps.update(zip(groups, emitted, strict=True))
    return supersteps


def _buffer_records(
    buffer: Buffer, addresses: Ints, labels: Labels, live: LiveRange, image: Ints | None = None
) -> Array:
    """A buffer's records in the Program's table of buffers: one for each tile that it has bytes on.

    For a resident buffer, `image` says where in the image each tile's bytes start.
    """
    tiles = np.flatnonzero(buffer.sizes)
    records = np.zeros(len(tiles), BUFFER)
    records["tile"] = tiles
    records["address"] = addresses[tiles]
    records["size"] = buffer.sizes[tiles]
    records["first"], records["last"] = live
    records["role"] = buffer.role
    records["label"] = labels[buffer.origin]
    if image is not None:
        records["image"] = image[tiles]
    return records
