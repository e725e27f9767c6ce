"""Sorts and top-k. A sort's comparator must compare one key, computed alike for both sides."""

from functools import cache

from tilewright.errors import UnsupportedError
from tilewright.frontends.hlo.module import Computation, Instruction
from tilewright.frontends.hlo.rules.elementwise import is_total, ordered
from tilewright.frontends.hlo.translator import Translator, Tree, rule
from tilewright.graph import Value, composites
from tilewright.kernels.sorting import Ordering
from tilewright.xla.schema import Message


@rule("topk")
def top_k(t: Translator, i: Instruction, x: Value) -> Tree:
    """The custom call TopK is the same, for the largest, with `k` in its shape."""
    largest, kind = i.proto.largest or i.opcode != "topk", i.operands[0].type
    k = i.proto.shape.tuple_shapes[0].dimensions[-1]
    ordering = Ordering.TOTAL | (Ordering.DESCENDING if largest else 0)
    keys, positions = composites.top_k(t.g, ordered(t.g, x, kind), k, -1, ordering)
    return ordered(t.g, keys, kind), positions


@rule("sort")
def sort(t: Translator, i: Instruction, *operands: Value) -> Tree:
    (comparator,), (axis,) = i.called, i.proto.dimensions
    side, ordering = _key_of(comparator)
    steps = tuple(x for x in comparator.instructions if x is not comparator.root)
    key_function = Computation(comparator.name, steps, comparator.parameters, side)
    (key,) = t.lift(key_function, [x for x in operands for _ in range(2)])
    key = ordered(t.g, t.g.broadcast(key, operands[0].shape), side.type)
    sorted_key, positions = composites.sort(t.g, key, axis, ordering)
    own_positions = composites.iota(t.g, key.shape, axis).data

    def in_order(x: Value) -> Value:
        if x.dtype is positions.dtype and x.data is not None and (x.data == own_positions).all():
            return positions
        return sorted_key if x is key else composites.take_along_axis(t.g, x, positions, axis)

    results = tuple(map(in_order, operands))
    return results if i.type == "tuple" else results[0]


def _key_of(comparator: Computation) -> tuple[Instruction, Ordering]:
    """The instruction that gives the first element's key, and the order of the keys."""

    @cache
    def mirrors(first: Instruction, second: Instruction) -> bool:
        """Whether `second` does to the second element what `first` does to the first."""
        if first.opcode == second.opcode == "parameter":
            number = first.proto.parameter_number
            return bool(number % 2 == 0 and second.proto.parameter_number == number + 1)
        alike = _attributes(first) == _attributes(second) and len(first.operands) == len(second.operands)
        return alike and all(map(mirrors, first.operands, second.operands))

    root = comparator.root
    if root.opcode == "compare" and root.proto.comparison_direction in ("LT", "GT"):
        is_less, (left, right) = root.proto.comparison_direction == "LT", root.operands
        for first, second, ascends in ((left, right, is_less), (right, left, not is_less)):
            if mirrors(first, second):
                ordering = Ordering.TOTAL if is_total(root) else Ordering(0)
                return first, ordering if ascends else ordering | Ordering.DESCENDING
    raise UnsupportedError("sort by anything but the order of one key")


def _attributes(i: Instruction) -> bytes:
    """What an instruction does, without its identity and its operands."""
    proto: Message = type(i.proto)()
    proto.CopyFrom(i.proto)
    for field in ("name", "id", "operand_ids", "metadata"):
        proto.ClearField(field)
    return bytes(proto.SerializeToString(deterministic=True))
