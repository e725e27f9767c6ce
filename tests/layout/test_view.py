import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from random_layouts import factors, random_view

from tilewright.layout import View


@settings(max_examples=400)
@given(st.integers(0, 10**6), st.integers(1, 120))
def test_composed_views_do_what_numpy_does_and_know_their_kind(seed, size):
    source = np.arange(1, size + 1)
    view, wanted = random_view(np.random.default_rng(seed), source)
    np.testing.assert_array_equal(view.apply(source, (view.size,)), wanted)
    used = wanted[wanted > 0]
    assert view.repeats or len(set(used)) == len(used)
    assert view.fills or len(used) == len(wanted)
    if view.permutes:
        np.testing.assert_array_equal(view.inverse.apply(wanted, (size,)), source)


@given(st.integers(0, 10**6), st.integers(1, 360))
def test_a_transposition_and_its_inverse_cancel(seed, size):
    rng = np.random.default_rng(seed)
    view = View.transpose(factors(rng, size, 4), rng.permutation(4).tolist())
    assert view.then(view.inverse).is_identity


def test_a_transposed_broadcast_array_is_a_view_of_its_own_memory():
    data = np.arange(6.0).reshape(2, 3)
    array = np.broadcast_to(data.T, (4, 3, 2))
    source, view = View.of_array(array)
    assert source.size == 6
    assert np.shares_memory(source, data)
    np.testing.assert_array_equal(view.apply(source, array.shape), array)
