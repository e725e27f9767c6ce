"""Compiled programs on disk, so that a model is planned, linked and checked only once.

The passes that read weights' values run every time. What comes after them depends only on the prepared
Graph's structure, so that is the key (`key.py`). An entry is the checked Program without its weights, and
the recipes that pack them (`entry.py`). So other weights in the same model are a hit, and are packed anew.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.cache import entry, store
from tilewright.cache.key import NotCacheableError, key_of
from tilewright.lowering import pack_weights
from tilewright.lowering.image import Recipe
from tilewright.pipeline import Compiled, Prepared, compile_prepared
from tilewright.program import Executable
from tilewright.progress import busy
from tilewright.reports.provenance import Decisions, decisions_of


@dataclass
class Compilation:
    """A prepared model, and its Program."""

    prepared: Prepared
    cached: bool = field(init=False, default=False)  # whether the Program came from the cache
    executable: Executable = field(init=False)
    decisions: list[Decisions] = field(init=False)  # of each entry point
    recipes: list[Recipe] = field(init=False)  # that packed the weights into its image

    @cached_property
    def forms(self) -> list[Compiled]:
        """The Plan and all else that led to each entry point. After a hit, this has to compile."""
        return compile_prepared(self.prepared)


def compile_through_cache(prepared: Prepared) -> Compilation:
    result, folder = Compilation(prepared), store.folder()
    try:
        key = key_of(prepared) if folder else None
    except NotCacheableError:
        key = None

    if folder and key and (data := store.get(folder, key.digest)):
        with busy("Reading the cache"):
            result.executable, result.decisions, result.recipes = entry.decode(data, key.constants)
        pack_weights(result.recipes, result.executable.image)
        result.cached = True
        return result

    result.executable, result.recipes = result.forms[0].executable, result.forms[0].recipes
    result.decisions = [decisions_of(compiled) for compiled in result.forms]
    if folder and key:
        with suppress(NotCacheableError):
            data = entry.encode(result.executable, result.decisions, result.recipes, key.constants)
            store.put(folder, key.digest, data)
    return result
