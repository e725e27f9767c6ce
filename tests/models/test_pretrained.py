import pretrained
import pytest

import tilewright as tw

CYCLES = {
    "google/vit-base-patch16-224, batch 8 in f16": 4_530_523,
    "google/vit-base-patch16-224 in fp8": 877_050,
    "facebook/dinov2-small in f16": 686_271,
    "facebook/dinov2-small in fp8": 665_533,
    "microsoft/resnet-50 in f16": 480_166,
    "google/siglip-so400m-patch14-384 in fp8": 7_382_342,
    "sentence-transformers/all-MiniLM-L6-v2, batch 4, sequence 32 in f16": 271_144,
    "sentence-transformers/all-MiniLM-L6-v2, batch 4, sequence 32 in fp8": 267_100,
    "Xenova/all-MiniLM-L6-v2, batch 4, sequence 32, onnx in f16": 268_577,
    "google-bert/bert-base-uncased, batch 16, sequence 128 in f16": 5_512_093,
    "distilbert/distilgpt2, sequence 32 in f16": 286_447,
    "HuggingFaceTB/SmolLM2-135M-Instruct, sequence 128 in f16": 1_913_915,
    "HuggingFaceTB/SmolLM2-135M-Instruct, cache 128, decoding step in f16": 1_081_534,
    "openai/whisper-tiny in f16": 926_309,
}
"""What each model is known to take. Cycles are exact, so 1% more is a loss, and never noise."""


@pytest.mark.parametrize("case", pretrained.CASES, ids=lambda case: f"{case} in {case.precision}")
def test_a_pretrained_model_matches_its_framework(case):
    try:
        found = pretrained.measure(case)
    except pretrained.Unavailable as error:
        pytest.skip(str(error))
    assert found["cosine"] >= (0.999 if case.precision == "f16" else 0.99)
    assert found["fp8_share"] >= 0.8 * (case.precision == "fp8")
    assert found["cycles"] <= 1.01 * CYCLES[f"{case} in {case.precision}"]
    if "siglip" in case.model:
        assert found["cosine"] >= 0.994
        assert found["cycles"] <= 1.1 * tw.compile("siglip-so400m").cycles
