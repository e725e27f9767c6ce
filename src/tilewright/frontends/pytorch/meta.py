"""Tensors that have a shape but no values, as those on PyTorch's `meta` device do.

PyTorch does not let a `meta` tensor meet one on the host, where a model makes its masks and positions. So
each gets a *stand-in*: a fake tensor that claims to be on the host. Whatever a stand-in touches has no values
either, and all else is really computed. In the Graph, such a tensor is a blank (see `blank.py`). The blank's
origin belongs to the tensor's storage, so views of a weight, and weights that are tied, have the same one.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch
from numpy.typing import DTypeLike
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree

from tilewright.arrays import Array
from tilewright.blank import blank, digest, strided

_MODE = FakeTensorMode(allow_non_fake_inputs=True)
_HOST = torch.device("cpu")
_ORIGINS: WeakKeyDictionary[torch.UntypedStorage, bytes] = WeakKeyDictionary()


def lacks_values(x: object) -> bool:
    """Whether it is a `meta` tensor, a stand-in, or what was computed from a stand-in."""
    if isinstance(x, FakeTensor):
        return x.fake_mode is _MODE
    return isinstance(x, torch.Tensor) and x.is_meta


def lacks_weights(module: torch.nn.Module) -> bool:
    return any(map(lacks_values, (*module.parameters(), *module.buffers())))


def stand_in(x: Any) -> Any:
    """The stand-in of a `meta` tensor, or the host for the `meta` device. Anything else stays as it is."""
    if isinstance(x, torch.device) and x.type == "meta":
        return _HOST
    if not lacks_values(x) or isinstance(x, FakeTensor):
        return x
    fake = FakeTensor(_MODE, x.detach(), _HOST)
    return torch.nn.Parameter(fake, requires_grad=False) if isinstance(x, torch.nn.Parameter) else fake


def origin_of(tensor: torch.Tensor) -> bytes:
    return _ORIGINS.setdefault(tensor.untyped_storage(), os.urandom(16))


def as_blank(tensor: torch.Tensor, dtype: DTypeLike) -> Array:
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    memory = blank([elements], dtype, origin_of(tensor))[tensor.storage_offset() :]
    return strided(memory, tensor.shape, [stride * memory.itemsize for stride in tensor.stride()])


def name_results(results: Any, *recipe: object) -> None:
    """Give new tensors without values an origin that says how they were computed.

    Entry points that compute the same thing from their weights then share it.
    """
    for number, result in enumerate(pytree.tree_leaves(results)):
        if lacks_values(result):
            _ORIGINS.setdefault(result.untyped_storage(), digest(number, *recipe))


@contextmanager
def standing_in(model: object) -> Iterator[None]:
    """Put stand-ins in place of a module's `meta` tensors for the length of the context."""
    made: dict[int, torch.Tensor] = {}  # so that tied weights stay one tensor

    def replaced(tensors: dict[str, Any]) -> dict[str, Any]:
        return {name: made.setdefault(id(x), stand_in(x)) for name, x in tensors.items() if _is_meta(x)}

    with ExitStack() as patches:
        if isinstance(model, torch.nn.Module):
            _compute_buffers(model, None, patches)
            for part in model.modules():
                holders: list[dict[str, Any]] = [part._parameters, part._buffers, vars(part)]
                for tensors in holders:
                    if changes := replaced(tensors):
                        patches.callback(tensors.update, {name: tensors[name] for name in changes})
                        tensors.update(changes)
        yield


def _is_meta(x: object) -> bool:
    return lacks_values(x) and not isinstance(x, FakeTensor)


def _compute_buffers(part: torch.nn.Module, owner: Any, patches: ExitStack) -> None:
    """Give values to the `meta` buffers that no checkpoint holds, such as rotary frequencies and masks.

    A `transformers` model, the `owner` of its parts, can compute those. It does so when it is loaded too.
    """
    owner = part if hasattr(part, "_init_weights") and hasattr(part, "config") else owner
    names = [name for name in part._non_persistent_buffers_set if _is_meta(part._buffers.get(name))]
    # Initialising would overwrite any tensor that has values.
    if owner is not None and names and all(map(_is_meta, (*part.parameters(), *part.buffers()))):
        before: dict[str, Any] = dict(part._buffers)
        patches.enter_context(patch.dict(part._buffers))
        fresh = {name: torch.zeros_like(before[name], device=_HOST) for name in names}
        part._buffers.update(fresh)
        with torch.no_grad():
            owner._init_weights(part)
        for name, tensor in fresh.items():
            if part._buffers[name] is tensor and not tensor._version:  # it was not written to
                part._buffers[name] = before[name]
    for child in part.children():
        _compute_buffers(child, owner, patches)
