"""Elementwise and row-wise kernels in assembly: their accuracy, their edge values and their speed.

`test_assembled.py` holds each to its own meaning on ordinary values. Here the truth is NumPy's, in F64.
"""

import itertools

import numpy as np
import pytest
from emulated_calls import PLACEMENTS, check_call, check_sample
from kernel_samples import Sample, poisoned_memory

import tilewright as tw
from tilewright.kernels import KERNELS, LIBRARIES, kernel_named
from tilewright.kernels.elementwise import Stage, conversion, elementwise, immediates
from tilewright.kernels.elementwise_asm import FUNCTIONS
from tilewright.kernels.emulation import emulate
from tilewright.kernels.fused import fused
from tilewright.kernels.integers_asm import KERNELS as ON_INTEGERS
from tilewright.numerics import F16_MAX, DType, decode

ASSEMBLY = LIBRARIES["assembly"]
EVERY_F16 = np.arange(2**16, dtype=np.uint16).view(np.float16)


def sample_of(kernel, operands, **sizes):
    """One call, with its operands end to end and a gap for what is fetched ahead."""
    calls = kernel.table(np.zeros(1, int), **sizes)
    lengths = [-(-int(x.bytes(kernel.sizes(calls)).item()) // 8) * 8 + 96 for x in kernel.operands]
    addresses = (0x60000 + np.cumsum([0, *lengths[:-1]])).tolist()
    calls["address"][0, : len(addresses)] = addresses
    data = [np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in operands]
    return Sample(calls, dict(zip(addresses, data, strict=False)))


def results(kernel, sample, memory):
    found = []
    for operand, address in zip(kernel.operands, sample.calls["address"][0], strict=False):
        if operand.writes:
            stored = memory[address:][: operand.bytes(kernel.sizes(sample.calls)).item()]
            found.append(decode(stored.view(operand.dtype.numpy), operand.dtype))
    return found


def emulated(name, *operands, **sizes):
    """The results of the code, which must be those of `run` too, and the count of clipped values."""
    kernel = kernel_named(name)
    sample = sample_of(kernel, operands, **sizes)
    memory = poisoned_memory(kernel, sample, [0xFF, 0x7B])
    got = results(kernel, sample, emulate(kernel, sample.calls, memory).memory)
    with np.errstate(all="ignore"):
        clipped = kernel.run(memory[None], sample.calls)
    for own, simulated in zip(got, results(kernel, sample, memory), strict=True):
        np.testing.assert_allclose(own, simulated, rtol=kernel.tolerance, atol=kernel.tolerance)
    return *got, clipped


def left_order(rows, panel=16):
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % panel)])
    return padded.reshape(len(rows), -1, panel).swapaxes(0, 1)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("gelu", {"size": 2208}),
        ("softmax", {"rows": 6, "columns": 768, "scalar": 0.125}),
        ("layer_norm", {"rows": 1, "columns": 1152}),
    ],
)
def test_the_code_is_at_least_30_percent_faster_than_the_published_kernel(name, sizes):
    published = KERNELS[name]
    price = published.cycles(published.table(np.zeros(1, int), **sizes))[0]
    assert check_call(ASSEMBLY.select(published), 0, **sizes).cycles <= 0.7 * price


