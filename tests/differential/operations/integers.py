"""Operations that only programs of integers use. Those are judged exactly, and so need no bounds."""

import operator

import jax.numpy as jnp
import numpy as np
import torch

from differential.operations.table import define

define("bitwise_and", None, operator.and_, operator.and_, "BitwiseAnd")
define("bitwise_or", None, operator.or_, operator.or_, "BitwiseOr")
define("bitwise_xor", None, operator.xor, operator.xor, "BitwiseXor")
define("bitwise_not", None, operator.invert, operator.invert, "BitwiseNot")
define(
    "shift_left",
    None,
    operator.lshift,
    operator.lshift,
    lambda n, x, y: n("BitShift", x, y, direction="LEFT"),
)
define(
    "shift_right",
    None,
    operator.rshift,
    operator.rshift,
    lambda n, x, y: n("BitShift", x, y, direction="RIGHT"),
)
define("quotient", None, operator.floordiv, operator.floordiv, "Div")
define("modulo", None, operator.mod, operator.mod, "Mod")
define("fmod", None, torch.fmod, jnp.fmod, lambda n, x, y: n("Mod", x, y, fmod=1))
define(
    "convert",
    None,
    lambda x, kind: x.to(getattr(torch, kind)),
    lambda x, kind: x.astype(kind),
    lambda n, x, kind: n.cast(x, kind),
)
define(
    "sum_in",
    None,
    lambda x, kind: x.sum(-1, keepdim=True, dtype=getattr(torch, kind)),
    lambda x, kind: x.sum(-1, keepdims=True, dtype=kind),
    lambda n, x, kind: n.with_axes("ReduceSum", n.cast(x, kind), [-1], since=13),
)
define(
    "prod_in",
    None,
    lambda x, kind: x.prod(-1, keepdim=True, dtype=getattr(torch, kind)),
    lambda x, kind: x.prod(-1, keepdims=True, dtype=kind),
    lambda n, x, kind: n.with_axes("ReduceProd", n.cast(x, kind), [-1], since=18),
)
define(
    "cumsum_in",
    None,
    lambda x, kind: x.cumsum(-1, dtype=getattr(torch, kind)),
    lambda x, kind: x.cumsum(-1, dtype=kind),
    lambda n, x, kind: n("CumSum", n.cast(x, kind), np.array(-1)),
)
