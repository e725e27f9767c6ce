"""Watching each call of PyTorch that a model makes while it is exported."""

import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.nodes import OUR_FOLDER
from tilewright.frontends.pytorch.rules.recurrent import stand_in

_IN_PLACE = re.compile(r"[a-z]\w*_|__i(add|sub|mul|truediv|floordiv|div)__")
_MASKS = (torch.bool, torch.uint8)


class _Sum(NamedTuple):
    """A tensor that was made by adding a number to another."""

    result: torch.Tensor
    operand: torch.Tensor
    number: int
    versions: tuple[int, int]  # of the two tensors then, since either may be written to later


class Supervisor(TorchFunctionMode):
    """Makes up for what export lacks.

    - Export keeps only the lines of functions named `forward`, so this notes the line that made the call.
    - Export cannot trace `x[position] = y` where the position is a scalar tensor, so this selects first.
      Nor can it trace `x[position : position + n] = y`, so this lists the positions.
    - Export loses track of `x.data`, so this uses `x.detach()`.
    - Export gives `bincount` a length that depends on data, so this counts into `minlength` places.
    - Export really writes to a tensor that belongs to no module, so this undoes that.
    - Export runs every step of a recurrent layer, so this calls an operation that stands in for the layer.
    """

    def __init__(self) -> None:
        super().__init__()
        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._data: list[tuple[torch.Tensor, torch.Tensor]] = []  # tensors, with what stood for their `.data`
        self._sums: dict[int, _Sum] = {}  # by the id of the result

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
            args = (args[0], self._with_window_listed(args[1]), args[2])
        if getattr(function, "__self__", None) is torch.Tensor.data:
            function = self._get_data if name == "__get__" else self._set_data
        if name == "_pack_padded_sequence":
            raise UnsupportedError("a packed sequence has a shape that depends on data: keep it padded")
        if name == "bincount":
            function = _count_into_fixed_bins
        result: Any = stand_in(function, args, kwargs) or function(*args, **kwargs or {})
        if name in ("add", "__add__", "__radd__") and not kwargs and _is_offset(*args):
            self._sums[id(result)] = _Sum(result, args[0], args[1], (result._version, args[0]._version))
        for node in reversed(mode.tracer.graph.nodes):
            if node is last:
                break
            if node.op == "call_function":
                _note_line(node, sys._getframe(1))
        return result

    def _get_data(self, tensor: torch.Tensor) -> torch.Tensor:
        self._data.append((tensor, tensor.detach()))
        return self._data[-1][1]

    def _set_data(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        """Only `x.data += y` and the like can be followed, which assign what is there already."""
        if not any(tensor is owner and data is own for owner, own in reversed(self._data)):
            raise UnsupportedError(
                "the model assigns to a tensor's `.data`: write into it with `copy_` instead"
            )

    def _with_window_listed(self, key: Any) -> Any:
        """The key with a list of positions in place of a slice of known length whose start is data."""
        items = list(key) if isinstance(key, tuple) else [key]
        if not all(x is None or x is Ellipsis or type(x) in (int, slice) for x in items):
            return key  # another list of positions would be broadcast with this one
        for axis, item in enumerate(items):
            if isinstance(item, slice) and item.step is None and (length := self._length(item)):
                items[axis] = torch.arange(length) + item.start
                return tuple(items)
        return key

    def _length(self, window: slice) -> int | None:
        if isinstance(window.start, torch.SymInt) and isinstance(window.stop, torch.SymInt):
            length = (window.stop - window.start).node.expr
            return int(length) if length.is_number else None
        known = self._sums.get(id(window.stop))
        if known is None or known.operand is not window.start:
            return None
        return known.number if known.versions == (known.result._version, known.operand._version) else None


def _count_into_fixed_bins(
    input: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0
) -> torch.Tensor:
    """`bincount`, in which a value of `minlength` or more is dropped with a warning when the model runs."""
    if not minlength:
        raise UnsupportedError("the length of bincount's result depends on data: fix it by giving minlength")
    if weights is None:
        weights = torch.ones_like(input, dtype=torch.int64)
    elif weights.dtype is not torch.float32:
        weights = weights.double()
    return weights.new_zeros(minlength).index_add(0, input.long(), weights)


def _is_offset(tensor: Any, number: Any, *_: Any) -> bool:
    """Whether a sum may be the end of a window: one integer, plus a number."""
    if not isinstance(tensor, torch.Tensor) or tensor.is_inference():
        return False
    is_single = tensor.ndim <= 1 and statically_known_true(tensor.numel() == 1)  # its length may be data
    return type(number) is int and is_single and not tensor.is_floating_point()


def _is_real(x: object) -> bool:
    return isinstance(x, torch.Tensor) and not isinstance(x, FakeTensor)


def _note_line(node: torch.fx.Node, frame: FrameType | None) -> None:
    """Give a node the innermost line of the model's source that is not PyTorch's, as a traceback prints it.

    A model that is made only of PyTorch's own modules has the line of one of those.
    """
    while frame and not frame.f_code.co_filename.startswith(OUR_FOLDER):
        line = f'File "{frame.f_code.co_filename}", line {frame.f_lineno}'
        if not frame.f_code.co_filename.startswith("<eval_with_key>"):  # which is the code of a traced graph
            if frame.f_globals.get("__name__", "torch").partition(".")[0] != "torch":
                node.stack_trace = line
                return
            if frame.f_code.co_name == "forward":
                node.stack_trace = node.stack_trace or line
        frame = frame.f_back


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
