"""A short run of what `make fuzz` runs."""

from collections import Counter

from differential.judge import AGREED, FAILED, judge_seed


def test_random_programs_agree_with_their_frameworks_or_say_why_not():
    verdicts = [judge_seed(seed) for seed in range(120)]
    failures = [
        f"make fuzz SEEDS={seed}: {x.reason}" for seed, x in enumerate(verdicts) if x.outcome == FAILED
    ]
    assert not failures
    # Warning of everything, or allowing anything, would pass too.
    agreed = Counter(x.program.framework for x in verdicts if x.outcome == AGREED)
    assert agreed.total() >= 95
    assert min(agreed[framework] for framework in ("torch", "jax", "onnx")) >= 20
    assert sum(x.unjudged for x in verdicts) < 0.2 * sum(x.elements for x in verdicts)
