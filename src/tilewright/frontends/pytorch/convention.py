"""Calling a compiled program as the module is called."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.utils import _pytree as pytree

from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.frontends.model import Convention, bind
from tilewright.frontends.pytorch.tensors import as_numpy, as_tensor, memory_of, overlapping_arrays

_call = threading.local()
"""Its `tensors` are the inputs of this thread's current call that the model changes in place."""


class TorchConvention(Convention):
    """Nested arguments and results, as `torch.export` saw them. Arguments that are no tensors are fixed.

    An input that the model changes in place, such as a cache, is also an output, after the model's own.
    """

    def __init__(self, exported: ExportedProgram, changed: Sequence[str]) -> None:
        specs, graph = exported.call_spec, exported.graph
        values = {node.name: node.meta.get("val") for node in graph.nodes}
        self.in_spec, self.out_spec = specs.in_spec, specs.out_spec
        self.leaves = [values.get(name, name) for name in exported.graph_signature.user_inputs]
        outputs = list(zip(exported.graph_signature.output_specs, graph.output_node().args[0], strict=True))
        self.results = [
            x.meta["val"] if isinstance(x, torch.fx.Node) else x
            for spec, x in outputs
            if spec.kind is OutputKind.USER_OUTPUT
        ]
        tensors = [x for x in exported.graph_signature.user_inputs if isinstance(values.get(x), torch.Tensor)]
        positions = {name: position for position, name in enumerate(tensors)}
        self.changed = {name: positions[name] for name in changed}
        self.args, self.kwargs = pytree.tree_unflatten(self.leaves, self.in_spec)
        signature = exported.module_call_graph[0].signature
        positional = signature.forward_arg_names if signature and signature.forward_arg_names else []
        names = [*positional, *(f"argument{i}" for i in range(len(positional), len(self.args)))][
            : len(self.args)
        ]
        super().__init__([*names, *self.kwargs])

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        flat = []
        examples = [*self.args, *self.kwargs.values()]
        for name, given, example in zip(self.names, bind(self.names, args, kwargs), examples, strict=True):
            wanted, structure = pytree.tree_flatten(example)
            try:
                leaves = structure.flatten_up_to(given)
            except ValueError:
                raise InputError(f"{name} is not nested as it was when the model was compiled") from None
            for leaf, was in zip(leaves, wanted, strict=True):
                if isinstance(was, torch.Tensor):
                    flat.append(leaf)
                elif isinstance(leaf, torch.Tensor | np.ndarray) or leaf != was:
                    raise InputError(
                        f"the model was compiled with {name} fixed at {was!r}, and cannot take another"
                    )
        _call.tensors = [flat[position] for position in self.changed.values()]
        if self.changed:
            self._require_apart(flat)
        flat = [torch.tensor(x) if isinstance(x, np.ndarray) and x.dtype.kind == "c" else x for x in flat]
        return [as_numpy(leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in flat]

    def _require_apart(self, inputs: Sequence[Any]) -> None:
        """Refuse an input that the model changes if it shares memory with another."""
        arrays = [memory_of(x) if isinstance(x, torch.Tensor) else np.asarray(x) for x in inputs]
        names = {position: name for name, position in self.changed.items()}
        for pair in overlapping_arrays(arrays):
            if changed := [names[position] for position in pair if position in names]:
                raise InputError(
                    f"the model changes {changed[0]} in place, so no other input may share its memory"
                )

    def rebuild(self, outputs: Sequence[Array]) -> Any:
        for tensor, contents in zip(_call.tensors[::-1], outputs[::-1], strict=False):
            target = torch.as_tensor(tensor).detach()
            target.copy_(as_tensor(contents, target.dtype))
        return pytree.tree_unflatten(_with_tensors(self.results, outputs), self.out_spec)

    def arguments(self, inputs: Sequence[Array]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        args, kwargs = pytree.tree_unflatten(_with_tensors(self.leaves, inputs), self.in_spec)
        return args, kwargs

    def output_names(self) -> list[str]:
        paths = pytree.tree_flatten_with_path(pytree.tree_unflatten(self.results, self.out_spec))[0]
        keys = [
            [getattr(key, "key", getattr(key, "name", getattr(key, "idx", ""))) for key in path]
            for path, _ in paths
        ]
        names = [".".join(map(str, path)) or "0" for path in keys]
        pairs = zip(names, self.results, strict=True)
        own = [name for name, result in pairs if isinstance(result, torch.Tensor)]
        own = [f"output{name}" if name[0].isdigit() else name for name in own]
        return own + [f"{name}.changed" for name in self.changed]

    def output_types(self) -> list[str]:
        inputs = [x for x in self.leaves if isinstance(x, torch.Tensor)]
        outputs = [*self.results, *(inputs[position] for position in self.changed.values())]
        return [
            as_numpy(torch.empty(0, dtype=x.dtype)).dtype.name for x in outputs if isinstance(x, torch.Tensor)
        ]


def _with_tensors(examples: Sequence[Any], arrays: Sequence[Array]) -> list[Any]:
    """`examples`, with each tensor replaced by the next array in that tensor's type."""
    rest = iter(arrays)
    return [as_tensor(next(rest), x.dtype) if isinstance(x, torch.Tensor) else x for x in examples]
