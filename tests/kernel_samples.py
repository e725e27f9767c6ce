"""Seeded random calls of any kernel, with operands, made from its declaration alone."""

from typing import NamedTuple

import numpy as np

from tilewright.kernels.calls import SLOTS
from tilewright.kernels.copies import TABLE_COLUMNS, Rearrange
from tilewright.numerics import DType, encode
from tilewright.target import load_target

MEMORY = load_target().memory
PITCH = 2 * MEMORY.region1_element
"""Each operand has two elements of region 1 to itself."""

CHOICES = {
    "element_bytes": [1, 2, 4],
    "source_panel": [0, 16],
    "partials": range(2, 9),
    "source_step": range(0, 400, 8),
    "first_row": [0, 3],
    "window": [1, 2],
    "group": [16, 32, 128],
    "positions": range(1, 9),
    "blocks": range(1, 8),
    "words": range(1, 20),
    "size": range(1, 900),
}
"""The values of some parameters. Any other is from 1 to 70."""


class Sample(NamedTuple):
    calls: np.ndarray  # one call, at the chip's addresses
    data: dict  # the bytes at each address

    def image(self, tiles, addresses, sizes):
        return self.data[int(addresses[0])][: sizes[0]]


def random_sample(kernel, rng, **fixed):
    """A legal call, with any `fixed` parameters or scalar."""
    for _ in range(1000):
        sizes = {name: int(rng.choice(CHOICES.get(name, range(1, 71)))) for name in kernel.parameters}
        sizes["scalar"] = float(rng.choice([1, 0.5, 2]))
        if "target_step" in sizes:
            sizes["target_step"] = 8 * (sizes["words"] + int(rng.integers(3)))
        if "all_rows" in sizes:
            sizes["all_rows"] = sizes["first_row"] + sizes["rows"] + 2
        sizes |= fixed
        if isinstance(kernel, Rearrange):
            moves = _random_table(rng, min(sizes["table_rows"], 9), sizes["element_bytes"])
            tabulated, table = kernel.tabulate(np.zeros(len(moves), int), moves, sizes["element_bytes"])
            sizes = kernel.sizes(tabulated)
        calls = kernel.table(np.zeros(1, int), _addresses(kernel, rng), **sizes)
        if not any(broken.any() for _, broken in kernel.breaches(calls)):
            break
    else:
        raise AssertionError(f"found no legal call of {kernel}")
    data = {
        int(address): _random_operand(operand, kernel.sizes(calls), rng)
        for operand, address in zip(kernel.operands, calls["address"][0], strict=False)
        if not operand.writes
    }
    if isinstance(kernel, Rearrange):
        data[int(calls["address"][0, 1])] = table.view(np.uint8).reshape(-1)
    return Sample(calls, data)


def _addresses(kernel, rng):
    addresses = [
        MEMORY.region1 + slot * PITCH + max(operand.alignment, 4) * int(rng.integers(1, 9))
        for slot, operand in enumerate(kernel.operands)
    ]
    assert len(addresses) <= SLOTS
    return [
        addresses[kernel.slot(operand.must_share)] if operand.must_share else address
        for operand, address in zip(kernel.operands, addresses, strict=True)
    ]


def _random_table(rng, rows, width):
    """Rows of a rearrangement, whose targets do not overlap."""
    table, end = np.zeros((rows, TABLE_COLUMNS), np.int64), 0
    for row in table:
        count, repeats, gap = rng.integers(1, 20), rng.integers(1, 6), rng.integers(3)
        source, step, stride = rng.integers(50), rng.choice([0, 1, 1, 2, 7]), rng.integers(40)
        row[:] = [source * width, step * width, end, count, repeats, stride * width, (count + gap) * width]
        end += (count + gap) * repeats * width
    return table


def _random_operand(operand, sizes, rng):
    """Values that every function takes. Padding is zero, as it is in a program."""
    if operand.shape is None or operand.dtype is None:
        size = 30_000 if operand.shape is None else int(operand.bytes(sizes).item())
        return rng.integers(256, size=size, dtype=np.uint8)
    count = int(operand.bytes(sizes).item()) // operand.dtype.bytes
    if operand.dtype.is_float:
        values = rng.standard_normal(count).astype(np.float32)
        if operand.name in ("moments", "scale"):
            values = np.float32(2) ** np.round(values)
    else:
        values = rng.integers(2 if operand.dtype is DType.BOOL else 30, size=count).astype(operand.dtype.wide)
    values[is_padding(operand, sizes)] = 0
    return encode(values, operand.dtype)[0].view(np.uint8)


def is_padding(operand, sizes):
    """Which of an operand's stored elements only fill up its panels."""
    count = int(operand.bytes(sizes).item()) // operand.dtype.bytes
    panel = int(sizes[operand.panel][0]) if isinstance(operand.panel, str) else operand.panel
    if not panel:
        return np.zeros(count, bool)
    rows, columns = (int(sizes[name][0]) for name in operand.shape)
    band = operand.band or rows
    real = np.pad(np.ones((rows, columns), bool), [(0, -rows % band), (0, -columns % panel)])
    return ~real.reshape(-1, band, real.shape[1] // panel, panel).swapaxes(1, 2).reshape(-1)


def declared_bytes(kernel, sample):
    """Masks, by address, of the bytes that a call says that it reads, and that it writes."""
    masks = np.zeros((2, MEMORY.end), bool)
    for access in kernel.accesses(sample.calls, sample.image):
        loops = [x for loop in (*access.loops, (1, 0), (1, 0))[:2] for x in loop]
        start = sample.calls["address"][0, access.slot] + np.atleast_1d(access.offset)
        for first, run, outer, far, inner, near in zip(
            *np.broadcast_arrays(start, access.run, *loops), strict=True
        ):
            offsets = np.add.outer(
                np.add.outer(far * np.arange(outer), near * np.arange(inner)), np.arange(run)
            )
            masks[int(access.writes), first + offsets] = True
    return masks


def poisoned_memory(kernel, sample, poison):
    """A tile's memory, by address, with `poison` repeated over every byte that the call does not read."""
    memory = np.tile(np.array(poison, np.uint8), MEMORY.end // len(poison))
    real = memory.copy()
    for address, data in sample.data.items():
        real[address : address + len(data)] = data
    np.copyto(memory, real, where=declared_bytes(kernel, sample)[0])
    return memory
