"""Users' own kernels, as the compiler and the simulator see them: machine code, and no Python.

`graph/user_kernel.py` declares one, and `user.s` is the frame around its routine. With no formula to go by,
everything comes from the emulator. The simulator emulates each call. A price is a *trial*: an emulated call
of that size on operands that are all NaN, for which no instruction is quicker than usual. A trial also
shows whether the code keeps to its operands' bytes, which is how the checker holds it to them.
"""

import copy
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from tilewright.arrays import Array, Bools, Bytes, Ints, ceil_div, round_up
from tilewright.assembly import Code, Fault, Tile, assemble
from tilewright.assembly.source import Line
from tilewright.errors import CheckError, InputError
from tilewright.kernels.assembled import ENTRY, MOST_REPEATS, WORKERS, Argument, Assembled, assembly_text
from tilewright.kernels.calls import Calls, Pieces
from tilewright.kernels.declaration import Evidence, Operand, Sizes, named
from tilewright.kernels.portable_code import PortableCode
from tilewright.numerics import DType

PREFIX = "user_"
MOST_OPERANDS = 4
MOST_CODE_BYTES = 16384
SCRATCH = 256
"""Bytes that each worker's routine may use as it likes."""
OVERREAD = 32
"""Bytes after an operand that a routine may load and ignore."""

# The emulated tile. Small operands all lie in one bank of region 0, which is the least that code can expect.
_STACK, _CODE, _DATA, _END = 0x4C000, 0x50000, 0x54000, 0xE8000
_FRAME_BYTES = 40 + WORKERS * SCRATCH
_POISON = 0xFF
_ELSEWHERE = Line(0, "(starting and ending the workers)")
_MOST_CYCLES, _MOST_CYCLES_A_BYTE = 100_000, 1_000
"""A call that takes longer than the first and the second together is taken never to end."""


class Signature(msgspec.Struct, frozen=True):
    """What a user's kernel takes."""

    name: str
    kind: Literal["elementwise", "rows"]
    dtype: Literal["f16", "f32"]
    operands: int
    vectors: int  # how many of them, the last, are one row that every row uses

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[A-Za-z]\w{0,63}", self.name, re.ASCII):
            raise InputError(f"a kernel's name is a letter and then letters, digits or _, not {self.name!r}")
        if self.kind not in ("elementwise", "rows"):
            raise InputError(f'a kernel\'s kind is "elementwise" or "rows", not {self.kind!r}')
        if self.dtype not in ("f16", "f32"):
            raise InputError(f'a kernel\'s dtype is "f16" or "f32", not {self.dtype!r}')
        if type(self.operands) is not int or not 1 <= self.operands <= MOST_OPERANDS:
            raise InputError(f"a kernel has from 1 to {MOST_OPERANDS} operands, not {self.operands!r}")
        if self.vectors and self.kind != "rows":
            raise InputError('only a kernel of the kind "rows" has vectors')
        if type(self.vectors) is not int or not 0 <= self.vectors < self.operands:
            raise InputError(f"vectors must be from 0 to one less than operands, not {self.vectors!r}")


class Definition(msgspec.Struct, frozen=True):
    """All that a saved program holds of a user's kernel."""

    signature: Signature
    code: PortableCode


class Outcome(NamedTuple):
    """Of an emulated call."""

    cycles: int
    result: Bytes
    tile: Tile


