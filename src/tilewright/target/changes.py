"""Every chip but the C600 is a few changes to another: a built-in's file, a user's, or a sweep's point.

version = 1
base = "c600"
tiles = 2944

[prices]
"matmul_*" = 0.5
"""

import difflib
import os
from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from tilewright.errors import InputError
from tilewright.files import parse_toml, read_text
from tilewright.target.chip import MOST_BYTES, MOST_CYCLES, MOST_WIDTH, PRICE_RANGE, Memory, Target
from tilewright.target.fabric import MOST_TILES

VERSION = 1
FOLDER = resources.files(__package__)
BUILT_IN = sorted(file.name.removesuffix(".toml") for file in FOLDER.iterdir() if file.name.endswith(".toml"))

LEAST_REGION0, LEAST_REGION1 = 144 * 1024, 64 * 1024
"""Bytes: the runtime with a small program, and the two elements that a product needs."""


class Changes(msgspec.Struct, forbid_unknown_fields=True):
    """None leaves a field as it is."""

    tiles: Annotated[int, Meta(ge=1, le=MOST_TILES)] | None = None
    memory_kib: (
        Annotated[int, Meta(ge=(LEAST_REGION0 + LEAST_REGION1) // 1024, le=MOST_BYTES // 1024)] | None
    ) = None
    clock_ghz: Annotated[float, Meta(ge=0.001, le=1000)] | None = None
    barrier: Annotated[int, Meta(ge=0, le=MOST_CYCLES)] | None = None
    exchange_width: Annotated[int, Meta(ge=1, le=MOST_WIDTH)] | None = None
    fp8: bool | None = None
    prices: dict[str, Annotated[float, Meta(ge=PRICE_RANGE[0], le=PRICE_RANGE[1])]] = {}


FIELDS = Changes.__struct_fields__


def load_target(name: str | os.PathLike[str] = "c600", tiles: int | None = None) -> Target:
    """A built-in target or a user's file, cut down to its first `tiles` tiles."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a target is a name or the path of a TOML file, not {type(name).__name__}")
    if (word := str(name).strip().lower()) in BUILT_IN:
        target = _built_in(word)
    elif word.endswith(".toml") or os.path.isfile(name):  # noqa: PTH113 (`Path` raises on impossible names)
        target = _read(Path(name).expanduser())
    else:
        raise InputError(f"unknown target {str(name)!r}; give {', '.join(BUILT_IN)} or a .toml file")
    if tiles is None:
        return target
    if isinstance(tiles, bool) or not isinstance(tiles, int | np.integer) or not 1 <= tiles <= target.tiles:
        raise InputError(
            f"tiles must be a whole number from 1 to {target.tiles} on {target.name}, not {tiles!r}. "
            f"A target file can describe a chip of up to {MOST_TILES}"
        )
    return replace(target, tiles=int(tiles))


@cache
def _built_in(name: str) -> Target:
    fields = parse_toml((FOLDER / f"{name}.toml").read_text("utf-8"), name, VERSION)
    if fields["base"] == name:
        return msgspec.convert(fields, Target)
    return replace(changed(_built_in(fields.pop("base")), fields, name), name=name, base=name, changes=())


def _read(path: Path) -> Target:
    if not (text := read_text(path)).strip():
        raise InputError(f'{path} is empty. A target begins with base = "c600"')
    fields = parse_toml(text, str(path), VERSION)
    base, name = fields.pop("base", "c600"), fields.pop("name", path.stem)
    if (word := str(base).strip().lower()) not in BUILT_IN:
        raise InputError(f"{path}: base must be one of {', '.join(BUILT_IN)}, not {base!r}")
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{path}: name must be text in quotes, not {name!r}")
    return replace(changed(_built_in(word), fields, str(path)), name=name.strip())


def changed(target: Target, fields: Mapping[str, Any], source: str) -> Target:
    """`fields` are those of Changes, and may be text. `source` is where they were written, for errors."""
    for name in fields.keys() - FIELDS:
        close = difflib.get_close_matches(name, FIELDS, 1, 0.5)
        hint = f"Did you mean {close[0]}?" if close else f"The fields are: base, name, {', '.join(FIELDS)}"
        raise InputError(f"{source}: a target has no field named {name!r}. {hint}")
    try:
        changes = msgspec.convert(fields, Changes, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}".replace("`$.", "`").replace(" | null", "")) from None
    if misplaced := changes.prices.keys() & FIELDS:
        raise InputError(f"{source}: {min(misplaced)} must stand above [prices]")
    wanted = {name: x for name, x in msgspec.structs.asdict(changes).items() if x is not None}
    now = fields_of(target) | wanted
    prices = dict(target.prices) | {name.strip().lower(): x for name, x in changes.prices.items()}
    now["prices"] = prices if any(x != 1 for x in prices.values()) else {}
    before = fields_of(_built_in(target.base))
    return replace(
        target,
        tiles=changes.tiles or target.tiles,
        clock_hz=round(now["clock_ghz"] * 1e9),
        barrier=now["barrier"],
        fp8=now["fp8"],
        memory=_resized(target.memory, now["memory_kib"] * 1024),
        exchange=replace(target.exchange, tiles=now["tiles"], width=now["exchange_width"]),
        prices=tuple(sorted(now["prices"].items())),
        changes=tuple(name for name in FIELDS if now[name] != before[name]),
    )


def fields_of(target: Target) -> dict[str, Any]:
    """The whole chip, as a target file would give it."""
    return {
        "tiles": target.exchange.tiles,
        "memory_kib": target.memory.size // 1024,
        "clock_ghz": target.clock_hz / 1e9,
        "barrier": target.barrier,
        "exchange_width": target.exchange.width,
        "fp8": target.fp8,
        "prices": dict(target.prices),
    }


def _resized(memory: Memory, size: int) -> Memory:
    """Region 0 keeps its third, as nearly as it can while region 1 starts on a multiple of its elements."""
    region1 = round((memory.start + size / 3) / memory.region1_element) * memory.region1_element
    end = memory.start + size
    return replace(
        memory,
        region1=max(region1, memory.start + LEAST_REGION0),
        end=end,
        loader_end=end - (memory.end - memory.loader_end),
    )
