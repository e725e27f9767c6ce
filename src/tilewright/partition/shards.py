"""Split each stage by tensors: make the Module of each of its ranks, by the analysis of `demands.py`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from tilewright.graph import Block, Node, Origin, Value, ops
from tilewright.graph.ir import State, Type
from tilewright.graph.links import Link
from tilewright.graph.module import Module
from tilewright.graph.passes.rewrite import Peephole
from tilewright.layout import View
from tilewright.partition.collectives import Collectives, Messages
from tilewright.partition.demands import Demands, Split, Work, find_demands
from tilewright.partition.partition import Partition
from tilewright.partition.parts import Part, shape_of, source_part, take, view_between, whole
from tilewright.program.wiring import Place, Wiring
from tilewright.target import Target

Phases = Mapping[str, Sequence[Messages | None]]
"""For each entry point of a stage, its collectives in order, with None for each phase with another stage."""


def split_by_tensors(pipeline: Partition, ranks: int, target: Target) -> Partition:
    if ranks == 1:
        return pipeline
    stages = [_split_stage(module, ranks, target) for module in pipeline.modules]
    phases = [phases for _, phases in stages]
    wirings = [_widened(wiring, phases, ranks) for wiring in pipeline.wirings]
    return Partition([module for modules, _ in stages for module in modules], wirings, ranks)


def _split_stage(module: Module, ranks: int, target: Target) -> tuple[list[Module], Phases]:
    demands, kept = find_demands(module, ranks)
    replicated = {x for x in module.state if all(parts.get(x) == whole(x.type.shape) for parts in kept)}
    modules, phases = [], {}
    for rank, parts in enumerate(kept):
        state = {whole_state: _part_of_state(whole_state, part) for whole_state, part in parts.items()}
        blocks = {}
        for entry, found in zip(module.entries, demands, strict=True):
            shard = _Shard(found, rank, replicated, target)
            blocks[entry.name] = shard.block(entry.block, parts, state), entry.output_names
            phases[entry.name] = shard.collectives.phases
        modules.append(Module.of(blocks))
    return modules, phases


def _part_of_state(state: State, part: Part) -> State:
    initial = Value(*state.type, state.name, state.initial)
    own = take(Peephole(), initial, whole(initial.shape), part, Origin(state.name))
    assert own.data is not None
    return replace(state, type=Type(own.shape, state.type.dtype), initial=own.data)


def _widened(wiring: Wiring, collectives: Sequence[Phases], ranks: int) -> Wiring:
    """A pipeline's wiring, with several chips in each stage. A rank sends to the same rank of the next."""
    phases = [
        tuple(
            message._replace(source=message.source * ranks + r, destination=message.destination * ranks + r)
            for message in phase
            for r in range(ranks)
        )
        for phase in wiring.phases
    ]
    orders = []
    for stage, own in enumerate(collectives):
        between_stages = iter(wiring.orders[stage])
        order = []
        first = stage * ranks
        for phase in own.get(wiring.name, ()):
            if phase is None:
                order.append(next(between_stages))
                continue
            order.append(len(phases))
            phases.append(
                tuple(x._replace(source=first + x.source, destination=first + x.destination) for x in phase)
            )
        orders += [tuple(order)] * ranks
    inputs = [
        tuple(Place(place.chip * ranks + rank, place.port) for place in places for rank in range(ranks))
        for places in wiring.inputs
    ]
    outputs = [Place(place.chip * ranks, place.port) for place in wiring.outputs]
    return Wiring(wiring.name, tuple(phases), tuple(orders), tuple(inputs), tuple(outputs))


