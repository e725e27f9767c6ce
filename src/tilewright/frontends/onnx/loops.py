"""`Scan` and `Loop`, as loops of the Graph.

Time may not depend on values, so a `Loop` runs up to its bound. Once its condition is false, its state
stays as it is. That cannot give a stacked result its length, so such a `Loop` is refused.

A body is stored once only if it is the same in each iteration. One in which a shape or an axis changes, or
whose number of iterations follows from its own constants, is written out.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tilewright.arrays import Array
from tilewright.bounds import MOST_ITERATIONS, check_iterations
from tilewright.errors import UnsupportedError
from tilewright.frontends.integers import IntegerGraph
from tilewright.frontends.onnx.bags import Bags, reduce_bags
from tilewright.frontends.onnx.tensors import Computed, Tensor, inputs_behind, type_of
from tilewright.graph import Value, composites
from tilewright.graph.ops import require


class Walk(Protocol):
    """What a loop needs of the walk over the model."""

    g: IntegerGraph

    def value(self, tensor: Tensor) -> Value: ...
    def known(self, tensor: Tensor, what: str) -> Array: ...
    def trial(self) -> AbstractContextManager[None]: ...


class RefusedBodyError(Exception):
    """Something in a loop's body has been refused, and the walk has recorded what."""


class _VariesError(Exception):
    """The body cannot be stored once."""


Body = Callable[[Sequence[Tensor]], list[Tensor]]
"""Translates a loop's body for some inputs. It may raise `RefusedBodyError`."""


