"""Make each stage's Module, and the link phases between them, once every operation has its stage.

An entry point runs as a series of *visits* to stages. Most visit each stage once, in order. A value that an
earlier stage needs, as the first needs the token that the last has chosen, adds a visit on a second round.

One link phase joins each visit to the next. It carries every value that later visits still need, so the
stages in the middle of a pipeline receive and send alike, and can share one Program.
"""

from collections.abc import Sequence
from itertools import groupby

from tilewright.graph import Block, Node, Origin, Value
from tilewright.graph.ir import State
from tilewright.graph.links import Link
from tilewright.graph.module import Entry, Module
from tilewright.graph.passes.rewrite import Peephole
from tilewright.partition.collectives import Messages, from_vector, to_vector, vector_bytes, vector_type
from tilewright.partition.order import Order
from tilewright.partition.partition import Partition
from tilewright.program.wiring import Message, Place, Wiring

Visit = tuple[int, list[Node]]
"""A stage, and what it does before it hands on."""


def cut_into_stages(
    module: Module, orders: Sequence[Order], assigned: Sequence[Sequence[int]], count: int
) -> Partition:
    """Cut a model into `count` stages. `assigned` has the stage of each node in each of the `orders`."""
    blocks: list[dict[str, tuple[Block, list[str]]]] = [{} for _ in range(count)]
    wirings = []
    for entry, order, stages in zip(module.entries, orders, assigned, strict=True):
        shares, wiring = _cut_entry(entry, order, _visits(order, stages), count)
        wirings.append(wiring)
        for stage, share in shares.items():
            blocks[stage][entry.name] = share.block(), share.output_names
    return Partition([Module.of(own) for own in blocks], wirings)


def _visits(order: Order, stages: Sequence[int]) -> list[Visit]:
    """An entry point's visits. Each node runs in the first round in which its stage has its operands."""
    times: dict[Value, tuple[int, int]] = {}  # the round and the stage that make each value
    timed = []
    for node, stage in zip(order.nodes, stages, strict=True):
        latest, source = max((times[x] for x in order.sources(node) if x in times), default=(0, 0))
        time = (latest + 1 if source > stage else latest), stage
        times.update(dict.fromkeys(node.results, time))
        timed.append((time, node))
    timed.sort(key=lambda pair: pair[0])
    runs = groupby(timed, key=lambda pair: pair[0][1])
    return [(stage, [node for _, node in run]) for stage, run in runs]


def _cut_entry(
    entry: Entry, order: Order, visits: list[Visit], count: int
) -> tuple[dict[int, "_Share"], Wiring]:
    shares = {stage: _Share(order) for stage, _ in visits or [(0, [])]}
    users: dict[Value, list[tuple[int, int]]] = {}  # the visit and the stage of each use
    for number, (stage, nodes) in enumerate(visits):
        for value in (x for node in nodes for x in order.sources(node)):
            users.setdefault(value, []).append((number, stage))

    phases: list[Messages] = []
    outputs: dict[Node, Place] = {}
    in_transit: list[Value] = []  # the values that a later visit needs, and that its stage lacks
    previous = 0
    for number, (stage, nodes) in enumerate(visits):
        share = shares[stage]
        in_transit = [
            x
            for x in in_transit
            if any(visit >= number and x not in shares[user].graph for visit, user in users.get(x, ()))
        ]
        if sent := [x for x in in_transit if x not in share.graph]:
            shares[previous].send(sent, len(phases))
            share.receive(sent, len(phases))
            sizes = [vector_bytes(x.type) for x in sent]
            phases.append(tuple(Message(previous, i, 0, stage, i, 0, size) for i, size in enumerate(sizes)))
        for node in nodes:
            share.add(node)
            in_transit += node.results
            if node in order.results:
                name = entry.output_names[order.results.index(node)]
                outputs[node] = Place(stage, share.output(node, name))
        previous = stage

    inputs = [_places_of(x, shares) for x in order.block.arguments]
    orders = [tuple(shares[stage].phases) if stage in shares else () for stage in range(count)]
    results = tuple(outputs[node] for node in order.results)
    return shares, Wiring(entry.name, tuple(phases), tuple(orders), tuple(inputs), results)


def _places_of(argument: Value, shares: dict[int, "_Share"]) -> tuple[Place, ...]:
    """Give an input to each stage that uses it. One that none uses goes to the first."""
    stages = [stage for stage, share in shares.items() if argument in share.used] or [min(shares)]
    return tuple(Place(stage, shares[stage].input(argument)) for stage in stages)


class _Share:
    """Builds one stage's Graph for one entry point."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.graph = Peephole()
        self.used: set[Value] = set()
        self.phases: list[int] = []
        self.output_names: list[str] = []
        self._inputs: list[Value] = []
        self._outputs: list[Value] = []
        self._state: dict[State, Value | None] = {}  # each one's next value, if it is written

    def add(self, node: Node) -> None:
        for operand in node.operands:
            if operand in self.order.views and operand not in self.graph:
                self.add(self.order.views[operand])
        self.used.update(node.operands)
        self.graph.copy(node)
        if node in self.order.reads:
            self._state.setdefault(self.order.reads[node], None)
        if node in self.order.writes:
            self._state[self.order.writes[node]] = self.graph[node.results[0]]

    def send(self, values: Sequence[Value], phase: int) -> None:
        origin = Origin("send")
        self.graph.emit(Link(()), [to_vector(self.graph, self.graph[x], origin) for x in values], origin)
        self.phases.append(phase)

    def receive(self, values: Sequence[Value], phase: int) -> None:
        origin = Origin("receive")
        vectors = self.graph.emit(Link(tuple(vector_type(x.type) for x in values)), [], origin)
        for value, vector in zip(values, vectors, strict=True):
            self.graph.substitute([value], [from_vector(self.graph, vector, value.shape, origin)])
        self.phases.append(phase)

    def input(self, argument: Value) -> int:
        """Add an input, and return its number."""
        self._inputs.append(argument)
        return len(self._inputs) - 1

    def output(self, node: Node, name: str) -> int:
        """Add a node's result as an output, and return its number."""
        self._outputs.append(self.graph[node.results[0]])
        self.output_names.append(name)
        return len(self._outputs) - 1

    def block(self) -> Block:
        whole = self.order.block
        before = {
            x: value for x, value in zip(whole.state, whole.state_inputs, strict=True) if x in self._state
        }
        following = [self._state[x] or value for x, value in before.items()]
        inputs = (*self._inputs, *before.values())
        outputs = (*self._outputs, *following)
        return Block(inputs, tuple(self.graph.nodes), outputs, tuple(before))
