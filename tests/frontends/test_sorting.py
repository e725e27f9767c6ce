"""Sorts and top-k in each front end, against the framework itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from onnx_models import by_onnx_runtime, model_of
from torch_models import Function

import tilewright as tw
from tilewright.kernels.sorting import SORT, Ordering
from tilewright.numerics import DType


def with_ties(*shape, special=True):
    """Values that F16 holds, many of them equal."""
    rng = np.random.default_rng(shape)
    x = rng.integers(-40, 40, shape).astype(np.float32) / 4
    if special:
        x.flat[rng.choice(x.size, 6, replace=False)] = [np.nan, np.nan, np.inf, -np.inf, -0.0, 0.0]
    return x


def assert_same(got, wanted):
    for mine, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_array_equal(np.asarray(mine), np.asarray(theirs))


@pytest.mark.parametrize("precision", ["model", "f16"])
@pytest.mark.parametrize("shape", [(7, 3), (2, 1100)])
def test_pytorch_sorts_stably_along_any_axis(shape, precision):
    def sorts(x, n):
        return (
            *x.sort(stable=True),
            *x.sort(dim=1, descending=True, stable=True),
            x.argsort(dim=0, stable=True),
            *n.sort(descending=True, stable=True),
            *(n > 0).sort(dim=0, stable=True),
        )

    inputs = torch.tensor(with_ties(*shape)), torch.tensor(4 * with_ties(*shape, special=False)).long()
    assert_same(tw.compile(Function(sorts), inputs, precision, tiles=16)(*inputs), sorts(*inputs))


@pytest.mark.parametrize(("length", "k"), [(5, 5), (9, 0), (33, 1), (3000, 7), (700, 200)])
def test_pytorch_top_k(length, k):
    def best(x):
        return *x.topk(k), *x.T.topk(k, 0, largest=False)

    x = torch.randperm(2 * length, generator=torch.manual_seed(0)).reshape(2, length) - 50.0
    assert_same(tw.compile(Function(best), (x,), tiles=16)(x), best(x))


@pytest.mark.parametrize("length", [6, 70])
def test_jax_sorts_and_top_k(length):
    def sorts(x, n):
        return (
            jnp.sort(x, axis=0),
            jnp.argsort(x),
            jnp.argsort(x, descending=True),
            jax.lax.sort_key_val(n, x),
            jax.lax.top_k(x, 5),
            jax.lax.top_k(jnp.full_like(x, -jnp.inf) + 0 * n, 3),
            jax.lax.top_k(n, 2),
        )

    inputs = with_ties(3, length), (4 * with_ties(3, length, special=False)).astype(np.int32).view(np.uint32)
    assert_same(tw.compile(sorts, inputs, tiles=8)(*inputs), sorts(*inputs))


@pytest.mark.parametrize("largest", [0, 1])
def test_onnx_top_k_takes_the_first_of_equals(largest):
    model = model_of(
        f"""g (float[50, 2] x) => (float[4, 2] y, int64[4, 2] at) {{
            y, at = TopK <axis = 0, largest = {largest}> (x, k)
        }}""",
        k=np.int64([4]),
    )
    x = with_ties(50, 2, special=False)
    assert_same(tw.compile(model, tiles=4).run(x).outputs, by_onnx_runtime(model, x=x))


def test_a_sort_costs_its_stages_in_one_call():
    """Three rows of four have one pair for each worker, at distances 1, 2 and 1."""
    price = SORT[DType.F32, Ordering(0), False].price(np.array([3]), np.array([4]))
    assert price.tolist() == [3 * (611 + 150 + 144) - 2 * 250]


@pytest.mark.parametrize(
    ("dtype", "precision"), [(np.float32, "model"), (np.float32, "f16"), (np.float16, "model")]
)
def test_padding_stays_behind_a_nan_of_any_payload(dtype, precision):
    """With every bit set, a NaN is the least number in the total order that top-k uses."""
    x = np.full((1, 33 * dtype().itemsize), 0xFF, np.uint8).view(dtype)
    x[0, 5] = 1
    _, positions = tw.compile(lambda x: jax.lax.top_k(x, 3), (x,), precision, tiles=4)(x)
    assert positions.tolist() == [[5, 0, 1]]


def test_pytorch_finds_places_among_sorted_boundaries():
    def places(x, counts, rows):
        return (
            torch.bucketize(x, torch.tensor([-1.0, 0.5, 0.5, 2.0])),
            torch.bucketize(x, torch.tensor([-1, 2]), right=True, out_int32=True),
            torch.bucketize(counts, torch.tensor([1.5, 3.0])),
            torch.searchsorted(rows, x, side="right"),
            torch.searchsorted(counts, counts + 1, sorter=counts.argsort()),
            torch.searchsorted(rows[0], 0.5),
        )

    x = torch.tensor([[0.5, -torch.inf, 2.0, torch.nan], [-1.0, 0.7, torch.inf, -1.5]])
    inputs = x, torch.tensor([3, 1, 2, 3, 7]), torch.tensor([[0.0, 0.5, 2.0], [-1.0, -1.0, 0.6]])
    torch.testing.assert_close(tw.compile(Function(places), inputs, tiles=4)(*inputs), places(*inputs))
