"""Products, sums, copies and casts in assembly, at the sizes that random calls seldom reach."""

import numpy as np
import pytest
from emulated_calls import PLACEMENTS, check_call, check_sample
from kernel_samples import MEMORY, PITCH, Sample, poisoned_memory, random_sample

from tilewright.assembly import Tile
from tilewright.errors import CheckError
from tilewright.kernels import KERNELS
from tilewright.kernels.assembled import shares
from tilewright.kernels.copies import REARRANGE

TABLE_KERNEL = KERNELS["asm_rearrange"]

EDGES = {
    "asm_copy": [{"size": size} for size in (*range(1, 17), 335, 336, 344)],
    "asm_fill": [{"size": size, "scalar": size % 2} for size in range(1, 17)],
    "asm_strided_copy": [
        {"runs": runs, "words": words, "target_step": 328} for runs in (1, 7, 60) for words in (1, 40)
    ],
    "asm_cast_fp8": [{"size": size} for size in (*range(1, 10), 47, 95, 96, 240, 247)],
    "asm_cast_fp8_panels": [
        {"rows": rows, "columns": columns, "source_panel": panel}
        for rows, columns in ((1, 1), (1, 203), (2, 16), (8, 729), (3, 688), (3, 2064), (96, 64), (50, 72))
        for panel in (0, 16)
    ],
    "asm_sum_partials": [{"size": size, "partials": count} for size in (8, 48, 56) for count in (2, 3, 20)],
    "asm_transpose_f16": [{"blocks": blocks, "rows": 4, "columns": 4} for blocks in (1, 6, 25)],
    "asm_matmul_f16": [{"rows": rows, "inner": 1, "columns": 40} for rows in range(1, 14)],
    "asm_matmul_fp8": [
        {"rows": rows, "inner": 300, "scalar": 2.0 ** (6 - 2 * rows)} for rows in range(1, 14)
    ],
}


@pytest.mark.parametrize("name", EDGES)
def test_the_smallest_sizes_and_those_where_a_routine_changes(name):
    for seed, sizes in enumerate(EDGES[name]):
        for placement in (PLACEMENTS[0], PLACEMENTS[1 + seed % 3]):
            check_call(KERNELS[name], seed, placement, **sizes)


@pytest.mark.parametrize("addresses", [(0x64000, 0xA0000), (0x64000, 0x96000)], ids=["apart", "sharing"])
def test_copies_and_fills_that_are_longer_than_one_hardware_loop(addresses):
    copy, fill, size = KERNELS["asm_copy"], KERNELS["asm_fill"], 200_003
    data = {addresses[0]: np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)}
    check_sample(copy, Sample(copy.table([0], addresses, size=size), data))
    check_sample(fill, Sample(fill.table([0], addresses[:1], size=2 * size, element_bytes=2, scalar=3), {}))


def test_a_strided_copy_may_step_backwards():
    kernel, data = (
        KERNELS["asm_strided_copy"],
        np.random.default_rng(0).integers(256, size=9000, dtype=np.uint8),
    )
    for runs, words in ((30, 1), (5, 20)):
        calls = kernel.table(
            [0], (0x82000, 0x92000), runs=runs, words=words, source_step=-160, target_step=-168
        )
        check_sample(kernel, Sample(calls, {0x80000: data}))


def test_an_operand_that_advances_with_a_loop_is_never_taken_to_be_apart():
    kernel = KERNELS["asm_copy"]
    calls = kernel.table([0, 0, 0], (0x80000, 0x88000), size=4096)
    calls["stride_bits"][:, :2] = [0, 0], [0, 4096], [4096, 0]
    assert kernel.in_different_elements(calls, MEMORY, "source", "target").tolist() == [True, True, False]


