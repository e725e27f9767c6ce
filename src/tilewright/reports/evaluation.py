"""Accuracy over many samples: the worst cosine, and how often the top class is the reference's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.frontends import Model
from tilewright.frontends.samples import Samples
from tilewright.progress import track
from tilewright.reports.agreement import Predictions, agreement, predictions

Runner = Callable[..., Sequence[Array]]


def evaluate(samples: Samples, run: Runner, model: Model) -> dict[str, Any]:
    """Where no output is logits, classes are taken to lie along the last axis of the first output."""
    worst = dict.fromkeys(model.output_names, 1.0)
    worst_sample = (np.inf, "")
    predicted: list[Predictions] = []
    agreeing = []
    for number, inputs in enumerate(track("Evaluating", samples.runs)):
        names = samples.names[number * samples.batch :][: samples.batch]  # the rest only fill the batch
        whole = inputs, run(*inputs), model.reference(*inputs)
        for i, sample in enumerate(names):
            given, got, wanted = ([_item(x, i, samples.batch) for x in arrays] for arrays in whole)
            for output, *pair in zip(model.output_names, got, wanted, strict=True):
                cosine = agreement(*pair).cosine
                worst[output] = min(worst[output], cosine)
                worst_sample = min(worst_sample, (cosine, sample))
            if found := predictions(model, given, got, wanted):
                predicted.append(found)
            elif got[0].ndim and got[0].size:
                agreeing.append(np.mean(got[0].argmax(-1) == wanted[0].argmax(-1)))
    figures = {
        "samples": len(samples.names),
        "cosine": min(worst.values()),
        "worst_sample": worst_sample[1],
        "output_cosines": worst,
        "top1_agreement": float(np.mean(agreeing)) if agreeing else None,
    }
    return figures | Predictions(*np.mean(predicted, axis=0).tolist())._asdict() if predicted else figures


def _item(array: Array, position: int, batch: int) -> Array:
    """One sample's part of an array, or all of it if it has no batch axis."""
    return array[position : position + 1] if batch > 1 and array.shape[:1] == (batch,) else array
