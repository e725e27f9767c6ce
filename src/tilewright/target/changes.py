"""Every chip but the C600 is a few changes to another: a built-in's file, a user's, or a sweep's point.

version = 1
base = "c600"
tiles = 2944

[prices]
"matmul_*" = 0.5

[links]
gb_per_second = 64
"""

import difflib
import os
from collections.abc import Mapping
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from tilewright.errors import InputError
from tilewright.files import parse_toml, read_text
from tilewright.target.built_in import BUILT_IN, VERSION, read_built_in
from tilewright.target.chip import MOST_BYTES, MOST_CYCLES, MOST_WIDTH, PRICE_RANGE, Memory, Target
from tilewright.target.fabric import MOST_TILES
from tilewright.target.system import TABLES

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


T = TypeVar("T")

FIELDS = Changes.__struct_fields__
TABLE_FIELDS = tuple(f"{table}.{name}" for table, kind in TABLES.items() for name in kind.__struct_fields__)
"""The fields of the tables for contexts, links and the host, such as `links.gb_per_second`."""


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
    fields = read_built_in(name)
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
    """A target with other values in some fields.

    `fields` are those of Changes, and tables of TABLES or their single fields by dotted names. Values may be
    text. `source` is where they were written, for errors.
    """
    fields = _dotted(fields, source)
    for name in fields:
        if name not in (*FIELDS, *TABLE_FIELDS):
            raise InputError(f"{source}: {_unknown_field(name)}")
    changes = _converted({name: x for name, x in fields.items() if name in FIELDS}, Changes, source)
    tables = {table: _changed_table(target, table, fields, source) for table in TABLES}
    target = replace(target, **tables)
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
        changes=tuple(name for name in (*FIELDS, *TABLE_FIELDS) if now[name] != before[name]),
    )


def _dotted(fields: Mapping[str, Any], source: str) -> dict[str, Any]:
    """The fields, with those in the tables of TABLES under their dotted names."""
    dotted = {}
    for name, value in fields.items():
        if name not in TABLES:
            dotted[name] = value
        elif isinstance(value, Mapping):
            dotted |= {f"{name}.{inner}": x for inner, x in value.items()}
        else:
            raise InputError(f"{source}: {name} must be a table, headed [{name}], not {value!r}")
    return dotted


def _unknown_field(name: str) -> str:
    """Say what is wrong with a name that is no field's."""
    table, _, inner = name.rpartition(".")
    if table in TABLES and inner in (*FIELDS, "base", "name", "version"):
        return f"{inner} must stand above [{table}]"
    if homes := [f"[{home}]" for home in TABLES if f"{home}.{inner}" in TABLE_FIELDS]:
        return f"{inner} must stand under {' or '.join(homes)}"
    known = [x for x in TABLE_FIELDS if x.startswith(f"{table}.")] or [*FIELDS, *TABLES]
    if close := difflib.get_close_matches(name, known, 1, 0.7 if table else 0.5):
        return f"a target has no field named {name!r}. Did you mean {close[0]}?"
    listed = known if table in TABLES else ["base", "name", *known]
    return f"a target has no field named {name!r}. The fields are: {', '.join(listed)}"


def _changed_table(target: Target, table: str, fields: Mapping[str, Any], source: str) -> Any:
    values = msgspec.structs.asdict(getattr(target, table))
    for name in values:
        value = fields.get(f"{table}.{name}", values[name])
        values[name] = value.strip().lower() if isinstance(value, str) else value
    return _converted(values, TABLES[table], source, f"{table}.")


def _converted(fields: Mapping[str, Any], kind: type[T], source: str, prefix: str = "") -> T:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", f"`{prefix}").replace(" | null", "")
        if "topology" in message:
            message = f"links.topology must be chain, ladder or ring, not {fields['topology']!r}"
        raise InputError(f"{source}: {message}") from None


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
        **{name: attrgetter(name)(target) for name in TABLE_FIELDS},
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
