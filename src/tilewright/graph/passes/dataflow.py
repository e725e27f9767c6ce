"""Where values come from and where they go, looking through views and into loops."""

from collections.abc import Iterator

from tilewright.arrays import Array, distinct
from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value

_ROUNDINGS = {ops.Map(name) for name in ("floor", "ceil", "round", "round_away", "rem")}


class Dataflow:
    """The producers and users of the values in a block and in the bodies of its loops."""

    def __init__(self, block: Block) -> None:
        self.nodes = list(block.walk())
        self.producers = {result: node for node in self.nodes for result in node.results}
        self.outer: dict[Value, Value] = {}  # the operand behind each input of a body that is not carried
        self._users: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for operand in node.operands:
                self._users.setdefault(operand, []).append(node)
            if isinstance(node.op, ops.Repeat):
                pairs = list(zip(node.op.body.inputs, node.operands, strict=True))
                # A body may call an invariant operand by the operand's own value.
                self.outer |= {inner: x for inner, x in pairs[node.op.carried :] if inner is not x}

    def source(self, x: Value) -> Value:
        """The value whose elements `x` only rearranges."""
        while True:
            maker = self.producers.get(x)
            if maker and isinstance(maker.op, ops.Reindex):
                (x,) = maker.operands
            elif x in self.outer:
                x = self.outer[x]
            else:
                return x

    def data(self, x: Value) -> Array | None:
        """The distinct elements of the constant that `x` comes from, if it comes from one."""
        data = self.source(x).data
        return None if data is None else distinct(data)

    def consumers(self, x: Value) -> Iterator[Node]:
        """The nodes that compute with `x` or with a view of it."""
        waiting = [x]
        while waiting:
            for user in self._users.get(waiting.pop(), ()):
                if isinstance(user.op, ops.Reindex):
                    waiting.append(user.results[0])
                else:
                    yield user

    def before_rounding(self) -> set[Node]:
        """The elementwise steps that lead to a whole number, where a tiny error can become one of 1.

        They go back as far as the first step that has several operands that are not constant.
        """
        steps: set[Node] = set()
        for node in filter(_rounds, self.nodes):
            x = node.operands[0]
            while (maker := self.producers.get(x)) and maker not in steps and x.dtype.is_float:
                if not isinstance(maker.op, ops.Map | ops.Reindex):
                    break
                steps.add(maker)
                live = [operand for operand in maker.operands if self.data(operand) is None]
                if len(live) != 1:
                    break
                (x,) = live
        return steps


def _rounds(node: Node) -> bool:
    return node.op in _ROUNDINGS or (isinstance(node.op, ops.Cast) and node.op.dtype.kind == "i")
