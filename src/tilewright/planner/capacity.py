"""What a model needs of memory, as far as can be said before it has a plan."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilewright.arrays import distinct
from tilewright.bounds import too_large
from tilewright.errors import DoesNotFitError
from tilewright.graph import Block, Node, Value, ops
from tilewright.graph.chains import bytes_of
from tilewright.graph.module import Module
from tilewright.graph.products import Site, products
from tilewright.kernels import PUBLISHED, Library
from tilewright.numerics import DType
from tilewright.planner.choices import Choices
from tilewright.planner.costs import RECEIVE_BYTES, SEND_BYTES
from tilewright.planner.grids import Product, forecast
from tilewright.planner.limits import Limits
from tilewright.target import Target

USUAL_CODE = 32768
"""Bytes of code and rows that a model usually has beyond the least."""
USUAL_WASTE = 49152
"""Bytes that packing usually loses, since some buffers must not share an element."""
MOST_SET_ASIDE = 0.4
"""The largest share of a tile's free memory that is set aside for those two."""
ROWS_PER_BYTE = 1 / 4
"""Bytes of row for each byte of a tile's share of the tensors: a fit to SigLIP's batches of 1 to 4."""
BYTE_PRICE = 0.25
"""In cycles, of a byte of code or of resident data."""
SHARES = 8
"""The steps in which a tile's room is tried divided between working memory and replicas of weights."""

SMALLER_FORMAT = "use a smaller --weight-format, int8 or int4"

_CALLED_ON_FIRST_TILE = (ops.MatMul, ops.Norm, ops.Softmax, ops.Reduce, ops.Gather, ops.Update, ops.Scatter)
"""Every strategy for these gives tile 0 a share of the work, and no two of them share a call."""


def first_limits(
    module: Module, target: Target, effort: int, fixed: Choices, library: Library = PUBLISHED
) -> Limits:
    """Most of what is left of a tile when weights and state are spread evenly. Raises if nothing is."""
    capacity, resident = target.chip_bytes, resident_bytes(module)
    refuse_weights(resident, target, state=sum(bytes_of(Value(*x.type)) for x in module.state))
    free = (capacity - resident) // target.tiles
    set_aside = min(USUAL_CODE + USUAL_WASTE, int(MOST_SET_ASIDE * free))
    rows = max(_expected_rows(module, target), USUAL_CODE)
    room = free - set_aside - min(rows - USUAL_CODE, int(MOST_SET_ASIDE * (free - set_aside)))
    # Rows that take room from the tensors cause more loop tiling, and so yet more rows. That makes them dear.
    byte_price = BYTE_PRICE * (rows / USUAL_CODE) ** 3
    return Limits(target, room, byte_price, effort, fixed=fixed, library=library)


def _expected_rows(module: Module, target: Target) -> int:
    """The bytes of exchange rows on a tile. Every tensor is resharded about once, in short transfers."""
    sizes = [bytes_of(x) / target.tiles for block in module.blocks for _, x in _new_tensors(block)]
    one_with_each_tile = (SEND_BYTES + RECEIVE_BYTES) * target.tiles  # staging would bring it down to that
    rows = sum(min(ROWS_PER_BYTE * size, one_with_each_tile) for size in sizes)
    memory = target.memory
    least = int(memory.code_end(np.array([0]), np.array([0]))[0])
    return int(min(rows, memory.region1 - least))


# What is refused without a search


def refuse_weights(size: int, target: Target, state: int = 0) -> None:
    """Raise DoesNotFitError if `size` bytes, of which some may be `state`, are more than the chip has."""
    capacity = target.chip_bytes
    if size > capacity:
        cause = f"its {'weights and state' if state else 'weights'} take {size:,} bytes, and {_chip(target)}"
        advice = ["read weights from the host in each run, with --stream"] if state < capacity else []
        raise _hopeless(cause, size, capacity, target, advice=advice)


