"""Export a module, and keep what is needed to call the result as the module is called."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.model import Convention, Model, bind
from tilewright.frontends.pytorch.translate import as_numpy, translate
from tilewright.graph.builder import finish
from tilewright.native import Array


class TorchConvention(Convention):
    """Nested arguments and results, as `torch.export` saw them. Arguments that are no tensors are fixed."""

    def __init__(self, exported: ExportedProgram) -> None:
        specs, graph = exported.call_spec, exported.graph
        values = {node.name: node.meta.get("val") for node in graph.nodes}
        self.in_spec, self.out_spec = specs.in_spec, specs.out_spec
        self.leaves = [values.get(name, name) for name in exported.graph_signature.user_inputs]
        self.results = [
            x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in graph.output_node().args[0]
        ]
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
                    flat.append(as_numpy(leaf) if isinstance(leaf, torch.Tensor) else leaf)
                elif isinstance(leaf, torch.Tensor | np.ndarray) or leaf != was:
                    raise InputError(
                        f"the model was compiled with {name} fixed at {was!r}, and cannot take another"
                    )
        return flat

    def rebuild(self, outputs: Sequence[Array]) -> Any:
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
        return [
            "output" * name[0].isdigit() + name for name, result in pairs if isinstance(result, torch.Tensor)
        ]


def _with_tensors(examples: Sequence[Any], arrays: Sequence[Array]) -> list[Any]:
    """`examples`, with each tensor replaced by the next array in that tensor's type."""
    rest = iter(arrays)
    return [torch.tensor(next(rest)).to(x.dtype) if isinstance(x, torch.Tensor) else x for x in examples]


def import_module(model: torch.nn.Module | ExportedProgram, example_inputs: Any) -> Model:
    exported = model if isinstance(model, ExportedProgram) else _export(model, example_inputs)
    graph, exported = translate(exported)
    convention = TorchConvention(exported)

    def reference(*inputs: Array) -> list[Array]:
        args, kwargs = convention.arguments(inputs)
        with torch.no_grad(), _inferring(model):
            results = (model.module() if isinstance(model, ExportedProgram) else model)(*args, **kwargs)
        return [as_numpy(leaf) for leaf in pytree.tree_leaves(results) if isinstance(leaf, torch.Tensor)]

    return Model(
        type(model).__name__, finish(graph)[0], convention.output_names(), convention, reference, "PyTorch"
    )


def _export(module: torch.nn.Module, example_inputs: Any) -> ExportedProgram:
    if example_inputs is None:
        raise InputError(
            "a torch.nn.Module needs example inputs, which fix its shapes: tw.compile(module, (x,))"
        )
    examples = pytree.tree_map_only(np.ndarray, torch.tensor, example_inputs)
    if isinstance(examples, Mapping):
        args, kwargs = (), dict(examples)
    else:
        args, kwargs = tuple(examples) if isinstance(examples, tuple | list) else (examples,), {}
    # Export would take one tensor that is given twice for two names of one input.
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), (args, kwargs))
    with torch.no_grad(), _inferring(module):
        try:
            return torch.export.export(module, args, kwargs)
        except Exception as error:
            failure = error
        try:
            module(*args, **kwargs)
        except Exception as error:
            raise InputError(f"the model cannot run on the example inputs: {_first_line(error)}") from error
    raise UnsupportedError(f"torch.export cannot trace the model: {_first_line(failure)}") from failure


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _inferring(model: object) -> Iterator[None]:
    """Evaluation mode, for the while."""
    training = [x for x in model.modules() if x.training] if isinstance(model, torch.nn.Module) else []
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
