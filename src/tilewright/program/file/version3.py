"""Version 3 of the program file: transfers with the outside, and several chips.

programs/P/...                                  a chip's tables (`tables.py`), once for chips that are alike
images/N                                        each chip's image
links/E/P/{messages,transfers}                  each distinct link phase of each entry point
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from tilewright.arrays import Array
from tilewright.program.file import tables
from tilewright.program.file.archive import FORMAT, Archive, Header, check_output_types
from tilewright.program.provenance import Provenance
from tilewright.program.system import MESSAGE, TRANSFER, LinkPhase, System, SystemEntry
from tilewright.program.wiring import Place
from tilewright.target.system import MOST_CHIPS


class SavedSystem(NamedTuple):
    system: System
    provenances: Sequence[Provenance]  # of each entry point, as a whole
    chip_provenances: Sequence[Sequence[Provenance]]  # of each chip's own entry points


class _Entry(msgspec.Struct):
    name: str
    provenance: Provenance
    phases: int  # how many
    meetings: tuple[int, ...]
    orders: tuple[tuple[int, ...], ...]
    inputs: tuple[tuple[str, tuple[Place, ...]], ...]
    outputs: tuple[tuple[str, Place], ...]


class _Manifest(Header):
    programs: list[tables.Outline]
    chips: list[int]  # which of the programs each runs
    entries: list[_Entry]  # none, if the file has one chip by itself


def contents(chips: Sequence[tables.Saved], whole: SavedSystem | None) -> tuple[object, dict[str, Array]]:
    """The manifest and the arrays of one chip, or of those of a System."""
    manifest = _Manifest(FORMAT, 3, [], [], [])
    arrays: dict[str, Array] = {}
    numbers: dict[bytes, int] = {}
    digests: dict[tuple[int, int, bytes], bytes] = {}  # so that tables that chips share are hashed once
    for chip, (program, provenances) in enumerate(chips):
        outline, own = tables.contents(program, provenances)
        key = id(program.entries), id(program.residents), msgspec.json.encode(outline)
        if key not in digests:
            digests[key] = _digest(key[-1], own)
        if (digest := digests[key]) not in numbers:
            numbers[digest] = len(manifest.programs)
            manifest.programs.append(outline)
            arrays |= {f"programs/{numbers[digest]}/{name}": array for name, array in own.items()}
        manifest.chips.append(numbers[digest])
        arrays[f"images/{chip}"] = program.image
    if whole:
        for number, (x, provenance) in enumerate(zip(whole.system.entries, whole.provenances, strict=True)):
            stored = _Entry(x.name, provenance, len(x.phases), x.meetings, x.orders, x.inputs, x.outputs)
            manifest.entries.append(stored)
            for i, phase in enumerate(x.phases):
                arrays[f"links/{number}/{i}/messages"] = phase.messages
                arrays[f"links/{number}/{i}/transfers"] = phase.transfers
    return manifest, arrays


def _digest(outline: bytes, arrays: dict[str, Array]) -> bytes:
    hashed = hashlib.sha256(outline + msgspec.json.encode([x.shape for x in arrays.values()]))
    for array in arrays.values():
        hashed.update(array.tobytes())
    return hashed.digest()


def read(archive: Archive) -> tables.Saved | SavedSystem:
    manifest = archive.manifest(_Manifest)
    most = MOST_CHIPS if manifest.entries else 1
    if not 1 <= len(manifest.chips) <= most or set(manifest.chips) != set(range(len(manifest.programs))):
        raise ValueError("its list of chips is impossible")
    no_image = np.zeros(0, np.uint8)
    programs = [tables.read(archive, f"programs/{i}/", x, no_image) for i, x in enumerate(manifest.programs)]
    chips = tuple(
        replace(programs[number][0], image=archive.array(f"images/{chip}", np.uint8))
        for chip, number in enumerate(manifest.chips)
    )
    provenances = [programs[number][1] for number in manifest.chips]
    if not manifest.entries:
        return chips[0], provenances[0]
    entries = tuple(_entry(archive, f"links/{i}", x) for i, x in enumerate(manifest.entries))
    return SavedSystem(System(chips, entries), [x.provenance for x in manifest.entries], provenances)


def _entry(archive: Archive, folder: str, stored: _Entry) -> SystemEntry:
    check_output_types(stored.provenance.output_types, stored.outputs)
    phases = tuple(
        LinkPhase(
            archive.array(f"{folder}/{i}/messages", MESSAGE),
            archive.array(f"{folder}/{i}/transfers", TRANSFER),
        )
        for i in range(stored.phases)
    )
    return SystemEntry(stored.name, phases, stored.meetings, stored.orders, stored.inputs, stored.outputs)
