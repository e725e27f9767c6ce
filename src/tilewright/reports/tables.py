"""The arrays that the simulator executes, as files for other tools."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilewright.errors import InputError
from tilewright.files import replacing
from tilewright.program import Executable
from tilewright.program.phase_file import write_phase
from tilewright.program.system import TRANSFER, System
from tilewright.progress import track

COLUMNS = ("rows", "inner", "columns", "size", "partials", "cycles")
HOST_READS = "host-reads.csv"


def export_tables(program: Executable, folder: Path) -> None:
    """Writes `order.txt`, `calls.csv` and an `exchange-N.npz` for each superstep that has an exchange.

    A program that streams its weights also gets `host-reads.csv`.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    lines, written = [",".join(["superstep", "tile", "kernel", *COLUMNS])], set()
    for number, (_, superstep) in enumerate(track("Exporting", list(program.supersteps()))):
        for batch in superstep.batches:
            labels = batch.kernel.labels(batch.calls, program.target.memory)
            for label, (tile, *sizes) in zip(labels, batch.calls[["tile", *COLUMNS]].tolist(), strict=True):
                lines.append(",".join(map(str, (number, tile, label, *sizes))))
        if superstep.exchange:
            written.add(f"exchange-{number}.npz")
            write_phase(superstep.exchange, superstep.rows, folder / f"exchange-{number}.npz")
    texts: dict[str, Sequence[object]] = {"calls.csv": lines, "order.txt": program.order()}
    if reads := list(_host_reads(program)):
        texts[HOST_READS] = ["superstep,tile,address,size,positions,cycles", *reads]
    else:
        (folder / HOST_READS).unlink(missing_ok=True)
    for name, content in texts.items():
        with replacing(folder / name) as file:
            file.write("".join(f"{line}\n" for line in content).encode())
    for path in _exchanges_in(folder):  # an earlier export's exchange would pass for one of this Program's
        if path.name not in written:
            path.unlink()


def _host_reads(program: Executable) -> Iterator[str]:
    """A line for each tile in each read from the host."""
    for site, superstep in program.supersteps():
        if read := superstep.host_read:
            cycles, pieces = read.fragments.cycles(program.target), read.received[["tile", "address", "size"]]
            for piece, count in zip(pieces.tolist(), read.fragments.counts.tolist(), strict=True):
                yield ",".join(map(str, (site.number, *piece, count if read.table else 0, cycles)))


def export_system_tables(system: System, folder: Path, only_chip: int | None = None) -> None:
    """Writes the tables of each chip that is not idle into `chip-N/`, with its link phases in `links.csv`.

    That has a row for each transfer that the chip sends or receives, in the order of time.
    """
    entry = system.entry
    # An earlier export's tables for a chip that is now idle, or gone, would pass for this program's.
    for earlier in filter(Path.is_dir, folder.glob("chip-[0-9]*")):
        if only_chip is None and earlier.name not in {f"chip-{chip}" for chip in system.active}:
            for path in files_replaced(earlier):
                path.unlink(missing_ok=True)
    for chip, program in system.active.items():
        if only_chip not in (None, chip):
            continue
        export_tables(program, folder / f"chip-{chip}")
        steps = program.entry.supersteps
        numbers = [number for number in program.order() if steps[number].link]
        with replacing(folder / f"chip-{chip}" / "links.csv") as file:
            file.write(",".join(["superstep", "link_phase", *(TRANSFER.names or ())]).encode() + b"\n")
            for number, meeting in zip(numbers, entry.orders[chip], strict=True):
                transfers = entry.phases[entry.meetings[meeting]].transfers
                own = transfers[(transfers["source"] == chip) | (transfers["destination"] == chip)]
                lines = (",".join(map(str, (number, meeting, *row))) for row in own.tolist())
                file.write("".join(f"{line}\n" for line in lines).encode())


def files_replaced(folder: Path) -> list[Path]:
    """The files that an export into this folder would write over or remove."""
    names = ("calls.csv", "order.txt", "links.csv", HOST_READS)
    return [folder / name for name in names] + _exchanges_in(folder)


def _exchanges_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if re.fullmatch(r"exchange-\d+\.npz", path.name)]
