"""`torch.compile(model, backend="tilewright")`.

Dynamo hands over a graph whose arguments include the module's parameters and buffers. Those become
weights, which stay on the chip, so a program is compiled for each set of weights and shapes that occurs.
"""

import inspect
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tilewright import api
from tilewright.errors import InputError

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
    return _Compiled(graph, dict(options or {}))


class _Compiled:
    def __init__(self, graph: torch.fx.GraphModule, options: dict[str, Any]) -> None:
        self.graph, self.options = graph, options
        self.roles = [_role(node) for node in graph.graph.find_nodes(op="placeholder")]
        self.programs: dict[object, tuple[api.Program, _Views]] = {}

    def __call__(self, *arguments: Any) -> Any:
        fixed = {
            i: np.array(x.item())[()] if role == "number" and torch.is_tensor(x) else x  # Dynamo calls `item`
            for i, (x, role) in enumerate(zip(arguments, self.roles, strict=True))
            if role != "input"
        }
        inputs = tuple(x for i, x in enumerate(arguments) if i not in fixed)
        key = (
            *map(_identity, fixed.values()),
            *((x.shape, x.dtype, x.stride(), x.storage_offset()) for x in inputs),
        )
        if key not in self.programs:
            if len(self.programs) == KEPT_PROGRAMS:
                del self.programs[next(iter(self.programs))]
            module = _Bound(self.graph, fixed)
            self.programs[key] = api.compile(module, inputs, **self.options), _Views(module, inputs)
        program, views = self.programs[key]
        return views.restore(program(*inputs), inputs)


def _role(argument: torch.fx.Node) -> Literal["number", "weight", "input"]:
    """A buffer that the graph changes, such as a cache, is an input."""
    example, source = argument.meta["example_value"], argument.meta.get("grapharg")
    if not torch.is_tensor(example) or (
        getattr(source, "pass_arg_as_tensor", False) and "tensor_dict" not in argument.meta
    ):
        return "number"
    stored = isinstance(example, torch.nn.Parameter) or argument.meta.get("tensor_dict", {}).get(
        "_dynamo_static_input_type"
    )
    return "weight" if stored and (example.is_inference() or not example._version) else "input"


def _identity(argument: Any) -> object:
    """What changes when a weight or a fixed argument does. PyTorch's counter misses writes to `.data`."""
    if not torch.is_tensor(argument):
        return argument
    contents = argument.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
    return argument.shape, argument.dtype, zlib.crc32(contents.data)


class _Views:
    """The strides of a graph's results, and the memory that they share with each other and its inputs.

    The code after a graph break relies on both: it may view a result, or write through it.
    """

    def __init__(self, module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> None:
        with torch.no_grad(), FakeTensorMode(allow_non_fake_inputs=True) as mode:
            self.inputs = [mode.from_tensor(x, static_shapes=True) for x in inputs]
            self.results = module(*self.inputs)

    def restore(self, results: Sequence[Any], inputs: Sequence[torch.Tensor]) -> list[Any]:
        given = {x.untyped_storage(): y for x, y in zip(self.inputs, inputs, strict=True)}
        made, restored = dict[object, torch.Tensor](), list(results)
        for i, like in enumerate(self.results):
            if not torch.is_tensor(like):
                continue
            storage, place = like.untyped_storage(), (like.shape, like.stride(), like.storage_offset())
            if storage in given and given[storage].dtype == like.dtype:
                restored[i] = given[storage].as_strided(*place)
                continue
            memory = made.setdefault(storage, torch.empty(storage.nbytes(), dtype=torch.uint8))
            restored[i] = memory.view(like.dtype).as_strided(*place)
            once = tuple(slice(None) if stride else slice(1) for stride in like.stride())
            restored[i][once] = results[i][once]
        return restored


class _Bound(torch.nn.Module):
    """Dynamo's graph, with some of its arguments supplied."""

    def __init__(self, graph: torch.fx.GraphModule, fixed: Mapping[int, Any]) -> None:
        super().__init__()
        self.interpreter = torch.fx.Interpreter(graph)  # which hands on each operation's source line
        placeholders = graph.graph.find_nodes(op="placeholder")
        self.names = [node.name if i in fixed else None for i, node in enumerate(placeholders)]
        for i, argument in fixed.items():
            (self.register_buffer if torch.is_tensor(argument) else self.__setattr__)(
                placeholders[i].name, argument
            )

    def forward(self, *inputs: torch.Tensor) -> Any:
        rest = iter(inputs)
        with torch.fx.traceback.preserve_node_meta():
            return self.interpreter.run(*(getattr(self, name) if name else next(rest) for name in self.names))
