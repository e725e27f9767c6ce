"""One chip's tables, as versions 2 and 3 of the program file hold them. Its image is stored apart.

residents                                          shared by all entry points
entries/E/buffers, entries/E/{inputs,outputs}/I
entries/E/supersteps/N/{calls,strides}/I           for each batch
entries/E/supersteps/N/{exchange,rows}/NAME        if it has an exchange
entries/E/supersteps/N/off_chip/NAME               if it has a transfer with the outside
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import msgspec
import numpy as np

from tilewright.arrays import Array, Bytes
from tilewright.kernels import CALL, Kernel, kernel_named
from tilewright.kernels.user import Definition, UserKernel
from tilewright.program.file.archive import Archive, PortOutline, check_output_types
from tilewright.program.host_reads import HostRead, HostTable
from tilewright.program.off_chip import PIECE, OffChip, Peer
from tilewright.program.phase import PHASE_ARRAYS, Phase
from tilewright.program.program import BUFFER, Batch, EntryPoint, Executable, Port, Superstep, user_kernels
from tilewright.program.provenance import Provenance
from tilewright.program.regions import Loop, Region
from tilewright.target import Target

Saved = tuple[Executable, Sequence[Provenance]]
"""A Program, and the provenance of each of its entry points."""

_OFF_CHIP_ARRAYS = {"sent": PIECE, "received": PIECE, "code_bytes": np.dtype(np.int32)}


class _Superstep(msgspec.Struct, tag="superstep", omit_defaults=True):
    batches: list[tuple[str, int]]  # the kernel and the label
    exchange: bool
    off_chip: tuple[Peer, int] | None = None  # the peer and the label
    host_table: HostTable | None = None


class _Loop(msgspec.Struct, tag="loop"):
    count: int
    body: "list[_Superstep | _Loop]"


class _Entry(msgspec.Struct):
    name: str
    provenance: Provenance
    inputs: list[PortOutline]
    outputs: list[PortOutline]
    body: list[_Superstep | _Loop]


class Outline(msgspec.Struct):
    """All that is not an array."""

    price_list: str
    target: Target
    entries: list[_Entry]
    labels: tuple[tuple[str, str], ...]
    kernels: tuple[Definition, ...] = ()  # the user's own, as machine code


def contents(program: Executable, provenances: Sequence[Provenance]) -> tuple[Outline, dict[str, Array]]:
    """The outline and the arrays of a Program, but for its image."""
    arrays = {"residents": program.residents}
    entries = []
    for number, (entry, provenance) in enumerate(zip(program.entries, provenances, strict=True)):
        arrays |= {f"entries/{number}/{name}": array for name, array in _arrays(entry)}
        ports = _port_outlines(entry.inputs), _port_outlines(entry.outputs)
        entries.append(_Entry(entry.name, provenance, *ports, _outline(entry.body)))
    kernels = tuple(kernel.definition for kernel in user_kernels(program))
    return Outline(program.price_list, program.target, entries, program.labels, kernels), arrays


def _arrays(entry: EntryPoint) -> Iterator[tuple[str, Array]]:
    yield "buffers", entry.buffers
    for side, ports in (("inputs", entry.inputs), ("outputs", entry.outputs)):
        yield from ((f"{side}/{i}", port.runs) for i, port in enumerate(ports))
    for number, step in enumerate(entry.supersteps):
        folder = f"supersteps/{number}"
        for i, batch in enumerate(step.batches):
            yield f"{folder}/calls/{i}", batch.calls
            yield f"{folder}/strides/{i}", batch.strides
        if step.exchange and step.rows:
            yield from ((f"{folder}/exchange/{name}", x) for name, x in step.exchange.arrays.items())
            yield from ((f"{folder}/rows/{name}", x) for name, x in step.rows._asdict().items())
        if step.off_chip:
            yield from ((f"{folder}/off_chip/{x}", getattr(step.off_chip, x)) for x in _OFF_CHIP_ARRAYS)
        if step.host_read:
            yield f"{folder}/off_chip/strides", step.host_read.strides


def _port_outlines(ports: Sequence[Port]) -> list[PortOutline]:
    return [PortOutline(port.name, port.shape, str(port.dtype)) for port in ports]


def _outline(region: Region[Superstep]) -> list[_Superstep | _Loop]:
    return [
        _Loop(item.count, _outline(item.body)) if isinstance(item, Loop) else _superstep_outline(item)
        for item in region
    ]


def _superstep_outline(step: Superstep) -> _Superstep:
    off_chip = (step.off_chip.peer, step.off_chip.label) if step.off_chip else None
    batches = [(batch.kernel.name, batch.label) for batch in step.batches]
    return _Superstep(
        batches, bool(step.exchange), off_chip, step.host_read.table if step.host_read else None
    )


def read(archive: Archive, prefix: str, outline: Outline, image: Bytes) -> Saved:
    """The Program whose arrays' names begin with `prefix`."""
    own = {kernel.name: kernel for kernel in map(UserKernel, outline.kernels)}
    entries = tuple(_entry(archive, f"{prefix}entries/{i}", x, own) for i, x in enumerate(outline.entries))
    if not entries:
        raise ValueError("it has no entry point")
    residents = archive.array(f"{prefix}residents", BUFFER)
    program = Executable(outline.target, entries, residents, image, outline.labels, outline.price_list)
    return program, [entry.provenance for entry in outline.entries]


def _entry(archive: Archive, folder: str, outline: _Entry, own: Mapping[str, Kernel]) -> EntryPoint:
    numbers = count()

    def region(items: Sequence[_Superstep | _Loop]) -> Region[Superstep]:
        return tuple(
            Loop(item.count, region(item.body))
            if isinstance(item, _Loop)
            else _superstep(archive, f"{folder}/supersteps/{next(numbers)}", item, own)
            for item in items
        )

    check_output_types(outline.provenance.output_types, outline.outputs)
    return EntryPoint(
        outline.name,
        region(outline.body),
        archive.array(f"{folder}/buffers", BUFFER),
        archive.ports(f"{folder}/inputs", outline.inputs),
        archive.ports(f"{folder}/outputs", outline.outputs),
    )


def _superstep(archive: Archive, folder: str, outline: _Superstep, own: Mapping[str, Kernel]) -> Superstep:
    batches = []
    for i, (name, label) in enumerate(outline.batches):
        calls = archive.array(f"{folder}/calls/{i}", CALL)
        strides = archive.array(f"{folder}/strides/{i}", np.int32, axes=3)
        batches.append(Batch(own.get(name) or kernel_named(name), calls, strides, label))
    if outline.off_chip:
        peer, label = outline.off_chip
        sent, received, code = (
            archive.array(f"{folder}/off_chip/{x}", t) for x, t in _OFF_CHIP_ARRAYS.items()
        )
        if peer is Peer.HOST:
            strides = archive.array(f"{folder}/off_chip/strides", np.int64, axes=2)
            read = HostRead(peer, sent, received, code, label, strides, outline.host_table)
            return Superstep(tuple(batches), off_chip=read)
        return Superstep(tuple(batches), off_chip=OffChip(peer, sent, received, code, label))
    if not outline.exchange:
        return Superstep(tuple(batches))
    arrays = [
        archive.array(f"{folder}/exchange/{name}", np.int32, axes=2 if name == "src_stride" else 1)
        for name in PHASE_ARRAYS
    ]
    return Superstep(tuple(batches), Phase(*arrays), archive.rows(f"{folder}/rows"))
