"""Choosing FP8: a scale for each operand of each layer, and which products had better stay in F16.

Without samples, weights get the scale that just holds them, and activations 2^0.
"""

from collections.abc import Sequence
from typing import Any

from tilewright.arrays import Array, distinct
from tilewright.blank import is_blank
from tilewright.calibration.choosing import kept_by_measurement
from tilewright.calibration.measuring import measure
from tilewright.calibration.patterns import kept_by_name
from tilewright.graph import Block, Node, ops
from tilewright.graph.passes.fp8 import candidates, default_scales, in_fp8, is_softmax
from tilewright.graph.passes.split_loops import with_products
from tilewright.graph.products import Site

Finding = dict[str, Any]


def use_fp8(
    block: Block,
    samples: Sequence[Sequence[Array]],
    patterns: Sequence[str],
    capacity: int,
    findings: list[Finding],
) -> Block:
    """Give products their FP8 scales, for a chip of `capacity` bytes.

    Adds to `findings` a row for each product in each layer.
    """
    sites = candidates(block)
    named = kept_by_name(sites, patterns)
    measured = {x.site.node: x for x in measure(block, samples)} if samples else {}
    weights = sum(distinct(x.data).size for site in sites for x in site.weights if x)
    kept = kept_by_measurement(list(measured.values()), named, weights / capacity) if measured else named
    runs: dict[Node, list[ops.MatMul]] = {}
    for site in sites:
        node, found = site.node, measured.get(site.node)
        scales = found.scales if found else default_scales(site)
        runs[node] = [
            ops.MatMul() if kept[node][i] else in_fp8(site, scales[:, i]) for i in range(site.iterations)
        ]
        alike = not found and len(set(runs[node])) == 1
        for i in range(1 if alike else site.iterations):
            row = {
                "name": node.origin.name,
                "source": node.origin.source,
                "iteration": None if alike or site.iterations == 1 else site.first + i,
                "in_fp8": not kept[node][i],
                "kept": ("by name" if named[node][i] else "by measurement") if kept[node][i] else None,
                "scales": scales[:, i].tolist(),
                "operands": _operand_kinds(site),
            }
            findings.append(row | (found.figures(i) if found else {}))
    return with_products(block, runs)


def _operand_kinds(site: Site) -> list[str]:
    """What each operand of a product is. Only the scale of activations depends on samples."""
    kinds = []
    for operand, weights in zip(site.node.operands, site.weights, strict=True):
        if weights:
            kinds.append("absent weights" if is_blank(weights.data) else "weights")
        else:
            kinds.append("softmax" if is_softmax(site.block, operand) else "activations")
    return kinds
