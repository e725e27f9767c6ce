"""Integers, booleans, look-ups, empty tensors and masks, all the way through the chip."""

import numpy as np
import pytest
from support import assert_close, normal, run_and_compare

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("error::tilewright.SaturationWarning")


def embedding(rows=100, width=24, count=4):
    g, table = tw.Graph(), normal(rows, width)
    g.output(g.gather(g.constant(table), g.input("ids", (count,), "i32")))
    return g, table


@pytest.mark.parametrize("tiles", [1, 7, 64])
def test_ids_are_looked_up_exactly_and_never_wrapped(tiles):
    g, table = embedding()
    program = tw.compile(g, tiles=tiles)
    np.testing.assert_array_equal(program(np.array([5, 96, 1, 42])), table[[5, 96, 1, 42]])
    with pytest.raises(tw.InputError, match="ids holds 2147483648"):
        program(np.array([5, 2**31, 1, 42]))
    with pytest.raises(tw.InputError, match="must be an array of integers"):
        program(np.zeros(4))
    with pytest.warns(tw.SaturationWarning, match="gather1.* position 100 of an axis of size 100"):
        assert not program(np.array([5, 100, -1, 42]))[1:3].any()


def test_a_table_rests_once_and_evenly():
    g, table = embedding(rows=20_011, width=72, count=37)
    program = run_and_compare(g, [np.arange(37) * 541], tiles=64)
    assert len(program._executable.image) < 1.05 * table.nbytes
    assert program._executable.buffers["size"].max() < 1.3 * table.nbytes / 64


@pytest.mark.parametrize("precision", ["model", "fp8"])
def test_integers_and_booleans_stay_exact_through_a_saved_loop(precision, tmp_path):
    g = tw.Graph()
    start, flags = g.input("start", (5,), "i32"), g.input("flags", (3, 5), "bool")
    (total,) = g.repeat(3, lambda i, x, flag: g.map("select", flag, g.map("add", x, i), x), [start], [flags])
    g.output(g.map("add", total, 2**24 + 1))
    g.output(g.map("not", flags))
    tw.compile(g, precision=precision, tiles=3).save(tmp_path / "loop.twp")
    x, chosen = np.arange(5) + 2**30, normal(3, 5) > 0
    sums, negated = tw.load(tmp_path / "loop.twp")(x, chosen)
    np.testing.assert_array_equal(sums, (x + np.arange(3) @ chosen + 2**24 + 1).astype(np.int32), strict=True)
    np.testing.assert_array_equal(negated, ~chosen, strict=True)


def test_angles_of_large_positions_are_not_rounded_to_f16():
    g, frequencies = tw.Graph(), np.float32([1, 0.37, 0.011])
    g.output(g.map("sin", g.map("mul", g.cast(g.input("at", (2, 1), "i32"), "f32"), g.constant(frequencies))))
    run_and_compare(g, [np.array([[4097], [70_001]])], "f16", tiles=2)


def test_empty_values_take_no_part():
    g = tw.Graph()
    x = g.input("x", (3, 5))
    g.output(g.map("add", g.pad(g.slice(x, 0, 0, 0), [(1, 2), (0, 0)], 7), x))
    g.output(g.matmul(g.slice(x, 1, 0, 0), g.constant(np.zeros((0, 4)))))
    padded, product = tw.compile(g, tiles=2)(normal(3, 5))
    assert_close(padded, normal(3, 5) + 7)
    np.testing.assert_array_equal(product, np.zeros((3, 4), np.float32), strict=True)


@pytest.mark.parametrize("precision", ["f16", "fp8"])
@pytest.mark.parametrize("fill", [-1e9, np.finfo(np.float32).min, -65504, -np.inf])
@pytest.mark.parametrize("way", ["constant", "selected", "input", "twice in a loop"])
def test_masks_stay_finite_and_right(way, fill, precision):
    g, allowed = tw.Graph(), np.tri(9, dtype=bool)
    filled = np.where(allowed, 0, fill).astype(np.float32)
    x, given = g.input("x", (9, 32)), filled if way == "input" else allowed
    mask = g.input("mask", (9, 9), "f32" if way == "input" else "bool")
    added = g.map("select", g.cast(mask, "bool"), g.constant(0.0), fill) if "loop" in way else mask

    def attend(_, x):
        keys = g.matmul(x, g.constant(normal(32, 32, scale=0.5)))
        scores = g.map("sub", g.map("mul", g.matmul(x, g.transpose(keys, (1, 0))), 0.05), 40)
        if way == "selected":
            scores = g.map("select", mask, scores, fill)
        else:
            scores = g.map("add", scores, g.constant(filled) if way == "constant" else added)
        return g.matmul(g.softmax(g.map("add", scores, g.constant(filled)) if "loop" in way else scores), x)

    g.output(g.repeat(2, attend, [x])[0] if "loop" in way else attend(0, x))
    run_and_compare(g, [normal(9, 32), given], precision, tiles=3)


@pytest.mark.parametrize("function", ["add", "sub"])
@pytest.mark.parametrize("is_fused", [False, True])
def test_the_least_f16_is_a_mask_only_on_the_way_to_a_softmax(function, is_fused):
    def compiled(last_step):
        g = tw.Graph()
        x, y = (g.input(name, (2,), "f16") for name in "xy")
        g.output(last_step(g, g.map(function, g.map("mul", x, 1.5) if is_fused else x, y)))
        return tw.compile(g, tiles=1)

    x, y = np.float16([-1000, 0]), np.float16([-65504 if function == "add" else 65504, 0])
    assert compiled(tw.Graph.softmax)(x, y).tolist() == [0, 1]
    with pytest.warns(tw.SaturationWarning, match="clipped 1 value"):
        compiled(lambda g, total: total)(x, y)
