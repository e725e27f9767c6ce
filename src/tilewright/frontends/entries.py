"""A model with several entry points, which users give as a dict of models by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright.errors import InputError
from tilewright.frontends.model import Model
from tilewright.graph import Graph


def has_entry_points(model: object) -> bool:
    """Whether it is a dict of models, and not, say, a state dict."""
    if not isinstance(model, Mapping) or not model:
        return False
    return all(callable(x) or isinstance(x, Graph) or hasattr(x, "graph") for x in model.values())


def by_entry_point(given: Any, models: Mapping[str, Any], what: str) -> dict[str, Any]:
    """An argument of `tw.compile` that has a part for each entry point. A missing part is None."""
    for name in models:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"an entry point's name must be a Python identifier, and {name!r} is not")
    if given is None:
        return dict.fromkeys(models)
    if not isinstance(given, Mapping):
        raise InputError(f"with several entry points, {what} must be a dict by their names")
    if unknown := [name for name in given if name not in models]:
        raise InputError(f"{what} has {unknown[0]!r}, but the entry points are: {', '.join(models)}")
    return {name: given.get(name) for name in models}


def with_shared_state(models: Mapping[str, Model]) -> dict[str, Model]:
    """Make a buffer that one entry point changes state in the others too, where it looked like a weight."""
    keys = {state.key for model in models.values() for state in model.graph.state}
    shared = dict(models)
    for name, model in models.items():
        if model.graph_sharing and keys - {state.key for state in model.graph.state}:
            shared[name] = replace(model, graph=model.graph_sharing(keys))
    return shared
