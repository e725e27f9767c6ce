"""A beam search over a Graph's operations, in order.

Each draft in the beam is tried with each way of doing the next operation. Of drafts that leave the
live values in the same places, only the cheapest can matter. The beam's width is the only budget,
so the same Graph always gives the same Plan.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from tilewright.graph import Block, Node, Origin, Value, ops
from tilewright.graph.products import rounded_values
from tilewright.layout import View
from tilewright.planner.choices import OPEN, Choice, Choices, Impossible, Key
from tilewright.planner.draft import Draft, Held
from tilewright.planner.fusions import Fusion, find_fusions
from tilewright.planner.ledger import Trail, unwound
from tilewright.planner.limits import Limits
from tilewright.planner.loops import plan_loop
from tilewright.planner.plan import Place, Plan, Tensor
from tilewright.planner.strategies import STRATEGIES
from tilewright.progress import track

BEAM_WIDTHS = (1, 6, 16, 48)
"""By effort."""

_MET_BY_STRATEGY = ("block", "items", "rounds")
"""Choices that need not come out exactly as they were asked for."""


def name_operations(block: Block) -> dict[Node, Key]:
    seen, keys = Counter[Key](), {}
    for node in block.walk():
        key = Key(node.op.kind, node.origin.name)
        seen[key] += 1
        keys[node] = key._replace(name=f"{key.name}#{seen[key]}") if seen[key] > 1 else key
    return keys


def make_plan(block: Block, limits: Limits, rounds: Choices) -> Plan:
    """`rounds` are the choices that made this Graph."""
    search, start = _Search(block, limits.fixed), Draft(limits)
    start.held = {value: Held(value, View.identity(value.size)) for value in block.inputs}
    finished = []
    for draft in search.through(block, start):
        draft = draft.fork(Origin("output"))
        finished.append((draft, [(output, _readable(draft, output)) for output in block.outputs]))
    draft, outputs = min(finished, key=lambda pair: pair[0].score)
    for value in block.inputs:  # one that nothing uses is still loaded
        if value not in draft.inputs:
            draft.held[value] = Held(value, View.identity(value.size))
            draft.place(value)
    inputs = tuple((value, draft.inputs[value]) for value in block.inputs)
    decisions, places = dict(unwound(draft.decisions)), dict(unwound(draft.definitions))
    choices = Choices(decisions | {key: decisions.get(key, OPEN) | x for key, x in rounds.by_key.items()})
    return Plan(inputs, draft.steps, tuple(outputs), round(draft.cycles), choices, places)


def _readable(draft: Draft, value: Value) -> Place:
    """A place with each element once, which is all that the host can read."""
    place = draft.place(value)
    if place.view.permutes and place.tensor.layout.replicas == 1:
        return place
    return Place(draft.move(*place, draft.tensor(draft.spread(value))), View.identity(value.size))


class _Search:
    def __init__(self, block: Block, fixed: Choices) -> None:
        self.fixed, self.keys = fixed, name_operations(block)
        self.fusions: dict[Node, Fusion] = {}
        for each in (block, *(inner for node in block.walk() for inner in node.op.blocks)):
            self.fusions |= find_fusions(each)
        fixed.check_names([*self.keys.values(), *map(self._key_of, self.fusions.values())])

    def through(self, block: Block, start: Draft, lasting: Sequence[Tensor] = ()) -> list[Draft]:
        """The best drafts at the end of a block, throughout which some tensors take memory."""
        in_f16 = {node for node in block.nodes if self.fixed[self.keys[node]].precision == "f16"}
        start.rounded.update(rounded_values(block, in_f16))
        fused = {node for last in block.nodes if last in self.fusions for node in self.fusions[last].nodes}
        order = [node for node in block.nodes if node in self.fusions or node not in fused]
        groups = [self.fusions[node].nodes if node in self.fusions else (node,) for node in order]
        last_use = {x: node for nodes in groups for node in nodes for x in (*node.results, *node.operands)}
        deaths: dict[Node, list[Value]] = {node: [] for node in block.nodes}
        for value in last_use.keys() - block.outputs:
            deaths[last_use[value]].append(value)

        beam = [start]
        for nodes in track("Planning the loop" if start.runs > 1 else "Planning", groups):
            fusion, drafts = self.fusions.get(nodes[-1]), []
            apart = self._kept_apart(fusion) if fusion else True
            if apart is not False:
                drafts = beam
                for node in nodes:
                    drafts = _best(self._ways(node, drafts), deaths[node], lasting)
            if fusion and apart is not True:
                key, dead = self._key_of(fusion), [x for node in nodes for x in deaths[node]]
                together = self._chosen(
                    key, beam, partial(fusion.strategy, fusion), nodes[-1], apart is False
                )
                drafts = drafts + _best(together, dead, lasting)
            beam = _best(drafts, None, lasting)
        return beam

    def _key_of(self, fusion: Fusion) -> Key:
        return Key(fusion.kind, self.keys[fusion.nodes[-1]].name)

    def _kept_apart(self, fusion: Fusion) -> bool | None:
        """Whether the user chose to run its nodes by themselves, if they chose."""
        own = self.fixed[self._key_of(fusion)]
        parts = [
            self.keys[node] for node in fusion.nodes if self.fixed[self.keys[node]].made.keys() - {"rounds"}
        ]
        if own == OPEN or own.fused is False:
            return True if parts or own != OPEN else None
        if parts:
            raise self.fixed.refusal(self._key_of(fusion), f"{parts[0]} chooses for a part of it: delete one")
        return False

    def _ways(self, node: Node, beam: list[Draft]) -> list[Draft]:
        if isinstance(node.op, ops.Repeat):
            return list(plan_loop(node, node.op, beam[0], self.through))
        return self._chosen(
            self.keys[node], beam, partial(STRATEGIES[type(node.op)], node, node.op), node, True
        )

    def _chosen(
        self,
        key: Key,
        beam: list[Draft],
        strategy: Callable[[Draft], Iterator[Draft]],
        node: Node,
        needed: bool,
    ) -> list[Draft]:
        """The ways of doing an operation that agree with the user's choices."""
        fixed, agreeing, offered, refusal = self.fixed[key], [], dict[Choice, None](), ""
        wanted = {name: x for name, x in fixed.made.items() if name not in _MET_BY_STRATEGY}
        for start in beam:
            start.fixed = fixed
            try:
                for draft in strategy(start):
                    choice = draft.choice if draft.choice != OPEN else _described(node, start, draft)
                    offered[choice] = None
                    if choice != OPEN:
                        draft.decisions = Trail((key, choice), draft.decisions)
                    if wanted.items() <= choice.made.items() and (
                        choice.block or not (fixed.block or fixed.items)
                    ):
                        agreeing.append(draft)
            except Impossible as error:
                refusal = str(error)
        if needed and not agreeing:
            raise self.fixed.refusal(key, refusal or _alternatives(fixed, offered))
        return agreeing


