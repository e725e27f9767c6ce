"""Blanks: they lie in memory as NumPy's arrays would, keep their identity, and never give a value."""

import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright.blank import blank, flattened, is_blank, stack_of_blanks
from tilewright.graph import ops
from tilewright.graph.constants import fold, make_constant, uniform
from tilewright.layout import View


def steps(array):
    """The strides that mean something."""
    return [stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1]


def random_step(random, shape):
    axis, order = int(random.integers(len(shape))), random.permutation(len(shape)).tolist()
    start, step = int(random.integers(shape[axis])), int(random.choice([1, 2, -1]))
    row = np.ones(shape[-1], np.float32)
    choices = [
        lambda x: x.transpose(order),
        lambda x: x[(*[slice(None)] * axis, slice(start, None, step))],
        lambda x: x[None, ..., start % shape[-1]],
        lambda x: x.reshape(*shape[:axis], -1),
        lambda x: x.reshape([shape[a] for a in order]),
        lambda x: np.broadcast_to(x, (2, *shape)),
        lambda x: np.concatenate([x, x], axis),
        lambda x: np.stack([x, x], axis),
        lambda x: x * row,
        lambda x: -x,
        flattened,
    ]
    return choices[random.integers(len(choices))]


def test_a_blank_has_the_shape_and_strides_that_an_array_would():
    for seed in range(300):
        random = np.random.default_rng(seed)
        real, empty = np.zeros((4, 6, 3), np.float16), blank((4, 6, 3), np.float16)
        for _ in range(4):
            step = random_step(random, real.shape)
            real, empty = step(real), step(empty)
            assert (empty.shape, empty.dtype, steps(empty)) == (real.shape, real.dtype, steps(real)), seed
        assert View.of_array(empty)[1] == View.of_array(real)[1]


def test_blanks_are_equal_only_if_they_stand_for_the_same_values():
    a, b = blank((4, 4), np.float32), blank((4, 4), np.float32)
    assert np.array_equal(np.concatenate([a, b]) * 2, np.concatenate([a, b]) * 2)
    assert np.array_equal(a.transpose().transpose()[1:], a[1:4])
    assert np.array_equal(pickle.loads(pickle.dumps(a)), a)
    unlike = [a, b, a.transpose(), a * 2, a * 3, a * np.arange(4, dtype="f"), a[::-1], np.zeros((4, 4), "f")]
    for i, x in enumerate(unlike):
        assert not any(np.array_equal(x, y) for y in unlike[:i])
    assert not np.array_equal(a[0], a[1])


def test_an_item_of_a_stack_is_the_blank_that_went_into_it():
    a, b, c = (blank((4, 6), np.float32).transpose() for _ in range(3))
    stack = stack_of_blanks([a, b, c], a.shape, [1, 0])
    assert steps(stack[1]) == steps(b)
    assert np.array_equal(stack[1, 2:], b[2:])
    assert np.array_equal(flattened(stack[2]), flattened(stack_of_blanks([b, c], a.shape, [1, 0])[1]))
    assert np.array_equal(stack[1:], stack_of_blanks([b, c], a.shape, [1, 0]))
    assert not np.array_equal(stack[0], stack[1])
    assert not np.array_equal(stack[:2], stack[1:])


@pytest.mark.parametrize("read", [np.asarray, np.sum, bool, float, lambda x: (x == 0).all(), lambda x: x @ x])
def test_a_blank_gives_no_value(read):
    with pytest.raises(tw.UnsupportedError, match="only its shape"):
        read(blank((1,), np.float32))


def test_a_blank_of_one_element_is_not_uniform():
    assert uniform(make_constant(np.broadcast_to(blank((), np.float32), (3, 3)), "gain", None)) is None


def test_blanks_of_any_size_fold():
    huge = make_constant(blank((2**20, 2**20), np.float16), "huge", None)
    (turned,) = fold(ops.Reindex(View.transpose(huge.shape, (1, 0)), huge.shape), [huge])
    (joined,) = fold(ops.Concat(1), [huge, turned])
    (padded,) = fold(ops.Reindex(View.pad(huge.shape, [(0, 0), (0, 2**20)]), joined.shape), [huge])
    (summed,) = fold(ops.Reduce("sum"), fold(ops.Map("add"), [joined, padded]))
    assert summed.shape == (2**20,)
    assert is_blank(summed.data)