def refuse_huge_tensors(module: Module, target: Target) -> None:
    """Raise DoesNotFitError if one tensor is larger than what the weights leave of the chip."""
    resident = resident_bytes(module)
    capacity = target.chip_bytes - resident
    for block in module.blocks:
        tensors = [(f"the result of {node.origin}", value) for node, value in _new_tensors(block)]
        tensors += [(f"the input {value.name}", value) for value in block.arguments]
        tensors += [(f"the output {value.name}", value) for value in block.results if value.data is None]
        for name, value in tensors:
            if (needed := bytes_of(value)) > capacity:
                cause = f"{name} is {value.type} and takes {needed:,} bytes; {_chip(target)}"
                raise _hopeless(
                    f"{cause}, of which the weights take {resident:,}", needed, capacity, target, name
                )


def refuse_long_code(module: Module, target: Target) -> None:
    """Raise DoesNotFitError if tile 0 has no room for the calls that any plan would give it."""
    memory = target.memory
    calls = sum(
        isinstance(node.op, _CALLED_ON_FIRST_TILE) for block in module.blocks for node in block.walk()
    )
    needed = int(memory.code_end(np.array([calls]), np.array([0]))[0]) - memory.code_start
    available = memory.region1 - memory.code_start
    if needed > available:
        advice = ["write repeated layers alike, so that they become a loop", "use fewer layers"]
        report = {"fits": False, "cause": "code", "tile": 0, "step": None, "operation": None}
        report |= {"needed": needed, "available": available, "code": needed, "tensors": [], "advice": advice}
        raise DoesNotFitError(
            f"the model does not fit: its {calls:,} products and like operations need {needed:,} bytes "
            f"of code on tile 0, and only {available:,} can hold code. The cause is code.\n"
            f"What to try: {'; '.join(advice)}",
            report,
        )


def _chip(target: Target) -> str:
    capacity = target.chip_bytes
    return f"{target.tiles:,} tile{'s have' if target.tiles > 1 else ' has'} {capacity:,} for data"


def _hopeless(
    cause: str, needed: int, available: int, target: Target, tensor: str = "", advice: Sequence[str] = ()
) -> DoesNotFitError:
    tiles = target.tiles + math.ceil((needed - available) / target.memory.data_bytes)
    advice = [f"use at least {tiles:,} tiles, if the chip has them", *advice]
    if not tensor:
        advice.append(SMALLER_FORMAT)
    return too_large(cause, tensor, needed, available, advice)


# Resident and live bytes


def resident_bytes(module: Module) -> int:
    """The bytes of one copy of the weights, which entry points share, and of the state."""
    weights = {
        (id(x.data), dtype): distinct(x.data).size * dtype.bytes
        for x, dtype in stored_constants(module)
        if x.data is not None
    }
    return sum(weights.values()) + sum(bytes_of(Value(*state.type)) for state in module.state)


def stored_constants(module: Module) -> Iterator[tuple[Value, DType]]:
    """Each constant that is resident, with the type in which it is stored. Some may come several times."""
    for outermost in module.blocks:
        for block in (outermost, *(body for node in outermost.walk() for body in node.op.blocks)):
            for x in dict.fromkeys(x for node in block.nodes for x in node.operands):
                if x.data is not None and not x.on_host:
                    yield x, _stored_as(block, x)


def _stored_as(block: Block, value: Value) -> DType:
    """The type in which a constant's first user takes it."""
    user = next(iter(block.users[value]), None)
    if user and isinstance(user.op, ops.Reindex):
        return _stored_as(block, user.results[0])
    if user and isinstance(user.op, ops.Repeat):
        return _stored_as(user.op.body, user.op.body.inputs[user.operands.index(value)])
    return DType.FP8 if user and isinstance(user.op, ops.MatMul) and user.op.scales else value.dtype


def _takes_no_bytes(node: Node) -> bool:
    """Whether a node's result is in its first operand's bytes."""
    return isinstance(node.op, ops.Reindex) or (isinstance(node.op, ops.Update) and node.op.in_place)


def _rewritten_stacks(node: Node) -> dict[Value, Value]:
    """The results of a loop that are in the bytes of a stack that it slices, each with that stack."""
    pairs = node.op.in_place if isinstance(node.op, ops.Repeat) else ()
    return {node.results[result]: node.operands[operand] for operand, result in pairs}


