"""Walk an ONNX graph, and build the Graph.

A node has a rule, or a definition by other nodes, or is refused. The walk goes on after a refusal, so one
error lists everything.

The builder computes at once with constants, so the same rules dispose of shape arithmetic. Constants that
they cannot take, such as doubles and integers beyond 32 bits, go to ONNX Runtime and so stay exact.
"""

import inspect
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import onnx

from tilewright.arrays import Array, distinct
from tilewright.bounds import BeyondBoundsError, check_depth, check_length
from tilewright.errors import Error, InputError, UnsupportedError
from tilewright.frontends.integers import IntegerGraph, as_limit
from tilewright.frontends.onnx import functions, runtime
from tilewright.frontends.onnx.bags import find_bags
from tilewright.frontends.onnx.loops import Loops, RefusedBodyError
from tilewright.frontends.onnx.rules import RULES, Call
from tilewright.frontends.onnx.tensors import (
    Computed,
    Tensor,
    array_of,
    carrier,
    domain_of,
    inputs_behind,
    type_of,
)
from tilewright.frontends.refusals import unsupported
from tilewright.graph import Block, Origin, Value, composites
from tilewright.graph.builder import finish
from tilewright.layout.view import Shape

FIRST_OPSET = 11
"""An older model is taken too, as far as its operators had not changed by then."""

_ONLY_EXTENDED = {"Constant": 1, "Loop": 1, "Scan": 9}
"""Operators that opset 11 only allowed more, and the first opsets in which they meant what they do now."""

_RANDOM = re.compile("Random.*|Bernoulli|Multinomial|Dropout")

Scope = MutableMapping[str, Tensor | None]
"""None stands for the result of what has been refused."""
Opsets = Mapping[str, int]


