"""Accuracy over many samples: the worst cosine, and how often the top class is the reference's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.frontends.samples import Samples
from tilewright.progress import track
from tilewright.reports.agreement import agreement

Runner = Callable[..., Sequence[Array]]


def evaluate(samples: Samples, run: Runner, reference: Runner, output_names: Sequence[str]) -> dict[str, Any]:
    """Classes lie along the last axis of the first output."""
    worst, where, agreeing = dict.fromkeys(output_names, 1.0), (np.inf, ""), []
    for number, inputs in enumerate(track("Evaluating", samples.runs)):
        names = samples.names[number * samples.batch :][: samples.batch]  # the rest only fill the batch
        pairs = list(zip(run(*inputs), reference(*inputs), strict=True))
        for i, sample in enumerate(names):
            batched = [samples.batch > 1 and got.shape[:1] == (samples.batch,) for got, _ in pairs]
            items = [
                [x[i : i + 1] if cut else x for x in pair] for pair, cut in zip(pairs, batched, strict=True)
            ]
            for output, (got, wanted) in zip(output_names, items, strict=True):
                cosine = agreement(got, wanted).cosine
                worst[output], where = min(worst[output], cosine), min(where, (cosine, sample))
            got, wanted = items[0]
            if got.ndim and got.size:
                agreeing.append(np.mean(got.argmax(-1) == wanted.argmax(-1)))
    return {
        "samples": len(samples.names),
        "cosine": min(worst.values()),
        "worst_sample": where[1],
        "output_cosines": worst,
        "top1_agreement": float(np.mean(agreeing)) if agreeing else None,
    }
