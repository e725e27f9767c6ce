"""From the rows of a rearrangement to the table of jobs that `rearrange.s` runs.

A row repeats a run of elements, so it is a grid. It is cut into *lines*, each of which makes equal stores
at equal steps, and the lines are dealt to the workers. Here are three runs of seven F16 values, which
become four lines down the grid: one for each letter.

    . a | b b | c c | d d        a changes half of a word, so it merges with what is there.
    . a | b b | c c | d d        b, c and d gather two halves into a word.
    . a | b b | c c | d d

Where the runs are longer than they are many, the lines go along them instead. Lines are widened to
words and 8-byte words wherever their addresses allow.
"""

from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints, ceil_div, ranks
from tilewright.kernels.assembled import MOST_REPEATS, WORKERS
from tilewright.kernels.copies import LONG_WORD, TABLE_COLUMNS, TABLE_ROW_BYTES
from tilewright.target import WORD

LONGS, WORDS, HALVES, BYTES, ONE_HALF, ONE_BYTE = KINDS = range(6)

# For each kind of job.
LOAD_BYTES = np.array([8, 4, 2, 1, 2, 1])
LOADS = np.array([1, 1, 2, 4, 1, 1])  # for each store
STORE_BYTES = np.array([8, 4, 4, 4, 4, 4])
STORE_SLOTS = np.array([2, 2, 3, 6, 5, 5])
JOB_SLOTS = np.array([11, 12, 15, 19, 15, 15])

PASS_SLOTS = 12
"""What a worker takes to find its jobs, and to exit."""
BETWEEN_PASSES = 32
"""Cycles from the last worker's exit to the next start."""


class Lines(NamedTuple):
    """Arrays with an entry for each line. Offsets and distances are in bytes."""

    call: Ints
    kind: Ints
    source: Ints
    target: Ints
    stores: Ints
    source_stride: Ints  # from one store to the next
    target_stride: Ints
    step: Ints  # between the loads for one store

    def take(self, chosen: Array) -> "Lines":
        return Lines(*(x[chosen] for x in self))

    def parts(self, line: Ints, first: Ints, count: Ints) -> "Lines":
        """For each entry of `line`, `count` of that line's stores from its `first`."""
        x = self.take(line)
        source, target = x.source + first * x.source_stride, x.target + first * x.target_stride
        return x._replace(source=source, target=target, stores=count)


class Tables(NamedTuple):
    """The calls' tables, end to end, and what each call needs to know of its own."""

    table: Array
    rows: Ints
    passes: Ints
    cycles: Ints  # from the first start of the workers to their last exit


def make_tables(call: Ints, moves: Ints, element_bytes: int) -> Tables:
    """`moves` are rows of a published rearrangement, and `call` numbers their calls from 0."""
    return encode(*_deal(_lines(call, moves, element_bytes)))


def _spread(counts: Ints) -> tuple[Ints, Ints]:
    """Each index as often as its count, and each copy's rank among those."""
    return np.repeat(np.arange(len(counts)), counts), ranks(counts)