class NotKnownError(UnsupportedError):
    """A shape or an axis depends on these `inputs`."""

    def __init__(self, message: str, inputs: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.inputs = inputs


def translate(
    proto: onnx.ModelProto, inputs: Mapping[str, tuple[Shape, str]], bound: Mapping[str, Array]
) -> tuple[Block, list[str]]:
    """The Graph, and NumPy's names for its outputs' types."""
    walk = _Walk(proto)
    scope: Scope = dict(bound)
    for name, (shape, kind) in inputs.items():
        try:
            value = walk.g.assume(walk.g.input(name, shape, carrier(kind)), kind)
            scope[name] = Computed(value, kind, frozenset([name]))
        except UnsupportedError as error:
            scope[name] = None
            walk.refusals[str(error)].append(f"the input {name}")
    outputs = walk.graph(proto.graph, scope, _opsets(proto.opset_import))
    for declared, output in zip(proto.graph.output, outputs, strict=True):
        try:
            if output is not None:
                walk.g.output(walk.value(output))
        except (UnsupportedError, InputError) as error:
            walk.refusals[str(error)].append(f"the output {declared.name}")
    if walk.refusals:
        raise NotKnownError(str(unsupported(walk.refusals)), walk.wanted)
    return finish(walk.g)[0], [type_of(x) for x in outputs if x is not None]


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {domain_of(x): x.version for x in imports}


class _Walk:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.g = IntegerGraph()
        self.refusals: dict[str, list[str]] = defaultdict(list)
        self.wanted = frozenset[str]()  # inputs that would have to be known
        self._functions = {(x.domain, x.name, x.overload): x for x in proto.functions}
        self._names: dict[int, tuple[str, Array]] = {}  # by an array's id, which holding it keeps its own
        self._callers: list[onnx.NodeProto] = []
        self._nodes = 0

    def graph(self, graph: onnx.GraphProto, scope: Scope, opsets: Opsets) -> list[Tensor | None]:
        for tensor in graph.initializer:
            scope[tensor.name] = array = array_of(tensor)
            self._names[id(array)] = tensor.name, array
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = None
            self.refusals["a sparse initializer"].append(sparse.values.name)
        return self._run(graph.node, [x.name for x in graph.output], scope, opsets)

    def value(self, tensor: Tensor) -> Value:
        if isinstance(tensor, Computed):
            return tensor.value
        return self.g.constant(tensor, self._names.get(id(tensor), ("",))[0], carrier(tensor.dtype.name))

    def known(self, tensor: Tensor, what: str) -> Array:
        """A tensor that has to be known while compiling."""
        if not isinstance(tensor, Computed):
            return tensor
        self.wanted |= tensor.inputs
        source = f"the input {min(tensor.inputs)}" if tensor.inputs else "a loop"
        raise UnsupportedError(f"{what} that depends on {source}")

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Forget what is refused in this context, if it ends in an exception."""
        refusals, wanted = {what: list(places) for what, places in self.refusals.items()}, self.wanted
        try:
            yield
        except Exception:
            self.refusals = defaultdict(list, refusals)
            self.wanted = wanted
            raise

    def _run(
        self, nodes: Iterable[onnx.NodeProto], outputs: Sequence[str], scope: Scope, opsets: Opsets
    ) -> list[Tensor | None]:
        check_depth(len(self._callers), "functions and branches")
        for node in nodes:
            self._nodes += 1
            check_length(self._nodes)
            _require_defined(node.input, scope, _name(node))
            try:
                results = self._node(node, scope, opsets)
                if missing := [i for i, name in enumerate(node.output) if name and i >= len(results) > 0]:
                    raise UnsupportedError(f"its output {missing[0]}")
            except BeyondBoundsError:
                raise
            except UnsupportedError as error:
                what = ": ".join(filter(None, [_operator(node), str(error)]))
                self.refusals[what].append(str(Origin(*_origin([*self._callers, node][0]))))
                results = []
            scope.update(dict.fromkeys(node.output) | dict(zip(node.output, results, strict=False)))
        _require_defined(outputs, scope, "an output")
        return [scope.get(name) for name in outputs]

    def _node(self, node: onnx.NodeProto, scope: Scope, opsets: Opsets) -> Sequence[Tensor | None]:
        """Nothing, if an operand has been refused."""
        operands = [scope[name] if name else None for name in node.input]
        blocked = any(name and x is None for name, x in zip(node.input, operands, strict=True))
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, operands, opsets)
        if domain_of(node) and _operator(node) in RULES:  # ONNX has no schema for ONNX Runtime's own
            with self._reporting(node):
                return [] if blocked else self._by_rule(node, _with_codes_as_bytes(node, operands), 1)
        schema = _schema(node, opsets)
        if node.op_type == "If":
            return [] if blocked else self._branches(node, operands[0], scope, opsets)
        if node.op_type in ("Loop", "Scan"):
            return [] if blocked else self._loop(node, operands, scope, opsets)
        is_pure = not _RANDOM.fullmatch(node.op_type) and not any(x.HasField("g") for x in node.attribute)
        is_constant = is_pure and not blocked and not any(isinstance(x, Computed) for x in operands)
        if not (node.op_type in RULES or functions.has_definition(schema) or is_constant):
            raise UnsupportedError
        if blocked:
            return []
        with self._reporting(node):
            if node.op_type not in RULES and functions.has_definition(schema):
                return self._call(functions.definition(schema, node, operands), node, operands, opsets)
            if is_constant:
                return self._fold(schema, node, operands)
            return self._by_rule(node, _with_limits_in_range(node, operands), schema.since_version)

    @contextmanager
    def _reporting(self, node: onnx.NodeProto) -> Iterator[None]:
        """Blame the node for any error that is not a refusal."""
        try:
            yield
        except (UnsupportedError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, Error) and (self._callers or not isinstance(error, InputError)):
                raise
            raise InputError(f"the {node.op_type} node {_name(node)} is malformed: {error}") from error

    def _fold(
        self, schema: onnx.defs.OpSchema, node: onnx.NodeProto, operands: Sequence[Tensor | None]
    ) -> Sequence[Tensor]:
        """Compute a node of constants by its rule. Without one that takes them, ONNX Runtime computes it."""
        results: Sequence[Tensor] = ()
        try:
            if node.op_type in RULES:
                results = self._by_rule(node, operands, schema.since_version)
        except BeyondBoundsError:
            raise
        except UnsupportedError:
            pass
        if len(results) < len(node.output):
            feeds = {
                name: x for name, x in zip(node.input, operands, strict=True) if isinstance(x, np.ndarray)
            }
            results = runtime.compute(schema, node, feeds, _name(node))
        name = next((self._names[id(x)][0] for x in operands if id(x) in self._names), "")
        self._names.update({id(x): (name, x) for x in results if name and isinstance(x, np.ndarray)})
        return results

    def _by_rule(self, node: onnx.NodeProto, operands: Sequence[Tensor | None], version: int) -> list[Tensor]:
        rule, given = RULES[_operator(node)], [x for x in operands if x is not None]
        attributes = {x.name: _attribute(x) for x in node.attribute}
        if unknown := attributes.keys() - inspect.signature(rule.build).parameters.keys():
            raise UnsupportedError(f"the attribute {min(unknown)}")
        if unset := [x for i, x in enumerate(operands) if i in rule.static and isinstance(x, Computed)]:
            self.wanted = self.wanted.union(*(x.inputs for x in unset))
            self.known(unset[0], "a shape or axis")
        arguments = [x if x is None or i in rule.static else self.value(x) for i, x in enumerate(operands)]
        while arguments and arguments[-1] is None:
            arguments.pop()
        call = Call(self.g, version, [type_of(x) for x in given], len(node.output))
        with self.g.named(*_origin([*self._callers, node][0])), self.g.computing_in(*call.types):
            built = rule.build(call, *arguments, **attributes)
            values = [built] if isinstance(built, Value | np.ndarray) else built
            inputs = inputs_behind(*given)
            return [self._typed(x, call, inputs) if isinstance(x, Value) else x for x in values]

    def _typed(self, value: Value, call: Call, inputs: frozenset[str]) -> Tensor:
        """By default, a result has the type of the first operand that is carried as it is."""
        usual = [*call.types, "bool", "int64", "float32", "float16"]
        names = [call.result_type, *usual] if call.result_type else usual
        kind = next(name for name in names if composites.dtype_for(name) == str(value.dtype))
        value = self.g.wrap(value, kind)
        if value.data is not None and (value.size <= 64 or not inputs):
            with np.errstate(over="ignore"):
                return np.broadcast_to(distinct(value.data).astype(kind, copy=False), value.shape)
        return Computed(value, kind, inputs)

    def _call(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        operands: Sequence[Tensor | None],
        opsets: Opsets,
    ) -> list[Tensor | None]:
        """A function has its caller's opset of any domain that it does not import itself."""
        scope: Scope = dict(zip(function.input, operands, strict=False))
        wanted = [inner if outer else "" for inner, outer in zip(function.output, node.output, strict=False)]
        opsets = {**opsets, **_opsets(function.opset_import)}
        self._callers.append(node)
        try:
            return self._run(functions.called(function, node), wanted, scope, opsets)
        finally:
            self._callers.pop()

    def _branches(
        self, node: onnx.NodeProto, condition: Tensor | None, scope: Scope, opsets: Opsets
    ) -> list[Tensor | None]:
        """Time may not depend on values, so a condition that is not known selects between both results."""
        graphs = {x.name: x.g for x in node.attribute}
        if condition is None or graphs.keys() != {"then_branch", "else_branch"}:
            raise InputError(f"the If node {_name(node)} is malformed: it needs a condition and two branches")
        if not isinstance(condition, Computed):
            return self.graph(
                graphs["then_branch" if condition.all() else "else_branch"], ChainMap({}, scope), opsets
            )
        taken, other = (
            self.graph(graphs[x], ChainMap({}, scope), opsets) for x in ("then_branch", "else_branch")
        )
        results: list[Tensor | None] = []
        test = condition._replace(value=self.g.reshape(condition.value, ()))
        for x, y in zip(taken, other, strict=False):
            if x is not None and y is not None and x.shape != y.shape:
                raise UnsupportedError("branches whose results differ in shape")
            choice = onnx.helper.make_node("Where", [], ["chosen"], _name(node))
            results += [None] if x is None or y is None else self._by_rule(choice, [test, x, y], FIRST_OPSET)
        return results

    def _loop(
        self, node: onnx.NodeProto, operands: Sequence[Tensor | None], scope: Scope, opsets: Opsets
    ) -> Sequence[Tensor]:
        attributes = {x.name: _attribute(x) for x in node.attribute}

        def body(arguments: Sequence[Tensor]) -> list[Tensor]:
            given: dict[str, Tensor | None] = dict(zip((x.name for x in graph.input), arguments, strict=True))
            results = self.graph(graph, ChainMap(given, scope), opsets)
            if any(x is None for x in results):
                raise RefusedBodyError
            return [x for x in results if x is not None]

        loops = Loops(self, body)
        try:
            graph = attributes.pop("body")
            with self.g.named(*_origin([*self._callers, node][0])):
                if node.op_type == "Scan":
                    return loops.scan([x for x in operands if x is not None], **attributes)
                bound, condition, *state = operands
                always_starts = isinstance(condition, np.ndarray) and condition.all()
                if bound is not None and always_starts and (bags := find_bags(graph, scope)):
                    return [loops.bags(bound, bags)]
                return loops.loop(bound, condition, [x for x in state if x is not None], len(node.output))
        except RefusedBodyError:
            return []
        except (InputError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"the {node.op_type} node {_name(node)} is malformed: {error}") from error


def _operator(node: onnx.NodeProto) -> str:
    """Its name, after its domain if that is not ONNX's own."""
    return ".".join(filter(None, [domain_of(node), node.op_type]))


def _schema(node: onnx.NodeProto, opsets: Opsets) -> onnx.defs.OpSchema:
    domain = domain_of(node)
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets.get(domain, 0), domain)
    except (onnx.defs.SchemaError, TypeError):
        raise UnsupportedError from None
    if domain and node.op_type in RULES:
        raise UnsupportedError
    old = not domain and opsets[""] < _ONLY_EXTENDED.get(node.op_type, FIRST_OPSET)
    if old and onnx.defs.get_schema(node.op_type, FIRST_OPSET).since_version > opsets[""]:
        raise UnsupportedError(f"its form in opset {opsets['']}. Convert the model to {FIRST_OPSET} or later")
    return schema


