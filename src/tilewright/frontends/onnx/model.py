"""From a file or a ModelProto to a Model: its external data, and its inputs' shapes."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.integers import TypedConvention
from tilewright.frontends.model import FEWEST_CODES, Model, bind
from tilewright.frontends.onnx.runtime import Reference
from tilewright.frontends.onnx.tensors import type_name
from tilewright.frontends.onnx.translate import translate
from tilewright.layout.view import Shape


def import_file(path: Path, example_inputs: Any, dims: Mapping[str, int]) -> Model:
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except DecodeError:
        proto = onnx.ModelProto()
    if not (proto.graph.output and proto.opset_import):
        raise InputError(f"{path} is not an ONNX model: it is another kind of file, or it has been cut short")
    for tensor in proto.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location" and not (path.parent / entry.value).is_file():
                raise InputError(f"{path} keeps its weights in {path.parent / entry.value}, which is missing")
    is_external = any(tensor.external_data for tensor in proto.graph.initializer)
    try:
        onnx.load_external_data_for_model(proto, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"cannot read the external data of {path}: {error}") from error
    return import_proto(proto, example_inputs, dims, path.name, source=path if is_external else None)


class OnnxConvention(TypedConvention):
    """Gives bf16, which is carried in F32, its own type again."""

    def __init__(self, names: Sequence[str], types: Sequence[str], output_types: Sequence[str]) -> None:
        super().__init__(names, types)
        self.output_types = list(output_types)

    def rebuild(self, outputs: Sequence[Array]) -> Any:
        return super().rebuild([x.astype(name) for x, name in zip(outputs, self.output_types, strict=True)])


def inputs_of(proto: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Older models list their weights as inputs too."""
    weights = {tensor.name for tensor in proto.graph.initializer}
    return [x for x in proto.graph.input if x.name not in weights]


def import_proto(
    proto: onnx.ModelProto,
    example_inputs: Any,
    dims: Mapping[str, int],
    name: str = "",
    bound: Mapping[str, Array] | None = None,
    source: Path | None = None,
) -> Model:
    """Inputs that are `bound` are constants. The reference reads the model from `source`, if it is given."""
    bound = bound or {}
    declared = [x for x in inputs_of(proto) if x.name not in bound]
    if others := [x for x in (*declared, *proto.graph.output) if x.type.WhichOneof("value") not in _TENSORS]:
        raise UnsupportedError(f"{others[0].name} is of {others[0].type.WhichOneof('value')}, not a tensor")
    names, types = [x.name for x in declared], [type_name(x.type.tensor_type.elem_type) for x in declared]
    shapes = _shapes(declared, _examples(names, example_inputs), dims)
    graph, output_types = translate(
        proto, dict(zip(names, zip(shapes, types, strict=True), strict=True)), bound
    )
    held = [x.replace("bfloat16", "float32") for x in output_types]
    reference = Reference(proto, source, graph, types)
    return Model(
        name or proto.graph.name or "onnx",
        graph,
        [x.name for x in proto.graph.output],
        OnnxConvention(names, types, output_types),
        reference,
        reference_name=reference,
        output_types=held,
        notices=[_DYNAMIC_NOTE] if _quantises_dynamically(proto.graph) else (),
        quantised=_is_quantised(proto.graph),
    )


_TENSORS = ("tensor_type", None)
_DYNAMIC_NOTE = (
    "The model rounds its activations to 8 bits. A difference in a last bit can move a code by a whole step, "
    "so runtimes may differ by as much as quantising itself changes the result."
)
_CODES = re.compile("U?INT[248]|FLOAT[48]E.*")


def _quantises_dynamically(graph: onnx.GraphProto) -> bool:
    return any(node.op_type.startswith("DynamicQuantize") for node in graph.node)


def _is_quantised(graph: onnx.GraphProto) -> bool:
    """Whether some weights are codes of at most 8 bits, or are rounded to such codes by the model itself."""
    rounded = {name for node in graph.node if node.op_type == "QuantizeLinear" for name in node.input[:1]}
    return any(
        x.name in rounded or _CODES.fullmatch(onnx.TensorProto.DataType.Name(x.data_type))
        for x in graph.initializer
        if math.prod(x.dims) >= FEWEST_CODES
    )


def _examples(names: Sequence[str], given: Any) -> dict[str, Shape]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        arrays = bind(names, (), given)
    else:
        arrays = bind(names, given if isinstance(given, tuple | list) else (given,), {})
    return {name: tuple(np.shape(x)) for name, x in zip(names, arrays, strict=True)}


def _shapes(
    inputs: Sequence[onnx.ValueInfoProto], examples: Mapping[str, Shape], dims: Mapping[str, int]
) -> list[Shape]:
    """An axis with neither a size nor a name is called after its input, as in "x.0"."""
    declared: list[list[int | str]] = []
    for x in inputs:
        if not x.type.tensor_type.HasField("shape") and x.name not in examples:
            raise InputError(f"the input {x.name} has no shape: give example inputs")
        axes = [
            axis.dim_value
            if axis.HasField("dim_value") and axis.dim_value >= 0
            else axis.dim_param or f"{x.name}.{i}"
            for i, axis in enumerate(x.type.tensor_type.shape.dim)
        ]
        declared.append(axes if x.type.tensor_type.HasField("shape") else list(examples[x.name]))
    symbols = dict.fromkeys(axis for axes in declared for axis in axes if isinstance(axis, str))
    if unknown := [name for name in dims if name not in symbols]:
        raise InputError(
            f"this model has no size named {unknown[0]!r}; it has {', '.join(symbols) or 'none'}"
        )
    sizes = dict(dims)
    for x, axes in zip(inputs, declared, strict=True):
        for axis, size in zip(axes, examples.get(x.name, ()), strict=False):
            if isinstance(axis, str) and sizes.setdefault(axis, size) != size:
                raise InputError(f"the size {axis} is {sizes[axis]}, but {size} in the input {x.name}")
    if unset := [name for name in symbols if name not in sizes]:
        raise InputError(
            f"the model leaves {' and '.join(unset)} open: give {' '.join(f'--dim {x}=N' for x in unset)}, "
            "or in Python, dims or example inputs"
        )
    return [tuple(sizes[axis] if isinstance(axis, str) else axis for axis in axes) for axes in declared]
