"""The search: a beam search over a block's operations, in order.

An operation's *strategy* (`strategies/`) lists the *ways* to do it: which tiles hold what, and which kernels
run. A partial plan (`partial.py`) has one way for each operation so far, and a *score*, which is its
estimated cycles plus penalties for code and for memory beyond the limit.

The *beam* is the few partial plans with the lowest scores. For the next operation, each of them is extended
in each way that the strategy offers, and the best few results are the next beam. Of plans that leave the live
values in the same layouts only the cheapest is kept, since whatever can follow one can follow the other.

A strategy with many ways ranks them by a quick estimate, and prices in full only those that pass a `Screen`.
A user's plan file may fix some choices, and then ways that disagree with it are dropped.

Operations that one kernel can do together (`fusions.py`) are tried both together and apart. A loop is one
operation, whose strategy (`loops.py`) searches its body. The beam's width is the only budget. There is no
time limit, so the same Graph always gives the same Plan.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tilewright.graph import Block, Node, Value, ops
from tilewright.graph.links import Link
from tilewright.graph.products import rounded_values
from tilewright.planner.beam import Beam, Screen
from tilewright.planner.builder import Builder, Request
from tilewright.planner.choices import GRAPH_CHOICES, OPEN, Choice, Impossible, Key
from tilewright.planner.fusions import Fusion, find_fusions
from tilewright.planner.keys import applicable, name_fusions, name_operations
from tilewright.planner.limits import Limits
from tilewright.planner.loops import LoopStrategy, best_start
from tilewright.planner.partial import PartialPlan
from tilewright.planner.plan import Outcome
from tilewright.planner.strategies import STRATEGIES
from tilewright.planner.strategies.elementwise import ownership
from tilewright.progress import track

BEAM_WIDTHS = (1, 6, 16, 48)
"""How many partial plans are kept at each level of `effort`, from 0 to 3."""

LAST_BEAM = 3
"""How many times as many are kept after a block's last operation."""

Strategy = Callable[[Request], Iterator[Builder]]


