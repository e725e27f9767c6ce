"""The compiler: every pass by name, from a model's Graph to a checked Program."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, ParamSpec, TypeVar

from tilewright.arrays import Array
from tilewright.calibration import Finding, use_fp8
from tilewright.calibration.keeping import set_precisions
from tilewright.errors import DoesNotFitError, InputError
from tilewright.graph import Block, Value
from tilewright.graph.module import Module
from tilewright.graph.passes import SIMPLIFICATIONS, simplify, split_softmax
from tilewright.graph.passes.attention import scale_queries
from tilewright.graph.passes.byte_products import multiply_bytes_in_f32
from tilewright.graph.passes.fp8_state import keep_state_in_fp8
from tilewright.graph.passes.grouped_queries import share_repeated_operands
from tilewright.graph.passes.in_place import update_in_place
from tilewright.graph.passes.log_sums import sharpen_log_sums
from tilewright.graph.passes.long_scatters import widen_scatters
from tilewright.graph.passes.long_softmax import spread_long_softmax
from tilewright.graph.passes.masks import mark_masking_sums
from tilewright.graph.passes.narrowing import warn_of_vanishing_weights
from tilewright.graph.passes.reroll_together import reroll_together
from tilewright.graph.passes.sharing import settle_state_types, share_constants
from tilewright.graph.passes.state_stacks import stack_state
from tilewright.lowering import form_supersteps, link, lower, pack_weights
from tilewright.lowering.empty_ports import with_empty_ports, with_stand_ins, without_empty_ports
from tilewright.lowering.estimates import estimates_of
from tilewright.lowering.image import Recipe
from tilewright.lowering.probes import Probe, probes_of
from tilewright.lowering.schedule import Schedule
from tilewright.lowering.tasks import Lowered
from tilewright.options import Options, Runs
from tilewright.partition.layers import write_out_layers
from tilewright.planner import Limits, Plan, make_plan
from tilewright.planner.attempts import Planned, until_placed
from tilewright.planner.capacity import (
    first_limits,
    refuse_huge_tensors,
    refuse_long_code,
    resident_bytes,
    with_spare_memory,
)
from tilewright.planner.choices import Choices
from tilewright.planner.expanding import expand_weights
from tilewright.planner.experts import choose_experts, forms_in
from tilewright.planner.keys import for_model
from tilewright.planner.loop_tiling import tile_loops
from tilewright.planner.packing import Wanted, pack_module
from tilewright.planner.padding import pad_queries
from tilewright.planner.strategies.rows import has_long_rows
from tilewright.planner.streaming import until_streamed
from tilewright.program import Executable
from tilewright.program.checker import check
from tilewright.program.provenance import Estimates, PackedWeights
from tilewright.progress import track

Arguments = ParamSpec("Arguments")
Form = TypeVar("Form")

UNSHARED = 1.02
"""A chip whose entry points together hold this many times what one does may hold some weights twice."""


class Passes(list[tuple[str, float, float]]):
    """Each pass that has run: its name, and when it began and ended, in seconds since the epoch."""

    def run(self, step: Callable[Arguments, Form], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Form:
        """Run a pass, and verify the form that it gives."""
        start = time.time()
        result = step(*args, **kwargs)
        self.append((step.__name__, start, time.time()))
        if isinstance(result, Block | Module | Lowered | Schedule):
            result.verify()
        return result

    def run_on_each(self, step: Callable[..., Block], module: Module, *arguments: object) -> Module:
        """Run a pass on each entry point's Graph."""
        return module.map(lambda graph: self.run(step, graph, *arguments))


class Prepared(NamedTuple):
    """A model whose Graphs have been simplified and given their precision, and are ready to be planned."""

    model: Module
    options: Options
    fixed: Choices
    module: Module
    findings: dict[str, list[Finding]]
    passes: Passes
    packed: tuple[PackedWeights, ...] = ()  # the matrices that `with_packed_weights` has packed
    notes: Mapping[str, Sequence[str]] = {}  # on each entry point, for the user


class Built(NamedTuple):
    """A Program whose weights have still to be packed, and the Schedule that it was linked from."""

    schedule: Schedule
    executable: Executable
    recipes: list[Recipe]


class Compiled(NamedTuple):
    """One entry point of a Program, and all that led to it."""

    model: Block
    options: Options
    graph: Block
    findings: list[Finding]
    limits: Limits
    plan: Plan
    estimates: Estimates
    probes: dict[Value, Probe]
    executable: Executable
    passes: Passes
    module: Module  # all entry points, as they were planned
    recipes: list[Recipe]


def compile_module(model: Module, options: Options) -> list[Compiled]:
    return packing_if_need_be(prepare_module(model, options), compile_prepared)


