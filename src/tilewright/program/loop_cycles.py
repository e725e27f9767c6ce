"""What loops cost in a Program that has machine code.

A kernel keeps no registers, so each tile's supervisor holds a loop's counter in memory, and with it a
*cursor* for each address that advances. It sets them before the loop, and moves them on after each
iteration. `machine_code/supervisor.py` writes that code, and tests hold these figures to its emulated time.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Array, Bools, Ints
from tilewright.assembly.emulator.scheduler import HAZARD_CYCLES, JUMP_CYCLES
from tilewright.program.program import Executable, Superstep
from tilewright.program.regions import Counts, Iteration, Site, sites_in
from tilewright.program.rows.instructions import SEND_ADDRESS
from tilewright.target import WORD

SEND_UNITS = (1 << SEND_ADDRESS) // WORD
"""What a `send` instruction's word grows by when its source moves by a byte."""

REGISTERS = 10
"""A loop's variables pass through this many registers at a time."""
LARGE_STEP_CYCLES = 5 + 3 * HAZARD_CYCLES
"""A step that does not fit an `add` takes five instructions, three of which wait for the one before."""


def cursor_steps(strides: Array, counts: Counts) -> Ints:
    """`[cursor, level]`: what the end of an iteration adds. It first takes back what an inner loop added."""
    steps = strides.astype(np.int64)
    steps[:, :-1] -= steps[:, 1:] * np.array(counts[1:], np.int64)
    return steps


def fits_an_add(step: Ints) -> Bools:
    return (step >= -(2**15)) & (step < 2**15)


class LoopCycles:
    """Each tile's cycles for the selected entry point's loops, charged as each iteration begins."""

    def __init__(self, program: Executable) -> None:
        self._zeros = np.zeros(program.target.tiles, np.int64)
        self._prices: dict[tuple[int, int], tuple[Ints, Ints]] = {}  # by the first superstep, and the level
        size = program.code_size
        if size.published or not size.kernel_bytes.any():
            return
        cursors = [list(_cursors(superstep, site.counts)) for site, superstep in program.supersteps()]
        for loop in program.numbering.loops:
            if numbers := [site.number for site in sites_in(loop.body)]:
                level = len(program.numbering.loops_around(loop.opening))
                inside = [part for number in numbers for part in cursors[number]]
                self._prices[numbers[0], level] = self._price(inside, level)

    def _price(self, cursors: list[tuple[Array, Ints]], level: int) -> tuple[Ints, Ints]:
        """The cycles to set the variables, and those to move them on and jump back."""
        initialised, small, large = self._zeros + 1, self._zeros + 1, self._zeros.copy()  # 1 is the counter
        for tile, steps in cursors:
            step = steps[:, level]
            if level == 0:  # an outermost loop sets the cursors of all those within it
                np.add.at(initialised, tile, 1)
            np.add.at(small, tile, fits_an_add(step) & (step != 0))
            np.add.at(large, tile, ~fits_an_add(step))
        setting = _in_stages(initialised, 2) - (JUMP_CYCLES - 1)  # the last iteration does not jump
        return setting, _in_stages(small, 3) + LARGE_STEP_CYCLES * large + JUMP_CYCLES

    def before(self, site: Site, iteration: Iteration) -> Ints:
        """Each tile's cycles for the iterations that begin with this run of a superstep."""
        cycles = self._zeros
        for level in reversed(range(len(iteration))):
            if (site.number, level) not in self._prices:
                break
            setting, moving = self._prices[site.number, level]
            if iteration[level]:
                return cycles + moving
            cycles = cycles + setting + moving
        return cycles


def _in_stages(variables: Ints, stages: int) -> Ints:
    """The cycles for an instruction on each variable in each stage. Too few cannot hide the waits between."""
    waits = (variables - 1) % REGISTERS + 1 < HAZARD_CYCLES
    return stages * variables + np.where(waits, (stages - 1) * HAZARD_CYCLES, 0)


def _cursors(superstep: Superstep, counts: Counts) -> Iterator[tuple[Array, Ints]]:
    """Tiles and steps: for each operand that advances, and for each distinct stride of a tile's sends."""
    for batch in superstep.batches:
        call, operand = np.nonzero(batch.strides.any(axis=2))
        if len(call):
            yield batch.calls["tile"][call], cursor_steps(batch.strides[call, operand], counts)
    if (phase := superstep.exchange) and phase.advancing.any():
        sends = np.unique(np.column_stack([phase.src_tile, phase.src_stride])[phase.advancing], axis=0)
        yield sends[:, 0], cursor_steps(SEND_UNITS * sends[:, 1:], counts)
