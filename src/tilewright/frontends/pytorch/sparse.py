"""A sparse matrix times a dense one, as a graph network's adjacency matrix is often used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.tensors import as_numpy
from tilewright.graph import Graph, Value, composites
from tilewright.graph.composites.scattering import add_at

CONSTRUCTOR = "aten._sparse_coo_tensor_with_dims_and_tensors"
"""What `torch.sparse_coo_tensor` comes down to."""

_PRODUCTS = ("aten.mm", "aten.matmul", "aten._sparse_mm")


@dataclass(frozen=True)
class SparseMatrix:
    """Elements that have the same position add up."""

    rows: Value
    columns: Value
    values: Value
    shape: Sequence[int]

    @staticmethod
    def of(g: Graph, indices: Value, values: Value, shape: Sequence[int]) -> "SparseMatrix":
        if (len(shape), len(values.shape)) != (2, 1):
            raise UnsupportedError("a sparse tensor that is not a matrix")
        rows, columns = (g.reshape(g.slice(indices, 0, axis, axis + 1), values.shape) for axis in (0, 1))
        return SparseMatrix(rows, columns, values, shape)


def is_sparse(x: object) -> bool:
    return isinstance(x, SparseMatrix) or (isinstance(x, torch.Tensor) and x.layout is not torch.strided)


def sparse_operation(g: Graph, name: str, args: Sequence[Any]) -> Value | SparseMatrix:
    """An operation with a sparse operand. Its dense operands are values."""
    if name == CONSTRUCTOR:
        _, _, shape, indices, values = args
        return SparseMatrix.of(g, indices, values, shape)
    matrix, x = args[0], args[-1]
    if isinstance(matrix, SparseMatrix) and name == "aten.coalesce":
        return matrix  # nothing that is supported can tell the difference
    if isinstance(matrix, SparseMatrix) and name == "aten.to_dense":
        zeros = composites.full(g, matrix.shape, 0, str(matrix.values.dtype))
        return add_at(g, zeros, [matrix.rows, matrix.columns], matrix.values)
    if not (name in _PRODUCTS and len(args) == 2 and isinstance(x, Value) and len(x.shape) == 2):
        raise UnsupportedError("a sparse tensor, other than as the first of two matrices in a product")
    return _product(g, matrix if isinstance(matrix, SparseMatrix) else _stored(g, matrix, str(x.dtype)), x)


def _stored(g: Graph, matrix: torch.Tensor, dtype: str) -> SparseMatrix:
    matrix = matrix.to_sparse_coo().coalesce()
    values = g.constant(as_numpy(matrix.values()), dtype=dtype)
    return SparseMatrix.of(g, g.constant(as_numpy(matrix.indices())), values, matrix.shape)


def _product(g: Graph, matrix: SparseMatrix, x: Value) -> Value:
    """Each stored element looks up a row of `x`, scales it, and adds it to a row of the result."""
    terms = g.map("mul", g.gather(x, matrix.columns), g.reshape(matrix.values, (matrix.values.size, 1)))
    zeros = composites.full(g, (matrix.shape[0], x.shape[1]), 0, str(x.dtype))
    return g.scatter("sum", zeros, matrix.rows, terms)