class _Shard:
    """Builds one rank's Graph for one entry point."""

    def __init__(self, demands: Demands, rank: int, replicated: Container[State], target: Target) -> None:
        """`replicated` is the state that every rank keeps whole."""
        self.replicated = replicated
        self.work = demands.work[rank]
        self.splits = demands.splits
        self.graph = Peephole()
        self.collectives = Collectives(self.graph, len(demands.work), target)
        self._held: dict[Value, Part] = {}  # the part that stands for a value, unless that is the whole

    def block(self, block: Block, kept: Mapping[State, Part], own_state: Mapping[State, State]) -> Block:
        state = [
            (x, before, after)
            for x, before, after in zip(block.state, block.state_inputs, block.state_outputs, strict=True)
            if x in kept
        ]
        for x, before, _ in state:
            self._hold(before, Value(*own_state[x].type, before.name), kept[x])
        for node in block.nodes:
            if node in self.work:
                self._add(node, self.work[node])
        following = {x: self._part(after, kept[x], Origin(x.name)) for x, _, after in state}

        # Ranks that are not alike may round differently, and must still agree on a token that they choose.
        decided = _decided_by_floats(block)
        discrete = [x for x, _, after in state if after in decided and not after.dtype.is_float]
        if chosen := [x for x in discrete if x in self.replicated]:
            agreed = self.collectives.from_first_rank([following[x] for x in chosen], Origin("agree"))
            following.update(zip(chosen, agreed, strict=True))

        inputs = (*block.arguments, *(self.graph[before] for _, before, _ in state))
        outputs = (*(self.graph[x] for x in block.results), *following.values())
        return Block(inputs, tuple(self.graph.nodes), outputs, tuple(own_state[x] for x in following))

    def _hold(self, value: Value, own: Value, part: Part) -> None:
        self.graph.substitute([value], [own])
        self._held[value] = part

    def _part(self, value: Value, wanted: Part, origin: Origin) -> Value:
        return take(self.graph, self.graph[value], self._held.get(value, whole(value.shape)), wanted, origin)

    def _add(self, node: Node, work: Work) -> None:
        op, origin = node.op, node.origin
        if isinstance(op, ops.Reindex) and work.result is not None:
            self._hold(node.results[0], self._view(node, op, work.result), work.result)
            return
        wanted = zip(node.operands, work.operands, strict=True)
        operands = [self._part(x, part, origin) for x, part in wanted if part is not None]
        results = self.graph.emit(op, operands, origin)
        if isinstance(op, Link):
            self.collectives.phases.append(None)
        if split := self.splits.get(node):
            self.graph.substitute(node.results, [self._combined(node, split, results[0])])
        elif work.result is not None:
            self._hold(node.results[0], results[0], work.result)
        else:
            self.graph.substitute(node.results, results)

    def _view(self, node: Node, op: ops.Reindex, part: Part) -> Value:
        (source,) = node.operands
        x, held = self.graph[source], self._held.get(source, whole(source.shape))
        if not (view := view_between(op, source.shape, held, part)):
            least = source_part(op, source.shape, part)
            assert least is not None
            x = self._part(source, least, node.origin)
            view = view_between(op, source.shape, least, part)
        assert view
        return self.graph.emit(ops.Reindex(view, shape_of(part)), [x], node.origin)[0]

    def _combined(self, node: Node, split: Split, own: Value) -> Value:
        """The whole result of a node, from each rank's share."""
        graph, shape = self.graph, node.results[0].shape
        if split.is_inner:
            return self.collectives.all_reduce(
                own, node.origin._replace(name=f"{node.origin.name}.all_reduce")
            )
        origin = node.origin._replace(name=f"{node.origin.name}.all_gather")
        stack = self.collectives.all_gather(own, origin)
        width = own.shape[-1]
        full, rest = divmod(shape[-1], width)
        view = View.strided([own.size // width, full, width], [width, own.size, 1], 0, stack.size)
        (joined,) = graph.emit(ops.Reindex(view, (*shape[:-1], full * width)), [stack], origin)
        if not rest:
            return joined
        # The next rank's range ends at the last column, and overlaps the one before it.
        view = View.strided([own.size // width, rest], [width, 1], full * own.size + width - rest, stack.size)
        (tail,) = graph.emit(ops.Reindex(view, (*shape[:-1], rest)), [stack], origin)
        return graph.emit(ops.Concat(len(shape) - 1), [joined, tail], origin)[0]


def _decided_by_floats(block: Block) -> set[Value]:
    """The values that may depend on how floating-point arithmetic was rounded."""
    found: set[Value] = set()
    for node in block.nodes:
        if isinstance(node.op, Link) or any(x.dtype.is_float or x in found for x in node.operands):
            found.update(node.results)
    return found
