"""Compile a model for several chips: cut it, and compile each kind of chip once.

A cut is chosen from estimates of memory. If a chip then does not fit, the model is cut again with less room
on each chip, and with more chips if their number is ours to choose.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import msgspec

from tilewright.arrays import round_up
from tilewright.bounds import too_large
from tilewright.cache import Compilation
from tilewright.cache.alike import alike_groups, compile_alike, compile_on_cluster, with_common_names
from tilewright.errors import DoesNotFitError, InputError, UnsupportedError
from tilewright.graph.module import Module
from tilewright.graph.passes import reroll, simplify
from tilewright.numerics.packing import bytes_per_weight
from tilewright.options import AUTO, Options
from tilewright.partition.capacity import weight_room
from tilewright.partition.choosing import Candidate, Cutter
from tilewright.partition.partition import Partition
from tilewright.pipeline import (
    Passes,
    Prepared,
    packing_before_streaming,
    prepare_for_chip,
    with_packed_weights,
)
from tilewright.planner.capacity import resident_bytes
from tilewright.planner.choices import Choices, Cut, parse_choices
from tilewright.planner.experts import forms_in
from tilewright.planner.keys import for_model
from tilewright.planner.packets import reserve_packets
from tilewright.program.wiring import Wiring
from tilewright.progress import busy, track
from tilewright.target import Target

ATTEMPTS = 4
ROOM_KEPT = 0.85
"""After a chip has not fitted, the next cut gives each chip this share of what the fullest had."""
_STREAMING = "read weights from the host with --stream"


class CompiledChips(NamedTuple):
    compilations: list[Compilation]  # for each chip
    wirings: list[Wiring]  # for each entry point
    cut: Cut
    groups: list[list[int]]  # the chips that share each Program
    forms: Choices  # of mixtures of experts, which were chosen before the cut

    @property
    def plan(self) -> str:
        """The cut, and the choices of each chip that was compiled, as a plan file."""
        texts = {first: self.compilations[first].decisions[0].plan for first, *_ in self.groups}
        by_chip = {number: parse_choices(text, "") for number, text in texts.items()}
        return str(replace(self.forms, cut=self.cut, by_chip=by_chip))

    @property
    def notes(self) -> list[str]:
        """What the summary says of the cut."""
        ranks = self.cut.ranks or 1
        stages = len(self.compilations) // ranks
        if stages == 1:
            return [f"The model is split by tensors over {ranks} chips."]
        split = f", each split by tensors over {ranks} chips" if ranks > 1 else ""
        return [f"The model is cut into a pipeline of {stages} stages{split}."]


def compile_for_chips(prepared: Prepared) -> CompiledChips:
    """Cut a whole model, as `prepare_model` gives it, and compile its chips."""
    _refuse_empty_ports(prepared.model)
    return packing_before_streaming(prepared, _until_fitted)


def _until_fitted(prepared: Prepared, pack_quantised: bool) -> CompiledChips:
    options = prepared.options
    wanted, room = _wanted_cut(options), weight_room(options.target)
    weight_format = options.weight_format or ("int8" if pack_quantised else None)
    with busy("Cutting"):
        cutter = Cutter(
            prepared.module, options.target, bytes_per_weight(weight_format) if weight_format else None
        )
    failures: dict[Cut, DoesNotFitError] = {}
    least, parallel = 2, options.parallel
    for _ in range(ATTEMPTS):
        chips = wanted.chips or _fewest_chips(cutter, wanted, options, room, least)
        with busy("Cutting"):
            candidate = cutter.best(msgspec.structs.replace(wanted, chips=chips), parallel, room)
        if candidate.cut in failures:
            break
        _refuse_overfull(cutter, candidate, options)
        try:
            return _compile(prepared, cutter.partition(candidate), candidate.cut, pack_quantised)
        except DoesNotFitError as error:
            failures[candidate.cut] = error
            if parallel == AUTO and candidate.ranks > 1 and not wanted.ranks and not cutter.needs_ranks:
                parallel = "pipeline"  # a rank has the code of more layers than a stage has
                continue
            room = _less_room(min(room, candidate.balance.fullest), error, options.target)
            least = chips + 1
    raise list(failures.values())[-1]


def _less_room(tried: int, error: DoesNotFitError, target: Target) -> int:
    """The room for the next cut. If the chip's code was longer than expected, that says how much less."""
    beside_its_code = weight_room(target, cast(int, error.report.get("code") or 0))
    return beside_its_code if beside_its_code < tried else max(int(ROOM_KEPT * tried), 1)


def _refuse_empty_ports(model: Module) -> None:
    for block in model.blocks:
        for value in (*block.arguments, *block.results):
            if not value.size:
                raise UnsupportedError(
                    f"an input or output is {value.type}, and one that is empty is supported only on one chip"
                )


