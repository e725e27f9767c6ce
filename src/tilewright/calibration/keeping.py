"""What the user keeps in F32 by name, and which names would mend a run that overflowed F16."""

from collections.abc import Collection, Iterator, Sequence

from tilewright.calibration.patterns import matches, no_match
from tilewright.graph import Block, Node, Value, ops
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.precision import set_precision
from tilewright.graph.passes.split_loops import split_loops
from tilewright.graph.passes.widening import Kept, can_widen, follow_large_values, widen
from tilewright.numerics import DType


def set_precisions(
    entries: Sequence[Block], precisions: Sequence[str], patterns: Sequence[str]
) -> list[Block]:
    """Give each entry point its precision, except for what the patterns keep in F32."""
    if not patterns:
        return [set_precision(*pair) for pair in zip(entries, precisions, strict=True)]
    layers, _ = _named(entries, patterns)
    entries = [split_loops(block, layers) for block in entries]
    # A softmax in F32 needs its mask as it is, so setting the precision must know which those are.
    in_f32 = _kept(entries, patterns).nodes
    narrowed = [set_precision(*pair, in_f32) for pair in zip(entries, precisions, strict=True)]
    kept = _kept(narrowed, patterns, must_match=False)  # a cast may have matched, and be gone
    given_in_f32 = {
        new
        for before, after in zip(entries, narrowed, strict=True)
        for old, new in zip(before.arguments, after.arguments, strict=True)
        if old.dtype is DType.F32
    }
    return [widen(block, kept, given_in_f32) for block in narrowed]


def _kept(entries: Sequence[Block], patterns: Sequence[str], must_match: bool = True) -> Kept:
    layers, values = _named(entries, patterns, must_match)
    return follow_large_values(entries, Kept(set(layers), values))


def _named(
    entries: Sequence[Block], patterns: Sequence[str], must_match: bool = True
) -> tuple[dict[Node, list[bool]], set[Value]]:
    """The operations that the patterns name, with whether they do so in each iteration; and the values.

    A pattern names an input if it matches its whole name, and a constant if it also matches no operation.
    """
    iterations = {node: turns for block in entries for node, turns in _operations(block, range(1))}
    names = {
        (node, i): [node.origin.name_in(turn), node.origin.name]
        for node, turns in iterations.items()
        for i, turn in enumerate(turns)
    }
    inputs = {x: [x.name] for block in entries for x in block.inputs if x.dtype.is_float}
    operands = [x for block in entries for node in block.walk() for x in node.operands]
    constants = {x: [x.name] for x in operands if x.data is not None and x.dtype.is_float and x.name}
    layers: dict[Node, list[bool]] = {}
    values: set[Value] = set()
    for pattern in patterns:
        named_values = matches(inputs, pattern, "name")
        found = matches(names, pattern, "parts")
        if not (found or named_values):
            named_values = matches(constants, pattern, "name")
        if not (found or named_values):
            found = matches(names, pattern, "text")
        if must_match and not (found or named_values):
            raise no_match("operation", pattern, [node.origin.name for node in iterations])
        values.update(named_values)
        for node, i in found:
            layers.setdefault(node, [False] * len(iterations[node]))[i] = True
    return layers, values


def _operations(block: Block, turns: range) -> Iterator[tuple[Node, range]]:
    """Each operation with the iterations of its innermost loop, numbered as they were before any split."""
    for node in block.nodes:
        if isinstance(node.op, ops.Repeat):
            yield from _operations(node.op.body, range(node.op.first, node.op.first + node.op.count))
        elif can_widen(node):
            yield node, turns


def mending_names(block: Block, clipped: Collection[str]) -> tuple[set[str], list[str]]:
    """Those of the `clipped` places that are in F16, and the names to keep in F32 so that none clips.

    A place is an operation or an input, as a warning calls it. A name is left out if what it names follows
    from the others, as a residual sum follows from the product that is added to it.
    """
    flow, places = Dataflow(block), []
    causes: dict[str, Kept] = {}
    for x in block.arguments:
        if x.dtype is DType.F16 and (place := f"the input {x.name}") in clipped:
            places.append(place)
            causes[x.name] = Kept(set(), {x})
    for node in filter(can_widen, flow.nodes):
        # Where a loop was cut over chips, a layer that stands alone has its own number in its name.
        origins = [node.origin._replace(name=name) for name in (node.origin.name, *node.origin.layers)]
        if own := [place for place in map(str, origins) if place in clipped]:
            for cause in _possible_causes(node, flow):
                places += own
                causes.setdefault(cause.origin.name, Kept(set(), set())).nodes.add(cause)
    for name in reversed(list(causes)):
        others = [cause for other, cause in causes.items() if other != name]
        chosen = Kept(
            {x for cause in others for x in cause.nodes}, {x for cause in others for x in cause.values}
        )
        if causes[name].nodes and causes[name].nodes <= follow_large_values([block], chosen).nodes:
            del causes[name]
    return set(places), list(causes)


def _possible_causes(node: Node, flow: Dataflow) -> list[Node]:
    """The operations, narrower than F32, that may have overflowed in a call that has this node's name."""
    if node.results[0].dtype is DType.F16:  # its kernel may round to FP8 for the product that follows
        users = flow.consumers(node.results[0])
        return [node, *(x for x in users if isinstance(x.op, ops.MatMul) and x.op.scales)]
    maker = flow.producers.get(node.operands[0]) if isinstance(node.op, ops.Cast) else None
    if maker and isinstance(maker.op, ops.Map) and maker.results[0].dtype is DType.F16:
        return [maker]
    return []
