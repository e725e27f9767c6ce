"""Running `torch.export` on a module, and leaving the module as it was."""

import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch._dynamo.convert_frame import compile_lock
from torch.export import ExportedProgram, _trace
from torch.fx import config
from torch.fx.experimental import symbolic_shapes
from torch.utils import _pytree as pytree

from tilewright.errors import Error, InputError, UnsupportedError
from tilewright.frontends.pytorch.experts import experts_without_routing
from tilewright.frontends.pytorch.meta import lacks_values, stand_in
from tilewright.frontends.pytorch.nodes import source_in
from tilewright.frontends.pytorch.supervisor import Supervisor
from tilewright.frontends.pytorch.tensors import empty_like_exactly, may_overlap_itself

TRACING = compile_lock
"""Held while PyTorch traces or runs a model. Tracing patches the whole process, so threads take turns.

It is Dynamo's own lock, so that they also take turns with `torch.compile`.
"""

_BUFFER_HOOKS = torch.nn.modules.module._global_buffer_registration_hooks


def export(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    """The module in evaluation mode, traced on copies of the example inputs."""
    _refuse_quantised_tensors(module)
    args, kwargs = pytree.tree_map_only(np.ndarray, lambda x: torch.from_numpy(x.copy()), (args, kwargs))
    # Export would take one tensor that is given twice for two names of one input.
    args, kwargs = pytree.tree_map_only(torch.Tensor, _copied, (args, kwargs))
    with torch.no_grad(), inferring(module):
        try:
            with (
                _assignments_as_writes(module),
                experts_without_routing(module),
                Supervisor(),
                _without_stack_traces(),
                _keeping_lists_of_weights(),
                _without_debugging_output(),
            ):
                return torch.export.export(module, args, kwargs, strict=False)
        except Error:
            raise
        except Exception as error:
            failure = error
        try:
            with restoring(list(module.buffers())):
                module(*args, **kwargs)
        except Exception as error:
            raise InputError(f"the model cannot run on the example inputs: {first_line(error)}") from error
    raise UnsupportedError(_why_not_traced(failure)) from failure


def _refuse_quantised_tensors(model: torch.nn.Module) -> None:
    """The modules of `torch.ao.quantization` keep their weights in a form that export cannot read."""
    for path, part in model.named_modules():
        if type(part).__module__.startswith("torch.ao.nn.") and hasattr(part, "_packed_params"):
            raise UnsupportedError(
                f"{path or 'the model'} was quantised by torch.ao.quantization, which torch.export cannot "
                "trace. Compile the float model with --weight-format int8, or a quantised ONNX file"
            )


def _why_not_traced(failure: Exception) -> str:
    reason = first_line(failure)
    if isinstance(failure, symbolic_shapes.GuardOnDataDependentSymNode):
        reason = (
            "a branch, a loop or a size depends on data. Use torch.where or torch.cond for a branch, and a "
            "fixed number for a size. In a mixture of experts, loop over every expert, and remove a test "
            "that only skips one without tokens, such as `if mask.any()`"
        )
    source = source_in("".join(traceback.format_tb(failure.__traceback__)))
    return f"torch.export cannot trace the model, at {source}: {reason}"


@contextmanager
def _without_debugging_output() -> Iterator[None]:
    """When control depends on data, export prints all that it has traced, which would bury the refusal."""
    with (
        patch.object(_trace, "print", lambda *_, **__: None, create=True),
        patch.object(symbolic_shapes.log, "disabled", True),
    ):
        yield


def _without_stack_traces() -> AbstractContextManager[object]:
    """The supervisor finds each node's line, in much less time than export takes for a whole stack."""
    return patch.object(config, "do_not_emit_stack_traces", True, create=True)


@contextmanager
def _keeping_lists_of_weights() -> Iterator[None]:
    """A recurrent layer lists its own weights again when it is traced, which export takes for new state.

    So each layer gets its old list back after a call.
    """

    def restoring_the_list(forward: Callable[..., object]) -> Callable[..., object]:
        @wraps(forward)
        def call(layer: Any, *args: object, **kwargs: object) -> object:
            before = layer._flat_weights, layer._flat_weight_refs
            try:
                return forward(layer, *args, **kwargs)
            finally:
                layer._flat_weights, layer._flat_weight_refs = before

        return call

    with ExitStack() as stack:
        for kind in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN):
            stack.enter_context(patch.object(kind, "forward", restoring_the_list(kind.forward)))
        yield


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that keeps the strides where it can, since they decide whether a reshape makes a view."""
    if lacks_values(tensor):
        copy: torch.Tensor = stand_in(
            torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        )
        return copy
    if tensor.layout is not torch.strided or may_overlap_itself(tensor):
        return tensor.detach().clone()
    return empty_like_exactly(tensor).copy_(tensor.detach())


# The module's own state


@contextmanager
def inferring(model: object) -> Iterator[None]:
    """Put a module in evaluation mode for the length of the context."""
    modes = {x: x.training for x in model.modules()} if isinstance(model, torch.nn.Module) else {}
    try:
        _set_modes(dict.fromkeys(modes, False))
        yield
    finally:
        _set_modes(modes)


def _set_modes(modes: Mapping[torch.nn.Module, bool]) -> None:
    """Set parents first, and by `train`, which a module may override, and which an exported one refuses."""
    for module, training in modes.items():
        if module.training != training:
            with suppress(NotImplementedError):
                module.train(training)
            module.training = training


@contextmanager
def restoring(tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    """Undo writes to `tensors`, and assignments to any module's buffers, when the context ends."""
    contents = [(x.detach(), x.detach().clone()) for x in tensors if not lacks_values(x)]
    replaced: dict[torch.nn.Module, dict[str, torch.Tensor | None]] = {}
    thread = threading.get_ident()

    def note(module: torch.nn.Module, name: str, new: object) -> None:
        if name in module._buffers and threading.get_ident() == thread:
            replaced.setdefault(module, dict(module._buffers))

    try:
        with torch.nn.modules.module.register_module_buffer_registration_hook(note):
            yield
    finally:
        for module, buffers in replaced.items():
            module._buffers.update(buffers)
        with torch.inference_mode():
            for tensor, saved in contents:
                if not torch.equal(tensor, saved):
                    tensor.copy_(saved)


