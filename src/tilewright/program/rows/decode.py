"""Rows back into a phase, by running each tile's clock through its row as the chip would.

Every source control that is not neutral opens a receive, which lasts until the next source control.
It belongs to the message that the named tile starts at the one time from which its words arrive then.
"""

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.errors import CheckError
from tilewright.jit import jit, leaf
from tilewright.program.phase import Phase, Rows, no_strides
from tilewright.program.rows import instructions as i
from tilewright.program.rows.encode import directions
from tilewright.target import WORD, fabric

FAULTS = (
    "",
    "has a word that is no instruction",
    "goes on with a message that it has not started, or in another direction or place",
    "does not end with its only return",
    "is still listening at its end",
    "receives before it has a pointer, or sets a pointer that no receive uses",
    "has a sendpicp at an odd word",
)
_, NO_INSTRUCTION, NO_MESSAGE, NO_RETURN, STILL_LISTENING, NO_POINTER, MISALIGNED = range(len(FAULTS))

_LOGICAL_ID = np.argsort(fabric.PHYSICAL_ID)


def decode(rows: Rows) -> Phase:
    """The phase that the rows perform, with its transfers sorted by sender and start."""
    tile, offset, length = (np.asarray(column, np.int64) for column in rows[:3])
    if not len(tile) == len(offset) == len(length) == len(np.unique(tile)):
        raise CheckError("the rows' tiles, offsets and lengths do not match")
    if (
        (tile < 0)
        | (tile >= len(_LOGICAL_ID))
        | (offset < 0)
        | (length < 1)
        | (offset + length > len(rows.words))
    ).any():
        raise CheckError("a row lies outside the words, or is for a tile that does not exist")
    sends, receives = np.empty((length.sum(), 5), np.int64), np.empty((length.sum(), 5), np.int64)
    words = np.asarray(rows.words).astype(np.uint32).astype(np.int64)
    fault, where, sent, received = _run(
        tile, offset, length, words, fabric.landing_delay(tile), sends, receives
    )
    if fault:
        raise CheckError(f"the row of tile {where} {FAULTS[fault]}")

    sends = sends[np.argsort((sends[:sent, 0] << 32) + sends[:sent, 1])]
    src_tile, start, size, address, direction = sends.T
    dst_tile, switch, heard, pointer, source = receives[:received].T
    if (source >= len(_LOGICAL_ID)).any() or (received and not sent):
        raise CheckError("a row listens to a tile that does not exist or sends nothing")
    sender = _LOGICAL_ID[source]
    keys, wanted = (src_tile << 32) + start, (sender << 32) + switch - fabric.switch_delay(sender, dst_tile)
    transfer = np.minimum(np.searchsorted(keys, wanted), sent - 1)
    if (astray := (keys[transfer] != wanted) | (size[transfer] != heard)).any():
        raise CheckError(f"the row of tile {dst_tile[astray][0]} listens when no such message arrives")
    if (unheard := np.bincount(transfer, minlength=sent) == 0).any():
        raise CheckError(f"the row of tile {src_tile[unheard][0]} sends a message that no tile receives")
    order, zeros = np.argsort((transfer << 16) + dst_tile), np.zeros(sent, np.int64)
    phase = Phase(
        src_tile,
        address * WORD,
        no_strides(sent),
        size,
        start,
        zeros,
        transfer[order],
        dst_tile[order],
        pointer[order] * WORD,
    )
    if (wrong := directions(phase) != direction).any():
        raise CheckError(f"the row of tile {src_tile[wrong][0]} sends a message in the wrong direction")
    return phase


@leaf
def _put(table: Ints, n: int, a: int, b: int, c: int, d: int, e: int) -> int:
    table[n, 0], table[n, 1], table[n, 2], table[n, 3], table[n, 4] = a, b, c, d, e
    return n + 1