@dataclass
class Loops:
    walk: Walk
    body: Body

    def scan(
        self,
        operands: Sequence[Tensor],
        num_scan_inputs: int,
        scan_input_axes: Sequence[int] = (),
        scan_input_directions: Sequence[int] = (),
        scan_output_axes: Sequence[int] = (),
        scan_output_directions: Sequence[int] = (),
    ) -> list[Tensor]:
        g, carried = self.walk.g, len(operands) - num_scan_inputs
        require(0 <= carried < len(operands), f"it cannot scan {num_scan_inputs} of its inputs")
        sliced = []
        for i, x in enumerate(operands[carried:]):
            value = composites.move_axis(g, self.walk.value(x), _item(scan_input_axes, i), 0)
            value = g.slice(value, 0, step=-1) if _item(scan_input_directions, i) else value
            sliced.append(self._like(x, value))
        count = sliced[0].shape[0]
        require(all(x.shape[0] == count for x in sliced), "its scanned inputs differ in length")
        if not count:
            raise UnsupportedError("an empty sequence")
        try:
            results = self._repeat(count, lambda _, values: self.body(values), operands[:carried], sliced)
        except _VariesError:
            raise UnsupportedError("a state that is empty, or changes its shape or type") from None
        for i, x in enumerate(results[carried:]):
            value = self.walk.value(x)
            value = g.slice(value, 0, step=-1) if _item(scan_output_directions, i) else value
            value = composites.move_axis(g, value, 0, _item(scan_output_axes, i))
            results[carried + i] = self._like(x, value)
        return results

    def loop(
        self, bound: Tensor | None, condition: Tensor | None, state: Sequence[Tensor], outputs: int
    ) -> list[Tensor]:
        count = None if bound is None else max(self.walk.known(bound, "a bound").item(), 0)
        if count and count <= MOST_ITERATIONS and not _is_false(condition):
            with suppress(_VariesError, RefusedBodyError), self.walk.trial():
                return self._stored_once(count, condition, state)
        results = self._written_out(count, condition, state)
        if len(results) < outputs:
            raise UnsupportedError("a stacked result of no iterations")
        return results

    def bags(self, bound: Tensor, found: Bags) -> Tensor:
        """The result of a `Loop` that `bags.py` has recognised."""
        count = self.walk.known(bound, "a bound").item()
        require(all(count <= x.shape[0] for x in found.tensors[2:4]), "it has more bags than offsets")
        if count < 1 or not found.tensors[1].shape[0] or not type_of(found.tensors[0]).startswith("float"):
            raise UnsupportedError("bags that are all empty, or are not of floats")
        value = reduce_bags(self.walk.g, found.reduction, count, [self.walk.value(x) for x in found.tensors])
        return self._like(found.tensors[0], value, *found.tensors)

    def _stored_once(self, count: int, condition: Tensor | None, state: Sequence[Tensor]) -> list[Tensor]:
        def plain(index: Tensor, before: Sequence[Tensor]) -> list[Tensor]:
            goes_on, *results = self.body([index, _true_like(condition), *before])
            if isinstance(goes_on, Computed) or not goes_on.all():
                raise _VariesError
            return results

        def masked(index: Tensor, values: Sequence[Tensor]) -> list[Tensor]:
            running, *before = values
            after = self.body([index, _true_like(condition), *before])
            if len(after) != len(values):  # it has stacked results
                raise _VariesError
            return [self._chosen(running, new, old) for new, old in zip(after, values, strict=True)]

        if not isinstance(condition, Computed):
            with suppress(_VariesError):
                return self._repeat(count, plain, state)
        if condition is None:
            raise _VariesError
        return self._repeat(count, masked, [condition, *state])[1:]

    def _written_out(
        self, count: int | None, condition: Tensor | None, state: Sequence[Tensor]
    ) -> list[Tensor]:
        goes_on = condition is None or self.walk.known(condition, "a first condition").all()
        stacks: list[list[Tensor]] = []
        while goes_on and len(stacks) != count:
            check_iterations(len(stacks) + 1)
            test, *results = self.body([np.array(len(stacks), np.int64), _true_like(condition), *state])
            state = results[: len(state)]
            stacks.append(results[len(state) :])
            if len(stacks) == count:
                break
            if condition is None and (isinstance(test, Computed) or not test.all()):
                raise UnsupportedError("a condition in the body alone, which some runtimes ignore")
            if isinstance(test, Computed):
                raise UnsupportedError(_why_not_masked(count, bool(stacks[0])))
            goes_on = test.all()
        return [*state, *map(self._stacked, zip(*stacks, strict=True))]

    def _repeat(
        self,
        count: int,
        step: Callable[[Tensor, Sequence[Tensor]], list[Tensor]],
        state: Sequence[Tensor],
        sliced: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        """`Graph.repeat`, of tensors."""
        walk, given, returned = self.walk, [*state, *sliced], list[Tensor]()
        if not all(np.prod(x.shape) for x in given):
            raise _VariesError

        def body(index: Value, *values: Value) -> list[Value]:
            returned.extend(step(Computed(index, "int64", frozenset()), list(map(self._like, given, values))))
            if any(_differ(new, old) for new, old in zip(returned, state, strict=False)):
                raise _VariesError
            return [walk.value(x) for x in returned]

        values = [walk.value(x) for x in given]
        results = walk.g.repeat(count, body, values[: len(state)], values[len(state) :])
        return [self._like(x, value, *given, *returned) for x, value in zip(returned, results, strict=True)]

    def _chosen(self, running: Tensor, new: Tensor, old: Tensor) -> Tensor:
        """`new` while the loop is running, and `old` afterwards. A condition may have any number of axes."""
        g, (test, after, before) = self.walk.g, map(self.walk.value, (running, new, old))
        if old is not running and _differ(new, old):
            raise _VariesError
        value = g.map("select", g.reshape(test, ()), g.reshape(after, before.shape), before)
        return self._like(old, value, running, new)

    def _stacked(self, items: Sequence[Tensor]) -> Tensor:
        if not any(isinstance(x, Computed) for x in items):
            return np.stack([x for x in items if not isinstance(x, Computed)])
        value = composites.stack(self.walk.g, [self.walk.value(x) for x in items], 0)
        return self._like(items[0], value, *items)

    def _like(self, tensor: Tensor, value: Value, *others: Tensor) -> Computed:
        """A value with the type of `tensor`, which depends on the inputs that it and `others` do."""
        inputs = inputs_behind(tensor, *others)
        return Computed(self.walk.g.assume(value, type_of(tensor)), type_of(tensor), inputs)


def _item(given: Sequence[int], position: int) -> int:
    return given[position] if given else 0


def _differ(new: Tensor, old: Tensor) -> bool:
    return (new.shape, type_of(new)) != (old.shape, type_of(old))


def _is_false(condition: Tensor | None) -> bool:
    return isinstance(condition, np.ndarray) and not condition.all()


def _true_like(condition: Tensor | None) -> Tensor:
    """The condition as the body sees it, since the body only counts while that holds."""
    return np.ones(() if condition is None else condition.shape, bool)


def _why_not_masked(count: int | None, stacks: bool) -> str:
    if count is None or count > MOST_ITERATIONS:
        return f"a condition that depends on data, without a bound of at most {MOST_ITERATIONS:,} iterations"
    if stacks:
        return "a condition that depends on data, and so decides the length of a result"
    return "a condition that depends on data, in a body whose shapes change"
