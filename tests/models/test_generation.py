"""Pretrained generators in F16, against `transformers`' own greedy tokens."""

import numpy as np
import pytest
import torch
from pretrained import SMOLLM, SPEECH, generator_of

PROMPTS = ["The capital of France is", "Once upon a time, there was", "def add(a, b):"]
F16_STEPS = 4
"""Two logits are a tie if they are within this many steps of F16 at their size."""


@pytest.mark.parametrize("name", [SMOLLM, "openai-community/gpt2"])
def test_greedy_tokens_are_the_references_until_a_tie(name):
    generator = generator_of(name, context=96, batch=3)
    made, wanted = generator.generate(PROMPTS, 32).tokens, generator.reference_tokens(PROMPTS, 32)
    for prompt, ours, theirs in zip(generator._prompts.encode(PROMPTS, True), made, wanted, strict=True):
        if ours == theirs:
            continue
        step = next(i for i, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1])
        with torch.no_grad():
            logits = generator._reference(torch.tensor([[*prompt.tokens, *theirs[:step]]])).logits[0, -1]
        best, chosen = float(logits[theirs[step]]), float(logits[ours[step]])
        print(f"token {step} differs: logits {best:.3f} and {chosen:.3f}")
        assert best - chosen <= F16_STEPS * np.spacing(np.float16(abs(best)))


def test_t5_translates():
    generator = generator_of("google-t5/t5-small", context=32)
    assert generator.generate("translate English to German: The house is small.").text == [
        "Das Haus ist klein."
    ]


@pytest.mark.skipif(not SPEECH.exists(), reason="the recording is not installed")
def test_whisper_transcribes():
    generator = generator_of("openai/whisper-tiny", context=32)
    made = generator.generate([SPEECH], 16)
    assert made.tokens == generator.reference_tokens([SPEECH], 16)
    assert "front" in made.text[0].lower()
