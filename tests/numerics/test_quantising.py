"""Rounding weights to packed formats, and recovering the packing that they were expanded from."""

import ml_dtypes
import numpy as np
import pytest

from tilewright.numerics.packing import Packing, expand, packing_for
from tilewright.numerics.quantising import quantise, recover


def expanded(packed, width):
    return expand(packed.packing.kind, *packed.arrays)[..., :width]


def weights(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.05, shape).astype(np.float32)


def by_a_tool(matrix, bits, group, symmetric):
    """Rounded as quantisers do it, with F32 scales and whole zero points."""
    groups = matrix.reshape(-1, group)
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    if symmetric:
        scales = np.maximum(-low, high) / (2 ** (bits - 1) - 1)
        return (np.rint(groups / scales) * scales).reshape(matrix.shape)
    scales = (high - low) / (2**bits - 1)
    zeros = np.rint(-low / scales)
    return (((np.rint(groups / scales) + zeros).clip(0, 2**bits - 1) - zeros) * scales).reshape(matrix.shape)


def test_codes_fill_a_word_from_its_lowest_bits():
    words, scales = np.array([[0x76543210, -1]], np.int32), np.array([[0.5]], np.float16)
    assert expand("int4", words, scales).tolist() == [[(x - 8) / 2 for x in [*range(8), *[15] * 8]]]
    assert expand("int8", words, scales, scales)[0, :2].tolist() == [(0x10 - 127) / 2, (0x32 - 127) / 2]


@pytest.mark.parametrize(("weight_format", "steps"), [("int8", 128), ("int4", 8)])
def test_rounding_moves_no_weight_by_more_than_a_step(weight_format, steps):
    matrix = weights(0, 2, 9, 100)
    matrix[0, 0] = 0
    packed = quantise(matrix, packing_for(weight_format, 100))
    errors = expanded(packed, 100) - matrix
    assert (np.abs(errors) <= 1.1 * np.abs(matrix).max(-1, keepdims=True) / steps).all()
    assert packed.error == pytest.approx(np.linalg.norm(errors) / np.linalg.norm(matrix), rel=1e-3)


@pytest.mark.parametrize("held_in", [np.float32, np.float16])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(("bits", "group"), [(8, 256 * 40), (8, 256), (8, 64), (4, 256), (4, 128), (4, 16)])
def test_a_quantisers_packing_is_recovered_after_its_rows_are_scaled(bits, group, symmetric, held_in):
    matrix = by_a_tool(weights(1, 40, 256), bits, group, symmetric).astype(held_in) * (1 + weights(2, 40, 1))
    packed = recover(matrix)
    assert packed.packing.row_bytes(256) <= Packing(f"int{bits}", min(group, 256), not symmetric).row_bytes(
        256
    )
    np.testing.assert_allclose(expanded(packed, 256), matrix, atol=2**-9 * np.abs(matrix).max())
    assert packed.error < 1e-3


@pytest.mark.parametrize("group", [256 * 40, 256, 128])
def test_fp8_weights_with_scales_are_recovered(group):
    groups = weights(3, 40, 256).reshape(-1, group)
    scales = np.abs(groups).max(1, keepdims=True) / 448
    matrix = ((groups / scales).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * scales).reshape(40, 256)
    packed = recover(matrix)
    assert packed.packing == Packing("fp8", 128 if group == 128 else 0)
    assert packed.error < 1e-3


@pytest.mark.parametrize(("least", "most"), [(-128, 127), (0, 255), (-255, 0), (-100, 155), (-3, 3)])
def test_whole_numbers_are_recovered_exactly(least, most):
    matrix = np.random.default_rng(4).integers(least, most + 1, (30, 70)).astype(np.float32)
    assert np.array_equal(expanded(recover(matrix, exactly=True), 70), matrix)


def test_weights_that_lie_on_no_grid_are_not_packed():
    assert recover(weights(5, 40, 256)) is None
    nearly = by_a_tool(weights(5, 40, 256), 4, 32, symmetric=True)
    nearly[37] = weights(6, 256)
    assert recover(nearly) is None