@pytest.mark.parametrize(
    "name", [x for x in KERNELS if x.startswith("asm_") and ("norm" in x or "soft" in x)]
)
def test_every_way_of_dividing_rows_keeps_to_the_meaning_and_the_price(name):
    shapes = itertools.product((1, 5, 6, 8, 17), (1, 4, 50, 96, 301, 580))
    for seed, (rows, columns) in enumerate(shapes):
        check_call(KERNELS[name], seed, PLACEMENTS[seed % len(PLACEMENTS)], rows=rows, columns=columns)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("asm_elementwise_relu_f16", {"size": 110_003}),
        ("asm_gelu", {"size": 110_001}),
        ("asm_bias_gelu_fp8", {"rows": 9_000, "columns": 12}),
        ("asm_softmax", {"rows": 1, "columns": 70_000}),
        ("asm_layer_norm", {"rows": 2, "columns": 20_000}),
        ("asm_layer_norm", {"rows": 17_000, "columns": 4}),
        ("asm_layer_norm_moments", {"rows": 1, "columns": 70_000}),
        ("asm_rms_norm_moments", {"rows": 3, "columns": 16_388}),
        ("asm_reduce_max_f16", {"rows": 3, "columns": 20_001}),
    ],
)
def test_calls_may_be_longer_than_one_loop_can_count(name, sizes):
    kernel, rng = KERNELS[name], np.random.default_rng(0)
    lengths = {key: np.array([value]) for key, value in sizes.items()}
    operands = [rng.standard_normal(x.bytes(lengths).item() // 2) for x in kernel.operands if not x.writes]
    check_sample(kernel, sample_of(kernel, [x.astype(np.float16) for x in operands], **sizes, scalar=1))


def test_chains_of_functions_have_assembly_and_are_found_again_by_name():
    rng, checked = np.random.default_rng(0), 0
    while checked < 40:
        dtype, stages = [DType.F16, DType.F32][rng.integers(2)], []
        for name in rng.choice([*FUNCTIONS, "cast", "add", "div"], rng.integers(2, 5)):
            if name == "cast":
                kernel = conversion(dtype, DType.F32 if dtype is DType.F16 else DType.F16)
            else:
                kernel = elementwise(str(name), dtype, rng.choice([None, *immediates(name)]))
            stages.append(Stage(kernel, int(rng.integers(len(kernel.types))) if stages else None))
            dtype = kernel.result
        published = fused(tuple(stages))
        if published is None or "exp_f16@" in published.name:  # the exp of zeros beats its price
            continue
        kernel = ASSEMBLY.select(published)
        assert kernel.name == "asm_" + published.name
        assert kernel_named(kernel.name) is kernel
        check_call(kernel, checked, PLACEMENTS[checked % len(PLACEMENTS)])
        checked += 1


def test_a_chain_with_a_stage_that_has_no_assembly_stays_published():
    chain = kernel_named("elementwise_erf_f16+add@0")
    assert ASSEMBLY.select(chain) is chain
    with pytest.raises(ValueError, match="no kernel named"):
        kernel_named("asm_" + chain.name)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_agree_with_their_meaning_on_every_f16(name):
    kernel = ASSEMBLY.select(elementwise(name, DType.F16))
    others = [np.random.default_rng(0).permutation(EVERY_F16)] * (len(kernel.types) - 1)
    emulated(kernel.name, EVERY_F16, *others, size=2**16)


def test_gelu_is_within_two_thousandths_and_never_overflows():
    got, clipped = emulated("asm_gelu", EVERY_F16, size=2**16)
    x = EVERY_F16[np.isfinite(EVERY_F16)].astype(np.float64)
    exact = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    assert np.abs(got[np.isfinite(EVERY_F16)] - exact).max() < 0.0021
    assert clipped == 0


@pytest.mark.parametrize("scale", [-31, -3, 0, 9, 31])
def test_gelu_to_fp8_takes_every_scale_and_counts_what_it_clips(scale):
    sizes = {"rows": 2**14, "columns": 4, "scalar": 2.0**-scale}
    _, clipped = emulated("asm_bias_gelu_fp8", EVERY_F16, np.zeros(4, np.float16), **sizes)
    assert clipped > 0


@pytest.mark.parametrize("scale", [1, 72**-0.5, 2**-11, 50])
def test_softmax_takes_masks_infinities_and_nans(scale):
    x = (8 * np.random.default_rng(0).standard_normal((8, 729))).astype(np.float16)
    x[0, 100:] = x[1] = -F16_MAX
    x[2, ::2] = -np.inf
    x[3] = -np.abs(x[3]) - 100  # all below the padding's zero
    x[4, 728], x[4, 0] = F16_MAX, -F16_MAX
    x[7, 5] = np.nan
    terms, sums, _ = emulated("asm_softmax", left_order(x), rows=8, columns=729, scalar=scale)
    exact = np.exp(scale * (x[:7].astype(np.float64) - x[:7].max(axis=1, keepdims=True)))
    np.testing.assert_allclose(terms.reshape(-1, 8, 16)[:, :7], left_order(exact), atol=1e-3)
    np.testing.assert_allclose(sums[:7], exact.sum(axis=1), rtol=1e-3)
    assert np.isnan(sums[7])


@pytest.mark.parametrize("scale", [0, -0.3, 1e-30, 1e-5, 0.1, 1, 7e4, -1e20])
def test_any_scale_of_a_softmax_splits_into_an_exact_factor_and_one_that_the_code_takes(scale):
    kernel = KERNELS["asm_softmax"]
    factor, rest = kernel.split_scale(scale)
    assert float(np.float16(factor)) == factor
    assert not any(x.any() for _, x in kernel.breaches(kernel.table(np.zeros(1, int), scalar=rest)))
    assert factor * rest == pytest.approx(np.clip(scale, -(2**30), 2**30), abs=1e-10)


def awkward_rows(columns):
    """With outliers, with a large mean, with very large and very small values, and constant."""
    x = np.random.default_rng(0).standard_normal((7, columns))
    x[0, [0, 77]] = 700, -450
    x[1] = 1000 + x[1]
    x[2] *= 8000
    x[3] *= 1e-3
    x[4:] = np.array([0, 1001, -0.3])[:, None]
    return x.astype(np.float16)


def exact_norm(x, centred, epsilon):
    x = x.astype(np.float64)
    x -= x.mean(axis=1, keepdims=True) * centred
    return x / np.sqrt(np.square(x).mean(axis=1, keepdims=True) + epsilon)


@pytest.mark.parametrize("epsilon", [1e-6, 1e-12])
@pytest.mark.parametrize("columns", [1152, 1151])
@pytest.mark.parametrize("kind", ["layer", "rms"])
def test_norms_are_accurate_on_awkward_rows(kind, columns, epsilon):
    x, ones = awkward_rows(columns), np.ones(columns, np.float16)
    got, clipped = emulated(f"asm_{kind}_norm", x, ones, 0 * ones, rows=7, columns=columns, scalar=epsilon)
    np.testing.assert_allclose(got, exact_norm(x, kind == "layer", epsilon).ravel(), rtol=1e-3, atol=3e-4)
    assert clipped == 0


def test_a_norm_in_parts_is_as_accurate():
    x, ones = awkward_rows(1152), np.ones(384, np.float16)
    parts = np.split(x, 3, axis=1)
    moments = np.stack([emulated("asm_layer_norm_moments", part, rows=7, columns=384)[0] for part in parts])
    sizes = {"rows": 7, "columns": 384, "partials": 3, "scalar": 1e-6}
    got, _ = emulated("asm_layer_norm_apply", parts[0], moments, ones, 0 * ones, **sizes)
    np.testing.assert_allclose(got, exact_norm(x, True, 1e-6)[:, :384].ravel(), rtol=1e-3, atol=3e-4)


@pytest.mark.parametrize("row", [[F16_MAX, -F16_MAX, -F16_MAX, -F16_MAX], [0, 0, 0, 2.0**-20]])
def test_a_norm_counts_the_rows_that_f16_cannot_hold_as_clipped(row):
    x, ones = np.array(row, np.float16), np.ones(4, np.float16)
    assert emulated("asm_layer_norm", x, ones, ones, rows=1, columns=4, scalar=1e-12)[-1] > 0


def test_arithmetic_never_touches_the_bytes_after_a_ragged_operand():
    kernel = KERNELS["asm_add"]
    for size in range(1, 9):
        sample = sample_of(kernel, [np.ones(size, np.float16)] * 2, size=size)
        assert (
            emulate(kernel, sample.calls, poisoned_memory(kernel, sample, [0xFF, 0x7B])).tile.overflows == 0
        )


EDGES = {
    DType.I32: [0, 1, -1, 2, 31, 32, 33, -32, 70_000, 2**24 + 1, 2**31 - 1, -(2**31)],
    DType.BOOL: [False, True],
    DType.F16: [0, -0.0, 1, -1, 0.5, -2.7, 6e-8, F16_MAX, np.inf, -np.inf, np.nan],
    DType.F32: [0, -0.0, 1, -1, 0.5, -2.7, 1e-40, 2**31, -3e9, np.inf, -np.inf, np.nan],
}


def test_functions_of_integers_and_booleans_agree_with_their_meaning_on_edge_values():
    for kernel in ON_INTEGERS:
        operands = np.meshgrid(*(np.array(EDGES[dtype], dtype.numpy) for dtype in kernel.types))
        emulated(kernel.name, *operands, size=operands[0].size, scalar=-1)


@pytest.mark.parametrize("columns", [1, 3, 4, 9, 14])
def test_any_and_all_see_every_column_of_a_row(columns):
    rows = np.concatenate([np.eye(columns, dtype=bool), np.zeros((3, columns), bool)])
    sizes = {"rows": len(rows), "columns": columns}
    np.testing.assert_array_equal(emulated("asm_reduce_max_bool", rows, **sizes)[0], rows.any(axis=1))
    np.testing.assert_array_equal(emulated("asm_reduce_min_bool", ~rows, **sizes)[0], ~rows.any(axis=1))


def test_an_f32_norm_of_a_constant_row_is_its_bias():
    x, ones = np.full((2, 77), 1234.567, np.float32), np.ones(77, np.float32)
    got, _ = emulated("asm_layer_norm_f32", x, ones, ones, rows=2, columns=77, scalar=1e-12)
    np.testing.assert_array_equal(got, 1)


@pytest.mark.parametrize("precision", ["model", "f16"])
@pytest.mark.parametrize("scale", [0.3, -0.3, 1e-5])
def test_a_masked_softmax_and_a_norm_compile_wholly_to_assembly(precision, scale):
    g = tw.Graph()
    x, limits = g.input("x", (9, 21)), g.input("limits", (9, 1))
    kept = g.map("select", g.map("gt", g.map("abs", x), limits), g.norm(x), -2.0)
    g.output(g.softmax(kept, scale=scale))
    program = tw.compile(g, tiles=3, precision=precision, kernels="assembly")
    inputs = np.random.default_rng(0).integers(-9, 9, (9, 21)).astype(np.float32), np.full((9, 1), 2.5)
    result = program.run(*inputs, emulate=True)
    np.testing.assert_allclose(result.outputs[0], g.evaluate(*inputs)[0], rtol=0.01)
    assert result.emulated_max_abs_difference < 1e-3
