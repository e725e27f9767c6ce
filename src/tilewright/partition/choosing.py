"""Choose how to cut a model: into a pipeline, by tensors, or both, whichever is estimated to be fastest."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.arrays import ceil_div
from tilewright.errors import InputError
from tilewright.graph.module import Module
from tilewright.graph.passes.sharing import share_constants
from tilewright.partition.balance import Balance, Balancer
from tilewright.partition.capacity import weight_room
from tilewright.partition.layers import oversized_loops, write_out_layers
from tilewright.partition.line import Line
from tilewright.partition.partition import Partition
from tilewright.partition.shards import split_by_tensors
from tilewright.partition.stages import cut_into_stages
from tilewright.partition.weights import constant_bytes, matrix_of
from tilewright.partition.wide import divide_weights, with_weights_on_the_right
from tilewright.planner.choices import Cut
from tilewright.target import Target

PARALLELISMS = ("auto", "pipeline", "tensor")

PIECES_IN_A_STAGE = (2, 8)
"""A matrix is divided until it fills at most half a stage or, where that packs too badly, an eighth."""
MIXED_RANKS = (2, 4, 8)
"""The ranks that are tried within a pipeline. They divide most models' heads, so that the ranks are alike."""
TENSOR_CHARGE = 1.1
"""How much faster a split by tensors must be estimated to be. Its estimate is the less certain."""
TENSOR_CROWDING = 1.08
"""A rank is taken to be this much fuller than its weights make it, since it has more code than a stage."""


class CannotCutError(InputError):
    """The model has too little in it for so many chips."""


class Candidate(NamedTuple):
    """One way to cut a model, before any chip's Graph is made."""

    line: Line
    piece_bytes: int | None  # the most that a piece of a matrix has, if any was divided
    ranks: int
    balance: Balance

    @property
    def chips(self) -> int:
        return len(self.balance.starts) * self.ranks

    @property
    def cut(self) -> Cut:
        """The cut as a plan file holds it."""
        names = _unique_names(self.line)
        starts = tuple(names[gap] for gap in self.balance.starts[1:])
        return Cut(self.chips, self.ranks, starts or None, self.piece_bytes)


