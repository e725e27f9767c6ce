"""Integers narrower and wider than the chip's 32 bits: right, warned of, or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from onnx_models import model_of

import tilewright as tw
from tilewright.frontends.integers import IntegerGraph, as_limit, wrap_number

NARROW = ["int8", "uint8", "int16", "uint16"]


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


def run(model, *inputs):
    return tw.compile(model, inputs, tiles=2, effort=0)(*inputs)


@pytest.mark.parametrize("kind", NARROW)
def test_every_narrow_result_of_jax_is_wrapped(kind):
    def function(x, y):
        results = [x + y, x - y, -x, ~x, x ^ y, abs(x), x // y, x << 3, x >> 2, x * 3, x[:2] @ y[2:4]]
        results += [x.sum(dtype=kind), jnp.cumsum(x, dtype=kind), lax.shift_right_logical(x, x % 5)]
        results += [lax.clz(x), lax.population_count(x), x.astype("int8"), x.astype("uint8")]
        return [result.astype(jnp.float32) for result in results]

    least, greatest = np.iinfo(kind).min, np.iinfo(kind).max
    x, y = np.array([[least, greatest, 100, 44, 1], [-1, greatest, 3, 100, 2]]).astype(kind)
    for got, wanted in zip(run(function, x, y), function(jnp.asarray(x), jnp.asarray(y)), strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ("r = BitwiseNot(x)", [55, 155]),
        ("r = Sum(x, x, x)", [88, 44]),
        ("r = ReduceSum(x)", [44]),
        ("axis = Constant <value_int = 0> () r = CumSum(x, axis)", [200, 44]),
        ("r = MatMul(x, x)", 80),
    ],
)
def test_every_narrow_result_of_onnx_is_wrapped(nodes, wanted):
    model = model_of(f"net (uint8[2] x) => (float y) {{ {nodes} y = Cast <to = 1> (r) }}", 18)
    assert run(model, np.uint8([200, 100])).tolist() == wanted


def test_narrow_elements_that_are_only_moved_are_not_wrapped_again():
    g = IntegerGraph()
    x, positions = g.typed_input("x", (4, 3), "uint8"), g.typed_input("positions", (2,), "int64")
    moved = g.map("max", g.gather(g.transpose(x, (1, 0)), positions), 7)
    assert g.wrap(moved, "uint8") is moved
    assert g.convert(moved, "int16") is moved
    assert g.convert(moved, "int8") is not moved


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: (x << 20) >> 20, np.int64([1, 5000])),
        (lambda x: (x << x) >> x, np.int64([1, 32])),
        (lambda x: x * x // x, np.int64([1, 70_000])),
        (lambda x: lax.div(x[:1], x[1:]), np.int64([-(2**31), -1])),
        (lambda x: x.astype(jnp.int64), np.uint32([2**31, 9])),
        (lambda x: x.astype(jnp.int64), np.float32([3e9, 9])),
    ],
)
def test_a_wide_result_that_does_not_fit_warns_and_one_that_fits_is_right(x64, function, x):
    program, small = tw.compile(function, (x,), tiles=2, effort=0), np.array([7, 3], x.dtype)
    np.testing.assert_array_equal(program(small), function(jnp.asarray(small)))
    with pytest.warns(tw.SaturationWarning):
        program(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x << 32) >> 32,
        lambda x: x + 2**40,
        lambda x: x + jnp.arange(2) * 2**20 * 2**20,
        lambda x: x + jnp.full(40, 2**30).sum(),
        lambda x: x + jnp.full(2, 3e9, jnp.float32).astype(jnp.int64),
        lambda x: x + lax.fori_loop(0, 30, lambda _, power: power * 3, 1),
    ],
)
def test_a_wide_constant_that_does_not_fit_is_refused(x64, function):
    with pytest.raises(tw.UnsupportedError, match="needs more than 32 bits"):
        run(function, np.int64([1, 2]))


def test_32_bit_constants_wrap_as_they_do_in_jax():
    def function(x):
        return x + jnp.arange(1, 3, dtype=jnp.uint32) * np.uint32(2_654_435_761) // 2**20

    np.testing.assert_array_equal(run(function, np.uint32([1, 2])), function(np.uint32([1, 2])))


def test_numbers_beyond_32_bits_serve_as_limits():
    g = IntegerGraph()
    x = g.typed_input("x", (2,), "int64")
    assert g.map("min", x, 2**63 - 1) is g.map("max", -(2**63), x) is x
    assert g.map("lt", x, 2**40).data.all()
    assert not g.map("le", 2**40, x).data.any()
    with pytest.raises(tw.UnsupportedError, match="1099511627776"):
        g.map("max", x, 2**40)
    assert as_limit(np.int64([-(2**40), 2**40]), "min").tolist() == [-(2**40), 2**31 - 1]
    assert [wrap_number(-129, kind) for kind in (*NARROW, "int64")] == [127, 127, -129, 65407, -129]


def test_a_sum_that_overflows_only_across_tiles_warns(x64):
    x = np.full(8192, 2**18, np.int64)
    with pytest.warns(tw.SaturationWarning):
        tw.compile(jnp.sum, (x,), tiles=8)(x)


def test_an_unsigned_wide_result_warns_where_it_would_be_negative():
    g = IntegerGraph()
    g.output(g.wrap(g.map("sub", g.typed_input("x", (2,), "uint64"), 2), "uint64"))
    program = tw.compile(g, tiles=1)
    assert program(np.uint64([2, 9])).tolist() == [0, 7]
    with pytest.warns(tw.SaturationWarning):
        program(np.uint64([1, 9]))
