"""`.twp` files: a zip of `manifest.json` and NumPy arrays, with no pickle and no code.

The manifest says the format's version, and holds everything that is not an array. The zip's comment,
which ends the file, is the SHA-256 of all that comes before it. Reading checks only that and the file's
form: whether the Program is legal is for the checker to say.
A change to any of this needs a new version, and a migration from the old one here.
"""

import hashlib
import os
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.files import replacing
from tilewright.kernels import CALL, kernel_named
from tilewright.kernels.scaled import ScaledFromMemory
from tilewright.numerics import VALUE_TYPES, DType
from tilewright.program.phase import PHASE_ARRAYS, Phase, Rows
from tilewright.program.program import BUFFER, RUN, Batch, Executable, Port, Section, Superstep
from tilewright.target import Target

FORMAT, VERSION = "tilewright-program", 2
MANIFEST, MOST_MANIFEST_BYTES = "manifest.json", 2**28
SEAL = 64
"""Hexadecimal digits."""
OUTPUT_TYPES = {np.dtype(letter).name for letter in "efd?" + np.typecodes["AllInteger"]}


class Estimates(msgspec.Struct, frozen=True):
    """What the planner expected."""

    operations: dict[str, tuple[int, int]]  # cycles in all, and in exchanges with their barriers
    phases: dict[int, tuple[str, int, int, int]]  # the operation, a tile's most bytes and fragments, cycles


class Provenance(msgspec.Struct, frozen=True):
    """What a Program keeps of the model and the Plan that it came from."""

    model: str
    precision: str
    output_types: tuple[str, ...]  # as the model has them, whatever the chip computes in
    classes: tuple[str, ...]
    notes: tuple[str, ...]
    fp8_share: float
    estimated_cycles: int
    estimates: Estimates
    plan: str  # its choices, as TOML
    drawing: str  # its tensors and steps, as DOT
    fp8: tuple[dict[str, Any], ...] = ()  # what calibration found for each product
    multi_label: bool = False  # whether a sigmoid, and not a softmax, gives the classes' probabilities


class _Header(msgspec.Struct):
    format: str
    version: int


class _Port(msgspec.Struct):
    name: str
    shape: tuple[int, ...]
    dtype: str


class _Superstep(msgspec.Struct):
    batches: list[tuple[str, int]]  # the kernel and the label
    exchange: bool


class _Section(msgspec.Struct):
    count: int
    supersteps: list[_Superstep]


class _Manifest(_Header):
    provenance: Provenance
    target: Target
    inputs: list[_Port]
    outputs: list[_Port]
    sections: list[_Section]
    labels: tuple[tuple[str, str], ...]
    price_list: str = "1"


