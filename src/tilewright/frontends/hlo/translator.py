"""Walk a computation, and build its Graph by a rule for each opcode.

Calls, fusions and tuples leave no trace. Every result is checked against the shape that the module
declares. What is refused is noted and replaced by a stand-in of that shape, so that the walk goes on
and one error lists everything.
"""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from tilewright.bounds import BeyondBoundsError
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.hlo.module import Computation, Instruction
from tilewright.frontends.hlo.origins import Place, Places
from tilewright.frontends.integers import IntegerGraph
from tilewright.graph import Block, Value
from tilewright.graph.builder import finish
from tilewright.graph.composites import dtype_for, full
from tilewright.graph.ops import require
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.xla.literals import FIELDS, TOKEN, TUPLE, arrays_in, describe, type_of
from tilewright.xla.schema import Message

Tree: TypeAlias = "Value | tuple[Tree, ...]"
"""What an instruction gives. A token is the empty tuple."""

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Tree]] = {}
"""Each takes the Translator, the Instruction, and the operands."""

COMPLEX_RULES: dict[str, Callable[..., Tree]] = {}
"""The rules for instructions that take or give c64, which is carried with a last axis of two parts."""

POINTWISE: set[str] = set()
"""Opcodes whose rules do to whole arrays what they would do to scalars."""

TRANSPARENT = {"call", "fusion", "tuple", "get-tuple-element", "conditional", "while"}
"""Opcodes whose rules take any type, and name what they make themselves."""


def rule(*opcodes: str, pointwise: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(opcodes, function))
        POINTWISE.update(opcodes if pointwise else ())
        return function

    return register


def leaves(tree: Tree) -> list[Value]:
    return [tree] if isinstance(tree, Value) else [leaf for part in tree for leaf in leaves(part)]


def nested(shape: Message, values: Iterator[Value]) -> Tree:
    """The next values, in the tuples that `shape` has."""
    if shape.element_type in (TUPLE, TOKEN):
        return tuple(nested(part, values) for part in shape.tuple_shapes)
    return next(values)


def carrier(shape: Message) -> str:
    """The Graph's type for an array's."""
    if type_of(shape) not in FIELDS:
        raise UnsupportedError(f"the type {type_of(shape)}")
    return dtype_for(type_of(shape))


def _carried_shape(shape: Message) -> tuple[int, ...]:
    return (*shape.dimensions, 2) if type_of(shape) == "complex64" else tuple(shape.dimensions)


def carried_as(type_name: str) -> str:
    """A u32 is carried as the s32 that has its bits, since hashes and random numbers use all 32."""
    return "int32" if type_name == "uint32" else type_name


def _require_fixed_sizes(shapes: Sequence[Message]) -> None:
    if any(any(shape.is_dynamic_dimension) for shape in shapes):
        raise UnsupportedError("a dimension whose size is dynamic")


class MalformedError(InputError):
    """An error that already names its instruction."""


