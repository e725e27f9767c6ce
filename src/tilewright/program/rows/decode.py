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

_UNKNOWN, _WAITS, _SEND, _SENDOFF, _SENDPIC, _SENDPICP = range(6)
"""The kinds of instruction. All three delays are of the kind that waits."""
START, WORDS, ADDRESS, DIRECTION = range(1, 5)
"""A send's columns, after its tile. A receive has the same, with its source in place of a direction."""
_LOGICAL_ID = np.argsort(fabric.PHYSICAL_ID)


def decode(rows: Rows) -> Phase:
    """The phase that the rows perform, with its transfers sorted by sender and start."""
    tile, offset, length = (np.asarray(column, np.int64) for column in rows[:3])
    if not len(tile) == len(offset) == len(length) == len(np.unique(tile)):
        raise CheckError("the rows' tiles, offsets and lengths do not match")
    no_tile = (tile < 0) | (tile >= len(_LOGICAL_ID))
    outside = (offset < 0) | (length < 1) | (offset + length > len(rows.words))
    if (no_tile | outside).any():
        raise CheckError("a row lies outside the words, or is for a tile that does not exist")
    sends = np.empty((length.sum(), 5), np.int64)
    receives = np.empty((length.sum(), 5), np.int64)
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
    keys = (src_tile << 32) + start
    wanted = (sender << 32) + switch - fabric.switch_delay(sender, dst_tile)
    transfer = np.minimum(np.searchsorted(keys, wanted), sent - 1)
    if (astray := (keys[transfer] != wanted) | (size[transfer] != heard)).any():
        raise CheckError(f"the row of tile {dst_tile[astray][0]} listens when no such message arrives")
    if (unheard := np.bincount(transfer, minlength=sent) == 0).any():
        raise CheckError(f"the row of tile {src_tile[unheard][0]} sends a message that no tile receives")
    order = np.argsort((transfer << 16) + dst_tile)
    zeros = np.zeros(sent, np.int64)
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
    """Fill in `sends` and `receives`. Return a fault and its tile, and how many of each there are."""
    sent = received = 0
    for row in range(len(tiles)):
        code = words[offsets[row] : offsets[row] + lengths[row]]
        fault, own_sends, own_receives = _run_row(
            tiles[row], code, landing_delay[row], sends[sent:], receives[received:]
        )
        if fault:
            return fault, tiles[row], 0, 0
        sent += own_sends
        received += own_receives
    return 0, 0, sent, received


@jit
def _run_row(tile: int, code: Ints, landing_delay: int, sends: Ints, receives: Ints) -> tuple[int, int, int]:
    """Fill in one tile's sends and receives. Return a fault, and how many of each there are."""
    pointers = np.empty((len(code), 2), np.int64)  # when each is set, and to what
    sent = received = pointed = now = at = 0
    sending = listening = False
    while at < len(code) - 1:
        word = int(code[at])
        if word == i.RETURN:
            return NO_RETURN, 0, 0
        kind, cycles, source, pointer = _fields(word)
        address = word >> i.SEND_ADDRESS & i.ADDRESS_BITS
        direction = word & i.DIRECTION_BITS
        if kind == _UNKNOWN or (kind == _SENDPICP and (at + 2 >= len(code) or code[at + 1] >> 31)):
            return NO_INSTRUCTION, 0, 0
        if kind == _SENDPICP:  # its controls are in a second word, and with no direction it sends nothing
            if at % 2:
                return MISALIGNED, 0, 0
            at += 1
            source = int(code[at]) >> i.SENDPICP_SOURCE
            pointer = int(code[at]) & i.ADDRESS_BITS
            sending = sending and direction != 0
            if address != (sends[sent - 1, ADDRESS] + sends[sent - 1, WORDS] if sending else 0):
                return NO_MESSAGE, 0, 0
        if kind == _WAITS:
            sending = False
        elif kind == _SEND:
            sent = _put(sends, sent, tile, now, cycles, address, direction)
            sending = True
        elif kind != _SENDPICP or direction:  # it goes on with the message
            if not sending or (kind != _SENDPIC and direction != sends[sent - 1, DIRECTION]):
                return NO_MESSAGE, 0, 0
            sends[sent - 1, WORDS] += cycles
        when = now + cycles if kind == _WAITS else now + 1  # its controls take effect
        if source >= 0:
            if listening:
                receives[received - 1, WORDS] = when - receives[received - 1, START]
            listening = source != i.NEUTRAL
            if listening:
                received = _put(receives, received, tile, when, 0, 0, source)
        if pointer >= 0:
            pointers[pointed, 0], pointers[pointed, 1] = when, pointer
            pointed += 1
        now += cycles
        at += 1
    if code[-1] != i.RETURN:
        return NO_RETURN, 0, 0
    if listening:
        return STILL_LISTENING, 0, 0
    if not _point(receives[:received], pointers[:pointed], landing_delay):
        return NO_POINTER, 0, 0
    return 0, sent, received


