"""Adding at positions from every front end, on the simulated chip, against the framework."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from onnx_models import by_onnx_runtime, model_of
from support import assert_close, normal
from torch.nn import functional as f
from torch_models import Function, seeded

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.graph import ops

X, SOURCE = seeded(6, 4), seeded(9, 4)
INDEX = torch.tensor([0, 5, 5, 2, 0, 5, 3, 3, 5])  # it repeats places, and misses 1 and 4
EACH = torch.randint(6, (9, 4), generator=torch.Generator().manual_seed(0))
OFFSETS = torch.tensor([0, 2, 2, 7, 9])  # the second bag is empty, and so is the last
REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def whole(x):
    return (3 * x).long()


def rows(index):
    return index[:, None].expand(-1, 4)


def in_place(x, i, s):
    y = x.clone()
    y[1:].index_add_(0, i % 5, s)
    y.scatter_add_(0, rows(i), s)
    y.scatter_reduce_(0, rows(i), s, "amax")
    y.index_put_((i,), s, accumulate=True)
    return y


PYTORCH = {
    "index_add": lambda x, i, s, e, o: (
        x.index_add(0, i, s),
        x.t().index_add(-1, i.int(), s.t(), alpha=-2),
        whole(x).index_add(0, i, whole(s)),
        (x > 0).index_add(0, i, s > 1),
        x.half().index_add(0, i, s.half()).float().mul(0.1).round(),
        (100 * x).to(torch.int8).index_add(0, i, s.mul(40).to(torch.int8)),
        x[0, 0].index_add(0, i[0], s[0, 0]),
        x.index_add(0, INDEX, s),
        x.index_add(0, i[:0], s[:0]),
    ),
    "index_reduce": lambda x, i, s, e, o: [
        x.index_reduce(0, i, s, name, include_self=own) for name in REDUCTIONS[1:] for own in (True, False)
    ],
    "scatter_add": lambda x, i, s, e, o: (
        x.scatter_add(0, e, s),
        x.scatter_add(1, e[:5, :3] % 4, s),
        x.scatter_add(0, rows(i), s),
        x.scatter_add(0, rows(i)[:, :3], s),
        x.view(2, 3, 4).scatter_add(1, (e[:2] % 3)[..., None].expand(-1, -1, 4), s[:8].view(2, 4, 4)),
        x.scatter_add(1, (i[:6, None] % 4).expand(-1, 4), s),
        x.scatter(0, e, 2.0, reduce="add"),
        x.scatter(0, e, 2.0, reduce="multiply"),
    ),
    "scatter_reduce": lambda x, i, s, e, o: [
        x.scatter_reduce(0, e if own else rows(i), s, name, include_self=own)
        for name in REDUCTIONS
        for own in (True, False)
    ],
    "scatter_reduce of integers": lambda x, i, s, e, o: [
        whole(x).scatter_reduce(0, rows(i) if own else e, whole(s), name, include_self=own)
        for name in REDUCTIONS
        for own in (True, False)
    ],
    "from a uniform table": lambda x, i, s, e, o: [
        torch.full_like(x, first).scatter_reduce(0, rows(i), s, name, include_self=False)
        for name in REDUCTIONS
        for first in (0, 1)
    ],
    "index_put": lambda x, i, s, e, o: (
        x.index_put((i - 6,), s, accumulate=True),
        x.index_put((i[:, None], e % 4), s, accumulate=True),
        x.index_put((i,), torch.tensor(1.5), accumulate=True),
        x.index_put((x > 0,), torch.tensor(1.5), accumulate=True),
        x.put(e - 3, s, accumulate=True),
        x.put(i[:2], s[0, :2]),
        in_place(x, i, s),
    ),
    "embedding_bag": lambda x, i, s, e, o: (
        [
            bags
            for mode in ("sum", "mean", "max")
            for bags in (
                f.embedding_bag(i, x, o, mode=mode),
                f.embedding_bag(i, x, o, mode=mode, include_last_offset=True, padding_idx=-1),
                f.embedding_bag(e, x, mode=mode, padding_idx=0),
            )
        ]
        + [f.embedding_bag(i, x, o, mode="sum", per_sample_weights=s[:, 0], padding_idx=2)]
    ),
    "segments": lambda x, i, s, e, o: (
        *(torch.segment_reduce(s, name, offsets=o) for name in ("sum", "prod", "mean", "max", "min")),
        torch.segment_reduce(s[:, 0], "mean", lengths=o.diff(), initial=2),
        torch.segment_reduce(s, "max", lengths=o.diff(), initial=0),
        x[:4].repeat_interleave(o.diff(), 0, output_size=9),
        torch.repeat_interleave(o.diff(), output_size=9),
        x.repeat_interleave(2),
        x.repeat_interleave(3, -1),
    ),
    "counts": lambda x, i, s, e, o: (
        torch.bincount(i, minlength=7),
        i.bincount(s[:, 0], 6)[:, None] * x,
        s.histc(5, -1, 1),
        s.histc(7),
        (s * 0).histc(4),
        e.float().histc(6, 0, 5),
    ),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", PYTORCH)
def test_pytorch(name):
    model, inputs = Function(PYTORCH[name]), (X, INDEX, SOURCE, EACH, OFFSETS)
    program = tw.compile(model, inputs, tiles=4, effort=0)
    torch.testing.assert_close(program(*inputs), model(*inputs), equal_nan=True)


def test_many_bags_are_found_by_a_running_sum():
    rng = np.random.default_rng(0)
    offsets = torch.tensor(np.sort(np.append(rng.integers(701, size=299), 0)))
    inputs = torch.tensor(rng.integers(6, size=700)), X, offsets
    program = tw.compile(Function(f.embedding_bag), inputs, tiles=8, effort=0)
    torch.testing.assert_close(program(*inputs), f.embedding_bag(*inputs))


@pytest.mark.parametrize(
    "spread", [rows, lambda i: i.view(-1, 1).repeat(1, 4), lambda i: rows(INDEX).clone()]
)
def test_a_position_that_is_broadcast_over_a_row_adds_the_row_whole(spread):
    model = import_model(Function(lambda x, i, s: x.scatter_add(0, spread(i), s)), (X, INDEX, SOURCE))
    (node,) = (node for node in model.graph.nodes if isinstance(node.op, ops.Scatter))
    assert node.operands[2].shape == (9, 4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i, s: x.index_add(0, i, s),
        lambda x, i, s: x.scatter_reduce(0, rows(i), s, "mean"),
        lambda x, i, s: torch.bincount(i, minlength=6),
    ],
)
@pytest.mark.parametrize("stray", [-1, 6])
def test_a_position_that_pytorch_would_not_take_gives_a_warning(function, stray):
    program = tw.compile(Function(function), (X, INDEX, SOURCE), tiles=4, effort=0)
    with pytest.warns(tw.SaturationWarning, match=f"position {stray} of an axis of size 6"):
        program(X, INDEX.masked_fill(INDEX == 2, stray), SOURCE)


def bags(offsets):
    return f.embedding_bag(INDEX, X, offsets)


def segments(lengths, **options):
    return torch.segment_reduce(SOURCE, "sum", lengths=lengths, **options)


def repeated(counts):
    return X[:3].repeat_interleave(counts, 0, output_size=9)


@pytest.mark.parametrize(
    ("function", "valid", "invalid"),
    [
        (bags, [0, 9, 9], [[1, 2, 3], [-1, 2, 3], [0, 5, 3], [0, 2, 10]]),
        (segments, [0, 9, 0], [[3, 3, 2], [3, 3, 4], [5, -1, 5]]),
        (lambda lengths: segments(lengths, unsafe=True), [3, 3, 2], [[3, 3, 4]]),
        (lambda offsets: torch.segment_reduce(SOURCE, "sum", offsets=offsets), [1, 4, 8], [[0, 9, 4]]),
        (repeated, [4, 0, 5], [[3, 3, 2], [3, 3, 4], [5, -1, 5]]),
        (repeated, [3], [[2]]),
    ],
)
def test_offsets_and_lengths_that_do_not_fit_their_items_give_a_warning(function, valid, invalid):
    valid = torch.tensor(valid)
    program = tw.compile(Function(function), (valid,), tiles=4, effort=0)
    torch.testing.assert_close(program(valid), function(valid))
    for bounds in invalid:
        with pytest.warns(tw.SaturationWarning, match="invalid_offsets_or_lengths"):
            program(torch.tensor(bounds))


def test_constant_offsets_that_decrease_are_refused():
    with pytest.raises(tw.UnsupportedError, match="offsets or lengths do not fit its 9 items"):
        tw.compile(Function(lambda x: f.embedding_bag(INDEX, x, torch.tensor([0, 5, 3]))), (X,))


def test_bincount_needs_a_length():
    with pytest.raises(tw.UnsupportedError, match="minlength"):
        tw.compile(Function(torch.bincount), (INDEX,))


def test_a_start_that_is_beyond_f16_is_not_clipped_unseen():
    model = Function(lambda i, s: torch.full((6, 4), -1e9).scatter_reduce(0, rows(i), s, "amax"))
    program = tw.compile(model, (INDEX, SOURCE), "f16", tiles=4, effort=0)
    with pytest.warns(tw.SaturationWarning):
        program(INDEX, SOURCE)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_onnx(reduction):
    model = model_of(
        f"""net (float[6, 4] x, int64[9, 4] each, int64[9, 1] at, float[9, 4] s)
        => (float[6, 4] a, float[6, 4] b) {{
            a = ScatterElements<reduction = "{reduction}">(x, each, s)
            b = ScatterND<reduction = "{reduction}">(x, at, s)
        }}""",
        opset=18,
    )
    inputs = {"x": X, "each": EACH - 3, "at": INDEX[:, None] - 2, "s": SOURCE}
    inputs = {name: x.numpy() for name, x in inputs.items()}
    got = tw.compile(model, tiles=4, effort=0).run(**inputs).outputs
    np.testing.assert_allclose(got, by_onnx_runtime(model, **inputs), rtol=1e-5)


def windows(operation, x, starts, updates):
    """Windows of 2 × 3 that overlap, of which some do not fit."""
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    return operation(x, starts, updates, numbers, mode="drop")


JAX = {
    "rows": lambda x, i, s: [
        getattr(x.at[i], name)(s) for name in ("add", "subtract", "multiply", "max", "min", "set")
    ],
    "elements and columns": lambda x, i, s: (
        x.at[i, i % 4].add(s[:, 0]),
        x.at[1:4, i % 4].add(s.T[:3]),
        x.at[i.reshape(3, 3), :2].max(0.5),
        x.at[i].add(s, mode="clip"),
        (x > 0).at[i].max(s > 1),
        (3 * x).astype(jnp.int32).at[i].min((3 * s).astype(jnp.int32)),
    ),
    "segments": lambda x, i, s: (
        jax.ops.segment_sum(s, i, 5),
        jax.ops.segment_max(s, i, 7),
        jax.ops.segment_sum(s, i, 6, bucket_size=4),
        jnp.bincount(i, length=5),
        jnp.repeat(x[:, 0], jnp.abs(i[:6]), total_repeat_length=20),
        jnp.nonzero(i > 2, size=6),
    ),
    "windows": lambda x, i, s: [
        windows(operation, x, jnp.stack([i[:6], i[3:] % 3], 1), s.reshape(6, 2, 3))
        for operation in (lax.scatter_add, lax.scatter_min, lax.scatter)
    ],
    "a batch": lambda x, i, s: (
        jax.vmap(lambda row, at, items: row.at[at].add(items))(x[:3], i.reshape(3, 3), s[:3, :3]),
        jax.vmap(lambda row, at: row.at[at].set(7.0))(x, i[:6]),
    ),
    "any function": lambda x, i, s: x.at[i].apply(lambda y: jnp.tanh(y) + 1),
    "a gradient": lambda x, i, s: jax.grad(lambda x: (x[i % 6] * s).sum())(x),
}


@pytest.mark.parametrize("name", JAX)
def test_jax_drops_what_is_outside_without_a_warning(name):
    inputs = jnp.array(normal(6, 4)), jnp.array([0, 5, 5, 2, -9, 1, 3, 6, -1]), jnp.array(normal(9, 4))
    got = tw.compile(JAX[name], inputs, tiles=4, effort=0)(*inputs)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(JAX[name](*inputs)), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-6)


def test_fp8_is_calibrated_through_a_scatter():
    weights = seeded(4, 32), seeded(32, 32)

    def layer(s, i):
        messages = s @ weights[0]
        peaks = torch.zeros(6, 32).scatter_reduce(0, i[:, None].expand(-1, 32), messages, "amax")
        return peaks.index_add(0, i, messages) @ weights[1]

    program = tw.compile(Function(layer), (SOURCE, INDEX), "fp8", tiles=4, calibration=[(SOURCE, INDEX)])
    assert_close(program(SOURCE, INDEX), layer(SOURCE, INDEX), "fp8")
