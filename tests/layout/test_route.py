from collections import defaultdict
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from random_layouts import lay_out, random_layout, random_view

from tilewright.layout import Cut, Layout, Order, View
from tilewright.layout import segments as s
from tilewright.layout.route import Endpoint, Staging, Transport, loops, route
from tilewright.layout.trace import trace
from tilewright.numerics import DType

STAGINGS = [Staging.NONE, Staging.SOURCE, Staging.DESTINATION, Staging.BOTH]


def follow(found, held, per_word):
    """Carry out a route on Python dictionaries, holding it to the exchange's whole words."""
    stops = defaultdict(
        dict, {Endpoint.SOURCE: {(t, i): x for t, piece in held.items() for i, x in enumerate(piece)}}
    )
    for *_, tile, at, count in found.unsourced:
        stops[Endpoint.TARGET].update({(tile, at + i): 0 for i in range(count)})
    for part in found.steps:
        for source, start, step, target, at, count in part.segments:
            assert (source != target) == (part.transport is Transport.REMOTE)
            assert part.transport is Transport.LOCAL or (
                step == 1 and start % per_word == at % per_word == count % per_word == 0
            )
            for i in range(count):
                assert (target, at + i) not in stops[part.end]
                stops[part.end][target, at + i] = stops[part.start].get((source, start + i * step), -1)
    return stops[Endpoint.TARGET]


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(1, 400), st.sampled_from(DType), st.sampled_from(STAGINGS))
def test_any_move_leaves_what_the_layouts_define(seed, size, dtype, staging):
    rng, values = np.random.default_rng(seed), np.arange(1, size + 1)
    view, viewed = random_view(rng, values)
    source, target = random_layout(rng, size, dtype), random_layout(rng, view.size, dtype)
    found = route(trace(source, view, target), target, staging, target.replicas, echo_bytes=seed % 2 * 256)
    wanted = lay_out(target, viewed)
    assert dict(zip(target.pieces[:, s.TILE], target.piece_bytes, strict=True)) == {
        t: x.size * dtype.bytes for t, x in wanted.items()
    }
    got = follow(found, lay_out(source, values), 4 // dtype.bytes)
    assert got == {(tile, i): x for tile, piece in wanted.items() for i, x in enumerate(piece) if x >= 0}


def test_replicating_a_compact_operand_takes_one_run_from_each_owner():
    operand = Layout(DType.FP8, rows=Cut(100), columns=Cut(72), order=Order(32), owners=5)
    segments = trace(replace(operand, sharded=True), View.identity(7200), operand)
    assert segments[:, [s.SOURCE, s.COUNT]].tolist() == [[owner, 1920] for owner in range(5)]


def test_interleaved_patterns_become_one_loop_each():
    segments = [
        row
        for i in range(9)
        for row in ([0, 16 * i, 1, 0, 40 * i, 16], [0, 500 + 24 * i, 1, 0, 40 * i + 16, 24])
    ]
    assert loops(np.array(segments))[:, s.REPEATS :].tolist() == [[9, 16, 40], [9, 24, 40]]