@pytest.mark.parametrize("name", ["matmul_f16", "matmul_fp8"])
def test_a_product_is_faster_than_the_measured_one(name):
    rows, inner, columns = np.ix_(np.arange(1, 400), [16, 72, 288, 1024], [16, 48, 256])
    for right in (0x70000, 0x90000):
        sizes = [x.reshape(-1) for x in np.broadcast_arrays(rows, inner, columns)]
        calls = KERNELS[name].table(
            0 * sizes[0], (0, right), **dict(zip(("rows", "inner", "columns"), sizes, strict=True))
        )
        ours, measured = (KERNELS[x].placed_cycles(calls, MEMORY) for x in (f"asm_{name}", name))
        assert (ours < measured).all()


def test_a_sum_of_partials_rounds_once_and_counts_what_it_clips():
    kernel = KERNELS["asm_sum_partials"]
    partials = np.float16([[2048, 60000, 60000], [1, 60000, 60000], [1, -60000, 1]]).repeat([6, 1, 1], axis=1)
    calls = kernel.table([0], (0x80000, 0x90000, 0xA0000), size=8, partials=3)
    sample = Sample(
        calls, {0x80000: partials[0].view(np.uint8), 0x90000: partials[1:].reshape(-1).view(np.uint8)}
    )
    emulated = check_sample(kernel, sample)
    assert emulated.memory[0xA0000:][:16].view(np.float16).tolist() == [2050] * 6 + [60000, 65504]
    assert emulated.tile.overflows == kernel.run(emulated.memory[None], calls) == 1


@pytest.mark.parametrize("name", ["asm_cast_fp8", "asm_cast_fp8_panels"])
def test_a_cast_never_converts_what_lies_beside_its_source(name):
    for seed in range(1, 20, 2):  # whose poison would overflow
        assert check_call(KERNELS[name], seed, PLACEMENTS[seed % 4]).tile.overflows == 0


def test_a_cast_from_region_1_is_at_least_30_percent_under_the_published_one():
    assert check_call(KERNELS["asm_cast_fp8"], 0, size=8352).cycles <= 0.7 * 2802


def rearrangement(kernel, moves, element_bytes, source):
    calls, table = kernel.tabulate(np.zeros(len(moves), int), np.array(moves), element_bytes)
    calls["address"][0, :3] = addresses = MEMORY.region1 + 2 * PITCH * np.arange(3)
    return Sample(calls, {addresses[0]: source, addresses[1]: table.reshape(-1).view(np.uint8)})


def check_rearrangement(moves, element_bytes):
    """The code, on its own table, must move the same bytes as the published kernel does on `moves`."""
    source = np.random.default_rng(0).integers(256, size=2 * PITCH, dtype=np.uint8)
    emulated = check_sample(TABLE_KERNEL, rearrangement(TABLE_KERNEL, moves, element_bytes, source))
    published = rearrangement(REARRANGE, moves, element_bytes, source)
    expected = poisoned_memory(REARRANGE, published, [0x80, 0xFF])
    REARRANGE.run(expected[None], published.calls)
    target = published.calls["address"][0, 2]
    assert np.array_equal(emulated.memory[target:], expected[target:])
    return emulated.cycles


