"""Each composite against PyTorch or NumPy, by the Graph's reference."""

import numpy as np
import pytest
import torch
from support import normal
from torch.nn import functional as f

import tilewright as tw
from tilewright.graph import composites as c

X, FILTERS, BIAS = normal(2, 4, 7, 6), normal(6, 2, 3, 2), normal(6)
POSITIONS = np.random.default_rng(0).integers(-4, 4, (2, 3, 5, 6))
T = torch.tensor


def evaluate(build, *arrays):
    g = tw.Graph()
    inputs = [g.input(f"x{i}", x.shape, c.dtype_for(x.dtype.name)) for i, x in enumerate(arrays)]
    g.output(build(g, *inputs))
    return g.evaluate(*arrays)[0]


def check(build, arrays, wanted):
    got = evaluate(build, *map(np.asarray, arrays))
    assert got.shape == tuple(wanted.shape)
    np.testing.assert_allclose(got, np.asarray(wanted), rtol=1e-4, atol=1e-5)


def test_convolution_strided_padded_dilated_and_grouped():
    wanted = f.conv2d(T(X), T(FILTERS), T(BIAS), (2, 1), (1, 2), (1, 2), 2)
    check(
        lambda g, *x: c.convolution(g, *x, (2, 1), [(1, 1), (2, 2)], (1, 2), (), 2),
        [X, FILTERS, BIAS],
        wanted,
    )
    wide = normal(5, 4, 2, 3)
    check(c.convolution, [X, wide], f.conv2d(T(X), T(wide)))


def test_transposed_convolution():
    filters = normal(4, 3, 3, 2)
    wanted = f.conv_transpose2d(T(X), T(filters), T(BIAS), (2, 3), (3, 0), (1, 2), 2, (1, 2))
    check(
        lambda g, *x: c.transposed_convolution(g, *x, (2, 3), [(3, 2), (0, -2)], (1, 2), 2),
        [X, filters, BIAS],
        wanted,
    )


@pytest.mark.parametrize(
    ("build", "wanted"),
    [
        (
            lambda g, x: c.reduce_window(g, "max", x, (3, 3), (2, 2), [(1, 1)] * 2),
            f.max_pool2d(T(X), 3, 2, 1),
        ),
        (lambda g, x: c.reduce_window(g, "sum", x, (9,)), np.zeros((2, 4, 7, 0))),
        (
            lambda g, x: c.average_pool(g, x, (3, 3), (2, 2), [(1, 1)] * 2),
            f.avg_pool2d(T(X), 3, 2, 1, count_include_pad=False),
        ),
        (
            lambda g, x: c.average_pool(g, x, (3, 3), (2, 2), [(1, 1), (1, 2)], counted=[(1, 1)] * 2),
            f.avg_pool2d(T(X), 3, 2, 1, ceil_mode=True),
        ),
        (lambda g, x: c.cumulative(g, "sum", x, 2), X.cumsum(2)),
        (lambda g, x: c.cumulative(g, "sum", x, -1, True, True), X[..., ::-1].cumsum(-1)[..., ::-1] - X),
        (lambda g, x: c.cumulative(g, "max", g.cast(x, "i32"), 1), np.maximum.accumulate(X.astype(int), 1)),
        (lambda g, x: c.fold(g, lambda a, b: [g.map("mul", a, b)], [x], [2, 0])[0], X.prod((0, 2))),
        (lambda g, x: c.log_softmax(g, x, 1), T(X).log_softmax(1)),
        (lambda g, x: c.modulo(g, x, -0.3), X % np.float32(-0.3)),
        (lambda g, x: c.floor_divide(g, g.cast(x, "i32"), 2), X.astype(int) // 2),
        (lambda g, x: c.floor_divide(g, x, 0.3), X // np.float32(0.3)),
        (lambda g, x: c.power(g, x, -2), X**-2),
        (lambda g, x: c.take(g, x, g.constant([[-1, 0], [2, 2]]), 2), X.take([[-1, 0], [2, 2]], 2)),
    ],
)
def test_functions_of_one_array(build, wanted):
    check(build, [X], wanted)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_pad_modes(mode):
    widths = [(0, 0), (1, 0), (2, 9), (0, 3)]
    check(lambda g, x: c.pad_with(g, x, widths, mode), [X], np.pad(X, widths, mode))


def test_interior_and_negative_padding_with_a_fill_that_is_data():
    check(
        lambda g, x, fill: c.pad(g, x, [(-1, 2)], fill, [2]),
        [[1, 2, 3], 9],
        np.array([9, 9, 2, 9, 9, 3, 9, 9]),
    )


def test_indexing():
    check(lambda g, *x: c.take(g, *x, 1), [X, POSITIONS[0]], X.take(POSITIONS[0], 1))
    check(
        lambda g, *x: c.take_along_axis(g, *x, 1),
        [X, POSITIONS],
        np.take_along_axis(X[:, :, :5], POSITIONS, 1),
    )
    check(lambda g, x, *at: c.index(g, x, at), [X, [[1], [-2]], [3, 0, -1]], X[[[1], [-2]], [3, 0, -1]])


def test_a_position_beyond_its_axis_does_not_land_in_the_next_row():
    check(lambda g, x, *at: c.index(g, x, at), [X, [0], [4]], np.zeros((1, 7, 6)))


def test_dynamic_slices_are_moved_to_fit():
    starts, window = [0, 3, -5, 2], normal(2, 2, 3, 4)
    check(lambda g, x, *at: c.dynamic_slice(g, x, at, window.shape), [X, *starts], X[:, 2:, :3, 2:])
    wanted = X.copy()
    wanted[:, 2:, :3, 2:] = window
    check(lambda g, x, y, *at: c.dynamic_update_slice(g, x, y, at), [X, window, *starts], wanted)
    check(lambda g, *x: c.dynamic_update_slice(g, *x, [g.constant(n) for n in starts]), [X, window], wanted)
    wanted = np.stack([X[:1, 1:3, :, 3:], X[:1, 2:, :, :3]])
    check(
        lambda g, x, a, b: c.gather_slices(g, x, [None, a, None, b], (1, 2, 7, 3)),
        [X, [1, 9], [4, 0]],
        wanted,
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->kbi", [(2, 3, 4), (2, 4, 5)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ij,j,jk", [(2, 3), (3,), (3, 4)]),
        ("i,j", [(2,), (3,)]),
        ("...ab,...bc->...a", [(5, 1, 2, 3), (4, 3, 6)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape) for shape in shapes]
    check(lambda g, *x: c.einsum(g, equation, x), arrays, np.einsum(equation, *arrays))


@pytest.mark.parametrize("kind", ["none", "causal", "boolean", "added"])
def test_grouped_query_attention(kind):
    query, key, value, allowed = (
        normal(2, 6, 5, 8),
        normal(2, 2, 7, 8),
        normal(2, 2, 7, 4),
        normal(2, 1, 5, 7) > 0,
    )
    allowed[0, 0, 1] = False
    masks = {"boolean": [allowed], "added": [np.where(allowed, normal(5, 7), -np.inf)]}.get(kind, [])
    arrays, causal = [query, key, value, *masks], kind == "causal"
    wanted = f.scaled_dot_product_attention(*map(T, arrays), is_causal=causal, enable_gqa=True)
    check(lambda g, *x: c.attention(g, *x, causal=causal), arrays, wanted)
