"""Each tile's supervisor code: its calls, barriers and loops, in a straight line that mirrors the Program.

    setzi $m2, OUTPUT            a call: a constant for each argument,
    ld32  $m3, $sp, SLOT         or the cursor of an address that advances
    call  $m10, KERNEL

    ...BARRIER...                an exchange
    call  $m10, ROW

    ld32, add, st32 ...          the end of a loop: its cursors and its counter move on
    brnz  COUNTER, BODY

The code of all tiles is written at once, with arrays that have a row for each call or each tile.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools, Ints
from tilewright.assembly import assemble
from tilewright.assembly.tile import FIRST_ARGUMENT, LINK, STACK
from tilewright.errors import UnsupportedError
from tilewright.kernels.assembled import SCALAR, Assembled
from tilewright.kernels.copies import Patch
from tilewright.kernels.scaled import ScaledFromMemory
from tilewright.machine_code.kernels import LinkedKernels
from tilewright.machine_code.rows import PlacedRows, place_patch_tables, place_rows
from tilewright.machine_code.variables import Cursors, Variables, stack_pointer
from tilewright.machine_code.words import (
    LOW_BITS,
    NONE,
    OR_TOP,
    SETZI,
    Section,
    Template,
    load_constant,
    places_within,
    word_of,
)
from tilewright.program import Batch, EntryPoint, Site, Superstep
from tilewright.program.loop_cycles import REGISTERS, fits_an_add
from tilewright.program.regions import LoopSite, sites_in
from tilewright.target import WORD, Target

BARRIER = """
    setzi $m0, 1
    put 0xa4, $mzero    // no offset for the addresses that it receives at
    put 0xa7, $mzero    // nor for those that it sends from
    sync 2
    put 0xa6, $m0
"""
"""What comes before an exchange's `sync`, as in the runtime of osmarks/ipu-stack."""
BARRIER_CYCLES = 29
"""That code's time. The measured cost of a barrier includes it."""

_BUSY = np.array([*assemble(f"{BARRIER} sync 3").words.tolist(), NONE])
_IDLE = np.array(assemble(f"{BARRIER} sans; sync 1").words.tolist())

MZERO = 15

LOAD, STORE = Template("ld32 $m0, $m0, $m0, 0"), Template("st32 $m0, $m0, $m0, 0")
ADD, ADD_CONSTANT = Template("add $m0, $m0, $m0"), Template("add $m0, $m0, -1")
CALL, BRANCH_UNLESS_ZERO = Template("call $m0, 0"), Template("brnz $m0, 0")
HALT = word_of("trap 0")


class _Arguments(NamedTuple):
    """The arguments of a batch's calls."""

    values: Ints  # [call, argument], in the first iteration
    strides: Ints  # [call, argument, level]
    indirect: int | None  # the argument whose value is in memory, at the address that `values` has
    slots: Ints  # [call, argument]: its cursor, or NONE


class _Step(NamedTuple):
    """What is known of a superstep before its code is written."""

    arguments: list[_Arguments]
    rows: PlacedRows | None
    cursors: list[Cursors]


