"""Small facts about PyTorch's tensors: their types, their strides and the memory that they share."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tilewright.arrays import Array


def as_numpy(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu().resolve_neg()
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy()


def type_name(dtype: torch.dtype) -> str:
    """NumPy's name for a type."""
    return str(dtype).removeprefix("torch.")


def extent(tensor: torch.Tensor) -> int:
    """How many elements of memory lie from a tensor's first element to its last."""
    if not tensor.numel():
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def empty_like_exactly(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor in new memory, with the same shape, strides and offset."""
    offset = tensor.storage_offset()
    memory = torch.empty(offset + extent(tensor), dtype=tensor.dtype, device=tensor.device)
    return memory.as_strided(tensor.shape, tensor.stride(), offset).detach()


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes, from the one with the longest stride to the one with the shortest."""
    return sorted(range(tensor.ndim), key=tensor.stride, reverse=True)


def may_overlap_itself(tensor: torch.Tensor) -> bool:
    """False only if every element has a place of its own in memory."""
    reach = 0
    for axis in reversed(memory_order(tensor)):
        if tensor.shape[axis] > 1 and tensor.stride(axis) <= reach:
            return True
        reach += max(tensor.shape[axis] - 1, 0) * tensor.stride(axis)
    return False


def share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two tensors have a byte in common."""
    same_size = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
    arrays = [x.detach().view(same_size[x.element_size()]).numpy() for x in (first, second)]
    return bool(np.shares_memory(arrays[0], arrays[1]))


def overlapping(written: Mapping[int, torch.Tensor], others: Mapping[int, Any]) -> Iterator[tuple[int, int]]:
    """The keys of each written tensor and each other tensor that shares memory with it."""
    by_storage: dict[object, list[int]] = {}
    for key, other in others.items():
        if isinstance(other, torch.Tensor) and other.layout is torch.strided:
            by_storage.setdefault(other.untyped_storage(), []).append(key)
    for key, tensor in written.items():
        for other in by_storage.get(tensor.untyped_storage(), []):
            if other != key and share_memory(tensor, others[other]):
                yield key, other