def _wanted_cut(options: Options) -> Cut:
    """What the options and the plan ask for together."""
    plan = options.fixed
    cut = plan.cut or Cut()
    if key := next((key for key in plan.by_key if key not in forms_in(plan).by_key), None):
        raise plan.refusal(key, f"a plan for several chips names the chip, as in [chip.0.{str(key)[1:]}")
    for own in plan.by_chip.values():
        if key := next(iter(forms_in(own).by_key), None):
            raise own.refusal(key, "a mixture's form is chosen before the cut, so its table names no chip")
    chips = options.chips_asked if isinstance(options.chips_asked, int) else None
    if chips and cut.ranks:
        if chips % cut.ranks:
            raise InputError(f"{plan.source}: {chips} chips cannot be divided into stages of {cut.ranks}")
        if cut.ranks != {"pipeline": 1, "tensor": chips}.get(options.parallel, cut.ranks):
            raise InputError(
                f"{plan.source} has {cut.ranks} of its {chips} chips in each stage, which "
                f"--parallel {options.parallel} does not allow"
            )
    return msgspec.structs.replace(cut, chips=chips)


def _fewest_chips(cutter: Cutter, wanted: Cut, options: Options, room: int, least: int) -> int:
    ranks, most = wanted.ranks or 1, options.target.links.most_chips
    chips = round_up(max(cutter.fewest_chips(options.parallel, room), least), ranks)
    if chips > most:
        cause = f"it needs about {chips} chips, and at most {most} of {options.target.name} can be joined"
        raise too_large(cause, "", cutter.resident_bytes, most * room, [_STREAMING])
    return chips


def _refuse_overfull(cutter: Cutter, candidate: Candidate, options: Options) -> None:
    """Raise DoesNotFitError if some chip's weights and state are more than it has, and cannot stream."""
    needed, available = candidate.balance.fullest, options.target.chip_bytes
    if needed <= available or options.stream:
        return
    if name := cutter.indivisible(available):
        cause = (
            f"the weights of {name} cannot be divided among chips, and exceed a chip's {available:,} bytes"
        )
        error = too_large(cause, "", needed, available, [_STREAMING])
        error.report["chips"] = None
        raise error
    chips = max(cutter.fewest_chips(options.parallel, weight_room(options.target)), candidate.chips + 1)
    cause = (
        f"its weights and state take {cutter.resident_bytes:,} bytes. Of {candidate.chips} chips, the "
        f"fullest would hold {needed:,}, and a chip has {available:,}"
    )
    advice = [f"use {chips} chips"] if chips <= options.target.links.most_chips else []
    error = too_large(cause, "", needed, available, [*advice, _STREAMING])
    error.report["chips"] = chips
    raise error


def _compile(whole: Prepared, partition: Partition, cut: Cut, pack_quantised: bool) -> CompiledChips:
    plans = whole.options.fixed.by_chip
    if stray := [chip for chip in plans if chip not in range(len(partition.modules))]:
        raise InputError(
            f"{plans[stray[0]].source}: the chips are numbered from 0 to {len(partition.modules) - 1}"
        )
    modules = reserve_packets(partition.modules, partition.wirings, whole.options.target)
    chips = [_prepare_chip(whole, module) for module in track("Preparing chips", modules)]
    for group in alike_groups(chips):
        for number, prepared in zip(group, with_common_names([chips[x] for x in group]), strict=True):
            # A chip that the plan does not name follows the first one that is like it.
            plan = plans.get(number, plans.get(group[0], Choices()))
            planned = prepared._replace(fixed=for_model(plan, *prepared.module.blocks))
            chips[number] = with_packed_weights(planned, pack_quantised)

    groups = alike_groups(chips)
    fullest_first = sorted(groups, key=lambda group: -resident_bytes(chips[group[0]].module))
    work = [{number: chips[number] for number in group} for group in fullest_first]
    if address := whole.options.cluster:
        compiled = compile_on_cluster(work, address)
    else:
        compiled = {n: x for group in track("Compiling chips", work) for n, x in compile_alike(group).items()}
    in_order = [compiled[number] for number in range(len(chips))]
    return CompiledChips(in_order, partition.wirings, cut, groups, forms_in(whole.fixed))


def _prepare_chip(whole: Prepared, module: Module) -> Prepared:
    """Roll a chip's layers into loops again, and run the passes that any one chip's Module gets."""
    passes = Passes(whole.passes)
    options = replace(whole.options, chips=None, parallel=AUTO, fixed=Choices())
    written_out = passes.run_on_each(simplify, module)
    rolled = passes.run_on_each(simplify, passes.run_on_each(reroll, written_out))
    return prepare_for_chip(Prepared(rolled, options, Choices(), rolled, whole.findings, passes), written_out)
