"""From a module, an exported program or a `.pt2` file to a Model."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.model import Model
from tilewright.frontends.pytorch.convention import TorchConvention
from tilewright.frontends.pytorch.translate import as_numpy, translate
from tilewright.graph.builder import finish


def import_module(model: torch.nn.Module | ExportedProgram, example_inputs: Any) -> Model:
    model = getattr(model, "_orig_mod", model)  # what `torch.compile` has wrapped
    if isinstance(model, ExportedProgram):
        exported, notices = _with_fixed_shapes(model, example_inputs), list[str]()
    else:
        exported, notices = _export_without_a_cache_if_need_be(model, *_arguments(example_inputs))
    graph, exported = translate(exported)
    convention = TorchConvention(exported)

    def reference(*inputs: Array) -> list[Array]:
        args, kwargs = convention.arguments(inputs)
        given = _tensors((args, kwargs))
        with torch.no_grad(), _inferring(model):
            results = (model.module() if isinstance(model, ExportedProgram) else model)(*args, **kwargs)
        return [as_numpy(x) for x in (*_tensors(results), *(given[i] for i in convention.changed.values()))]

    return Model(
        type(model).__name__,
        finish(graph)[0],
        convention.output_names(),
        convention,
        reference,
        "PyTorch",
        output_types=convention.output_types(),
        notices=notices,
    )


class Function(torch.nn.Module):
    """A plain function of tensors, as the module that `torch.export` needs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def import_file(path: Path, example_inputs: Any) -> Model:
    """What `torch.export.save` wrote."""
    logger = logging.getLogger("torch.export")
    disabled, logger.disabled = logger.disabled, True  # it would print the traceback of a first attempt
    try:
        with path.open("rb") as file, warnings.catch_warnings():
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
    return _export(exported.module(), *(own or _arguments(example_inputs)))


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
        return _export(module, args, kwargs), []
    except UnsupportedError as error:
        if not (configs and "Cache" in str(error)):
            raise
    try:
        for config in configs:
            config.use_cache = False
        return _export(module, args, kwargs), [
            "The model is compiled with use_cache=False: it returns no cache."
        ]
    finally:
        for config in configs:
            config.use_cache = True


def _export(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    args, kwargs = pytree.tree_map_only(np.ndarray, torch.tensor, (args, kwargs))
    # Export would take one tensor that is given twice for two names of one input.
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), (args, kwargs))
    with torch.no_grad(), _inferring(module):
        try:
            return torch.export.export(module, args, kwargs)
        except Exception as error:
            failure = error
        try:
            module(*args, **kwargs)
        except Exception as error:
            raise InputError(f"the model cannot run on the example inputs: {_first_line(error)}") from error
    raise UnsupportedError(f"torch.export cannot trace the model: {_first_line(failure)}") from failure


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _inferring(model: object) -> Iterator[None]:
    """Evaluation mode, for the while."""
    modes = {x: x.training for x in model.modules()} if isinstance(model, torch.nn.Module) else {}
    try:
        _set_modes(dict.fromkeys(modes, False))
        yield
    finally:
        _set_modes(modes)


def _set_modes(modes: Mapping[torch.nn.Module, bool]) -> None:
    """Parents first, and by `train`, which a module may override, and which an exported one refuses."""
    for module, training in modes.items():
        if module.training != training:
            with suppress(NotImplementedError):
                module.train(training)
            module.training = training