@leaf
def _fields(word: int) -> tuple[int, int, int, int]:
    """An instruction's kind and cycles, and the source and the pointer that it sets, or else -1.

    A word is of no known kind if it has a bit that its instruction does not use.
    """
    kind = _UNKNOWN
    cycles = (word >> i.SEND_CYCLES & 63) + 1
    source = pointer = -1
    used = 0
    cycles_and_direction = 63 << i.SEND_CYCLES | i.DIRECTION_BITS
    if word & i.DELAY_MASK == i.DELAY:
        kind = _WAITS
        cycles = (word & i.DELAY_MOST - 1) + 1
        used = i.DELAY_MASK | i.DELAY_MOST - 1
    elif word & i.DELAYPIC_MASK == i.DELAYPIC:
        kind = _WAITS
        cycles = (word >> i.DELAYPIC_CYCLES & i.DELAYPIC_MOST - 1) + 1
        pointer = word & i.ADDRESS_BITS
        used = i.DELAYPIC_MASK | i.DELAYPIC_MOST - 1 << i.DELAYPIC_CYCLES | i.ADDRESS_BITS
    elif word & i.DELAYXPIC_MASK == i.DELAYXPIC:
        kind = _WAITS
        cycles = (word >> i.DELAYXPIC_CYCLES & i.DELAYXPIC_MOST - 1) + 1
        source = word & i.SOURCE_BITS
        used = i.DELAYXPIC_MASK | i.DELAYXPIC_MOST - 1 << i.DELAYXPIC_CYCLES | i.SOURCE_BITS
    elif word & i.SEND_MASK == i.SEND and word & i.DIRECTION_BITS:
        kind = _SEND
        used = i.SEND_MASK | cycles_and_direction | i.ADDRESS_BITS << i.SEND_ADDRESS
    elif word & i.SENDOFF_MASK == i.SENDOFF:
        kind = _SENDOFF
        cycles += 64 * (word >> i.SENDOFF_HIGH_CYCLES & 63)
        used = i.SENDOFF_MASK | cycles_and_direction | 63 << i.SENDOFF_HIGH_CYCLES
    elif word & i.SENDPIC_MASK == i.SENDPIC:
        kind = _SENDPIC
        used = i.SENDPIC_MASK | 63 << i.SEND_CYCLES
        if word & i.SETS_POINTER:
            pointer = word & i.ADDRESS_BITS
            used |= i.SETS_POINTER | i.ADDRESS_BITS
        else:
            source = word & i.SOURCE_BITS
            used |= i.SOURCE_BITS
    elif word & i.SENDPICP_MASK == i.SENDPICP:
        kind = _SENDPICP
        used = i.SENDPICP_MASK | cycles_and_direction | i.ADDRESS_BITS << i.SEND_ADDRESS
    return _UNKNOWN if word & ~used else kind, cycles, source, pointer


@leaf
def _point(receives: Ints, pointers: Ints, landing_delay: int) -> bool:
    """Give each receive the pointer that is set as its first word lands, or else the one left over."""
    pointer, used = -1, 0
    for r in range(len(receives)):
        if used < len(pointers) and pointers[used, 0] == receives[r, START] + landing_delay:
            pointer, used = pointers[used, 1], used + 1
        if pointer < 0:
            return False
        receives[r, ADDRESS] = pointer
        pointer += receives[r, WORDS]
    return used == len(pointers)
