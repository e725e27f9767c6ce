"""Version 2 of the program file: entry points, state, loops within loops, and the name of a price list.

residents, image                                   shared by all entry points
entries/E/buffers, entries/E/{inputs,outputs}/I
entries/E/supersteps/N/{calls,strides}/I           for each batch
entries/E/supersteps/N/{exchange,rows}/NAME        if it has an exchange
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import msgspec
import numpy as np

from tilewright.arrays import Array
from tilewright.kernels import CALL, Kernel, kernel_named
from tilewright.kernels.user import Definition, UserKernel
from tilewright.program.file.archive import FORMAT, Archive, Header, PortOutline, check_output_types
from tilewright.program.phase import PHASE_ARRAYS, Phase
from tilewright.program.program import BUFFER, Batch, EntryPoint, Executable, Port, Superstep, user_kernels
from tilewright.program.provenance import Provenance
from tilewright.program.regions import Loop, Region, leaves
from tilewright.target import Target


class _Superstep(msgspec.Struct, tag="superstep"):
    batches: list[tuple[str, int]]  # the kernel and the label
    exchange: bool


class _Loop(msgspec.Struct, tag="loop"):
    count: int
    body: "list[_Superstep | _Loop]"


class _Entry(msgspec.Struct):
    name: str
    provenance: Provenance
    inputs: list[PortOutline]
    outputs: list[PortOutline]
    body: list[_Superstep | _Loop]


class _Manifest(Header):
    price_list: str
    target: Target
    entries: list[_Entry]
    labels: tuple[tuple[str, str], ...]
    kernels: tuple[Definition, ...] = ()  # the user's own, as machine code


def contents(program: Executable, provenances: Sequence[Provenance]) -> tuple[Header, dict[str, Array]]:
    """The manifest and the arrays of a Program."""
    arrays = {"residents": program.residents, "image": program.image}
    entries = []
    for number, (entry, provenance) in enumerate(zip(program.entries, provenances, strict=True)):
        arrays |= {f"entries/{number}/{name}": array for name, array in _arrays(entry)}
        ports = _port_outlines(entry.inputs), _port_outlines(entry.outputs)
        entries.append(_Entry(entry.name, provenance, *ports, _outline(entry.body)))
    kernels = tuple(kernel.definition for kernel in user_kernels(program))
    return _Manifest(FORMAT, 2, program.price_list, program.target, entries, program.labels, kernels), arrays


def _arrays(entry: EntryPoint) -> Iterator[tuple[str, Array]]:
    yield "buffers", entry.buffers
    for side, ports in (("inputs", entry.inputs), ("outputs", entry.outputs)):
        yield from ((f"{side}/{i}", port.runs) for i, port in enumerate(ports))
    for number, step in enumerate(leaves(entry.body)):
        folder = f"supersteps/{number}"
        for i, batch in enumerate(step.batches):
            yield f"{folder}/calls/{i}", batch.calls
            yield f"{folder}/strides/{i}", batch.strides
        if step.exchange and step.rows:
            yield from ((f"{folder}/exchange/{name}", x) for name, x in step.exchange.arrays.items())
            yield from ((f"{folder}/rows/{name}", x) for name, x in step.rows._asdict().items())


def _port_outlines(ports: Sequence[Port]) -> list[PortOutline]:
    return [PortOutline(port.name, port.shape, str(port.dtype)) for port in ports]


def _outline(region: Region[Superstep]) -> list[_Superstep | _Loop]:
    return [
        _Loop(item.count, _outline(item.body))
        if isinstance(item, Loop)
        else _Superstep([(batch.kernel.name, batch.label) for batch in item.batches], bool(item.exchange))
        for item in region
    ]


def read(archive: Archive) -> tuple[Executable, list[Provenance]]:
    manifest = archive.manifest(_Manifest)
    own = {kernel.name: kernel for kernel in map(UserKernel, manifest.kernels)}
    entries = tuple(_entry(archive, f"entries/{i}", x, own) for i, x in enumerate(manifest.entries))
    if not entries:
        raise ValueError("it has no entry point")
    residents, image = archive.array("residents", BUFFER), archive.array("image", np.uint8)
    program = Executable(manifest.target, entries, residents, image, manifest.labels, manifest.price_list)
    return program, [entry.provenance for entry in manifest.entries]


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
    if not outline.exchange:
        return Superstep(tuple(batches))
    arrays = [
        archive.array(f"{folder}/exchange/{name}", np.int32, axes=2 if name == "src_stride" else 1)
        for name in PHASE_ARRAYS
    ]
    return Superstep(tuple(batches), Phase(*arrays), archive.rows(f"{folder}/rows"))
