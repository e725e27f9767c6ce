"""The machine code of a Program's kernels, which every tile has at the same addresses."""

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly import Code
from tilewright.assembly.code import NOP, Relocation
from tilewright.assembly.source import Line
from tilewright.errors import UnsupportedError
from tilewright.kernels import Kernel
from tilewright.kernels.assembled import ENTRY, Assembled
from tilewright.program import Executable
from tilewright.target import WORD


class LinkedKernels:
    """Raises UnsupportedError, with their names, if any kernels have no assembly."""

    def __init__(self, program: Executable) -> None:
        self.start = self.end = program.target.memory.code_start
        self.codes: dict[Kernel, Code] = {}
        for kernel in _routines(program):
            self.codes[kernel] = kernel.code(self.end)
            self.end += kernel.code_bytes

    def entry(self, kernel: Kernel) -> int:
        return self.codes[kernel.routine].symbols[ENTRY]

    def at(self, address: int) -> Kernel | None:
        return next((kernel for kernel, x in self.codes.items() if x.origin <= address < x.end), None)

    def words(self) -> Array:
        words = np.full((self.end - self.start) // WORD, NOP, np.uint32)
        for code in self.codes.values():
            words[(code.origin - self.start) // WORD :][: len(code.words)] = code.words
        return words

    def lines(self) -> dict[int, Line]:
        return {address: line for code in self.codes.values() for address, line in code.lines.items()}

    def relocations(self) -> list[Relocation]:
        return [relocation for code in self.codes.values() for relocation in code.relocations]


def _routines(program: Executable) -> list[Assembled]:
    """The kernels whose code the Program runs, in order of name."""
    users: dict[Kernel, int] = {}  # the label of the first operation that calls each
    for superstep in program.all_supersteps:
        for batch in superstep.batches:
            if len(batch.calls):
                users.setdefault(batch.kernel.routine, batch.label)
    routines = [kernel for kernel in users if isinstance(kernel, Assembled)]
    if len(routines) < len(users):
        missing = [
            f"{x.name}, for {program.describe(label)}" for x, label in users.items() if x not in routines
        ]
        advice = "" if routines else ". Compile with --kernels assembly"
        raise UnsupportedError(
            f"the program has no machine code, since these kernels have no assembly: "
            f"{'; '.join(missing)}{advice}"
        )
    return sorted(routines, key=lambda kernel: kernel.name)
