import csv

import numpy as np
import pytest
from one_tile import call_table
from support import shared

from tilewright.kernels import KERNELS
from tilewright.target import load_target

MEMORY = load_target().memory
APART = [0x80000, 0xA0000, 0xC0000, 0xE0000]


def price(name, address=APART, **columns):
    return int(KERNELS[name].placed_cycles(call_table(address=address, **columns), MEMORY)[0])


@pytest.mark.parametrize(
    ("name", "sizes", "measured"),  # timed on a C600 and published by osmarks/ipu-stack
    [
        ("matmul_fp8", {"rows": 244, "inner": 128, "columns": 64}, 18576),
        ("matmul_f16", {"rows": 81, "inner": 80, "columns": 80}, 12402),
        ("layer_norm", {"rows": 1, "columns": 1152}, 6732),
        ("sum_partials", {"size": 2208, "partials": 28}, 18222),
        ("add", {"size": 2152}, 2124),
        ("gelu", {"size": 2152}, 11388),
        ("cast_fp8", {"size": 62976}, 16458),
        ("copy", {"size": 2304}, 834),
        ("fill", {"size": 38912}, 5082),
    ],
)
def test_prices_are_within_half_a_percent_of_the_chip(name, sizes, measured):
    assert price(name, **sizes) == pytest.approx(measured, rel=0.005)


def test_no_price_is_more_than_3_percent_below_any_published_timing():
    with shared("data/kernels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["kernel"] in KERNELS]
    assert len(rows) > 30
    for row in rows:
        sizes = {name: int(row[name] or 0) for name in ("rows", "inner", "columns", "size", "partials")}
        assert price(row["kernel"], **sizes) >= 0.97 * int(row["cycles"]), row


def test_weights_in_region_0_cost_32_cycles_a_panel_and_change_the_name():
    sizes, low = {"rows": 20, "inner": 64, "columns": 48}, [0x80000, 0x70000, 0xA0000, 0]
    assert price("matmul_fp8", low, **sizes) - price("matmul_fp8", **sizes) == 32 * 6
    assert KERNELS["matmul_fp8"].labels(call_table(address=low), MEMORY) == ["matmul_fp8_region0_weights"]


def test_a_cast_runs_at_half_speed_unless_its_buffers_are_apart():
    assert price("cast_fp8", [0x70000, 0x74000, 0, 0], size=800) == 714 + 400
    assert price("cast_fp8", [0x70000, 0x78000, 0, 0], size=800) == 714 + 200


def test_a_strided_copy_is_never_cheaper_than_a_plain_one():
    runs, words = np.meshgrid(np.arange(1, 30), np.arange(1, 30))
    assert (KERNELS["strided_copy"].price(runs, words) >= KERNELS["copy"].price(8 * runs * words)).all()
