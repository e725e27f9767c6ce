"""Version 1 of the program file, which is only read, and upgraded as it is. What it accepts never changes.

Such a program has one entry point and no state. It is a flat list of *sections*, each of which runs `count`
times, and every section has a program point at its opening and another at its close.
"""

from typing import Any

import msgspec
import numpy as np

from tilewright.arrays import Array
from tilewright.diagram.dot import from_version1
from tilewright.kernels import CALL, kernel_named
from tilewright.kernels.scaled import ScaledFromMemory
from tilewright.program.file.archive import Archive, Header, PortOutline, check_output_types
from tilewright.program.phase import Phase
from tilewright.program.program import BUFFER, Batch, EntryPoint, Executable, Role, Superstep
from tilewright.program.provenance import Estimates, Provenance
from tilewright.program.regions import Loop
from tilewright.target import Target

PRICE_LIST = "version 1"

_CALL = np.dtype(
    [(name, np.int32) for name in ("tile", "rows", "inner", "columns", "size", "partials")]
    + [("scalar", np.float32), ("steps", np.int32, 2)]
    + [("address", np.int32, 6), ("stride", np.int32, 6), ("cycles", np.int32)]
)
_BUFFER = np.dtype(
    [(name, np.int32) for name in ("tile", "address", "size", "birth", "death", "role", "label")]
    + [("image", np.int64)]
)
_PHASE = ("src_tile", "src_addr", "src_stride", "words", "start", "label", "transfer", "dst_tile", "dst_addr")
_SCALE_SLOT = 5
"""Where a call that loads its scale has that word's address."""


class _Estimates(msgspec.Struct):
    operations: dict[str, tuple[int, int]]
    phases: dict[int, tuple[str, int, int, int]]


class _Provenance(msgspec.Struct):
    model: str
    precision: str
    output_types: tuple[str, ...]
    classes: tuple[str, ...]
    notes: tuple[str, ...]
    fp8_share: float
    estimated_cycles: int
    estimates: _Estimates
    plan: str
    drawing: str  # as DOT
    fp8: tuple[dict[str, Any], ...] = ()


class _Superstep(msgspec.Struct):
    batches: list[tuple[str, int]]
    exchange: bool


class _Section(msgspec.Struct):
    count: int
    supersteps: list[_Superstep]


class _Manifest(Header):
    provenance: _Provenance
    target: Target
    inputs: list[PortOutline]
    outputs: list[PortOutline]
    sections: list[_Section]
    labels: tuple[tuple[str, str], ...]


def read(archive: Archive) -> tuple[Executable, list[Provenance]]:
    manifest = archive.manifest(_Manifest)
    check_output_types(manifest.provenance.output_types, manifest.outputs)
    body: list[Superstep | Loop[Superstep]] = []
    kept_points: list[bool] = []
    number = 0
    for position, section in enumerate(manifest.sections):
        # Loops were always every other section, even those that ran once.
        is_loop = section.count != 1 or position % 2 == 1
        steps = []
        for outline in section.supersteps:
            steps.append(_superstep(archive, f"supersteps/{number}", outline, levels=int(is_loop)))
            number += 1
        body += [Loop(section.count, tuple(steps))] if is_loop else steps
        kept_points += [is_loop, *[True] * sum(step.event_count for step in steps), is_loop]

    buffers = _buffers(archive.array("buffers", _BUFFER), kept_points)
    resident = buffers["role"] == Role.CONSTANT
    inputs, outputs = archive.ports("inputs", manifest.inputs), archive.ports("outputs", manifest.outputs)
    entry = EntryPoint("main", tuple(body), buffers[~resident], inputs, outputs)
    image = archive.array("image", np.uint8)
    program = Executable(manifest.target, (entry,), buffers[resident], image, manifest.labels, PRICE_LIST)
    return program, [_provenance(manifest.provenance)]


def _superstep(archive: Archive, folder: str, outline: _Superstep, levels: int) -> Superstep:
    batches = tuple(
        _batch(name, archive.array(f"{folder}/calls/{i}", _CALL), label, levels)
        for i, (name, label) in enumerate(outline.batches)
    )
    if not outline.exchange:
        return Superstep(batches)
    arrays = {name: archive.array(f"{folder}/exchange/{name}", np.int32) for name in _PHASE}
    arrays["src_stride"] = arrays["src_stride"][:, None][:, :levels]
    return Superstep(batches, Phase(**arrays), archive.rows(f"{folder}/rows"))


def _batch(name: str, old: Array, label: int, levels: int) -> Batch:
    kernel, calls = kernel_named(name), np.zeros(len(old), CALL)
    for column in ("tile", "rows", "inner", "columns", "size", "partials", "scalar", "cycles"):
        calls[column] = old[column]
    calls["spare0"], calls["spare1"] = old["steps"].T
    slots = list(range(len(kernel.operands)))
    if isinstance(kernel, ScaledFromMemory):
        slots[kernel.scale_slot] = _SCALE_SLOT
    calls["address"][:, : len(slots)] = old["address"][:, slots]
    calls["stride_bits"][:, : len(slots)] = old["stride"][:, slots]
    return Batch(kernel, calls, old["stride"][:, slots, None][:, :, :levels], label)


def _buffers(old: Array, kept_points: list[bool]) -> Array:
    """A section that is no loop has lost its two points, unless they are the program's first or last."""
    kept = np.array(kept_points, bool)
    if (
        not len(kept)
        or ((old["birth"] < 0) | (old["birth"] > old["death"]) | (old["death"] >= len(kept))).any()
    ):
        raise ValueError("a buffer's lifetime is out of range")
    kept[[0, -1]] = True
    buffers = old.view(BUFFER).copy()
    buffers["first"] = (kept.cumsum() - kept)[old["birth"]]
    buffers["last"] = (kept.cumsum() - 1)[old["death"]]
    return buffers


def _provenance(old: _Provenance) -> Provenance:
    estimates = Estimates(old.estimates.operations, old.estimates.phases)
    fields: dict[str, Any] = msgspec.structs.asdict(old)
    fields.update(estimates=estimates, drawing=from_version1(old.drawing))
    return Provenance(**fields)
