"""Graph networks, a recommender and retrieval against PyTorch, and both forms of a mixture of experts."""

import tempfile
from pathlib import Path

import sparse_models
import torch
import transformers
from torch_models import Function
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

import tilewright as tw

MIXTURES = [(8, 2, 1), (8, 2, 128), (128, 4, 1), (128, 4, 16), (64, 2, 1024)]
"""Experts, how many a token chooses, and tokens."""


def models():
    graph = sparse_models.graph_inputs(2708, 10556, 64)  # the size of the Cora citation graph
    yield "Message passing, 3 layers", sparse_models.MessagePassing(64), graph
    yield "GCN layer", sparse_models.Convolution(64), graph
    yield "GAT layer", sparse_models.Attention(64), graph
    yield "GraphSAGE layer", sparse_models.Sage(64), graph
    yield "DLRM", sparse_models.Recommender(8, 100_000, 32), sparse_models.bag_inputs(8, 100_000, 128, 1024)
    yield "Top 10 of 100,000", sparse_models.Retriever(100_000, 64), (torch.randn(8, 64),)


def compare_models():
    print("| Model | Cycles | Largest difference from PyTorch |\n|---|---|---|")
    for name, model, inputs in models():
        program = tw.compile(model, inputs)
        got, wanted = (x if isinstance(x, tuple) else (x,) for x in (program(*inputs), model(*inputs)))
        difference = max(float((x - y).abs().max()) for x, y in zip(got, wanted, strict=True))
        print(f"| {name} | {program.cycles:,} | {difference:.0e} |", flush=True)


def compare_forms(plan):
    print(
        "| Experts | For each token | Tokens | Every expert | Fixed capacity | Chosen |"
        "\n|---|---|---|---|---|---|"
    )
    for experts, k, tokens in MIXTURES:
        config = transformers.MixtralConfig(hidden_size=256, intermediate_size=128, num_local_experts=experts)
        with torch.device("meta"):
            layer = Function(MixtralExperts(config))
        inputs = torch.zeros(tokens, 256), torch.zeros(tokens, k, dtype=torch.int64), torch.zeros(tokens, k)
        chosen = tw.compile(layer, inputs, "f16", tiles=256)
        runs_all = any("runs every expert" in note for note in chosen.report("summary")["notes"])
        plan.write_text(f"version = 1\n[experts.function]\nevery_expert = {str(not runs_all).lower()}\n")
        cycles = {
            runs_all: chosen.cycles,
            not runs_all: tw.compile(layer, inputs, "f16", tiles=256, plan=plan).cycles,
        }
        form = "every expert" if runs_all else "fixed capacity"
        print(f"| {experts} | {k} | {tokens:,} | {cycles[True]:,} | {cycles[False]:,} | {form} |", flush=True)


def run():
    torch.manual_seed(0)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        compare_models()
        compare_forms(Path(folder) / "plan.toml")
