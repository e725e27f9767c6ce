"""A scheduled phase as rows, in their canonical form. The phase must obey R1 to R6.

A receive has up to three controls: the source at M, neutral at M + n, and the pointer at L. Neutral is
left out if the next receive switches at that very cycle, and the pointer if it is already in place.
A control between messages is a delay that ends on it; one during a message cuts the message there.
"""

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.jit import jit, leaf
from tilewright.program.phase import Phase, Rows
from tilewright.program.rows import instructions as i
from tilewright.program.rows.size import sized
from tilewright.target import WORD, Target, fabric


def directions(phase: Phase) -> Ints:
    first = phase.first_receiver
    forward = fabric.crossing(phase.src_tile, phase.dst_tile[first[:-1]]) > 0
    return np.where(np.diff(first) > 1, i.BOTH_WAYS, np.where(forward, i.FORWARD, i.BACKWARD))


def encode(phase: Phase, target: Target) -> Rows:
    if target.uniform:
        return sized(phase, target)
    delays, ends = phase.switch_delays(target), phase.row_ends(target)
    earliest = np.maximum(np.maximum.reduceat(1 - delays, phase.first_receiver[:-1]), 0)
    np.maximum.at(ends, phase.src_tile, phase.start - earliest + target.exchange.guard + 1)

    sends = [phase.start, phase.words, phase.src_addr // WORD, directions(phase)]
    source = fabric.PHYSICAL_ID[phase.src_tile]
    switch = phase.start.take(phase.transfer) + delays
    receives = [switch, phase.words.take(phase.transfer), phase.dst_addr // WORD, source.take(phase.transfer)]
    tiles = np.arange(target.tiles)
    capacity = 8 * len(phase.transfer) + 4 * len(phase.words) + int((2 + ends // i.DELAY_MOST).sum())
    words = np.empty(capacity, np.uint32)
    lengths = _rows(
        *_by_tile(sends, phase.src_tile, target.tiles),
        *_by_tile(receives, phase.dst_tile, target.tiles),
        fabric.landing_delay(tiles),
        ends,
        words,
    )
    busy = lengths > 0
    tile, offset, length = (x[busy].astype(np.int32) for x in (tiles, np.cumsum(lengths) - lengths, lengths))
    return Rows(tile, offset, length, words[: lengths.sum()].copy())


def _by_tile(columns: list[Array], tile: Array, tiles: int) -> tuple[Ints, Ints]:
    """A table of events, sorted by tile and then by their first column, and where each tile's begin."""
    order = np.argsort((tile.astype(np.int64) << 32) + columns[0])
    events = np.stack(columns, axis=1, dtype=np.int64).take(order, axis=0)
    return events, np.concatenate([[0], np.cumsum(np.bincount(tile, minlength=tiles))])


@jit
def _controls(receives: Ints, landing_delay: int) -> Ints:
    """A tile's controls in time order, each as its time << 20 | its field in a sendpic."""
    controls, count, pointer = np.empty(3 * len(receives), np.int64), 0, -1
    for r in range(len(receives)):
        switch, words, address, source = receives[r]
        controls[count] = switch << 20 | source
        count += 1
        if r + 1 == len(receives) or receives[r + 1, 0] != switch + words:
            controls[count] = (switch + words) << 20 | i.NEUTRAL
            count += 1
        if address != pointer:
            controls[count] = (switch + landing_delay) << 20 | i.SETS_POINTER | address
            count += 1
        pointer = address + words
    for c in range(1, count):  # nearly sorted already
        while c and controls[c - 1] > controls[c]:
            controls[c - 1], controls[c] = controls[c], controls[c - 1]
            c -= 1
    return controls[:count]


@leaf
def _wait(words: Array, n: int, cycles: int) -> int:
    while cycles > 0:
        words[n] = i.DELAY | min(cycles, i.DELAY_MOST) - 1
        n, cycles = n + 1, cycles - i.DELAY_MOST
    return n


@leaf
def _lone_control(words: Array, n: int, cycles: int, field: int) -> int:
    if field & i.SETS_POINTER:
        words[n] = i.DELAYPIC | (cycles - 1) << i.DELAYPIC_CYCLES | field & i.ADDRESS_BITS
    else:
        n = _wait(words, n, cycles - i.DELAYXPIC_MOST)
        words[n] = i.DELAYXPIC | (min(cycles, i.DELAYXPIC_MOST) - 1) << i.DELAYXPIC_CYCLES | field
    return n + 1


@leaf
def _piece(words: Array, n: int, opener: int, cycles: int, direction: int) -> int:
    """Part of a message: its opening instruction, and a sendoff for what that cannot take."""
    words[n] = opener | (min(cycles, i.SEND_MOST) - 1) << i.SEND_CYCLES
    if cycles <= i.SEND_MOST:
        return n + 1
    high, low = divmod(cycles - i.SEND_MOST - 1, 64)
    words[n + 1] = i.SENDOFF | low << i.SEND_CYCLES | high << i.SENDOFF_HIGH_CYCLES | direction
    return n + 2


@jit
def _rows(
    sends: Ints,
    first_send: Ints,
    receives: Ints,
    first_receive: Ints,
    landing_delay: Ints,
    ends: Ints,
    words: Array,
) -> Ints:
    lengths, n, field_bits = np.empty(len(ends), np.int64), 0, (1 << 20) - 1
    for tile in range(len(ends)):
        if not ends[tile]:
            lengths[tile] = 0
            continue
        controls = _controls(receives[first_receive[tile] : first_receive[tile + 1]], landing_delay[tile])
        begun, now, c = n, 0, 0
        for send in range(first_send[tile], first_send[tile + 1] + 1):
            last = send == first_send[tile + 1]
            start = ends[tile] if last else sends[send, 0]
            while c < len(controls) and controls[c] >> 20 <= start:
                n = _lone_control(words, n, (controls[c] >> 20) - now, controls[c] & field_bits)
                now, c = controls[c] >> 20, c + 1
            n, now = _wait(words, n, start - now), start
            if last:
                break
            _, length, address, direction = sends[send]
            opener = i.SEND | address << i.SEND_ADDRESS | direction
            while c < len(controls) and controls[c] >> 20 <= start + length:
                cut = (controls[c] >> 20) - 1
                n, now = _piece(words, n, opener, cut - now, direction), cut
                opener, c = i.SENDPIC | controls[c] & field_bits, c + 1
            n, now = _piece(words, n, opener, start + length - now, direction), start + length
        words[n] = i.RETURN
        n += 1
        lengths[tile] = n - begun
    return lengths
