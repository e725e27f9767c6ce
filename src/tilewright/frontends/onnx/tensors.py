"""What a name in an ONNX graph stands for: an array that is known while compiling, or a value on the chip."""

from typing import NamedTuple

import numpy as np
import onnx

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.graph import Value
from tilewright.graph.composites import dtype_for


class Computed(NamedTuple):
    value: Value
    type: str  # NumPy's name, which says more than the type that carries it
    inputs: frozenset[str]  # the model's, on which it depends

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape


Tensor = Computed | Array


def type_name(code: int) -> str:
    try:
        return (
            "string" if code == onnx.TensorProto.STRING else onnx.helper.tensor_dtype_to_np_dtype(code).name
        )
    except KeyError:
        raise UnsupportedError(f"the type number {code}") from None


def domain_of(named: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    """The standard operators' domain has two names. This gives the empty one."""
    return "" if named.domain == "ai.onnx" else named.domain


def inputs_behind(*tensors: Tensor) -> frozenset[str]:
    """The model's inputs that any of some tensors depends on."""
    return frozenset[str]().union(*(x.inputs for x in tensors if isinstance(x, Computed)))


def type_of(tensor: Tensor) -> str:
    return tensor.type if isinstance(tensor, Computed) else tensor.dtype.name


def type_proto(tensor: Tensor) -> onnx.TypeProto:
    dtype = np.dtype(tensor.type) if isinstance(tensor, Computed) else tensor.dtype
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.helper.make_tensor_type_proto(code, tensor.shape)


def carrier(name: str) -> str:
    """An I32 would order the upper half of these unsigned types wrongly."""
    if name in ("uint32", "uint64"):
        raise UnsupportedError(f"the type {name}")
    return dtype_for(name)


def array_of(proto: onnx.TensorProto) -> Array:
    if onnx.external_data_helper.uses_external_data(proto):
        file = onnx.external_data_helper.ExternalDataInfo(proto).location
        raise InputError(f"the data of {proto.name} is in {file}, which is not loaded: give the model's path")
    try:
        return onnx.numpy_helper.to_array(proto)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"the tensor {proto.name} is damaged: {error}") from None
