import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tilewright.numerics import DType, decode, encode, fp8_scale


def neighbours(values):
    """The values, the ties between them, and the numbers on either side of each tie."""
    values = np.unique(values[np.isfinite(values)])
    ties = (values[1:] + values[:-1]) / 2
    return np.concatenate(
        [values, ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf))]
    )


@pytest.mark.parametrize(
    ("dtype", "truth"), [(DType.FP8, ml_dtypes.float8_e4m3fnuz), (DType.F16, np.float16)]
)
def test_every_code_and_every_tie_agrees_with_an_outside_library(dtype, truth):
    codes = np.arange(256**dtype.bytes).astype(f"u{dtype.bytes}")
    values = codes.view(truth).astype(np.float32)
    np.testing.assert_array_equal(decode(codes, dtype), values)
    probes = neighbours(values)
    got, clipped = encode(probes, dtype)
    np.testing.assert_array_equal(got.view(codes.dtype), probes.astype(truth).view(codes.dtype))
    assert clipped == 0


def test_fp8_saturates_and_has_one_zero_and_no_infinity():
    codes, clipped = encode(np.array([-3 / 2048, -1 / 2048, 1000, -1e30, np.inf, np.nan, 247]), DType.FP8)
    assert codes.tolist() == [0x82, 0x00, 0x7F, 0xFF, 0x80, 0x80, 0x7F]
    assert clipped == 2


def test_f16_saturates_but_keeps_infinity():
    values, clipped = encode(np.array([65519, 65520, -1e30, np.inf, np.nan]), DType.F16)
    np.testing.assert_array_equal(values, [65504, 65504, -65504, np.inf, np.nan])
    assert clipped == 2


@pytest.mark.parametrize(
    ("largest", "scale"), [(240, 0), (241, 1), (0.1, -11), (0, 0), (1e-30, -31), (1e30, 31)]
)
def test_a_scale_is_the_smallest_that_holds_the_finite_values(largest, scale):
    assert fp8_scale(np.array([0, -largest, np.inf], np.float32)) == scale


@pytest.mark.skipif(os.environ.get("NUMBA_CPU_NAME") == "generic", reason="this is the inner run")
def test_a_cpu_without_half_precision_gives_the_same_bits(request):
    products = request.config.rootpath / "tests/kernels/test_matmul.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, products]
    run = subprocess.run(
        command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
