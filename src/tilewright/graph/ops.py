"""The kinds of operation, each with its typing rule and its NumPy meaning.

Operands of an operation have one type and matching shapes: the builder makes every broadcast and
every change of axis an explicit view.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tilewright.arrays import Array, round_up
from tilewright.errors import InputError
from tilewright.graph.ir import Block, Op, Type
from tilewright.kernels.functions import FLOATS, FUNCTIONS, NUMBERS, REDUCTIONS, reducing_ufunc
from tilewright.kernels.sorting import Ordering, ranks
from tilewright.kernels.user import UserKernel
from tilewright.layout import View
from tilewright.layout.view import Shape
from tilewright.numerics import DType, encode

Scale = tuple[int, ...]
"""The exponent of an FP8 tensor's scale: one, or one for each iteration of a loop."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def _common_dtype(*operands: Type) -> DType:
    listed = " and ".join(map(str, operands))
    require(len({operand.dtype for operand in operands}) == 1, f"operands differ in type: {listed}")
    return operands[0].dtype


def _require_kind(what: str, dtype: DType, kinds: str) -> None:
    require(dtype.kind in kinds, f"{what} does not take {dtype} operands: cast them first")


@dataclass(frozen=True)
class Reindex(Op):
    """Any static index map: reshape, transpose, slice, broadcast, reverse, pad or sliding windows."""

    view: View
    shape: Shape

    @property
    def kind(self) -> str:
        return "reshape" if self.view.is_identity else "view"

    def infer(self, *operands: Type) -> list[Type]:
        (source,) = operands
        sizes = math.prod(source.shape), math.prod(self.shape)
        require(
            sizes == (self.view.source_size, self.view.size), f"cannot view {source} as {list(self.shape)}"
        )
        require(source.dtype.is_float or self.view.fill == 0, f"a view of {source} can only fill with 0")
        return [Type(self.shape, source.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [self.view.apply(operands[0], self.shape)]

    def __str__(self) -> str:
        return "reshape" if self.view.is_identity else f"view{self.view}"


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    @property
    def kind(self) -> str:
        return "concat"

    def infer(self, *operands: Type) -> list[Type]:
        others = {(len(o.shape), o.shape[: self.axis], o.shape[self.axis + 1 :]) for o in operands}
        require(len(others) == 1, f"cannot join {' and '.join(map(str, operands))} along axis {self.axis}")
        ((_, before, after),) = others
        return [Type((*before, sum(o.shape[self.axis] for o in operands), *after), _common_dtype(*operands))]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [np.concatenate(operands, self.axis)]

    def __str__(self) -> str:
        return f"concat[{self.axis}]"


@dataclass(frozen=True)
class Map(Op):
    """A function of each element: one of `FUNCTIONS`. The condition of a `select` is boolean."""

    function: str
    masks: bool = False  # whether it is a sum or difference in which the least F16 means "never"

    @property
    def kind(self) -> str:
        return self.function

    def infer(self, *operands: Type) -> list[Type]:
        name = self.function
        require(name in FUNCTIONS, f"unknown function {name!r}; there are: {', '.join(FUNCTIONS)}")
        function = FUNCTIONS[name]
        require(
            len(operands) == function.arity, f"{name} takes {function.arity} operands, not {len(operands)}"
        )
        require(len({operand.shape for operand in operands}) == 1, "operands differ in shape")
        if name == "select":
            require(operands[0].dtype is DType.BOOL, f"a condition is boolean, not {operands[0]}")
        dtype = _common_dtype(*operands[name == "select" :])
        _require_kind(name, dtype, function.kinds)
        return [Type(operands[0].shape, DType.BOOL if function.tests else dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [FUNCTIONS[self.function](*operands)]


@dataclass(frozen=True)
class Cast(Op):
    """To an integer: towards zero and saturating, with 0 for NaN. To a boolean: whether it is not 0."""

    dtype: DType

    @property
    def kind(self) -> str:
        return "cast"

    def infer(self, *operands: Type) -> list[Type]:
        (source,) = operands
        return [Type(source.shape, self.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        (source,) = operands
        return [np.asarray(source, np.float32) if self.dtype.is_float else encode(source, self.dtype)[0]]


@dataclass(frozen=True)
class Reduce(Op):
    """The sum, prod, max or min along the last axis; if it is floating-point, times `scale`."""

    function: str
    scale: float = 1.0

    @property
    def kind(self) -> str:
        return f"reduce_{self.function}"

    def infer(self, *operands: Type) -> list[Type]:
        (source,) = operands
        require(self.function in REDUCTIONS, f"unknown reduction {self.function!r}")
        require(source.shape, "a scalar has no axis to reduce")
        kinds = FUNCTIONS[REDUCTIONS[self.function]].kinds
        _require_kind(
            *((self.function, source.dtype, kinds) if self.scale == 1 else ("mean", source.dtype, FLOATS))
        )
        return [Type(source.shape[:-1], source.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        (source,) = operands
        result = np.asarray(getattr(source, self.function)(axis=-1)).astype(source.dtype)
        return [result if self.scale == 1 else result * np.float32(self.scale)]

    def __str__(self) -> str:
        return self.kind + (f"[× {self.scale:g}]" if self.scale != 1 else "")


@dataclass(frozen=True)
class Sort(Op):
    """Sorts keys along the last axis, each with its integer value. Equal keys go by ascending value.

    One that `merges` is promised that both halves of each row are sorted, and are a power of two long.
    """

    ordering: Ordering
    merges: bool = False

    @property
    def kind(self) -> str:
        return "merge" if self.merges else "sort"

    def infer(self, *operands: Type) -> list[Type]:
        keys, values = operands
        require(keys.shape and values == Type(keys.shape, DType.I32), f"cannot sort {values} by {keys}")
        _require_kind("a sort", keys.dtype, "fi")
        return [keys, values]

    def places(self, keys: Array, values: Array) -> Array:
        """Where in its row each element of the results was."""
        return ranks(keys, values, self.ordering).argsort(kind="stable")

    def evaluate(self, *operands: Array) -> list[Array]:
        places = self.places(*operands)
        return [np.take_along_axis(x, places, -1) for x in operands]


@dataclass(frozen=True)
class Gather(Op):
    """The rows of a table [n, e] at positions [m]. A position outside the table gives zeros."""

    @property
    def kind(self) -> str:
        return "gather"

    def infer(self, *operands: Type) -> list[Type]:
        table, positions = operands
        _require_table(table, positions)
        return [Type((*positions.shape, table.shape[1]), table.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        table, positions = operands
        rows = table.take(positions, 0, mode="clip")
        rows[(positions < 0) | (positions >= len(table))] = 0
        return [rows]


@dataclass(frozen=True)
class Update(Op):
    """A table [n, e] with windows [m, w, e] written in turn from positions [m]. What misses it is dropped.

    If it is `in_place`, nothing reads the old table afterwards, so the result may take its buffer.
    """

    in_place: bool = False

    @property
    def kind(self) -> str:
        return "update"

    def infer(self, *operands: Type) -> list[Type]:
        table, positions, windows = operands
        _require_table(table, positions)
        require(
            len(windows.shape) == 3 and windows.shape[::2] == (*positions.shape, table.shape[1]),
            f"cannot write {windows} into {table} at {positions}",
        )
        return [Type(table.shape, _common_dtype(table, windows))]

    def evaluate(self, *operands: Array) -> list[Array]:
        table, positions, windows = operands
        rows, result = positions[:, None] + np.arange(windows.shape[1]), table.copy()
        inside = (rows >= 0) & (rows < len(table))
        result[rows[inside]] = windows[inside]
        return [result]


@dataclass(frozen=True)
class Scatter(Op):
    """A table [n, e] with updates [m, e] combined into its rows at positions [m], by sum, prod, max or min.

    What misses the table is dropped, with a warning unless it `drops_quietly`.
    """

    function: str
    drops_quietly: bool = False

    @property
    def kind(self) -> str:
        return f"scatter_{self.function}"

    def infer(self, *operands: Type) -> list[Type]:
        table, positions, updates = operands
        require(self.function in REDUCTIONS, f"unknown reduction {self.function!r}")
        _require_table(table, positions)
        require(
            updates.shape == (*positions.shape, table.shape[1]),
            f"cannot scatter {updates} into {table} at {positions}",
        )
        _require_kind("a scatter", table.dtype, NUMBERS)
        return [Type(table.shape, _common_dtype(table, updates))]

    def evaluate(self, *operands: Array) -> list[Array]:
        table, positions, updates = operands
        inside, result = (positions >= 0) & (positions < len(table)), table.copy()
        reducing_ufunc(self.function).at(result, positions[inside], updates[inside])
        return [result]


def _require_table(table: Type, positions: Type) -> None:
    require(positions.dtype is DType.I32, f"positions are integers, not {positions}")
    require((len(table.shape), len(positions.shape)) == (2, 1), f"cannot index {table} with {positions}")


@dataclass(frozen=True)
class MatMul(Op):
    """[..., m, k] times [k, n], or times [..., k, n]. With `scales`, the operands are rounded to FP8,
    unless that is `optional` and the plan finds it slower. One that is not `roundable` never gets any."""

    scales: tuple[Scale, Scale] | None = None
    optional: bool = False
    roundable: bool = True

    @property
    def kind(self) -> str:
        return "matmul"

    def infer(self, *operands: Type) -> list[Type]:
        left, right = operands
        require(
            len(left.shape) >= 2
            and len(right.shape) >= 2
            and left.shape[-1] == right.shape[-2]
            and right.shape[:-2] in ((), left.shape[:-2]),
            f"cannot multiply {left} by {right}",
        )
        _require_kind("the matrix unit", left.dtype, FLOATS)
        return [Type((*left.shape[:-1], right.shape[-1]), _common_dtype(left, right))]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [operands[0] @ operands[1]]

    def __str__(self) -> str:
        exponents = [f"2^{scale[0] if len(scale) == 1 else list(scale)}" for scale in self.scales or ()]
        return f"matmul[fp8 at {', '.join(exponents)}]" if exponents else "matmul"


@dataclass(frozen=True)
class ByteMatMul(MatMul):
    """The exact product, as integers, of floats that hold whole numbers within plus or minus 255.

    It is promised that the magnitudes of each sum's terms add up to less than 2^24.
    """

    roundable: bool = False

    def infer(self, *operands: Type) -> list[Type]:
        return [Type(super().infer(*operands)[0].shape, DType.I32)]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [super().evaluate(*operands)[0].astype(np.int32)]

    def __str__(self) -> str:
        return "matmul[of bytes]"


@dataclass(frozen=True)
class Norm(Op):
    """Layer norm, or RMS norm if not `centred`, along the last axis. Operands: source, scales, biases."""

    epsilon: float
    centred: bool = True

    @property
    def kind(self) -> str:
        return "layer_norm" if self.centred else "rms_norm"

    def infer(self, *operands: Type) -> list[Type]:
        source, scales, biases = operands
        require(
            source.shape and scales.shape == biases.shape == source.shape[-1:],
            f"cannot normalise {source} with scales {scales} and biases {biases}",
        )
        _require_kind("a norm", source.dtype, FLOATS)
        return [Type(source.shape, _common_dtype(*operands))]

    def evaluate(self, *operands: Array) -> list[Array]:
        x, scales, biases = operands
        if self.centred:
            x = x - x.mean(axis=-1, keepdims=True, dtype=np.float64).astype(x.dtype)
        return [x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.epsilon) * scales + biases]


@dataclass(frozen=True)
class Softmax(Op):
    """Of `scale` times the operand, along the last axis.

    Unless it is `divided`, it gives exp(x - max x) and each row's sum in F32, as the chip does.
    """

    scale: float = 1.0
    divided: bool = True

    @property
    def kind(self) -> str:
        return "softmax" if self.divided else "softmax_terms"

    def infer(self, *operands: Type) -> list[Type]:
        (source,) = operands
        require(source.shape, "a scalar has no axis for a softmax")
        _require_kind("a softmax", source.dtype, FLOATS)
        return [source] if self.divided else [source, Type(source.shape[:-1], DType.F32)]

    def evaluate(self, *operands: Array) -> list[Array]:
        x = operands[0] * np.float32(self.scale)
        terms = np.exp(x - x.max(axis=-1, keepdims=True))
        sums = terms.sum(axis=-1)
        return [terms / sums[..., None]] if self.divided else [terms, sums]

    def __str__(self) -> str:
        return self.kind + (f"[× {self.scale:g}]" if self.scale != 1 else "")


@dataclass(frozen=True)
class Custom(Op):
    """A user's own kernel, on operands that have been padded to whole words of its type.

    A kernel of rows takes the first `columns` of each row, and gives `width` for each, with no padding.
    """

    kernel: UserKernel
    meaning: Callable[..., Array] = field(compare=False, repr=False)  # of what `flattened` gives
    columns: int = 0
    width: int = 0

    @property
    def kind(self) -> str:
        return "user_kernel"

    @property
    def whole_operands(self) -> int:
        """How many operands have the first one's shape. Any others are one row."""
        signature = self.kernel.definition.signature
        return signature.operands - signature.vectors

    def infer(self, *operands: Type) -> list[Type]:
        (shape, dtype), lanes = operands[0], self.kernel.lanes
        vectors = [Type(shape[-1:], dtype)] * self.kernel.definition.signature.vectors
        whole = (
            shape[-1:] == (round_up(self.columns, lanes),) if self.columns else math.prod(shape) % lanes == 0
        )
        require(
            whole
            and dtype is self.kernel.dtype
            and list(operands) == [operands[0]] * self.whole_operands + vectors,
            f"{self} cannot take {' and '.join(map(str, operands))}",
        )
        return [Type((*shape[:-1], self.width) if self.columns else shape, dtype)]

    def flattened(self, operands: Sequence[Array]) -> list[Array]:
        """Flat arrays for an elementwise kernel, and matrices and vectors for one of rows."""
        if not self.kernel.by_rows:
            return [x.reshape(-1) for x in operands]
        matrices = [x.reshape(-1, x.shape[-1]) for x in operands[: self.whole_operands]]
        return [x[..., : self.columns or None] for x in (*matrices, *operands[self.whole_operands :])]

    def evaluate(self, *operands: Array) -> list[Array]:
        shape = operands[0].shape
        result = self.meaning(*self.flattened([np.asarray(x, np.float32) for x in operands]))
        return [result.reshape((*shape[:-1], self.width) if self.columns else shape)]

    def __str__(self) -> str:
        return self.kernel.definition.signature.name


@dataclass(frozen=True)
class Repeat(Op):
    """Runs `body` `count` times.

    The operands, like the body's inputs, are `carried` values, then `sliced` ones, of which each
    iteration sees one item of the first axis, and then invariant ones. The body returns the next
    carried values, and then any others, which the results stack along a new first axis.
    """

    body: Block
    count: int
    carried: int
    sliced: int
    first: int = 0  # in a part of a loop that was split: the iteration of the whole at which it begins
    in_place: tuple[tuple[int, int], ...] = ()  # sliced operands, each with a result that may take its buffer

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def is_sliced(self, operand: int) -> bool:
        return self.carried <= operand < self.carried + self.sliced

    @property
    def kind(self) -> str:
        return "repeat"

    def infer(self, *operands: Type) -> list[Type]:
        wanted = [
            self._stacked(v.type) if self.is_sliced(i) else v.type for i, v in enumerate(self.body.inputs)
        ]
        require(list(operands) == wanted, f"the loop takes {', '.join(map(str, wanted))}")
        outputs = [value.type for value in self.body.outputs]
        require(
            outputs[: self.carried] == wanted[: self.carried],
            f"the body must first return its carried values ({', '.join(map(str, wanted[: self.carried]))}), "
            f"but returns {', '.join(map(str, outputs)) or 'nothing'}",
        )
        return outputs[: self.carried] + [self._stacked(output) for output in outputs[self.carried :]]

    def _stacked(self, item: Type) -> Type:
        return Type((self.count, *item.shape), item.dtype)

    def evaluate(self, *operands: Array) -> list[Array]:
        carried, stacks = list(operands[: self.carried]), []
        for iteration in range(self.count):
            others = [x[iteration] if self.is_sliced(i) else x for i, x in enumerate(operands)][
                self.carried :
            ]
            outputs = self.body.evaluate(*carried, *others)
            carried = outputs[: self.carried]
            stacks.append(outputs[self.carried :])
        return carried + [np.stack(items) for items in zip(*stacks, strict=True)]

    def __str__(self) -> str:
        return f"repeat[{self.count} times, {self.carried} carried, {self.sliced} sliced]"
