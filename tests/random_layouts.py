"""Random views and layouts, and what they mean, element by element."""

import numpy as np

from tilewright.layout import Cut, Layout, Order, View
from tilewright.layout.view import strides_of


def factors(rng, size, count):
    shape = []
    for _ in range(count - 1):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0][:6])))
        size //= shape[-1]
    return (*shape, size)


def random_step(rng, array):
    """A view of an array, and the same thing done by NumPy."""
    array = array.reshape(factors(rng, array.size, 3))
    shape, strides, kind = array.shape, strides_of(array.shape), rng.integers(5)
    if kind < 2:
        order = rng.permutation(3).tolist()
        return View.transpose(shape, order), array.transpose(order)
    if kind == 2:
        widths = rng.integers(3, size=(3, 2)).tolist()
        return View.pad(shape, widths), np.pad(array, widths)
    if kind == 3:
        return View.strided((shape[0], 3, *shape[1:]), (strides[0], 0, *strides[1:]), 0, array.size), array[
            :, None
        ].repeat(3, 1)
    start, step = int(rng.integers(shape[1])), int(rng.choice([1, 2, -1]))
    taken = array[:, start::step]
    return View.strided(
        taken.shape, (strides[0], step * strides[1], 1), start * strides[1], array.size
    ), taken


def random_view(rng, array):
    view = View.identity(array.size)
    for _ in range(rng.integers(4)):
        step, array = random_step(rng, array)
        view = view.then(step)
    return view, array.reshape(-1)


def random_layout(rng, size, dtype):
    order = [Order(), Order(8), Order(16), Order(8, 16)][rng.integers(4)]
    owners = stride = int(rng.integers(1, 4))
    cuts = []
    for length in factors(rng, size, 4):
        unit = int(rng.choice([1, 1, 8]))
        cuts.append(Cut(length, int(rng.integers(1, min(-(-length // unit), 3) + 1)), unit, stride))
        stride *= cuts[-1].parts
    return Layout(dtype, *cuts, order, owners, 1, bool(rng.integers(2)), int(rng.integers(3)))


def lay_out(layout, flat):
    """What each tile holds, straight from the definition. Padding is 0, and slack is -1."""
    array, held = flat.reshape([cut.size for cut in layout.cuts]), {}
    for parts in np.ndindex(*(cut.parts for cut in layout.cuts)):
        edges = [
            [part * -(-cut.size // cut.unit) // cut.parts * cut.unit for part in (p, p + 1)]
            for p, cut in zip(parts, layout.cuts, strict=True)
        ]
        block = array[tuple(slice(*pair) for pair in edges)]
        block = block.reshape(-1, *block.shape[2:])
        band, panel = layout.order.band or block.shape[1], layout.order.panel or block.shape[2]
        block = np.pad(block, [(0, 0), (0, -block.shape[1] % band), (0, -block.shape[2] % panel)])
        planes = (
            block.reshape(len(block), -1, band, block.shape[2] // panel, panel)
            .swapaxes(2, 3)
            .reshape(len(block), -1)
        )
        stretch = -(-planes.shape[1] // (32 * layout.owners)) * 32
        tile = layout.first_tile + sum(p * cut.tile_stride for p, cut in zip(parts, layout.cuts, strict=True))
        for owner in range(layout.owners):
            piece = planes[:, owner * stretch : (owner + 1) * stretch] if layout.sharded else planes
            slack = -piece.shape[1] % (8 // layout.dtype.bytes)
            if piece.size:
                held[tile + owner * layout.owner_stride] = np.pad(
                    piece, [(0, 0), (0, slack)], constant_values=-1
                ).reshape(-1)
    return held