class Cutter:
    """Cuts one prepared model. `room` is always the bytes of weights and state that a chip should hold."""

    def __init__(self, module: Module, target: Target, packed_bytes: float | None) -> None:
        self.target = target
        self.packed_bytes = packed_bytes
        oversized = oversized_loops(module.blocks, weight_room(target), packed_bytes)
        self.needs_ranks = bool(oversized)  # in a pipeline, each iteration would need its own copy of weights
        self.module = share_constants(module.map(lambda block: write_out_layers(block, oversized)))
        self._undivided = Line(self.module, packed_bytes)
        self._lines: dict[tuple[bool, int | None], Line] = {(False, None): self._undivided}

    @property
    def resident_bytes(self) -> int:
        """The bytes of one copy of the weights and the state."""
        return int(self._undivided.bytes_from(0).max(initial=0))

    def fewest_chips(self, parallel: str, room: int) -> int:
        least = max(ceil_div(self.resident_bytes, room), 1)
        if parallel == "tensor" or (parallel == "auto" and self.needs_ranks):
            return least
        line, _ = self._line(1, room // PIECES_IN_A_STAGE[-1])
        return Balancer(line, self.target, 1, room).fewest_stages() or least

    def indivisible(self, most_bytes: int) -> str | None:
        """The name of an operation that has more bytes of weights than this, however the model is cut."""
        line, _ = self._line(1, most_bytes // PIECES_IN_A_STAGE[-1])
        large = (node for node in line.items if constant_bytes(node, self.packed_bytes) > most_bytes)
        return next((node.origin.name for node in large), None)

    def best(self, wanted: Cut, parallel: str, room: int) -> Candidate:
        """The fastest cut that keeps within the room, or else the one that exceeds it least."""
        assert wanted.chips
        candidates, refusals = [], []
        for ranks in _ranks_to_try(wanted, parallel):
            try:
                candidates.append(self._best_with(wanted, ranks, room))
            except InputError as refusal:
                refusals.append(refusal)
        if not candidates:
            raise refusals[0]

        def badness(x: Candidate) -> tuple[int, float]:
            crowding, charge = (TENSOR_CROWDING, TENSOR_CHARGE) if x.ranks > 1 else (1, 1)
            return max(int(crowding * x.balance.fullest), room), charge * x.balance.score

        return min(candidates, key=badness)

    def partition(self, candidate: Candidate) -> Partition:
        line, starts = candidate.line, candidate.balance.starts
        pipeline = cut_into_stages(line.module, line.orders, line.assign(starts), len(starts))
        return split_by_tensors(pipeline, candidate.ranks, self.target)

    def _best_with(self, wanted: Cut, ranks: int, room: int) -> Candidate:
        assert wanted.chips
        stages = wanted.chips // ranks
        if wanted.starts is not None:
            line, piece_bytes = self._line(ranks, wanted.piece_bytes)
            balance = Balancer(line, self.target, ranks, room).judge(_gaps_named(line, wanted.starts, stages))
            return self._checked(Candidate(line, piece_bytes, ranks, balance))
        for pieces in PIECES_IN_A_STAGE:
            most = wanted.piece_bytes or room * ranks // pieces
            line, piece_bytes = self._line(ranks, most if stages > 1 else None)
            balancer = Balancer(line, self.target, ranks, room)
            balance = balancer.best(stages)
            if balance.fullest <= room and len(balance.starts) == stages:
                break
        if len(balance.starts) < stages:
            raise CannotCutError(
                f"the model cannot be cut into a pipeline of {stages} stages, because it has operations for "
                f"only {balancer.most_stages}. Use fewer chips, or split it by tensors"
            )
        return self._checked(Candidate(line, piece_bytes, ranks, balance))

    def _checked(self, candidate: Candidate) -> Candidate:
        matrices = filter(None, map(matrix_of, candidate.line.items))
        if candidate.ranks > 1 and not any(x.shape[-1] >= candidate.ranks for x in matrices):
            raise CannotCutError(
                f"the model cannot be split by tensors over {candidate.ranks} chips, because no product or "
                f"look-up has weights with {candidate.ranks} or more columns. Use fewer chips, or a pipeline"
            )
        return candidate

    def _line(self, ranks: int, piece_bytes: int | None) -> tuple[Line, int | None]:
        """The model's line, and `piece_bytes` again if that has divided any matrix."""
        if piece_bytes and piece_bytes >= self._undivided.largest_bytes:
            piece_bytes = None
        key = ranks > 1, piece_bytes
        if key not in self._lines:
            module = self.module.map(with_weights_on_the_right)
            if most := piece_bytes:
                module = module.map(lambda block: divide_weights(block, most, self.packed_bytes))
            is_unchanged = all(
                a.nodes == b.nodes for a, b in zip(module.blocks, self.module.blocks, strict=True)
            )
            self._lines[key] = (
                self._undivided if is_unchanged else Line(share_constants(module), self.packed_bytes)
            )
        return self._lines[key], piece_bytes


def _ranks_to_try(wanted: Cut, parallel: str) -> Iterator[int]:
    assert wanted.chips
    if wanted.ranks:
        yield wanted.ranks
    elif parallel == "tensor":
        yield wanted.chips
    else:
        yield 1
        if parallel == "auto" and wanted.starts is None:
            mixed = [ranks for ranks in MIXED_RANKS if wanted.chips % ranks == 0]
            yield from dict.fromkeys([*mixed, wanted.chips] if wanted.chips <= MIXED_RANKS[-1] else mixed)


def _unique_names(line: Line) -> list[str]:
    """Each item's name. Where several have one, the later ones' end in #2, #3 and so on."""
    seen, names = Counter[str](), []
    for node in line.items:
        name = node.origin.name
        seen[name] += 1
        names.append(f"{name}#{seen[name]}" if seen[name] > 1 else name)
    return names


def _gaps_named(line: Line, starts: Sequence[str], stages: int) -> tuple[int, ...]:
    """The gaps at which a plan says that the stages begin."""
    if len(starts) != stages - 1:
        raise InputError(
            f"the plan's cut has {stages} stages, so `starts` must name {stages - 1} operations, "
            f"not {len(starts)}"
        )
    places = {name: place for place, name in enumerate(_unique_names(line))}
    gaps = [0]
    for name in starts:
        if name not in places:
            close = difflib.get_close_matches(name, places, 3, 0.4)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise InputError(
                f"the plan starts a stage at {name!r}, and the model has no such operation.{hint}"
            )
        if places[name] <= gaps[-1]:
            raise InputError(f"the plan starts a stage at {name!r}, which leaves the stage before it empty")
        gaps.append(places[name])
    return tuple(gaps)
