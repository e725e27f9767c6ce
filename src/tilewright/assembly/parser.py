"""From text to a `Module`: labels, directives and instructions in order, with no addresses yet."""

import re
import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.assembly import expressions
from tilewright.assembly.encoder import Instruction, Operand, check_bundle, instructions
from tilewright.assembly.expressions import NAME, Expression
from tilewright.assembly.forms import Issue, Op
from tilewright.assembly.macros import Expander, Statement, statements
from tilewright.assembly.preprocessor import Preprocessor
from tilewright.assembly.registers import CSRS, Register, parse_register
from tilewright.assembly.source import STRING, Line, SourceError, at, split_arguments
from tilewright.assembly.table import PHASES
from tilewright.errors import InputError

MOST_BYTES = 1 << 20
"""More than a tile's memory."""

_STAND_INS = {name: phase for names in PHASES.values() for phase, name in enumerate(names)}
_PREDEFINED = _STAND_INS | CSRS | {f"${name}": number for name, number in CSRS.items()}
_INTEGER_BYTES = {
    **dict.fromkeys([".byte"], 1),
    **dict.fromkeys([".short", ".hword", ".half", ".2byte"], 2),
    **dict.fromkeys([".word", ".int", ".long", ".4byte"], 4),
    **dict.fromkeys([".quad", ".8byte"], 8),
}
_FLOAT_FORMATS = {".float": "<f", ".single": "<f", ".float16": "<e", ".double": "<d"}
_FOR_A_LINKER = re.compile(
    r"\.(globa?l|local|weak|hidden|protected|extern|type|size|file|loc|ident|addrsig\w*|cfi_\w+"
    r"|warning|print|(no)?altmacro)"
)
_HALF_CONSTANT = re.compile(r"(-?(?:\d+\.\d*(?:[eE][-+]?\d+)?|inf)) ?h")
_NAMED_REGISTER = re.compile(rf"\$?({NAME})(.*)")


class Label(NamedTuple):
    line: Line
    name: str


class Align(NamedTuple):
    line: Line
    multiple: int


class Data(NamedTuple):
    """`count` copies of an integer of `size` bytes."""

    line: Line
    value: Expression
    size: int
    copies: int = 1


class Issued(NamedTuple):
    """An instruction, or the two halves of a bundle."""

    lines: tuple[Line, ...]
    halves: tuple[Instruction, ...]
    words: tuple[int | None, ...]  # None where a word depends on an address


Item = Label | Align | Data | Issued


@dataclass
class Module:
    """Code that can be placed at any origin."""

    text: list[Item] = field(default_factory=list)
    data: list[Item] = field(default_factory=list)  # what the code may write
    constants: dict[str, Expression] = field(default_factory=dict)  # the last value that each was set to


def parse(text: str, defines: Mapping[str, str], includes: Mapping[str, str]) -> Module:
    parser = _Parser()
    lines = Preprocessor(defines, includes).lines(text)
    source = (statement for line, content in lines for statement in statements(line, content))
    for statement in Expander(parser.constant, parser.is_defined).expand(source):
        parser.line = statement.line
        with at(statement.line):
            parser.read(statement)
    if parser.bundle_line:
        raise SourceError(parser.bundle_line.explain("this bundle has no closing brace"))
    return parser.module


