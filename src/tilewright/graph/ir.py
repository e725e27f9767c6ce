"""Values, nodes and blocks, with their verifier, printer and NumPy meaning.

A block is a list of nodes in which every value is defined once, before it is used. A constant is a
value that carries its data, and needs no definition. Nothing here changes after it is made: a pass
builds a new block, and may reuse the values of the old one.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array
from tilewright.blank import is_blank
from tilewright.errors import CheckError, InputError
from tilewright.layout.view import Shape
from tilewright.numerics import DType


class Type(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a Graph. A constant's `data` is rounded to `dtype` only when it is put on the chip."""

    shape: Shape
    dtype: DType
    name: str = ""
    data: Array | None = field(default=None, repr=False)
    on_host: bool = False  # whether it is a constant that the chip reads from the host at each use

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Origin(NamedTuple):
    """What the user calls an operation, and the line of their source that it came from."""

    name: str
    source: str = ""
    layers: tuple[str, ...] = ()  # its name in each layer, if layers were rolled into a loop

    def name_in(self, iteration: int | None) -> str:
        """With the number of its layer in place of the star."""
        if iteration is None:
            return self.name
        return self.layers[iteration] if self.layers else self.name.replace("*", str(iteration))

    def __str__(self) -> str:
        return f"{self.name} ({self.source})" if self.source else self.name


class Op(ABC):
    """A kind of operation with its attributes. Equal ops do the same thing."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """What plan files and reports call the operation. Users store it, so it must never change."""

    @abstractmethod
    def infer(self, *operands: Type) -> list[Type]:
        """The results' types. Raises InputError if the operands do not suit."""

    @abstractmethod
    def evaluate(self, *operands: Array) -> list[Array]:
        """What the operation means. Floating-point values are F32, whatever their type."""

    @property
    def blocks(self) -> "tuple[Block, ...]":
        return ()

    @property
    def has_effects(self) -> bool:
        """Whether something outside the chip takes part. Such an operation may have no operands or results.

        No pass may drop, merge or repeat these operations, or change their order among themselves.
        """
        return any(block.has_effects for block in self.blocks)

    def __str__(self) -> str:
        return self.kind


def _result_types(op: Op, operands: Sequence[Value]) -> list[Type]:
    """`op.infer`, remembered, since each pass makes each node anew. A loop would keep its weights alive."""
    types = [operand.type for operand in operands]
    return op.infer(*types) if op.blocks else _remembered_types(op, *types)


@lru_cache(maxsize=4096)
def _remembered_types(op: Op, *operands: Type) -> list[Type]:
    return op.infer(*operands)


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    origin: Origin

    @staticmethod
    def make(op: Op, operands: Sequence[Value], origin: Origin) -> "Node":
        """A node with new results."""
        types = _result_types(op, operands)
        return Node(op, tuple(operands), tuple(Value(*result, origin.name) for result in types), origin)


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that stays on the chip from run to run. Entry points share the state that has one `key`."""

    name: str
    type: Type
    initial: Array = field(repr=False)
    key: Hashable


@dataclass(frozen=True, eq=False)
class Block:
    """A model or a loop's body. A model's last inputs and outputs are its `state` and the next state."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    state: tuple[State, ...] = ()

    @property
    def arguments(self) -> tuple[Value, ...]:
        """The inputs that a caller gives."""
        return self.inputs[: len(self.inputs) - len(self.state)]

    @property
    def results(self) -> tuple[Value, ...]:
        """The outputs that a caller gets."""
        return self.outputs[: len(self.outputs) - len(self.state)]

    @property
    def state_inputs(self) -> tuple[Value, ...]:
        return self.inputs[len(self.arguments) :]

    @property
    def state_outputs(self) -> tuple[Value, ...]:
        return self.outputs[len(self.results) :]

    @cached_property
    def producers(self) -> dict[Value, Node]:
        return {result: node for node in self.nodes for result in node.results}

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """For each value, the nodes that use it, and None each time that it is an output."""
        users: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        for output in self.outputs:
            users[output].append(None)
        return users

    @cached_property
    def has_effects(self) -> bool:
        return any(node.op.has_effects for node in self.nodes)

    def sole_user(self, value: Value) -> Node | None:
        return self.users[value][0] if len(self.users[value]) == 1 else None

    def walk(self) -> Iterator[Node]:
        """Every node, those in loops too."""
        for node in self.nodes:
            yield node
            for block in node.op.blocks:
                yield from block.walk()

    @property
    def has_blanks(self) -> bool:
        """Whether any constant or state has a shape but no values."""
        values = [*self.outputs, *(x for node in self.walk() for x in node.operands)]
        return any(is_blank(x.data) for x in values) or any(is_blank(x.initial) for x in self.state)

    def verify(self) -> None:
        defined = set(self.inputs)
        for node in self.nodes:
            if any(operand.data is None and operand not in defined for operand in node.operands):
                raise CheckError(f"{node.origin} uses a value before it is defined")
            try:
                types = _result_types(node.op, node.operands)
            except InputError as error:
                raise CheckError(f"{node.origin}: {error}") from None
            if types != [result.type for result in node.results] or defined.intersection(node.results):
                raise CheckError(
                    f"{node.origin} has results of the wrong type, or ones that are defined twice"
                )
            for block in node.op.blocks:
                block.verify()
            defined.update(node.results)
        if any(output.data is None and output not in defined for output in self.outputs):
            raise CheckError("an output is never defined")

    def evaluate(self, *inputs: Array) -> list[Array]:
        """The reference: integers exactly, and floating-point operations in F32 whatever their type."""
        known = dict(zip(self.inputs, inputs, strict=True))

        def read(value: Value) -> Array:
            return np.asarray(known[value] if value.data is None else value.data, value.dtype.wide)

        with np.errstate(all="ignore"):
            for node in self.nodes:
                known.update(zip(node.results, node.op.evaluate(*map(read, node.operands)), strict=True))
                for operand in node.operands:
                    if self.users[operand][-1] is node:
                        known.pop(operand, None)
        return [read(output) for output in self.outputs]

    def first_run(self, *arguments: Array) -> list[Array]:
        """The reference's results while the state has its initial values."""
        return self.evaluate(*arguments, *(x.initial for x in self.state))[: len(self.results)]

    def __str__(self) -> str:
        numbers: dict[Value, int] = {}

        def use(value: Value) -> str:
            if value.data is not None:
                return f"{value.name or 'constant'}: {value.type}"
            return f"%{numbers.setdefault(value, len(numbers))}"

        def define(values: Sequence[Value]) -> str:
            return ", ".join(f"{use(value)}: {value.type}" for value in values)

        lines = [f"({define(self.inputs)}) {{"]
        for node in self.nodes:
            operands = ", ".join(map(use, node.operands))
            lines.append(f"  {define(node.results)} = {node.op}({operands})  # {node.origin.name}")
            lines += [f"  {line}" for block in node.op.blocks for line in str(block).splitlines()]
        return "\n".join([*lines, f"  return {', '.join(map(use, self.outputs))}", "}"])
