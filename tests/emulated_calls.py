"""Holding an assembled kernel to its meaning, its price and its declared bytes, in the emulator."""

import numpy as np
from kernel_samples import MEMORY, Sample, declared_bytes, poisoned_memory, random_sample

from tilewright.kernels.declaration import Priority
from tilewright.kernels.emulation import emulate, first_free_address
from tilewright.numerics import decode

POISONS = ([0x80, 0xFF], [0x55, 0x7A])
"""NaN in every format, and a large finite number in every format."""

PLACEMENTS = ("apart", "region 0", "packed", "scattered", "in place")
"""Each operand in an element of region 1 to itself; all in region 0, far apart; one after another, so
that they share elements; each anywhere; and scattered, with results over the operands that they may share."""


def check_call(kernel, seed, placement="apart", **fixed):
    """Check one random call, with any `fixed` parameters or scalar. Returns its `Emulated`."""
    rng = np.random.default_rng(seed)
    sample = placed(kernel, random_sample(kernel, rng, **fixed), placement, rng)
    return check_sample(kernel, sample, POISONS[seed % 2])


def check_sample(kernel, sample, poison=POISONS[0]):
    sizes = {name: int(value[0]) for name, value in kernel.sizes(sample.calls).items()}
    what = f"{kernel} with {sizes} at {[hex(x) for x in sample.calls['address'][0] if x]}"
    before = poisoned_memory(kernel, sample, poison)
    emulated = emulate(kernel, sample.calls, before)
    expected = before.copy()
    with np.errstate(all="ignore"):
        kernel.run(expected[None], sample.calls)
    _check_bytes(kernel, sample, before, emulated, what)
    _check_meaning(kernel, sample, expected, emulated.memory, what)
    price = int(kernel.placed_cycles(sample.calls, MEMORY)[0])
    slack = max(12, emulated.cycles / 200)
    assert 0 <= price - emulated.cycles <= slack, f"{what} is priced at {price}, but took {emulated.cycles}"
    return emulated


def _check_bytes(kernel, sample, before, emulated, what):
    """The chip stores whole words, so a kernel may rewrite the rest of a word with what it held."""
    read, written = declared_bytes(kernel, sample)
    assert not (emulated.memory != before)[~written].any(), f"{what} changed a byte that it did not declare"
    assert _whole_words(written)[emulated.tile.bytes_written()].all(), f"{what} stored an undeclared word"
    loadable = read | written
    for slot, operand in enumerate(kernel.operands):
        end = sample.calls["address"][0, slot] + _extents(kernel, sample)[slot]
        loadable[end : end + operand.overread] = True
    loadable[: first_free_address(kernel)] = True  # constants among the code
    stray = emulated.tile.bytes_read()
    stray = stray[~_whole_words(loadable)[stray]]
    assert not len(stray), f"{what} loaded {len(stray)} undeclared bytes, from {stray[0]:#x}"


def _whole_words(mask):
    return np.repeat(mask.view(np.uint32) != 0, 4)


def _check_meaning(kernel, sample, expected, got, what):
    for slot, operand in enumerate(kernel.operands):
        if not operand.writes:
            continue
        start = sample.calls["address"][0, slot]
        span = slice(start, start + _extents(kernel, sample)[slot])
        if operand.dtype is None or not operand.dtype.is_float:
            np.testing.assert_array_equal(got[span], expected[span], what)
            continue
        values, wanted = (decode(x[span].view(operand.dtype.numpy), operand.dtype) for x in (got, expected))
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(values, wanted, rtol=0, atol=kernel.tolerance * largest, err_msg=what)


def _extents(kernel, sample):
    """The bytes from each operand's address to the end of what the call declares."""
    extents = [0] * len(kernel.operands)
    for access in kernel.accesses(sample.calls, sample.image):
        reach = sum(np.maximum((count - 1) * stride, 0) for count, stride in access.loops)
        extents[access.slot] = max(extents[access.slot], int(np.max(access.offset + access.run + reach)))
    return extents


def placed(kernel, sample, placement, rng):
    """The same call at other addresses, which keep the rules that the kernel must have."""
    if placement == "apart":
        return sample
    extents = _extents(kernel, sample)
    for _ in range(1000):
        addresses = _draw_addresses(kernel, extents, placement, rng)
        if _is_legal(kernel, addresses, extents):
            break
    else:
        raise AssertionError(f"found no legal addresses for {kernel}")
    calls = sample.calls.copy()
    calls["address"][0, : len(addresses)] = addresses
    moves = zip(sample.calls["address"][0].tolist(), addresses, extents, strict=False)
    return Sample(calls, {new: sample.data[old][:size] for old, new, size in moves if old in sample.data})


def _draw_addresses(kernel, extents, placement, rng):
    lowest = first_free_address(kernel)
    addresses, end = {}, int(rng.integers(lowest, MEMORY.end - sum(extents)))
    for slot in rng.permutation(len(extents)).tolist():
        operand = kernel.operands[slot]
        if operand.region1 is Priority.MUST:
            start = rng.integers(MEMORY.region1, MEMORY.end)
        elif placement == "packed":
            start = end
        else:
            start = rng.integers(lowest, MEMORY.region1 if placement == "region 0" else MEMORY.end)
        if placement == "packed" and rng.random() < 0.1:
            start += 2 * MEMORY.region1_element  # for operands that must be apart
        alignment = max(operand.alignment, operand.dtype.bytes if operand.dtype else 4)
        addresses[operand.name] = int(start + -start % alignment)
        end = addresses[operand.name] + extents[slot]
    for operand in kernel.operands:
        if operand.must_share:
            addresses[operand.name] = addresses[operand.must_share]
        elif placement == "in place" and operand.may_share:
            addresses[operand.name] = addresses[rng.choice(operand.may_share)]
    return [addresses[operand.name] for operand in kernel.operands]


def _is_legal(kernel, addresses, extents):
    spans = {
        operand.name: (start, start + extent, start + extent + operand.overread)
        for operand, start, extent in zip(kernel.operands, addresses, extents, strict=True)
    }
    for operand in kernel.operands:
        start, end, loaded = spans[operand.name]
        if loaded > MEMORY.end or (operand.region1 is Priority.MUST and start < MEMORY.region1):
            return False
        for other in kernel.operands:
            first, last, other_loaded = spans[other.name]
            shares = other.name in (*operand.may_share, operand.must_share) or operand.name in (
                *other.may_share,
                other.must_share,
            )
            if other is not operand and start < last and first < end and not (shares and start == first):
                return False
            if any(x.other == other.name and x.priority is Priority.MUST for x in operand.apart):
                own, others = MEMORY.element(np.array([[start, loaded - 1], [first, other_loaded - 1]]))
                if own[0] <= others[1] and others[0] <= own[1]:
                    return False
    return True