class SupervisorWriter:
    def __init__(self, target: Target, kernels: LinkedKernels, rows: Section, patch_tables: Section) -> None:
        self.target = target
        self.kernels = kernels
        self.rows = rows
        self.code = Section(np.full(target.tiles, kernels.end))
        self.patch_tables = patch_tables
        self._supersteps: Sequence[Superstep] = ()
        self._steps: dict[int, _Step] = {}

    def write(self, entry: EntryPoint) -> Ints:
        """Add an entry point's code, and return its address on each tile."""
        start, memory = self.code.end, self.target.memory
        self._supersteps = entry.supersteps
        self.code.append_to_all(load_constant(STACK, np.array(stack_pointer(memory))))
        for item in entry.numbering.tree:
            sites = list(sites_in([item]))
            variables = Variables(memory, self.target.tiles, max((len(x.counts) for x in sites), default=0))
            self._steps = {site.number: self._prepare(site, variables) for site in sites}
            self._region([item], level=0)
        self.code.append_to_all(np.array([HALT]))
        return start

    def _prepare(self, site: Site, variables: Variables) -> _Step:
        """Place a superstep's rows and patch tables, and give a cursor to each address that advances."""
        superstep = self._supersteps[site.number]
        step = _Step([], place_rows(superstep, self.rows) if superstep.exchange else None, [])
        for batch in _batches(superstep):
            arguments, tile = _arguments_of(batch), batch.calls["tile"]
            call, position = np.nonzero(arguments.strides.any(axis=2))
            if len(call):
                first = arguments.values[call, position]
                strides = arguments.strides[call, position]
                cursors, arguments.slots[call, position] = variables.add(
                    tile[call], first, strides, site.counts
                )
                step.cursors.append(cursors)
            if isinstance(batch.kernel, Patch) and step.rows:
                moving = step.rows.moving
                cursors, slots = variables.add(
                    moving.tile, np.zeros_like(moving.tile), moving.strides, site.counts
                )
                step.cursors.append(cursors)
                offsets = stack_pointer(self.target.memory) + WORD * slots
                arguments.values[:, 0] = place_patch_tables(moving, offsets, self.patch_tables)[tile]
            step.arguments.append(arguments)
        return step

    def _region(self, items: Sequence[Site | LoopSite], level: int) -> None:
        for item in items:
            if isinstance(item, Site):
                self._superstep(item)
            elif item.iterations and any(sites_in(item.body)):
                self._loop(item, level)

    def _superstep(self, site: Site) -> None:
        step = self._steps[site.number]
        for batch, arguments in zip(_batches(self._supersteps[site.number]), step.arguments, strict=True):
            call = CALL(LINK, np.full((len(batch.calls), 1), self.kernels.entry(batch.kernel) // WORD))
            self.code.append(batch.calls["tile"], np.hstack([_setting(arguments), call]), batch.label)
        if step.rows:
            self.code.append_to_all(np.where(step.rows.busy[:, None], _BUSY, _IDLE))
            self.code.append_to_all(CALL(LINK, step.rows.address[:, None] // WORD))

    def _loop(self, loop: LoopSite, level: int) -> None:
        """An outermost loop sets the cursors of all those within it."""
        tiles = np.arange(self.target.tiles)
        inside = [x for site in sites_in(loop.body) for x in self._steps[site.number].cursors]
        counter = tiles, np.full_like(tiles, level)
        firsts = [(x.tile, x.slot, x.first) for x in inside if level == 0]
        for slot, first, used in _in_groups([*firsts, (*counter, np.full_like(tiles, loop.iterations))]):
            registers = np.arange(slot.shape[1])
            self.code.append_to_all(load_constant(registers, first, used).reshape(len(tiles), -1))
            self.code.append_to_all(STORE(registers, STACK, MZERO, slot, where=used))
        body = self.code.end
        self._region(loop.body, level + 1)

        steps = []
        for cursors in inside:
            step = cursors.steps[:, level]
            small, large = fits_an_add(step) & (step != 0), ~fits_an_add(step)
            steps.append((cursors.tile[small], cursors.slot[small], step[small]))
            self.code.append(cursors.tile[large], _adding_much(cursors.slot[large], step[large]))
        counter_register = np.zeros_like(tiles)
        for slot, step, used in _in_groups([*steps, (*counter, np.full_like(tiles, -1))]):
            registers = np.arange(slot.shape[1])
            self.code.append_to_all(LOAD(registers, STACK, MZERO, slot, where=used))
            self.code.append_to_all(ADD_CONSTANT(registers, registers, step, where=used))
            self.code.append_to_all(STORE(registers, STACK, MZERO, slot, where=used))
            counter_register = np.where(used[:, 0], used.sum(axis=1) - 1, counter_register)  # it comes last
        self.code.append_to_all(BRANCH_UNLESS_ZERO(counter_register, body // WORD)[:, None])


def _batches(superstep: Superstep) -> list[Batch]:
    return [batch for batch in superstep.batches if len(batch.calls)]


def _arguments_of(batch: Batch) -> _Arguments:
    kernel = batch.kernel
    routine = batch.kernel.routine
    calls = batch.calls
    assert isinstance(routine, Assembled)
    values = routine.argument_words(calls)
    strides = np.zeros((*values.shape, batch.strides.shape[2]), np.int64)
    indirect, passed = None, set()
    for position, argument in enumerate(routine.arguments(calls)):
        if not isinstance(argument, str):
            continue
        if argument != SCALAR:
            slot = routine.slot(argument)
        elif isinstance(kernel, ScaledFromMemory):
            slot, indirect = kernel.scale_slot, position
            values[:, position] = calls["address"][:, slot]
        else:
            continue
        strides[:, position] = batch.strides[:, slot]
        passed.add(slot)
    for slot, operand in enumerate(kernel.operands):
        varies = batch.strides[:, slot].any() or slot >= len(routine.operands)
        if varies and slot not in passed:
            raise UnsupportedError(
                f"{routine.name} cannot take another {operand.name} in each iteration of a loop, "
                "since that is not one of its arguments"
            )
    return _Arguments(values, strides, indirect, np.full(values.shape, NONE))


def _setting(arguments: _Arguments) -> Ints:
    """`[call, instruction]`: what puts each call's arguments in their registers."""
    registers = FIRST_ARGUMENT + np.arange(arguments.values.shape[1])
    has_cursor = arguments.slots != NONE
    constants = load_constant(registers, arguments.values, ~has_cursor)
    cursors = LOAD(registers, STACK, MZERO, arguments.slots, where=has_cursor)
    words = np.concatenate([constants, cursors[..., None]], axis=2).reshape(len(cursors), -1)
    if arguments.indirect is None:
        return words
    register = registers[arguments.indirect]
    return np.hstack([words, LOAD(register, register, MZERO, np.zeros((len(words), 1), np.int64))])


def _in_groups(parts: Sequence[tuple[Ints, ...]]) -> Iterator[tuple[Ints, Ints, Bools]]:
    """Variables, given as tiles, slots and numbers, as many at a time as there are registers.

    Each group is `[tile, register]`: the slots, the numbers, and which registers are used.
    """
    tile, slot, number = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(tile, kind="stable")
    place = places_within(tile[order])
    table = np.zeros((3, tile.max() + 1, place.max() + 1), np.int64)
    table[:, tile[order], place] = slot[order], number[order], np.ones_like(order)
    for first in range(0, table.shape[2], REGISTERS):
        slots, numbers, used = table[:, :, first : first + REGISTERS]
        yield slots, numbers, used > 0


def _adding_much(slot: Ints, step: Ints) -> Ints:
    """`[cursor, instruction]`: what moves on cursors whose steps are too large for an `add`."""
    zeros = np.zeros_like(slot)
    words = LOAD(0, STACK, MZERO, slot), SETZI(1, step), OR_TOP(1, 1, step >> LOW_BITS), ADD(0, 0, zeros + 1)
    return np.column_stack([*words, STORE(0, STACK, MZERO, slot)])
