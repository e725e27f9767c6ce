"""Which products stay in F16, by what each was measured to do to the outputs.

Effects are squared relative errors, so they add, and the outputs' cosine is about 1 less half their sum.
F16 doubles a product's cycles and its weights' bytes, and a loop whose layers differ in it has to be split.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools
from tilewright.calibration.measuring import Measured
from tilewright.graph import Block, Node

GOAL = 0.008
"""Effects are removed, the cheapest first, until they come to this: a cosine of 0.996."""
ALLOWANCE = 0.18
"""The most of the arithmetic in products with weights that is kept in F16 to reach the goal."""
SEVERE_EFFECT, SEVERE_ERROR = 0.01, 0.25
"""A product that does this much to the outputs, or to its own result, is kept beyond the allowance."""
COMFORTABLE, LEAST_ROOM = 0.5, 0.005
"""Weights may grow to this share of the chip's memory, and always by this share of themselves. Only a
product that ruins its own result goes beyond that, since plans slow down sharply as memory fills."""
BARGAIN = 20
"""A product also stays if its share of the effects is this many times its share of the arithmetic."""
SPLIT_PRICE, MOST_SPLITS = 0.02, 2
"""Each split stores a loop's code once more. It counts as this share of the arithmetic."""
MOST_EDGES = 32
"""Of a long loop, only this many places are tried for a split."""


class _Section(NamedTuple):
    """Consecutive iterations of one product, which may be kept in F16 together."""

    product: Measured
    iterations: slice
    gain: float
    share: float
    cuts: frozenset[int]  # the splits that its loop would then have


def kept_by_measurement(
    products: Sequence[Measured], named: Mapping[Node, Bools], fullness: float
) -> dict[Node, Bools]:
    """Whether each product stays in F16, in each iteration. Those that are `named` always do.

    `fullness` is the share of the chip's memory that the weights take in FP8.
    """
    room = max(COMFORTABLE / fullness - 1, LEAST_ROOM) if fullness else np.inf
    kept = {node: flags.copy() for node, flags in named.items()}
    weighted = [x for x in products if any(x.site.weights)]
    work = sum(x.flops * x.site.runs for x in weighted or products)
    cuts: dict[Block, frozenset[int]] = {x.site.block: frozenset() for x in products}
    for x in products:
        cuts[x.site.block] |= set((np.flatnonzero(np.diff(kept[x.site.node])) + 1).tolist())

    def price(x: _Section) -> float:
        return x.share + SPLIT_PRICE * len(x.cuts - cuts[x.product.site.block]) + 1e-9

    def sections(product: Measured, *needed: int) -> Iterator[_Section]:
        """The sections of a product that may be kept, and that include the `needed` iterations."""
        runs, made, rest = product.site.iterations, cuts[product.site.block], ~kept[product.site.node]
        edges = sorted({*range(0, runs, -(-runs // MOST_EDGES)), runs, *made})
        for start in (edge for edge in edges if edge <= min(needed, default=runs)):
            for stop in (edge for edge in edges if edge > max(needed, default=start)):
                at, wanted = slice(start, stop), made | ({start, stop} - {0, runs})
                if rest[at].any() and len(wanted) <= max(MOST_SPLITS, len(made)):
                    gain, share = product.effect[at][rest[at]].sum(), product.flops * rest[at].sum() / work
                    yield _Section(product, at, float(gain), float(share), wanted)

    def keep(x: _Section) -> None:
        kept[x.product.site.node][x.iterations], cuts[x.product.site.block] = True, x.cuts

    def spent() -> float:
        return float(sum(x.flops * kept[x.site.node].sum() for x in weighted) / work)

    for product in sorted(products, key=lambda x: -x.effect.max() / x.flops):
        for harmless, affordable in (
            (product.error < SEVERE_ERROR, np.inf),
            (product.effect < SEVERE_EFFECT, room),
        ):
            if needed := np.flatnonzero(~(harmless | kept[product.site.node])).tolist():
                cheapest = min(sections(product, *needed), key=price)
                if spent() + price(cheapest) <= affordable:
                    keep(cheapest)
    while True:
        left, used = sum(x.effect[~kept[x.site.node]].sum() for x in products), spent()
        offers = [
            x
            for product in products
            for x in sections(product)
            if used + x.share <= ALLOWANCE and used + price(x) <= room
        ]
        best = max(offers, key=lambda x: x.gain / price(x), default=None)
        if not best or best.gain < GOAL / 50 or (left <= GOAL and best.gain < BARGAIN * left * price(best)):
            return kept
        keep(best)
