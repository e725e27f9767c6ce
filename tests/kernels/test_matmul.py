import ml_dtypes
import numpy as np
import pytest
from one_tile import run_call

from tilewright.kernels import KERNELS

FORMATS = {"fp8": (ml_dtypes.float8_e4m3fnuz, 32), "f16": (np.float16, 16), "f32": (np.float32, 8)}


def multiply(name, left, right, scale=1.0):
    """Through the kernel, with the operands in the chip's element orders."""
    (dtype, u), (rows, inner), columns = FORMATS[name], left.shape, right.shape[1]
    left = np.pad(left, [(0, 0), (0, -inner % u)]).reshape(rows, -1, u).transpose(1, 0, 2)
    right = np.pad(right, [(0, -inner % u), (0, -columns % 16)])
    right = right.reshape(-1, u, right.shape[1] // 16, 16).transpose(2, 0, 3, 1)
    result = np.float32 if name == "f32" else np.float16, rows * 16 * len(right)
    operands = [left.astype(dtype), right.astype(dtype)]
    output, clipped = run_call(
        KERNELS[f"matmul_{name}"], operands, [result], rows=rows, inner=inner, columns=columns, scalar=scale
    )
    return output.reshape(-1, rows, 16).transpose(1, 0, 2).reshape(rows, -1)[:, :columns], clipped


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 33, 17), (13, 100, 47), (6, 64, 32)])
def test_the_running_sum_is_rounded_to_f16_after_every_panel(name, shape):
    rows, inner, columns = shape
    rng, (dtype, u), scale = np.random.default_rng(0), FORMATS[name], 0.25 if name == "fp8" else 1
    # Whole numbers, whose sums are exact in F32 in any order and yet too long for F16.
    left, right = (
        rng.integers(-40, 40, size).astype(dtype).astype(np.float32)
        for size in [(rows, inner), (inner, columns)]
    )
    wanted = np.zeros((rows, columns), np.float32)
    for k in range(0, inner, u):
        wanted += scale * left[:, k : k + u] @ right[k : k + u]
        wanted = wanted if name == "f32" else wanted.astype(np.float16).astype(np.float32)
    got, clipped = multiply(name, left, right, scale)
    np.testing.assert_array_equal(got, wanted)
    assert clipped == 0


def test_a_sum_saturates_in_the_panel_where_it_overflows():
    right = np.repeat([[100.0], [-1.0]], 16, axis=0)
    got, clipped = multiply("f16", np.full((1, 32), 128.0), right)
    assert (got.item(), clipped) == (65504 - 16 * 128, 1)


def test_an_infinite_operand_stays_infinite():
    got, clipped = multiply("f16", np.array([[np.inf, 1], [1, 1]]), np.array([[2.0], [3.0]]))
    assert (got.ravel().tolist(), clipped) == ([np.inf, 5], 0)