def prepare_module(model: Module, options: Options) -> Prepared:
    """Run the passes that read the weights' values."""
    return prepare_for_chip(prepare_model(model, options))


def prepare_model(model: Module, options: Options) -> Prepared:
    """Run the passes on the whole model, which come before any cut over several chips."""
    if any(block.has_blanks for block in model.blocks):
        options = replace(options, no_weights=True)
        if options.samples:
            raise InputError("calibrating needs the weights' values, and this model has only their shapes")
    passes = Passes()
    findings: dict[str, list[Finding]] = {entry.name: [] for entry in model.entries}

    precision = options.precision or "model"
    model, fixed, notes = passes.run(
        choose_experts, model, options.target, options.library, precision, options.fixed
    )
    graphs = prepare({x.name: x.block for x in model.entries}, options, passes, findings)
    module = model.with_blocks(graphs)
    module = passes.run(settle_state_types, module)
    fixed = for_model(fixed, *model.blocks)
    return Prepared(model, replace(options, samples={}), fixed, module, findings, passes, notes=notes)


def prepare_for_chip(prepared: Prepared, written_out: Module | None = None) -> Prepared:
    """Run the passes on all that one chip holds, whether that is a whole model or its share of one.

    Each entry point has rolled its layers into loops by itself. If their loops differ, so do their stacks of
    weights, and the chip would hold both. The layers are then rolled again, for all entry points together.
    `written_out` is the module before its layers were rolled, if the caller has that.
    """
    passes = prepared.passes

    def with_shared_memory(module: Module) -> Module:
        module = passes.run(keep_state_in_fp8, module, prepared.options.fp8_state)
        module = passes.run(stack_state, module)
        return passes.run(share_constants, module)

    apart = with_shared_memory(prepared.module)
    largest_entry = max(resident_bytes(replace(apart, entries=(entry,))) for entry in apart.entries)
    if resident_bytes(apart) <= UNSHARED * largest_entry:
        return prepared._replace(module=apart)
    written_out = written_out or passes.run_on_each(write_out_layers, prepared.module, ())
    together = with_shared_memory(passes.run_on_each(simplify, passes.run(reroll_together, written_out)))
    is_smaller = UNSHARED * resident_bytes(together) < resident_bytes(apart)
    return prepared._replace(module=together if is_smaller else apart)


def with_packed_weights(prepared: Prepared, pack_quantised: bool) -> Prepared:
    """Pack the weights that the weight format or the plan asks for, and perhaps all that are quantised."""
    options, passes = prepared.options, Passes(prepared.passes)
    wanted = Wanted(options.target, options.weight_format, options.quantised, pack_quantised)
    if not (wanted.weight_format or pack_quantised or any(x.packed for x in prepared.fixed.by_key.values())):
        return prepared
    module, packed = passes.run(pack_module, prepared.module, wanted, prepared.fixed)
    return prepared._replace(module=module, passes=passes, packed=tuple(packed))


def packing_if_need_be(prepared: Prepared, attempt: Callable[[Prepared], Form]) -> Form:
    """Compile one chip, with the weights packed that the options ask for or that must be."""
    return packing_before_streaming(prepared, lambda x, pack: attempt(with_packed_weights(x, pack)))


def packing_before_streaming(prepared: Prepared, attempt: Callable[[Prepared, bool], Form]) -> Form:
    """Compile with a quantised model's weights expanded, or if that does not fit, with them packed.

    `attempt` is told whether to pack them. Only then may it stream, which is far slower.
    """
    options = prepared.options
    if options.weight_format or not options.quantised:
        return attempt(prepared, False)
    with suppress(DoesNotFitError):
        return attempt(prepared._replace(options=replace(options, stream=False)), False)
    return attempt(prepared, True)


def compile_prepared(prepared: Prepared) -> list[Compiled]:
    """Plan, build and check a Program.

    Of these passes, only `pack_weights` may read a constant of more than one number: see `cache/`.
    """
    model, options, fixed, module, findings, *_ = prepared
    passes = Passes(prepared.passes)

    def placed(module: Module) -> tuple[Planned, Built]:
        limits = first_limits(module, options.target, options.effort, fixed, options.library)
        limits = replace(limits, forwarding=not options.scheduler)  # a user's scheduler need not know rule R7
        return until_placed(limits, partial(search, module, passes), partial(build, module, options, passes))

    planned, built = until_streamed(module, options.target, placed) if options.stream else placed(module)
    entries = map(with_empty_ports, built.executable.entries, model.blocks)
    built = built._replace(executable=replace(built.executable, entries=tuple(entries)))

    passes.run(pack_weights, built.recipes, built.executable.image)
    passes.run(check, built.executable)
    return _by_entry_point(model, options, findings, planned, built, passes)


