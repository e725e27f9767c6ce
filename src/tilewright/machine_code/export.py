"""Writing each tile's image, a listing of its code, and a manifest that says where everything goes."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly import disassemble
from tilewright.assembly.disassembler import describe
from tilewright.errors import InputError
from tilewright.files import replacing
from tilewright.machine_code.images import Images, build_images
from tilewright.machine_code.words import NONE
from tilewright.program import Executable, Port, Role
from tilewright.progress import track

VERSION = 1
MANIFEST, KERNELS, LISTING = "manifest.json", "kernels.bin", "listing.s"

WARNING = (
    "This code was assembled and emulated. It has not run on a card, and there is no loader. "
    "The words under `relocations` hold stand-ins, which must first be replaced."
)


def export_images(program: Executable, folder: Path) -> None:
    """The manifest is removed first and written last, so a folder that has one is whole."""
    images = build_images(program)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in files_replaced(folder):
            path.unlink(missing_ok=True)
        (folder / KERNELS).write_bytes(images.kernels.words().tobytes())
        residents = program.residents[np.lexsort((program.residents["address"], program.residents["tile"]))]
        shares = np.split(residents, np.searchsorted(residents["tile"], np.arange(1, program.target.tiles)))
        tiles = [
            _write_tile(program, images, tile, shares[tile], folder)
            for tile in track("Exporting", range(program.target.tiles))
        ]
    except OSError as error:
        raise InputError(f"cannot write into {folder}: {error.strerror}") from error
    with replacing(folder / LISTING) as file:
        file.writelines(text.encode() for text in _listing(program, images))
    with replacing(folder / MANIFEST) as file:
        file.write(json.dumps(_manifest(program, images, tiles)).encode())


def files_replaced(folder: Path) -> list[Path]:
    """The files that an export into this folder would write over or remove."""
    tiles = [path for path in folder.iterdir() if re.fullmatch(r"tile-\d{4,}\.bin", path.name)]
    return [folder / MANIFEST, folder / KERNELS, folder / LISTING, *tiles]


def _write_tile(
    program: Executable, images: Images, tile: int, residents: Array, folder: Path
) -> dict[str, Any]:
    """Write a tile's segments end to end, and return its entry in the manifest."""
    pieces = [(kind, int(x.start[tile]), x.of(tile)["word"].tobytes()) for kind, x in images.sections.items()]
    for address, size, role, start in residents[["address", "size", "role", "image"]].tolist():
        pieces.append((Role(role).name.lower(), address, program.image[start : start + size].tobytes()))
    segments: list[dict[str, Any]] = []
    offset = 0
    for kind, address, content in pieces:
        if content:
            segments.append({"kind": kind, "address": address, "offset": offset, "bytes": len(content)})
        offset += len(content)
    name = f"tile-{tile:04}.bin"
    (folder / name).write_bytes(b"".join(content for _, _, content in pieces))
    starts = {entry: int(addresses[tile]) for entry, addresses in images.entries.items()}
    return {"tile": tile, "file": name, "entries": starts, "segments": segments}


def _manifest(program: Executable, images: Images, tiles: list[dict[str, Any]]) -> dict[str, Any]:
    kernels = images.kernels
    return {
        "version": VERSION,
        "target": program.target.name,
        "warning": WARNING,
        "listing": LISTING,
        "kernels": {
            "file": KERNELS,
            "address": kernels.start,
            "bytes": kernels.end - kernels.start,
            "symbols": {kernel.name: kernels.entry(kernel) for kernel in kernels.codes},
        },
        "relocations": [
            {"file": KERNELS, "offset": relocation.address - kernels.start, **relocation._asdict()}
            for relocation in kernels.relocations()
        ],
        "entries": {
            entry.name: {"inputs": [*map(_port, entry.inputs)], "outputs": [*map(_port, entry.outputs)]}
            for entry in program.entries
        },
        "tiles": tiles,
    }


def _port(port: Port) -> dict[str, Any]:
    runs = {column: port.runs[column].tolist() for column in port.runs.dtype.names or ()}
    return {"name": port.name, "shape": list(port.shape), "dtype": str(port.dtype), "runs": runs}


def _listing(program: Executable, images: Images) -> Iterator[str]:
    """The kernels, and then each tile's supervisor code, whose calls name their operations."""
    yield f"// {WARNING}\n"
    for kernel, code in images.kernels.codes.items():
        yield f"\n// {kernel.name}, on every tile\n{disassemble(code, listing=True)}"
    names = {images.kernels.entry(kernel): kernel.name for kernel in images.kernels.codes}
    operations = {NONE: ""} | {
        label: f"  {json.dumps(name)}" for label, (name, _) in enumerate(program.labels)
    }

    @lru_cache(maxsize=1 << 16)
    def text_of(word: int) -> str:
        return describe([word], 0, names)[0]

    for tile in track("Listing", range(program.target.tiles)):
        starts = {int(addresses[tile]): name for name, addresses in images.entries.items()}
        lines = []
        for _, address, word, note in images.supervisor.of(tile).tolist():
            if address in starts:
                lines.append(f"\n// tile {tile}, entry point {json.dumps(starts[address])}\n")
            text = text_of(word)
            operation = operations[note] if text.startswith("call") else ""
            lines.append(f"    {text:<36} // {address:05x}: {word:08x}{operation}\n")
        yield "".join(lines)
