"""From a module, an exported program or a `.pt2` file to a Model."""

import inspect
import logging
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.model import Model
from tilewright.frontends.pytorch.convention import TorchConvention
from tilewright.frontends.pytorch.exporting import TRACING, export, inferring, restoring
from tilewright.frontends.pytorch.meta import standing_in
from tilewright.frontends.pytorch.tensors import as_numpy, holds_codes
from tilewright.frontends.pytorch.translate import translate
from tilewright.graph import Block
from tilewright.graph.builder import finish


def import_module(model: torch.nn.Module | ExportedProgram, example_inputs: Any) -> Model:
    model = getattr(model, "_orig_mod", model)  # what `torch.compile` has wrapped
    with TRACING, standing_in(model):
        if isinstance(model, ExportedProgram):
            exported, notices = _with_fixed_shapes(model, example_inputs), list[str]()
        else:
            exported, notices = _export_without_a_cache_if_need_be(model, *_arguments(example_inputs))

    def graph_sharing(keys: Collection[Hashable]) -> Block:
        with TRACING:
            return finish(translate(exported, keys).graph)[0]

    return replace(_translated(model, exported), notices=notices, graph_sharing=graph_sharing)


def _translated(model: torch.nn.Module | ExportedProgram, exported: ExportedProgram) -> Model:
    with TRACING:
        graph, changed, state = translate(exported)
    convention = TorchConvention(exported, changed)

    def reference(*inputs: Array) -> list[Array]:
        """What PyTorch computes from the module's state, which is left as it was."""
        args, kwargs = convention.arguments(inputs)
        given = _tensors((args, kwargs))
        with TRACING, torch.no_grad(), inferring(model):
            module = model.module() if isinstance(model, ExportedProgram) else model
            with restoring(state):
                results = [x.clone() for x in _tensors(module(*args, **kwargs))]
        return [as_numpy(x) for x in (*results, *(given[i] for i in convention.changed.values()))]

    return Model(
        type(model).__name__,
        finish(graph)[0],
        convention.output_names(),
        convention,
        reference,
        "PyTorch",
        output_types=convention.output_types(),
        quantised=holds_codes([*exported.state_dict.values(), *exported.constants.values()]),
    )


class Function(torch.nn.Module):
    """A plain function of tensors, or a module's method, as the module that `torch.export` needs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        is_builtin = inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)
        # Export reads the signature, which a built-in function such as `torch.relu` does not have.
        self.forward = (lambda *inputs: function(*inputs)) if is_builtin else function
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
            self.module = owner  # so that it is put in evaluation mode, and its tensors keep their names


def import_file(path: Path, example_inputs: Any) -> Model:
    """What `torch.export.save` wrote."""
    logger = logging.getLogger("torch.export")
    disabled, logger.disabled = logger.disabled, True  # it would print the traceback of a first attempt
    try:
        with TRACING, path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exported = torch.export.load(file)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:
        raise InputError(
            f"{path} is not a whole program as torch.export.save writes it, or it needs a class that "
            "is not imported"
        ) from error
    finally:
        logger.disabled = disabled
    return replace(import_module(exported, example_inputs), name=path.name)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _with_fixed_shapes(exported: ExportedProgram, example_inputs: Any) -> ExportedProgram:
    """A program with dynamic shapes takes those of the example inputs: the caller's, or else its own."""
    if not any(
        type(size) is not int
        for node in exported.graph.find_nodes(op="placeholder")
        for size in getattr(node.meta.get("val"), "shape", ())
    ):
        return exported
    own = example_inputs is None and exported.example_inputs
    return export(exported.module(), *(own or _arguments(example_inputs)))


def _arguments(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if example_inputs is None:
        raise InputError(
            "a torch.nn.Module needs example inputs, which fix its shapes: tw.compile(module, (x,))"
        )
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    return tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,), {}


def _export_without_a_cache_if_need_be(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[ExportedProgram, list[str]]:
    """A decoder from `transformers` returns its cache by default, as an object that cannot be exported."""
    configs: list[Any] = [
        x for part in module.modules() if getattr(x := getattr(part, "config", None), "use_cache", False)
    ]
    try:
        return export(module, args, kwargs), []
    except UnsupportedError as error:
        if not (configs and "Cache" in str(error)):
            raise
    try:
        for config in configs:
            config.use_cache = False
        return export(module, args, kwargs), [
            "The model is compiled with use_cache=False: it returns no cache."
        ]
    finally:
        for config in configs:
            config.use_cache = True
