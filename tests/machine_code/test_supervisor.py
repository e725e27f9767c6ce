"""Programs of copies, built by hand to reach every shape of loop, against the simulator."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.assembly import Fault, Tile, assemble
from tilewright.kernels import KERNELS
from tilewright.machine_code import EmulatedChip, build_images
from tilewright.machine_code.supervisor import BARRIER, BARRIER_CYCLES
from tilewright.program import BUFFER, Batch, EntryPoint, Executable, Loop, Phase, Superstep, rows
from tilewright.program.timeline import timing
from tilewright.simulator import Chip
from tilewright.target import load_target

TARGET = load_target(tiles=4)
SOURCE, DESTINATION = 0x74000, 0xB0000


def batch(name, calls, strides):
    kernel = KERNELS[name]
    calls["stride_bits"][:, : strides.shape[1]] = np.bitwise_or.reduce(strides, axis=2)
    calls["cycles"] = kernel.placed_cycles(calls, TARGET.memory)
    return Batch(kernel, calls, strides.astype(np.int32), 0)


def copies(tiles, source_strides=(), target_strides=(), source=SOURCE, name="asm_copy"):
    """A copy of 16 bytes for each of `tiles`, each 16 bytes after the last."""
    offsets = 16 * np.arange(len(tiles))
    calls = KERNELS[name].table(np.array(tiles), [source + offsets, DESTINATION + offsets], size=16)
    return batch(name, calls, np.tile(np.array([source_strides, target_strides], int), (len(tiles), 1, 1)))


def exchange(*strides, messages=3):
    """Tile 0 sends messages to tile 1, the last first. All but the second advance."""
    numbers, zeros = np.arange(messages), np.zeros(messages)
    moving = np.outer(numbers != 1, strides)
    sends = zeros, SOURCE + 40 * numbers, moving, zeros + 4, 200 * (messages - numbers), zeros
    phase = Phase(*sends, numbers, zeros + 1, 0xA0000 + 16 * numbers)
    patches = []
    if strides:
        calls = KERNELS["asm_patch"].table(np.array([0]), sends=messages - 1)
        patches = [batch("asm_patch", calls, np.zeros((1, 0, len(strides)), int))]
    return Superstep(tuple(patches), phase, rows.encode(phase, TARGET))


def program_of(*body, target=TARGET):
    entry = EntryPoint("main", body, np.zeros(0, BUFFER), (), ())
    return Executable(
        target, (entry,), np.zeros(0, BUFFER), np.zeros(0, np.uint8), (("copy1", "model.py:7"),)
    )


def check_loops(*body, runs=1):
    """Loops are priced exactly, and each call up to 5 cycles too high. Setting the stack pointer takes 1."""
    program = program_of(*body)
    calls = sum(
        site.runs * np.bincount(batch.calls["tile"]).max()
        for site, superstep in program.supersteps()
        for batch in superstep.batches
    )
    assert -5 * calls <= excess_cycles(program, runs) <= 1


def excess_cycles(program, runs=1):
    """Check that the machine code leaves memory as the simulator does. Returns how much longer it takes."""
    simulated, emulated = Chip(program), EmulatedChip(program, build_images(program))
    data = slice(SOURCE - TARGET.memory.start, None)
    noise = np.random.default_rng(0).integers(0, 256, simulated.memory[:, data].shape, np.uint8)
    for _ in range(runs):
        simulated.memory[:, data] = emulated.memory[:, data] = noise
        simulated.run([])
        cycles = emulated.emulate([]).cycles
        assert (simulated.memory[:, data] != noise).any()
        np.testing.assert_array_equal(emulated.memory[:, data], simulated.memory[:, data])
    return cycles - timing(program).cycles


def test_the_code_before_a_barrier_takes_what_is_allowed_for():
    tile = Tile(assemble(f"entry: {BARRIER}\nnothing: br $m10"))
    assert tile.call("entry") - tile.call("nothing") == BARRIER_CYCLES


def test_exchanges_take_the_simulators_time():
    assert (
        excess_cycles(program_of(exchange(), exchange())) == 2
    )  # the stack pointer, and an idle tile's sans


def test_calls_take_their_prices():
    assert -18 <= excess_cycles(program_of(Superstep((copies([0, 2, 2, 2]),)))) <= 1


@pytest.mark.parametrize("stride", [256, 0x8000, 0x10008])
def test_addresses_advance_by_any_stride(stride):
    check_loops(Loop(3, (Superstep((copies([0, 1, 1], [stride], [stride]),)),)))


def test_more_addresses_advance_than_there_are_registers():
    check_loops(Loop(3, (Superstep((copies([0] * 5 + [1] * 13 + [3], [512], [1024]),)),)))


def test_nested_loops_and_loops_in_sequence():
    inner = Superstep((copies([1, 2], [0, 0x9000, 32], [4096, 512, 64]),))
    middle = Superstep((copies([2], [64, 0], [0x10000, 0x4000]),))
    after = Superstep((copies([3], [32], [32]),))
    body = Loop(2, (Loop(3, (Loop(4, (inner,)), middle)),)), Loop(1, (after,)), Loop(5, (after,))
    check_loops(*body, runs=2)


def test_patch_moves_the_sends_in_the_rows():
    keep = Superstep((copies([1, 1, 1], [0, 0], [1024, 64], source=0xA0000),))
    check_loops(Loop(2, (Loop(3, (exchange(0x4000, 40), keep)),)), runs=2)


def test_patch_tables_that_outgrow_the_runtimes_range_follow_the_rows():
    body = Loop(2, (exchange(4, messages=700),))
    images = build_images(program_of(body))
    assert images.patch_tables.start[0] == images.rows.end[0]
    assert images.patch_tables.end[0] <= program_of(body).code_end[0]
    check_loops(body)


def test_rows_are_read_from_memory():
    program = program_of(exchange())
    images = build_images(program)
    chip = EmulatedChip(program, images)
    chip.memory[0, images.rows.start[0] - TARGET.memory.start :][:4] = 0
    with pytest.raises(tw.CheckError, match="the row of tile 0 has a word that is no instruction"):
        chip.emulate([])


def test_a_fault_names_the_tile_the_kernel_and_the_operation():
    program = program_of(Superstep((copies([2], source=SOURCE + 4),)))
    with pytest.raises(Fault, match=r"tile 2, in asm_copy for copy1 \(model.py:7\): line \d+.*misaligned"):
        EmulatedChip(program, build_images(program)).emulate([])


def test_a_kernel_without_assembly_is_refused_by_name():
    with pytest.raises(tw.UnsupportedError, match="no assembly: copy, for copy1"):
        build_images(program_of(Superstep((copies([0]), copies([1], name="copy")))))


def test_a_chip_without_rows_is_refused(tmp_path):
    (tmp_path / "wide.toml").write_text('base = "c600"\nexchange_width = 8')
    with pytest.raises(tw.UnsupportedError, match="wide has no machine code"):
        build_images(program_of(target=load_target(tmp_path / "wide.toml")))
