"""A module's computations with ids resolved: each instruction follows its operands, and nothing recurs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.errors import InputError
from tilewright.layout.view import Shape
from tilewright.xla.literals import type_of
from tilewright.xla.schema import Message


@dataclass(frozen=True, eq=False)
class Instruction:
    proto: Message
    operands: "tuple[Instruction, ...]"
    called: "tuple[Computation, ...]"
    users: "list[Instruction]" = field(default_factory=list, repr=False)

    @cached_property
    def opcode(self) -> str:
        return str(self.proto.opcode)

    @cached_property
    def shape(self) -> Shape:
        return tuple(self.proto.shape.dimensions)

    @cached_property
    def type(self) -> str:
        """NumPy's name for it, or "tuple" or "token"."""
        return type_of(self.proto.shape)


@dataclass(frozen=True, eq=False)
class Computation:
    name: str
    instructions: tuple[Instruction, ...]
    parameters: tuple[Instruction, ...]
    root: Instruction


def computations_of(module: Message) -> list[Computation]:
    """Those that the entry reaches, each after the ones that it calls. So the entry is the last."""
    protos = _by_id(module.computations, "the module has two computations")
    if module.entry_computation_id not in protos:
        raise InputError("the module's entry computation does not exist")
    linked: dict[int, Computation] = {}

    def callees(computation: Message) -> list[int]:
        return [called for x in computation.instructions for called in x.called_computation_ids]

    for proto in _in_order(protos, [module.entry_computation_id], callees, "computation", "calls"):
        linked[proto.id] = _link(proto, linked)
    return list(linked.values())


def _link(computation: Message, callees: Mapping[int, Computation]) -> Computation:
    protos = _by_id(computation.instructions, f"{computation.name} has two instructions")
    linked: dict[int, Instruction] = {}
    for proto in _in_order(protos, protos, lambda x: x.operand_ids, "instruction", "operands"):
        operands = tuple(linked[operand] for operand in proto.operand_ids)
        called = tuple(callees[callee] for callee in proto.called_computation_ids)
        linked[proto.id] = Instruction(proto, operands, called)
        for operand in operands:
            operand.users.append(linked[proto.id])
    if computation.root_id not in linked:
        raise InputError(f"the root of {computation.name} does not exist")
    parameters = [x for x in linked.values() if x.opcode == "parameter"]
    parameters.sort(key=lambda x: x.proto.parameter_number)
    if [x.proto.parameter_number for x in parameters] != list(range(len(parameters))):
        raise InputError(f"the parameters of {computation.name} are not numbered from 0, one each")
    return Computation(
        computation.name, tuple(linked.values()), tuple(parameters), linked[computation.root_id]
    )


def _by_id(protos: Iterable[Message], complaint: str) -> dict[int, Message]:
    found: dict[int, Message] = {}
    for proto in protos:
        if found.setdefault(proto.id, proto) is not proto:
            raise InputError(f"{complaint} with the id {proto.id}")
    return found


def _in_order(
    protos: Mapping[int, Message],
    wanted: Iterable[int],
    needs: Callable[[Message], Iterable[int]],
    kind: str,
    edges: str,
) -> Iterator[Message]:
    """Each after what it needs, and otherwise as given: `graphlib` would interleave a model's layers."""
    done: set[int] = set()
    for first in wanted:
        path = {} if first in done else {first: iter(needs(protos[first]))}
        while path:
            last = next(reversed(path))
            needed = next((x for x in path[last] if x not in done), None)
            if needed is None:
                del path[last]
                done.add(last)
                yield protos[last]
            elif needed not in protos:
                raise InputError(
                    f"{protos[last].name} uses the {kind} with id {needed}, which does not exist"
                )
            elif needed in path:
                cycle = [*list(path)[list(path).index(needed) :], needed]
                raise InputError(f"the {edges} form a cycle: {' -> '.join(protos[x].name for x in cycle)}")
            else:
                path[needed] = iter(needs(protos[needed]))