def save(program: Executable, provenance: Provenance, path: Path) -> None:
    arrays = {"buffers": program.buffers, "image": program.image}
    for side, ports in (("inputs", program.inputs), ("outputs", program.outputs)):
        arrays |= {f"{side}/{i}": port.runs for i, port in enumerate(ports)}
    for number, (_, step) in enumerate(program.supersteps()):
        arrays |= {f"supersteps/{number}/calls/{i}": batch.calls for i, batch in enumerate(step.batches)}
        if step.exchange and step.rows:
            arrays |= {f"supersteps/{number}/exchange/{name}": x for name, x in step.exchange.arrays.items()}
            arrays |= {f"supersteps/{number}/rows/{name}": x for name, x in step.rows._asdict().items()}

    def outline(step: Superstep) -> _Superstep:
        return _Superstep([(batch.kernel.name, batch.label) for batch in step.batches], bool(step.exchange))

    inputs, outputs = (
        [_Port(x.name, x.shape, str(x.dtype)) for x in side] for side in (program.inputs, program.outputs)
    )
    sections = [_Section(x.count, [outline(step) for step in x.supersteps]) for x in program.sections]
    manifest = _Manifest(
        FORMAT,
        VERSION,
        provenance,
        program.target,
        inputs,
        outputs,
        sections,
        program.labels,
        program.price_list,
    )
    with replacing(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(SEAL)
            archive.writestr(zipfile.ZipInfo(MANIFEST), msgspec.json.encode(manifest))
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
        file.write(digest(file))


def digest(file: BinaryIO) -> bytes:
    """Of all but the seal, at which the file is left."""
    hashed, left = hashlib.sha256(), max(file.seek(0, os.SEEK_END) - SEAL, 0)
    file.seek(0)
    while chunk := file.read(min(left, 2**22)):
        hashed.update(chunk)
        left -= len(chunk)
    return hashed.hexdigest().encode()


def looks_saved(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(200)
    except (OSError, ValueError):
        return False
    return start.startswith(b"PK") and FORMAT.encode() in start


def load(path: Path) -> tuple[Executable, Provenance]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            with archive.open(MANIFEST) as member:
                text = member.read(MOST_MANIFEST_BYTES)
            header = msgspec.json.decode(text, type=_Header)
            if header.format != FORMAT or header.version < 1:
                raise ValueError("its manifest is for something else")
            if header.version <= VERSION:
                if digest(file) != file.read():
                    raise ValueError("it has been altered, since its checksum does not match")
                if sum(member.file_size for member in archive.infolist()) > file.tell():
                    raise ValueError("its members are compressed")
                manifest = msgspec.json.decode(text, type=_Manifest)
                return _assemble(archive, manifest), manifest.provenance
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        msgspec.DecodeError,
        KeyError,
        ValueError,
        EOFError,
        RuntimeError,
        TokenError,
    ) as error:
        cause = error.args[0] if error.args else type(error).__name__
        raise InputError(
            f"{path} is not a Tilewright program, or is truncated or damaged: {cause}"
        ) from error
    raise InputError(
        f"{path} has format version {header.version}, and this Tilewright reads up to {VERSION}: upgrade it"
    )


def _assemble(archive: zipfile.ZipFile, manifest: _Manifest) -> Executable:
    def array(name: str, dtype: DTypeLike) -> Array:
        with archive.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            shape, _, stored = np.lib.format.read_array_header_1_0(member)
            data = member.read()  # to the end, which is when the checksum is compared
        if manifest.version == 1 and dtype == CALL and stored.itemsize == CALL.itemsize:
            stored = CALL  # whose two spare columns were one
        if stored != dtype or shape != (len(data) // stored.itemsize,):
            raise ValueError(f"{name} has the wrong type or size")
        return np.frombuffer(bytearray(data), stored)

    def ports(side: str, listed: list[_Port]) -> tuple[Port, ...]:
        if any(port.dtype not in map(str, VALUE_TYPES) or min(port.shape, default=0) < 0 for port in listed):
            raise ValueError(f"one of its {side} has an impossible type or shape")
        return tuple(
            Port(x.name, x.shape, DType[x.dtype.upper()], array(f"{side}/{i}", RUN))
            for i, x in enumerate(listed)
        )

    def superstep(folder: str, outline: _Superstep) -> Superstep:
        calls = enumerate(outline.batches)
        batches = tuple(
            Batch(kernel_named(kernel), array(f"{folder}/calls/{i}", CALL), label)
            for i, (kernel, label) in calls
        )
        for batch in batches:
            if manifest.version == 1 and isinstance(batch.kernel, ScaledFromMemory):  # its scale came last
                for name in ("address", "stride"):
                    batch.calls[name][:, batch.kernel.scale_slot] = batch.calls[name][:, -1]
        if not outline.exchange:
            return Superstep(batches)
        phase = Phase(*(array(f"{folder}/exchange/{name}", np.int32) for name in PHASE_ARRAYS))
        code = [
            array(f"{folder}/rows/{name}", np.uint32 if name == "words" else np.int32)
            for name in Rows._fields
        ]
        return Superstep(batches, phase, Rows(*code))

    types = manifest.provenance.output_types
    if len(types) != len(manifest.outputs) or not OUTPUT_TYPES.issuperset(types):
        raise ValueError("its outputs' types are impossible")
    sections, first = [], 0
    for section in manifest.sections:
        steps = tuple(
            superstep(f"supersteps/{n}", outline) for n, outline in enumerate(section.supersteps, first)
        )
        sections.append(Section(steps, section.count))
        first += len(steps)
    inputs, outputs = ports("inputs", manifest.inputs), ports("outputs", manifest.outputs)
    buffers, image = array("buffers", BUFFER), array("image", np.uint8)
    return Executable(
        manifest.target,
        tuple(sections),
        buffers,
        image,
        inputs,
        outputs,
        manifest.labels,
        manifest.price_list,
    )
