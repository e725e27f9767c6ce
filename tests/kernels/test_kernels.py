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
from tilewright.kernels.functions import FUNCTIONS
from tilewright.kernels.norm import NORM
from tilewright.kernels.reductions import REDUCE
from tilewright.kernels.softmax import SOFTMAX
from tilewright.numerics import VALUE_TYPES, DType

TRUTH = {
    "max": torch.maximum,
    "min": torch.minimum,
    "rem": torch.fmod,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "round_away": lambda x: x.sign() * (x.abs() + 0.5).floor(),
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "select": torch.where,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
    "shift_right_logical": lambda x, y: (x & 0xFFFFFFFF) >> y,
    **{name: getattr(torch, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
}
both_types = pytest.mark.parametrize("dtype", [DType.F16, DType.F32])


def assert_rounded(got, wanted):
    tolerance = 6e-4 if got.dtype == np.float16 else 3e-6
    np.testing.assert_allclose(got.reshape(np.shape(wanted)), wanted, rtol=tolerance, atol=tolerance / 4)


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, x) for name, f in FUNCTIONS.items() for x in VALUE_TYPES if x.kind in f.kinds]
)
def test_each_function_of_the_graph_has_a_kernel_and_a_reference(name, dtype):
    operands = [normal(101, seed=i, scale=3).astype(dtype.numpy) for i in range(FUNCTIONS[name].arity)]
    if dtype is DType.BOOL:
        operands = [normal(101, seed=i) > 0 for i in range(len(operands))]
    elif dtype is DType.I32 and len(operands) == 2:
        operands[1] = abs(operands[1]) + 1
    if name == "select":
        operands[0] = normal(101) > 0
    wide = [torch.tensor(x.astype({"f": float, "i": int, "b": bool}[x.dtype.kind])) for x in operands]
    wanted = (TRUTH.get(name) or getattr(torch, name))(*wide).numpy()
    kernel = elementwise.elementwise(name, dtype)
    got, clipped = run_call(kernel, operands, [(kernel.result.numpy, 101)], size=101)
    (reference,) = ops.Map(name).evaluate(
        *(x.astype(np.float32) if x.dtype.kind == "f" else x for x in operands)
    )
    if kernel.result.is_float:
        assert_rounded(got, wanted.clip(-65504, 65504) if clipped else wanted)
        assert_rounded(reference, wanted)
    else:
        np.testing.assert_array_equal([got, reference], [wanted.astype(int).astype(got.dtype)] * 2)


@pytest.mark.parametrize(
    ("name", "x", "y", "wanted", "overflows"),
    [
        ("add", [2**31 - 1, 2**24 + 1], [1, 2], [-(2**31), 2**24 + 3], 1),
        ("div", [-7, 7, 5], [2, -2, 0], [-3, -3, -1], 0),
        ("rem", [-7, 7, 5], [2, -2, 0], [-1, 1, 5], 0),
        ("pow", [2, -1, 1, 3], [-1, -3, -2, 19], [0, -1, 1, 3**19], 0),
        ("shift_left", [1, 1], [32, -1], [0, 0], 0),
        ("shift_right", [-8, 8], [40, -1], [-1, 0], 0),
    ],
)
def test_integers_are_exact_and_defined_at_the_edges(name, x, y, wanted, overflows):
    operands = list(np.array([x, y], np.int32))
    got, count = run_call(
        elementwise.elementwise(name, DType.I32), operands, [(np.int32, len(x))], size=len(x)
    )
    assert (got.tolist(), count) == (wanted, overflows)


def test_a_cast_to_integers_cuts_towards_zero_and_saturates():
    x = np.array([-1.9, 2.9, np.nan, 1e10], np.float32)
    got, clipped = run_call(elementwise.conversion(DType.F32, DType.I32), [x], [(np.int32, 4)], size=4)
    assert (got.tolist(), clipped) == ([-1, 2, 0, 2**31 - 1], 1)


def test_a_mask_stays_at_the_least_f16_without_being_counted():
    x, y = np.array([[-65504, -60000], [-100, -60000]], np.float16)
    got, clipped = run_call(KERNELS["add"], [x, y], [(x.dtype, 2)], size=2)
    assert (got.tolist(), clipped) == ([-65504, -65504], 1)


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
    got, _ = run_call(
        KERNELS["sum_partials"], [partials[:8], partials[8:]], [(np.float16, 8)], size=8, partials=4
    )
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
