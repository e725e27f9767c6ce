"""Simulated cycles of decoding: steps of attention beside Poplar's, and SmolLM2-135M at several sizes."""

from pretrained import SMOLLM
from tiny_decoders import POPLAR_ATTENTION, attention_step

import tilewright as tw
from benchmarks.measure import line

GENERATORS = [(128, 1, "published"), (2048, 1, "published"), (512, 16, "published"), (128, 1, "assembly")]


def run():
    for (batch, length), poplar in POPLAR_ATTENTION.items():
        cycles = tw.compile(attention_step(batch, length), target="bow").cycles
        line(
            f"attention, {batch} × {length:,}", f"{cycles:,}", f"{cycles / poplar:.2f} × Poplar's {poplar:,}"
        )
    for context, batch, kernels in GENERATORS:
        figures = tw.compile_generator(f"hf:{SMOLLM}", context, batch, kernels=kernels).report()
        line(
            f"context {context:,}, batch {batch}, {kernels} kernels",
            f"{figures['cycles_per_token']:,}",
            f"{figures['tokens_per_second']:,.0f} tokens/s; first after {figures['first_token_cycles']:,}",
        )