@contextmanager
def _assignments_as_writes(model: torch.nn.Module) -> Iterator[None]:
    """Trace `self.buffer = new` as a write to the buffer at the end of the call.

    Export's own way fails for a submodule's buffer, and returns the new contents where a model returns
    the old.
    """
    paths = {part: f"{path}." if path else "" for path, part in model.named_modules()}
    replaced: dict[tuple[torch.nn.Module, str], torch.Tensor | None] = {}
    during_the_call = ExitStack()
    thread = threading.get_ident()

    def note(module: torch.nn.Module, name: str, new: object) -> None:
        is_being_made = module not in paths and name not in module._buffers
        if not is_being_made and threading.get_ident() == thread:
            replaced.setdefault((module, name), module._buffers.get(name))

    def put_back() -> None:
        for (module, name), old in replaced.items():
            module._buffers[name] = old

    def begin(*_: object) -> None:
        during_the_call.enter_context(patch.dict(_BUFFER_HOOKS, {-1: note}, clear=True))
        during_the_call.callback(put_back)

    def end(_module: object, _arguments: object, results: Any) -> Any:
        writes = []
        with during_the_call:
            for (module, name), old in replaced.items():
                new = module._buffers.get(name)
                if old is None or new is None or (old.shape, old.dtype) != (new.shape, new.dtype):
                    raise UnsupportedError(
                        f"the model gives its buffer {paths.get(module, '')}{name} a new shape or type. "
                        "State has a fixed size: make the buffer as large as it will get, and write into it"
                    )
                if new is not old:
                    writes.append((old, new.clone()))
        if writes:
            results = pytree.tree_map_only(torch.Tensor, torch.clone, results)
        for buffer, contents in writes:
            buffer.copy_(contents)
        return results

    with (
        _as_before_export(model),
        model.register_forward_pre_hook(begin, prepend=True),
        model.register_forward_hook(end),
        during_the_call,
    ):
        yield


@contextmanager
def _as_before_export(model: torch.nn.Module) -> Iterator[None]:
    """If the call fails, what it puts back is export's own hook and fake buffers. This removes those."""
    buffers = {part: dict(part._buffers) for part in model.modules()}
    try:
        with patch.dict(_BUFFER_HOOKS):
            yield
    finally:
        for part, own in buffers.items():
            part._buffers.clear()
            part._buffers.update(own)
