"""The price of a measured call. It comes from the compiler's own kernels, so no formula is repeated here."""

import numpy as np

from tilewright.kernels import CALL, KERNELS, Calls, Kernel
from tilewright.kernels.cast import CAST_FP8_PANELS
from tilewright.target import Memory
from tilewright.validation.measurements import SIZES

_VARIANTS = {CAST_FP8_PANELS.name: {"inner": 16}}
"""What a timing means if it does not say: the published casts fit the price for a source in left order."""

_PROBE = 96
"""A size for finding out which sizes a price depends on."""


class Tariff:
    """A name in the price list: a kernel, with its operands where they earn that name."""

    def __init__(self, kernel: Kernel, addresses: list[int], memory: Memory) -> None:
        self.kernel, self.addresses, self.memory = kernel, addresses, memory

    def calls(self, sizes: dict[str, int]) -> Calls:
        calls = np.zeros(1, CALL)
        calls["address"][0, : len(self.addresses)] = self.addresses
        for name, size in self._with_defaults(sizes).items():
            calls[name] = size
        return calls

    def _with_defaults(self, sizes: dict[str, int]) -> dict[str, int]:
        """A 0 is a blank, as in exported tables, except where it chooses between a kernel's variants."""
        variant = _VARIANTS.get(self.kernel.name, {})
        given = {name: size for name, size in sizes.items() if size or name in variant}
        defaults = {} if self.kernel.name.startswith("sum_partials") else {"partials": 1}
        if "rows" in given and "columns" in given:
            defaults["size"] = min(given["rows"] * given["columns"], 2**31 - 1)
        return defaults | variant | given

    def price(self, sizes: dict[str, int]) -> int:
        return int(self.kernel.placed_cycles(self.calls(sizes), self.memory)[0])

    def lacking(self, sizes: dict[str, int]) -> list[str]:
        """The sizes that the price depends on, and that are not given."""
        probe = dict.fromkeys(SIZES, _PROBE)
        absent = [name for name in SIZES if name not in self._with_defaults(sizes)]
        return [name for name in absent if self.price(probe | {name: 16 * _PROBE}) != self.price(probe)]


def tariffs(memory: Memory) -> dict[str, Tariff]:
    """Operands lie apart in region 1, except for a name that needs the second one in region 0."""
    slots = CALL["address"].shape[0]
    apart = [memory.region1 + slot * 2**24 for slot in range(slots)]  # however large they are
    found: dict[str, Tariff] = {}
    for addresses in (apart, [apart[0], memory.start, *apart[2:]]):
        for kernel in KERNELS.values():
            tariff = Tariff(kernel, addresses, memory)
            for name in (kernel.name, *kernel.labels(tariff.calls({}), memory)):
                found.setdefault(name, tariff)
    return found
