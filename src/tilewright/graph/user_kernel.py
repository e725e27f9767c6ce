"""`tw.Kernel`: a user's own assembly, with the NumPy function that says what it means.

The meaning is the reference, as for any operation: it folds constants, calibrates FP8, and judges accuracy.
The chip runs only the code. So the two are compared in the emulator before the kernel can be used, and
again for each length of row that it is used on.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Array, round_up
from tilewright.assembly import Profile
from tilewright.errors import CheckError, InputError
from tilewright.graph import ops
from tilewright.graph.ir import Type
from tilewright.kernels.user import Outcome, Signature, UserKernel
from tilewright.layout.view import Shape
from tilewright.numerics import F16_MAX, decode, encode

TOLERANCES = {"f16": 4e-3, "f32": 1e-5}
"""By default. In F16 that is about eight roundings."""

_WORDS = (1, 2, 5, 6, 7, 13, 18, 24, 59, 250, 1001)
_ROWS = ((1, 16), (2, 1), (7, 2), (6, 3), (3, 4), (13, 7), (2, 8), (1, 13), (5, 50), (7, 257))
"""The sizes that a new kernel is tried on. A number of columns is first rounded up to its `multiple`."""

OPERATORS: dict[str, "Kernel"] = {}
"""The kernel of each PyTorch operator that has one, by a name such as "mylib.swish"."""


class Kernel:
    """A kernel in the tile's assembly, for an elementwise operation or one on each row of the last axis.

    `assembly` is a routine for one worker, and `meaning` computes the same from F32 NumPy arrays. They are
    compared at once, on random values from `domain`, and InputError says where they differ by more than
    `tolerance`. `Graph.call` uses the kernel, and so does any model with the PyTorch `operator`.

    It has `operands` operands of `dtype`. For `kind="rows"`, the last `vectors` of them are a single row
    each, and `multiple` divides the length of a row. The manual's page on your own kernels has the rest.
    """

    def __init__(
        self,
        name: str,
        assembly: str,
        meaning: Callable[..., ArrayLike],
        *,
        kind: Literal["elementwise", "rows"] = "elementwise",
        dtype: Literal["f16", "f32"] = "f16",
        operands: int = 1,
        vectors: int = 0,
        multiple: int = 1,
        domain: tuple[float, float] = (-4.0, 4.0),
        tolerance: float | None = None,
        operator: object = None,
    ) -> None:
        self._signature = Signature(name, kind, dtype, operands, vectors)
        self.name = name
        self._meaning = meaning
        self._multiple = multiple
        self._domain = domain
        self._tolerance = TOLERANCES[dtype] if tolerance is None else tolerance
        self._widths: dict[int, int] = {}  # of the result, for each length of row that has been checked
        with self._errors():
            self._check_arguments(assembly)
            tied = None if operator is None else _operator_name(operator)
            self._code = UserKernel.from_source(self._signature, assembly)
            if kind == "elementwise":
                for words in _WORDS:
                    self._compare(self._samples(words * self._code.lanes))
            else:
                for rows, columns in _ROWS:
                    self._compare(self._samples(rows, round_up(columns, multiple)))
        if tied:
            OPERATORS[tied] = self

    def profile(self, *operands: ArrayLike) -> Profile:
        """The emulated cycles of one call on one tile, by source line."""
        with self._errors():
            arrays = [np.asarray(x, np.float32) for x in operands]
            self._check_shapes([x.shape for x in arrays])
            if not self._code.by_rows:
                arrays = [np.resize(x, round_up(x.size, self._code.lanes)) for x in arrays]
            arrays = self._operation(0).flattened(arrays)
            return self._emulate(arrays, self._evaluate(*arrays).shape[-1]).tile.profile()

    def __repr__(self) -> str:
        return f"<Kernel {self.name}: {self._signature.kind}, {self._signature.dtype}>"

    # Declaring

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (InputError, CheckError) as error:
            cause = str(error).removeprefix(f"user_{self.name}, ")
            raise InputError(f"the kernel {self.name}: {cause}") from error.__cause__

    def _check_arguments(self, assembly: object) -> None:
        if not isinstance(assembly, str):
            raise InputError(f"its assembly must be text, not {type(assembly).__name__}")
        if not callable(self._meaning):
            raise InputError(f"its meaning must be a function, not {type(self._meaning).__name__}")
        if type(self._multiple) is not int or not 1 <= self._multiple <= 4096:
            raise InputError(f"multiple must be a whole number from 1 to 4,096, not {self._multiple!r}")
        if self._multiple > 1 and self._signature.kind != "rows":
            raise InputError('only a kernel of the kind "rows" has a multiple')
        if not isinstance(self._tolerance, int | float) or not 0 <= self._tolerance < 1:
            raise InputError(f"tolerance must be a number from 0 to below 1, not {self._tolerance!r}")
        limits = list(self._domain) if isinstance(self._domain, tuple | list) else []
        numbers = len(limits) == 2 and all(isinstance(x, int | float | np.number) for x in limits)
        largest = F16_MAX if self._signature.dtype == "f16" else float(np.finfo(np.float32).max)
        if not numbers or not -largest <= limits[0] < limits[1] <= largest:
            raise InputError(f"domain must be a low and a high number of its dtype, not {self._domain!r}")

    def _samples(self, *shape: int) -> list[Array]:
        """Operands that the kernel's type holds exactly."""
        generator, dtype = np.random.default_rng(shape), self._code.dtype
        shapes = [shape] * self._whole_operands + [shape[-1:]] * self._signature.vectors
        return [decode(encode(generator.uniform(*self._domain, x), dtype)[0], dtype) for x in shapes]

    @property
    def _whole_operands(self) -> int:
        return self._signature.operands - self._signature.vectors

    def _evaluate(self, *operands: Array) -> Array:
        """The meaning of flat operands, or of matrices and vectors. A result of rows is a matrix too."""
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(self._meaning(*(x.copy() for x in operands)), np.float32)
        except Exception as error:
            shapes = ", ".join(str(list(x.shape)) for x in operands)
            raise InputError(f"its meaning failed on operands of {shapes}: {error!r}") from error
        shape = operands[0].shape
        if not self._code.by_rows and result.shape != shape:
            raise InputError(f"its meaning must keep the shape {list(shape)}, and gave {list(result.shape)}")
        if self._code.by_rows and (result.ndim != 2 or len(result) != shape[0] or not result.size):
            raise InputError(
                f"its meaning must give a row for each row of {list(shape)}, and gave {list(result.shape)}. "
                "A reduction needs keepdims=True"
            )
        return result

    def _emulate(self, operands: Sequence[Array], width: int) -> Outcome:
        code, shape = self._code, operands[0].shape
        sizes = (
            {"rows": shape[0], "columns": shape[1], "width": width} if code.by_rows else {"size": shape[0]}
        )
        call = code.table(np.zeros(1, np.int64), (), **sizes)
        if not code.fits(code.sizes(call)).all():
            raise InputError(f"operands of {list(shape)} are too large for one tile")
        padding = [(0, 0), (0, -shape[-1] % code.lanes)]
        outcome = code.emulate(call, [encode(np.pad(x, padding[-x.ndim :]), code.dtype)[0] for x in operands])
        if outcome.cycles > code.cycles(call)[0]:
            raise InputError("its time depends on its operands' values, which a kernel's may not")
        return outcome

    def _compare(self, operands: Sequence[Array]) -> int:
        """Hold the code to the meaning on these operands, and return the length of the result's rows."""
        expected, dtype = self._evaluate(*operands), self._code.dtype
        width, stored = expected.shape[-1], self._emulate(operands, expected.shape[-1]).result
        got = decode(stored.view(dtype.numpy), dtype).reshape(*expected.shape[:-1], -1)[..., :width]
        self._require_close("the code", got, expected, operands)
        return int(width)

    def _require_close(self, what: str, got: Array, expected: Array, operands: Sequence[Array]) -> None:
        """A result may be off by `tolerance` times the sum of its own size and the usual size."""
        dtype = self._code.dtype
        got, held = (decode(encode(x, dtype)[0], dtype) for x in (got, expected))
        sizes = np.abs(held[np.isfinite(held)])
        usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 0
        close = np.isclose(got, held, self._tolerance, self._tolerance * usual, equal_nan=True)
        if close.all():
            return
        index = np.unravel_index(close.argmin(), close.shape)
        if self._code.by_rows:
            where = f"at row {index[0]}, column {index[1]}, with {operands[0].shape[1]} columns"
        else:
            values = ", ".join(f"{x[index]:g}" for x in operands)
            where = f"for {values}, at element {index[0]} of {close.size}"
        raise InputError(
            f"{what} gives {got[index]:g} and the meaning gives {expected[index]:g} {where}. "
            f"{np.count_nonzero(~close)} of {close.size} results differ by more than the tolerance, "
            f"{self._tolerance:g}"
        )

    # Using

    def _check_shapes(self, shapes: Sequence[Shape]) -> None:
        if len(shapes) != self._signature.operands:
            raise InputError(f"it takes {self._signature.operands} operands, not {len(shapes)}")
        first, vectors = shapes[0], self._signature.vectors
        if list(shapes) != [first] * self._whole_operands + [first[-1:]] * vectors:
            rule = f", but for the last {vectors}, which are one row" if vectors else ""
            raise InputError(f"its operands must have one shape{rule}, not {[list(x) for x in shapes]}")
        if self._code.by_rows and (not first or not first[-1] or first[-1] % self._multiple):
            raise InputError(
                f"it takes rows whose length is a multiple of {self._multiple}, not {list(first)}"
            )

    def _operation(self, columns: int) -> ops.Custom:
        """For rows of this length, on which it is first checked. An elementwise kernel has 0."""
        if columns and columns not in self._widths:
            self._widths[columns] = self._compare(self._samples(2, columns))
        return ops.Custom(self._code, self._evaluate, columns, self._widths.get(columns, 0))


