"""The time to trace and compile a recurrent layer of 256 steps, beside the same layer with 16."""

import statistics
import time

import torch

import tilewright as tw
from benchmarks.measure import line, timed

SHORT, LONG, RUNS = 16, 256, 3

LAYERS = {
    "LSTM(64, 128)": lambda: torch.nn.LSTM(64, 128),
    "GRU(64, 128), 2 layers, bidirectional": lambda: torch.nn.GRU(64, 128, 2, bidirectional=True),
}


def seconds_to_compile(layer, steps):
    example = torch.zeros(steps, 4, layer.input_size)
    return timed(lambda: tw.compile(layer, (example,), precision="f16"), time.process_time)[1]


def run():
    for name, make in LAYERS.items():
        layer = make()
        seconds_to_compile(layer, 4)  # loads the compiled functions and PyTorch's exporter
        pairs = [[seconds_to_compile(layer, steps) for steps in (SHORT, LONG)] for _ in range(RUNS)]
        short, long = map(statistics.median, zip(*pairs, strict=True))
        line(name, f"{long:.1f} CPU-s", f"{long / short:.2f} × {SHORT} steps ({short:.1f} CPU-s)")