@jit
def _run(
    tiles: Ints, offsets: Ints, lengths: Ints, words: Array, landing_delay: Ints, sends: Ints, receives: Ints
) -> tuple[int, int, int, int]:
    """Fills in (tile, start, words, address, direction) and (tile, switch, words, pointer, source).

    Returns a fault and its tile, and how many sends and receives there are.
    """
    sent = received = 0
    for row in range(len(tiles)):
        tile, code = tiles[row], words[offsets[row] : offsets[row] + lengths[row]]
        pointers, set_count = np.empty((len(code), 2), np.int64), 0
        first_receive, now, at, sending, listening = received, 0, 0, False, False
        while at < len(code) - 1:
            word, source, pointer = int(code[at]), -1, -1
            cycles, direction, goes_on, when = (
                (word >> i.SEND_CYCLES & 63) + 1,
                word & i.DIRECTION_BITS,
                False,
                now + 1,
            )
            address, used = word >> i.SEND_ADDRESS & i.ADDRESS_BITS, 0
            sending_fields = 63 << i.SEND_CYCLES | i.DIRECTION_BITS
            if word == i.RETURN:
                return NO_RETURN, tile, 0, 0
            if word & i.DELAY_MASK == i.DELAY:
                cycles, sending, used = (word & i.DELAY_MOST - 1) + 1, False, i.DELAY_MASK | i.DELAY_MOST - 1
            elif word & i.DELAYPIC_MASK == i.DELAYPIC:
                cycles, pointer = (word >> i.DELAYPIC_CYCLES & i.DELAYPIC_MOST - 1) + 1, word & i.ADDRESS_BITS
                used = i.DELAYPIC_MASK | i.DELAYPIC_MOST - 1 << i.DELAYPIC_CYCLES | i.ADDRESS_BITS
                when, sending = now + cycles, False
            elif word & i.DELAYXPIC_MASK == i.DELAYXPIC:
                cycles, source = (word >> i.DELAYXPIC_CYCLES & i.DELAYXPIC_MOST - 1) + 1, word & i.SOURCE_BITS
                used = i.DELAYXPIC_MASK | i.DELAYXPIC_MOST - 1 << i.DELAYXPIC_CYCLES | i.SOURCE_BITS
                when, sending = now + cycles, False
            elif word & i.SEND_MASK == i.SEND and direction:
                sent, sending = _put(sends, sent, tile, now, cycles, address, direction), True
                used = i.SEND_MASK | sending_fields | i.ADDRESS_BITS << i.SEND_ADDRESS
            elif word & i.SENDOFF_MASK == i.SENDOFF:
                cycles, goes_on = cycles + 64 * (word >> i.SENDOFF_HIGH_CYCLES & 63), True
                used = i.SENDOFF_MASK | sending_fields | 63 << i.SENDOFF_HIGH_CYCLES
            elif word & i.SENDPIC_MASK == i.SENDPIC:
                field = i.ADDRESS_BITS if word & i.SETS_POINTER else i.SOURCE_BITS
                source, pointer = (-1, word & field) if word & i.SETS_POINTER else (word & field, -1)
                goes_on, direction = True, sends[sent - 1, 4] if sending else 0
                used = i.SENDPIC_MASK | 63 << i.SEND_CYCLES | i.SETS_POINTER | field
            elif word & i.SENDPICP_MASK == i.SENDPICP and at + 2 < len(code) and code[at + 1] >> 31 == 0:
                if at % 2:
                    return MISALIGNED, tile, 0, 0
                at, goes_on, sending = at + 1, direction != 0, sending and direction != 0
                source, pointer = int(code[at]) >> i.SENDPICP_SOURCE, int(code[at]) & i.ADDRESS_BITS
                used = i.SENDPICP_MASK | sending_fields | i.ADDRESS_BITS << i.SEND_ADDRESS
                if address != (sends[sent - 1, 3] + sends[sent - 1, 2] if sending else 0):
                    return NO_MESSAGE, tile, 0, 0
            if word & ~used or not used:
                return NO_INSTRUCTION, tile, 0, 0
            if goes_on:
                if not sending or direction != sends[sent - 1, 4]:
                    return NO_MESSAGE, tile, 0, 0
                sends[sent - 1, 2] += cycles
            if source >= 0:
                if listening:
                    receives[received - 1, 2] = when - receives[received - 1, 1]
                listening = source != i.NEUTRAL
                if listening:
                    received = _put(receives, received, tile, when, 0, 0, source)
            if pointer >= 0:
                pointers[set_count, 0], pointers[set_count, 1] = when, pointer
                set_count += 1
            now, at = now + cycles, at + 1
        if code[-1] != i.RETURN:
            return NO_RETURN, tile, 0, 0
        if listening:
            return STILL_LISTENING, tile, 0, 0
        if not _point(receives[first_receive:received], pointers[:set_count], landing_delay[row]):
            return NO_POINTER, tile, 0, 0
    return 0, 0, sent, received


@leaf
def _point(receives: Ints, pointers: Ints, landing_delay: int) -> bool:
    """Give each receive the pointer that is set as its first word lands, or else the one left over."""
    pointer, used = -1, 0
    for r in range(len(receives)):
        if used < len(pointers) and pointers[used, 0] == receives[r, 1] + landing_delay:
            pointer, used = pointers[used, 1], used + 1
        if pointer < 0:
            return False
        receives[r, 3] = pointer
        pointer += receives[r, 2]
    return used == len(pointers)
