"""Compile SmolLM2-135M as a generator, and simulate its steps beside PyTorch's own."""

import statistics

import torch
import transformers
from pretrained import SMOLLM

import tilewright as tw
from benchmarks.measure import line, timed
from benchmarks.siglip import warm_up
from tilewright.generation.tracing import call_with_cache

STEPS, CONTEXT = 8, 128


def run():
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    except OSError:
        return line("SmolLM2-135M", "not at hand")
    warm_up()
    generator, compiling = timed(lambda: tw.compile_generator(model, CONTEXT))
    line("compile and check, tracing included", f"{compiling:.1f} s")

    prompt = list(range(1000, 1000 + CONTEXT // 2))
    token = torch.tensor(generator.generate([prompt], 1).tokens)
    decode, ours, theirs = generator.program.entry("decode"), [], []
    with torch.inference_mode():
        cache = model(torch.tensor([prompt]), use_cache=True).past_key_values
        for _ in range(STEPS):
            theirs.append(timed(lambda: call_with_cache(model, cache, input_ids=token))[1])
            ours.append(timed(decode.run)[1])
    simulating, baseline = statistics.median(ours), statistics.median(theirs)
    beside = f"{simulating / baseline:.1f} × PyTorch eager F32 ({baseline:.3f} s)"
    return line("simulate a token", f"{simulating:.3f} s", beside)
