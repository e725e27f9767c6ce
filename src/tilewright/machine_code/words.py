"""Instructions for many tiles at once, as arrays of words."""

from functools import cached_property

import numpy as np

from tilewright.arrays import Array, Bools, Ints, ranks
from tilewright.assembly import assemble
from tilewright.assembly.table import form_of
from tilewright.target import WORD

NONE = -1
"""Stands in an array of instructions where a tile has none."""

LOW_BITS = 20
"""A `setzi` sets this many."""

WORDS = np.dtype([("tile", np.int32), ("address", np.int32), ("word", np.uint32), ("note", np.int32)])


def word_of(text: str) -> int:
    (word,) = assemble(text).words.tolist()
    return int(word)


class Template:
    """An instruction's form, chosen by an example, to be filled in with arrays of what its fields hold."""

    def __init__(self, example: str) -> None:
        form = form_of(word_of(example))
        assert form
        self.form = form

    def __call__(self, *held: Array | int, where: Bools | bool = True) -> Ints:
        pairs = zip(self.form.fields, held, strict=True)
        words = self.form.base + sum(field.place(np.asarray(x, np.int64)) for field, x in pairs)
        return np.where(where, words, NONE)


SETZI, OR_TOP = Template("setzi $m0, 0"), Template("or $m0, $m0, 0x100000")


def load_constant(register: Array | int, value: Ints, where: Bools | bool = True) -> Ints:
    """An `ldconst` of each value: two instructions along a new last axis, of which the second may be NONE."""
    top = value % 2**32 >> LOW_BITS
    return np.stack(
        [SETZI(register, value, where=where), OR_TOP(register, register, top, where=where & (top > 0))], -1
    )


def places_within(tiles: Array) -> Ints:
    """Each item's place among those of its tile, where the items are sorted by tile."""
    return ranks(np.bincount(tiles))


class Section:
    """Words that lie end to end on each tile, from an address of the tile's own."""

    def __init__(self, start: Ints) -> None:
        self.start = start
        self.end = start.copy()
        self._parts = [np.zeros(0, WORDS)]

    def append(self, tiles: Array, words: Ints, note: int = NONE) -> Ints:
        """Add `words[i]`, which is a word or an array of them, to `tiles[i]`, and return each one's address.

        `tiles` is sorted. `note` is the label of the operation that the words serve.
        """
        rows = words.reshape(len(tiles), words.size // max(len(tiles), 1))
        present = rows != NONE
        part = np.zeros(np.count_nonzero(present), WORDS)
        part["tile"] = np.repeat(tiles, present.sum(axis=1))
        part["address"] = self.end[part["tile"]] + WORD * places_within(part["tile"])
        part["word"] = rows[present]
        part["note"] = note
        self._parts.append(part)
        self.end = self.end + WORD * np.bincount(part["tile"], minlength=len(self.end))
        addresses = np.full(rows.shape, NONE)
        addresses[present] = part["address"]
        return addresses.reshape(words.shape)

    def append_to_all(self, words: Ints) -> None:
        """`words` has a row for each tile, or one that all share."""
        tiles = np.arange(len(self.end))
        self.append(tiles, np.broadcast_to(words, (len(tiles), words.shape[-1])))

    @cached_property
    def table(self) -> Array:
        """Once it is complete: its words, in order of tile and address."""
        table = np.concatenate(self._parts)
        self._parts.clear()
        return table[np.argsort(table["tile"], kind="stable")]

    @cached_property
    def _firsts(self) -> Ints:
        return np.concatenate([[0], np.cumsum((self.end - self.start) // WORD)])

    def of(self, tile: int) -> Array:
        """One tile's part of the `table`."""
        return self.table[self._firsts[tile] : self._firsts[tile + 1]]
