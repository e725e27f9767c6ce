"""What the search decides for each operation, and the TOML file in which a person can decide instead.

    version = 1

    [matmul."layers.*.qkv"]      # the kind of operation, and its name
    block = [244, 128, 64]

What a file leaves out is searched. A plan for several chips also has a table `[cut]`, and names each
operation's chip: `[chip.0.matmul."layers.*.qkv"]`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import tomli_w

from tilewright.errors import InputError
from tilewright.files import lowered, parse_toml, read_text

VERSION = 1
Count = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]

GRAPH_CHOICES = ("rounds", "padded_rows", "packed", "expansions")
"""Choices that change the Graph before the search."""


class Choice(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How one operation is done. None is a choice that is left open, or that the operation does not have."""

    rounds: Count | None = None  # for the chain of operations that starts here
    padded_rows: Count | None = None  # of the queries of the attention that starts here
    packed: bool | None = None  # whether quantised weights stay so on the tiles
    expansions: Count | None = None  # the parts in which packed weights are expanded
    every_expert: bool | None = None  # whether a mixture runs them all, or has a fixed capacity
    precision: Literal["fp8", "f16", "f32"] | None = None
    transposed: bool | None = None  # whether a product's right operand is the kernel's left one
    block: tuple[Count, Count, Count] | None = None  # the kernel's most rows, inner and columns on a tile
    items: Count | None = None  # the most batch items on a tile
    weights: Literal["compact", "replicated"] | None = None
    fused: bool | None = None
    parts: Count | None = None  # that each row is cut into
    owners: Literal["operand", "spread"] | None = None
    tiles: Count | None = None

    @property
    def made(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}

    def allows(self, made: "Choice") -> bool:
        """Whether a way of doing an operation is what a user who chose this asked for."""
        if (self.block or self.items) and not made.block:
            return False
        # Strategies meet these themselves, and may round them.
        exact = {name: x for name, x in self.made.items() if name not in ("block", "items", *GRAPH_CHOICES)}
        return exact.items() <= made.made.items()

    def why_not(self, offered: Sequence["Choice"]) -> str:
        """Say why this allows none of the ways that an operation offers."""
        names = {name for choice in offered for name in choice.made}
        if unknown := [name for name in self.made if name not in names and name not in GRAPH_CHOICES]:
            instead = f"; it has {', '.join(sorted(names))}" if names else ""
            return f"it has no choice of {unknown[0]}{instead}"
        ways = dict.fromkeys(str(Choice(**{name: x.made.get(name) for name in self.made})) for x in offered)
        return f"there is no way with {self}. There are: {'; '.join(way for way in ways if way)}"

    def __or__(self, other: "Choice") -> "Choice":
        return msgspec.structs.replace(self, **other.made)

    def __str__(self) -> str:
        return ", ".join(_assignments(self))


OPEN = Choice()


class Cut(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How a model is cut over several chips. None is a choice that is left open."""

    chips: Count | None = None
    ranks: Count | None = None  # the chips in each stage of the pipeline, which split it by tensors
    starts: tuple[str, ...] | None = None  # the first operation of each stage but the first
    piece_bytes: Annotated[int, msgspec.Meta(ge=1)] | None = None  # larger matrices are divided by columns


class Impossible(Exception):
    """Raised by a strategy, to say why some way of doing what the user chose does not exist."""


class Key(NamedTuple):
    """An operation. Where several have one kind and name, the later ones' names end in #2, #3 and so on."""

    kind: str
    name: str

    def __str__(self) -> str:
        return tomli_w.dumps({self.kind: {self.name: {}}}).strip()


@dataclass(frozen=True)
class Choices:
    by_key: Mapping[Key, Choice] = field(default_factory=dict)
    source: str = field(default="the plan", compare=False)
    model: frozenset[Key] = field(default=frozenset(), compare=False)  # its operations before any pass
    cut: Cut | None = None
    by_chip: Mapping[int, "Choices"] = field(default_factory=dict)

    def __getitem__(self, key: Key) -> Choice:
        return self.by_key.get(key, OPEN)

    def __or__(self, other: "Choices") -> "Choices":
        return Choices({key: self[key] | other[key] for key in (*self.by_key, *other.by_key)})

    def refusal(self, key: Key, why: str) -> InputError:
        return InputError(f"{self.source}: {key} cannot apply: {why}")

    def __str__(self) -> str:
        tables = [tomli_w.dumps({"cut": msgspec.to_builtins(self.cut)}).strip()] if self.cut else []
        tables += self._tables("[")
        for chip, own in self.by_chip.items():
            tables += own._tables(f"[chip.{chip}.")
        heading = f"# A Tilewright plan. Whatever you delete is searched again.\nversion = {VERSION}"
        return "\n\n".join([heading, *tables])

    def _tables(self, opening: str) -> list[str]:
        return [
            "\n".join([opening + str(key).removeprefix("["), *_assignments(choice)])
            for key, choice in self.by_key.items()
        ]


def _assignments(choice: Choice) -> Iterator[str]:
    for name, value in choice.made.items():
        yield f"{name} = {msgspec.json.format(msgspec.json.encode(value), indent=0).decode()}"


def read_choices(path: Path) -> Choices:
    return parse_choices(read_text(path), str(path))


def parse_choices(text: str, source: str) -> Choices:
    tables = parse_toml(text, source, VERSION)
    fields = tables.pop("cut", None)
    try:
        cut = msgspec.convert(
            lowered(fields) if isinstance(fields, dict) else fields, Cut | None, strict=False
        )
        chips = msgspec.convert(tables.pop("chip", {}), dict[int, dict[str, Any]], str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{source}: a plan for several chips has a table [cut], with any of "
            f'{", ".join(Cut.__struct_fields__)}, and tables such as [chip.0.matmul."head"]: {error}'
        ) from None
    by_chip = {chip: _choices_in(own, f"{source}, chip {chip}") for chip, own in chips.items()}
    return replace(_choices_in(tables, source), cut=cut, by_chip=by_chip)


def _choices_in(tables: Mapping[str, Any], source: str) -> Choices:
    found = {}
    for kind, operations in tables.items():
        for name, fields in operations.items() if isinstance(operations, dict) else [("", None)]:
            if not isinstance(fields, dict) or any(isinstance(x, dict) for x in fields.values()):
                raise InputError(
                    f"{source}: {kind!r} is not followed by an operation's name in quotes, "
                    'as in [matmul."layers.*.qkv"]'
                )
            key = Key(kind, name)
            words = {k: v.strip().lower() if isinstance(v, str) else v for k, v in lowered(fields).items()}
            try:
                found[key] = msgspec.convert(words, Choice, strict=False)
            except msgspec.ValidationError as error:
                message = f"{source}: {key}: {error}"
                if "unknown" in str(error):
                    message += f". The choices are: {', '.join(Choice.__struct_fields__)}"
                raise InputError(message) from None
    return Choices(found, source)
