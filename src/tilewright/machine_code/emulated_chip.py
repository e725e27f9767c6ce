"""A chip that runs a Program's machine code, where the simulator's runs its tables.

Every tile runs in the emulator until it calls a row. The rows are then read from the tiles' memories and
decoded, their words are delivered, and each tile goes on at the time that the barrier and its row give.
The Program's own calls and transfers are never consulted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.assembly.emulator import SUPERVISOR, Fault, Stop, fault, new_decode_cache, new_tiles, run
from tilewright.assembly.tile import LINK
from tilewright.machine_code.images import Images
from tilewright.machine_code.rows import read_row
from tilewright.machine_code.supervisor import BARRIER_CYCLES
from tilewright.machine_code.words import NONE
from tilewright.parallel import in_parallel
from tilewright.program import Executable, rows
from tilewright.program.phase import Rows
from tilewright.program.timeline import timing
from tilewright.progress import track
from tilewright.simulator import Chip
from tilewright.target import WORD

_UNWATCHED = np.zeros(0, np.uint8), np.zeros((0, 2), np.int64)


class Emulation(NamedTuple):
    outputs: list[Array]
    cycles: int


class EmulatedChip(Chip):
    def __init__(self, program: Executable, images: Images) -> None:
        super().__init__(program)
        self.images = images
        self._words = self.memory.view(np.uint32)
        kernels = images.kernels.words()
        self._words[:, self._index(images.kernels.start) :][:, : len(kernels)] = kernels
        for section in images.sections.values():
            self._words[section.table["tile"], self._index(section.table["address"])] = section.table["word"]
        self._tiles = new_tiles(program.target.tiles, program.target.memory)
        self._tiles["code_start"] = images.kernels.start
        self._tiles["code_end"] = self._tiles["outside_start"] = images.rows.start
        self._tiles["outside_end"] = images.rows.end
        self._shares = [
            (slice(first, last), new_decode_cache(program.target.memory))
            for first, last in zip(self._edges, self._edges[1:], strict=False)
        ]

    def emulate(self, inputs: Sequence[Array]) -> Emulation:
        """Run the selected entry point. Raises `assembly.Fault` if its code breaks a rule of the chip."""
        program = self.program
        self.write_inputs(inputs)
        self._resume(self.images.entries[program.entry.name], np.zeros(program.target.tiles, np.int64))
        simulated = timing(program)
        limit = 100 * simulated.cycles + 1_000_000  # a target's prices may be a hundredth of the code's time
        steps = program.entry.supersteps
        for _ in track("Emulating", [number for number in program.order() if steps[number].exchange]):
            self._run_until(Stop.BARRIER, limit)
            release = self._last_issue() - BARRIER_CYCLES
            self._run_until(Stop.LEFT, limit)
            row_ends = self._exchange()
            returns = self._tiles["contexts"]["registers"][:, SUPERVISOR, LINK]
            self._resume(returns, release + program.target.barrier + row_ends)
        self._run_until(Stop.TRAP, limit)
        return Emulation(self.read_outputs(), self._last_issue())

    def _index(self, address: Array | int) -> Ints:
        return np.asarray((address - self._base) // WORD)

    def _last_issue(self) -> int:
        """The cycle in which the last tile issued the instruction that stopped it."""
        return int(self._tiles["clock"].max()) - 1

    def _resume(self, addresses: Array, cycles: Ints) -> None:
        tiles = self._tiles
        tiles["contexts"]["pc"][:, SUPERVISOR] = addresses
        tiles["clock"] = tiles["ready"] = cycles
        tiles["written_at"] = tiles["last_exit"] = np.iinfo(np.int32).min

    def _run_until(self, expected: Stop, limit: int) -> None:
        def run_share(share: tuple[slice, Array]) -> None:
            tiles, cache = share
            run(self._tiles[tiles], self._words[tiles], cache, limit, *_UNWATCHED)

        in_parallel(run_share, self._shares)
        astray = self._tiles["stop"] != expected
        # Only the supervisor's own code may stop a tile. A kernel's trap or sync is a fault.
        astray |= self._tiles["contexts"]["current"][:, SUPERVISOR] < self.images.kernels.end
        if astray.any():
            raise self._fault(int(astray.argmax()))

    def _exchange(self) -> Ints:
        """Perform the rows that the tiles have called, and return when each ends."""
        firsts = self._index(self._tiles["contexts"]["pc"][:, SUPERVISOR])
        found = [read_row(words, first) for words, first in zip(self._words, firsts.tolist(), strict=True)]
        lengths = np.array([len(row) for row in found])
        phase = rows.decode(
            Rows(np.arange(len(found)), np.cumsum(lengths) - lengths, lengths, np.concatenate(found))
        )
        self.deliver(phase)
        return phase.row_ends(self.program.target)

    def _fault(self, tile: int) -> Fault:
        """Name the tile, the kernel and the operation, as far as the tile's state shows them."""
        state, kernels = self._tiles[tile], self.images.kernels
        where = f"tile {tile}"
        if kernel := kernels.at(int(state["contexts"]["current"][SUPERVISOR])):
            where += f", in {kernel.name}"
            code = self.images.supervisor.of(tile)
            caller = code["note"][code["address"] + WORD == state["contexts"]["registers"][SUPERVISOR, LINK]]
            if len(caller) and caller[0] != NONE:
                where += f" for {self.program.describe(int(caller[0]))}"
        return Fault(f"{where}: {fault(state, self._words[tile], kernels.lines())}")
