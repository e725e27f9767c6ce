"""HLO text, and StableHLO as text or bytecode. jaxlib parses them, in a process of its own.

Its parsers abort on some damaged input, and write to standard error as they please. They also make up
the values of constants that a dump has left out, so those are refused here first.
"""

import math
import re
import subprocess
import sys
from pathlib import Path

from tilewright.errors import InputError, UnsupportedError
from tilewright.extras import require_extra
from tilewright.xla.schema import Message, parsed

BYTECODE = b"ML\xefR"

_ASIDES = re.compile(r'"(?:[^"\\\n]|\\.)*+"|/\*.*?(?:\*/|\Z)|//[^\n]*', re.DOTALL)
_CONSTANT = re.compile(r"=([^=]*?)\bconstant\s*\(([^)]*+)")
_SIZES = re.compile(r"\[([\d,\s]+)\]")
_LEFT_OUT = re.compile(r"__elided__|elided_large_const")


def module_of_text(text: str) -> Message:
    code = _ASIDES.sub(lambda aside: "\n" * aside[0].count("\n"), text)
    in_mlir = re.search(r"\b(stablehlo|mhlo|chlo|func)\.\w|^\s*module\b", code, re.MULTILINE)
    if (in_mlir or '"func.func"' in text) and not re.match(r"\s*HloModule\b", code):
        _refuse_elided(text)
        return _parse("stablehlo", text.encode())
    if not re.search(r"^\s*(HloModule|ENTRY|ROOT)\b", code, re.MULTILINE):
        raise InputError("it is empty" if not text.strip() else "it is text, but neither HLO nor StableHLO")
    _check_constants(code)
    return _parse("hlo", text.encode())


def module_of_bytecode(data: bytes) -> Message:
    return _parse("stablehlo", data)


def _refuse_elided(text: str) -> None:
    if found := _LEFT_OUT.search(text):
        raise InputError(
            f"on line {_line(text, found.start())}, the values of a constant have been left out. "
            "Print the module without eliding large constants, or save it as bytecode"
        )


def _check_constants(code: str) -> None:
    for found in _CONSTANT.finditer(code):
        shapes, values = found.groups()
        if "..." in values:
            raise InputError(
                f"on line {_line(code, found.start())}, a constant is printed as {{...}}, without values. "
                "Dump with --xla_dump_hlo_as_proto, or with --xla_dump_large_constants"
            )
        for sizes in _SIZES.findall(shapes):  # the parser makes room for them all before it reads one
            if math.prod(float(size) for size in re.findall(r"\d+", sizes)) > len(code):
                raise InputError(
                    f"on line {_line(code, found.start())}, a constant has fewer values than its shape"
                )


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _parse(language: str, source: bytes) -> Message:
    title = "HLO text" if language == "hlo" else "StableHLO"
    require_extra("jax", "jaxlib")
    command = [sys.executable, "-P", str(Path(__file__).with_name("jaxlib_parser.py")), language]
    done = subprocess.run(command, input=source, capture_output=True, check=False)
    if done.returncode == 0:
        return parsed("HloModuleProto", done.stdout)
    why = done.stdout.decode(errors="replace") if done.returncode in (1, 2) else ""
    if done.returncode == 2:
        raise UnsupportedError(
            f"this jaxlib has moved its parser of {title} ({why}). Give a .pb file instead"
        )
    raise InputError(f"it is not valid {title}: {_gist(why) or 'the parser crashed on it'}")


def _gist(complaint: str) -> str:
    """Without the status code, the echo of the source, and the caret under it."""
    lines = [line.strip() for line in re.sub(r"^[A-Z_]+: ", "", complaint).splitlines() if line.strip()]
    line = next((line for line in lines if "error" in line and not line.endswith(":")), "".join(lines[:1]))
    return re.sub(r"^.*?(\d+):(\d+)\)?: error: ", r"on line \1, ", line)[:300]
