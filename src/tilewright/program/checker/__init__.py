"""The judge of every Program. Nothing runs that it has not passed, since kernels check no bounds.

It works from the Program's tables, the kernels' declarations and the target, and shares no logic with the
planner, the placer or the scheduler. There is one exception: a changed chip has no instructions to decode, so
its rows are measured by the count that sized them. `proved` lists what the checker shows.
"""

from dataclasses import dataclass, field, fields
from functools import partial

import numpy as np

from tilewright.arrays import Bytes, Ints
from tilewright.bounds import MOST_DEPTH, MOST_ITERATIONS, MOST_RUNS
from tilewright.errors import CheckError
from tilewright.parallel import in_parallel
from tilewright.program.checker.buffers import check_buffers, check_ports
from tilewright.program.checker.calls import check_batch, check_patches
from tilewright.program.checker.dataflow import check_dataflow
from tilewright.program.checker.exchanges import check_phase, check_rows, check_transfers
from tilewright.program.checker.host_reads import check_host_read
from tilewright.program.checker.off_chip import check_off_chip
from tilewright.program.checker.refusal import naming, naming_entry, refuse
from tilewright.program.checker.system import PROVED_OF_LINKS, check_links
from tilewright.program.program import Executable, Superstep, user_kernels
from tilewright.program.regions import Site
from tilewright.program.system import System
from tilewright.progress import busy
from tilewright.target import Target

__all__ = [
    "PROVED_OF_LINKS",
    "check",
    "check_links",
    "check_phase",
    "check_rows",
    "check_system",
    "check_transfers",
    "proved",
    "proved_of_exchanges",
]


def proved_of_exchanges(target: Target) -> tuple[str, str]:
    """What `check_phase` proves, and what `check_rows` proves."""
    if target.uniform:
        return (
            "every exchange obeys R1 to R4 and R7",
            "rows, which this chip does not encode, have the lengths that the compiler's own count gives",
        )
    return "every exchange obeys R1 to R7", "rows decode to exactly their exchange's transfers"


def proved(target: Target) -> list[str]:
    return [
        "every call obeys its kernel's declaration, and has its kernel's price unless its prices are older",
        "the code of a user's kernel, emulated at each of its sizes, keeps to its operands' bytes",
        "a result shares bytes with an operand only where its kernel works in place",
        *proved_of_exchanges(target),
        "code and rows fit in region 0, and no buffer lies in them or in anything reserved",
        "the host writes or reads each element of an input or output in exactly one place",
        "streamed weights land in the host window, aligned, and no more at a time than a tile may read",
        "live buffers do not overlap, every access stays within one, and no constant is written",
        "nothing is read before it is written or after it is freed",
        "state is whole at the start of each run, whichever entry points ran before",
    ]


def check(program: Executable) -> None:
    """Raises CheckError, which names the rule, the place and the tile."""
    names = [entry.name for entry in program.entries]
    if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
        raise CheckError("the entry points' names are not distinct identifiers")
    user_kernels(program)
    views = [program.select(name) for name in names]
    with busy("Checking"):
        for view in views:
            with naming_entry(view):
                _check_loops(view)
                in_parallel(partial(_check_superstep, view), view.supersteps())
        for view in views:
            with naming_entry(view):
                check_buffers(view)
                check_ports(view)
        check_dataflow(views)


def check_system(system: System) -> None:
    """Check each chip, and then the links.

    The proof for one chip holds for another that has the same tables, if their images agree in all that the
    proof read. Those are the kernels' own tables, and never weights.
    """
    proofs: dict[tuple[int, int], _Recording] = {}
    for number, chip in enumerate(system.chips):
        key = id(chip.entries), id(chip.residents)
        if key in proofs and proofs[key].holds_for(chip):
            continue
        proofs[key] = _Recording(**{x.name: getattr(chip, x.name) for x in fields(chip)})
        with naming(f"chip {number}"):
            check(proofs[key])
    check_links(system)


@dataclass(frozen=True, eq=False)
class _Recording(Executable):
    """A Program that remembers which bytes of its image are read."""

    reads: list[tuple[Ints, Ints, Ints]] = field(default_factory=list)

    def read_image(self, tiles: Ints, addresses: Ints, sizes: Ints) -> Bytes:
        self.reads.append((tiles, addresses, sizes))
        return super().read_image(tiles, addresses, sizes)

    def holds_for(self, other: Executable) -> bool:
        return len(other.image) == len(self.image) and all(
            np.array_equal(Executable.read_image(self, *read), other.read_image(*read)) for read in self.reads
        )


def _check_loops(program: Executable) -> None:
    if not all(1 <= loop.iterations <= MOST_ITERATIONS for loop in program.numbering.loops):
        raise CheckError(f"a loop runs fewer times than once, or more than {MOST_ITERATIONS:,}")
    for site in program.numbering.sites:
        if len(site.counts) > MOST_DEPTH or site.runs > MOST_RUNS:
            raise CheckError(
                f"loops are nested over {MOST_DEPTH} deep, or run over {MOST_RUNS:,} times in all"
            )


def _check_superstep(program: Executable, located: tuple[Site, Superstep]) -> None:
    site, superstep = located
    with naming(f"superstep {site.number}"):
        for batch in superstep.batches:
            check_batch(program, batch, site.counts)
        if phase := superstep.exchange:
            check_phase(phase, program.target, site.counts)
            unnamed = (phase.label < 0) | (phase.label >= len(program.labels))
            refuse(unnamed, phase.src_tile, "a transfer has no operation")
            check_rows(phase, superstep.rows, program.target)
            check_patches(superstep, phase, program.target.tiles)
        if superstep.off_chip:
            if superstep.exchange:
                raise CheckError("it has both an exchange and a transfer with the outside")
            if read := superstep.host_read:
                check_host_read(program, read, site.counts)
            else:
                check_off_chip(program, superstep.off_chip)
