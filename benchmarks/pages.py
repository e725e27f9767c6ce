"""The size of the profiler's page for three large programs, and the time until Chromium shows it.

The programs are compiled without their weights, on which a page does not depend. The pages are those of
`view --quick`.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from pretrained import SMOLLM

import tilewright as tw
from benchmarks.browser import opened
from benchmarks.measure import line
from tilewright.cli.profiler import entry_profiles
from tilewright.viewer import write_page


def gptj():
    with torch.device("meta"):
        model = transformers.GPTJForCausalLM(transformers.GPTJConfig())
    return tw.compile_generator(model, 1024, target="gc200", chips=32, parallel="pipeline").program


PROGRAMS = {
    "SigLIP, 27 layers": lambda: tw.compile("siglip-so400m", no_weights=True),
    "SmolLM2-135M": lambda: tw.compile_generator(f"hf:{SMOLLM}", 128, no_weights=True).program,
    "GPT-J 6B on 32 chips": gptj,
}


def seconds_to_open(path):
    with opened(path) as (_, seconds):
        return seconds


def run():
    for name, compiled in PROGRAMS.items():
        program = compiled()
        entries = [entry_profiles(program.entry(x), name, ["costs"]) for x in program.entries]
        with TemporaryDirectory() as folder:
            path = Path(folder, "page.html")
            write_page([profile for entry in entries for profile in entry], path)
            seconds, cpu = np.median([seconds_to_open(path) for _ in range(3)], axis=0)
            line(
                name,
                f"{path.stat().st_size / 1e6:.1f} MB",
                f"shown in {seconds:.2f} s, with {cpu:.2f} s of CPU",
            )
