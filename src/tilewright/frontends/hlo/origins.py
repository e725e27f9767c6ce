"""What the user calls each instruction, and the line that it came from.

An `op_name` is a path such as "jit(f)/encoder/while/body/closed_call/mlp/dot_general". Without what only
JAX's machinery put there, that is "encoder.while.mlp.dot_general". Before optimisation, the paths
within a `call` continue the call's own. An operation in no scope goes under its Python function's name.
"""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import NamedTuple

from tilewright.frontends.hlo.module import Instruction
from tilewright.graph import Origin
from tilewright.xla.schema import Message

_MACHINERY = re.compile(r"body|cond|branch_\d+_fun|closed_call|checkpoint|remat2?|custom_[jv]+p_call|main|")
_JIT = re.compile(r"p?jit\(_?(.*)\)")


class Place(NamedTuple):
    path: tuple[str, ...] = ()
    function: str = ""
    source: str = ""

    @property
    def origin(self) -> Origin:
        in_no_scope = all(part == "while" for part in self.path[:-1])
        function = [self.function] if in_no_scope and self.function.isidentifier() else []
        return Origin(".".join([*self.path[:-1], *function, *self.path[-1:]]), self.source)


class Places:
    def __init__(self, module: Message, file: str) -> None:
        """`file` is the one that MLIR calls "-", having read it from memory."""
        self._index, self._file = module.stack_frame_index, file

    def of(self, instruction: Instruction, caller: Place) -> Place:
        """What an instruction does not say itself, it takes from the one whose computation it is in."""
        metadata = instruction.proto.metadata
        text = metadata.op_name.partition(";")[0]  # XLA joins the names of what it merges
        function, source = self._frame(metadata)
        whole = not caller.path or (text.startswith(("jit(", "pjit(")) and "/" in text)
        parts = text.split("/")[bool(whole and "/" in text and _JIT.match(text)) :]
        path = [_JIT.sub(r"\1", part) for part in parts if not _MACHINERY.fullmatch(part)]
        if not (text or instruction.opcode in ("call", "fusion")):
            path = [instruction.proto.name]
        return Place(
            (*(() if whole else caller.path), *path), *((function, source) if source else caller[1:])
        )

    def _frame(self, metadata: Message) -> tuple[str, str]:
        """The innermost function, and its line. The index counts from 1."""
        index, file, function, line = self._index, metadata.source_file, "", metadata.source_line
        if 0 < metadata.stack_frame_id <= len(index.stack_frames):
            try:
                at = index.file_locations[
                    index.stack_frames[metadata.stack_frame_id - 1].file_location_id - 1
                ]
                file, line = index.file_names[at.file_name_id - 1], at.line
                function = index.function_names[at.function_name_id - 1].rpartition(".")[2]
            except IndexError:
                pass
        file = self._file if file == "-" else PureWindowsPath(file).name  # which takes either slash
        return function, f"{file}:{line}" if file and line else ""


def distinguished(names: Iterable[str]) -> list[str]:
    """A name that has been used already gains a number."""
    taken: dict[str, None] = {}
    uses = Counter[str]()
    for name in names:
        unique = name
        while unique in taken:
            uses[name] += 1
            unique = f"{name}_{uses[name]}"
        taken[unique] = None
    return list(taken)
