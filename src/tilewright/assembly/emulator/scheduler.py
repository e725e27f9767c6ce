"""Time: who issues in each cycle, and the rules for bundles and rpt.

Cycle t belongs to worker t mod 6 while that worker runs, and is otherwise free for the supervisor.
The supervisor's four delays were fitted to 40 timings from a C600 (osmarks/ipu-stack), so only totals
should be trusted.
"""

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly.emulator.aux_pipeline import execute_aux, is_quick_exp
from tilewright.assembly.emulator.compiling import inline
from tilewright.assembly.emulator.decoder import fetch
from tilewright.assembly.emulator.main_pipeline import execute_main
from tilewright.assembly.emulator.state import (
    A0,
    MZERO,
    SUPERVISOR,
    VERTEX_BASE,
    WORKER_BASE,
    WORKERS,
    Record,
    Stop,
    set_pair,
    stop,
)
from tilewright.assembly.forms import BUNDLE_BIT, Fn, Issue, Op
from tilewright.jit import leaf
from tilewright.numerics.lanes import widest_vectors

JUMP_CYCLES = 11
"""From a jump that the supervisor takes to its next instruction."""
CONTROL_CYCLES = 7
"""From its get, put, runall or sync to its next instruction."""
HAZARD_CYCLES = 6
"""It waits this long if, in the free cycle in which it would issue, it would read a register that was
written less than this long ago."""
EXIT_CYCLES = 13
"""From the last worker's exit to the instruction after a sync."""

_SUPERVISOR, _WORKER = int(Issue.SUPERVISOR), int(Issue.WORKER)
_AUX, _ALONE, _CONTROL = int(Issue.AUX), int(Issue.ALONE), int(Issue.CONTROL)
_BASES = 1 << WORKER_BASE | 1 << VERTEX_BASE
"""The registers that only workers have."""


@leaf
def run(tiles: Array, memory: Array, cache: Array, limit: int, touched: Array, profile: Array) -> None:
    """Run each of `tiles`, whose words are a row of `memory`, until its `stop` says why it ended.

    Unless that is a fault, another call goes on from there. `touched` and `profile` may be empty.
    `profile` has a row for each word of region 0: how often it was issued, and its cycles. A worker's
    cycle counts for the instruction that it is in, and a free one for the supervisor's.
    """
    widest_vectors()
    for number in range(len(tiles)):
        _run(tiles[number], memory[number], cache, limit, touched, profile)


@inline
def _run(tile: Record, words: Array, cache: Array, limit: int, touched: Array, profile: Array) -> None:
    tile.stop = Stop.RUNNING.value
    turn = tile.clock % WORKERS
    while True:
        if tile.clock >= limit:
            tile.stop = Stop.TIME.value
            break
        who, cycles = turn, 1
        context = tile.contexts[np.uint64(who)]
        if context.running:
            issues = context.stall == 0
            context.stall -= 0 if issues else 1
        else:
            who = SUPERVISOR
            cycles = _supervisor_delay(tile, words, cache)
            issues = cycles == 0
            cycles = 1 if issues or tile.running else min(cycles, limit - tile.clock)
            if issues and _leaves(tile):
                stop(tile, Stop.WORKERS_RUNNING if tile.running else Stop.LEFT, tile.clock, tile.clock)
                tile.stopped_context = who
                break
        if issues:
            _issue(tile, who, words, cache, touched)
        if len(profile):
            row = tile.contexts[np.uint64(who)].current - tile.memory_start >> 2
            if 0 <= row < len(profile):
                profile[np.uint64(row), 0] += issues
                profile[np.uint64(row), 1] += cycles
        tile.clock += cycles
        if tile.stop:
            tile.stopped_context = who
            break
        turn = turn + 1 if cycles == 1 and turn < WORKERS - 1 else tile.clock % WORKERS


@inline
def _is_executable(tile: Record, address: int) -> bool:
    return bool(tile.memory_start <= address < tile.region1 and address & 3 == 0)


@inline
def _leaves(tile: Record) -> bool:
    return bool(tile.outside_start <= tile.contexts[SUPERVISOR].pc < tile.outside_end)


@leaf
def _supervisor_delay(tile: Record, words: Array, cache: Array) -> int:
    """The fewest cycles before the supervisor may issue, from this free cycle."""
    if tile.waiting:
        if tile.running:
            return 1
        tile.waiting = False
        tile.ready = max(tile.ready, tile.last_exit + EXIT_CYCLES)
    if tile.clock < tile.ready:
        return int(tile.ready - tile.clock)
    address = tile.contexts[SUPERVISOR].pc
    if _is_executable(tile, address) and not _leaves(tile):
        instruction = fetch(words, cache, address - tile.memory_start >> 2)
        for position in range(4):
            register = instruction.registers[position]
            is_read = register < MZERO and instruction.reads >> register & 1
            if is_read and tile.clock - tile.written_at[register] < HAZARD_CYCLES:
                tile.ready = tile.clock + HAZARD_CYCLES
                return HAZARD_CYCLES
    return 0