def _lines(call: Ints, moves: Ints, element: int) -> Lines:
    # Runs that begin at different places in a word become different rows.
    period = np.minimum(WORD // np.gcd(moves[:, 6], WORD), moves[:, 4])
    row, phase = _spread(period)
    source, step, target, count, repeats, source_stride, target_stride = moves[row].T
    source, target = source + phase * source_stride, target + phase * target_stride
    repeats = ceil_div(repeats - phase, period[row])
    scale = np.where(repeats > 1, period[row], 0)
    merge = np.full(len(row), ONE_BYTE if element == 1 else ONE_HALF)
    down = Lines(
        call[row], merge, source, target, repeats, source_stride * scale, target_stride * scale, step
    )

    # Each element before a run's first whole word, and after its last, makes a line that merges.
    head = np.minimum(-target % WORD // element, count)
    words, tail = np.divmod((count - head) * element, WORD)
    row, rank = _spread(head + tail // element)
    place: Ints = np.where(rank < head[row], rank, rank + words[row] * WORD // element)
    edges = down.take(row)
    edges = edges._replace(source=edges.source + place * edges.step, target=edges.target + place * element)

    bodies = down._replace(source=source + head * step, target=target + head * element)
    lines = Lines(*map(np.concatenate, zip(_whole_words(bodies, words, element), edges, strict=True)))
    line, turn = _spread(ceil_div(lines.stores, MOST_REPEATS))
    first = turn * MOST_REPEATS
    return lines.parts(line, first, np.minimum(lines.stores[line] - first, MOST_REPEATS))


def _whole_words(down: Lines, words: Ints, element: int) -> Lines:
    """The lines for runs of whole `words`, each of which begins at a point of a line `down` its grid."""
    contiguous = down.step == element
    loads_at = np.where(contiguous, down.source | down.source_stride, element)
    stores_at = down.target | down.target_stride | words * WORD
    widths = [(loads_at | stores_at) % LONG_WORD == 0, loads_at % WORD == 0, loads_at % 2 == 0]
    kind = np.select(widths, [LONGS, WORDS, HALVES], BYTES)
    stores = words * WORD // STORE_BYTES[kind]
    down = down._replace(kind=kind, step=np.where(contiguous, LOAD_BYTES[kind], down.step))
    along = down._replace(
        stores=stores, source_stride=down.step * LOADS[kind], target_stride=STORE_BYTES[kind]
    )

    goes_along = stores >= down.stores
    inner = Lines(*np.where(goes_along, np.array(along), np.array(down)))
    outer = Lines(*np.where(goes_along, np.array(down), np.array(along)))
    line, rank = _spread(outer.stores)
    starts = outer.parts(line, rank, rank)
    return inner.take(line)._replace(source=starts.source, target=starts.target)


def _passes(lines: Lines) -> Ints:
    """Each line's pass. A call has one for each byte of a word at which its merges begin, or else one."""
    merges, lane = lines.kind >= ONE_HALF, lines.target % WORD
    used = np.zeros((lines.call.max() + 1, WORD), np.int64)
    used[lines.call[merges], lane[merges]] = 1
    return np.where(merges, used.cumsum(axis=1)[lines.call, lane] - 1, 0)


def _deal(lines: Lines) -> tuple[Lines, Ints]:
    """Lay each pass's lines end to end in time, and cut that into six. Gives the jobs and their workers."""
    group = lines.call * WORD + _passes(lines)
    order = np.argsort(group, kind="stable")
    lines, group = lines.take(order), group[order]
    store_slots = STORE_SLOTS[lines.kind]
    slots = JOB_SLOTS[lines.kind] + store_slots * lines.stores
    totals = np.bincount(group, slots).astype(np.int64)
    first_store = slots.cumsum() - (totals.cumsum() - totals)[group] - store_slots * lines.stores
    shares = np.outer(ceil_div(totals, WORKERS)[group], np.arange(WORKERS + 1))
    cuts = ceil_div(shares - first_store[:, None], store_slots[:, None]).clip(0, lines.stores[:, None])
    counts = np.diff(cuts)
    line, worker = np.nonzero(counts)
    return lines.parts(line, cuts[line, worker], counts[line, worker]), worker


def encode(jobs: Lines, worker: Ints) -> Tables:
    """The tables that give these jobs to these workers."""
    calls, in_pass = jobs.call.max() + 1, _passes(jobs)
    list_number = (jobs.call * WORD + in_pass) * WORKERS + worker

    def by_list(amounts: Ints | None) -> Ints:
        totals = np.bincount(list_number, amounts, calls * WORD * WORKERS)
        return totals.astype(np.int64).reshape(calls, WORD, WORKERS)

    lengths = by_list(None)
    runs = lengths.sum(axis=2) > 0
    passes = runs.sum(axis=1)
    ends = passes[:, None, None] + lengths.reshape(calls, -1).cumsum(axis=1).reshape(lengths.shape)
    headers = TABLE_ROW_BYTES * np.concatenate([ends[..., :1] - lengths[..., :1], ends], axis=2)[runs]
    rows = ends[:, -1, -1]

    table = np.empty((rows.sum(), TABLE_COLUMNS), np.int32)
    is_header = ranks(rows) < np.repeat(passes, rows)
    table[is_header] = headers
    table[~is_header] = _job_rows(jobs.take(np.argsort(list_number, kind="stable")))
    slots = PASS_SLOTS + by_list(JOB_SLOTS[jobs.kind] + STORE_SLOTS[jobs.kind] * jobs.stores)
    return Tables(table, rows, passes, _cycles(slots, runs))


def _job_rows(jobs: Lines) -> Ints:
    load, loads, store = LOAD_BYTES[jobs.kind], LOADS[jobs.kind], STORE_BYTES[jobs.kind]
    step = np.where(loads > 1, jobs.step // load, 0)
    mask = (256 ** np.minimum(load, 2) - 1) << 8 * (jobs.target % WORD // load * load)
    return np.column_stack(
        [
            jobs.kind,
            jobs.source // load * load,
            jobs.target // store * store,
            jobs.stores.clip(1, MOST_REPEATS),
            jobs.source_stride // load - (loads - 1) * step,
            jobs.target_stride // store,
            np.where(jobs.kind >= ONE_HALF, mask, step),
        ]
    )


def decode(call: Ints, rows: Ints) -> Lines:
    """The lines of some rows that are jobs."""
    kind, source, target, count, source_step, target_step, extra = rows.T
    load, loads, store = LOAD_BYTES[kind], LOADS[kind], STORE_BYTES[kind]
    lane = (extra[:, None] >> 8 * np.arange(WORD) & 1).argmax(axis=1)
    target = target + np.where(kind >= ONE_HALF, lane, 0)
    step = np.where(loads > 1, extra * load, 0)
    source_stride = source_step * load + (loads - 1) * step
    return Lines(call, kind, source, target, count, source_stride, target_step * store, step)


def _cycles(slots: Ints, runs: Array) -> Ints:
    """The most that each call's passes take, whichever worker's turn comes first.

    `slots` is indexed by call, pass and worker, and `runs` says which of the passes exist.
    """
    begin = np.arange(WORKERS)
    start = np.broadcast_to(begin, (len(slots), WORKERS))
    for number in np.flatnonzero(runs.any(axis=0)):
        first_turns = start[..., None] + 1 + (np.arange(WORKERS) - start[..., None] - 1) % WORKERS
        end = (first_turns + WORKERS * (slots[:, number, None] - 1)).max(axis=2)
        start = np.where(runs[:, number, None], end + BETWEEN_PASSES, start)
    return np.asarray((start - begin).max(axis=1) - BETWEEN_PASSES)
