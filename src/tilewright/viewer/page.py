"""Putting the page together. Users' text enters only as JSON, and the scripts show it only as text.

Each part of each profile is compressed by itself, as a *blob*, and equal blobs are stored once. So chips that
are alike share their data, and the browser unpacks only the profiles that it shows.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from html import escape
from importlib import resources
from pathlib import Path
from string import Template

import msgspec
import numpy as np

from tilewright.arrays import Array
from tilewright.files import replacing
from tilewright.target import fabric
from tilewright.viewer.profiles import Profile

ASSETS = resources.files(__package__) / "assets"


def write_page(profiles: Sequence[Profile], path: Path) -> None:
    """Write the page. The modules stay modules: an import map gives each its source as a `data:` address."""
    modules = {
        file.name.removesuffix(".js"): "data:text/javascript;base64,"
        + _base64(file.read_bytes() + f"//# sourceURL={file.name}".encode())
        for file in sorted(ASSETS.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".js")
    }
    page = Template((ASSETS / "page.html").read_text("utf-8")).substitute(
        title=escape(", ".join(dict.fromkeys(profile.file for profile in profiles))),
        style=(ASSETS / "style.css").read_text("utf-8"),
        modules=json.dumps({"imports": modules}),
        data=json.dumps(_data(profiles)).replace("<", "\\u003c"),  # so that it cannot end its element
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _data(profiles: Sequence[Profile]) -> dict[str, object]:
    """The list of profiles, whose parts are numbers in the list of blobs."""
    blobs: dict[str, int] = {}
    numbers: dict[int, int] = {}  # by the identity of a part, so that a shared one is compressed once

    def number_of(part: object) -> int:
        if id(part) not in numbers:
            numbers[id(part)] = blobs.setdefault(_blob(part), len(blobs))
        return numbers[id(part)]

    listed = [
        profile._asdict() | {"parts": {name: number_of(x) for name, x in profile.parts.items() if x}}
        for profile in profiles
    ]
    return {"profiles": listed, "blobs": list(blobs), "physicalIds": fabric.physical_ids().tolist()}


def _blob(part: object) -> str:
    """A line of JSON, and then the arrays that it refers to. NaN and infinity, which JSON lacks, become null.

    Arrays of 32-bit integers are most of the data. Each is stored as all its lowest bytes, then all the next,
    and so on, which compresses better.
    """
    arrays = bytearray()

    def encoded(value: Array | msgspec.Struct) -> object:
        if not isinstance(value, np.ndarray):
            return msgspec.to_builtins(value)
        start = len(arrays)
        arrays.extend(value.astype("<i4").view(np.uint8).reshape(-1, 4).T.tobytes())
        return {"$int32": [start, value.size]}

    plain = json.loads(json.dumps(part, default=encoded), parse_constant=lambda _: None)
    return _base64(zlib.compress(json.dumps(plain, separators=(",", ":")).encode() + b"\n" + arrays))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
