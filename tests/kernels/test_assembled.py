"""Every kernel in assembly, run in the emulator on poisoned memory, at random sizes and addresses."""

import pytest
from emulated_calls import PLACEMENTS, check_call

from tilewright.kernels import KERNELS
from tilewright.kernels.assembled import Assembled

ASSEMBLED = [name for name, kernel in KERNELS.items() if isinstance(kernel, Assembled) and kernel.operands]
"""`patch` has no operands, and a test of its own."""


@pytest.mark.parametrize("name", ASSEMBLED)
def test_the_code_keeps_to_its_meaning_its_price_and_its_declared_bytes(name):
    rounds = 1 if "elementwise" in name else 3  # there are many of those, and they share their frame
    for seed in range(rounds * len(PLACEMENTS)):
        check_call(KERNELS[name], seed, PLACEMENTS[seed % len(PLACEMENTS)])