def _with_limits_in_range(node: onnx.NodeProto, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Exporters write "no limit" as the greatest or least int64, for which an I32's own limit will do."""
    count = len(operands)
    uses = {"Clip": ["", "max", "min"], "Max": ["max"] * count, "Min": ["min"] * count}.get(node.op_type)
    if not uses:
        return list(operands)
    pairs = zip(operands, uses + [""] * count, strict=False)
    return [as_limit(x, use) if use and isinstance(x, np.ndarray) else x for x, use in pairs]


def _with_codes_as_bytes(node: onnx.NodeProto, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
    """No value has a 4-bit type, but constant codes dequantise to the same numbers from 8 bits."""
    if node.op_type != "DequantizeLinear":
        return list(operands)
    return [
        x.astype(np.int8) if isinstance(x, np.ndarray) and x.dtype.name in ("int4", "uint4") else x
        for x in operands
    ]


def _require_defined(names: Iterable[str], scope: Scope, user: str) -> None:
    if unknown := [name for name in names if name and name not in scope]:
        raise InputError(f"{user} uses {unknown[0]}, which no earlier node makes")


def _attribute(proto: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(proto)
    if isinstance(value, onnx.TensorProto):
        return array_of(value)
    return value.decode() if isinstance(value, bytes) else value


def _name(node: onnx.NodeProto) -> str:
    """With dots for the slashes of a path."""
    return str(node.name or next(iter(node.output), "") or node.op_type).strip("/").replace("/", ".")


def _origin(node: onnx.NodeProto) -> tuple[str, str]:
    """PyTorch's exporter leaves a stack trace. Without one, the node's type stands for the source line."""
    traces = " ".join([node.doc_string, *(x.value for x in node.metadata_props)])
    frames = [
        x
        for x in re.findall(r'File "(.*?)", line (\d+)', traces)
        if "torch" not in PureWindowsPath(x[0]).parts
    ]
    return _name(node), "".join(
        f"{PureWindowsPath(file).name}:{line}" for file, line in frames[-1:]
    ) or node.op_type
