"""Machine code on disk, named by a digest of all that went into it.

Numba's own cache notices a change in a function's file, but not in the helpers and constants that the
function takes from other files. The digest here follows every global that the function uses, to any depth.
It ignores paths, line numbers and docstrings, so an edit recompiles only the functions that it affects.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize

from tilewright.errors import InputError
from tilewright.files import replacing, user_cache_folder

LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
"""Their versions stand for their code."""
SETTINGS = ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")
"""Those of `numba.config` that change machine code."""
SEAL_BYTES = hashlib.sha256().digest_size


class CodeCache(caching.NullCache):
    """One function's entries. Each is a file that begins with its own checksum."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, argument_types: Any, context: Any) -> Any:
        context.refresh()
        try:
            data = self._path(argument_types).read_bytes()
        except (OSError, RuntimeError):
            return None
        seal, content = data[:SEAL_BYTES], data[SEAL_BYTES:]
        if hashlib.sha256(content).digest() != seal:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, argument_types: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that mean nothing to another process
            return
        content = serialize.dumps(result._reduce())
        with suppress(OSError, RuntimeError, InputError):  # each process then compiles afresh
            path = self._path(argument_types)
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(hashlib.sha256(content).digest() + content)

    def _path(self, argument_types: Any) -> Path:
        processor = self._dispatcher.targetctx.codegen().magic_tuple()
        name = digest((_toolchain(), processor, self._dispatcher, tuple(argument_types)))
        root = os.environ.get("NUMBA_CACHE_DIR")
        folder = Path(root) / "tilewright" if root else user_cache_folder()
        return folder / "code" / f"{self._dispatcher.__name__}-{name}"


@cache
def _toolchain() -> tuple[object, ...]:
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    own_source = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return *versions, *own_source, *(repr(getattr(numba.config, name)) for name in SETTINGS)


def digest(value: object) -> str:
    """A name for a value and all that it refers to, which is the same in every process."""
    return hashlib.sha256(repr(_describe(value, {})).encode()).hexdigest()[:32]


def _describe(value: Any, seen: dict[int, int]) -> object:
    """The value as nested lists of text. `seen` numbers the functions and classes met so far."""
    if isinstance(value, FunctionType | type) and not _is_library(value.__module__):
        if id(value) in seen:
            return f"#{seen[id(value)]}"
        seen[id(value)] = len(seen)
        parts = _parts_of_class(value) if isinstance(value, type) else _parts_of_function(value)
        return [value.__module__, value.__qualname__, *(_describe(part, seen) for part in parts)]
    if (contents := _contents(value)) is not None:
        return [type(value).__name__, *(_describe(part, seen) for part in contents)]
    if isinstance(value, ModuleType):
        return value.__name__
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    return repr(value)


def _is_library(module: str | None) -> bool:
    return (module or "builtins").partition(".")[0] in LIBRARIES


def _contents(value: Any) -> list[object] | None:
    """What decides a value whose `repr` does not say it all, or None."""
    if isinstance(value, tuple | list):
        return [*value, *getattr(value, "_fields", ())]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, CodeType):
        counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags
        return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, counts]
    if isinstance(value, numba.types.BaseTuple):  # the type of an argument
        return [getattr(value, "instance_class", None), *value]
    if isinstance(value, numba.core.dispatcher.Dispatcher):
        return [value.py_func, value.targetoptions]
    if isinstance(value, numba.core.extending._Intrinsic):
        return [value._defn]
    if isinstance(value, property | staticmethod | classmethod):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, Enum):
        return [value.value]
    return None


def _parts_of_class(kind: type) -> Iterator[object]:
    if issubclass(kind, Enum):
        yield dict(kind.__members__)
    elif issubclass(kind, tuple):
        yield getattr(kind, "_fields", ()), getattr(kind, "_field_defaults", {})
    else:  # one that an intrinsic uses to write LLVM's IR
        yield kind.__bases__
        yield {name: x for name, x in vars(kind).items() if callable(x) or not name.startswith("__")}


def _parts_of_function(function: Callable[..., Any]) -> Iterator[object]:
    code = function.__code__
    yield code.replace(co_consts=tuple(None if x is function.__doc__ else x for x in code.co_consts))
    yield function.__defaults__, function.__kwdefaults__
    yield [cell.cell_contents for cell in function.__closure__ or ()]
    names = sorted(set(_names_in(code)))
    namespaces = [function.__globals__]
    for namespace in namespaces:  # which grow by each module that is reached, for the sake of `module.NAME`
        for name in filter(namespace.__contains__, names):
            yield name, (value := namespace[name])
            is_ours = isinstance(value, ModuleType) and not _is_library(value.__name__)
            if is_ours and not any(vars(value) is known for known in namespaces):
                namespaces.append(vars(value))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