class Search:
    """A search through the blocks of a model's entry points."""

    def __init__(self, blocks: Sequence[Block], limits: Limits) -> None:
        self._width = BEAM_WIDTHS[limits.effort]
        self._keys = name_operations(*blocks)  # what a plan file calls each operation
        self._fusions: dict[Node, Fusion] = {}  # under the last node of each
        bodies = [body for block in blocks for node in block.walk() for body in node.op.blocks]
        for block in (*blocks, *bodies):
            self._fusions |= find_fusions(block)
        self._fusion_keys = name_fusions(self._keys, {last: x.kind for last, x in self._fusions.items()})
        known = [*self._keys.values(), *self._fusion_keys.values()]
        # The user's choices for each key, and a note on each choice that had to be skipped.
        self._fixed, self.notes = applicable(limits.fixed, known)
        self._loops = LoopStrategy(self.through)
        self._screens: dict[Node, Screen] = defaultdict(Screen)
        self._tried = 0
        self._full_beams = 0

    def through(
        self, block: Block, start: PartialPlan, arguments: Sequence[Value] = (), results: Sequence[Value] = ()
    ) -> list[PartialPlan]:
        """Extend `start` to the end of a block, and return the final beam, best first.

        An entry point passes its `arguments` and `results`. So that thousands of them do not slow the search,
        an argument joins a plan's live values only at its first use, and a result is *parked* (set aside,
        with its memory still counted) after its last.
        """
        in_f16 = {node for node in block.nodes if self._fixed[self._keys[node]].precision == "f16"}
        scope = replace(start.scope, fp8_scales=dict(rounded_values(block, in_f16)))
        is_loop_body = scope.depth > 0
        groups = self._planning_order(block)
        last_uses = _last_uses(groups)
        outputs = set(block.outputs)
        next_state = set(block.outputs[len(results) :])
        parkable = {x for x in results if x.data is None} - next_state
        unused_arguments = dict.fromkeys(arguments)  # an ordered set

        plans = [replace(start, scope=scope)]
        for nodes in track("Planning the loop" if is_loop_body else "Planning", groups):
            operands = (x for node in nodes for x in node.operands)
            if first_used := {x: unused_arguments.pop(x) for x in operands if x in unused_arguments}:
                plans = [plan.with_inputs(first_used) for plan in plans]
            dead_after = {node: {x for x in last_uses[node] if x not in outputs} for node in nodes}
            # What it costs to end the block is not known yet, so more plans are kept after its last step.
            width = self._width * LAST_BEAM if nodes is groups[-1] else self._width
            plans = self._next_beam(nodes, plans, dead_after, width).plans()
            if len(plans) == width:
                self._full_beams += 1
            if finished_results := [x for node in nodes for x in last_uses[node] if x in parkable]:
                plans = [plan.without_outputs(finished_results) for plan in plans]
        if is_loop_body:
            return plans
        return [plan.with_inputs(unused_arguments).with_outputs() for plan in plans]

    def outcome(self, best: PartialPlan) -> Outcome:
        """How much was searched, and how much memory the best plan is estimated to need."""
        memory = best.peak_bytes + best.residents.excess
        return Outcome(
            self._tried, self._width, self._full_beams, math.ceil(memory), math.ceil(best.over_limit)
        )

    def _planning_order(self, block: Block) -> list[tuple[Node, ...]]:
        """The block's nodes in order, each by itself, except that a fusion is one group at its last node."""
        fusions = [self._fusions[node] for node in block.nodes if node in self._fusions]
        deferred = {node for fusion in fusions for node in fusion.nodes[:-1]}
        return [
            self._fusions[node].nodes if node in self._fusions else (node,)
            for node in block.nodes
            if node not in deferred
        ]

    def _next_beam(
        self,
        nodes: Sequence[Node],
        plans: list[PartialPlan],
        last_uses: Mapping[Node, set[Value]],
        width: int,
    ) -> Beam:
        """The beam after one node, or after a fusion, whose fused and unfused plans compete in one beam."""
        fusion = self._fusions.get(nodes[-1])
        fused = self._user_fuses(fusion) if fusion else False
        try_apart = fused is not True
        try_together = fused is not False
        beam = Beam(width)
        if try_apart:
            starts = plans
            for node in nodes:
                beam = Beam(width)
                self._extend_by_node(beam, starts, node, last_uses[node])
                starts = beam.plans()
        if fusion and try_together:
            dead = set().union(*(last_uses[node] for node in nodes))
            key = self._key_of(fusion)
            requests = [Request(nodes[-1], plan, self._fixed[key], dead, Screen()) for plan in plans]
            self._extend(beam, key, partial(fusion.strategy, fusion), requests)
        return beam

    def _extend_by_node(
        self, beam: Beam, starts: list[PartialPlan], node: Node, last_uses: Collection[Value]
    ) -> None:
        """Offer the beam each way of doing one node, after each of the plans in `starts`."""
        key = self._keys[node]
        screen = self._screens[node]
        screen.beam = beam
        requests = [Request(node, plan, self._fixed[key], last_uses, screen) for plan in starts]
        if isinstance(node.op, ops.Repeat):
            # Searching a loop's body takes long, so it is done from only one start.
            self._extend(beam, key, partial(self._loops.ways, node.op), [best_start(node.op, requests)])
        else:
            self._extend(beam, key, partial(STRATEGIES[type(node.op)], node.op), requests)

    def _extend(self, beam: Beam, key: Key, strategy: Strategy, requests: Sequence[Request]) -> None:
        """Offer the beam each way of doing an operation that agrees with what the user chose.

        If the beam is still empty afterwards, raise an error that says why no way would do.
        """
        fixed = self._fixed[key]
        rejected: list[Choice] = []
        reason = ""
        for request in requests:
            try:
                for builder in strategy(request):
                    self._tried += 1
                    if builder.score_bound >= beam.cutoff:
                        continue
                    # A way that names no choice of its own is described by which tiles own its result.
                    has_owners = not isinstance(request.node.op, ops.Reindex | ops.Repeat | Link)
                    if builder.choice == OPEN and has_owners:
                        builder.choice = ownership(request, request.node.operands, builder)
                    if fixed.allows(builder.choice):
                        beam.add(builder.finish(request.last_uses, key))
                    else:
                        rejected.append(builder.choice)
            except Impossible as error:
                reason = str(error)
        if not beam.plans():
            raise self._fixed.refusal(key, reason or fixed.why_not(rejected))

    def _key_of(self, fusion: Fusion) -> Key:
        """What a plan file calls a fusion."""
        return self._fusion_keys[fusion.nodes[-1]]

    def _user_fuses(self, fusion: Fusion) -> bool | None:
        """Whether the user chose to run a fusion's nodes together, or None if that is left to the search."""
        key = self._key_of(fusion)
        own = self._fixed[key]
        keys = [self._keys[node] for node in fusion.nodes]
        # A choice for one of the nodes, other than the GRAPH_CHOICES, means that it must run by itself.
        chosen_parts = [part for part in keys if self._fixed[part].made.keys() - GRAPH_CHOICES]
        if own == OPEN:
            return False if chosen_parts else None
        if own.fused is False:
            return False
        if chosen_parts:
            raise self._fixed.refusal(key, f"{chosen_parts[0]} chooses for a part of it: delete one")
        return True


def _last_uses(groups: Sequence[Sequence[Node]]) -> Mapping[Node, list[Value]]:
    """For each node, the values that no later one uses, when the nodes run in the order of `groups`."""
    last_user = {x: node for nodes in groups for node in nodes for x in (*node.results, *node.operands)}
    found = defaultdict(list)
    for value, node in last_user.items():
        found[node].append(value)
    return found
