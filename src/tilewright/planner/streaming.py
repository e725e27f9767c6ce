"""Which weights stay on the host, so that the others fit the chip.

Those go first that cost the fewest cycles for each byte that they free: an embedding, of which a run reads a
few rows, and then the largest weights of products. The last of them leaves only as much as it must.

How much room the rest of the program needs is known only once it is placed. So there are several attempts,
each of which keeps fewer weights resident than the one before.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from tilewright.arrays import distinct
from tilewright.errors import DoesNotFitError
from tilewright.graph import Block, Node, Value, ops
from tilewright.graph.module import Module
from tilewright.graph.packed import Packed
from tilewright.graph.passes.in_place import update_in_place
from tilewright.graph.passes.streaming import MOST_CHUNKS_AT_ONCE, only_rearranges, stream_constants
from tilewright.planner.capacity import least_working_bytes, resident_bytes, stored_constants
from tilewright.target import Target
from tilewright.target.transfers import even_host_load, host_cycles

CHUNK_BYTES = 16384
"""How much of a large weight a tile reads before it computes with it, in the first attempt."""
OVERHEAD_BYTES = 57344
"""What a tile is first expected to need for code, rows, the host window and gaps between buffers."""
ENTRY_CODE_BYTES = 10240
"""What each entry point after the first adds to that. It is a fit to a large generator, which has six."""
MOST_WORKING_SHARE = 0.25
"""The most of a tile that is first left for the model's own tensors. Loop tiling makes larger ones fit."""
FURTHER_SHARES = (0, 0.125, 0.5, 1)
"""In each attempt, the share of the first attempt's resident weights that is given up too."""
LEAST_BYTES = 256
"""A constant that is smaller stays resident, since the code that reads it would take as much room."""

Compiled = TypeVar("Compiled")


def until_streamed(module: Module, target: Target, compile_: Callable[[Module], Compiled]) -> Compiled:
    """Compile with every weight resident, or else with as many as will fit. Raises DoesNotFitError."""
    try:
        return compile_(module)
    except DoesNotFitError as error:
        shortage = error.with_traceback(None)
    for attempt in _attempts(module, target):
        try:
            return compile_(attempt)
        except DoesNotFitError as error:
            shortage = error.with_traceback(None)
    raise shortage


def _attempts(module: Module, target: Target) -> Iterator[Module]:
    room = target.memory.data_bytes
    working = min(
        least_working_bytes(module.map(update_in_place), target.tiles), int(MOST_WORKING_SHARE * room)
    )
    overhead = OVERHEAD_BYTES + ENTRY_CODE_BYTES * (len(module.entries) - 1)
    # A weight that is read whole may be on a tile twice: as it was read, and as its product wants it.
    least_free = min(overhead + working + (MOST_CHUNKS_AT_ONCE + 1) * CHUNK_BYTES, room)
    for share in FURTHER_SHARES:
        further = int(share * (room - least_free))
        resident = (room - least_free - further) * target.tiles
        chunk = min(CHUNK_BYTES, room // 16) + further // 8
        if (attempt := stream_weights(module, target, resident, chunk * target.tiles)) is not module:
            yield attempt


def stream_weights(module: Module, target: Target, resident: int, chunk_bytes: int) -> Module:
    """The module with at most `resident` bytes of weights and state on the chip, as nearly as can be."""
    excess = resident_bytes(module) - resident
    free = target.chip_bytes - resident
    candidates = [x for x in _candidates(module, target) if x.size >= LEAST_BYTES and x.largest_read <= free]
    kept = {}
    for candidate in sorted(candidates, key=lambda x: (x.cycles / x.size, -x.size)):
        if excess <= 0:
            break
        kept[candidate.key] = max(1 - excess / candidate.size, 0) if candidate.can_be_cut else 0
        excess -= candidate.size
    return stream_constants(module, kept, chunk_bytes) if kept else module


@dataclass
class _Candidate:
    """A constant, and what leaving it on the host would cost."""

    key: int  # the `id` of its array
    size: int = 0  # bytes
    element_bytes: int = 0
    cycles: float = 0  # for one run of each entry point
    largest_read: int = 0  # the most bytes that an operation would need at once
    products: set[object] = field(default_factory=set)  # the ways in which products use it
    has_other_uses: bool = False

    @property
    def can_be_cut(self) -> bool:
        """Whether a part of it can stay resident, which all its uses then share."""
        return len(self.products) == 1 and not self.has_other_uses


class _Use(NamedTuple):
    constant: Value
    value: Value  # what the node sees of it
    node: Node | None  # None for a block's output
    runs: int

    @property
    def position(self) -> int:
        """Which of the node's operands it is."""
        return self.node.operands.index(self.value) if self.node else 0

    @property
    def role(self) -> Literal["factor", "scales", "table", "other"]:
        """What it is to the node. A packed operation takes its other operand, its codes, and then scales."""
        if not self.node:
            return "other"
        kind = self.node.op.kind
        if not isinstance(self.node.op, Packed):
            if kind == "matmul":
                return "factor"
            return "table" if kind == "gather" and self.position == 0 else "other"
        if self.position == 0:
            return "other"
        if kind == "gather":
            return "table"
        return "factor" if self.position == 1 else "scales"


def _candidates(module: Module, target: Target) -> list[_Candidate]:
    found: dict[int, _Candidate] = {}
    for value, dtype in stored_constants(module):
        assert value.data is not None
        size = distinct(value.data).size * dtype.bytes
        found[id(value.data)] = _Candidate(id(value.data), size, dtype.bytes)
    for block in module.blocks:
        for use in _uses(block, {}, 1):
            if not (candidate := found.get(id(use.constant.data))):
                continue
            size = min(use.value.size * candidate.element_bytes, candidate.size)  # what the use would read
            if use.role == "factor":
                candidate.products.add((use.position, use.value.shape))
            else:
                candidate.has_other_uses = True
            if use.node and use.role == "table":
                row = max(use.value.shape[1] * candidate.element_bytes, target.host.least_row_bytes)
                size = min(size, use.node.results[0].shape[0] * row)
            elif use.role == "other":  # a factor can be read in chunks, and its scales are cut with it
                candidate.largest_read = max(candidate.largest_read, size)
            candidate.cycles += use.runs * host_cycles(target, even_host_load(target, size))
    return list(found.values())


def _uses(block: Block, known: Mapping[Value, Value], runs: int) -> Iterator[_Use]:
    """Each use of a constant, through views and into loops. `known` has the inputs that are constants."""
    constants = {**known, **{x: x for x in block.users if x.data is not None}}
    for node in block.nodes:
        if only_rearranges(node) and node.operands[0] in constants:
            constants[node.results[0]] = constants[node.operands[0]]
            continue
        used = node.operands
        if isinstance(node.op, ops.Repeat):
            pairs = list(zip(node.op.body.inputs, used, strict=True))[node.op.carried :]
            inside = {inner: constants[outer] for inner, outer in pairs if outer in constants}
            yield from _uses(node.op.body, inside, runs * node.op.count)
            used = used[: node.op.carried]
        yield from (_Use(constants[x], x, node, runs) for x in used if x in constants)
    yield from (_Use(constants[x], x, None, runs) for x in block.outputs if x in constants)
