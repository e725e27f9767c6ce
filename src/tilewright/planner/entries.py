"""Planning a whole model: each entry point in turn, from its inputs to outputs that the host can read."""

from dataclasses import replace

from tilewright.graph import Block, Origin, Value
from tilewright.layout import View
from tilewright.planner.builder import Builder
from tilewright.planner.choices import OPEN, Choices
from tilewright.planner.layouts import spread
from tilewright.planner.limits import Limits
from tilewright.planner.partial import Held, PartialPlan
from tilewright.planner.plan import EntryPlan, Place, Plan
from tilewright.planner.resharding import place
from tilewright.planner.search import Search


def make_plan(block: Block, limits: Limits, tilings: Choices) -> Plan:
    """Search for a Graph's best Plan. `tilings` are the choices of loop tiling that made this Graph."""
    search = Search([block], limits)
    unplaced = {value: Held(value, View.identity(value.size)) for value in block.inputs}
    ends = search.through(block, replace(PartialPlan(limits), values=unplaced))
    plan, outputs = min((_end_run(end, block) for end in ends), key=lambda pair: pair[0].score)
    inputs = tuple((value, plan.inputs[value]) for value in block.inputs)
    entry = EntryPlan("main", inputs, tuple(plan.steps), tuple(zip(block.outputs, outputs, strict=True)))
    decisions = dict(plan.decisions)
    choices = Choices(decisions | {key: decisions.get(key, OPEN) | x for key, x in tilings.by_key.items()})
    return Plan((entry,), choices, dict(plan.definitions), search.outcome(plan), tuple(search.notes))


def _end_run(end: PartialPlan, block: Block) -> tuple[PartialPlan, list[Place]]:
    builder = Builder(end, Origin("output"))
    outputs = [_readable(builder, output) for output in block.outputs]
    for value in block.inputs:
        if not builder.has_place(value):  # nothing uses it, but the host still writes it
            builder.define_view(value, Held(value, View.identity(value.size)))
            place(builder, value)
    return builder.finish(), outputs


def _readable(builder: Builder, value: Value) -> Place:
    """A place that has each element of a value once, which is all that the host can read."""
    found = place(builder, value)
    if found.view.permutes and found.tensor.layout.replicas == 1:
        return found
    copy = builder.move(*found, builder.tensor(spread(value, builder.start.tiles)))
    return Place(copy, View.identity(value.size))
