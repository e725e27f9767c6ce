"""ONNX Runtime on the host: the reference for `run`, and the constants that our own rules cannot compute.

It is preferred to `onnx.reference`, which knows only the newest form of several operators, and silently
applies that to older models.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tilewright.arrays import Array
from tilewright.bounds import MOST_COMPUTED, check_shape
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.tensors import domain_of, type_proto
from tilewright.graph import Block

FIRST_OPSET, FIRST_IR_VERSION = 7, 10
"""The oldest opset that ONNX Runtime takes, and the oldest file format that has all of ONNX's functions."""


class Reference:
    """What a model should give: by ONNX Runtime, or by its Graph if ONNX Runtime cannot run it.

    ONNX Runtime lacks some operators in some types, and takes no bf16 arrays. `str` says which one ran.
    """

    def __init__(
        self, proto: onnx.ModelProto, path: Path | None, graph: Block, input_types: Sequence[str]
    ) -> None:
        self._proto, self._path, self._graph, self._types = proto, path, graph, input_types
        self._name = "ONNX Runtime"

    def __call__(self, *inputs: Array) -> list[Array]:
        ports = zip(self._graph.inputs, inputs, self._types, strict=True)
        feeds = {port.name: np.asarray(x).astype(kind) for port, x, kind in ports}
        try:
            outputs: list[Array] = self._session.run(None, feeds)
        except Exception:  # ONNX Runtime's errors have no base class of their own
            self._name = "the Graph in F32, since ONNX Runtime cannot run the model"
            return self._graph.evaluate(*inputs)
        self._name = "ONNX Runtime"
        return outputs

    def __str__(self) -> str:
        return self._name

    @cached_property
    def _session(self) -> Any:
        """A model with external data is read from its file, since a message holds at most 2 GB."""
        if self._path:
            return open_session(self._path)
        return open_session(at_oldest_opset(self._proto).SerializeToString())


def open_session(model: bytes | Path, threads: int = 0) -> Any:
    """A session that runs each node as it is written. With 0 `threads`, it uses every core."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # only what is fatal
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def at_oldest_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that declares the oldest opset in which it means the same. ONNX Runtime lags behind ONNX."""
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    imports = [*model.opset_import, *(x for function in model.functions for x in function.opset_import)]
    imports = [x for x in imports if not domain_of(x)]
    declared = max((x.version for x in imports), default=FIRST_OPSET)
    oldest = FIRST_OPSET
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in _with_inner_nodes(nodes):
        node.domain = domain_of(node)
        if not node.domain and onnx.defs.has(node.op_type, declared):
            oldest = max(oldest, onnx.defs.get_schema(node.op_type, declared).since_version)
    for entry in imports:
        entry.domain, entry.version = "", oldest
    model.ir_version = max(helper.find_min_ir_version_for(imports, ignore_unknown=True), FIRST_IR_VERSION)
    return model


def _with_inner_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_inner_nodes(attribute.g.node)


def compute(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, feeds: Mapping[str, Array], name: str
) -> list[Array]:
    """The results of one node whose operands are all constants."""
    opsets = [helper.make_opsetid(schema.domain, schema.since_version)]
    inputs = [helper.make_value_info(key, type_proto(x)) for key, x in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=key) for key in node.output if key]
    model = helper.make_model(helper.make_graph([node], "alone", inputs, outputs), opset_imports=opsets)
    model = at_oldest_opset(model)
    result_types = _checked_result_types(schema, model.graph.node[0], feeds, name)
    try:
        arrays = {key: np.array(x, order="C") for key, x in feeds.items()}
        results = open_session(model.SerializeToString(), threads=1).run(None, arrays)
    except Exception:  # it lacks the operator, or one of the types
        results = _by_reference_evaluator(schema, model.graph, feeds)
    if not all(isinstance(x, np.ndarray | np.generic) for x in results):
        raise UnsupportedError("a result that is not a tensor")
    computed = {}
    for output, result in zip(outputs, map(np.asarray, results), strict=True):
        is_codes = result.dtype == np.uint8  # which is how ONNX Runtime gives FP8
        computed[output.name] = result.view(result_types.get(output.name, np.uint8)) if is_codes else result
    return [computed.get(key, np.zeros(0)) for key in node.output]


def _checked_result_types(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, feeds: Mapping[str, Array], name: str
) -> dict[str, np.dtype[Any]]:
    """The types that ONNX infers for a node's results. Results that are too large to compute are refused."""
    types = {key: type_proto(x) for key, x in feeds.items()}
    small = {key: onnx.numpy_helper.from_array(x, key) for key, x in feeds.items() if x.size <= 64}
    imports = [helper.make_opsetid(schema.domain, schema.since_version)]
    inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, small, None, imports)
    tensors = {key: found.tensor_type for key, found in inferred.items() if found.tensor_type.elem_type}
    for tensor in tensors.values():
        sizes = [axis.dim_value or 1 for axis in tensor.shape.dim]
        check_shape(sizes, f"the result of {name}", MOST_COMPUTED)
    return {key: helper.tensor_dtype_to_np_dtype(tensor.elem_type) for key, tensor in tensors.items()}


def _by_reference_evaluator(
    schema: onnx.defs.OpSchema, graph: onnx.GraphProto, feeds: Mapping[str, Array]
) -> Sequence[Any]:
    """Evaluate a node in its operator's newest form, if that form only adds to the node's own."""
    newest = onnx.defs.get_schema(schema.name, schema.domain)
    keeps_attributes = all(
        key in newest.attributes and newest.attributes[key].default_value == x.default_value
        for key, x in schema.attributes.items()
    )
    if not keeps_attributes or len(newest.outputs) != len(schema.outputs):
        raise UnsupportedError(f"constants of these types, in its form of opset {schema.since_version}")
    with np.errstate(all="ignore"):
        evaluator = ReferenceEvaluator(graph, opsets={newest.domain: newest.since_version})
        return list(evaluator.run(None, dict(feeds)))
