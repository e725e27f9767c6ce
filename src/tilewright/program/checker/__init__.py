"""The judge of every Program. Nothing runs that it has not passed, since kernels check no bounds.

It shares no logic with the planner, the placer or the scheduler, and works from the Program's tables
and the target alone. `proved` lists what it shows.
"""

from tilewright.bounds import MOST_ITERATIONS
from tilewright.errors import CheckError
from tilewright.parallel import in_parallel
from tilewright.program.checker.buffers import check_buffers, check_ports
from tilewright.program.checker.calls import check_batch, check_patches
from tilewright.program.checker.dataflow import check_dataflow
from tilewright.program.checker.exchanges import check_phase, check_rows, check_transfers
from tilewright.program.checker.refusal import refuse
from tilewright.program.program import Executable, Section, Superstep
from tilewright.progress import busy
from tilewright.target import Target

__all__ = ["check", "check_phase", "check_rows", "check_transfers", "proved", "proved_of_exchanges"]


def proved_of_exchanges(target: Target) -> tuple[str, str]:
    """By `check_phase`, and by `check_rows`."""
    if target.uniform:
        return (
            "every exchange obeys R1 to R4 and R7",
            "rows, which this chip does not encode, are as long as needed",
        )
    return "every exchange obeys R1 to R7", "rows decode to exactly their exchange's transfers"


def proved(target: Target) -> list[str]:
    return [
        "every call obeys its kernel's contract, is aligned, and bears its kernel's price",
        *proved_of_exchanges(target),
        "code and rows fit in region 0, and no buffer lies in them or in anything reserved",
        "the host writes or reads each element of an input or output in exactly one place",
        "live buffers do not overlap, every access stays within one, and no constant is written",
        "nothing is read before it is written or after it has died",
    ]


def check(program: Executable) -> None:
    """Raises CheckError, which names the rule, the place and the tile."""

    def check_superstep(numbered: tuple[int, tuple[Section, Superstep]]) -> None:
        number, (section, superstep) = numbered
        try:
            for batch in superstep.batches:
                check_batch(program, batch, section.count)
            if superstep.exchange:
                check_phase(superstep.exchange, program.target, section.count)
                label, tile = superstep.exchange.label, superstep.exchange.src_tile
                refuse((label < 0) | (label >= len(program.labels)), tile, "a transfer has no operation")
                check_rows(superstep.exchange, superstep.rows, program.target)
                check_patches(superstep, superstep.exchange, program.target.tiles)
        except CheckError as error:
            raise CheckError(f"superstep {number}: {error}") from None

    with busy("Checking"):
        if not all(1 <= section.count <= MOST_ITERATIONS for section in program.sections):
            raise CheckError(f"a section runs fewer times than once, or more than {MOST_ITERATIONS:,}")
        in_parallel(check_superstep, enumerate(program.supersteps()))
        check_buffers(program)
        check_ports(program)
        check_dataflow(program)
