"""Give every buffer an address on every tile that it has bytes on.

A tile's memory has two regions. Code must lie in region 0, and some operands must lie, or are faster, in
region 1 above it. Resident buffers (constants and state) are stacked above the code. An entry point's other
buffers are packed into what is left (`packing.py`), and two may overlap if their live ranges do not.
Temporaries may also borrow the *host window*, the range that is set aside for transfers with the host. If
weights are read from the host, they land at its start, and other temporaries keep above what they need.

Each tile has addresses of its own, since giving a buffer one address on all tiles wastes 15%.
"""

import numpy as np

from tilewright.arrays import Ints, round_up
from tilewright.kernels.declaration import Priority
from tilewright.lowering import packing
from tilewright.lowering.constraints import Constraints
from tilewright.lowering.schedule import EntrySchedule, Schedule
from tilewright.lowering.shortage import explain_shortage
from tilewright.lowering.tasks import Buffer
from tilewright.parallel import in_parallel
from tilewright.program import Role
from tilewright.target import Memory, Target

Addresses = dict[Buffer, Ints]
"""Each buffer's address on each tile."""

TILE_GROUPS = 8
"""How many groups of tiles are packed in parallel. A packer carries what it learns from one tile to the
next, so the addresses would differ between computers if this followed the number of cores."""


def place(schedule: Schedule, constraints: Constraints, target: Target, code_end: Ints) -> Addresses:
    """Place every buffer above `code_end`, each tile's first free address, or raise DoesNotFitError."""
    memory = target.memory
    addresses, occupied = _stack_residents(schedule.residents, constraints, memory, code_end)
    # The code must end within region 0, and the residents within the memory that can be loaded.
    for end, limit in ((code_end, memory.region1), (occupied[:, -1], memory.loader_end)):
        if end.max() > limit:
            raise explain_shortage(schedule, schedule.entries[0], target, code_end, int(end.argmax()))
    residents = dict(addresses)
    for entry in schedule.entries:
        packed = _pack_entry(entry, residents, occupied, constraints, target)
        if isinstance(packed, int):
            raise explain_shortage(schedule, entry, target, code_end, packed)
        addresses |= packed
    return addresses


def _stack_residents(
    residents: list[Buffer], constraints: Constraints, memory: Memory, code_end: Ints
) -> tuple[Addresses, Ints]:
    """Put the resident buffers one after another above the code.

    Those that want region 1 come last, and move up to it if they would leave most of it free. So two ranges
    are occupied. Return the addresses, and for each tile [start, end, start, end] of those ranges.
    """
    addresses = {}
    top = code_end
    ranges = [np.full_like(code_end, memory.code_start)]
    for wants_region1 in (False, True):
        group = [buffer for buffer in residents if bool(constraints.region1[buffer]) == wants_region1]
        if wants_region1:
            size = sum((buffer.sizes for buffer in group), np.zeros_like(top))
            lifted = (size > 0) & (size < (memory.end - memory.region1) // 2)
            top = np.where(lifted, np.maximum(top, memory.region1), top)
            ranges.append(top)
        for buffer in sorted(group, key=lambda buffer: -constraints.alignment[buffer]):
            addresses[buffer] = round_up(top, constraints.alignment[buffer])
            top = np.where(buffer.sizes > 0, addresses[buffer] + buffer.sizes, top)
        ranges.append(top)
    return addresses, np.column_stack(ranges)


def _pack_entry(
    entry: EntrySchedule, residents: Addresses, occupied: Ints, constraints: Constraints, target: Target
) -> Addresses | int:
    """The addresses of an entry point's own buffers, or else a tile on which they found no room."""
    memory = target.memory

    def hardest_first(buffer: Buffer) -> tuple[bool, int]:
        """Buffers that must be in region 1 come first, and then the largest."""
        return constraints.region1[buffer] < Priority.MUST, -int(buffer.sizes.max())

    landings = {x: np.full(target.tiles, memory.host_window[0]) for x in entry.live_ranges if x.is_landing}
    landing_bytes = np.max([np.zeros(target.tiles, np.int64), *(x.sizes for x in landings)], axis=0)
    window = memory.host_window[0] + np.column_stack([np.zeros_like(landing_bytes), landing_bytes])
    own = sorted((x for x in entry.live_ranges if not x.is_landing), key=hardest_first)
    buffers = [*own, *residents]
    problem = _packing_problem(entry, constraints, buffers, len(own), memory)
    addresses = np.zeros((target.tiles, len(buffers)), np.int64)
    sizes = np.zeros_like(addresses)
    for column, buffer in enumerate(buffers):
        addresses[:, column] = residents.get(buffer, 0)
        sizes[:, column] = np.where(buffer.sizes > 0, buffer.sizes + constraints.overread[buffer], 0)
    reserved = np.array([(0, memory.start), *memory.runtime]).reshape(-1)

    def first_failure(tiles: Ints) -> int | None:
        """Fill in `addresses` for these tiles. Stop at the first that does not fit, and return it."""
        packer = packing.Packer(problem)
        for tile in tiles.tolist():
            taken = np.concatenate([reserved, window[tile], occupied[tile]]).reshape(-1, 2)
            if not packer.pack(tile, sizes[tile], taken, addresses[tile]):
                return int(tile)
        return None

    for tile in in_parallel(first_failure, np.array_split(np.arange(target.tiles), TILE_GROUPS)):
        if tile is not None:
            return tile
    return dict(zip(own, np.ascontiguousarray(addresses.T), strict=False)) | landings


def _packing_problem(
    entry: EntrySchedule, constraints: Constraints, buffers: list[Buffer], movable: int, memory: Memory
) -> packing.Problem:
    """The constraints as arrays. The first `movable` buffers are to be placed; the rest have addresses."""
    number = {buffer: i for i, buffer in enumerate(buffers)}
    own = buffers[:movable]
    pairs = [
        (number[one], number[other], rule.priority, rule.block, i)
        for i, rule in enumerate(constraints.separations)
        for one, other in ((rule.first, rule.second), (rule.second, rule.first))
        if one is not other and one in number and other in number
    ]
    return packing.problem(
        np.array([entry.live_ranges[buffer] for buffer in own], np.int64).reshape(-1, 2),
        alignment=[constraints.alignment[buffer] for buffer in own],
        high=[constraints.region1[buffer] for buffer in own],
        borrows=[buffer.role is Role.TEMPORARY for buffer in own],
        apart=pairs,
        applies=[rule.tiles for rule in constraints.separations],
        bounds=(
            memory.region1,
            memory.loader_end,
            memory.host_window[1],
            memory.region0_element,
            memory.region1_element,
        ),
    )
