"""How well outputs from the chip agree with a reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array
from tilewright.frontends import Model

LEAST_TOP1_AGREEMENT = 0.95
MOST_KL_DIVERGENCE = 0.01
"""Predictions are poor beyond either limit. A hundredth of a nat adds about 1% to a perplexity."""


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


class Predictions(NamedTuple):
    """How well logits agree as predictions. A cosine hides this, since logits share a large common part."""

    top1_agreement: float  # the share of positions at which the likeliest class is the reference's
    kl_divergence: float  # in nats: the mean over positions of KL(reference, chip)

    def doubt(self) -> str | None:
        """A warning, if the agreement is poor."""
        if self.top1_agreement >= LEAST_TOP1_AGREEMENT and self.kl_divergence <= MOST_KL_DIVERGENCE:
            return None
        return (
            f"The predictions differ from the reference's, whatever the cosine: {self}. "
            "`report accuracy` says where the error arises."
        )

    def __str__(self) -> str:
        return f"top-1 agreement {self.top1_agreement:.1%}, KL divergence {self.kl_divergence:.2g} nats"


def predictions(
    model: Model, inputs: Sequence[Array], got: Sequence[Array], wanted: Sequence[Array]
) -> Predictions | None:
    """The worst figures over the outputs that are logits, which are those with "logits" in their names.

    Positions that the input `attention_mask` marks as padding do not count.
    """
    named = dict(zip((x.name for x in model.graph.arguments), inputs, strict=False))
    mask, found = named.get("attention_mask"), []
    for position, (name, *pair) in enumerate(zip(model.output_names, got, wanted, strict=True)):
        if "logits" not in name.lower() and not (position == 0 and model.classes):
            continue
        if pair[0].ndim == 4 and "pixel_values" in named:  # a segmentation has its classes before its pixels
            pair = [np.moveaxis(x, 1, -1) for x in pair]
        if mask is not None and mask.shape == pair[0].shape[:-1] and mask.any():
            pair = [x[mask != 0] for x in pair]
        if pair[0].dtype.kind == "f" and pair[0].ndim and pair[0].size and pair[0].shape[-1] > 1:
            found.append(_compare_logits(pair[0], pair[1], model.multi_label))
    if not found:
        return None
    return Predictions(min(x.top1_agreement for x in found), max(x.kl_divergence for x in found))


def _compare_logits(got: Array, wanted: Array, multi_label: bool) -> Predictions:
    """A class that ties for the reference's first place agrees. A NaN agrees only with a NaN."""
    agreeing, divergences = [], []
    for ours, theirs in zip(*(x.reshape(-1, x.shape[-1]) for x in (got, wanted)), strict=True):
        if np.array_equal(ours, theirs, equal_nan=True):
            agreeing.append(True)
            divergences.append(0.0)
            continue
        agreeing.append(not np.isnan(ours).any() and theirs[ours.argmax()] == theirs.max())
        log_q, log_p = (_log_probabilities(x, multi_label) for x in (ours, theirs))
        with np.errstate(invalid="ignore"):
            divergence = np.where(log_p == -np.inf, 0, np.exp(log_p) * (log_p - log_q)).sum()
        divergences.append(np.inf if np.isnan(divergence) else max(divergence, 0))
    return Predictions(float(np.mean(agreeing)), float(np.mean(divergences)))


def _log_probabilities(logits: Array, multi_label: bool) -> Array:
    """One distribution over the classes, or for each class a distribution over yes and no."""
    rows = logits.astype(np.float64)
    rows = np.stack([rows, np.zeros_like(rows)], axis=-1) if multi_label else rows
    with np.errstate(invalid="ignore"):
        shifted = rows - rows.max(axis=-1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def top_labels(
    logits: Array, classes: Sequence[str], multi_label: bool = False, count: int = 5
) -> list[list[dict[str, object]]]:
    """For each batch item, the likeliest classes with their probabilities."""
    rows = logits.reshape(-1, logits.shape[-1])
    probabilities = np.exp(_log_probabilities(rows, multi_label))
    return [
        [{"label": classes[i], "probability": float(row[i])} for i in np.argsort(-row)[:count]]
        for row in (probabilities[..., 0] if multi_label else probabilities)
    ]
