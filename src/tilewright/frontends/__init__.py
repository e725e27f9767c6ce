"""From a model in any form to a Graph. Front ends only translate: what is clever is a Graph pass."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from operator import attrgetter
from pathlib import Path
from typing import Any

from tilewright.errors import InputError, UnsupportedError
from tilewright.extras import require_extra
from tilewright.frontends.model import Convention, Model, Text
from tilewright.graph import Graph
from tilewright.graph.builder import finish
from tilewright.progress import busy
from tilewright.workloads import WORKLOADS
from tilewright.workloads.weights import blank_weights

__all__ = ["Convention", "Model", "import_model"]

HLO_SUFFIXES = (".pb", ".binpb", ".hlo", ".txt", ".mlir", ".mlirbc", ".stablehlo")
"""Which kind of HLO such a file holds is told by its content."""


def checked_sizes(dims: Mapping[str, int]) -> dict[str, int]:
    for name, size in dims.items():
        if not isinstance(size, int) or size < 1:
            raise InputError(f"the size {name} must be a whole number of at least 1, not {size!r}")
    return dict(dims)


def import_model(
    model: Any,
    example_inputs: Any = None,
    dims: Mapping[str, int] | None = None,
    images: Sequence[Path] = (),
    texts: Sequence[Text] = (),
    weights: Sequence[int] = (),
    state: Sequence[int] = (),
    sounds: Sequence[Path] = (),
    no_weights: bool = False,
) -> Model:
    """With `no_weights`, a built-in model's weights are not drawn, and those of an `hf:` model not read."""
    if isinstance(model, Model):
        return model
    dims = checked_sizes(dims or {})
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    if (images or texts or sounds) and not name.startswith("hf:"):
        raise InputError(
            f"{'an image' if images else 'text' if texts else 'a sound'} needs an hf: model's own "
            "preprocessing; give other models arrays with --input"
        )
    for keyword, positions in (("weights", weights), ("state", state)):
        if not isinstance(positions, Sequence) or isinstance(positions, str):
            raise InputError(
                f"{keyword} lists the positions of arguments, as in {keyword}=(0,), "
                f"and cannot be {positions!r}"
            )
        if positions and (not _is_function(model) or _holds_tensors(example_inputs)):
            raise InputError(f"{keyword} is only for a JAX function's arguments: other models hold their own")

    with busy("Importing"):
        if name in WORKLOADS:
            with blank_weights() if no_weights else nullcontext():
                return _of_graph(name, WORKLOADS[name].graph(dims), WORKLOADS[name].precision)
        if name.startswith("hf:"):
            require_extra("torch", "torch", "transformers", "PIL")
            from tilewright.frontends.hugging_face import import_pretrained

            return import_pretrained(
                name.removeprefix("hf:"), example_inputs, dims, images, texts, sounds, no_weights
            )
        if Path(name).suffix.lower() == ".onnx" or _is_instance(model, "onnx", "ModelProto"):
            require_extra("onnx", "onnx")
            from tilewright.frontends import onnx

            if name:
                return onnx.import_file(Path(name).expanduser(), example_inputs, dims)
            return onnx.import_proto(model, example_inputs, dims)
        if dims and (not name or Path(name).suffix.lower() in (".pt2", *HLO_SUFFIXES)):
            raise InputError(
                "only a built-in, an hf: or an ONNX model has sizes to set; this one's are fixed"
            )
        return _with_fixed_sizes(model, name, example_inputs, weights, state, no_weights)


def _with_fixed_sizes(
    model: Any, name: str, example_inputs: Any, weights: Sequence[int], state: Sequence[int], no_weights: bool
) -> Model:
    if Path(name).suffix.lower() == ".pt2" or _is_pytorch(model):
        require_extra("torch", "torch")
        from tilewright.frontends import pytorch

        if name:
            return pytorch.import_file(Path(name).expanduser(), example_inputs)
        return pytorch.import_module(model, example_inputs)
    if Path(name).suffix.lower() in HLO_SUFFIXES:
        from tilewright.frontends import hlo

        return hlo.import_file(Path(name).expanduser())
    is_method = _is_pytorch(getattr(model, "__self__", None))
    if _is_function(model) and (is_method or _holds_tensors(example_inputs)):
        from tilewright.frontends import pytorch

        return pytorch.import_module(pytorch.Function(model), example_inputs)
    if _is_function(model):
        require_extra("jax", "jax")
        from tilewright.frontends.jax_function import import_function

        return import_function(model, example_inputs, weights, state, no_weights)
    if isinstance(model, Graph):
        return _of_graph("graph", model, "model")
    raise _not_a_model(model, name)


def _is_instance(model: object, package: str, kind: str) -> bool:
    """Without importing a package that the user has not."""
    return package in sys.modules and isinstance(model, attrgetter(kind)(sys.modules[package]))


def _is_pytorch(model: object) -> bool:
    return any(_is_instance(model, "torch", kind) for kind in ("nn.Module", "export.ExportedProgram"))


def _is_function(model: object) -> bool:
    return callable(model) and not isinstance(model, type) and not _is_pytorch(model)


def _holds_tensors(inputs: object) -> bool:
    if isinstance(inputs, Mapping | tuple | list):
        return any(map(_holds_tensors, inputs.values() if isinstance(inputs, Mapping) else inputs))
    return _is_instance(inputs, "torch", "Tensor")


def _of_graph(name: str, graph: Graph, precision: str) -> Model:
    block, output_names = finish(graph)
    convention = Convention([value.name for value in block.arguments])
    return Model(name, block, output_names, convention, block.first_run, precision=precision)


def _not_a_model(model: object, name: str) -> Exception:
    named = f"{', '.join(WORKLOADS)}, hf:ID, hf:FOLDER, or a file: .onnx, .pt2, .pb, .hlo, .mlir or .twp"
    if isinstance(model, Mapping):
        return InputError(
            "this is a state dict, which has no operations: load it into its module, and pass that"
        )
    if not name:
        return InputError(
            "a model is a torch.nn.Module, an ExportedProgram, a JAX function, an onnx.ModelProto, "
            f"a tw.Graph or a name, not {type(model).__name__}"
        )
    if os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return UnsupportedError(
            f"cannot import {name}: there is no front end for such files. A model is {named}"
        )
    return InputError(f"there is no model or file named {name!r}. A model is {named}")
