"""Tasks and addresses together: the Program.

Rows and buffers compete for memory, and each depends on the other: a schedule needs addresses, and
addresses need the size of the rows. Where memory allows, buffers keep clear of a generous guess. Where
it does not, a low guess is raised to the rows' exact size, and linking repeats until that is enough.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tilewright.arrays import Array, Bools, Ints
from tilewright.errors import DoesNotFitError
from tilewright.exchange import Scheduler, schedule
from tilewright.graph import Origin
from tilewright.jit import jit
from tilewright.kernels import CALL
from tilewright.kernels.copies import PATCH
from tilewright.kernels.scaled import scaled_from_memory
from tilewright.layout import segments as s
from tilewright.lowering.image import build_image
from tilewright.lowering.placement import Addresses, place
from tilewright.lowering.supersteps import Agenda, Group
from tilewright.lowering.tasks import Buffer, Run, Send, Terminal
from tilewright.parallel import in_parallel, threads
from tilewright.program import BUFFER, Batch, Executable, Phase, Port, Role, Section, Superstep, rows
from tilewright.program.checker import check_phase
from tilewright.program.program import RUN, code_size
from tilewright.progress import busy, track
from tilewright.target import WORD, Target

GENEROUS, LOW = 10, 4
"""Guesses at the bytes of row for each end of a transfer."""

Labels = dict[Origin, int]


def link(
    agenda: Agenda, target: Target, output_names: Sequence[str], scheduler: Scheduler | None
) -> Executable:
    tasks = [task for group in agenda.groups() for moment in group.moments() for task in moment]
    origins = dict.fromkeys([task.origin for task in tasks] + [buffer.origin for buffer in agenda.lifetimes])
    labels = {origin: number for number, origin in enumerate(origins)}
    try:
        addresses, sections = _settle(agenda, target, labels, scheduler, GENEROUS)
    except DoesNotFitError:
        addresses, sections = _settle(agenda, target, labels, scheduler, LOW)
    image, starts = build_image([buffer for buffer in agenda.lifetimes if buffer.role is Role.CONSTANT])
    return Executable(
        target,
        sections,
        np.concatenate([_buffer(x, agenda, addresses[x], starts.get(x), labels) for x in agenda.lifetimes]),
        image,
        tuple(port_of(terminal.value.name, terminal, addresses) for terminal in agenda.inputs),
        tuple(
            port_of(name, terminal, addresses)
            for name, terminal in zip(output_names, agenda.outputs, strict=True)
        ),
        tuple((origin.name, origin.source) for origin in labels),
    )


def _settle(
    agenda: Agenda, target: Target, labels: Labels, scheduler: Scheduler | None, guess: int
) -> tuple[Addresses, tuple[Section, ...]]:
    code_end = _guess_code_end(agenda, target, guess)
    while True:
        with busy("Placing"):
            addresses = place(agenda, target, code_end)
        sections = _sections(agenda, partial(_superstep, target, addresses, labels, scheduler))
        needed = target.memory.code_end(*code_size(sections, target.tiles))
        if (needed <= code_end).all():
            return addresses, sections
        code_end = np.maximum(code_end, needed)


def _guess_code_end(agenda: Agenda, target: Target, guess: int) -> Ints:
    steps, ends = np.zeros(target.tiles, np.int64), np.zeros(target.tiles, np.int64)
    for group in agenda.groups():
        steps += bool(group.sends) + (group.patches and guess > LOW)
        for run in group.runs:
            steps += np.bincount(run.calls["tile"], minlength=target.tiles) * (guess > LOW or not run.echoes)
        for send in group.sends:
            received = np.bincount(send.segments[:, s.TARGET], minlength=target.tiles)
            ends += received + np.minimum(
                received, np.bincount(send.segments[:, s.SOURCE], minlength=target.tiles)
            )
    return target.memory.code_end(steps, guess * ends)


def _sections(agenda: Agenda, finish: "partial[Superstep]") -> tuple[Section, ...]:
    work = [(group, count) for groups, count in agenda.sections for group in groups]
    shares = [work[i : i + 4 * threads()] for i in range(0, len(work), 4 * threads())]
    done = (
        step
        for share in track("Scheduling", shares)
        for step in in_parallel(lambda pair: finish(*pair), share)
    )
    supersteps = iter(list(done))
    return tuple(Section(tuple(next(supersteps) for _ in groups), count) for groups, count in agenda.sections)


def _superstep(
    target: Target,
    addresses: Addresses,
    labels: Labels,
    scheduler: Scheduler | None,
    group: Group,
    count: int,
) -> Superstep:
    heard = {send: _hears_itself(send, target, addresses, count) for send in group.sends}
    batches = [
        _batch(run, ~heard[run.echoes] if run.echoes else None, target, addresses, labels)
        for run in group.runs
    ]
    if not group.sends:
        return Superstep(tuple(batches))
    phase = schedule(_phase(heard, addresses, labels), target, count, scheduler)
    if group.patches:
        moving = phase.src_stride != 0
        tiles, sends = np.unique(phase.src_tile[moving], return_counts=True)
        calls = np.zeros(len(tiles), CALL)
        calls["tile"], calls["size"], calls["cycles"] = tiles, sends, PATCH.on(target, PATCH.price(sends))
        batches.append(Batch(PATCH, calls, int(phase.label[moving][0])))
    # A user's schedule may be illegal, and then has no rows: the checker says which rule it breaks.
    if scheduler:
        check_phase(phase, target, count)
    return Superstep(tuple(batches), phase, rows.encode(phase, target))


def _hears_itself(send: Send, target: Target, addresses: Addresses, count: int) -> Bools:
    """For each echo, whether its source and target share no element, so that its sender may receive it."""
    if send.echo is None:
        return np.zeros(0, bool)
    tile, size, element = send.echo[:, s.TARGET], send.echo[:, s.COUNT], target.memory.element
    start = addresses[send.source.buffer][tile] + send.echo[:, s.START]
    stop = start + size + (0 if send.source.strides is None else send.source.strides[tile] * (count - 1))
    at = addresses[send.target][tile] + send.echo[:, s.AT]
    apart: Bools = (element(stop - 1) < element(at)) | (element(at + size - 1) < element(start))
    return apart


def _batch(run: Run, needed: Bools | None, target: Target, addresses: Addresses, labels: Labels) -> Batch:
    calls = run.calls if needed is None else run.calls[needed]
    calls = calls[np.argsort(calls["tile"], kind="stable")]
    kernel = scaled_from_memory(run.kernel) if run.scales else run.kernel
    for slot, (buffer, strides) in enumerate((*run.operands, run.scales) if run.scales else run.operands):
        calls["address"][:, slot] += addresses[buffer][calls["tile"]]
        calls["stride"][:, slot] = 0 if strides is None else strides[calls["tile"]]
    calls["cycles"] = kernel.on(target, kernel.placed_cycles(calls, target.memory))
    return Batch(kernel, calls, labels[run.origin])


def _phase(sends: dict[Send, Bools], addresses: Addresses, labels: Labels) -> Phase:
    """Segments with the same source become one multicast."""
    transfers, receivers, count = [], [], 0
    for send, heard in sends.items():
        segments = send.segments if send.echo is None else np.concatenate([send.segments, send.echo[heard]])
        first, transfer = _multicasts(segments)
        tile, start, size = (segments[first, column] for column in (s.SOURCE, s.START, s.COUNT))
        buffer, strides = send.source
        stride = np.zeros_like(tile) if strides is None else strides[tile]
        label = np.full_like(tile, labels[send.origin])
        transfers.append(
            [tile, addresses[buffer][tile] + start, stride, size // WORD, np.zeros_like(tile), label]
        )
        order = np.argsort(transfer, kind="stable")
        tile = segments[order, s.TARGET]
        receivers.append(
            [count + transfer[order], tile, addresses[send.target][tile] + segments[order, s.AT]]
        )
        count += len(first)
    return Phase(*np.concatenate(transfers, axis=1), *np.concatenate(receivers, axis=1))


def _multicasts(segments: Ints) -> tuple[Ints, Ints]:
    """The first segment of each transfer, in their order, and each segment's transfer."""
    words = (segments[:, s.SOURCE] << 48) + (segments[:, s.START] << 24) + segments[:, s.COUNT]
    leaders = _leaders(words, segments[:, s.TARGET].copy(), np.argsort(words, kind="stable"))
    leading = leaders == np.arange(len(leaders))
    return np.flatnonzero(leading), (np.cumsum(leading) - 1)[leaders]


