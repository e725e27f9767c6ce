"""What a graph from `torch.compile` must do besides computing values.

The code after a graph break relies on more than a graph's values. The graph is therefore rehearsed on fake
tensors, and each run then does what the rehearsal saw eager mode do:

- A result has eager mode's strides, and shares memory with the same arguments and other results.
- An argument that the graph writes to is changed, also where it overlaps another argument.
- A tensor that would have a gradient gets one that raises an error, since only inference is compiled.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.replay import written_by
from tilewright.frontends.pytorch.tensors import empty_like_exactly, extent, may_overlap_itself, overlapping


class _Writes(TorchDispatchMode):
    """Notes the memory that is written to."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: set[object] = set()

    def __torch_dispatch__(self, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.inplace_view not in operation.tags:
            self.storages.update(x.untyped_storage() for x in written_by(operation, args, kwargs or {}))
        return operation(*args, **kwargs or {})


class Rehearsal:
    """What eager mode does with a graph's arguments, apart from their contents.

    The program's inputs are the tensors that are not weights. Arguments that overlap one that is written to
    become a single input, which is the span of memory that they lie in.
    """

    def __init__(self, graph: torch.fx.GraphModule, arguments: Sequence[Any], stored: set[int]) -> None:
        tensors = {i: x for i, x in enumerate(arguments) if torch.is_tensor(x)}
        writes, had_gradients = _Writes(), torch.is_grad_enabled()
        with FakeTensorMode(allow_non_fake_inputs=True) as mode, torch.set_grad_enabled(had_gradients):
            self.fakes = {i: mode.from_tensor(x, static_shapes=True) for i, x in tensors.items()}
            histories = {i: x.grad_fn for i, x in self.fakes.items()}
            with writes:
                self.results = graph(*(self.fakes.get(i, x) for i, x in enumerate(arguments)))
            self.leaves_gradients_on = torch.is_grad_enabled()
        self.written = {i for i, x in self.fakes.items() if x.untyped_storage() in writes.storages}
        self.differentiated = {i for i in self.written if self.fakes[i].grad_fn is not histories[i]}
        self.weights = sorted(stored.intersection(tensors).difference(self.written))
        self.owners: dict[object, list[int]] = {}  # the arguments in each block of memory
        for i, fake in self.fakes.items():
            self.owners.setdefault(fake.untyped_storage(), []).append(i)
        self.computed = [
            i
            for i, x in enumerate(self.results)
            if torch.is_tensor(x) and x.untyped_storage() not in self.owners
        ]
        self.groups = self._grouped(tensors)

    def _grouped(self, tensors: Mapping[int, torch.Tensor]) -> list["Group"]:
        pairs = list(overlapping(self.written, tensors))
        if any(tensors[i].untyped_storage() is not tensors[other].untyped_storage() for i, other in pairs):
            raise UnsupportedError("the model changes a NumPy array in place that overlaps another argument")
        shared = {tensors[i].untyped_storage() for i, _ in pairs}
        shared |= {tensors[i].untyped_storage() for i in self.written if may_overlap_itself(tensors[i])}
        groups: dict[object, list[int]] = {}
        for i in sorted(tensors.keys() - self.weights):
            storage = tensors[i].untyped_storage()
            groups.setdefault(storage if storage in shared else i, []).append(i)
        return [Group(members, tensors, isinstance(key, int)) for key, members in groups.items()]

    def inputs(self, arguments: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        """The program's inputs. Those that it changes are copies."""
        inputs = []
        for group in self.groups:
            tensor = group.input(arguments)
            inputs.append(empty_like_exactly(tensor).copy_(tensor) if group.first in self.written else tensor)
        return tuple(inputs)

    def finish(
        self, arguments: Sequence[Any], inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
    ) -> list[Any]:
        """Write back the arguments that have changed, and give the graph's results."""
        sources = [x for x in arguments if torch.is_tensor(x) and x.requires_grad]
        with torch.enable_grad():
            for group, tensor in zip(self.groups, inputs, strict=True):
                if group.first in self.written:
                    for i, contents in group.arguments(tensor).items():
                        is_recorded = i in self.differentiated
                        target = arguments[i] if is_recorded else arguments[i].detach()
                        _write(target, _NoGradient.apply(contents, *sources) if is_recorded else contents)
            memories = self._memories(outputs, sources)
            results = [
                self._placed(x, arguments, memories) if torch.is_tensor(x) else x for x in self.results
            ]
        torch.set_grad_enabled(self.leaves_gradients_on)
        return results

    def _memories(
        self, outputs: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]
    ) -> dict[object, Any]:
        """A vector for each block of memory that results lie in, with their contents."""
        memories: dict[object, Any] = {}
        for i, contents in zip(self.computed, outputs, strict=True):
            like, storage = self.results[i], self.results[i].untyped_storage()
            if storage not in memories:
                memories[storage] = torch.zeros(storage.nbytes() // like.element_size(), dtype=like.dtype)
            _write(memories[storage].as_strided(like.shape, like.stride(), like.storage_offset()), contents)
        for storage in {
            self.results[i].untyped_storage() for i in self.computed if self.results[i].requires_grad
        }:
            memories[storage] = _NoGradient.apply(memories[storage], *sources)
        return memories

    def _placed(self, like: torch.Tensor, arguments: Sequence[Any], memories: Mapping[object, Any]) -> Any:
        """The result that lies where `like` lay in the rehearsal."""
        storage = like.untyped_storage()
        for i in self.owners.get(storage, []):
            if like is self.fakes[i]:
                return arguments[i]
        memory = memories[storage] if storage in memories else self._base_of(like, arguments)
        if not like.requires_grad:
            memory = memory.detach()
        return memory.as_strided(like.shape, like.stride(), like.storage_offset())

    def _base_of(self, like: torch.Tensor, arguments: Sequence[Any]) -> Any:
        """A tensor in the memory of the argument that `like` is a view of, through which gradients flow."""
        owners = [arguments[i] for i in self.owners[like.untyped_storage()]]
        if like.requires_grad:
            owners = [x for x in owners if x.requires_grad]
            return owners[0] if len(owners) == 1 or owners[0]._base is None else owners[0]._base
        return torch.empty(0, dtype=like.dtype).set_(owners[0].untyped_storage())


class Group:
    """The arguments that one input of the program stands for: a lone one, or all in one span of memory."""

    def __init__(self, members: Sequence[int], tensors: Mapping[int, torch.Tensor], is_lone: bool) -> None:
        if len({tensors[i].dtype for i in members}) > 1:
            raise UnsupportedError("the model changes memory in place that it is given in two types")
        self.first = members[0]
        self.is_lone = is_lone
        self.start = min(tensors[i].storage_offset() for i in members)
        self.size = max(tensors[i].storage_offset() + extent(tensors[i]) for i in members) - self.start
        self.places = {
            i: (tensors[i].shape, tensors[i].stride(), tensors[i].storage_offset()) for i in members
        }

    def input(self, arguments: Sequence[Any]) -> torch.Tensor:
        first: torch.Tensor = arguments[self.first].detach()
        return first if self.is_lone else first.as_strided((self.size,), (1,), self.start)

    def arguments(self, tensor: torch.Tensor) -> dict[int, torch.Tensor]:
        if self.is_lone:
            return {self.first: tensor}
        return {i: tensor.as_strided(*place) for i, place in self.places.items()}


def _write(target: torch.Tensor, contents: torch.Tensor) -> None:
    """Copy into a tensor that may be broadcast along some axes."""
    once = tuple(slice(None) if stride else slice(1) for stride in target.stride())
    target[once].copy_(contents[once])


class _NoGradient(torch.autograd.Function):
    """Makes a tensor depend on `sources`, so that differentiating it is an error and not a silent zero."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        return tensor.clone()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise UnsupportedError(
            "Tilewright compiles only inference, so no gradient can flow through a compiled model. "
            "Detach its results, or call it under torch.no_grad()"
        )
