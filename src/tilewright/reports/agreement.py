"""How well outputs from the chip agree with a reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array


class Agreement(NamedTuple):
    cosine: float  # of the worst item along the first axis
    max_abs_error: float


def agreement(got: Array, wanted: Array) -> Agreement:
    """Equal infinities, and NaN for NaN, agree. Any other value that is not finite makes the cosine 0."""
    if not got.size:
        return Agreement(1.0, 0.0)
    items = got.shape[0] if got.ndim > 1 and got.size > got.shape[0] else 1
    a, b = (np.array(x, np.float64).reshape(items, -1) for x in (got, wanted))
    excused = (np.isinf(a) & (a == b)) | (np.isnan(a) & np.isnan(b))
    a[excused] = b[excused] = 0
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return Agreement(0.0, float("inf"))
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    cosines = np.divide(
        (a * b).sum(axis=1), lengths, out=(a == b).all(axis=1).astype(float), where=lengths > 0
    )
    return Agreement(min(float(cosines.min()), 1.0), float(np.abs(a - b).max()))


def top_labels(logits: Array, classes: Sequence[str], count: int = 5) -> list[list[dict[str, object]]]:
    """For each batch item, the likeliest classes with their probabilities."""
    rows = logits.astype(np.float64).reshape(-1, logits.shape[-1])
    odds = np.exp(rows - rows.max(axis=1, keepdims=True))
    return [
        [{"label": classes[i], "probability": float(row[i] / row.sum())} for i in np.argsort(-row)[:count]]
        for row in odds
    ]
