"""The main pipeline: integers, memory and control, for the supervisor and the workers alike."""

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly.emulator.compiling import inline, wide
from tilewright.assembly.emulator.integers import integer, permute
from tilewright.assembly.emulator.memory import access, load_or_store, paced, pack_addresses, read64
from tilewright.assembly.emulator.state import (
    A0,
    GARBAGE,
    SUPERVISOR,
    VERTEX_BASE,
    WORKER_BASE,
    WORKERS,
    Record,
    Stop,
    Use,
    operand,
    stop,
)
from tilewright.assembly.forms import Op
from tilewright.assembly.registers import (
    CCCSLOAD,
    FIRST_WORKER_BASE,
    FP_CTL,
    FP_ICTL,
    FP_INFMT,
    FP_ISCL,
    FP_NFMT,
    FP_SCL,
    TAS,
    WSR,
)
from tilewright.jit import leaf

MOST_REPEATS = 4095
LOCAL_ZONE = 2
"""The operand of a sync that waits only for the tile's own workers."""


@inline
def execute_main(tile: Record, who: int, instruction: Record, words: Array, touched: Array) -> bool:
    """Execute an instruction, with the context's `pc` already past it. Returns whether it jumped."""
    context = tile.contexts[np.uint64(who)]
    op, target = instruction.op, instruction.registers[0]
    if op == Op.INTEGER:
        x, y = operand(context, instruction, 1), operand(context, instruction, 2)
        context.registers[target] = integer(instruction.function, x, y)
    elif Op.LOAD <= op <= Op.STORE_STEP:
        load_or_store(tile, context, instruction, words, touched)
    elif Op.PACED_LOADS <= op <= Op.PACED_STORE:
        paced(tile, context, instruction, words, touched)
    elif Op.JUMP <= op <= Op.CALL:
        return _branch(context, instruction)
    elif op == Op.LOAD_WEIGHTS:
        _load_weights(tile, instruction, words, touched)
    else:
        _control(tile, who, instruction)
    return False


@inline
def _branch(context: Record, instruction: Record) -> bool:
    op, first = instruction.op, operand(context, instruction, 0)
    if op == Op.JUMP:
        context.pc = first
        return True
    taken = True
    if op == Op.CALL:
        context.registers[instruction.registers[0]] = context.pc
    elif op == Op.COUNT_DOWN:
        context.registers[instruction.registers[0]] = first - 1
        taken = first != 0
    else:
        taken = integer(instruction.function, first, 0) != 0
    if taken:
        context.pc = instruction.constants[1]
    return taken


@inline
def _load_weights(tile: Record, instruction: Record, words: Array, touched: Array) -> None:
    first, size = wide(instruction.constants[0]), wide(instruction.size)
    if tile.running:
        stop(tile, Stop.WORKERS_RUNNING, first, size)
    elif first + size // 8 > len(tile.weights):
        stop(tile, Stop.WEIGHT_INDEX, first, size)
    index = access(tile, touched, wide(tile.csrs[CCCSLOAD]), size, False)
    if not tile.stop:
        tile.weights[first] = read64(words, index)
        if size == 16:
            tile.weights[first + 1] = read64(words, index + 2)
        tile.csrs[CCCSLOAD] += size
        tile.panel_lanes = 0


@leaf
def _control(tile: Record, who: int, instruction: Record) -> None:
    context = tile.contexts[who]
    op, target = instruction.op, instruction.registers[0]
    x, y, z = (
        operand(context, instruction, 0),
        operand(context, instruction, 1),
        operand(context, instruction, 2),
    )
    if op == Op.PACK_ADDRESSES:
        pack_addresses(context, target, y, z, operand(context, instruction, 3))
    elif op == Op.PERMUTE:
        context.registers[target] = permute(context, instruction)
    elif op == Op.MOVE_IF:
        context.registers[target] = z if y else x
    elif op == Op.REPEAT:
        _repeat(tile, context, x, y + 1)
    elif op == Op.EXIT:
        context.running = False
        tile.running -= 1
        tile.last_exit = tile.clock
    elif op == Op.RUN_ALL:
        _run_all(tile, x, y, z)
    elif op == Op.SYNC:
        tile.waiting = x == LOCAL_ZONE
        if x != LOCAL_ZONE:
            stop(tile, Stop.WORKERS_RUNNING if tile.running else Stop.BARRIER, x, y)
    elif op == Op.TRAP:
        stop(tile, Stop.TRAP, x, y)
    elif op == Op.GET and (who == SUPERVISOR or y == WSR):
        context.registers[target] = wide(tile.csrs[y]) if who == SUPERVISOR else who
    elif op == Op.PUT and who == SUPERVISOR:
        tile.csrs[x] = y
    elif op != Op.ABSTAIN:
        stop(tile, Stop.NO_SUCH_CSR, y if op == Op.GET else x, z)


@inline
def _repeat(tile: Record, context: Record, count: int, bundles: int) -> None:
    if context.pc % 8:
        stop(tile, Stop.REPEAT_ALIGNMENT, context.pc, bundles)
    if count > MOST_REPEATS:
        stop(tile, Stop.REPEAT_COUNT, count, bundles)
    context.repeats = count
    context.body_start = context.pc
    context.body_end = context.pc + 8 * bundles
    if count == 0:
        context.pc = context.body_end


@inline
def _run_all(tile: Record, entry: int, base: int, offset: int) -> None:
    """Only a worker's m registers survive from its last run."""
    if tile.running:
        stop(tile, Stop.WORKERS_RUNNING, entry, base)
    if offset:
        stop(tile, Stop.FLAGS, offset, base)
    for worker in range(WORKERS):
        context = tile.contexts[worker]
        context.running = True
        context.pc = entry
        context.repeats = 0
        context.stall = 0
        context.use = Use.GARBAGE.value
        context.registers[VERTEX_BASE] = base
        scratch = wide(tile.csrs[FIRST_WORKER_BASE + worker])
        context.registers[WORKER_BASE] = scratch if scratch else GARBAGE
        for register in range(A0, A0 + 8):
            context.registers[register] = GARBAGE
        context.csrs[TAS] = GARBAGE
        context.csrs[FP_CTL] = tile.csrs[FP_ICTL]
        context.csrs[FP_NFMT] = tile.csrs[FP_INFMT]
        context.csrs[FP_SCL] = tile.csrs[FP_ISCL]
    tile.running = WORKERS
