"""`torch.compile(model, backend="tilewright")`.

Dynamo hands over a graph whose arguments include the module's parameters and buffers. Those that the graph
only reads become weights, which stay on the chip, so a program is compiled for each set of weights and
shapes that occurs.
"""

import inspect
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tilewright import api
from tilewright.errors import InputError
from tilewright.frontends.pytorch.exporting import TRACING
from tilewright.frontends.pytorch.nodes import name_of
from tilewright.frontends.pytorch.rehearsal import Rehearsal

KEPT_PROGRAMS = 4
"""Each holds the memory of a simulated chip."""


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `tw.compile`, such as `precision` and `tiles`."""
    known = list(inspect.signature(api.compile).parameters)[2:]
    if unknown := [option for option in options or () if option not in known]:
        raise InputError(f"there is no option named {unknown[0]!r}; there are: {', '.join(known)}")
    for node in graph.graph.nodes:
        if name_of(node.target) == "_get_data_attr":  # `x.data`, which export loses track of
            node.target = torch.detach
    graph.recompile()
    return _Compiled(graph, dict(options or {}))


class _Compiled:
    """One of Dynamo's graphs, with the programs that have been compiled for it."""

    def __init__(self, graph: torch.fx.GraphModule, options: dict[str, Any]) -> None:
        self.graph = graph
        self.options = options
        placeholders = graph.graph.find_nodes(op="placeholder")
        self.numbers = {i for i, node in enumerate(placeholders) if _is_number(node)}
        self.stored = {i for i, node in enumerate(placeholders) if _is_stored(node)}
        self.rehearsals: dict[object, Rehearsal] = {}
        self.programs: dict[object, api.Program] = {}

    def __call__(self, *given: Any) -> Any:
        arguments = [_unwrapped(x) if i in self.numbers else x for i, x in enumerate(given)]
        layout = _layout_of(arguments)
        with TRACING:
            if layout not in self.rehearsals:
                _make_room(self.rehearsals)
                self.rehearsals[layout] = Rehearsal(self.graph, arguments, self.stored)
            rehearsal = self.rehearsals[layout]
        inputs, outputs = rehearsal.inputs(arguments), []
        if rehearsal.computed or rehearsal.written:
            key = layout, *(_checksum(arguments[i]) for i in rehearsal.weights)
            if not (program := self.programs.get(key)):
                program = api.compile(_Bound(self.graph, rehearsal, arguments), inputs, **self.options)
                with TRACING:
                    _make_room(self.programs)
                    self.programs[key] = program
            outputs = program(*inputs)
        return rehearsal.finish(arguments, inputs, outputs)


def _make_room(kept: dict[object, Any]) -> None:
    if len(kept) >= KEPT_PROGRAMS:
        del kept[next(iter(kept))]


def _is_number(argument: torch.fx.Node) -> bool:
    """Whether an argument is a Python number that Dynamo passes as a tensor, or a scalar of NumPy's."""
    example, source = argument.meta["example_value"], argument.meta.get("grapharg")
    is_wrapped = getattr(source, "pass_arg_as_tensor", False) and "tensor_dict" not in argument.meta
    return torch.is_tensor(example) and is_wrapped and not example.ndim


def _is_stored(argument: torch.fx.Node) -> bool:
    """Whether an argument is a module's parameter or buffer."""
    is_parameter = isinstance(argument.meta["example_value"], torch.nn.Parameter)
    return is_parameter or bool(argument.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def _unwrapped(number: torch.Tensor) -> Any:
    """A number that has the method `item`, which the graph calls."""
    return np.array(number.item())[()]


def _layout_of(arguments: Sequence[Any]) -> tuple[object, ...]:
    """All that a rehearsal depends on. Dynamo does not check which arguments share memory."""
    firsts: dict[object, int] = {}
    layout: list[object] = [torch.is_grad_enabled()]
    for i, x in enumerate(arguments):
        if torch.is_tensor(x):
            first = firsts.setdefault(x.untyped_storage(), i)
            layout.append((x.shape, x.dtype, x.stride(), x.storage_offset(), x.requires_grad, first))
        else:
            layout.append(repr(x))  # which tells 0.0 from -0.0, and makes NaN equal to itself
    return tuple(layout)


def _checksum(weight: torch.Tensor) -> int:
    """What changes when a weight does. PyTorch's own counter misses writes to `.data`."""
    return zlib.crc32(weight.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data)


class _Bound(torch.nn.Module):
    """Dynamo's graph as a module that holds its weights, and returns only the results that are new."""

    def __init__(self, graph: torch.fx.GraphModule, rehearsal: Rehearsal, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.interpreter = torch.fx.Interpreter(graph)  # which hands on each operation's source line
        self.groups = rehearsal.groups
        self.computed = rehearsal.computed
        self.numbers = {i: x for i, x in enumerate(arguments) if not torch.is_tensor(x)}
        placeholders = graph.graph.find_nodes(op="placeholder")
        self.weights = {i: placeholders[i].name for i in rehearsal.weights}
        for i, name in self.weights.items():
            self.register_buffer(name, arguments[i].detach())

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        arguments = self.numbers | {i: getattr(self, name) for i, name in self.weights.items()}
        for group, tensor in zip(self.groups, inputs, strict=True):
            arguments |= group.arguments(tensor)
        with torch.fx.traceback.preserve_node_meta():
            results = self.interpreter.run(*(arguments[i] for i in sorted(arguments)))
        return [results[i] for i in self.computed]
