"""What a Program keeps of its model and its plan, so that a saved one can still report on itself."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from tilewright.calibration import Finding
from tilewright.diagram import Diagram
from tilewright.frontends import Model
from tilewright.graph import Block, ops
from tilewright.graph.module import Entry
from tilewright.graph.products import fp8_share, products
from tilewright.numerics import DType
from tilewright.options import Options
from tilewright.pipeline import Compiled, Prepared
from tilewright.planner.keys import name_operations
from tilewright.program.provenance import Estimates, Provenance
from tilewright.reports.drawing import draw

DOUBTFUL_COSINE = 0.99


class Offered(msgspec.Struct, frozen=True):
    """A product that a plan could run in FP8, and whether it does."""

    name: str
    source: str
    in_fp8: bool


class Decisions(msgspec.Struct, frozen=True):
    """The part of an entry point's provenance that comes from its Plan. The cache keeps it."""

    notes: tuple[str, ...]
    offered: frozenset[Offered]
    fp8_share: float
    multiplications: int  # in products with weights, which are what `fp8_share` is a share of
    estimated_cycles: int
    estimates: Estimates
    plan: str
    drawing: Diagram


def decisions_of(compiled: Compiled) -> Decisions:
    graph, plan = compiled.graph, compiled.plan
    keys = name_operations(graph)
    offered = [x.node for x in products(graph) if isinstance(x.node.op, ops.MatMul) and x.node.op.scales]
    declined = frozenset(node for node in offered if plan.choices[keys[node]].precision == "f16")
    return Decisions(
        tuple(plan.notes),
        frozenset(Offered(x.origin.name, x.origin.source, x not in declined) for x in offered),
        fp8_share(graph, declined),
        sum(site.multiplications for site in products(graph) if any(site.weights)),
        plan.estimated_cycles,
        compiled.estimates,
        f"{plan.choices}\n\n# {plan.outcome}",
        draw(plan),
    )


def joined_decisions(chips: Sequence[Decisions], plan: str, notes: Sequence[str]) -> Decisions:
    """Those of an entry point on several chips. Each chip keeps its own estimates."""
    multiplications = sum(chip.multiplications for chip in chips)
    in_fp8 = sum(chip.fp8_share * chip.multiplications for chip in chips)
    return Decisions(
        tuple(dict.fromkeys([*notes, *(note for chip in chips for note in chip.notes)])),
        frozenset(product for chip in chips for product in chip.offered),
        in_fp8 / max(multiplications, 1),
        multiplications,
        0,
        Estimates({}, {}),
        plan,
        Diagram(),
    )


def provenance_of(
    model: Model, prepared: Prepared, entry: Entry, decisions: Decisions, calibrated: bool
) -> Provenance:
    """The provenance of one of the prepared entry points, which came from `model`."""
    findings = [_as_planned(row, decisions.offered) for row in prepared.findings[entry.name]]
    uses_fp8 = any(product.in_fp8 for product in decisions.offered)
    return Provenance(
        model.name,
        prepared.options.precision or "model",
        tuple(model.output_types or (value.dtype.numpy.name for value in model.graph.results)),
        tuple(model.classes),
        (
            *model.notices,
            *prepared.notes.get(entry.name, ()),
            *decisions.notes,
            *_notes(entry.block, model.graph, uses_fp8 and not calibrated),
            *_doubts(findings),
            *_packing_notes(prepared),
        ),
        decisions.fp8_share,
        decisions.estimated_cycles,
        decisions.estimates,
        decisions.plan,
        decisions.drawing,
        tuple(findings),
        multi_label=model.multi_label,
        generator=model.generator,
        weight_storage=_weight_storage(prepared),
        packed_weights=prepared.packed,
        kept_in_f32=_kept_in_f32(entry, prepared.options),
    )


def _as_planned(row: Finding, offered: frozenset[Offered]) -> Finding:
    """A product's row from calibration, corrected if the plans keep all or part of it in F16."""
    if not row["in_fp8"]:
        return row
    planned = {x.in_fp8 for x in offered if x.source == row["source"] and _same_product(x.name, row["name"])}
    if planned == {False}:
        return row | {"in_fp8": False, "kept": "by the plan"}
    return row | {"kept": "by the plan, in part"} if False in planned else row


def _same_product(on_chip: str, in_model: str) -> bool:
    """A chip may have only some of a loop's layers, or only a piece of a wide product.

    So `layers.2.up` and `layers.*.up.piece0` on a chip are both part of the model's `layers.*.up`.
    """
    ours, theirs = (re.split(r"(\d+|\*)", x) for x in (re.sub(r"\.piece(\d+|\*)$", "", on_chip), in_model))
    return len(ours) == len(theirs) and all(
        a == b or "*" in (a, b) for a, b in zip(ours, theirs, strict=True)
    )


def _kept_in_f32(entry: Entry, options: Options) -> tuple[str, ...]:
    if not options.keep_f32 or entry.name in options.full_precision:
        return ()
    names = [
        node.origin.name
        for node in entry.block.walk()
        if not isinstance(node.op, ops.Repeat | ops.Reindex | ops.Concat | ops.Cast)
        and any(x.dtype is DType.F32 for x in node.operands)
    ]
    return tuple(dict.fromkeys(names))


def _weight_storage(prepared: Prepared) -> str | None:
    if prepared.packed:
        return "packed"
    return "expanded" if prepared.options.quantised else None


def _packing_notes(prepared: Prepared) -> Iterator[str]:
    """Say how quantised weights are stored."""
    if prepared.packed:
        formats = " and ".join(dict.fromkeys(x.format for x in prepared.packed))
        weights, size = sum(x.weights for x in prepared.packed), sum(x.bytes for x in prepared.packed)
        yield (
            f"{weights:,} weights stay packed, as {formats}, in {size / weights:.2f} bytes each. "
            "The tiles expand them to F16 in every run."
        )
    elif prepared.options.weight_format:
        yield f"No weights are in {prepared.options.weight_format}: the model has no matrix to be packed."
    elif prepared.options.quantised:
        yield "The quantised weights were expanded while compiling, so that the tiles need not do it."


def _doubts(findings: Sequence[Finding]) -> Iterator[str]:
    effects = sum(row.get("effect", 0) ** 2 for row in findings if row["in_fp8"])
    if effects > 2 * (1 - DOUBTFUL_COSINE):
        yield (
            f"On the samples, some output's cosine is likely to be under {DOUBTFUL_COSINE}, and keeping "
            "enough products in F16 would cost too much. `report accuracy` says which matter."
        )


def _notes(compiled: Block, original: Block, uncalibrated: bool) -> Iterator[str]:
    """Say where the chip computes something other than what the model says."""
    before, after = ({node.op for node in block.walk()} for block in (original, compiled))
    exact = {ops.Map("gelu"), ops.Map("erf"), ops.Map("erfc")}
    if exact & before and ops.Map("gelu") not in after and ops.Map("gelu_tanh") in after:
        yield "Exact GELU runs in its tanh form, which is within 0.0005 of it."
    if uncalibrated:
        yield "FP8 activations are not calibrated: their scale is 2^0, so they clip beyond ±240."
