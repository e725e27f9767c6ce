"""Planning a whole model: each entry point in turn, from its inputs to outputs that the host can read.

Entry points never run at the same time, so each has all the working memory to itself. They share what is
resident: the weights, which rest where the first to use them put them, and one home for each state.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.graph import Origin, Value
from tilewright.graph.chains import bytes_of
from tilewright.graph.module import Entry, Module
from tilewright.layout import View
from tilewright.planner.builder import Builder
from tilewright.planner.choices import Choices
from tilewright.planner.constants import whole_weights
from tilewright.planner.hoisting import hoist_invariant_moves
from tilewright.planner.homes import default_form, in_place_form, return_home, sliced_form
from tilewright.planner.kept_reads import keep_repeated_reads
from tilewright.planner.layouts import spread
from tilewright.planner.limits import Limits
from tilewright.planner.partial import Binding, PartialPlan, Residents
from tilewright.planner.plan import UNSCALED, Contents, EntryPlan, Place, Plan, Tensor
from tilewright.planner.resharding import place
from tilewright.planner.search import Search
from tilewright.planner.summing import add_while_summing


def make_plan(module: Module, limits: Limits, earlier: Choices) -> Plan:
    """Search for a model's best Plan. `earlier` are the choices that made this Graph."""
    search = Search([entry.block for entry in module.entries], limits)
    tiles = limits.target.tiles
    homes = [_state_home(module, number, tiles) for number in range(len(module.state))]
    layouts = [home.tensor.layout for home in homes]
    uneven = sum(x.largest_piece - x.size * x.dtype.bytes / tiles for x in layouts)
    plan = PartialPlan(limits, residents=Residents({}, {}, excess=uneven))
    entries = []
    for entry in module.entries:
        plan, planned = _plan_entry(search, plan, entry, [homes[number] for number in entry.state])
        entries.append(planned)

    choices = Choices(dict(plan.decisions)) | earlier
    places = _lasting_places(dict(plan.definitions))
    found = Plan(tuple(entries), choices, places, search.outcome(plan), tuple(search.notes), tuple(homes))
    return add_while_summing(found, limits.costs)


def _state_home(module: Module, number: int, tiles: int) -> Place:
    """Where a state stays. A write in place decides its layout, or else a loop that slices it."""
    state = module.state[number]
    uses = [
        (x.block, x.block.state_inputs[x.state.index(number)]) for x in module.entries if number in x.state
    ]
    wanted = (
        form_of(block, value, tiles) for form_of in (in_place_form, sliced_form) for block, value in uses
    )
    layout, view = next(filter(None, wanted), None) or default_form(Value(*state.type), tiles)
    weights, initial = whole_weights(state.name, state.initial)
    contents = Contents(weights, initial.then(view.inverse), UNSCALED)
    return Place(Tensor(layout, Origin(state.name), contents, mutable=True), view)


def _plan_entry(
    search: Search, before: PartialPlan, entry: Entry, homes: Sequence[Place]
) -> tuple[PartialPlan, EntryPlan]:
    """Plan one entry point, whose state is in `homes`, after those that `before` has planned."""
    block = entry.block
    arguments = block.inputs[: len(block.inputs) - len(homes)]
    results = block.outputs[: len(block.outputs) - len(homes)]
    state = {value: Binding(*home) for value, home in zip(block.inputs[len(arguments) :], homes, strict=True)}
    start = replace(
        before.enter_block(before.scope, state),
        inputs={},
        parked_bytes=sum(map(bytes_of, arguments)) / before.tiles,
        residents=before.residents._replace(inherited=before.residents.tensors),
    )
    endings = []
    for end in search.through(block, start, arguments, results):
        builder = Builder(end, Origin("output"))
        outputs = tuple((value, _readable(builder, value)) for value in results)
        return_home(builder, block.outputs[len(results) :], homes)
        for value in arguments:
            if not builder.has_place(value):  # nothing uses it, but the host still writes it
                builder.define_view(value, Binding(value, View.identity(value.size)))
                place(builder, value)
        endings.append((builder.finish(), outputs))
    plan, outputs = min(endings, key=lambda ending: ending[0].score)
    inputs = tuple((value, plan.inputs[value]) for value in arguments)
    steps = keep_repeated_reads(hoist_invariant_moves(tuple(plan.steps)), plan.limits)
    return plan, EntryPlan(entry.name, inputs, steps, outputs)


def _readable(builder: Builder, value: Value) -> Place:
    """A place that the host can read: it has each element once, and is not a home, which may yet change."""
    found = place(builder, value)
    if found.view.permutes and found.tensor.layout.replicas == 1 and not found.tensor.storage.mutable:
        return found
    copy = builder.move(*found, builder.tensor(spread(value, builder.start.tiles)))
    return Place(copy, View.identity(value.size))


def _lasting_places(places: Mapping[Value, Place]) -> dict[Value, Place]:
    """The places whose bytes no update in place takes over, so that a report can read them."""
    updated = {found.tensor.storage for found in places.values() if found.tensor.alias}
    return {value: found for value, found in places.items() if found.tensor.storage not in updated}
