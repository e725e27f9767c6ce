"""Assembled code: a `Module` placed at an origin, with every label's address filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.assembly.expressions import Expression, evaluate
from tilewright.assembly.forms import BUNDLE_BIT, Issue, Op
from tilewright.assembly.parser import MOST_BYTES, Align, Data, Issued, Item, Label, Module, parse
from tilewright.assembly.source import Line, SourceError, at
from tilewright.assembly.table import PHASES
from tilewright.errors import InputError

ORIGIN = 0x5C000
"""Where a program's code begins."""

ELEMENT = 0x4000
"""Bytes in an SRAM element of region 0."""

NOP, FNOP = 0x19E00000, 0x1AD00000


class Relocation(NamedTuple):
    """A field that holds a stand-in. On a card, the lowest `bits` of the word must be `symbol`'s value."""

    address: int
    symbol: str
    bits: int


@dataclass(frozen=True, eq=False)
class Code:
    origin: int
    words: NDArray[np.uint32]
    symbols: dict[str, int]  # the address of each label
    relocations: tuple[Relocation, ...]
    text_end: int  # the end of the instructions and constants; .data and .bss follow in the next element
    lines: dict[int, Line] = field(repr=False)  # by address
    module: Module = field(repr=False)

    @property
    def end(self) -> int:
        return self.origin + self.words.nbytes

    def at(self, origin: int) -> "Code":
        """The same code at another origin. The text is not read again."""
        return _link(self.module, origin)


def assemble(
    text: str,
    origin: int = ORIGIN,
    *,
    defines: Mapping[str, object] | None = None,
    includes: Mapping[str, str] | None = None,
) -> Code:
    """Assemble `text`, in LLVM's syntax for this chip, to run at `origin`.

    `defines` are as if by #define, and `includes` has the text of each file that #include may name.
    """
    if not isinstance(text, str):
        raise InputError(f"assemble takes the source as text, not {type(text).__name__}")
    definitions = tuple(
        (name, str(int(x) if isinstance(x, bool) else x)) for name, x in (defines or {}).items()
    )
    return _link(_parsed(text, definitions, tuple((includes or {}).items())), origin)


@lru_cache(maxsize=128)
def _parsed(text: str, defines: tuple[tuple[str, str], ...], includes: tuple[tuple[str, str], ...]) -> Module:
    return parse(text, dict(defines), dict(includes))


class _Addresses(dict[str, int]):
    """The labels' addresses. A constant that is used before it is set is worked out on demand."""

    def __init__(self, constants: Mapping[str, Expression]) -> None:
        self.constants = dict(constants)

    def __missing__(self, name: str) -> int:
        self[name] = evaluate(self.constants.pop(name), self)  # one that depends on itself is then undefined
        return self[name]


def _link(module: Module, origin: int) -> Code:
    if not isinstance(origin, int | np.integer) or origin % 4 or not 0 <= origin < 1 << 21:
        raise InputError(
            f"the origin must be an address below 0x200000 that is a multiple of 4, not {origin!r}"
        )
    origin = int(origin)
    addresses = _Addresses(module.constants)
    placed, text_end = _lay_out(module.text, origin, addresses)
    end = text_end
    if module.data:
        data, end = _lay_out(module.data, text_end + -text_end % ELEMENT, addresses)
        placed += data
    symbols = {name: address for name, address in addresses.items() if ":" not in name}

    image = bytearray(end - origin)
    lines: dict[int, Line] = {}
    relocations = []
    for address, item in placed:
        content = _content(item, address, addresses)
        image[address - origin : address - origin + len(content)] = content
        if isinstance(item, Issued):
            for half, line in enumerate(item.lines):
                lines[address + 4 * half] = line
            relocations += _relocations(item, address, content)
        else:
            lines.update(dict.fromkeys(range(address + -address % 4, address + len(content), 4), item.line))
    words = np.frombuffer(image, "<u4")
    _check_repeats(placed, words, origin)
    return Code(origin, words, symbols, tuple(relocations), text_end, lines, module)


def _lay_out(items: list[Item], start: int, addresses: dict[str, int]) -> tuple[list[tuple[int, Item]], int]:
    """Give each item and label its address, and return the end too."""
    placed: list[tuple[int, Item]] = []
    address = start
    for item in items:
        if isinstance(item, Label):
            addresses[item.name] = address
            continue
        if isinstance(item, Issued):
            if address % 4:
                raise SourceError(item.lines[0].explain("an instruction must start on a 4-byte boundary"))
            if item.halves[0].form.op is Op.REPEAT and item.words[1:] == (FNOP,) and address % 8:
                item = Issued(
                    item.lines[:1], item.halves[:1], item.words[:1]
                )  # as LLVM does, to align the body
            size = 4 * len(item.words)
        else:
            size = -address % item.multiple if isinstance(item, Align) else item.size * item.copies
            if address + size - start > MOST_BYTES:
                raise SourceError(item.line.explain("the code is now larger than a tile's memory"))
        placed.append((address, item))
        address += size
    return placed, address + -address % 4


def _content(item: Item, address: int, addresses: Mapping[str, int]) -> bytes:
    if isinstance(item, Issued):
        content = b""
        for line, half, word in zip(item.lines, item.halves, item.words, strict=True):
            if word is None:
                with at(line):
                    word = half.encode(addresses)
            content += (word | BUNDLE_BIT if len(item.words) == 2 else word).to_bytes(4, "little")
        return content
    if isinstance(item, Align):
        nops, zeros = divmod(-address % item.multiple, 4)
        return bytes(zeros) + NOP.to_bytes(4, "little") * nops
    assert isinstance(item, Data)
    with at(item.line):
        value, limit = evaluate(item.value, addresses), 1 << 8 * item.size
        if not -limit // 2 <= value < limit:
            raise InputError(f"{value} does not fit in {8 * item.size} bits")
    return (value % limit).to_bytes(item.size, "little") * item.copies


def _relocations(item: Issued, address: int, content: bytes) -> list[Relocation]:
    form = item.halves[-1].form
    if form.op not in PHASES:
        return []
    flag = form.fields[-1]
    phase = flag.extract(int.from_bytes(content[-4:], "little"))
    if phase >= len(PHASES[form.op]):
        return []
    return [Relocation(address + len(content) - 4, PHASES[form.op][phase], flag.bits)]


def _check_repeats(placed: list[tuple[int, Item]], words: NDArray[np.uint32], origin: int) -> None:
    """Check the body of each rpt that a bundle follows. The emulator checks every body that it runs."""
    issued = {address: item for address, item in placed if isinstance(item, Issued)}
    for address, item in issued.items():
        form = item.halves[0].form
        start = address + 4 * len(item.words)
        if form.op is not Op.REPEAT or start not in issued or len(issued[start].words) == 1:
            continue
        if start % 8:
            rule = "the body of an rpt must start on an 8-byte boundary: use .align 8, then { rpt ...; fnop }"
            raise SourceError(item.lines[0].explain(rule))
        bundles = form.fields[1].extract(int(words[(address - origin) // 4])) + 1
        for inner in map(issued.get, range(start, start + 8 * bundles, 8)):
            if inner is None or len(inner.words) == 1:
                rule = f"the body of this rpt is the next {bundles} bundles, but not so many follow it"
                raise SourceError(item.lines[0].explain(rule))
            for line, half in zip(inner.lines, inner.halves, strict=True):
                if Issue.CONTROL in half.form.issue:
                    raise SourceError(line.explain(f"{half.form.mnemonic} cannot be in the body of an rpt"))
