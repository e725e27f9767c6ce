"""Decide which of a model's weights stay packed on the tiles, and pack them.

This is the last pass that reads the weights' values. Equal matrices are packed once, so entry points share
them, and so do an embedding and the head that is tied to it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, round_up
from tilewright.blank import derived, is_blank
from tilewright.graph import Node, Value, ops
from tilewright.graph.module import Module
from tilewright.graph.packed import Packed
from tilewright.graph.passes.packing import Replacement, Use, find_weights, replace_weights
from tilewright.numerics import F16_MAX, DType
from tilewright.numerics.packing import Packing, packing_for
from tilewright.numerics.quantising import PackedMatrix, quantise, recover
from tilewright.planner.choices import Choices
from tilewright.planner.keys import name_operations
from tilewright.program.provenance import PackedWeights
from tilewright.progress import track
from tilewright.target import Target

FEWEST_WEIGHTS = 1024
"""A smaller matrix saves fewer bytes than the code that expands it takes."""

SHORTEST_ROW = 16
"""Shorter rows would be mostly padding and scales."""

PADDING_SHARE = 1 / 64
"""A product's packed rows gain at most this share of padding, so that many numbers of rounds divide them."""

SAMPLE_ROWS = 256
"""How many pairs of rows are compared to see whether a table depends on position."""


class Wanted(NamedTuple):
    """Which weights to pack, apart from those for which a plan decides."""

    target: Target
    weight_format: str | None  # what to round weights to
    is_quantised: bool  # whether the model came with quantised weights
    pack_quantised: bool  # whether to pack those even without a format


def pack_module(module: Module, wanted: Wanted, fixed: Choices) -> tuple[Module, list[PackedWeights]]:
    """The module with packed weights, and a record of each matrix that was packed."""
    keys = name_operations(*module.blocks)
    uses = {node: use for block in module.blocks for node, use in find_weights(block).items()}
    demanded = [node for node, key in keys.items() if fixed[key].packed]
    by_default = bool(wanted.weight_format) or wanted.pack_quantised
    chosen = {
        node: use
        for node, use in uses.items()
        if node in demanded or (by_default and fixed[keys[node]].packed is None and _is_worth_packing(use))
    }
    replacements: dict[Node, Replacement] = {}
    records = []
    for number, users in enumerate(track("Quantising", _by_matrix(chosen))):
        first, use = next(iter(users.items()))
        is_demanded = any(node in demanded for node in users)
        is_table = all(isinstance(node.op, ops.Gather) for node in users)
        if is_table and not is_demanded and _depends_on_position(use.rows):
            continue
        if packed := _packed(use.rows, users, wanted):
            constants = _constants(packed, use.name, users)
            replacements |= {
                node: Replacement(_op_for(node, own, packed.packing, number), constants, own.levels)
                for node, own in users.items()
            }
            size, error = sum(x.size * x.dtype.bytes for x in constants), packed.error
            name, text = use.name or first.origin.name, str(packed.packing)
            records.append(PackedWeights(name, text, use.rows.size, size, None if np.isnan(error) else error))
    for node in demanded:
        if node not in replacements:
            why = "its weights are not quantised: give a --weight-format"
            if wanted.weight_format:
                why = "its weights cannot be rounded"
            raise fixed.refusal(keys[node], why if node in uses else "it has no weights to pack")
    if not replacements:
        return module, []
    return module.map(lambda block: replace_weights(block, replacements)), records


def _is_worth_packing(use: Use) -> bool:
    item_shape, strides = use.rows.shape[len(use.levels) :], use.rows.strides[-2:]
    is_broadcast = any(not stride and size > 1 for size, stride in zip(item_shape[-2:], strides, strict=True))
    return int(np.prod(item_shape)) >= FEWEST_WEIGHTS and item_shape[-1] >= SHORTEST_ROW and not is_broadcast


