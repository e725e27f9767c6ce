"""SmolLM2-135M in each format of weights: its memory, its simulated cycles a token, and its perplexity.

The perplexity is that of the logits which the simulated chip gives for one short text, written for this
benchmark. It compares the formats with each other, and is no measure of the model.
"""

import torch
import transformers
from pretrained import SMOLLM

import tilewright as tw
from benchmarks.measure import line

FORMATS = {
    "f16": {"precision": "f16"},
    "fp8": {"precision": "fp8"},
    "int8": {"precision": "f16", "weight_format": "int8"},
    "int4": {"precision": "f16", "weight_format": "int4"},
}
CONTEXT = 128
TEXT = (
    "A river begins as rain that falls on high ground. Some of the water sinks into the soil, and the rest "
    "runs downhill in small streams, which join one another as they go. Near its source the river is fast "
    "and narrow, and it cuts a deep valley into the rock. Further down, where the land is flatter, it slows "
    "and begins to wind from side to side. It drops the sand and mud that it has been carrying, and over "
    "many years these build up into a wide plain with rich soil. People have always settled on such plains, "
    "because crops grow well there and because boats can carry goods to the sea. But living beside a river "
    "has its dangers. After a long spell of wet weather, or when the snow melts in spring, the water may "
    "rise above the banks and flood the fields and the towns. For this reason many cities have built walls "
    "along their rivers, and dams upstream to hold the water back until it can be released safely."
)


def perplexity(logits, ids):
    return torch.nn.functional.cross_entropy(logits[0, :-1].float(), ids[0, 1:]).exp().item()


def run():
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).eval()
    model.config.use_cache = False
    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM)(TEXT, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        line(
            f"PyTorch in F32, on {ids.numel()} tokens",
            f"{perplexity(model(ids).logits, ids):.2f}",
            "perplexity",
        )
    for name, options in FORMATS.items():
        figures = tw.compile_generator(f"hf:{SMOLLM}", CONTEXT, **options).report()
        size, peak = figures["weight_bytes"], figures["peak_tile_bytes"]
        each = size / model.num_parameters()
        line(f"{name}: bytes of weights", f"{size:,}", f"{each:.2f} a weight; {peak:,} on the fullest tile")
        rate = f"{figures['tokens_per_second']:,.0f} tokens/s"
        line(f"{name}: cycles a token", f"{figures['cycles_per_token']:,}", rate)
        logits = tw.compile(model, (ids,), **options)(ids).logits
        line(f"{name}: perplexity", f"{perplexity(logits, ids):.2f}")