def prepare(
    graphs: Mapping[str, Block], options: Options, passes: Passes, findings: Mapping[str, list[Finding]]
) -> list[Block]:
    """Simplify each entry point's Graph, and give it its precision."""
    precisions = ["model" if x in options.full_precision else options.precision or "model" for x in graphs]
    simplified = [_simplified(graph, options, passes) for graph in graphs.values()]
    narrowed = passes.run(set_precisions, simplified, precisions, options.keep_f32)
    prepared = []
    for (name, original), graph, precision in zip(graphs.items(), narrowed, precisions, strict=True):
        samples = _with_state(original, options.samples.get(name, ()))
        prepared.append(_finished(graph, precision, samples, options, passes, findings[name]))
    return prepared


def _simplified(graph: Block, options: Options, passes: Passes) -> Block:
    for simplification in track("Simplifying", [without_empty_ports, *SIMPLIFICATIONS]):
        graph = passes.run(simplification, graph)
    if options.kernels == "assembly":  # whose softmax is faster without a scale
        graph = passes.run(scale_queries, graph)
    return graph


def _finished(
    graph: Block, precision: str, samples: Runs, options: Options, passes: Passes, findings: list[Finding]
) -> Block:
    """Run the passes that follow the choice between F16 and F32."""
    graph = passes.run(sharpen_log_sums, graph)
    graph = passes.run(widen_scatters, graph)
    if precision == "fp8":
        graph = passes.run(use_fp8, graph, samples, options.keep_f16, options.target.chip_bytes, findings)
    graph = passes.run(warn_of_vanishing_weights, graph)
    return passes.run(mark_masking_sums, graph)


def search(module: Module, passes: Passes, limits: Limits) -> Planned:
    """Find a Plan within some limits of memory."""
    refuse_long_code(module, limits.target)
    module = passes.run_on_each(update_in_place, module)  # so that tiling knows what is live
    module, expansions = passes.run(expand_weights, module, limits)
    module = passes.run_on_each(multiply_bytes_in_f32, module)
    module, paddings = passes.run(pad_queries, module, limits)
    module, tilings = passes.run(tile_loops, module, limits)
    module = passes.run_on_each(split_softmax, module)
    module = passes.run_on_each(spread_long_softmax, module, partial(has_long_rows, limits=limits))
    module = passes.run_on_each(share_repeated_operands, module)
    module = passes.run_on_each(update_in_place, module)
    refuse_huge_tensors(module, limits.target)
    # Weights are packed to save memory, so none is spent on replicas beside them.
    is_tight = limits.failures >= 2 or any(x.packed for x in expansions.by_key.values())
    limits = replace(limits, spare=0) if is_tight else with_spare_memory(module, limits)
    plan = passes.run(make_plan, module, limits, expansions | paddings | tilings | forms_in(limits.fixed))
    plan.verify(limits.target.tiles)
    return Planned(module, limits, plan)


def build(module: Module, options: Options, passes: Passes, plan: Plan) -> Built:
    """Turn a Plan into a Program. Raises DoesNotFitError if its buffers cannot be placed."""
    output_names = [entry.output_names for entry in module.entries]
    lowered = passes.run(lower, plan, options.target, options.library)
    schedule = passes.run(form_supersteps, lowered)
    executable, recipes = passes.run(
        link, schedule, options.target, output_names, options.scheduler, options.no_weights
    )
    return Built(schedule, executable, recipes)


def _with_state(graph: Block, samples: Runs) -> list[list[Array]]:
    """Each sample's inputs, and then the state that the samples before it have left."""
    state, complete = [x.initial for x in graph.state], []
    for sample in samples:
        complete.append([*with_stand_ins(sample), *state])
        if state:
            state = graph.evaluate(*sample, *state)[len(graph.results) :]
    return complete


def _by_entry_point(
    model: Module,
    options: Options,
    findings: dict[str, list[Finding]],
    planned: Planned,
    built: Built,
    passes: Passes,
) -> list[Compiled]:
    forms = zip(
        model.entries, planned.module.entries, planned.plan.entries, built.schedule.entries, strict=True
    )
    return [
        Compiled(
            model=original.block,
            options=options,
            graph=entry.block,
            findings=findings[original.name],
            limits=planned.limits,
            plan=replace(planned.plan, entries=(plan,)),
            estimates=estimates_of(plan, schedule),
            probes=probes_of(planned.plan, schedule),
            executable=built.executable.select(original.name),
            passes=passes,
            module=planned.module,
            recipes=built.recipes,
        )
        for original, entry, plan, schedule in forms
    ]
