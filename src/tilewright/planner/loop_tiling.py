"""When memory is short, run a chain of operations in rounds: a loop over slices of its rows."""

import math
from dataclasses import replace

from tilewright.arrays import ceil_div
from tilewright.graph import Block, Node, ops
from tilewright.graph.chains import Chain, bytes_of, chain_from, rolled, slices_a_broadcast
from tilewright.graph.passes import simplify
from tilewright.graph.passes.unroll import unroll
from tilewright.graph.products import Site, products
from tilewright.planner.capacity import crowding, product_at
from tilewright.planner.choices import Choice, Choices, Key
from tilewright.planner.grids import Grid, forecast
from tilewright.planner.keys import name_operations
from tilewright.planner.limits import Limits

COPIES = 2.5
"""How many times over a value is in memory at worst: in two layouts, and part of what is made of it."""
ROUND_CYCLES = 3000
"""Roughly what slicing and stacking add to each round."""
MOST_WRITTEN_OUT = 32
"""Rounds within a loop are written out, and no tile has room for the code of more."""
PADDING_CYCLES = 1
"""And what padding the lines and cropping them again adds for each byte of the results."""


def tile_loops(block: Block, limits: Limits) -> tuple[Block, Choices]:
    """The new Graph, and the rounds that were chosen."""
    keys, crowded, chosen = name_operations(block), crowding(block), dict[Key, Choice]()
    sites, written_out = {site.node: site for site in products(block)}, set[Block]()

    def room(node: Node) -> int:
        return limits.room - crowded[node] // limits.target.tiles

    def rewrite(block: Block, nested: bool) -> Block:
        nodes = list(block.nodes)
        for i, node in enumerate(nodes):
            op = node.op
            if isinstance(op, ops.Repeat) and (body := rewrite(op.body, op.count > 1)) is not op.body:
                nodes[i] = replace(node, op=replace(op, body=body))
                written_out.update([body] * (op.count == 1))  # so that its rounds can be the loop
        done: set[Node] = set()
        for node in block.nodes:
            key, fixed = keys[node], limits.fixed[keys[node]]
            if node in done or node.op.blocks or (fixed.block and not fixed.rounds):
                continue
            most = (
                (bytes_of(node.results[0]) - 1) if fixed.rounds else room(node) * limits.target.tiles / COPIES
            )
            chain = chain_from(block, node, max(most, 0), node in sites or bool(fixed.rounds))
            if fixed.rounds and fixed.rounds > 1 and (not chain or not chain.allows(fixed.rounds)):
                why = (
                    f"it has {chain.batch} matrices of {chain.lines} rows"
                    if chain
                    else "it has no rows to slice"
                )
                raise limits.fixed.refusal(key, f"{why}, which do not make {fixed.rounds} rounds")
            if not chain or done.intersection(chain.nodes):
                continue
            count = fixed.rounds or _best_count(
                chain, block, [sites[x] for x in chain.nodes if x in sites], room(node), limits, nested
            )
            done.update(chain.nodes if count > 1 or fixed.rounds else ())
            if count > 1:
                chosen[key] = Choice(rounds=count)
                nodes, loop = rolled(replace(block, nodes=tuple(nodes)), chain, count)
                written_out.update([loop] * (nested or slices_a_broadcast(block, chain)))
        return block if nodes == list(block.nodes) else replace(block, nodes=tuple(nodes))

    rounded = rewrite(block, False)
    if rounded is block:
        return block, Choices()
    return simplify(unroll(rounded, written_out)), Choices(chosen)


def _best_count(
    chain: Chain, block: Block, sites: list[Site], room: int, limits: Limits, nested: bool
) -> int:
    """The fewest rounds that leave room for the values within, or more if its products then do better."""
    tiles, inside = limits.target.tiles, set(chain.nodes)
    results = [node.results[0] for node in chain.nodes]
    within = max((bytes_of(x) for x in results if inside.issuperset(block.users[x])), default=0) / tiles
    stacked = sum(bytes_of(x) for x in results if not inside.issuperset(block.users[x])) / tiles
    best, least = 1, (math.inf, math.inf)
    for count in (count for count in chain.counts() if count <= MOST_WRITTEN_OUT or not nested):
        left, parts = int(room - stacked * (count > 1)) // 1024 * 1024, ceil_div(count, chain.batch)
        overdraft = max(COPIES * within / count - left, 0)
        cycles = (count > 1) * (
            count * ROUND_CYCLES + stacked * (PADDING_CYCLES if chain.lines % parts else 0)
        )
        for product in map(product_at, sites):
            batch, rows, inner, columns = product.sizes
            sizes = Grid(ceil_div(batch, count), ceil_div(rows, ceil_div(count, batch)), inner, columns)
            found = forecast(product._replace(sizes=sizes), left, 0, limits)
            overdraft, cycles = max(overdraft, found.overdraft), cycles + count * found.score
        if (overdraft, cycles) < least:
            best, least = count, (overdraft, cycles)
        elif not least[0] and count > 2 * best:
            break
    return best if least[0] <= room / 4 else 1
