"""Compiling functions with Numba on their first call.

A first run spends much of its time here, so this does less work than `numba.njit`. Only a function that
Python calls gets wrappers, LLVM's optimisation, machine code and an entry in the cache. One that compiled
code calls stays as LLVM's IR, and is optimised with its caller. It is compiled once for each list of types,
where Numba would compile it again for each constant argument, and for an int32 in place of an int64.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher

from tilewright.jit.cache import CodeCache
from tilewright.progress import one_more

Function = TypeVar("Function", bound=Callable[..., Any])

STAGE = "Building native code"
OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit(function: Function, **options: bool) -> Function:
    """Compile on first use. The code releases the GIL, and divides by zero as IEEE 754 does."""
    if numba.config.DISABLE_JIT:
        return function
    return cast(Function, _CalledFromPython(function, OPTIONS | options))


def leaf(function: Function) -> Function:
    """`jit` for hot code that allocates nothing, and so need not count references to its arrays."""
    return jit(function, _nrt=False)


class _CalledFromPython(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_MachineCodeCompiler)
        self._cache = CodeCache(self)
        self._callee = _CalledFromCompiledCode(function, options)

    @property
    def _numba_type_(self) -> Any:
        """What compiled code sees in place of this object."""
        return self._callee._numba_type_


class _CalledFromCompiledCode(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_IntermediateCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(_general, args)), kws)

    def add_overload(self, result: Any) -> None:
        result = result._replace(entry_point=object())  # there is none, but Numba uses it as a key
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result


def _general(kind: Any) -> Any:
    """The type of a parameter, for an argument of this type. Numba does its arithmetic in 64 bits anyway."""
    if isinstance(kind, types.IntegerLiteral | types.BooleanLiteral):
        kind = kind.literal_type
    return types.int64 if kind == types.int32 else kind


_WRAPPER_PREFIX = "_ZN7cpython"


class _IntermediateLibrary(JITCodeLibrary):
    """LLVM's IR that is only ever linked into other libraries."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _IntermediateCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        # Not among the options, since Numba compiles its own functions again for each set of those.
        self.state.flags.no_compile = self.state.flags.no_cpython_wrapper = True
        return super().define_pipelines()

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _IntermediateLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _MachineCodeLibrary(JITCodeLibrary):
    """A function with its wrapper and all that it calls, which LLVM optimises once, as a whole."""

    _optimize_functions = _IntermediateLibrary._optimize_functions

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and not function.name.startswith(_WRAPPER_PREFIX):
                function.linkage = "internal"  # so that no copy is kept of what has been inlined
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = True
        tuning.loop_unrolling = tuning.loop_interleaving = False  # they take long, and gain little
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _MachineCodeCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _MachineCodeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with one_more(STAGE), _without_garbage_collection():
            return super().compile_extra(function)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Numba makes millions of objects that outlive a collection, and each collection would visit them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
