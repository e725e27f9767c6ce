"""Putting the page together. Users' text enters only as JSON, and the scripts show it only as text."""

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
    """The modules stay modules: an import map gives each its source as a `data:` address."""
    modules = {
        file.name.removesuffix(".js"): "data:text/javascript;base64,"
        + _base64(file.read_bytes() + f"//# sourceURL={file.name}".encode())
        for file in sorted(ASSETS.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".js")
    }
    page = Template((ASSETS / "page.html").read_text("utf-8")).substitute(
        title=escape(", ".join(profile["name"] for profile in profiles)),
        style=(ASSETS / "style.css").read_text("utf-8"),
        modules=json.dumps({"imports": modules}),
        data=_inline({"profiles": profiles, "physicalIds": fabric.physical_ids()}),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _inline(data: object) -> str:
    """JSON that cannot end its script element. NaN and infinity, which JSON lacks, become null."""
    plain = json.loads(json.dumps(data, default=_encoded), parse_constant=lambda _: None)
    return json.dumps(plain, separators=(",", ":")).replace("<", "\\u003c")


def _encoded(value: Array | msgspec.Struct) -> object:
    """Tables with a figure for each tile are most of the data, and deflate to a few percent."""
    if isinstance(value, np.ndarray):
        return {"$int32": _base64(zlib.compress(value.astype("<i4").tobytes()))}
    return msgspec.to_builtins(value)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
