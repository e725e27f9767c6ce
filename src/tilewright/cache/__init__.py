"""Compiled programs on disk, so that a model is planned, linked and checked only once.

The passes that read weights' values run every time. What comes after them depends only on the prepared
Graph's structure, so that is the key (`key.py`). An entry is the checked Program without its weights, and
the recipes that pack them (`entry.py`). So other weights in the same model are a hit, and are packed anew.
"""

from contextlib import suppress
from dataclasses import dataclass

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
    executable: Executable
    decisions: list[Decisions]  # of each entry point
    recipes: list[Recipe]  # that packed the weights into its image, if that was done in this process
    cached: bool  # whether the Program came from the cache
    known_forms: list[Compiled] | None = None

    @property
    def forms(self) -> list[Compiled]:
        """The Plan and all else that led to each entry point. After a hit, this has to compile."""
        if self.known_forms is None:
            self.known_forms = compile_prepared(self.prepared)
        return self.known_forms


def compile_through_cache(prepared: Prepared) -> Compilation:
    """Read a model's Program from the cache, or else compile it and keep it there."""
    folder = store.folder()
    try:
        key = key_of(prepared) if folder else None
    except NotCacheableError:
        key = None
    if not (folder and key):
        return _compile(prepared)
    if data := store.get(folder, key.digest):
        with busy("Reading the cache"):
            executable, decisions, recipes = entry.decode(data, key.constants)
        pack_weights(recipes, executable.image)
        return Compilation(prepared, executable, decisions, recipes, cached=True)
    result = _compile(prepared)
    with suppress(NotCacheableError):
        data = entry.encode(result.executable, result.decisions, result.recipes, key.constants)
        store.put(folder, key.digest, data)
    return result


def _compile(prepared: Prepared) -> Compilation:
    forms = compile_prepared(prepared)
    decisions = [decisions_of(compiled) for compiled in forms]
    first = forms[0]
    return Compilation(prepared, first.executable, decisions, first.recipes, cached=False, known_forms=forms)
