"""The table-driven rearrangement, in assembly.

It does the published kernel's job with a table of its own, in which the compiler has already chosen the
width of every move and shared the moves among the workers. The time therefore depends on the table. A call
carries it as a parameter, and the checker holds the parameter to the table.
"""

from collections.abc import Sequence

import numpy as np

from tilewright.arrays import Array, Bytes, Ints, ceil_div, ranks
from tilewright.errors import CheckError
from tilewright.jit import jit
from tilewright.kernels import rearrange_jobs as jobs
from tilewright.kernels.assembled import WORKERS, Argument, Assembled, assembly_text, call_cycles
from tilewright.kernels.calls import Access, Calls, Reader
from tilewright.kernels.copies import TABLE_COLUMNS, TABLE_ROW_BYTES, Rearrange
from tilewright.kernels.declaration import ALIGNMENT, named
from tilewright.kernels.rearrange_jobs import LOAD_BYTES, LOADS, ONE_HALF, STORE_BYTES
from tilewright.target import WORD

TYPICAL_ROW_SLOTS = 50
"""A row of the published table typically becomes a few jobs."""


class AssembledRearrange(Assembled, Rearrange):
    parameters = named(**Rearrange.parameters, passes="partials", table_cycles="spare0")

    def __init__(self) -> None:
        self.replace_published()
        for name, alignment in (("source", ALIGNMENT), ("table", WORD), ("target", ALIGNMENT)):
            self.change_operand(name, alignment=alignment)

    def source(self) -> str:
        return assembly_text("rearrange.s")

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        return "target", "source", "table", "table", self.sizes(calls)["passes"] - 1

    def tabulate(self, tile: Ints, moves: Ints, element_bytes: int) -> tuple[Calls, Array]:
        calls = super().tabulate(tile, moves, element_bytes)[0]
        tables = jobs.make_tables(np.searchsorted(calls["tile"], tile), moves, element_bytes)
        records = self.records(calls)
        records["table_rows"], records["passes"], records["table_cycles"] = tables[1:]
        return calls, tables.table

    def price(self, size: Ints, **sizes: Ints) -> Ints:
        """Without `table_cycles`, it is an estimate for the published rows, which may be `aligned` runs."""
        calling = call_cycles(4, 0) + 2
        if "table_cycles" in sizes:
            return calling + sizes["table_cycles"]
        element = sizes["element_bytes"]
        kind = (
            jobs.LONGS
            if sizes.get("aligned")
            else np.choose(element // 2, [jobs.BYTES, jobs.HALVES, jobs.WORDS])
        )
        storing = ceil_div(size * element, STORE_BYTES[kind]) * jobs.STORE_SLOTS[kind]
        starting = WORKERS * (jobs.PASS_SLOTS + jobs.JOB_SLOTS[kind])
        return np.asarray(calling + starting + storing + TYPICAL_ROW_SLOTS * sizes["table_rows"])

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        if not len(calls):  # every tile received its echoes instead
            return []
        x = self._checked_jobs(calls, image)
        moves = [x.source, x.step, x.target, LOADS[x.kind], x.stores, x.source_stride, x.target_stride]
        return self.accesses_of(calls, x.call, np.column_stack(moves), LOAD_BYTES[x.kind])

    def _checked_jobs(self, calls: Calls, image: Reader) -> jobs.Lines:
        """The jobs in the calls' tables, which must be just what encoding those jobs gives."""
        sizes, (call, table) = self.sizes(calls), self.read_tables(calls, image)
        is_job = ranks(sizes["table_rows"]) >= sizes["passes"][call]
        lengths = (np.diff(table[~is_job]) // TABLE_ROW_BYTES).reshape(-1)
        has_jobs = (sizes["table_rows"] > sizes["passes"]).all() and np.isin(
            table[is_job, 0], jobs.KINDS
        ).all()
        if has_jobs and (lengths >= 0).all() and lengths.sum() == is_job.sum():
            found = jobs.decode(call[is_job], table[is_job])
            expected = jobs.encode(found, np.repeat(np.arange(len(lengths)) % WORKERS, lengths))
            stored = table, sizes["table_rows"], sizes["passes"], sizes["table_cycles"]
            if all(map(np.array_equal, stored, expected)):
                return found
        raise CheckError(f"an {self.name} call's table is malformed, or is not the one that it is priced for")

    def run(self, memory: Bytes, calls: Calls) -> int:
        _run_jobs(memory, self.records(calls))
        return 0


@jit
def _run_jobs(memory: Bytes, calls: Calls) -> None:
    for call in calls:
        tile = memory[call.tile]
        table = tile[call.address[1] : call.address[1] + call.table_rows * TABLE_ROW_BYTES].view(np.int32)
        for job in table.reshape(call.table_rows, TABLE_COLUMNS)[call.passes :]:
            kind, source, target, count, source_step, target_step, extra = job
            width, loads = LOAD_BYTES[kind], LOADS[kind]
            start, at = call.address[0] + source, call.address[2] + target
            while kind >= ONE_HALF and not extra & 1:  # A merge begins where its mask does.
                at, extra = at + 1, extra >> 8
            for _ in range(count):
                for load in range(loads):
                    for byte in range(width):
                        tile[at + load * width + byte] = tile[start + byte]
                    start += width * (extra if load < loads - 1 else source_step)
                at += target_step * STORE_BYTES[kind]


KERNELS = [AssembledRearrange()]
