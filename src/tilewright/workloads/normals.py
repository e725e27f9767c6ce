"""NumPy's standard normal numbers in F32, drawn several times as fast.

This is Marsaglia and Tsang's ziggurat method, which reads the generator's bits just as NumPy does, and
so gives the same numbers. The density is covered by 256 layers of equal area. One 32-bit word picks a
layer, a sign and a place in the layer, and 99% of places lie under the curve with no further test. The
speed comes from taking the words in bulk, and the sign from a table in place of a branch.
"""

import math
from functools import cache

import numpy as np

from tilewright.arrays import Array, Floats
from tilewright.jit import jit, leaf

LAYERS, PLACES = 256, 2**23
TAIL = 3.6541528853610088
"""Where the widest layer ends and the tail begins."""

BATCH = 2**14
"""The 64-bit numbers to generate at once, which stay in the processor's cache."""

_TAIL, _INVERSE_TAIL = np.float32(TAIL), np.float32(1 / TAIL)


def fill_normal(out: Floats, seed: list[int], deviation: float) -> None:
    """Fill a vector with what `deviation * default_rng(seed).standard_normal(dtype=np.float32)` gives."""
    generator, words = np.random.PCG64(seed), np.empty(0, np.uint32)
    while len(out):
        fresh = generator.random_raw(min(BATCH, len(out))).view(np.uint32)
        words = np.concatenate([words, fresh])
        used, made = _draw(words, out, np.float32(deviation), *_tables())
        words, out = words[used:], out[made:]


@cache
def _tables() -> tuple[Floats, Array, Floats]:
    """For each layer: the step between places, for each sign; the places wholly under the curve; its foot."""

    def density(x: float) -> float:
        return math.exp(-x * x / 2)

    area = TAIL * density(TAIL) + math.sqrt(math.pi / 2) * math.erfc(TAIL / math.sqrt(2))
    edges = [TAIL]
    while len(edges) < LAYERS - 1:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + density(edges[-1]))))
    widths = np.array([area / density(TAIL), *reversed(edges)])  # layer 0 is the base, with the tail
    under = np.rint(np.r_[TAIL, 0, widths[1:-1]] / widths * PLACES)
    heights = np.array([1, *map(density, widths[1:])], np.float32)
    return (np.r_[widths, -widths] / PLACES).astype(np.float32), under.astype(np.uint32), heights


@jit
def _uniform(word: np.uint32) -> np.float32:
    return np.float32(word >> 8) * np.float32(2.0**-24)


@leaf
def _draw(
    words: Array, out: Floats, deviation: np.float32, steps: Floats, under: Array, heights: Floats
) -> tuple[int, int]:
    """Fill `out` as far as the words go. Returns the words used and the numbers made."""
    used = made = 0
    while made < len(out) and used < len(words):
        word, after = words[np.uint64(used)], used + 1
        layer, place = np.uint64(word & 0xFF), word >> 9
        x = np.float32(place) * steps[np.uint64(word & 0x1FF)]
        if place >= under[layer]:
            if layer:  # in the corner that the curve cuts
                if after == len(words):
                    break
                low, high = heights[layer], heights[layer - np.uint64(1)]
                after += 1
                if (high - low) * _uniform(words[after - 1]) + low >= math.exp(-0.5 * x * x):
                    used = after
                    continue
            else:  # in the tail
                beyond = height = np.float32(0)
                while height + height <= beyond * beyond:
                    if after + 2 > len(words):
                        return used, made
                    beyond = -_INVERSE_TAIL * np.log1p(-_uniform(words[after]))
                    height = -np.log1p(-_uniform(words[after + 1]))
                    after += 2
                x = -(_TAIL + beyond) if place & 0x100 else _TAIL + beyond
        out[np.uint64(made)] = x * deviation
        used, made = after, made + 1
    return used, made