class UserKernel(Assembled):
    """An elementwise kernel's `size` is whole words. A kernel of rows pads each row to whole words, and its
    `width` is the columns of its result."""

    evidence = Evidence.EMULATED

    def __init__(self, definition: Definition, code: Code | None = None) -> None:
        """`code` is the same code with its source lines, for errors and profiles."""
        signature = definition.signature
        self.definition = definition
        self.name = PREFIX + signature.name
        self.dtype = DType[signature.dtype.upper()]
        self.lanes = lanes = 8 // self.dtype.bytes
        self.by_rows = signature.kind == "rows"
        self._row_sizes = {"columns": 0, "width": 0}
        self._routine = self
        if code:
            self._code = code
        if 4 * len(definition.code.words) > MOST_CODE_BYTES:
            raise InputError(f"the code of {self.name} is larger than {MOST_CODE_BYTES:,} bytes")
        self.parameters = named("rows", "columns", width="inner") if self.by_rows else named("size")
        whole = signature.operands - signature.vectors
        row, result_row = partial(_padded, "columns", lanes), partial(_padded, "width", lanes)
        shapes = [("rows", row)] * whole + [(row,)] * signature.vectors
        self.operands = (
            *(
                Operand(f"x{i}", self.dtype, shape if self.by_rows else ("size",), overread=OVERREAD)
                for i, shape in enumerate(shapes)
            ),
            Operand("result", self.dtype, ("rows", result_row) if self.by_rows else ("size",), writes=True),
        )

    @staticmethod
    def from_source(signature: Signature, routine: str) -> "UserKernel":
        symbols = {"OPERANDS": signature.operands, "VECTORS": signature.vectors, "SCRATCH": SCRATCH}
        symbols |= {"BY_ROWS": signature.kind == "rows", "LANES": 4 if signature.dtype == "f16" else 2}
        text, file = assembly_text("user.s", **symbols), f"{signature.name}.s"
        code = assemble(text, defines={"ROUTINE": f'"{file}"'}, includes={file: routine})
        if code.end != code.text_end:
            raise InputError("it has .data or .bss. Keep variables in the scratch that $m7 points to")
        if code.relocations:
            rule = "the matrix unit and transposes are not for users' kernels"
            raise InputError(code.lines[code.relocations[0].address].explain(rule))
        return UserKernel(Definition(signature, PortableCode.of(code)), code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserKernel) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        """It differs whenever the code does, so it may be part of a key."""
        return f"{self.name}#{hashlib.sha256(msgspec.json.encode(self.definition)).hexdigest()}"

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.definition, *self._row_sizes.values()

    # Calls

    def for_rows(self, columns: int, width: int) -> "UserKernel":
        """The same kernel, which knows how much of the padded rows of its layouts is real."""
        other = copy.copy(self)
        other._row_sizes = {"columns": columns, "width": width}
        return other

    @property
    def routine(self) -> "UserKernel":
        return self._routine

    def calls(self, *operands: Pieces) -> Calls:
        if not self.by_rows:
            return super().calls(*operands)
        return self.table(operands[0].tile, (), rows=operands[0].rows, **self._row_sizes)

    @cached_property
    def keeps_zeros(self) -> bool:
        """Whether an elementwise kernel gives zeros for zeros, and so may run over a layout's padding."""
        call = self.table(np.zeros(1, np.int64), (), size=self.lanes)
        outcome = self.emulate(call, [np.zeros(8, np.uint8)] * self.definition.signature.operands)
        return not outcome.result.view(self.dtype.numpy).any() and not outcome.tile.overflows

    def source(self) -> str:
        return self.definition.code.source()

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        sizes, addresses = self.sizes(calls), ["result", *(x.name for x in self.operands[:-1])]
        if self.by_rows:
            return [*addresses, sizes["rows"], sizes["columns"], 8 * ceil_div(sizes["width"], self.lanes)]
        words = sizes["size"] // self.lanes
        return [*addresses, words, np.minimum(ceil_div(words, WORKERS), MOST_REPEATS)]

    # What the emulator says

    def price(self, **sizes: Ints) -> Ints:
        distinct, which = np.unique(
            np.column_stack([sizes[x] for x in self.parameters]), axis=0, return_inverse=True
        )
        return np.array([_trial(self.routine, tuple(row)) for row in distinct.tolist()], np.int64)[
            which.ravel()
        ]

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        """Last comes a trial of each size, which raises a CheckError that says what the code did wrong."""
        sizes = self.sizes(calls)
        yield "is empty", np.min(list(sizes.values()), axis=0) < 1
        if not self.by_rows:
            yield "is not for whole words", sizes["size"] % self.lanes != 0
        yield "is too large for a tile", ~self.fits(sizes)
        self.price(**sizes)

    def fits(self, sizes: Sizes) -> Bools:
        return np.asarray(sum(x.bytes(sizes) + 2 * OVERREAD for x in self.operands) <= _END - _DATA)

    def run(self, memory: Bytes, calls: Calls) -> int:
        tile, clipped, prices = Tile(self._loaded), 0, self.cycles(calls)
        lengths = np.column_stack([x.bytes(self.sizes(calls)) for x in self.operands]).tolist()
        for i, call in enumerate(calls):
            *sources, result = (
                memory[call["tile"], address:][:length]
                for address, length in zip(call["address"].tolist(), lengths[i], strict=False)
            )
            outcome = self.emulate(calls[i : i + 1], sources, tile)
            if outcome.cycles > prices[i]:
                raise CheckError(
                    f"{self.name} took {outcome.cycles:,} cycles on these values, and is priced at "
                    f"{prices[i]:,}. A kernel's time may not depend on its values"
                )
            result[:] = outcome.result
            clipped += tile.overflows
        return clipped

    @cached_property
    def _loaded(self) -> Code:
        """The code in the emulated tile. Of its source, only the user's own lines are worth showing."""
        code = self.code(_CODE)
        lines = {address: _users_line(line) for address, line in code.lines.items()}
        return replace(code, lines=lines if any(line.file for line in lines.values()) else {})

    def emulate(self, call: Calls, operands: Sequence[Array] = (), tile: Tile | None = None) -> Outcome:
        """Run a table of one call, by default on NaNs. Raises CheckError if the code breaks any rule."""
        tile, call, sizes = tile or Tile(self._loaded), call.copy(), self.sizes(call)
        lengths = np.array([operand.bytes(sizes).item() for operand in self.operands])
        ends = _DATA + np.cumsum(lengths + 2 * OVERREAD)
        call["address"][0, : len(lengths)] = starts = ends - lengths - OVERREAD
        tile.write(_DATA, np.full(ends[-1] - _DATA, _POISON, np.uint8))
        for start, operand in zip(starts.tolist(), operands, strict=False):
            tile.write(start, operand)
        limit = _MOST_CYCLES + _MOST_CYCLES_A_BYTE * int(lengths.sum())
        try:
            cycles = tile.call(ENTRY, *self.argument_words(call)[0].tolist(), max_cycles=limit)
            self._check_bytes(tile, starts, lengths, sizes)
        except Fault as fault:
            count, *others = (size.item() for size in sizes.values())
            what = f"{count:,} rows of {others[0]:,}" if self.by_rows else f"{count:,} elements"
            raise CheckError(f"{self.name}, on {what}: {fault}") from None
        return Outcome(cycles, tile.read(int(starts[-1]), np.uint8, int(lengths[-1])), tile)

    def _check_bytes(self, tile: Tile, starts: Ints, lengths: Ints, sizes: Sizes) -> None:
        def place(address: int) -> str:
            nearest = max(int(np.searchsorted(starts, address, "right")) - 1, 0)
            name = f"operand {nearest + 1}" if nearest < len(starts) - 1 else "the result"
            return f"byte {address - starts[nearest]:,} of {name}, which has {lengths[nearest]:,}"

        stored = tile.bytes_written() - starts[-1]
        if len(stray := stored[(stored < 0) | (stored >= lengths[-1])]):
            raise Fault(f"it stores outside its result, at {place(int(stray[0] + starts[-1]))}")
        if (tile.read(_STACK, np.uint8, _CODE - _STACK - _FRAME_BYTES) != _POISON).any():
            raise Fault("it stores outside its result and its scratch, on the stack")
        loaded = tile.bytes_read()
        loaded = loaded[(loaded < _CODE) | (loaded >= self._loaded.end)]
        owner = np.maximum(np.searchsorted(starts, loaded, "right") - 1, 0)
        ends = starts + lengths + [operand.overread for operand in self.operands]
        if len(stray := loaded[(loaded < starts[owner]) | (loaded >= ends[owner])]):
            raise Fault(f"it loads {place(int(stray[0]))}. It may read only {OVERREAD} bytes past an operand")
        missed = np.ones(lengths[-1], bool)
        missed[stored] = False
        if self.by_rows:
            missed.reshape(sizes["rows"].item(), -1)[:, sizes["width"].item() * self.dtype.bytes :] = False
        if missed.any():
            raise Fault(f"it never stores {place(int(starts[-1] + missed.argmax()))}")


def _users_line(line: Line) -> Line:
    """The line itself, or the user's line that led to it through a macro."""
    while not line.file and line.caller:
        line = line.caller
    return line if line.file else _ELSEWHERE


def _padded(parameter: str, lanes: int, sizes: Sizes) -> Ints:
    """The length of a row with its padding."""
    return round_up(sizes[parameter], lanes)


@lru_cache(maxsize=4096)
def _trial(kernel: UserKernel, sizes: tuple[int, ...]) -> int:
    """The cycles of a call. The planner also asks about calls that no tile could hold, and gets a guess."""
    call = kernel.table(np.zeros(1, np.int64), (), **dict(zip(kernel.parameters, sizes, strict=True)))
    if kernel.fits(kernel.sizes(call)).all():
        return kernel.emulate(call).cycles
    count, *others = sizes
    if count == 1:
        return _END
    return 2 * _trial(kernel, (count // 2 if kernel.by_rows else round_up(count // 2, kernel.lanes), *others))
