"""The checker's memory safety rests on what kernels declare, so each is held to its declaration."""

import numpy as np
import pytest
from kernel_samples import declared_bytes, poisoned_memory, random_sample

from tilewright.kernels import KERNELS, kernel_named
from tilewright.kernels.copies import Copy
from tilewright.kernels.declaration import Operand

POISONS = ([0x80, 0xFF], [0x55, 0x7A])
"""NaN in every format, and a large finite number in every format."""

COMPOSED = [
    "matmul_fp8_scaled_from_memory",
    "cast_fp8_panels_scaled_from_memory",
    "bias_gelu_fp8_scaled_from_memory",
    "elementwise_sigmoid_f16+elementwise_mul_f16@1",
]


def check_declaration(kernel, seed):
    sample = random_sample(kernel, np.random.default_rng(seed))
    written, results = declared_bytes(kernel, sample)[1], []
    for poison in POISONS:
        before = poisoned_memory(kernel, sample, poison)
        after = before.copy()
        with np.errstate(all="ignore"):
            kernel.run(after[None], sample.calls)
        assert not (after != before)[~written].any(), f"{kernel} wrote a byte that it did not declare"
        results.append(after[written])
    assert np.array_equal(*results), f"{kernel} read a byte that it did not declare, or left one unwritten"


@pytest.mark.parametrize("name", [*KERNELS, *COMPOSED])
def test_a_kernel_touches_only_the_bytes_that_it_declares(name):
    for seed in range(1 if "elementwise" in name else 6):
        check_declaration(kernel_named(name), seed)


@pytest.mark.parametrize(("slot", "fault"), [(0, "read a byte"), (1, "wrote a byte")])
def test_a_kernel_that_declares_a_byte_too_few_is_caught(slot, fault):
    kernel, operands = Copy(), list(Copy.operands)
    operands[slot] = Operand("short", None, (lambda sizes: sizes["size"] - 1,), writes=slot == 1)
    kernel.operands = tuple(operands)
    with pytest.raises(AssertionError, match=fault):
        check_declaration(kernel, 0)
