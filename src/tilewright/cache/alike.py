"""Compile once for all the chips whose Modules differ only in their weights' values and in their names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tilewright.cache import Compilation, entry
from tilewright.cache.key import NotCacheableError, key_of
from tilewright.graph.passes.renaming import renamed
from tilewright.graph.passes.reroll import generalised_name
from tilewright.lowering import pack_weights
from tilewright.pipeline import Prepared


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


def with_other_weights(compiled: Compilation, prepared: Prepared) -> Compilation:
    """A chip's Program, from that of a chip that is alike. They share every table but the image."""
    result = Compilation(prepared)
    result.executable, result.decisions = compiled.executable, compiled.decisions
    result.cached, result.recipes = compiled.cached, []
    if compiled.recipes:
        before, after = (key_of(x, with_names=False).constants for x in (compiled.prepared, prepared))
        result.recipes = entry.with_other_constants(compiled.recipes, before, after)
        result.executable = replace(compiled.executable, image=compiled.executable.image.copy())
        pack_weights(result.recipes, result.executable.image)
    return result
