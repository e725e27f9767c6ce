"""Operations that front ends share, written once in terms of the builder's.

Each takes the Graph first. Axes may be negative, and all of them work in every type that makes sense.
"""

from tilewright.graph.composites.arrays import (
    cumulative,
    dtype_for,
    floor_divide,
    fold,
    full,
    iota,
    is_finite,
    is_nan,
    log_softmax,
    modulo,
    move_axis,
    pad,
    pad_with,
    power,
    wrap,
)
from tilewright.graph.composites.indexing import (
    along_axis,
    dynamic_slice,
    dynamic_update_slice,
    from_the_end,
    gather_slices,
    index,
    put,
    take,
    take_along_axis,
)
from tilewright.graph.composites.products import attention, dot_general, einsum
from tilewright.graph.composites.windows import (
    average_pool,
    convolution,
    reduce_window,
    transposed_convolution,
    window_view,
)

__all__ = [
    "along_axis",
    "attention",
    "average_pool",
    "convolution",
    "cumulative",
    "dot_general",
    "dtype_for",
    "dynamic_slice",
    "dynamic_update_slice",
    "einsum",
    "floor_divide",
    "fold",
    "from_the_end",
    "full",
    "gather_slices",
    "index",
    "iota",
    "is_finite",
    "is_nan",
    "log_softmax",
    "modulo",
    "move_axis",
    "pad",
    "pad_with",
    "power",
    "put",
    "reduce_window",
    "take",
    "take_along_axis",
    "transposed_convolution",
    "window_view",
    "wrap",
]