def _by_matrix(uses: Mapping[Node, Use]) -> list[dict[Node, Use]]:
    """The uses in groups that have equal weights."""
    groups: list[tuple[Array, dict[Node, Use]]] = []
    for node, use in uses.items():
        users = next((users for rows, users in groups if _are_equal(rows, use.rows)), None)
        if users is None:
            groups.append((use.rows, {node: use}))
        else:
            users[node] = use
    return [users for _, users in groups]


def _are_equal(first: Array, second: Array) -> bool:
    corner = (0,) * (first.ndim - 1)  # which tells most matrices apart at once
    alike = first.shape == second.shape and np.array_equal(first[corner], second[corner])
    return alike and np.array_equal(first, second)


def _depends_on_position(table: Array) -> bool:
    """Whether neighbouring rows of a table are far more alike than others are.

    That marks a rotary table, a mask or an embedding of positions. Those are small, and rounding harms them.
    """
    if is_blank(table) or table.shape[-2] < 2:
        return False
    places = np.unique(np.linspace(0, table.shape[-2] - 2, SAMPLE_ROWS).astype(int))
    rows, following = (table[..., places + step, :].astype(np.float64) for step in (0, 1))
    with np.errstate(all="ignore"):
        return bool(np.square(following - rows).mean() < rows.var(axis=-2).mean() / 2)


def _packed(rows: Array, users: Mapping[Node, Use], wanted: Wanted) -> PackedMatrix | None:
    """The model's own codes, if it has any that are small enough. Otherwise, the weights rounded."""
    products = [node.op for node in users if isinstance(node.op, ops.MatMul)]
    exactly = rows.dtype.kind != "f" or not all(op.roundable for op in products)
    rounding = None
    if wanted.weight_format and not exactly:
        rounding = packing_for(wanted.weight_format, rows.shape[-1])
    if is_blank(rows):
        return _blank(rows, rounding) if rounding else None
    if not -F16_MAX < float(rows.min()) <= float(rows.max()) < F16_MAX:
        return None
    found = recover(rows, exactly) if wanted.is_quantised or not rounding else None
    if found and found.packing.kind == "fp8" and not wanted.target.fp8:
        found = None
    if rounding and not (found and found.packing.bits <= rounding.bits):
        return quantise(rows, rounding)
    return found


def _blank(rows: Array, packing: Packing) -> PackedMatrix:
    """Words and scales that have only their shapes, for weights that have only theirs."""
    *outer, width = rows.shape
    words = derived((*outer, round_up(width, packing.grain) // packing.per_word), np.int32, packing, rows)
    scales = derived((*outer, packing.groups(width)), np.float16, "scales", packing, rows)
    return PackedMatrix(packing, (words, scales), np.nan)


def _constants(packed: PackedMatrix, name: str, users: Mapping[Node, Use]) -> list[Value]:
    """A packed matrix as constants. A table gets no padding, so a look-up beyond its end is noticed."""
    height = packed.arrays[0].shape[-2]
    unit = 1 << max(int(height * PADDING_SHARE).bit_length() - 1, 0)
    extra = 0 if any(isinstance(node.op, ops.Gather) for node in users) else -height % unit
    constants = []
    for part, array in zip(("codes", "scales", "offsets"), packed.arrays, strict=False):
        data = np.concatenate([array, array[..., :extra, :]], -2) if extra else array
        dtype = DType.I32 if part == "codes" else DType.F16
        constants.append(Value(data.shape, dtype, f"{name or 'constant'}.{part}", data))
    return constants


def _op_for(node: Node, use: Use, packing: Packing, number: int) -> Packed:
    """A node's operation on packed weights. They are expanded to F16, so FP8 would only add a cast."""
    assert isinstance(node.op, ops.MatMul | ops.Gather)
    op = replace(node.op, scales=None, optional=False) if isinstance(node.op, ops.MatMul) else node.op
    return Packed(op, use.side, node.operands[use.side].type, packing, number)