def random_moves(rng, width):
    """Runs with any alignment and any steps, which interleave in the target and may share its words."""
    unit = int(rng.choice([1, 1, 4 // width, 8 // width]))
    counts = unit * rng.integers(1, rng.choice([3, 30]), size=rng.integers(1, 5))
    stride, repeats = counts.sum() + unit * rng.integers(2), rng.choice([1, 2, 5, 40])
    moves = []
    for count, start in zip(counts, counts.cumsum() - counts, strict=True):
        step, source_stride = rng.choice([1, 1, 1, 0, -1, 3, 16]), unit * rng.integers(-9, 30)
        source, direction = 4000 + unit * rng.integers(9), rng.choice([1, -1])
        target = start + (repeats - 1) * stride * (direction < 0)
        in_bytes = width * np.array([source, step, target, source_stride, stride * direction])
        moves.append([*in_bytes[:3], count, repeats, *in_bytes[3:]])
    return moves


@pytest.mark.parametrize("width", [1, 2, 4])
def test_a_table_of_jobs_moves_what_the_published_rows_do(width):
    rng = np.random.default_rng(width)
    for _ in range(30):
        check_rearrangement(random_moves(rng, width), width)


def test_a_job_is_no_longer_than_one_hardware_loop():
    check_rearrangement([[1, 1, 0, 110_000, 1, 0, 0]], 1)


def test_packing_is_at_least_30_percent_under_the_published_price():
    to_left_order = [[32 * panel, 2, 96 * 32 * panel, 16, 96, 256, 32] for panel in range(8)]
    assert check_rearrangement(to_left_order, 2) <= 0.7 * 11_046


def test_each_tile_gets_the_table_that_it_would_get_alone():
    rng = np.random.default_rng(0)
    each = [np.array(random_moves(rng, 1)) for _ in range(12)]
    tile = np.repeat(3 * np.arange(12), [len(moves) for moves in each])
    calls, table = TABLE_KERNEL.tabulate(tile, np.concatenate(each), 1)
    alone = [TABLE_KERNEL.tabulate(np.full(len(x), 3 * number), x, 1) for number, x in enumerate(each)]
    assert np.array_equal(calls, np.concatenate([x[0] for x in alone]))
    assert np.array_equal(table, np.concatenate([x[1] for x in alone]))


@pytest.mark.parametrize("fault", ["cycles", "passes", "header", "kind", "count", "mask", "alignment"])
def test_a_table_that_would_go_wrong_on_the_chip_is_refused(fault):
    sample = rearrangement(TABLE_KERNEL, [[0, 2, 2, 8, 30, 16, 32]], 2, None)
    table = sample.data[sample.calls["address"][0, 1]].view(np.int32).reshape(-1, 7)
    record = TABLE_KERNEL.records(sample.calls)
    TABLE_KERNEL.accesses(sample.calls, sample.image)
    array, place, change = {
        "cycles": (record["table_cycles"], 0, -6),
        "passes": (record["passes"], 0, -1),
        "header": (table, (0, 0), 4),
        "kind": (table, (-1, 0), 9),
        "count": (table, (-1, 3), -1),
        "mask": (table, (-1, 6), 0xFF),
        "alignment": (table, (-1, 1), 1),
    }[fault]
    array[place] += change
    with pytest.raises(CheckError, match="rearrange call"):
        TABLE_KERNEL.accesses(sample.calls, sample.image)


@pytest.mark.parametrize("sends", [1, 6, 40])
def test_a_patch_adds_each_send_its_own_offset(sends):
    kernel, rng = KERNELS["asm_patch"], np.random.default_rng(sends)
    table, offsets, row = 0x58000, 0x59000, 0x64000
    places, words, loop = (
        rng.permutation(100)[:sends],
        rng.integers(2**30, size=sends),
        rng.integers(2, size=sends),
    )
    tile = Tile(kernel.code())
    tile.write(table, np.column_stack([row + 4 * places, words, offsets + 4 * loop]).astype(np.int32))
    tile.write(offsets, np.int32([64, 4096]))
    cycles = tile.call("entry", table, int(shares(sends)))
    expected = np.full(100, -1)
    expected[places] = words + np.array([64, 4096])[loop]
    assert tile.read(row, np.int32, 100).tolist() == expected.tolist()
    assert 0 <= kernel.price(sends) - cycles <= 5


@pytest.mark.parametrize("name", ["asm_look_up_f16", "asm_write_in_place_f16"])
@pytest.mark.parametrize("columns", [1, 3, 6, 28])
def test_positions_may_repeat_or_lie_outside_and_the_time_does_not_depend_on_them(name, columns):
    kernel, times = KERNELS[name], set()
    sizes = {"rows": 4, "columns": columns, "positions": 7, "first_row": 3, "all_rows": 20}
    windows = {"window": 2 + columns % 5} if "window" in kernel.parameters else {}
    sample = random_sample(kernel, np.random.default_rng(0), **sizes, **windows)
    for positions in ([3, 6, 4, 4, 5, 3, 6], [-(2**31), 2**31 - 1, -1, 0, 2, 7, -2]):
        sample.data[sample.calls["address"][0, 1]] = np.int32(positions).view(np.uint8)
        times.add(check_sample(kernel, sample).cycles)
    assert len(times) == 1
