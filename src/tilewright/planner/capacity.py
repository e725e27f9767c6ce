"""What a Graph needs of memory, as far as can be said before it has a plan."""

from dataclasses import replace
from typing import cast

from tilewright.bounds import too_large
from tilewright.errors import DoesNotFitError
from tilewright.graph import Block, Node, Value, ops
from tilewright.graph.constants import distinct
from tilewright.graph.products import Site, products
from tilewright.kernels import PUBLISHED, Library
from tilewright.numerics import DType
from tilewright.planner.choices import Choices
from tilewright.planner.grids import Product, forecast
from tilewright.planner.limits import Limits
from tilewright.target import Target

USUAL_CODE = 32768
"""Bytes of code and rows that a model usually has beyond the least."""
USUAL_WASTE = 49152
"""Bytes that packing usually loses, since some buffers must not share an element."""
BYTE_PRICE = 0.25
SHARES = 8
"""The steps in which a tile's room is tried divided between working memory and replicas of weights."""


def first_limits(
    block: Block, target: Target, effort: int, fixed: Choices, library: Library = PUBLISHED
) -> Limits:
    """Most of what is left of a tile when the weights are spread evenly. Raises if there is nothing."""
    capacity, weights = target.memory.data_bytes * target.tiles, weight_bytes(block)
    if weights > capacity:
        raise _hopeless(f"its weights take {weights:,} bytes, and {_chip(target)}", weights, capacity, target)
    free = (capacity - weights) // target.tiles
    room = free - min(USUAL_CODE + USUAL_WASTE, 2 * free // 5)
    return Limits(target, room, BYTE_PRICE, effort, fixed=fixed, library=library)


def thriftier(limits: Limits, shortage: DoesNotFitError) -> Limits:
    """For another try. Less room means more rounds and more code, so it is no cure where code was short."""
    failures = limits.failures + 1
    if shortage.report["cause"] == "code":
        return replace(limits, failures=failures, byte_price=8 * limits.byte_price)
    room = int(limits.room * (1 - 0.12 * failures))
    return replace(limits, failures=failures, room=room, byte_price=failures * limits.byte_price)


def excess(shortage: DoesNotFitError) -> float:
    """How many times what there is a plan needed."""
    needed, available = (cast(int, shortage.report[key]) for key in ("needed", "available"))
    return needed / max(available, 1)


def refuse_huge_tensors(block: Block, target: Target) -> None:
    weights = weight_bytes(block)
    capacity = target.memory.data_bytes * target.tiles - weights
    computed = [node for node in block.walk() if not isinstance(node.op, ops.Reindex)]
    tensors = [(f"the result of {node.origin}", value) for node in computed for value in node.results]
    tensors += [(f"the input {value.name}", value) for value in block.inputs]
    tensors += [(f"the output {value.name}", value) for value in block.outputs if value.data is None]
    for name, value in tensors:
        if (needed := value.size * value.dtype.bytes) > capacity:
            cause = f"{name} is {value.type} and takes {needed:,} bytes; {_chip(target)}"
            raise _hopeless(f"{cause}, of which the weights take {weights:,}", needed, capacity, target, name)


def _chip(target: Target) -> str:
    capacity = target.memory.data_bytes * target.tiles
    return f"{target.tiles:,} tile{'s have' if target.tiles > 1 else ' has'} {capacity:,} for data"


def _hopeless(cause: str, needed: int, available: int, target: Target, tensor: str = "") -> DoesNotFitError:
    tiles = target.tiles - (available - needed) // target.memory.data_bytes
    return too_large(
        cause, tensor, needed, available, [f"use at least {tiles:,} tiles, if the chip has them"]
    )


def weight_bytes(block: Block) -> int:
    total = 0
    for node in block.nodes:
        for position, x in enumerate(node.operands):
            if x.data is not None and block.users[x][0] is node:
                inside = (
                    (node.op.body, node.op.body.inputs[position]) if isinstance(node.op, ops.Repeat) else None
                )
                total += distinct(x.data).size * _stored_as(*(inside or (block, x))).bytes
        total += sum(map(weight_bytes, node.op.blocks))
    return total


def _stored_as(block: Block, value: Value) -> DType:
    user = next(iter(block.users[value]), None)
    if user and isinstance(user.op, ops.Reindex):
        return _stored_as(block, user.results[0])
    return DType.FP8 if user and isinstance(user.op, ops.MatMul) and user.op.scales else value.dtype


def crowding(block: Block, outside: int = 0, weights: frozenset[Value] = frozenset()) -> dict[Node, int]:
    """For each node, the bytes on the whole chip of the values that are live when it begins."""
    owner = {x: x for x in block.inputs if x not in weights}  # the value whose bytes each is a view of
    last_use: dict[Value, Node | None] = {}
    for node in block.nodes:
        last_use.update({owner[x]: node for x in node.operands if x in owner})
        if not isinstance(node.op, ops.Reindex):
            owner.update({x: x for x in node.results})
        elif node.operands[0] in owner:
            owner[node.results[0]] = owner[node.operands[0]]
    last_use.update({owner[x]: None for x in block.outputs if x in owner})
    live, found = {x for x in block.inputs if x in last_use}, {}
    for node in block.nodes:
        found[node] = outside + sum(x.size * x.dtype.bytes for x in live)
        for body in node.op.blocks:
            resting = frozenset(
                x for x, outer in zip(body.inputs, node.operands, strict=True) if outer not in owner
            )
            found |= crowding(body, found[node], resting)
        live = {x for x in (*live, *node.results) if last_use.get(x, node) is not node}
    return found


def product_at(site: Site) -> Product:
    assert isinstance(site.node.op, ops.MatMul)
    dtype = DType.FP8 if site.node.op.scales else site.node.operands[0].dtype
    return Product.of(site.node, dtype, site.layers)


def with_spare_memory(block: Block, limits: Limits) -> Limits:
    """Set aside for replicas of weights as much room as the products can do without, or gain by."""
    tiles, crowded = limits.target.tiles, crowding(block)
    values = [x for node in block.walk() if not isinstance(node.op, ops.Reindex) for x in node.results]
    least = (
        max(crowded.values(), default=0) + 3 * max((x.size * x.dtype.bytes for x in values), default=0)
    ) // tiles
    weights, sites = max(weight_bytes(block) / tiles, 1), list(products(block))

    def cycles(spare: int) -> float:
        total = 0.0
        for site in sites:
            product = product_at(site)
            sizes = [x.size for x, layers in zip(site.node.operands, site.layers, strict=True) if layers]
            allowance = int(spare / weights * sum(sizes) * product.kernel.dtype.bytes / tiles) // 1024 * 1024
            room = (limits.room - spare - crowded[site.node] // tiles) // 4096 * 4096 + allowance * max(
                site.layers
            )
            total += site.runs * forecast(product, room, allowance, limits).score
        return total

    spares = [max(limits.room - least, 0) * share // SHARES for share in range(SHARES - 1, -1, -1)]
    return replace(limits, spare=min(spares, key=cycles) / weights)
