"""The transposition of F16 blocks, in assembly. The price counts the slots of `transpose.s`."""

from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.arrays import Bools, Ints, ceil_div
from tilewright.kernels.assembled import WORKERS, Argument, Assembled, assembly_text, call_cycles, shares
from tilewright.kernels.calls import Calls
from tilewright.kernels.transpose import Transpose


class AssembledTranspose(Assembled, Transpose):
    def __init__(self) -> None:
        self.replace_published()

    def source(self) -> str:
        return assembly_text("transpose.s")

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        sizes = self.sizes(calls)
        strips = sizes["blocks"] * sizes["rows"] // 4
        return "result", "source", shares(strips), sizes["rows"], sizes["columns"]

    def price(self, blocks: Ints, rows: Ints, columns: Ints) -> Ints:
        """The busiest worker is the one with the last strip, which passes every block."""
        strips = ceil_div(blocks * rows // 4, WORKERS)
        return call_cycles(5, np.where(strips > 0, 24 + strips * (2 * columns + 6) + 3 * (blocks - 1), 7))

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield from super().breaches(calls)
        yield "has empty rows", calls["columns"] < 1


KERNELS = [AssembledTranspose()]