@jit
def _leaders(words: Ints, receivers: Ints, order: Ints) -> Ints:
    """The first segment with the same words; but a tile that wants them twice needs a second transfer."""
    leaders, firsts = np.empty_like(order), np.empty_like(order)
    wanted, times = np.full(receivers.max() + 1, -1), np.zeros(receivers.max() + 1, np.int64)
    transfers = 0
    for rank, i in enumerate(order):
        if rank == 0 or words[i] != words[order[rank - 1]]:
            transfers = 0
        tile = receivers[i]
        times[tile] = times[tile] + 1 if wanted[tile] == words[i] else 0
        wanted[tile] = words[i]
        if times[tile] == transfers:
            firsts[transfers] = i
            transfers += 1
        leaders[i] = firsts[times[tile]]
    return leaders


def _buffer(buffer: Buffer, agenda: Agenda, addresses: Ints, image: Ints | None, labels: Labels) -> Array:
    tiles = np.flatnonzero(buffer.sizes)
    table = np.zeros(len(tiles), BUFFER)
    table["tile"], table["address"], table["size"] = tiles, addresses[tiles], buffer.sizes[tiles]
    table["birth"], table["death"] = agenda.lifetimes[buffer]
    table["role"], table["label"] = buffer.role, labels[buffer.origin]
    table["image"] = 0 if image is None else image[tiles]
    return table


def port_of(name: str, terminal: Terminal, addresses: Addresses) -> Port:
    value, buffer, segments = terminal
    runs, tile = np.zeros(len(segments), RUN), segments[:, s.TARGET]
    runs["tile"], runs["address"] = tile, addresses[buffer][tile] + segments[:, s.AT] * value.dtype.bytes
    runs["count"], runs["step"] = segments[:, s.COUNT], segments[:, s.STEP]
    runs["start"] = np.where(segments[:, s.SOURCE] == s.NOWHERE, -1, segments[:, s.START])
    return Port(name, value.shape, value.dtype, runs)
