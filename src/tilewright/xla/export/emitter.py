"""Writing HLO instructions, each after its operands, so that their order is a schedule."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import Origin
from tilewright.layout.view import Shape
from tilewright.xla.literals import array_shape, make_literal, tuple_shape
from tilewright.xla.schema import Message, message


class Instruction(NamedTuple):
    proto: Message
    computation: str
    shape: Shape
    type: str  # NumPy's name, or "tuple"


class Emitter:
    """One computation. It joins the module when it is finished, after those that it calls."""

    def __init__(self, module: Message, name: str, ids: "itertools.count[int]") -> None:
        self._module, self._ids, self.origin = module, ids, Origin("")
        self.id = next(ids)
        self.proto = message("HloComputationProto", name=f"{name}.{self.id}", id=self.id)

    def nested(self, name: str) -> "Emitter":
        other = Emitter(self._module, name, self._ids)
        other.origin = self.origin
        return other

    def finish(self, root: Instruction) -> int:
        parameters = [x for x in self.proto.instructions if x.opcode == "parameter"]
        self.proto.root_id = root.proto.id
        self.proto.program_shape.MergeFrom(
            message(
                "ProgramShapeProto",
                parameters=[x.shape for x in parameters],
                parameter_names=[x.name for x in parameters],
                result=root.proto.shape,
            )
        )
        self._module.computations.append(self.proto)
        order = [x.id for x in self.proto.instructions]
        self._module.schedule.sequences.add(key=self.id, value={"instruction_ids": order})
        return self.id

    def add(
        self, opcode: str, shape: Sequence[int] | Message, kind: str, *operands: Instruction, **fields: Any
    ) -> Instruction:
        """A tuple's shape is given as its message."""
        number, (file, _, line) = next(self._ids), self.origin.source.rpartition(":")
        source = {"source_file": file, "source_line": int(line)} if line.isdecimal() and len(line) < 9 else {}
        proto = self.proto.instructions.add(
            name=f"{opcode}.{number}",
            opcode=opcode,
            id=number,
            shape=shape if kind == "tuple" else array_shape(shape, kind),
            operand_ids=[x.proto.id for x in operands],
            metadata={"op_name": self.origin.name, **source},
            **fields,
        )
        return Instruction(proto, self.proto.name, () if kind == "tuple" else tuple(shape), kind)

    def map(self, opcode: str, *operands: Instruction | float) -> Instruction:
        """An elementwise instruction. A plain number takes the type of the last other operand."""
        like = next(x for x in reversed(operands) if isinstance(x, Instruction))
        given = [x if isinstance(x, Instruction) else self.full(like.shape, x, like.type) for x in operands]
        if opcode in ("EQ", "NE", "LT", "LE", "GT", "GE"):
            return self.add("compare", like.shape, "bool", *given, comparison_direction=opcode)
        return self.add(opcode, like.shape, like.type, *given)

    def constant(self, array: Array) -> Instruction:
        return self.add("constant", array.shape, array.dtype.name, literal=make_literal(array))

    def full(self, shape: Sequence[int], number: float, kind: str) -> Instruction:
        return self.broadcast(self.constant(np.array(number).astype(kind)), shape, ())

    def iota(self, shape: Sequence[int], axis: int) -> Instruction:
        return self.add("iota", shape, "int32", dimensions=[axis])

    def convert(self, x: Instruction, kind: str) -> Instruction:
        return x if x.type == kind else self.add("convert", x.shape, kind, x)

    def reshape(self, x: Instruction, shape: Sequence[int]) -> Instruction:
        assert math.prod(shape) == math.prod(x.shape)
        return x if x.shape == tuple(shape) else self.add("reshape", shape, x.type, x)

    def broadcast(self, x: Instruction, shape: Sequence[int], axes: Sequence[int]) -> Instruction:
        """Broadcast `x`, whose own axes become these `axes`."""
        return x if x.shape == tuple(shape) else self.add("broadcast", shape, x.type, x, dimensions=axes)

    def concatenate(self, parts: Sequence[Instruction], axis: int) -> Instruction:
        shape = list(parts[0].shape)
        shape[axis] = sum(x.shape[axis] for x in parts)
        return self.add("concatenate", shape, parts[0].type, *parts, dimensions=[axis])

    def pad(self, x: Instruction, widths: Sequence[tuple[int, int]], fill: float = 0) -> Instruction:
        """A negative width crops."""
        if any(width > 0 for pair in widths for width in pair):
            config = [{"edge_padding_low": a, "edge_padding_high": b} for a, b in widths]
            shape = [a + size + b for size, (a, b) in zip(x.shape, widths, strict=True)]
            return self.add(
                "pad", shape, x.type, x, self.full((), fill, x.type), padding_config={"dimensions": config}
            )
        ranges = [
            {"start": -a, "limit": size + b, "stride": 1}
            for size, (a, b) in zip(x.shape, widths, strict=True)
        ]
        shape = [taken["limit"] - taken["start"] for taken in ranges]
        return x if tuple(shape) == x.shape else self.add("slice", shape, x.type, x, slice_dimensions=ranges)

    def combiner(self, opcode: str, kind: str) -> int:
        """The id of a new computation that applies an opcode to two scalars."""
        inner = self.nested(opcode)
        pair = [inner.add("parameter", (), kind, parameter_number=i) for i in range(2)]
        return inner.finish(inner.map(opcode, *pair))

    def reduce(self, opcode: str, x: Instruction, start: float) -> Instruction:
        """Along the last axis."""
        called, first = self.combiner(opcode, x.type), self.full((), start, x.type)
        return self.add(
            "reduce",
            x.shape[:-1],
            x.type,
            x,
            first,
            dimensions=[len(x.shape) - 1],
            called_computation_ids=[called],
        )

    def along_rows(self, x: Instruction, like: Instruction) -> Instruction:
        """Each row's number, for each of its elements."""
        return self.broadcast(x, like.shape, range(len(x.shape)))

    def gathered(self, parts: Sequence[Instruction]) -> Instruction:
        return self.add("tuple", tuple_shape([x.proto.shape for x in parts]), "tuple", *parts)

    def parts(self, whole: Instruction, like: Sequence[Instruction]) -> list[Instruction]:
        return [
            self.add("get-tuple-element", x.shape, x.type, whole, tuple_index=i) for i, x in enumerate(like)
        ]

    def loop(
        self,
        count: int,
        state: Sequence[Instruction],
        iterate: Callable[["Emitter", Instruction, list[Instruction]], list[Instruction]],
    ) -> list[Instruction]:
        """A counted loop. `iterate` maps the body's emitter, the index and the state to the next state."""
        state = [self.full((), 0, "int32"), *state]
        start, body, test = self.gathered(state), self.nested("body"), self.nested("condition")
        index, *inner = body.parts(body.add("parameter", start.proto.shape, "tuple"), state)
        following = iterate(body, index, inner)
        called = [body.finish(body.gathered([body.map("add", index, 1), *following]))]
        (index,) = test.parts(test.add("parameter", start.proto.shape, "tuple"), state[:1])
        called.append(test.finish(test.map("LT", index, count)))
        return self.parts(
            self.add("while", start.proto.shape, "tuple", start, called_computation_ids=called), state
        )[1:]