@inline
def _issue(tile: Record, who: int, words: Array, cache: Array, touched: Array) -> None:
    """Execute a context's next instruction or bundle."""
    context = tile.contexts[np.uint64(who)]
    address = context.pc
    if not _is_executable(tile, address):
        stop(tile, Stop.NOT_EXECUTABLE, address, address)
        return
    context.current = address
    index = address - tile.memory_start >> 2
    main = aux = fetch(words, cache, index)
    is_bundle = main.tag > BUNDLE_BIT
    if is_bundle and address + 4 < tile.region1:
        aux = fetch(words, cache, index + 1)
    in_body = context.repeats > 0
    if not _may_issue(who, main, aux, is_bundle, in_body):
        _refuse(tile, who, main, aux, is_bundle)
        return

    # Both halves read before either writes: the aux half's result waits until the main half is done.
    context.pc = address + (8 if is_bundle else 4)
    has_aux, is_slow_exp, result, jumped = aux.issue & _AUX != 0, False, 0, False
    if has_aux:
        context.stall = aux.slots - 1
        if aux.function == Fn.EXP and aux.op == Op.F16_UNARY:
            is_slow_exp = not is_quick_exp(context, aux)
            context.stall = 1 if is_slow_exp else 0
        result = execute_aux(tile, context, aux)
    if is_bundle or not has_aux:
        jumped = execute_main(tile, who, main, words, touched)
    if has_aux and aux.results:
        context.registers[aux.registers[0]] = result
        if aux.results == 2:
            context.registers[np.uint64(aux.registers[0] + 1)] = result >> 32
    context.registers[MZERO] = 0
    set_pair(context, A0 + 12, 0)
    set_pair(context, A0 + 14, 0)

    if who == SUPERVISOR:
        _time_supervisor(tile, main, jumped)
        return
    if in_body and context.pc == context.body_end:
        context.repeats -= 1
        if context.repeats:
            context.pc = context.body_start
    if is_slow_exp and context.pc & 4 and _is_executable(tile, context.pc):
        # A slow exp takes one more slot if a bundle that is not 8-byte aligned follows it.
        context.stall += words[context.pc - tile.memory_start >> 2] >= BUNDLE_BIT


@inline
def _time_supervisor(tile: Record, instruction: Record, jumped: bool) -> None:
    op = instruction.op
    if jumped:
        tile.ready = tile.clock + JUMP_CYCLES
    elif op == Op.GET or op == Op.PUT or op == Op.RUN_ALL or op == Op.SYNC:
        tile.ready = tile.clock + CONTROL_CYCLES
    else:
        tile.ready = tile.clock + 1
    for position in range(3):
        register = instruction.registers[position]
        if instruction.writes >> register & 1:
            tile.written_at[register] = tile.clock


@inline
def _may_issue(who: int, main: Record, aux: Record, is_bundle: bool, in_body: bool) -> bool:
    if who == SUPERVISOR:
        return bool(main.issue & _SUPERVISOR and not is_bundle and not main.reads & _BASES)
    if not is_bundle:
        return bool(main.issue & _WORKER and not in_body)
    forbidden = _ALONE | _CONTROL if in_body else _ALONE
    return bool(
        main.issue & (_WORKER | _AUX | forbidden) == _WORKER
        and aux.issue & (_AUX | forbidden) == _AUX
        and aux.tag > BUNDLE_BIT
        and not main.writes & aux.writes
    )


@leaf
def _refuse(tile: Record, who: int, main: Record, aux: Record, is_bundle: bool) -> None:
    """Say which rule `_may_issue` found broken."""
    reason = Stop.REPEAT_BODY
    if main.op == Op.UNKNOWN or aux.op == Op.UNKNOWN:
        reason = Stop.UNKNOWN_WORD
    elif not main.issue or not aux.issue:
        reason = Stop.NO_SUCH_REGISTER
    elif who == SUPERVISOR or not main.issue & _WORKER:
        reason = Stop.WRONG_CONTEXT
    elif is_bundle:
        if main.issue & (_AUX | _ALONE) or aux.issue & (_AUX | _ALONE) != _AUX or aux.tag <= BUNDLE_BIT:
            reason = Stop.BAD_BUNDLE
        elif main.writes & aux.writes:
            reason = Stop.DOUBLE_WRITE
    stop(tile, reason, main.tag - 1 if main.op == Op.UNKNOWN else aux.tag - 1, who)