class _Parser:
    def __init__(self) -> None:
        self.module = Module()
        self.items = self.module.text
        self.earlier_sections: list[list[Item]] = []
        self.line = Line(0, "")
        self.labels: set[str] = set()
        self.local_labels: Counter[str] = Counter()  # how often each number has been defined
        self.register_names: dict[str, Register] = {}
        self.context = Issue.SUPERVISOR | Issue.WORKER
        self.allowed: set[str] = set()  # what LLVM's .allow_ directives have named
        self.bundle_line: Line | None = None
        self.bundle: list[tuple[Line, Instruction]] = []

    def read(self, statement: Statement) -> None:
        _, head, rest = statement
        if head == ":":
            self.label(rest)
        elif head in ("{", "}"):
            self.brace(head)
        elif rest.startswith("="):
            self.assign(head, rest[1:])
        elif rest.startswith(".req "):
            self.assign(head, rest.removeprefix(".req"))
        elif head.startswith("."):
            self.directive(head.lower(), split_arguments(rest))
        else:
            self.instruction(head.lower(), split_arguments(rest))

    # Names and values.

    def is_defined(self, name: str) -> bool:
        return name in self.labels or name in self.module.constants or name in self.register_names

    def lookup(self, name: str) -> Expression:
        if name in self.module.constants:
            return self.module.constants[name]
        if name in _PREDEFINED and name not in self.labels:
            return _PREDEFINED[name]
        if name.startswith("$"):
            raise InputError(f"{name} is not a register or a CSR that can stand here")
        key = name
        if name == ".":
            key = f".:{len(self.module.text)}:{len(self.module.data)}"
            self.items.append(Label(self.line, key))
        elif name[0].isdigit():
            number = name[:-1]
            definition = self.local_labels[number]
            if name.endswith("f"):  # the next definition, and not the latest
                definition += 1
            key = f"{number}:{definition}"

        def address(addresses: Mapping[str, int]) -> int:
            try:
                return addresses[key]
            except KeyError:
                raise InputError(f"the label or constant {name} is not defined") from None

        return address

    def constant(self, text: str) -> int:
        value = expressions.parse(text, self.lookup)
        if not isinstance(value, int):
            raise InputError(f"{text!r} must be a constant that is known at this line")
        return value

    def operand(self, text: str) -> Operand:
        named = _NAMED_REGISTER.fullmatch(text)
        if named and named[1] in self.register_names:
            text = f"{self.register_names[named[1]]}{named[2]}"
        return parse_register(text) or self.expression(text)

    def expression(self, text: str) -> Expression:
        """`1.5h` stands for the bits of an F16."""
        if half := _HALF_CONSTANT.fullmatch(text):
            return int.from_bytes(_float(half[1], "<e"), "little")
        return expressions.parse(text, self.lookup)

    def label(self, name: str) -> None:
        if self.bundle:
            raise InputError("a label cannot stand between the halves of a bundle")
        if name.isdigit():
            self.local_labels[name] += 1
            name = f"{name}:{self.local_labels[name]}"
        elif not re.fullmatch(NAME, name):
            raise InputError(f"{name!r} cannot be the name of a label")
        elif self.is_defined(name):
            raise InputError(f"{name} is already defined")
        self.labels.add(name)
        self.items.append(Label(self.line, name))

    def assign(self, name: str, text: str) -> None:
        if not re.fullmatch(NAME, name) or name == ".":
            raise InputError(f"{name!r} cannot be the name of a constant")
        if name in self.labels:
            raise InputError(f"{name} is already a label")
        value = self.operand(text.strip())
        self.module.constants.pop(name, None)
        self.register_names.pop(name, None)
        if isinstance(value, Register):
            self.register_names[name] = value
        else:
            self.module.constants[name] = value

    # Instructions.

    def instruction(self, mnemonic: str, texts: list[str]) -> None:
        for instruction in instructions(mnemonic, [self.operand(text) for text in texts]):
            form = instruction.form
            if not form.issue & self.context and "invalid_execution_mode" not in self.allowed:
                owner = "a worker's" if Issue.WORKER in form.issue else "the supervisor's"
                raise InputError(f"this form of {mnemonic} is {owner}, and a directive above says otherwise")
            if form.op in PHASES and texts[-1] in _STAND_INS and texts[-1] not in PHASES[form.op]:
                raise InputError(f"the phases of {mnemonic} are {', '.join(PHASES[form.op])}")
            self.bundle.append((self.line, instruction))
            if not self.bundle_line:
                if form.op is Op.REPEAT and "optimizations" in self.allowed:
                    self.bundle.append((self.line, instructions("fnop", [])[0]))  # kept only if it aligns
                self.issue()

    def brace(self, brace: str) -> None:
        if brace == "{":
            if self.bundle_line:
                raise InputError(f"a bundle opens inside the one at {self.bundle_line}")
            if self.context == Issue.SUPERVISOR and "invalid_execution_mode" not in self.allowed:
                raise InputError("only workers run bundles, and this one is under .supervisor")
            self.bundle_line = self.line
            return
        if not self.bundle_line:
            raise InputError("this brace closes no bundle")
        if "optimizations" in self.allowed:
            self.bundle.sort(key=lambda half: Issue.AUX in half[1].form.issue)
        with at(self.bundle_line):
            check_bundle([instruction for _, instruction in self.bundle])
        self.bundle_line = None
        self.issue()

    def issue(self) -> None:
        words = []
        for line, instruction in self.bundle:
            with at(line):
                words.append(instruction.encode({}) if instruction.is_known else None)
        lines, halves = zip(*self.bundle, strict=True)
        self.items.append(Issued(lines, halves, tuple(words)))
        self.bundle = []

    # Directives.

    def directive(self, name: str, arguments: list[str]) -> None:
        if name in (".set", ".equ", ".equiv"):
            if len(arguments) != 2:
                raise InputError(f"{name} takes a name and a value, with a comma between them")
            if name == ".equiv" and self.is_defined(arguments[0]):
                raise InputError(f"{arguments[0]} is already defined")
            self.assign(*arguments)
        elif name == ".unreq":
            self.register_names.pop("".join(arguments), None)
        elif name in (".error", ".err", ".abort"):
            raise InputError(" ".join([name, *arguments]))
        elif name in (".supervisor", ".worker"):
            self.context = Issue.WORKER if name == ".worker" else Issue.SUPERVISOR
        elif name.startswith(".allow_"):
            self.allowed.add(name.removeprefix(".allow_"))
        elif name.startswith(".error_on_"):
            self.allowed.discard(name.removeprefix(".error_on_"))
        elif _FOR_A_LINKER.fullmatch(name):
            pass
        elif self.bundle_line:
            raise InputError(f"{name} cannot stand inside a bundle")
        elif name in (".text", ".data", ".bss", ".rodata", ".section", ".pushsection"):
            self.earlier_sections.append(self.items)
            section = "".join(arguments[:1]).strip('"') if name.endswith("section") else name
            self.items = self.module.data if section.startswith((".data", ".bss")) else self.module.text
        elif name in (".popsection", ".previous"):
            self.items = self.earlier_sections.pop() if self.earlier_sections else self.module.text
        elif name in _INTEGER_BYTES:
            for text in arguments:  # one at a time, since `.` is the address of each
                self.items.append(Data(self.line, self.expression(text), _INTEGER_BYTES[name]))
        else:
            self.items += self.storage(name, arguments)

    def storage(self, name: str, arguments: list[str]) -> list[Item]:
        """What a directive for data or for alignment adds."""
        line = self.line
        if name in _FLOAT_FORMATS:
            packed = [_float(text, _FLOAT_FORMATS[name]) for text in arguments]
            return [Data(line, int.from_bytes(x, "little"), len(x)) for x in packed]
        if name in (".ascii", ".asciz", ".string"):
            ending = b"" if name == ".ascii" else b"\0"
            return [Data(line, byte, 1) for text in arguments for byte in _string(text) + ending]
        if name not in (".align", ".balign", ".p2align", ".space", ".skip", ".zero", ".fill"):
            raise InputError(f"there is no directive {name}")
        count = self.constant("".join(arguments[:1]))
        others = [self.constant(text or "0") for text in arguments[1:]]
        if not 0 <= count <= (20 if name == ".p2align" else MOST_BYTES):
            raise InputError(f"{name} {count} is negative, or larger than a tile's memory")
        if name == ".p2align":
            return [Align(line, 1 << count)]
        if name in (".align", ".balign"):
            if count & count - 1:
                raise InputError(f"{name} takes a number of bytes that is a power of two, not {count}")
            return [Align(line, max(count, 1))]
        size = others.pop(0) if name == ".fill" and others else 1
        if size not in (1, 2, 4, 8):
            raise InputError(f".fill makes values of 1, 2, 4 or 8 bytes, not {size}")
        return [Data(line, others[0] if others else 0, size, count)]


def _string(text: str) -> bytes:
    try:
        if re.fullmatch(STRING, text):
            return text[1:-1].encode().decode("unicode_escape").encode("latin-1")
    except UnicodeError:
        pass
    raise InputError(f"{text} is not a string in double quotes")


def _float(text: str, layout: str) -> bytes:
    try:
        return struct.pack(layout, float(text))
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a number that this format can hold") from None
