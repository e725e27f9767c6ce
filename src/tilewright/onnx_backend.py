"""The standard `onnx.backend` interface, on the simulated chip.

ONNX lets an axis or a shape be an input. Such inputs, and no others, are fixed when a model is run, and
it is compiled for their values and for the other inputs' shapes.

ONNX's tests allow an F16 result one unit in its last place, which the chip's F16 kernels do not promise.
So unless a `precision` is given, F16 is computed in F32 here, and rounded at the outputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tilewright import api
from tilewright.arrays import Array, ceil_div
from tilewright.errors import UnsupportedError
from tilewright.frontends.model import Model, bind
from tilewright.frontends.onnx import import_proto
from tilewright.frontends.onnx.model import inputs_of
from tilewright.frontends.onnx.translate import NotKnownError
from tilewright.graph.passes.precision import widened
from tilewright.numerics import beyond_i32
from tilewright.target import load_target

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

LONGEST_SHAPE = 64
"""An input with more elements, or more than one axis, is data."""
KEPT_PROGRAMS = 4
TILE_SHARE, FEWEST_TILES = 2048, 4
"""Unless told otherwise, a model gets a tile for this many bytes of its values."""


class Prepared(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, dict(options)
        self._names = [x.name for x in inputs_of(model)]
        self._fixed = frozenset[str]()
        self._programs: dict[object, api.Program] = {}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if isinstance(inputs, Mapping):
            given = bind(self._names, (), inputs)
        else:
            given = bind(self._names, inputs if isinstance(inputs, list | tuple) else [inputs], {})
        arrays = dict(zip(self._names, map(_as_array, given, self._names), strict=True))
        program = self._program(arrays)
        data = {name: x for name, x in arrays.items() if name not in self._fixed}
        for name, x in data.items():
            if x.dtype.kind == "i" and (stray := beyond_i32(x)) is not None:
                raise UnsupportedError(
                    f"the input {name} holds {stray}, and the chip's integers have 32 bits"
                )
        outputs, names = program(*data.values()), [x.name for x in self._model.graph.output]
        result: tuple[Any, ...] = base.namedtupledict("Outputs", names)(
            *(outputs if len(names) > 1 else [outputs])
        )
        return result

    def _program(self, arrays: Mapping[str, Array]) -> api.Program:
        bound = {name: x for name, x in arrays.items() if name in self._fixed}
        key = tuple((name, x.shape, name in bound and x.tobytes()) for name, x in arrays.items())
        if key in self._programs:
            return self._programs[key]
        shapes = {name: np.broadcast_to(0, x.shape) for name, x in arrays.items() if name not in bound}
        try:
            model = import_proto(self._model, shapes, {}, bound=bound)
        except NotKnownError as error:
            if not error.inputs or any(
                arrays[x].ndim > 1 or arrays[x].size > LONGEST_SHAPE for x in error.inputs
            ):
                raise
            self._fixed |= error.inputs
            return self._program(arrays)
        if "precision" not in self._options:
            model = replace(model, graph=widened(model.graph))
        if len(self._programs) == KEPT_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        self._programs[key] = api.compile(model, **{"tiles": self._tiles(model), **self._options})
        return self._programs[key]

    def _tiles(self, model: Model) -> int:
        values = {x for node in model.graph.walk() for x in (*node.operands, *node.results)}
        wanted = ceil_div(sum(x.size * x.dtype.bytes for x in (*values, *model.graph.inputs)), TILE_SHARE)
        return min(max(wanted, FEWEST_TILES), load_target(self._options.get("target", "c600")).tiles)


def _as_array(given: Any, name: str) -> Array:
    if isinstance(given, onnx.TensorProto):
        return onnx.numpy_helper.to_array(given)
    if given is None or (isinstance(given, list) and not all(np.isscalar(x) for x in given)):
        raise UnsupportedError(f"the input {name} is a sequence or an optional, not a tensor")
    return np.asarray(given)


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Keywords are those of `tw.compile`. The tolerances that ONNX's test runner passes are ignored."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the simulated chip runs on the device CPU, not {device}")
        return Prepared(model, {name: x for name, x in kwargs.items() if name not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        arrays: Sequence[Array] = [np.asarray(x) for x in inputs]
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(filter(None, node.input), arrays, strict=True)
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, declared, results), opset_imports=[opset]
        )
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
