"""Each kernel against PyTorch or plain NumPy."""

import ml_dtypes
import numpy as np
import pytest
import torch
from one_tile import run_call
from support import normal
from torch.nn import functional

from tilewright.graph import ops
from tilewright.kernels import KERNELS, elementwise
from tilewright.kernels.norm import NORM
from tilewright.kernels.reductions import REDUCE
from tilewright.kernels.softmax import SOFTMAX
from tilewright.numerics import DType

TRUTH = {
    "max": torch.maximum,
    "min": torch.minimum,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}
both_types = pytest.mark.parametrize("dtype", [DType.F16, DType.F32])


def assert_rounded(got, wanted):
    tolerance = 6e-4 if got.dtype == np.float16 else 3e-6
    np.testing.assert_allclose(got.reshape(np.shape(wanted)), wanted, rtol=tolerance, atol=tolerance / 4)


@both_types
@pytest.mark.parametrize("function", [*ops.UNARY, *ops.BINARY])
def test_each_function_of_the_graph_has_a_kernel_and_a_reference(function, dtype):
    operands = [normal(101, seed=i, scale=3).astype(dtype.numpy) for i in range(1 + (function in ops.BINARY))]
    wanted = (TRUTH.get(function) or getattr(torch, function))(
        *(torch.tensor(x).double() for x in operands)
    ).numpy()
    got, _ = run_call(elementwise.elementwise(function, dtype), operands, [(dtype.numpy, 101)], size=101)
    assert_rounded(got, wanted)
    with np.errstate(invalid="ignore"):
        assert_rounded(ops.Map(function).evaluate(*(x.astype(np.float32) for x in operands))[0], wanted)


def test_a_scalar_may_be_either_operand():
    x = np.array([1, 4], np.float32)
    got = [
        run_call(elementwise.elementwise("div", DType.F32, i), [x], [(x.dtype, 2)], size=2, scalar=2)[0]
        for i in (0, 1)
    ]
    np.testing.assert_array_equal(got, [[2, 0.5], [0.5, 2]])


def test_f16_overflow_saturates_and_is_counted_but_infinity_is_not():
    x = np.array([12, 100, np.inf, -np.inf], np.float16)
    got, clipped = run_call(KERNELS["elementwise_exp_f16"], [x], [(x.dtype, 4)], size=4)
    assert (got.tolist(), clipped) == ([65504, 65504, np.inf, 0], 2)


def test_the_fp8_cast_scales_and_saturates():
    x = np.array([1, -17, 2000], np.float16)
    got, clipped = run_call(KERNELS["cast_fp8"], [x], [(ml_dtypes.float8_e4m3fnuz, 3)], size=3, scalar=0.25)
    assert (got.astype(float).tolist(), clipped) == ([0.25, -4, 240], 1)


def test_partials_are_rounded_after_each_addition():
    partials = np.repeat([2048, 1, 1, 2], 8).astype(np.float16)
    got, _ = run_call(KERNELS["sum_partials"], [partials], [(np.float16, 8)], size=8, partials=4)
    assert got.tolist() == [2050] * 8


@both_types
@pytest.mark.parametrize("function", ["sum", "max", "min"])
def test_reductions(function, dtype):
    x = (normal(5, 17) - 5).astype(dtype.numpy)
    got, _ = run_call(REDUCE[function, dtype], [x], [(x.dtype, 5)], rows=5, columns=17, scalar=0.5)
    assert_rounded(got, getattr(x.astype(float), function)(axis=1) / 2)


@both_types
@pytest.mark.parametrize("centred", [True, False])
def test_norms_keep_their_statistics_in_f32(centred, dtype):
    x, scales, biases = (
        a.astype(dtype.numpy) for a in (normal(3, 37, scale=900) + 500, normal(37), normal(37, seed=1))
    )
    got, clipped = run_call(
        NORM[centred, dtype], [x, scales, biases], [(x.dtype, x.size)], rows=3, columns=37, scalar=1e-5
    )
    normed = (functional.layer_norm if centred else functional.rms_norm)(
        torch.tensor(x).double(), [37], eps=1e-5
    )
    assert_rounded(got, normed.numpy() * scales + biases)
    assert clipped == 0


@both_types
@pytest.mark.parametrize("columns", [1, 7, 17, 1473])
def test_padding_takes_no_part_in_a_softmax_of_negative_rows(columns, dtype):
    x = (-10 - 8 * np.abs(normal(3, columns))).astype(dtype.numpy)
    scaled = x.astype(float) / 2
    wanted = np.exp(scaled - scaled.max(axis=1, keepdims=True))

    def in_order(rows):
        return (
            rows
            if dtype is DType.F32
            else np.pad(rows, [(0, 0), (0, -columns % 16)]).reshape(3, -1, 16).swapaxes(0, 1)
        )

    results = [(x.dtype, in_order(x).size), (np.float32, 3)]
    terms, sums, _ = run_call(SOFTMAX[dtype], [in_order(x)], results, rows=3, columns=columns, scalar=0.5)
    assert_rounded(terms, in_order(wanted))
    assert_rounded(sums, wanted.sum(axis=1))
