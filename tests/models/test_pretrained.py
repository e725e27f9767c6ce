import pretrained
import pytest

import tilewright as tw

MOST_CYCLES = {
    "google/vit-base-patch16-224, batch 8": 5_400_000,
    "google-bert/bert-base-uncased, batch 16, sequence 128": 6_300_000,
    "microsoft/resnet-50": 700_000,
}


@pytest.mark.parametrize("case", pretrained.CASES, ids=lambda case: f"{case} in {case.precision}")
def test_a_pretrained_model_matches_its_framework(case):
    try:
        found = pretrained.measure(case)
    except pretrained.Unavailable as error:
        pytest.skip(str(error))
    assert found["cosine"] >= (0.999 if case.precision == "f16" else 0.99)
    assert found["fp8_share"] >= 0.8 * (case.precision == "fp8")
    assert found["cycles"] <= MOST_CYCLES.get(str(case), found["cycles"])
    if "siglip" in case.model:
        assert found["cosine"] >= 0.994
        assert found["cycles"] <= 1.1 * tw.compile("siglip-so400m").cycles
