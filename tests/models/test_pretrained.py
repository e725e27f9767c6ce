import pretrained
import pytest

import tilewright as tw

CYCLES = {
    "google/vit-base-patch16-224, batch 8 in f16": 4_582_957,
    "google/vit-base-patch16-224 in fp8": 906_515,
    "facebook/dinov2-small in f16": 727_724,
    "facebook/dinov2-small in fp8": 661_896,
    "microsoft/resnet-50 in f16": 501_161,
    "google/siglip-so400m-patch14-384 in fp8": 7_656_944,
    "sentence-transformers/all-MiniLM-L6-v2, batch 4, sequence 32 in f16": 292_636,
    "sentence-transformers/all-MiniLM-L6-v2, batch 4, sequence 32 in fp8": 279_220,
    "Xenova/all-MiniLM-L6-v2, batch 4, sequence 32, onnx in f16": 282_989,
    "google-bert/bert-base-uncased, batch 16, sequence 128 in f16": 5_607_583,
    "distilbert/distilgpt2, sequence 32 in f16": 307_322,
    "HuggingFaceTB/SmolLM2-135M-Instruct, sequence 128 in f16": 2_178_291,
    "HuggingFaceTB/SmolLM2-135M-Instruct, cache 128, decoding step in f16": 1_520_982,
    "openai/whisper-tiny in f16": 927_792,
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
