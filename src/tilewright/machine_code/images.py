"""All of a Program's machine code, laid out in the room that placement left for it."""

from dataclasses import dataclass

import numpy as np

from tilewright.arrays import Ints, round_up
from tilewright.errors import DoesNotFitError, UnsupportedError
from tilewright.machine_code.kernels import LinkedKernels
from tilewright.machine_code.supervisor import SupervisorWriter
from tilewright.machine_code.words import Section
from tilewright.program import Executable
from tilewright.progress import busy

NO_PACKETS = (
    "a program with link phases or streamed weights has no machine code, since the instructions for packets "
    "are not modelled. So --emulate and export --images need a program that fits one chip"
)


@dataclass(frozen=True, eq=False)
class Images:
    """What a loader would put on the tiles, beside the Program's own image of its constants."""

    kernels: LinkedKernels
    supervisor: Section
    rows: Section
    patch_tables: Section
    entries: dict[str, Ints]  # where each tile's supervisor starts, for each entry point

    @property
    def sections(self) -> dict[str, Section]:
        """The sections that differ from tile to tile."""
        return {"supervisor": self.supervisor, "rows": self.rows, "patch_tables": self.patch_tables}


def build_images(program: Executable) -> Images:
    """Raises UnsupportedError if the Program has kernels without assembly, or is for a chip without rows."""
    program.require_weights()
    target, memory = program.target, program.target.memory
    if target.uniform:
        raise UnsupportedError(
            f"{target.name} has no machine code: an IPU21's rows cannot describe its exchanges"
        )
    if program.goes_off_chip:
        raise UnsupportedError(NO_PACKETS)
    kernels = LinkedKernels(program)
    size, spilled = program.code_size, program.code_size.patches_after_rows(memory)
    rows = program.code_end - round_up(np.maximum(size.row_bytes + spilled, 1), memory.region0_element)
    patch_tables = np.where(spilled > 0, rows + size.row_bytes, memory.runtime[-1][0])
    writer = SupervisorWriter(target, kernels, Section(rows), Section(patch_tables))
    with busy("Writing machine code"):
        entries = {entry.name: writer.write(entry) for entry in program.entries}
    tile = int((writer.code.end - rows).argmax())
    if writer.code.end[tile] > rows[tile]:
        needed = writer.code.end[tile] - kernels.start
        room = rows[tile] - kernels.start
        raise DoesNotFitError(
            f"the code of tile {tile} takes {needed:,} bytes, and only {room:,} are reserved"
        )
    return Images(kernels, writer.code, writer.rows, writer.patch_tables, entries)
