"""The checker refuses a Program that is broken in each way that it knows."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from support import make_phase, with_entry

import tilewright as tw
from tilewright.kernels import KERNELS
from tilewright.program import Loop, Role, Superstep
from tilewright.program.checker import check, check_phase
from tilewright.program.regions import map_leaves
from tilewright.target import load_target


@pytest.fixture
def program(small_program):
    original = small_program._executable
    kernels = {id(batch.kernel): batch.kernel for _, step in original.supersteps() for batch in step.batches}
    fresh = copy.deepcopy(original, kernels)
    return replace(fresh)  # which has none of the tables that the original has worked out


def batch_of(program, kernel):
    batches = (batch for _, step in program.supersteps() for batch in step.batches)
    return next(b for b in batches if b.kernel.name == kernel and len(b.calls))


def calls(program, kernel):
    return batch_of(program, kernel).calls[:1]


def buffer_of(program, kernel, slot):
    """The buffer that a kernel's first call has at an address."""
    call, buffers = calls(program, kernel)[0], program.entry.buffers
    label = next(b.label for _, step in program.supersteps() for b in step.batches if b.kernel.name == kernel)
    found = (
        (buffers["tile"] == call["tile"])
        & (buffers["address"] == call["address"][slot])
        & (buffers["label"] == label)
    )
    return buffers[found.argmax() :][:1]


def first_of(program, role):
    return program.residents[(program.residents["role"] == role).argmax() :][:1]


def exchange(program):
    return next(step for _, step in program.supersteps() if step.exchange)


def put(table, **columns):
    for name, value in columns.items():
        table[name] = value


def point(call, slot, address):
    call["address"][0, slot] = address


def enlarge(program, kernel, **columns):
    call = calls(program, kernel)
    put(call, **columns)
    put(call, cycles=KERNELS[kernel].placed_cycles(call, program.target.memory))


def constant_on(program, call):
    constants = program.buffers[
        (program.buffers["role"] == Role.CONSTANT) & (program.buffers["tile"] == call["tile"])
    ]
    return constants["address"][constants["size"].argmax()]


def without(program, kernel):
    def keep(step):
        return replace(
            step,
            batches=tuple(
                replace(b, calls=b.calls[:0], strides=b.strides[:0]) if b.kernel.name == kernel else b
                for b in step.batches
            ),
        )

    return with_entry(program, body=map_leaves(program.entry.body, keep))


def rename(program, old, new):
    batch = next(b for _, step in program.supersteps() for b in step.batches if b.kernel.name == old)
    object.__setattr__(batch, "kernel", KERNELS[new])
    put(batch.calls, size=12)


def looping(program, count):
    body = [replace(x, count=count) if isinstance(x, Loop) else x for x in program.entry.body]
    return with_entry(program, body=tuple(body))


def with_long_code(program):
    batch = next(b for _, step in program.supersteps() for b in step.batches if b.kernel.name == "patch")
    many = replace(batch, calls=batch.calls[:1].repeat(1300), strides=np.zeros((1300, 0, 0), np.int32))
    return with_entry(program, body=(*program.entry.body, Superstep((many,))))


def with_a_buffer_in_two(program):
    first = buffer_of(program, "softmax", 1)
    second = first.copy()
    put(second, address=first["address"] + 8, size=first["size"] - 8)
    put(first, size=8)
    return with_entry(program, buffers=np.concatenate([program.entry.buffers, second]))


def carried_is_freed_in_the_loop(program):
    (loop,), buffers = program.numbering.loops, program.entry.buffers
    buffers["last"][(buffers["first"] <= loop.opening) & (buffers["last"] >= loop.closing)] = loop.closing - 1


