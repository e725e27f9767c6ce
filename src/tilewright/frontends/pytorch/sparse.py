"""A stored sparse matrix times a dense one, as a graph network's adjacency matrix is often used."""

from typing import Any

import torch

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.tensors import as_numpy
from tilewright.graph import Graph, Value, composites

_PRODUCTS = ("aten.mm", "aten.matmul", "aten._sparse_mm")


def is_sparse(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.layout is not torch.strided


def sparse_product(g: Graph, name: str, args: list[Any]) -> Value:
    """Each stored element looks up a row of `x`, scales it, and adds it to a row of the result."""
    matrix, x = args[0], args[-1]
    is_product = name in _PRODUCTS and len(args) == 2 and is_sparse(matrix) and isinstance(x, Value)
    if not is_product or (matrix.ndim, len(x.shape)) != (2, 2):
        raise UnsupportedError("a sparse tensor, other than as the first of two matrices in a product")
    matrix, dtype = matrix.to_sparse_coo().coalesce(), str(x.dtype)
    rows, columns = (g.constant(as_numpy(positions)) for positions in matrix.indices())
    terms = g.map("mul", g.gather(x, columns), g.constant(as_numpy(matrix.values())[:, None], dtype=dtype))
    return g.scatter("sum", composites.full(g, (matrix.shape[0], x.shape[1]), 0, dtype), rows, terms)
