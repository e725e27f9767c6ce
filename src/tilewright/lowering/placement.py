"""Give every buffer an address on every tile that it has bytes on.

Constants are stacked above the code. The other buffers share what is left, and the host window, as
their lifetimes allow. Each tile has addresses of its own, since one address for all wastes 15%.
"""

import numpy as np

from tilewright.arrays import Ints, round_up
from tilewright.lowering import packing
from tilewright.lowering.needs import Needs, Urge, find_needs
from tilewright.lowering.shortage import explain_shortage
from tilewright.lowering.supersteps import Agenda
from tilewright.lowering.tasks import Buffer
from tilewright.parallel import in_parallel
from tilewright.program import Role
from tilewright.target import Memory, Target

Addresses = dict[Buffer, Ints]

SHARES = 8
"""Runs of tiles that are packed side by side. It is fixed, since a packer learns from tile to tile."""


def place(agenda: Agenda, target: Target, code_end: Ints) -> Addresses:
    """`code_end` is the first free address on each tile."""
    memory, needs = target.memory, find_needs(agenda, target.tiles)
    constants = [buffer for buffer in agenda.lifetimes if buffer.role is Role.CONSTANT]
    addresses, occupied = _stack(constants, needs, memory, code_end)
    if (occupied[:, 3] > memory.loader_end).any() or (code_end > memory.region1).any():
        tile = int((code_end if (code_end > memory.region1).any() else occupied[:, 3]).argmax())
        raise explain_shortage(agenda, target, code_end, tile)

    others = [buffer for buffer in agenda.lifetimes if buffer.role is not Role.CONSTANT]
    others.sort(key=lambda buffer: (needs.region1[buffer] < Urge.MUST, -buffer.sizes.max()))
    buffers = others + constants
    problem = _problem(agenda, needs, buffers, len(others), memory)
    table = np.zeros((target.tiles, len(buffers)), np.int64)
    for column, buffer in enumerate(constants, len(others)):
        table[:, column] = addresses[buffer]
    sizes = np.zeros_like(table)
    for column, buffer in enumerate(buffers):
        sizes[:, column] = np.where(buffer.sizes > 0, buffer.sizes + needs.overread[buffer], 0)
    fixed = np.array([(0, memory.start), *memory.runtime]).reshape(-1)

    def pack(tiles: Ints) -> int | None:
        packer = packing.Packer(problem)
        for tile in tiles.tolist():
            taken = np.concatenate([fixed, occupied[tile]]).reshape(-1, 2)
            if not packer.pack(tile, sizes[tile], taken, table[tile]):
                return int(tile)
        return None

    for failed in in_parallel(pack, np.array_split(np.arange(target.tiles), SHARES)):
        if failed is not None:
            raise explain_shortage(agenda, target, code_end, failed)
    return dict(zip(buffers, np.ascontiguousarray(table.T), strict=True))


def _stack(constants: list[Buffer], needs: Needs, memory: Memory, code_end: Ints) -> tuple[Addresses, Ints]:
    """The constants' addresses, and the two ranges that code and constants take on each tile.

    A product's right operands come last, and move up to region 1 if they would leave most of it free.
    """
    addresses, top, ranges = {}, code_end, [np.full_like(code_end, memory.code_start)]
    for wanted_high in (False, True):
        group = [buffer for buffer in constants if bool(needs.region1[buffer]) == wanted_high]
        if wanted_high:
            size = sum((buffer.sizes for buffer in group), np.zeros_like(top))
            lifted = (size > 0) & (size < (memory.end - memory.region1) // 2)
            top = np.where(lifted, np.maximum(top, memory.region1), top)
            ranges.append(top)
        for buffer in sorted(group, key=lambda buffer: -needs.alignment[buffer]):
            addresses[buffer] = round_up(top, needs.alignment[buffer])
            top = np.where(buffer.sizes > 0, addresses[buffer] + buffer.sizes, top)
        ranges.append(top)
    return addresses, np.column_stack(ranges)


def _problem(
    agenda: Agenda, needs: Needs, buffers: list[Buffer], movable: int, memory: Memory
) -> packing.Problem:
    number = {buffer: i for i, buffer in enumerate(buffers)}
    pairs = [
        (number[one], number[other], rule.urge, rule.block, i)
        for i, rule in enumerate(needs.apart)
        for one, other in ((rule.first, rule.second), (rule.second, rule.first))
        if one is not other
    ]
    return packing.problem(
        np.array([agenda.lifetimes[buffer] for buffer in buffers[:movable]], np.int64).reshape(-1, 2),
        alignment=[needs.alignment[buffer] for buffer in buffers[:movable]],
        high=[needs.region1[buffer] for buffer in buffers[:movable]],
        borrows=[buffer.role is Role.TEMPORARY for buffer in buffers[:movable]],
        apart=pairs,
        applies=[rule.tiles for rule in needs.apart],
        bounds=(
            memory.region1,
            memory.loader_end,
            memory.host_window[1],
            memory.region0_element,
            memory.region1_element,
        ),
    )
