"""Compile all of SigLIP, and simulate it beside PyTorch running the same 27 layers on the same weights."""

import resource
import sys

import numpy as np
import torch
from torch.nn import functional as f

import tilewright as tw
from benchmarks.measure import line, timed
from tilewright.graph import ops
from tilewright.graph.builder import finish
from tilewright.reports.agreement import agreement
from tilewright.workloads import WORKLOADS

RECORD = 10_088_124
"""Cycles, measured on a C600 and published by osmarks/ipu-stack."""
INPUTS = 3
"""PyTorch runs before and after each, since a shared computer's speed drifts."""


@torch.inference_mode()
def pytorch_layers(x, stacks, heads=16):
    for scale1, shift1, qkv, qkv_bias, out, out_bias, scale2, shift2, up, up_bias, down, down_bias in zip(
        *stacks, strict=True
    ):
        fused = torch.addmm(qkv_bias, f.layer_norm(x, x.shape[1:], scale1, shift1, 1e-6), qkv)
        q, k, v = fused.view(len(x), 3, 1, heads, -1).permute(1, 2, 3, 0, 4)
        x = x + torch.addmm(
            out_bias, f.scaled_dot_product_attention(q, k, v)[0].transpose(0, 1).flatten(1), out
        )
        hidden = torch.addmm(up_bias, f.layer_norm(x, x.shape[1:], scale2, shift2, 1e-6), up)
        x = x + torch.addmm(down_bias, f.gelu(hidden, approximate="tanh"), down)
    return x


def pytorch_baseline(graph):
    """A function that gives the seconds in which PyTorch runs the graph's layers."""
    (loop,) = (node for node in finish(graph)[0].nodes if isinstance(node.op, ops.Repeat))
    stacks = [torch.from_numpy(value.data) for value in loop.operands[2:]]
    tokens = torch.from_numpy(np.random.default_rng(1).standard_normal(loop.results[0].shape[1:], np.float32))
    return lambda: timed(lambda: pytorch_layers(tokens, stacks))[1]


def warm_up():
    """Have Numba build or load its code."""
    small = {"layers": 3, "tokens": 99, "width": 72, "heads": 3, "hidden": 200}
    tw.compile("siglip-so400m", dims=small, tiles=64).run(np.zeros((1, 99, 588)))


def run():
    warm_up()
    rng, graph = np.random.default_rng(0), WORKLOADS["siglip-so400m"].graph({})
    program, pytorch_seconds = tw.compile(graph, precision="fp8"), pytorch_baseline(graph)
    line("cycles on the chip", f"{program.cycles:,}", f"the record, measured on hardware, is {RECORD:,}")
    for number in range(1, INPUTS + 1):
        patches = rng.standard_normal((1, 729, 588), np.float32)
        before = pytorch_seconds()
        pooled, simulating = timed(lambda x=patches: program(x))
        baseline = (before + pytorch_seconds()) / 2
        cosine = agreement(pooled, graph.evaluate(patches)[0]).cosine
        line(
            f"simulate input {number}" + (", loading the chip too" if number == 1 else " on the same chip"),
            f"{simulating:.1f} s",
            f"{simulating / baseline:.2f} × PyTorch eager F32 ({baseline:.1f} s); cosine {cosine:.4f}",
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    line("peak memory of all this, PyTorch included", f"{peak / 1e9:.2f} GB")
