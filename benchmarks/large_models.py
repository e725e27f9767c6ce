"""Size and compile large language models from their configurations alone, with a context of 1,024.

Each is run as a user would run it: `tilewright size`, and then `tilewright generate --no-weights`. The
estimate is the baseline for the chips that the compile takes. Where no sizes are given here, they are the
defaults of `transformers`. This takes about half an hour, so `MODELS="gpt-j-6b phi-3-mini"` chooses some.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import transformers

from benchmarks.measure import line


def llama_3(width, hidden, layers):
    return transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=width // 128,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )


LLAMA_3_8B = llama_3(4096, 14336, 32)
QWEN_7B = transformers.Qwen2Config(
    vocab_size=152064,
    hidden_size=3584,
    intermediate_size=18944,
    num_hidden_layers=28,
    num_attention_heads=28,
    num_key_value_heads=4,
)
WIDE = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
BOW = ["--target", "bow"]

CASES = {
    "llama-3-8b": (LLAMA_3_8B, BOW, "auto"),
    "llama-3-8b-int4": (LLAMA_3_8B, ["--weight-format", "int4"], "8"),
    "llama-3-70b-two-layers": (llama_3(8192, 28672, 2), BOW, "auto"),
    "gpt-j-6b": (transformers.GPTJConfig(), ["--target", "gc200"], "32"),
    "qwen2.5-7b": (QWEN_7B, BOW, "auto"),
    "mistral-7b": (transformers.MistralConfig(), BOW, "auto"),
    "gemma-2-2b": (transformers.Gemma2Config(), BOW, "auto"),
    "phi-3-mini": (transformers.Phi3Config(), BOW, "auto"),
    "opt-6.7b": (transformers.OPTConfig(**WIDE, ffn_dim=16384, word_embed_proj_dim=4096), BOW, "auto"),
    "pythia-6.9b": (transformers.GPTNeoXConfig(**WIDE, intermediate_size=16384), BOW, "auto"),
}
"""Each configuration, its options, and its `--chips`."""


def tilewright(*arguments):
    """A command's figures, and what it took of the host."""
    command = [sys.executable, "-m", "tilewright", *arguments, "--dim", "context=1024", "--json"]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"TILEWRIGHT_CACHE": "off"}
    ) as run:
        output = run.stdout.read()
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed")
    seconds, cpu_seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return json.loads(output), f"{seconds:.0f} s, {cpu_seconds:.0f} CPU-s, {usage.ru_maxrss / 1e6:.1f} GB"


def run():
    for name in os.environ.get("MODELS", "").split() or CASES:
        config, options, chips = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            model = [f"hf:{folder}", *options]
            size, sizing = tilewright("size", *model)
            made, compiling = tilewright("generate", *model, "--no-weights", "--chips", chips)
        line(f"{name}, estimated", f"{size['chips']} chips", sizing)
        line(f"{name}, compiled", f"{made['chips']} chips", compiling)
        speed = f"{made['milliseconds']:.2f} ms, {made['tokens_per_second']:,.0f} tokens a second"
        cut = next(note for note in made["notes"] if note.startswith("The model is"))
        line(f"{name}, cycles a token", f"{made['cycles_per_token']:,}", f"{speed}. {cut}")
