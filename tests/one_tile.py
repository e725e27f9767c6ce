"""Running one kernel call by itself."""

import numpy as np

from tilewright.kernels import CALL
from tilewright.kernels.calls import SLOTS

PITCH = 32768


def call_table(**columns):
    calls = np.zeros(1, CALL)
    for name, value in columns.items():
        calls[name] = np.pad(value, (0, SLOTS - len(value))) if name == "address" else value
    return calls


def run_call(kernel, operands, results, **columns):
    """Gives the results, each asked for as (dtype, count), and the count of clipped values.

    It also holds the kernel to its contract: nothing but the results may change.
    """
    memory = np.full((1, SLOTS * PITCH), 0xFF, np.uint8)
    for slot, operand in enumerate(operands):
        memory[0, slot * PITCH :][: operand.nbytes] = operand.reshape(-1).view(np.uint8)
    before = memory.copy()
    clipped = kernel.run(memory, call_table(address=PITCH * np.arange(SLOTS), **columns))
    got = []
    for slot, (dtype, count) in enumerate(results, len(operands)):
        span = slice(slot * PITCH, slot * PITCH + count * np.dtype(dtype).itemsize)
        got.append(memory[0, span].view(dtype).copy())
        memory[0, span] = before[0, span]
    np.testing.assert_array_equal(memory, before)
    return *got, clipped
