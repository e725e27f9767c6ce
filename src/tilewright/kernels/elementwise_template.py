"""What the elementwise kernels in assembly share: filling in `elementwise.s`, and declaring the result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from tilewright.arrays import Ints
from tilewright.kernels.assembled import LONG_ARGUMENT_CYCLES, SCALAR, Argument, Assembled, assembly_text
from tilewright.kernels.bundling import slots_of
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.dealing import deal, dealt_cycles
from tilewright.kernels.elementwise import Stepwise


class Body(ABC):
    """The lines of the template's three macros. The result is argument 0, and operand i is argument i + 1."""

    lanes: int  # the elements in a group
    addresses: int
    has_scalar: bool
    begin: list[str]
    one_group: list[str]
    the_rest: list[str]

    @abstractmethod
    def rest_slots(self, lines: int, count: Ints) -> Ints | int:
        """For a rest of `count` elements, given the slots of `the_rest` with each of its lines run once."""

    @property
    def arguments(self) -> int:
        return self.addresses + self.has_scalar + 1

    def source(self) -> str:
        lines = [f"#define DEAL_REGISTER $m{self.arguments + 1}"]
        for name in ("begin", "one_group", "the_rest"):
            lines += [f".macro {name}", *(f"    {line}" for line in getattr(self, name)), ".endm"]
        sizes = {"ARGUMENTS": self.arguments, "LANES": self.lanes, "BUNDLES": len(self.one_group)}
        return "\n".join([*lines, assembly_text("dealing.s", "elementwise.s", **sizes)])

    @cached_property
    def _slots(self) -> tuple[int, int, int]:
        return slots_of(self.begin), slots_of(self.one_group), slots_of(self.the_rest)

    def price(self, size: Ints) -> Ints:
        begin, group, lines = self._slots
        rest = self.rest_slots(lines, size % self.lanes)
        cycles = dealt_cycles(self.arguments, size, self.lanes, begin, group, rest)
        return cycles + LONG_ARGUMENT_CYCLES if self.has_scalar else cycles


class Templated(Assembled, Stepwise):
    """An elementwise kernel whose code comes from the template."""

    @abstractmethod
    def make_body(self) -> Body: ...

    @cached_property
    def body(self) -> Body:
        return self.make_body()

    def scalar_argument(self, calls: Calls) -> Argument:
        return SCALAR

    def source(self) -> str:
        return self.body.source()

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        *sources, result = (operand.name for operand in self.operands)
        scalar = [self.scalar_argument(calls)] if self.body.has_scalar else []
        return [result, *sources, *scalar, deal(column(calls, "size"), self.body.lanes)]

    def price(self, size: Ints) -> Ints:
        return self.body.price(size)
