"""Loop tiling: when memory is short, a chain of operations runs as a loop over slices of its rows.

Attention's scores, for instance, need never exist whole if a few heads are done at a time. Plan files call
the loop's iterations *rounds*. `graph/chains.py` finds a chain and builds its loop, and this module decides
which chains to tile and into how many rounds. It comes before the search, so it decides by formula.
"""

import math
from dataclasses import replace

from tilewright.arrays import ceil_div
from tilewright.graph import Block, Node, ops
from tilewright.graph.chains import Chain, bytes_of, chain_from, rolled, slices_a_broadcast
from tilewright.graph.module import Module
from tilewright.graph.passes import simplify
from tilewright.graph.passes.unroll import unroll
from tilewright.graph.products import products
from tilewright.planner.capacity import live_bytes_in, product_at
from tilewright.planner.choices import Choice, Choices, Key
from tilewright.planner.grids import Grid, forecast
from tilewright.planner.keys import name_operations
from tilewright.planner.limits import Limits

COPIES = 2.5
"""How many times over a value is in memory at worst: in two layouts, and part of what is made of it."""
ROUND_CYCLES = 3000
"""Roughly what slicing and stacking add to each round."""
PADDING_CYCLES = 1
"""Roughly what padding the rows and cropping them again adds for each byte of a tile's results."""
FEW_ROUNDS = 8
"""Within a loop, this many rounds are unrolled, which saves stacking their operands. More become a loop."""
MOST_UNROLLED = 32
"""Within a loop, no tile has room for the code of more unrolled rounds."""


def tile_loops(module: Module, limits: Limits) -> tuple[Module, Choices]:
    """The model with its largest chains tiled, and the rounds that were chosen."""
    tiler = _Tiler(module, limits)
    blocks = []
    for block in module.blocks:
        tiled = tiler.rewrite(block, in_loop=False)
        blocks.append(block if tiled is block else simplify(unroll(tiled, tiler.to_unroll)))
    return module.with_blocks(blocks), Choices(tiler.chosen)


def _has_scales_by_iteration(chain: Chain) -> bool:
    """Whether a product's FP8 scales follow the loop around it, which must then stay the innermost."""
    scales = [scale for x in chain.nodes if isinstance(x.op, ops.MatMul) for scale in x.op.scales or ()]
    return any(len(scale) > 1 for scale in scales)


class _Tiler:
    def __init__(self, module: Module, limits: Limits) -> None:
        self.limits = limits
        self.keys = name_operations(*module.blocks)
        self.live = live_bytes_in(module)
        self.sites = {site.node: site for block in module.blocks for site in products(block)}
        self.chosen: dict[Key, Choice] = {}
        self.to_unroll: set[Block] = set()  # the bodies of loops

    def rewrite(self, block: Block, in_loop: bool) -> Block:
        nodes = [self._with_tiled_body(node, in_loop) for node in block.nodes]
        done: set[Node] = set()
        for node in block.nodes:
            chain = None if node in done else self._chain_from(block, node)
            if not chain or done.intersection(chain.nodes):
                continue
            fixed = self.limits.fixed[self.keys[node]].rounds
            cannot_loop = slices_a_broadcast(block, chain) or _has_scales_by_iteration(chain)
            most = MOST_UNROLLED if in_loop and cannot_loop else math.inf
            count = fixed or self._best_count(block, chain, self._room(node), most)
            if count > 1 or fixed:
                done.update(chain.nodes)
            if count > 1:
                self.chosen[self.keys[node]] = Choice(rounds=count)
                nodes, body = rolled(replace(block, nodes=tuple(nodes)), chain, count)
                if cannot_loop or (in_loop and count <= FEW_ROUNDS):
                    self.to_unroll.add(body)
        return block if nodes == list(block.nodes) else replace(block, nodes=tuple(nodes))

    def _with_tiled_body(self, node: Node, in_loop: bool) -> Node:
        op = node.op
        if not isinstance(op, ops.Repeat):
            return node
        body = self.rewrite(op.body, in_loop or op.count > 1)
        if body is op.body:
            return node
        if op.count == 1:
            self.to_unroll.add(body)
        return replace(node, op=replace(op, body=body))

    def _room(self, node: Node) -> int:
        return self.limits.room - self.live[node] // self.limits.target.tiles

    def _chain_from(self, block: Block, node: Node) -> Chain | None:
        """The chain that starts at a node, if its values are too large or the user asked for rounds."""
        key = self.keys[node]
        fixed = self.limits.fixed[key]
        if node.op.blocks or node.op.has_effects or (fixed.block and not fixed.rounds):
            return None
        if not fixed.rounds:
            largest = max(self._room(node) * self.limits.target.tiles / COPIES, 0)
            return chain_from(block, node, largest, even_alone=node in self.sites)
        chain = chain_from(block, node, bytes_of(node.results[0]) - 1, even_alone=True)
        if fixed.rounds > 1 and not (chain and chain.allows(fixed.rounds)):
            why = (
                f"it has {chain.batch} matrices of {chain.lines} rows" if chain else "it has no rows to slice"
            )
            raise self.limits.fixed.refusal(key, f"{why}, which do not make {fixed.rounds} rounds")
        return chain

    def _best_count(self, block: Block, chain: Chain, room: int, most: float) -> int:
        """The fewest rounds that leave room for a chain's values, or more if its products then do better."""
        best = 1
        least_over = least_cycles = math.inf
        for count in chain.counts():
            if count > most:
                break
            over_limit, cycles = self._forecast(block, chain, count, room)
            if (over_limit, cycles) < (least_over, least_cycles):
                best = count
                least_over = over_limit
                least_cycles = cycles
            elif not least_over and count > 2 * best:
                break
        return best if least_over <= room / 4 else 1  # if nothing comes near, report the model as it is

    def _forecast(self, block: Block, chain: Chain, count: int, room: int) -> tuple[float, float]:
        """The bytes by which a chain in `count` rounds would exceed `room`, and its score."""
        tiles, members = self.limits.target.tiles, set(chain.nodes)
        results = [node.results[0] for node in chain.nodes]
        inner = [x for x in results if members.issuperset(block.users[x])]
        stacked = sum(bytes_of(x) for x in results if x not in inner) / tiles if count > 1 else 0
        left = int(room - stacked) // 1024 * 1024
        over_limit = max(COPIES * max(map(bytes_of, inner), default=0) / tiles / count - left, 0)
        cycles: float = count * ROUND_CYCLES if count > 1 else 0
        if chain.lines % ceil_div(count, chain.batch):
            cycles += PADDING_CYCLES * stacked
        for product in (product_at(self.sites[node]) for node in chain.nodes if node in self.sites):
            batch, rows, inner_size, columns = product.sizes
            sizes = Grid(ceil_div(batch, count), ceil_div(rows, ceil_div(count, batch)), inner_size, columns)
            found = forecast(product._replace(sizes=sizes), left, 0, self.limits)
            over_limit = max(over_limit, found.over_limit)
            cycles += count * found.score
        return over_limit, cycles
