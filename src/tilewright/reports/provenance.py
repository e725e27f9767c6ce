"""What a Program keeps of its model and its plan, so that a saved one can still report on itself."""

from collections.abc import Iterator, Sequence

from tilewright.calibration import Finding
from tilewright.frontends import Model
from tilewright.graph import Block, ops
from tilewright.graph.products import fp8_share, products
from tilewright.pipeline import Compiled
from tilewright.planner.keys import name_operations
from tilewright.program.provenance import Provenance
from tilewright.reports.drawing import draw

DOUBTFUL_COSINE = 0.99


def provenance_of(model: Model, compiled: Compiled, calibrated: bool) -> Provenance:
    graph, plan = compiled.graph, compiled.plan
    keys = name_operations(graph)
    offered = [x.node for x in products(graph) if isinstance(x.node.op, ops.MatMul) and x.node.op.scales]
    declined = frozenset(node for node in offered if plan.choices[keys[node]].precision == "f16")
    in_f16 = {x.origin[:2] for x in declined} - {x.origin[:2] for x in offered if x not in declined}
    findings = [
        row | {"in_fp8": False, "kept": "by the plan"}
        if row["in_fp8"] and (row["name"], row["source"]) in in_f16
        else row
        for row in compiled.findings
    ]
    return Provenance(
        model.name,
        compiled.options.precision or "model",
        tuple(model.output_types or (value.dtype.numpy.name for value in model.graph.results)),
        tuple(model.classes),
        (
            *model.notices,
            *plan.notes,
            *_notes(graph, model.graph, len(offered) > len(declined) and not calibrated),
            *_doubts(findings),
        ),
        fp8_share(graph, declined),
        plan.estimated_cycles,
        compiled.estimates,
        f"{plan.choices}\n\n# {plan.outcome}",
        draw(plan),
        tuple(findings),
        multi_label=model.multi_label,
        generator=model.generator,
    )


def _doubts(findings: Sequence[Finding]) -> Iterator[str]:
    effects = sum(row.get("effect", 0) ** 2 for row in findings if row["in_fp8"])
    if effects > 2 * (1 - DOUBTFUL_COSINE):
        yield (
            f"On the samples, some output's cosine is likely to be under {DOUBTFUL_COSINE}, and keeping "
            "enough products in F16 would cost too much. `report accuracy` says which matter."
        )


def _notes(compiled: Block, original: Block, uncalibrated: bool) -> Iterator[str]:
    """Where the chip computes something other than what the model says."""
    before, after = ({node.op for node in block.walk()} for block in (original, compiled))
    exact = {ops.Map("gelu"), ops.Map("erf"), ops.Map("erfc")}
    if exact & before and ops.Map("gelu") not in after and ops.Map("gelu_tanh") in after:
        yield "Exact GELU runs in its tanh form, which is within 0.0005 of it."
    if uncalibrated:
        yield "FP8 activations are not calibrated: their scale is 2^0, so they clip beyond ±240."