class Use(NamedTuple):
    """How a Graph calls a kernel on some operands."""

    op: ops.Custom
    shapes: list[Shape]  # of the operands, once they are broadcast
    fill: float  # a harmless value to pad them with


def use_of(kernel: Kernel, operands: Sequence[Type]) -> Use:
    """Raises InputError if the operands do not suit the kernel."""
    whole, (low, high) = kernel._whole_operands, kernel._domain
    with kernel._errors():
        if len({x.dtype for x in operands}) > 1 or not all(x.dtype.is_float for x in operands):
            listed = " and ".join(map(str, operands))
            raise InputError(f"its operands must have one floating-point type, not {listed}")
        shapes = [x.shape for x in operands]
        with suppress(ValueError):  # which the check of the shapes explains
            shapes[:whole] = [np.broadcast_shapes(*shapes[:whole])] * len(shapes[:whole])
        kernel._check_shapes(shapes)
        if kernel._code.by_rows:
            return Use(kernel._operation(shapes[0][-1]), shapes, 0)
        return Use(kernel._operation(0), shapes, 0 if low < 0 < high else (low + high) / 2)


def check_operator(kernel: Kernel, operator: Callable[..., Array], shape: Sequence[int]) -> None:
    """Hold the operator that a kernel stands for to the kernel's meaning, with rows as long as `shape`'s."""
    with kernel._errors():
        operands = kernel._samples(2, shape[-1]) if kernel._code.by_rows else kernel._samples(256)
        got, expected = operator(*operands), kernel._evaluate(*operands)
        if got.size != expected.size:
            raise InputError(f"the operator gives {list(got.shape)}, and the meaning {list(expected.shape)}")
        kernel._require_close("the operator", got.reshape(expected.shape), expected, operands)


def _operator_name(operator: Any) -> str:
    """Of a `torch.library.custom_op`, of its entry in `torch.ops`, or of a name such as "mylib::swish"."""
    names = [getattr(operator, x, None) for x in ("_qualname", "_qualified_op_name", "_name")]
    name = next((x for x in (operator, *names) if isinstance(x, str) and "::" in x), None)
    if name is None:
        raise InputError(
            f'operator must be a torch.library operator, or a name like "mylib::f": {operator!r}'
        )
    if name.startswith(("aten::", "prims::")):
        raise InputError(f"{name} is PyTorch's own. Define an operator with torch.library.custom_op")
    return name.partition(".")[0].replace("::", ".")
