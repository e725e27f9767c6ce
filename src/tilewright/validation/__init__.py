"""Can the simulated cycles be believed? Each price and timing rule, beside what was measured on hardware.

An error is the prediction over the measurement, less 1: a negative one means that the simulator is too
fast. A check is *fitted* if the price was chosen from the same figures, and *independent* if it was not.
"""

import difflib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import linear_regression, median
from typing import Any

from tilewright.errors import InputError
from tilewright.target import load_target
from tilewright.target.changes import changed
from tilewright.target.transfers import even_host_load, even_link_load, host_cycles, link_cycles
from tilewright.validation.measurements import (
    SIZES,
    AllReduce,
    HostReads,
    Measurement,
    Published,
    listed,
    published,
    read_measurements,
)
from tilewright.validation.prices import Tariff, tariffs

Row = dict[str, Any]


def validate(measurements: Path | None = None) -> dict[str, Any]:
    """Compare prices with timings. `measurements` replaces the published kernel calls, or host reads."""
    target, figures = load_target(), published()
    prices, fitted_to = tariffs(target.memory), listed(figures.calls)

    def priced(timings: Iterable[Measurement]) -> list[Row]:
        return [_row(timing, prices.get(timing.kernel), fitted_to) for timing in timings]

    own_calls, own_reads = read_measurements(measurements) if measurements else ({}, [])
    kernels = priced(_usable(own_calls, prices) if own_calls else fitted_to)
    fitted_reads = figures.host_reads.listed()
    host_reads = [_host_row(x) | {"fitted": x in fitted_reads} for x in own_reads or fitted_reads]
    all_reduce = _all_reduce_row(figures.all_reduce)
    products, rearrangements = (
        priced(listed(table)) for table in (figures.profile_products, figures.profile_rearrangements)
    )
    product_row = _product_row(figures, prices["matmul_f16"])
    barriers = [
        {"scheduled": scheduled} | _compared(measured - scheduled, target.barrier)
        for scheduled, measured in zip(figures.exchanges.scheduled, figures.exchanges.measured, strict=True)
    ]
    exchanges = [_compared(x["scheduled"] + x["measured"], x["scheduled"] + x["predicted"]) for x in barriers]
    compute = [
        ("Kernel calls on a C600", True, [row for row in kernels if row["fitted"]]),
        ("Your other kernel calls", False, [row for row in kernels if not row["fitted"]]),
        ("The cost of a product's row, on a Bow", False, [product_row]),
        ("Products in the profile of an older build", False, products),
        ("The derived rearrangement, in that profile", False, rearrangements),
    ]
    exchange = [("The barrier alone", True, barriers), ("The barrier and its exchange", True, exchanges)]
    host = [
        ("A Bow's reads from its host", True, [row for row in host_reads if row["fitted"]]),
        ("Your other reads, priced as a Bow's", False, [row for row in host_reads if not row["fitted"]]),
    ]
    link = [("An all-reduce on 16 older chips", False, [all_reduce])]
    parts = {"compute": compute, "exchange": exchange, "host": host, "link": link}
    return {
        "compute": _spread(kernels),
        "exchange": _spread(exchanges),
        "host": _spread(host_reads),
        "link": _spread([all_reduce]),
        "checks": [
            {"part": part, "check": name, "fitted": fitted} | _spread(rows)
            for part, checks in parts.items()
            for name, fitted, rows in checks
            if rows
        ],
        "kernels": kernels,
        "product_row": product_row,
        "profile_products": products,
        "rearrangements": rearrangements,
        "barriers": barriers,
        "host_reads": host_reads,
        "all_reduce": all_reduce,
    }


def _usable(timings: Mapping[str, Measurement], prices: Mapping[str, Tariff]) -> list[Measurement]:
    """A call of a kernel that we do not have is kept, without a price. One that lacks a size is a mistake."""
    unknown: dict[str, str] = {}
    for place, timing in timings.items():
        if timing.kernel not in prices:
            near = difflib.get_close_matches(timing.kernel, prices, 1)
            hint = f"; did you mean {near[0]}?" if near else ""
            unknown.setdefault(timing.kernel, f"{place}: no kernel is named {timing.kernel!r}{hint}")
        elif lacking := prices[timing.kernel].lacking(timing.sizes):
            raise InputError(f"{place}: the price of {timing.kernel} needs its {' and '.join(lacking)}")
    if all(timing.kernel in unknown for timing in timings.values()):
        raise InputError(next(iter(unknown.values())))
    for message in unknown.values():
        warnings.warn(message, stacklevel=3)
    return list(timings.values())


def _compared(measured: float, predicted: float | None) -> Row:
    error = None if predicted is None else predicted / measured - 1
    return {"measured": measured, "predicted": predicted, "error": error}


def _row(timing: Measurement, tariff: Tariff | None, fitted_to: Sequence[Measurement]) -> Row:
    def essence(x: Measurement) -> tuple[object, ...]:
        return x.kernel, x.cycles, *(getattr(x, name) or 0 for name in SIZES)

    return {
        "kernel": timing.kernel,
        **{name: getattr(timing, name) for name in SIZES},
        **_compared(timing.cycles, tariff.price(timing.sizes) if tariff else None),
        "evidence": str(tariff.kernel.evidence) if tariff else None,
        "fitted": essence(timing) in map(essence, fitted_to),
        "source": timing.source,
    }


def _product_row(figures: Published, tariff: Tariff) -> Row:
    """Cycles for each row of one panel. The Bow's timings leave out the call, so only slopes compare."""
    rows = [figures.bow.row_step * (i + 1) for i in range(len(figures.bow.cycles))]
    priced = [tariff.price({"rows": count, "inner": 16, "columns": 16}) for count in rows]
    measured, predicted = (linear_regression(rows, cycles).slope for cycles in (figures.bow.cycles, priced))
    return _compared(measured, predicted) | {"timings": len(rows)}


def _host_row(reads: HostReads) -> Row:
    """In microseconds, on a Bow whose tiles share each read evenly."""
    bow = load_target("bow")
    cycles = reads.transfers * host_cycles(bow, even_host_load(bow, reads.bytes_each))
    sizes = {"transfers": reads.transfers, "bytes_each": reads.bytes_each}
    return sizes | _compared(reads.microseconds, 1e6 * cycles / bow.clock_hz)


def _all_reduce_row(timed: AllReduce) -> Row:
    """In cycles. In each step, every chip sends one share of the tensor to the next in a ring."""
    chips = timed.chips
    ring = {"clock_ghz": timed.clock_ghz, "links": {"topology": "ring", "most_chips": chips}}
    target = changed(load_target(), ring, "the all-reduce")
    step = even_link_load(target, chips, [(i, (i + 1) % chips, timed.size // chips) for i in range(chips)])
    return {"chips": chips, "bytes": timed.size} | _compared(timed.cycles, chips * link_cycles(target, step))


def _spread(rows: Sequence[Row]) -> Row:
    errors = [row["error"] for row in rows if row["error"] is not None]
    return {
        "count": len(errors),
        "median_error": median(map(abs, errors)) if errors else None,
        "lowest_error": min(errors, default=None),
        "highest_error": max(errors, default=None),
    }
