"""--min-top1 and --min-cosine, which make a command fail after it has printed its figures."""

from typing import Any

from tilewright.cli.options import Trial
from tilewright.cli.terminal import supervised
from tilewright.errors import CheckError, InputError


def check_top1(least: float, figures: dict[str, Any]) -> None:
    found = [x["top1_agreement"] for x in (figures, figures.get("eval", {})) if "kl_divergence" in x]
    with supervised():
        if not found:
            raise InputError("--min-top1 needs a reference, and an output that is named as logits")
        if min(found) < least:
            raise CheckError(
                f"the top-1 agreement is {min(found):.3f}, under {least}. `report accuracy` says why"
            )


def check_cosine(trial: Trial, cosine: float, evaluation: dict[str, Any] | None) -> None:
    worst = min(cosine, evaluation["cosine"]) if evaluation else cosine
    with supervised():
        if trial.min_cosine is not None and worst < trial.min_cosine:
            raise CheckError(
                f"the worst cosine is {worst:.6f}, under {trial.min_cosine}. `report accuracy` says why"
            )