def _best(drafts: Iterable[Draft], dead: Sequence[Value] | None, lasting: Sequence[Tensor]) -> list[Draft]:
    """The next beam. Drafts that have just done an operation are settled first."""
    listed, cheapest = list(drafts), dict[object, Draft]()
    for draft in listed if dead is not None else ():
        draft.settle(dead or (), lasting)
    for draft in sorted(listed, key=lambda draft: draft.score):
        cheapest.setdefault(tuple((place.tensor.layout, place.view) for place in draft.places()), draft)
        if len(cheapest) == BEAM_WIDTHS[draft.limits.effort]:
            break
    return list(cheapest.values())


def _described(node: Node, start: Draft, draft: Draft) -> Choice:
    """For a strategy that names no choice of its own."""
    return (
        OPEN
        if isinstance(node.op, ops.Reindex)
        else start.ownership(node.operands, draft.find(node.results[0]))
    )


def _alternatives(fixed: Choice, offered: Mapping[Choice, None]) -> str:
    names = {name for choice in offered for name in choice.made}
    if unknown := [name for name in fixed.made if name not in names and name != "rounds"]:
        return f"it has no choice of {unknown[0]}" + f"; it has {', '.join(sorted(names))}" * bool(names)
    ways = dict.fromkeys(str(Choice(**{name: x.made.get(name) for name in fixed.made})) for x in offered)
    return f"there is no way with {fixed}. There are: {'; '.join(way for way in ways if way)}"
