"""Split the transfers that are illegal at every start."""

import numpy as np

from tilewright.arrays import Ints, ceil_div, ranks
from tilewright.program import Phase
from tilewright.target import WORD, Target, fabric


def split_illegal(phase: Phase, target: Target) -> Phase:
    """A phase that moves the same bytes, and in which every transfer has a legal start."""
    longest = target.exchange.longest_message
    if phase.words.max(initial=0) > longest:
        pieces = ceil_div(phase.words.astype(np.int64), longest)
        phase = _split(phase, pieces, ceil_div(phase.words.astype(np.int64), pieces))
    while not target.uniform:
        size = phase.words[phase.transfer]
        # Its neutral control would fall on its own pointer control (R6), or on its own send's opening (R5).
        illegal = size == fabric.landing_delay(phase.dst_tile)
        own = np.flatnonzero(phase.dst_tile == phase.src_tile[phase.transfer])
        illegal[own] |= np.isin(
            size[own] + fabric.switch_delay(phase.dst_tile[own], phase.dst_tile[own]), (0, 1)
        )
        if not illegal.any():
            break
        halved = np.bincount(phase.transfer[illegal], minlength=len(phase.words)) > 0
        pieces = np.where(halved, 2, 1)
        phase = _split(phase, pieces, ceil_div(phase.words, pieces))
    return phase


def _split(phase: Phase, pieces: Ints, length: Ints) -> Phase:
    """Each transfer as `pieces` of `length` words, the last maybe shorter."""
    parent = np.repeat(np.arange(len(pieces)), pieces)
    skipped = ranks(pieces) * length[parent]
    widths = np.diff(phase.first_receiver)[parent]
    transfer = np.repeat(np.arange(len(parent)), widths)
    receiver = phase.first_receiver[parent][transfer] + ranks(widths)
    return Phase(
        src_tile=phase.src_tile[parent],
        src_addr=phase.src_addr[parent] + WORD * skipped,
        src_stride=phase.src_stride[parent],
        words=np.minimum(length[parent], phase.words[parent] - skipped),
        start=phase.start[parent],
        label=phase.label[parent],
        transfer=transfer,
        dst_tile=phase.dst_tile[receiver],
        dst_addr=phase.dst_addr[receiver] + WORD * skipped[transfer],
    )
