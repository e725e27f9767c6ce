"""From a model in any form to a Graph. Front ends only translate: what is clever is a Graph pass."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.model import Convention, Model
from tilewright.graph import Graph
from tilewright.graph.builder import finish
from tilewright.progress import busy
from tilewright.workloads import WORKLOADS

__all__ = ["Convention", "Model", "import_model"]

HLO_SUFFIXES = (".pb", ".binpb", ".hlo", ".txt", ".mlir", ".mlirbc", ".stablehlo")
"""Which kind of HLO such a file holds is told by its content."""


def import_model(
    model: Any,
    example_inputs: Any = None,
    dims: Mapping[str, int] | None = None,
    images: Sequence[Path] = (),
    texts: Sequence[str] = (),
    weights: Sequence[int] = (),
) -> Model:
    if isinstance(model, Model):
        return model
    dims = dict(dims or {})
    for name, size in dims.items():
        if not isinstance(size, int) or size < 1:
            raise InputError(f"the size {name} must be a whole number of at least 1, not {size!r}")
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    if (images or texts) and not name.startswith("hf:"):
        raise InputError(
            f"{'an image' if images else 'text'} needs an hf: model's own preprocessing; "
            "give other models arrays with --input"
        )
    if dims and not name:
        raise InputError(
            "only a built-in or an hf: model has sizes to set; this one takes them from its inputs"
        )

    if not isinstance(weights, Sequence) or isinstance(weights, str):
        raise InputError(
            f"weights lists the positions of arguments, as in weights=(0,), and cannot be {weights!r}"
        )
    if weights and not _is_function(model):
        raise InputError("weights is only for a JAX function's arguments: other models hold their own")

    with busy("Importing"):
        if name in WORKLOADS:
            return _of_graph(name, WORKLOADS[name].graph(dims), WORKLOADS[name].precision)
        if name.startswith("hf:"):
            _require("torch", "transformers", "PIL", extra="torch")
            from tilewright.frontends.hugging_face import import_pretrained

            return import_pretrained(name.removeprefix("hf:"), example_inputs, dims, images, texts)
        if Path(name).suffix.lower() == ".pt2":
            if dims:
                raise InputError(f"{name} has no sizes to set: it takes them from its example inputs")
            _require("torch", extra="torch")
            from tilewright.frontends.pytorch import import_file

            return import_file(Path(name).expanduser(), example_inputs)
        if Path(name).suffix.lower() in HLO_SUFFIXES:
            if dims:
                raise InputError(f"{name} has no sizes to set: an HLO module's are fixed")
            from tilewright.frontends import hlo

            return hlo.import_file(Path(name).expanduser())
        if _is_function(model):
            _require("jax", extra="jax")
            from tilewright.frontends.jax_function import import_function

            return import_function(model, example_inputs, weights)
        if isinstance(model, Graph):
            return _of_graph("graph", model, "model")
        if (torch := sys.modules.get("torch")) and isinstance(
            model, torch.nn.Module | torch.export.ExportedProgram
        ):
            from tilewright.frontends.pytorch import import_module

            return import_module(model, example_inputs)
    raise _not_a_model(model, name)


def _is_function(model: object) -> bool:
    torch = sys.modules.get("torch")
    modules = (torch.nn.Module, torch.export.ExportedProgram) if torch else ()
    return callable(model) and not isinstance(model, (type, *modules))


def _of_graph(name: str, graph: Graph, precision: str) -> Model:
    block, output_names = finish(graph)
    convention = Convention([value.name for value in block.inputs])
    return Model(name, block, output_names, convention, block.evaluate, precision=precision)


def _require(*modules: str, extra: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"this model needs {missing[0]}: in Tilewright's checkout, run  pip install '.[{extra}]'"
        )


def _not_a_model(model: object, name: str) -> Exception:
    named = (
        f"{', '.join(WORKLOADS)}, hf:ID, hf:FOLDER, a .pt2, .pb, .hlo or .mlir file or a saved .twp program"
    )
    if isinstance(model, Mapping):
        return InputError(
            "this is a state dict, which has no operations: load it into its module, and pass that"
        )
    if not name:
        return InputError(
            "a model is a torch.nn.Module, an ExportedProgram, a JAX function, a tw.Graph or a name, "
            f"not {type(model).__name__}"
        )
    if os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return UnsupportedError(
            f"cannot import {name}: there is no front end for such files. A model is {named}"
        )
    return InputError(f"there is no model or file named {name!r}. A model is {named}")
