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
        """Those that differ from tile to tile, in order of address."""
        return {"patch_tables": self.patch_tables, "supervisor": self.supervisor, "rows": self.rows}


def build_images(program: Executable) -> Images:
    """Raises UnsupportedError if the Program has kernels without assembly, or is for a chip without rows."""
    target, memory = program.target, program.target.memory
    if target.uniform:
        raise UnsupportedError(
            f"{target.name} has no machine code: an IPU21's rows cannot describe its exchanges"
        )
    kernels = LinkedKernels(program)
    row_room = round_up(np.maximum(program.code_size.row_bytes, 1), memory.region0_element)
    writer = SupervisorWriter(target, kernels, Section(program.code_end - row_room))
    with busy("Writing machine code"):
        entries = {entry.name: writer.write(entry) for entry in program.entries}
    _check_fit("supervisor code", writer.code, writer.rows.start)
    _check_fit("rows", writer.rows, np.minimum(program.code_end, memory.region1))
    _check_fit("patch tables", writer.patch_tables, np.full(target.tiles, memory.runtime[1][1]))
    return Images(kernels, writer.code, writer.rows, writer.patch_tables, entries)


def _check_fit(what: str, section: Section, limit: Ints) -> None:
    tile = int((section.end - limit).argmax())
    if section.end[tile] > limit[tile]:
        needed, room = section.end[tile] - section.start[tile], limit[tile] - section.start[tile]
        raise DoesNotFitError(f"tile {tile} needs {needed:,} bytes for its {what}, and has {room:,}")
