"""Running `torch.export` on a module, and leaving the module as it was."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch._dynamo.convert_frame import compile_lock
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from tilewright.errors import Error, InputError, UnsupportedError
from tilewright.frontends.pytorch.tensors import empty_like_exactly, may_overlap_itself

TRACING = compile_lock
"""Held while PyTorch traces or runs a model. Tracing patches the whole process, so threads take turns.

It is Dynamo's own lock, so that they also take turns with `torch.compile`.
"""

_OURS = f"{Path(__file__).parents[2]}{os.sep}"


def export(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
    """The module in evaluation mode, traced on copies of the example inputs."""
    args, kwargs = pytree.tree_map_only(np.ndarray, lambda x: torch.from_numpy(x.copy()), (args, kwargs))
    # Export would take one tensor that is given twice for two names of one input.
    args, kwargs = pytree.tree_map_only(torch.Tensor, _copied, (args, kwargs))
    with torch.no_grad(), inferring(module):
        try:
            with _assignments_as_writes(module), _Supervisor():
                return torch.export.export(module, args, kwargs, strict=False)
        except Error:
            raise
        except Exception as error:
            failure = error
        try:
            with restoring(module, list(module.buffers())):
                module(*args, **kwargs)
        except Exception as error:
            raise InputError(f"the model cannot run on the example inputs: {first_line(error)}") from error
    raise UnsupportedError(f"torch.export cannot trace the model: {first_line(failure)}") from failure


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that keeps the strides where it can, since they decide whether a reshape makes a view."""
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
def restoring(module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    """Undo writes to `tensors`, and assignments to the module's buffers, when the context ends."""
    buffers = {part: dict(part._buffers) for part in module.modules()}
    contents = [(x.detach(), x.detach().clone()) for x in tensors]
    try:
        yield
    finally:
        for part, own in buffers.items():
            part._buffers.clear()
            part._buffers.update(own)
        with torch.inference_mode():
            for tensor, saved in contents:
                if not torch.equal(tensor, saved):
                    tensor.copy_(saved)


@contextmanager
def _assignments_as_writes(module: torch.nn.Module) -> Iterator[None]:
    """Trace `self.buffer = new` as a write to the buffer at the end of the call.

    Export's own way fails for a submodule's buffer, and returns the new contents where a model returns
    the old.
    """
    before: dict[tuple[str, torch.nn.Module], dict[str, torch.Tensor | None]] = {}
    during_the_call = ExitStack()

    def begin(*_: object) -> None:
        before.update({(path, part): dict(part._buffers) for path, part in module.named_modules()})
        hooks = torch.nn.modules.module._global_buffer_registration_hooks
        during_the_call.enter_context(patch.dict(hooks, clear=True))

    def end(_module: object, _arguments: object, results: Any) -> Any:
        during_the_call.close()
        writes = [write for (path, part), old in before.items() for write in _assigned(path, part, old)]
        if writes:
            results = pytree.tree_map_only(torch.Tensor, torch.clone, results)
        for buffer, contents in writes:
            buffer.copy_(contents)
        return results

    with (
        restoring(module, []),
        module.register_forward_pre_hook(begin, prepend=True),
        module.register_forward_hook(end),
        during_the_call,
    ):
        yield


def _assigned(
    path: str, module: torch.nn.Module, before: Mapping[str, torch.Tensor | None]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Put back each buffer that has been replaced, and give it with a copy of its replacement."""
    for name, new in list(module._buffers.items()):
        old = before.get(name)
        if new is old:
            continue
        if old is None or new is None or (old.shape, old.dtype) != (new.shape, new.dtype):
            raise UnsupportedError(
                f"the model gives its buffer {f'{path}.{name}'.lstrip('.')} a new shape or type. "
                "State has a fixed size: make the buffer as large as it will get, and write into it"
            )
        module._buffers[name] = old
        yield old, new.clone()


# Each call that the model makes


class _Supervisor(TorchFunctionMode):
    """Sees each call of PyTorch during export, and makes up for what export lacks.

    - Export keeps only the lines of functions named `forward`, so this notes the line that made the call.
    - Export cannot trace `x[position] = y` where the position is a scalar tensor, so this selects first.
    - Export loses track of `x.data`, so this uses `x.detach()`.
    - Export really writes to a tensor that belongs to no module, so this undoes that.
    """

    def __init__(self) -> None:
        super().__init__()
        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        for tensor, saved in reversed(self._overwritten):
            tensor.copy_(saved)

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling() or not (mode := get_proxy_mode()):
            return function(*args, **kwargs or {})
        name = getattr(function, "__name__", "")
        last = next(iter(reversed(mode.tracer.graph.nodes)), None)
        if args and _is_real(args[0]) and _IN_PLACE.fullmatch(name):
            with _disable_current_modes():
                self._overwritten.append((args[0], args[0].clone()))
        if name == "__setitem__":
            args = (*_with_scalars_selected(*args[:2]), args[2])
        if getattr(function, "__self__", None) is torch.Tensor.data:
            function = torch.Tensor.detach if name == "__get__" else _set_data
        result = function(*args, **kwargs or {})
        for node in reversed(mode.tracer.graph.nodes):
            if node is last:
                break
            if node.op == "call_function" and (line := _calling_line(sys._getframe(1))):
                node.meta["stack_trace"] = line
        return result


_IN_PLACE = re.compile(r"[a-z]\w*_|__i(add|sub|mul|truediv|floordiv|div)__")


def _set_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    """Only `x.data += y` and the like can be followed, which assign the memory that is there already."""
    places = [(x.untyped_storage(), x.shape, x.stride(), x.storage_offset()) for x in (tensor, data)]
    if places[0] != places[1]:
        raise UnsupportedError("the model assigns to a tensor's `.data`: write into it with `copy_` instead")


def _is_real(x: object) -> bool:
    return isinstance(x, torch.Tensor) and not isinstance(x, FakeTensor)


def _calling_line(frame: FrameType | None) -> str:
    """The innermost line of the model's source that is not PyTorch's, as a traceback prints it."""
    while frame and not frame.f_code.co_filename.startswith(_OURS):
        is_generated = frame.f_code.co_filename.startswith("<eval_with_key>")
        if not is_generated and frame.f_globals.get("__name__", "torch").partition(".")[0] != "torch":
            return f'File "{frame.f_code.co_filename}", line {frame.f_lineno}'
        frame = frame.f_back
    return ""


def _with_scalars_selected(tensor: torch.Tensor, key: Any) -> tuple[torch.Tensor, Any]:
    """A view and a key that mean the same as `tensor[key]`, with no scalar tensor in the key."""
    items = list(key) if isinstance(key, tuple) else [key]
    if not any(map(_is_scalar_position, items)):
        return tensor, key
    spare = tensor.ndim - sum(map(_axes_indexed, items))
    axis, rest = 0, []
    for item in items:
        if _is_scalar_position(item):
            position: Any = item.item() if isinstance(item, torch.Tensor) else item
            tensor = tensor.select(axis, position)
        else:
            axis += spare if item is Ellipsis else _axes_indexed(item)
            rest.append(item)
    return tensor, tuple(rest) or ...


def _is_scalar_position(item: object) -> bool:
    if isinstance(item, torch.Tensor):
        return item.ndim == 0 and item.dtype not in _MASKS
    return isinstance(item, torch.SymInt)


def _axes_indexed(item: object) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    if isinstance(item, list | np.ndarray) and np.asarray(item).dtype == bool:
        return np.ndim(item)
    return item.ndim if isinstance(item, torch.Tensor) and item.dtype in _MASKS else 1


_MASKS = (torch.bool, torch.uint8)
