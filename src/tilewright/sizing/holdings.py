"""What a model keeps on its chips from run to run, and the bytes that this takes under some options."""

from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from tilewright.arrays import distinct
from tilewright.cache.key import address_of
from tilewright.graph import Block, Value, ops
from tilewright.graph.experts import Experts
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.numerics import DType
from tilewright.numerics.packing import bytes_per_weight
from tilewright.options import Options


class Use(Enum):
    PRODUCT = auto()
    LOOK_UP = auto()
    OTHER = auto()  # such as a bias or a mask
    STATE = auto()


class Holding(NamedTuple):
    """One constant or state, in the model's own type."""

    name: str
    use: Use
    elements: int
    dtype: DType

    def bytes_with(self, options: Options) -> float:
        if not self.dtype.is_float:
            each: float = self.dtype.bytes
        elif options.weight_format and self.use in (Use.PRODUCT, Use.LOOK_UP):
            each = bytes_per_weight(options.weight_format)
        elif self._is_in_fp8(options):
            each = DType.FP8.bytes
        else:
            each = (DType.F16 if options.precision in ("f16", "fp8") else self.dtype).bytes
        return each * self.elements

    def _is_in_fp8(self, options: Options) -> bool:
        if self.use is Use.STATE:
            return self.name.startswith(options.fp8_state)
        return self.use is Use.PRODUCT and options.precision == "fp8"


def holdings_of(blocks: Iterable[Block]) -> list[Holding]:
    """Those of a model's entry points, as they were imported.

    A matrix that is both looked up and multiplied counts twice, since each use has a layout of its own.
    """
    found: dict[Hashable, Holding] = {}
    for block in blocks:
        flow = Dataflow(_with_one_form_of_experts(block))
        for node in flow.nodes:
            for position, operand in enumerate(node.operands):
                constant = flow.source(operand)
                if constant.data is not None and (use := _use(node.op, position)):
                    holding = Holding(constant.name, use, distinct(constant.data).size, constant.dtype)
                    found[address_of(constant.data), holding.elements, use] = holding
        for state in block.state:
            found[state.key] = Holding(state.name, Use.STATE, Value(*state.type).size, state.type.dtype)
    return list(found.values())


@in_loops_too
def _with_one_form_of_experts(block: Block) -> Block:
    """A mixture of experts is imported in two forms that have the same weights, and only one is compiled."""
    graph = Rewriter()
    for node in block.nodes:
        if isinstance(node.op, Experts):
            graph.substitute(node.results, graph.operands(node)[:1])
        else:
            graph.copy(node)
    return graph.finish(block)


def _use(op: object, position: int) -> Use | None:
    """What an operation does with an operand, or None if it only hands it on."""
    if isinstance(op, ops.Reindex) or (isinstance(op, ops.Repeat) and position >= op.carried):
        return None
    if isinstance(op, ops.MatMul):
        return Use.PRODUCT
    return Use.LOOK_UP if isinstance(op, ops.Gather) and position == 0 else Use.OTHER
