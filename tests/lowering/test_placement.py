import numpy as np
import pytest
from packing_problems import assert_valid, pack, read_problem
from support import shared

import tilewright as tw
from tilewright.exchange import lower_bound
from tilewright.lowering import packing
from tilewright.lowering.skyline import tightest


def test_a_packing_that_largest_first_misses():
    lifetimes, sizes = [(2, 3), (0, 1), (0, 1), (0, 3)], [8, 4, 4, 4]
    assert pack(lifetimes, sizes, 12) is not None
    assert pack([(0, 1), (0, 3), (0, 1), (2, 3)], [4, 4, 4, 8], 12) is not None
    assert pack(lifetimes, sizes, 11) is None


@pytest.mark.parametrize(("free_from", "expected"), [(90, [200, 90]), (95, [95, 290])], ids=["swap", "slide"])
def test_two_buffers_that_should_be_apart_share_as_little_of_an_element_as_they_can(free_from, expected):
    """Elements are 100 bytes, so each buffer spans two. Taking the larger first leaves the other no room."""
    apart = [(0, 1, packing.FAST, 1, 0), (1, 0, packing.FAST, 1, 0)]
    live_ranges, bounds = np.zeros((2, 2), np.int64), (0, 400, 0, 100, 100)
    problem = packing.problem(live_ranges, [1, 1], [0, 0], [True, True], apart, [np.ones(1, bool)], bounds)
    addresses = np.zeros(2, np.int64)
    assert packing.Packer(problem).pack(0, np.array([120, 110]), np.array([[0, free_from]]), addresses)
    assert addresses.tolist() == expected


def cut_up(rng, first, last, size, depth):
    """Pieces that fill a rectangle of time and memory exactly."""
    if depth == 0 or last - first < 2 or size < 2:
        return [(first, last, size)]
    if rng.random() < 0.5:
        middle = int(rng.integers(first, last))
        return cut_up(rng, first, middle, size, depth - 1) + cut_up(rng, middle + 1, last, size, depth - 1)
    part = int(rng.integers(1, size))
    return cut_up(rng, first, last, part, depth - 1) + cut_up(rng, first, last, size - part, depth - 1)


@pytest.mark.parametrize("seed", range(10))
def test_buffers_that_fill_memory_exactly_are_packed_with_3_percent_to_spare(seed):
    rng = np.random.default_rng(seed)
    pieces = rng.permutation(cut_up(rng, 0, 200, 10_000, 7))
    assert pack(pieces[:, :2], pieces[:, 2], 10_300) is not None


def test_hard_public_problems_are_packed_within_a_tenth_of_their_capacity():
    tops = []
    for path in sorted(shared("data/packing").glob("*.csv")):
        lifetimes, sizes = read_problem(path)
        addresses = tightest(lifetimes, sizes, 2**20, rounds=4000)
        assert_valid(lifetimes, sizes, addresses)
        tops.append((addresses + sizes).max() / 2**20)
    assert np.mean(tops) <= 1.1


def test_a_tiles_sources_and_destinations_lie_in_different_elements():
    dims = {"layers": 2, "tokens": 200, "width": 256, "heads": 4, "hidden": 1024}
    program = tw.compile("siglip-so400m", dims=dims, tiles=64)._executable
    phases = [step.exchange for _, step in program.supersteps() if step.exchange]
    assert [lower_bound(phase, program.target) for phase in phases] == [phase.traffic() for phase in phases]


def test_independent_moves_share_a_barrier():
    g = tw.Graph()
    x, y = (g.norm(g.input(name, (64, 256))) for name in "xy")
    with g.named("join"):
        g.output(g.concat([x, y, x], 0))
    program = tw.compile(g, tiles=16)._executable
    served = [
        {program.labels[n][0] for n in step.exchange.label}
        for _, step in program.supersteps()
        if step.exchange
    ]
    assert sum("join" in names for names in served) == 1