BREAKAGES = {
    "is for no tile": lambda p: put(calls(p, "layer_norm"), tile=-1),
    "not sorted by tile": lambda p: put(calls(p, "layer_norm"), tile=11),
    "rows is out of range": lambda p: put(calls(p, "layer_norm"), rows=-1),
    "wrong price": lambda p: put(calls(p, "softmax"), cycles=calls(p, "softmax")["cycles"] - 1),
    "not 8-byte aligned": lambda p: point(calls(p, "layer_norm"), 0, 0x80004),
    "not 32-byte aligned": lambda p: point(calls(p, "matmul_fp8"), 1, 0x80008),
    "moves backwards": lambda p: batch_of(p, "layer_norm").strides.fill(-8),
    "output outside region 1": lambda p: point(calls(p, "matmul_fp8"), 2, 0x70000),
    "element that its left operand touches": lambda p: point(
        calls(p, "matmul_fp8"), 0, calls(p, "matmul_fp8")["address"][0, 2]
    ),
    "past the end of memory": lambda p: point(calls(p, "matmul_fp8"), 0, 0xE7FE0),
    "matmul_fp8 call has a scale out of range": lambda p: put(calls(p, "matmul_fp8"), scalar=2.0**-32),
    "cast_fp8 call has a scale out of range": lambda p: put(calls(p, "cast_fp8"), scalar=3),
    "size that 8 does not divide": lambda p: rename(p, "add", "sum_partials"),
    "priced for": lambda p: enlarge(p, "rearrange", size=1),
    "table is not a constant": lambda p: point(calls(p, "rearrange"), 1, 0xE0000),
    "without a patch call": lambda p: without(p, "patch"),
    "rows do not perform": lambda p: np.add(
        exchange(p).exchange.dst_addr, 0x4000, out=exchange(p).exchange.dst_addr
    ),
    "is no instruction": lambda p: exchange(p).rows.words.put(0, 0),
    "fewer times than once": lambda p: looping(p, 0),
    "do not fit in region 0": with_long_code,
    "buffer is on no tile": lambda p: put(p.entry.buffers[:1], tile=12),
    "buffer is out of range": lambda p: put(p.entry.buffers[:1], address=0xE7BB0),
    "runtime's memory": lambda p: put(p.entry.buffers[:1], address=0x58000),
    "element of code or rows": lambda p: put(p.entry.buffers[:1], address=0x67FF8),
    "weight, input or output lies in the host window": lambda p: put(
        first_of(p, Role.CONSTANT), address=0x50000
    ),
    "live range is out of range": lambda p: put(p.entry.buffers[:1], last=10**6),
    "does not last for the next run": lambda p: put(p.entry.buffers[:1], role=Role.CONSTANT),
    "neither a constant nor a state": lambda p: put(p.residents[:1], role=Role.PORT),
    "not in the image": lambda p: put(first_of(p, Role.CONSTANT), image=len(p.image)),
    "x lies in the host window": lambda p: put(p.inputs[0].runs[:1], address=0x50000),
    "elements that its shape does not": lambda p: put(p.outputs[0].runs[:1], start=10**6),
    "exactly one place": lambda p: put(p.inputs[0].runs[1:2], start=p.inputs[0].runs["start"][0]),
    "overlaps a buffer that is live": lambda p: put(
        buffer_of(p, "softmax", 1), address=calls(p, "softmax")["address"][0, 0]
    ),
    "writes its result over its source": lambda p: point(
        calls(p, "layer_norm"), 3, calls(p, "layer_norm")["address"][0, 0]
    ),
    "reaches outside tile memory": lambda p: point(calls(p, "layer_norm"), 3, 0xE8000),
    "softmax call .* no live buffer": lambda p: put(
        buffer_of(p, "softmax", 1), first=buffer_of(p, "softmax", 1)["first"] + 1
    ),
    "no live buffer has": carried_is_freed_in_the_loop,
    "a transfer (runs from|touches)": lambda p: looping(p, 4),
    "runs from one buffer into another": with_a_buffer_in_two,
    "transfer reads bytes that nothing has written": lambda p: without(p, "cast_fp8"),
    "call .* reads bytes that nothing has written": lambda p: without(p, "fill"),
    "writes to a constant": lambda p: point(calls(p, "softmax"), 2, constant_on(p, calls(p, "softmax"))),
}


def test_the_unbroken_program_passes_and_prints(program):
    check(program)
    assert "  repeat 3:\n    superstep" in str(program)


@pytest.mark.parametrize("cause", BREAKAGES)
def test_a_broken_program_is_refused(program, cause):
    changed = BREAKAGES[cause](program)
    with pytest.raises(tw.CheckError, match=cause):
        check(changed if isinstance(changed, type(program)) else replace(program))


A, B, C = 0x80000, 0x90000, 0xA0000  # three elements

# From tile 736, tile 100 switches 50 cycles after the start, and its words land 60 cycles after that.
PHASES = {
    "R1: a transfer starts before": [(736, A, 8, -1, [(100, B)])],
    "R1: a receiver must switch": [(0, A, 8, 0, [(1, B)])],
    "R2": [(736, A, 8, 0, [(100, B)]), (736, A, 8, 7, [(101, B)])],
    "R3": [(736, A, 8, 0, [(100, B)]), (737, A, 80, 1, [(100, C)])],
    "R4": [(736, A, 8, 0, [(100, B)]), (100, B + 64, 8, 122, [(2, C)])],
    "R5": [(736, A, 8, 0, [(100, B)]), (100, A, 8, 57, [(2, C)])],
    "R6": [(736, A, 60, 0, [(100, B)])],
    "R7: a byte is written twice": [(736, A, 8, 0, [(100, B)]), (736, A, 8, 20, [(100, B + 28)])],
    "R7: a send forwards": [(736, A, 8, 100, [(100, B)]), (100, B, 8, 60, [(2, C)])],
    "not 1 to 4148 words": [(736, A, 4149, 0, [(100, B)])],
    "none of the 1472 tiles": [(736, A, 8, 0, [(1472, B)])],
    "outside tile memory": [(736, 0xE7FF0, 8, 0, [(100, B)])],
    "not word-aligned": [(736, A, 8, 0, [(100, B + 2)])],
    "no receiver but its sender": [(736, A, 8, 50, [(736, B)])],
    "same receiver twice": [(736, A, 8, 0, [(100, B), (100, C)])],
    "its own multicast": [(736, A, 8, 50, [(100, B), (736, A + 64)])],
}


@pytest.mark.parametrize("cause", PHASES)
def test_a_broken_exchange_is_refused(cause):
    with pytest.raises(tw.CheckError, match=cause):
        check_phase(make_phase(*PHASES[cause]), load_target())


@pytest.mark.parametrize(
    "transfers",
    [
        [(736, A, 8, 0, [(100, B)]), (100, B + 64, 8, 123, [(2, C)])],  # the guard has just ended
        [(736, A, 8, 0, [(100, B)]), (100, A, 8, 59, [(2, C)])],  # a control on the cycle before a send
        [(736, A, 7, 0, [(100, B)]), (736, A, 60, 7, [(100, B + 28)])],  # no pointer control, so no R6
    ],
)
def test_what_is_just_legal_passes(transfers):
    phase = make_phase(*transfers)
    check_phase(phase, load_target())
    assert phase.row_ends(load_target())[100] > 0


def test_a_source_that_advances_is_judged_in_every_iteration():
    phase = make_phase((736, A, 8, 0, [(100, B)]), (100, B - 64, 8, 112, [(2, C)]))
    phase = replace(phase, src_stride=[[0], [32]])
    check_phase(phase, load_target(), counts=(2,))
    with pytest.raises(tw.CheckError, match="R4"):
        check_phase(phase, load_target(), counts=(3,))