def _new_tensors(block: Block) -> Iterator[tuple[Node, Value]]:
    """The results that need bytes of their own. What a loop carries has been counted where it was made."""
    for node in block.walk():
        if not _takes_no_bytes(node):
            carried = node.op.carried if isinstance(node.op, ops.Repeat) else 0
            rewritten = _rewritten_stacks(node)
            yield from ((node, value) for value in node.results[carried:] if value not in rewritten)


def live_bytes_in(module: Module) -> dict[Node, int]:
    """`live_bytes` for the nodes of every entry point."""
    return {node: size for block in module.blocks for node, size in live_bytes(block).items()}


def live_bytes(block: Block, outside: int = 0, resident: frozenset[Value] | None = None) -> dict[Node, int]:
    """For each node, the bytes on the whole chip of the values that are live when it begins.

    `resident` are the inputs that are weights or state, and `outside` bytes are live throughout.
    """
    if resident is None:
        resident = frozenset(block.inputs[len(block.arguments) :])
    owner = {x: x for x in block.inputs if x not in resident}  # the value whose bytes each is a view of
    last_use: dict[Value, Node | None] = {}
    for node in block.nodes:
        last_use.update({owner[x]: node for x in node.operands if x in owner})
        if not _takes_no_bytes(node):
            rewritten = _rewritten_stacks(node)
            owner.update({x: x for x in node.results if x not in rewritten})
            owner.update({x: owner[stack] for x, stack in rewritten.items() if stack in owner})
        elif node.operands[0] in owner:
            owner[node.results[0]] = owner[node.operands[0]]
    last_use.update({owner[x]: None for x in block.outputs if x in owner})

    total = outside + sum(bytes_of(x) for x in block.inputs if x in last_use)
    found = {}
    for node in block.nodes:
        found[node] = total
        for body in node.op.blocks:
            pairs = zip(body.inputs, node.operands, strict=True)
            found |= live_bytes(body, total, frozenset(x for x, outer in pairs if outer not in owner))
        total += sum(bytes_of(x) for x in node.results if x in last_use)
        total -= sum(
            bytes_of(x) for x in {owner[x] for x in node.operands if x in owner} if last_use[x] is node
        )
    return found


def product_at(site: Site) -> Product:
    assert isinstance(site.node.op, ops.MatMul)
    dtype = DType.FP8 if site.node.op.scales else site.node.operands[0].dtype
    return Product.of(site.node, dtype, site.layers)


def least_working_bytes(module: Module, tiles: int) -> int:
    """What a tile needs for the tensors that are live together, if no chain of them is tiled."""
    live = max(live_bytes_in(module).values(), default=0)
    largest = max((bytes_of(x) for block in module.blocks for _, x in _new_tensors(block)), default=0)
    # An operation may have its largest tensor three times over: as it is, on its way, and resharded.
    return (live + 3 * largest) // tiles


def with_spare_memory(module: Module, limits: Limits) -> Limits:
    """Set aside for replicas of weights as much room as the products can do without, or gain by."""
    tiles = limits.target.tiles
    live = live_bytes_in(module)
    least_working = least_working_bytes(module, tiles)
    even_copy = max(resident_bytes(replace(module, state=())) / tiles, 1)
    sites = [site for block in module.blocks for site in products(block)]

    def score(spare: int) -> float:
        """The formula's score for all products, if replicas get `spare` bytes. Rounding shares rankings."""
        total = 0.0
        for site in sites:
            product = product_at(site)
            sizes = [x.size for x, layers in zip(site.node.operands, site.layers, strict=True) if layers]
            share = sum(sizes) * product.kernel.dtype.bytes / tiles
            allowance = int(spare / even_copy * share) // 1024 * 1024
            working = (limits.room - spare - live[site.node] // tiles) // 4096 * 4096
            total += (
                site.runs * forecast(product, working + allowance * max(site.layers), allowance, limits).score
            )
        return total

    spares = [max(limits.room - least_working, 0) * share // SHARES for share in reversed(range(SHARES))]
    return replace(limits, spare=min(spares, key=score) / even_copy)
