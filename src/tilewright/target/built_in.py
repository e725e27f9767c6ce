"""The files of the built-in targets."""

from functools import cache
from importlib import resources
from typing import Any

from tilewright.files import parse_toml

VERSION = 1
"""Of target files."""
_FOLDER = resources.files(__package__)
BUILT_IN = sorted(
    file.name.removesuffix(".toml") for file in _FOLDER.iterdir() if file.name.endswith(".toml")
)


def read_built_in(name: str) -> dict[str, Any]:
    return parse_toml((_FOLDER / f"{name}.toml").read_text("utf-8"), name, VERSION)


@cache
def built_in_table(name: str, table: str) -> dict[str, Any]:
    """One table of a built-in target, such as `links`, with the fields that it has from the C600."""
    own = read_built_in(name).get(table, {}) if name in BUILT_IN else {}
    return {**read_built_in("c600")[table], **own}