class Translator:
    def __init__(self, module: Message, file: str) -> None:
        self.g = IntegerGraph()
        self.refusals: dict[str, list[str]] = defaultdict(list)
        self.has_state = False
        self._places, self._place = Places(module, file), Place()
        self._prefix, self._lifted, self._serials = "", False, itertools.count()

    def aside(self) -> "Translator":
        """One for a trial, with a Graph and refusals of its own."""
        other = copy.copy(self)
        other.g, other.refusals, other._prefix = IntegerGraph(), defaultdict(list), ""
        return other

    def adopt_refusals(self, trial: "Translator") -> None:
        for what, places in trial.refusals.items():
            self.refusals[what] += places

    def inputs(self) -> list[Value]:
        return list(self.g._inputs)

    def model(self, results: Sequence[Value], updates: Mapping[Value, Value]) -> Block:
        """The whole Graph. `updates` has the next value of each state."""
        for result in results:
            self.g.output(result)
        for state, value in updates.items():
            self.g.update_state(state, value)
        return self._pruned(finish(self.g)[0])

    def finished(self, outputs: Sequence[Value], inputs: Sequence[Value] | None = None) -> Block:
        """What has been built so far, cut down to what `outputs` depend on."""
        return self._pruned(Block(tuple(self.inputs() if inputs is None else inputs), (), tuple(outputs)))

    def _pruned(self, ends: Block) -> Block:
        rewriter = Rewriter()
        rewriter.nodes = self.g._nodes
        return rewriter.finish(ends)

    def call(self, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        wanted = len(computation.parameters)
        require(
            len(arguments) == wanted, f"{computation.name} takes {wanted} arguments, not {len(arguments)}"
        )
        known: dict[Instruction, Tree] = {}
        caller = self._place
        for instruction in computation.instructions:
            self._place = caller if self._lifted else self._places.of(instruction, caller)
            operands = [known[operand] for operand in instruction.operands]
            if instruction.opcode == "parameter":
                operands = [arguments[instruction.proto.parameter_number]]
            known[instruction] = self._result(instruction, operands)
        self._place = caller
        return known[computation.root]

    def lift(self, computation: Computation, arguments: Sequence[Value]) -> list[Value]:
        """Apply a computation of scalars to arrays, at every element. A result may need broadcasting."""
        lifted, self._lifted = self._lifted, True
        try:
            return leaves(self.call(computation, arguments))
        finally:
            self._lifted = lifted

    @contextmanager
    def naming(self, instruction: Instruction) -> Iterator[None]:
        """`Graph.named` nests, and a path within a loop starts with the loop's own."""
        if self._lifted:
            yield
            return
        name, source, _ = self._place.origin
        if instruction.opcode == "while":
            name = ".".join(self._place.path)
        outer, own = self._prefix, name.removeprefix(self._prefix) or instruction.proto.name
        self._prefix = f"{outer}{own}."
        try:
            with self.g.named(own, source):
                yield
        finally:
            self._prefix = outer

    def stand_in(self, shape: Message) -> Tree:
        """Values of which nothing is known."""
        values = [
            self.g.input(
                f"stand-in {next(self._serials)}",
                [max(size, 0) for size in _carried_shape(part)],
                carrier(part) if type_of(part) in FIELDS else "f32",
            )
            for part in arrays_in(shape)
        ]
        return nested(shape, iter(values))

    def _result(self, instruction: Instruction, operands: list[Tree]) -> Tree:
        try:
            result = self._translate(instruction, operands)
            if not self._gives(instruction.proto.shape, result):
                raise InputError(f"it does not give the {describe(instruction.proto.shape)} that it declares")
        except BeyondBoundsError:
            raise
        except UnsupportedError as error:
            name, source, _ = self._place.origin
            name = name or instruction.proto.name
            self.refusals[str(error)].append(f"{source} in {name}" if source else name)
            return self.stand_in(instruction.proto.shape)
        except MalformedError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            why = error if isinstance(error, InputError) else "its attributes do not suit its operands"
            raise MalformedError(
                f"the {instruction.opcode} {instruction.proto.name} is malformed: {why}"
            ) from error
        return result

    def _translate(self, instruction: Instruction, operands: list[Tree]) -> Tree:
        opcode, shape = instruction.opcode, instruction.proto.shape
        parts = [part for x in (instruction, *instruction.operands) for part in arrays_in(x.proto.shape)]
        is_complex = "complex64" in map(type_of, parts)
        if is_complex and opcode in COMPLEX_RULES and not self._lifted:
            _require_fixed_sizes(parts)
            with self.naming(instruction):
                return COMPLEX_RULES[opcode](self, instruction, *operands)
        if opcode not in RULES:
            raise UnsupportedError(opcode)
        if opcode not in TRANSPARENT and opcode != "custom-call":
            if is_complex:
                raise UnsupportedError(f"{opcode} of complex numbers")
            for part in parts:
                carrier(part)
            _require_fixed_sizes(parts)
        if self._lifted and opcode not in POINTWISE:
            if (
                opcode not in ("broadcast", "reshape", "bitcast")
                or instruction.shape
                or instruction.operands[0].shape
            ):
                raise UnsupportedError(f"{opcode} within a reduction's function")
            return operands[0]
        if opcode in TRANSPARENT:
            return RULES[opcode](self, instruction, *operands)
        if 0 in instruction.shape and opcode != "custom-call":
            return full(self.g, instruction.shape, 0, carrier(shape))
        types = [carried_as(type_of(part)) for part in arrays_in(shape)]
        with self.naming(instruction), self.g.computing_in(*types):
            result = RULES[opcode](self, instruction, *operands)
            if not self._gives(shape, result):  # which the caller reports
                return result
            settle = self.g.assume if opcode == "parameter" else self.g.wrap
            return nested(shape, map(settle, leaves(result), types))

    def _gives(self, shape: Message, result: Tree) -> bool:
        if isinstance(result, tuple):
            parts = shape.tuple_shapes
            is_tuple = shape.element_type in (TUPLE, TOKEN) and len(result) == len(parts)
            return is_tuple and all(map(self._gives, parts, result))
        if type_of(shape) == "complex64" and not self._lifted:
            return result.shape == _carried_shape(shape)
        if type_of(shape) not in FIELDS:  # which has been refused where it was made
            return shape.element_type not in (TUPLE, TOKEN)
        return str(result.dtype) == carrier(shape) and (
            self._lifted or result.shape == tuple(shape.dimensions)
        )
