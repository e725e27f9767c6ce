"""Compile once for all the chips whose Modules differ only in their weights' values and in their names."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import cast

from tilewright.cache import Compilation, compile_through_cache, entry
from tilewright.cache.key import NotCacheableError, key_of
from tilewright.cluster import Cluster
from tilewright.errors import DoesNotFitError
from tilewright.graph.passes.renaming import renamed
from tilewright.graph.passes.reroll import generalised_name
from tilewright.lowering import pack_weights
from tilewright.pipeline import Prepared
from tilewright.program import Executable
from tilewright.progress import track
from tilewright.reports.provenance import Decisions


def alike_groups(chips: Sequence[Prepared]) -> list[list[int]]:
    """The chips' numbers, in groups that can share one Program."""
    groups: dict[object, list[int]] = {}
    for number, prepared in enumerate(chips):
        shape: object = number
        with suppress(NotCacheableError):
            shape = key_of(prepared, with_names=False).digest
        groups.setdefault(shape, []).append(number)
    return list(groups.values())


def with_common_names(group: Sequence[Prepared]) -> list[Prepared]:
    """Some alike chips, with a star in each name for a number that differs among them."""
    if len(group) == 1:
        return list(group)
    names = [key_of(x, with_names=False).names for x in group]
    common = [generalised_name(list(each)) for each in zip(*names, strict=True)]
    return [
        x._replace(module=renamed(x.module, dict(zip(own, common, strict=True))))
        for x, own in zip(group, names, strict=True)
    ]


def compile_alike(chips: Mapping[int, Prepared]) -> dict[int, Compilation]:
    """Compile the first of some alike chips, by number, and pack the others' weights into its Program."""
    first, *others = chips
    try:
        compiled = compile_through_cache(chips[first])
    except DoesNotFitError as error:
        advice = [*cast(list[str], error.report.get("advice", [])), "use more chips"]
        report = error.report | {"chip": first, "advice": advice}
        raise DoesNotFitError(f"on chip {first}, {error}; use more chips", report) from None
    return {first: compiled} | {number: _with_other_weights(compiled, chips[number]) for number in others}


def compile_on_cluster(groups: Sequence[Mapping[int, Prepared]], address: str) -> dict[int, Compilation]:
    """`compile_alike` for each group, on the workers of a Dask cluster."""
    compiled = {}
    with closing(Cluster(address)) as cluster:
        futures = []
        for group in groups:
            portable = {number: _portable(prepared) for number, prepared in group.items()}
            futures.append(cluster.submit(_compile_on_worker, portable))
        for group, future in zip(groups, track("Compiling chips", futures), strict=True):
            for number, (executable, decisions, cached) in cluster.result(future).items():
                compiled[number] = Compilation(group[number], executable, decisions, [], cached)
    return compiled


def _portable(prepared: Prepared) -> Prepared:
    """What a worker needs, which is neither the model's first form nor its framework's objects."""
    module = prepared.module
    state = tuple(replace(x, key=number) for number, x in enumerate(module.state))
    module = replace(module, state=state).with_blocks(module.blocks)
    return prepared._replace(model=module, module=module)


def _compile_on_worker(chips: Mapping[int, Prepared]) -> dict[int, tuple[Executable, list[Decisions], bool]]:
    """A pickle does not keep which arrays share memory, so the chips are compared again."""
    numbers = list(chips)
    compiled: dict[int, Compilation] = {}
    for group in alike_groups(list(chips.values())):
        compiled |= compile_alike({numbers[x]: chips[numbers[x]] for x in group})
    return {number: (x.executable, x.decisions, x.cached) for number, x in compiled.items()}


def _with_other_weights(compiled: Compilation, prepared: Prepared) -> Compilation:
    """A chip's Program, from that of a chip that is alike. They share every table but the image."""
    executable = compiled.executable
    recipes = []
    if compiled.recipes:
        before, after = (key_of(x, with_names=False).constants for x in (compiled.prepared, prepared))
        try:
            recipes = entry.with_other_constants(compiled.recipes, before, after)
        except NotCacheableError:  # streaming has cut weights whose source cannot be told by their address
            return compile_through_cache(prepared)
        executable = replace(executable, image=executable.image.copy())
        pack_weights(recipes, executable.image)
    return Compilation(prepared, executable, compiled.decisions, recipes, compiled.cached)
