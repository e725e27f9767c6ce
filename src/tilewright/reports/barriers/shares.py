"""Every cycle of a run, charged to one operation, source line and kernel.

Exposed compute goes to the kernels of the last tile to arrive, by their work. An exchange and its barrier
go to the operations that it serves, by the words that they deliver.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tilewright.reports.barriers.records import Barrier, Parts, Traffic

MOVES = {None: "(exchange)", "chips": "(link)", "host": "(host)"}
"""What stands for the kernel of a move, by who is at its other end."""


class Share(NamedTuple):
    operation: str  # empty if the report does not say
    source: str
    kernel: str
    parts: Parts


def shares(record: Barrier) -> Iterator[Share]:
    """Each operation's share of a record's cycles. They add up to its total."""
    total, late = record.total, record.late_tile_kernels
    groups = late or record.kernels
    weights = [calls.work_cycles if late else calls.maximum_cycles for calls in groups]
    for calls, cycles in zip(groups, apportion(total.compute, weights), strict=True):
        yield Share(calls.operation, calls.source, calls.kernel, Parts(compute=cycles))
    if total.compute and not groups:
        yield Share("", "", "", Parts(compute=total.compute))
    if record.exchange:
        moves = record.exchange.operations or [Traffic("", "", 1)]
        words = [move.words for move in moves]
        amounts = [apportion(cycles, words) for cycles in (total.exchange, total.barrier, total.link)]
        kernel = MOVES.get(record.exchange.peer, MOVES[None])
        for move, *own in zip(moves, *amounts, strict=True):
            yield Share(move.operation, move.source, kernel, Parts(0, *own))


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers that add up to `total`."""
    edges = list(accumulate((max(weight, 1) for weight in weights), initial=0))
    return [total * high // edges[-1] - total * low // edges[-1] for low, high in pairwise(edges)]
