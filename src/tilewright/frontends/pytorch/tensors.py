"""Small facts about PyTorch's tensors: their types, their strides and the memory that they share."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds

from tilewright.arrays import Array
from tilewright.frontends.model import FEWEST_CODES
from tilewright.frontends.pytorch.meta import as_blank, lacks_values, origin_of


def as_numpy(tensor: torch.Tensor) -> Array:
    """A tensor's values, or a blank if it has none."""
    if lacks_values(tensor):
        return as_blank(tensor, "float32" if tensor.dtype is torch.bfloat16 else type_name(tensor.dtype))
    """A complex tensor becomes real, with a last axis for the two parts of each number."""
    tensor = tensor.detach().cpu().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy()


def as_tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    """A copy of what `as_numpy` gave, as a tensor of its own type again."""
    tensor = torch.from_numpy(np.array(array))
    return (torch.complex(*tensor.float().unbind(-1)) if dtype.is_complex else tensor).to(dtype)


def type_name(dtype: torch.dtype) -> str:
    """NumPy's name for a type."""
    return str(dtype).removeprefix("torch.")


def holds_codes(tensors: Iterable[Any]) -> bool:
    """Whether a module's tensors include quantised weights: many bytes, or words that are full of codes."""
    matrices = [x for x in tensors if isinstance(x, torch.Tensor) and x.numel() >= FEWEST_CODES]
    return any(
        (x.element_size() == 1 and x.dtype is not torch.bool) or (x.dtype is torch.int32 and _fills_words(x))
        for x in matrices
    )


def _fills_words(tensor: torch.Tensor) -> bool:
    """Whether some int32 is negative and huge, as words of packed codes are, and positions are not."""
    return not lacks_values(tensor) and int(tensor.min()) < -(2**24)


def extent(tensor: torch.Tensor) -> int:
    """How many elements of memory lie from a tensor's first element to its last."""
    if not tensor.numel():
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


class Place(NamedTuple):
    """Where a tensor lies in the host's memory. Tensors with the same place are the same tensor."""

    start: int
    stop: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: torch.Tensor) -> "Place":
        if lacks_values(tensor):  # it has no address, so it is given one beyond all others
            offset = int(tensor.storage_offset()) * tensor.element_size()
            start = (int.from_bytes(origin_of(tensor), "big") << 64) + offset
        else:
            start = tensor.data_ptr()
        return Place(
            start, start + extent(tensor) * tensor.element_size(), tuple(tensor.shape), tensor.stride()
        )

    def may_overlap(self, other: "Place") -> bool:
        return self.start < other.stop and other.start < self.stop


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


def memory_of(tensor: torch.Tensor) -> Array:
    """A tensor's own memory as an array, whatever its type."""
    same_size = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
    return tensor.detach().cpu().view(same_size[tensor.element_size()]).numpy()


def overlapping_arrays(arrays: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """The positions of each two arrays that have a byte in common, by a sweep over their addresses."""
    reaching: list[tuple[int, int]] = []
    for (start, stop), position in sorted((byte_bounds(x), i) for i, x in enumerate(arrays) if x.size):
        reaching = [(end, other) for end, other in reaching if end > start]
        for _, other in reaching:
            if np.shares_memory(arrays[position], arrays[other]):
                yield position, other
        reaching.append((stop, position))


def overlapping(written: Collection[int], tensors: Mapping[int, Any]) -> Iterator[tuple[int, int]]:
    """The keys of each tensor that is written to, and of each other one that shares memory with it."""
    if not written:
        return
    keys = [key for key, x in tensors.items() if isinstance(x, torch.Tensor) and x.layout is torch.strided]
    real = [key for key in keys if not lacks_values(tensors[key])]
    places = {key: Place.of(tensors[key]) for key in keys if lacks_values(tensors[key])}
    pairs = [(real[i], real[j]) for i, j in overlapping_arrays([memory_of(tensors[key]) for key in real])]
    pairs += [(i, j) for i, j in combinations(places, 2) if places[i].may_overlap(places[j])]
    for first, second in pairs:
        for key, other in ((first, second), (second, first)):
            if key in written:
                yield key, other
