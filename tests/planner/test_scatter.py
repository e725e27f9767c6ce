"""Scatters: their results on any grid of tiles, and their prices."""

import numpy as np
import pytest
from support import kernels_of

import tilewright as tw
from tilewright.kernels import KERNELS

UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def scatter_into_zeros(height, count, width, dtype):
    g = tw.Graph()
    positions, updates = g.input("positions", (count,), "i32"), g.input("updates", (count, width), dtype)
    g.output(
        g.scatter("sum", g.constant(np.broadcast_to(0, (height, width)), dtype=dtype), positions, updates)
    )
    return g


@pytest.mark.parametrize("seed", range(32))
def test_a_scatter_gives_numpys_result_whatever_the_tiles(seed):
    rng = np.random.default_rng(seed)
    height, count, width = (int(rng.choice(x)) for x in ([1, 5, 37, 300], [1, 7, 30, 500], [1, 2, 3, 16, 50]))
    function, dtype = list(UFUNCS)[seed % 4], str(rng.choice(["f32", "f16", "i32"]))

    def numbers(*shape):
        if dtype == "i32":
            return rng.integers(-1, 2, shape, np.int32)
        return rng.normal(1, 0.05, shape).astype(np.float16).astype(np.float32)

    g, inputs = tw.Graph(), [rng.integers(height, size=count), numbers(count, width), numbers(height, width)]
    positions, updates = g.input("positions", (count,), "i32"), g.input("updates", (count, width), dtype)
    given = g.input("table", (height, width), dtype)
    table, wanted = [
        (given, inputs[2].copy()),
        (g.pad(given, [(1, 0), (0, 0)], 2), np.pad(inputs[2], [(1, 0), (0, 0)], constant_values=2)),
        (g.constant(np.broadcast_to(0, given.shape), dtype=dtype), np.zeros(given.shape)),
        (g.constant(np.broadcast_to(1, given.shape), dtype=dtype), np.ones(given.shape)),
    ][seed // 4 % 4]
    g.output(g.scatter(function, table, positions, updates))
    UFUNCS[function].at(wanted, *inputs[:2])
    for tiles in (1, 48):
        program = tw.compile(g, tiles=tiles, kernels=str(rng.choice(["published", "assembly"])))
        np.testing.assert_allclose(program(*inputs), wanted, rtol=4e-3 if dtype == "f16" else 1e-5)


@pytest.mark.parametrize("tiles", [1, 16])
def test_a_long_sum_in_f16_does_not_stop_at_2048(tiles):
    program = tw.compile(scatter_into_zeros(3, 6000, 2, "f16"), tiles=tiles)
    assert program(np.ones(6000, int), np.ones((6000, 2))).tolist() == [[0, 0], [6000, 6000], [0, 0]]


def test_many_positions_are_shared_among_the_tiles():
    alone, shared = (tw.compile(scatter_into_zeros(40, 4000, 4, "f32"), tiles=n) for n in (1, 64))
    assert shared.cycles < alone.cycles / 30


def test_a_position_in_the_padding_of_a_table_is_reported():
    program = tw.compile(scatter_into_zeros(5, 400, 2, "f32"), tiles=16)
    assert "sum_partials_f32" in kernels_of(program)
    with pytest.warns(tw.SaturationWarning, match="position 6 of an axis of size 5"):
        assert program(np.arange(400) // 399 * 6, np.ones((400, 2))).sum() == 2 * 399


@pytest.mark.parametrize(("dtype", "large"), [("f16", 4e4), ("i32", 2**30)])
def test_a_sum_that_overflows_is_reported(dtype, large):
    program = tw.compile(scatter_into_zeros(2, 3, 2, dtype), tiles=1)
    with pytest.warns(tw.SaturationWarning, match="too large"):
        program(np.zeros(3, int), np.full((3, 2), large))


def test_state_is_added_to_from_run_to_run_and_within_a_loop():
    g = tw.Graph()
    counts, positions = g.state("counts", np.zeros(5, np.int32)), g.input("positions", (3, 4), "i32")
    ones = g.constant(np.ones(4, np.int32))
    (later,) = g.repeat(3, lambda _, x, at: g.scatter("sum", x, at, ones), [counts], [positions])
    g.update_state(counts, later)
    g.output(g.map("sub", later, counts))
    g.output(later)
    program, given = tw.compile(g, tiles=4), np.arange(12).reshape(3, 4) % 5
    for run in (1, 2):
        assert np.array_equal(program(given), [[3, 3, 2, 2, 2], run * np.array([3, 3, 2, 2, 2])])


@pytest.mark.parametrize(
    ("name", "cycles"),
    [("scatter_sum_f16", 448 + 60 * (9 + 1.5 * 6)), ("scatter_sum_f32", 442 + 60 * (8 + 3 * 5))],
)
def test_the_price_is_the_vendors(name, cycles):
    assert KERNELS[name].price(positions=np.array(10), columns=np.array(5)) == cycles


def test_operands_that_do_not_suit_are_refused():
    g = tw.Graph()
    x, positions = g.input("x", (4, 2)), g.input("positions", (4,), "i32")
    with pytest.raises(tw.InputError, match="unknown reduction 'mean'"):
        g.scatter("mean", x, positions, x)
    with pytest.raises(tw.InputError, match=r"cannot scatter f32\[4, 2\] into axis 1"):
        g.scatter("sum", x, positions, x, axis=1)
    with pytest.raises(tw.InputError, match="a constant position is outside"):
        g.scatter("sum", x, g.constant([0, 1, 2, 4]), x)
