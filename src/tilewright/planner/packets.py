"""Room in each tile's code for the packets of link phases.

A chip is planned by itself, but its packets depend on the wiring. There is no multicast, so a vector that
goes to seven chips takes seven times as many, and a message that begins within a piece takes one more.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import Block, Node, ops
from tilewright.graph.ir import Type
from tilewright.graph.links import Link
from tilewright.graph.module import Module
from tilewright.graph.passes.rewrite import in_loops_too
from tilewright.planner.strategies.links import bytes_by_tile
from tilewright.program.off_chip import pieces_of
from tilewright.program.system import MESSAGE, transfers_of
from tilewright.program.wiring import Message, Wiring
from tilewright.target import Target
from tilewright.target.transfers import packet_code_bytes

Signature = tuple[tuple[Type, ...], tuple[Type, ...]]
"""The types that a Link offers, and those that it expects."""


def reserve_packets(chips: Sequence[Module], wirings: Sequence[Wiring], target: Target) -> list[Module]:
    """Each chip's Module, with `code_bytes` set in its Links.

    All Links of one signature get the same figure, so that layers and chips that were alike stay so.
    """
    most = Counter[Signature]()
    for messages, sides in {phase for wiring in wirings for phase in _phases(chips, wiring)}:
        for (_, signature), size in zip(sides, _code_bytes(messages, sides, target), strict=True):
            most[signature] = max(most[signature], size)

    @in_loops_too
    def reserved(block: Block) -> Block:
        nodes = [
            replace(node, op=replace(node.op, code_bytes=most[_signature(node)]))
            if isinstance(node.op, Link)
            else node
            for node in block.nodes
        ]
        return replace(block, nodes=tuple(nodes))

    return [module.map(reserved) for module in chips]


def _signature(node: Node) -> Signature:
    return tuple(x.type for x in node.operands), tuple(x.type for x in node.results)


def _link_runs(block: Block) -> list[Signature]:
    """Each run of a Link, in the order of time."""
    runs = []
    for node in block.nodes:
        if isinstance(node.op, Link):
            runs.append(_signature(node))
        elif isinstance(node.op, ops.Repeat):
            runs += _link_runs(node.op.body) * node.op.count
    return runs


_Sides = tuple[tuple[int, Signature], ...]


def _phases(chips: Sequence[Module], wiring: Wiring) -> Iterator[tuple[tuple[Message, ...], _Sides]]:
    """The messages of each link phase, and the chips that enter it, each with its Link's signature."""
    sides: dict[int, dict[int, Signature]] = {}
    for chip, (module, order) in enumerate(zip(chips, wiring.orders, strict=True)):
        runs = [run for x in module.entries if x.name == wiring.name for run in _link_runs(x.block)]
        for phase, signature in zip(order, runs, strict=True):
            sides.setdefault(phase, {})[chip] = signature
    return ((wiring.phases[phase], tuple(found.items())) for phase, found in sides.items())


def _code_bytes(messages: Sequence[Message], sides: _Sides, target: Target) -> Iterator[int]:
    """For each chip of a phase, the most that the packets of one of its tiles take."""

    def pieces(vectors: Sequence[Type]) -> Array:
        return pieces_of([(bytes_by_tile(x, target), np.zeros(target.tiles, np.int64)) for x in vectors])

    sent = {chip: pieces(offered) for chip, (offered, _) in sides}
    received = {chip: pieces(expected) for chip, (_, expected) in sides}
    transfers = transfers_of(np.array(list(messages), MESSAGE), sent, received)
    code = np.zeros((max(sent) + 1, target.tiles), np.int64)
    for end in ("source", "destination"):
        np.add.at(
            code, (transfers[end], transfers[f"{end}_tile"]), packet_code_bytes(target, transfers["size"])
        )
    return (int(code[chip].max()) for chip, _ in sides)
