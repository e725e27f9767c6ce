"""Static index maps: which element of a source each element of a result is.

A view maps row-major positions to row-major positions, so a reshape is the identity. It is a chain
of stages. A stage factors a position into digits and weighs each by a stride, as a NumPy array does:

    transposing 2×3    sizes (3, 2), strides (1, 3)     0 1 2 3 4 5  ->  0 3 1 4 2 5
    broadcasting 2     sizes (3, 2), strides (0, 1)     0 1 2 3 4 5  ->  0 1 0 1 0 1
    padding 2 by 1     sizes (4,), offset -1, in [1, 3)     0 1 2 3  ->  - 0 1 -

A digit outside its bounds gives the fill value. Composing views merges their stages where it can,
so that equal maps usually compare equal.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints, distinct
from tilewright.blank import derived, flattened, is_blank, strided

Shape = tuple[int, ...]


class Digit(NamedTuple):
    size: int
    stride: int
    low: int
    high: int

    @property
    def bounded(self) -> bool:
        return (self.low, self.high) != (0, self.size)


def _free(size: int, stride: int) -> Digit:
    return Digit(size, stride, 0, size)


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Stage(NamedTuple):
    digits: tuple[Digit, ...]
    offset: int

    @staticmethod
    def of(digits: Iterable[Digit], offset: int = 0) -> "Stage":
        """The stage with as few digits as possible."""
        kept: list[Digit] = []
        for digit in digits:
            if digit.size == 1 and not digit.bounded:
                continue
            if kept and not digit.bounded and kept[-1].stride == digit.stride * digit.size:
                size, _, low, high = kept.pop()
                digit = Digit(size * digit.size, digit.stride, low * digit.size, high * digit.size)
            kept.append(digit)
        return Stage(tuple(kept) or (_free(1, 1),), offset)

    @property
    def size(self) -> int:
        return math.prod(digit.size for digit in self.digits)

    @property
    def fills(self) -> bool:
        return any(digit.bounded for digit in self.digits)

    @property
    def repeats(self) -> bool:
        """Whether two positions may have the same source."""
        reach = 0
        for digit in sorted(self.digits, key=lambda digit: abs(digit.stride)):
            if digit.high - digit.low > 1 and abs(digit.stride) <= reach:
                return True
            reach += abs(digit.stride) * max(digit.high - digit.low - 1, 0)
        return False

    def inverse(self) -> "Stage":
        """The stage that undoes this one, which must permute its source."""
        places = strides_of([digit.size for digit in self.digits])
        pairs = sorted(zip(self.digits, places, strict=True), key=lambda pair: -abs(pair[0].stride))
        offset = sum((digit.size - 1) * place for digit, place in pairs if digit.stride < 0)
        return Stage.of((_free(d.size, -place if d.stride < 0 else place) for d, place in pairs), offset)

    def through(self, inner: "Stage") -> "Stage | None":
        """This stage and then `inner` as one, if stepping its digits never carries in `inner`'s."""
        if self.fills or inner.fills or any(digit.stride < 0 for digit in self.digits):
            return None
        places = strides_of([digit.size for digit in inner.digits])
        reached = [
            self.offset // place % digit.size for digit, place in zip(inner.digits, places, strict=True)
        ]
        offset = inner.offset + sum(
            at * digit.stride for at, digit in zip(reached, inner.digits, strict=True)
        )
        merged: list[Digit] = []
        for size, stride, _, _ in reversed(self.digits):
            while size > 1 and stride:
                axis = next(axis for axis, place in enumerate(places) if place <= stride)
                step, room = stride // places[axis], inner.digits[axis].size
                taken = min(size, -(-room // step))
                reached[axis] += (taken - 1) * step
                if stride % places[axis] or size % taken or taken == 1 or reached[axis] >= room:
                    return None
                merged.append(_free(taken, step * inner.digits[axis].stride))
                size, stride = size // taken, stride * taken
            merged.append(_free(size, 0))
        return Stage.of(reversed(merged), offset)

    def apply(self, source: Array, fill: float) -> Array:
        source = flattened(source)
        inside = [digit.high - digit.low for digit in self.digits]
        first = self.offset + sum(digit.low * digit.stride for digit in self.digits)
        strides = [digit.stride * source.itemsize for digit in self.digits]
        taken = strided(source[first:], inside, strides)
        if not self.fills:
            return taken
        if is_blank(source):
            return derived([digit.size for digit in self.digits], source.dtype, self, fill, source)
        result = np.full([digit.size for digit in self.digits], fill, source.dtype)
        result[tuple(slice(digit.low, digit.high) for digit in self.digits)] = taken
        return result


@dataclass(frozen=True)
class View:
    stages: tuple[Stage, ...]  # from the result towards the source
    source_size: int
    fill: float = 0.0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """The search looks views up all the time."""
        return hash((self.stages, self.source_size))

    @staticmethod
    def strided(shape: Sequence[int], strides: Sequence[int], offset: int, source_size: int) -> "View":
        return View((Stage.of(map(_free, shape, strides), offset),), source_size)

    @staticmethod
    @lru_cache(maxsize=1024)
    def identity(size: int) -> "View":
        return View.strided([size], [1], 0, size)

    @staticmethod
    def transpose(shape: Shape, order: Sequence[int]) -> "View":
        strides = strides_of(shape)
        return View.strided([shape[a] for a in order], [strides[a] for a in order], 0, math.prod(shape))

    @staticmethod
    def pad(shape: Shape, widths: Sequence[tuple[int, int]], fill: float = 0.0) -> "View":
        digits = [
            Digit(before + size + after, stride, before, before + size)
            for size, stride, (before, after) in zip(shape, strides_of(shape), widths, strict=True)
        ]
        stage = Stage.of(digits, -sum(digit.low * digit.stride for digit in digits))
        return View((stage,), math.prod(shape), fill if stage.fills else 0.0)

    @staticmethod
    def of_array(array: Array) -> "tuple[Array, View]":
        """An array as a view of its distinct elements, which are not copied if they lie densely."""
        stored = distinct(array)
        order = sorted(range(array.ndim), key=lambda axis: -abs(stored.strides[axis]))
        places = dict(zip(order, strides_of([stored.shape[axis] for axis in order]), strict=True))
        strides = [places[axis] if array.strides[axis] else 0 for axis in range(array.ndim)]
        source = flattened(stored.transpose(order))
        return source, View.strided(array.shape, strides, 0, source.size)

    @cached_property
    def size(self) -> int:
        return self.stages[0].size

    @cached_property
    def fills(self) -> bool:
        return any(stage.fills for stage in self.stages)

    @cached_property
    def repeats(self) -> bool:
        """Whether it may use an element of the source twice."""
        return any(stage.repeats for stage in self.stages)

    @cached_property
    def permutes(self) -> bool:
        """Whether it uses every element of the source once, and nothing else."""
        return self.size == self.source_size and not self.fills and not self.repeats

    @cached_property
    def is_identity(self) -> bool:
        return self == View.identity(self.source_size)

    @cached_property
    def inverse(self) -> "View":
        """The view that undoes this one, which must permute its source."""
        result = View.identity(self.size)
        for stage in self.stages:
            result = result.then(View((stage.inverse(),), self.size))
        return result

    def for_each(self, count: int) -> "View":
        """This view of each item of a stack of `count`."""
        sources = [*(stage.size for stage in self.stages[1:]), self.source_size]
        stages = (
            Stage.of([Digit(count, size, 0, count), *stage.digits], stage.offset)
            for stage, size in zip(self.stages, sources, strict=True)
        )
        return View(tuple(stages), count * self.source_size, self.fill)

    def composes_with(self, outer: "View") -> bool:
        """Whether `then(outer)` exists. It does not if the two fill with different values."""
        return not (self.fills and outer.fills) or self.fill == outer.fill

    def then(self, outer: "View") -> "View":
        """The view that `outer` takes of this one's result."""
        if outer.is_identity or self.is_identity:
            return self if outer.is_identity else outer
        return self._composed(outer)

    @lru_cache(maxsize=4096)  # noqa: B019 (a view is a small value)
    def _composed(self, outer: "View") -> "View":
        stages = list(self.stages)
        for stage in reversed(outer.stages):
            while stages and (merged := stage.through(stages[0])):
                stage = merged
                del stages[0]
            stages.insert(0, stage)
        return View(tuple(stages), self.source_size, outer.fill if outer.fills else self.fill)

    def apply(self, source: Array, shape: Shape) -> Array:
        """The view's meaning. The result may share memory with `source`."""
        if self.is_identity:
            return source.reshape(shape)
        for stage in reversed(self.stages):
            source = stage.apply(source, self.fill)
        return source.reshape(shape)

    def locate(self, positions: Sequence[int]) -> list[int]:
        """Where some positions are in the source, as if nothing were fill."""
        found = list(positions)
        for stage in self.stages:
            places = list(zip(stage.digits, strides_of([digit.size for digit in stage.digits]), strict=True))
            found = [stage.offset + sum(x // place % d.size * d.stride for d, place in places) for x in found]
        return found

    @cached_property
    def table(self) -> Ints:
        """For compiled code: `[stage, 0]` starts (digits, offset), and `[stage, 1:]` are the digits."""
        table = np.zeros((len(self.stages), 1 + max(len(stage.digits) for stage in self.stages), 4), np.int64)
        for row, stage in zip(table, self.stages, strict=True):
            row[: 1 + len(stage.digits)] = [(len(stage.digits), stage.offset, 0, 0), *stage.digits]
        return table

    def __str__(self) -> str:
        def digit(d: Digit) -> str:
            return f"{d.size}*{d.stride}" + (f" in {d.low}:{d.high}" if d.bounded else "")

        def stage(s: Stage) -> str:
            return f"[{', '.join(map(digit, s.digits))}]" + (f"{s.offset:+}" if s.offset else "")

        return " of ".join(map(stage, self.stages)) + (f" else {self.fill}" if self.fills else "")
