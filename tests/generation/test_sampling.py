"""The sampler's entry points against `transformers`' own warpers, on logits that the test chooses."""

import numpy as np
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import tilewright as tw
from tilewright.generation import sampling
from tilewright.generation.compiling import SAMPLING

BATCH, VOCABULARY = 40, 70
LOGITS = np.random.default_rng(0).normal(0, 2, VOCABULARY).astype(np.float32)
LOGITS[[0, 33, -1]] = -np.inf


@pytest.fixture(scope="module")
def program():
    loading = sampling.Sampler(BATCH, VOCABULARY)
    loading.graph.update_state(loading.state("logits"), loading.graph.constant(np.tile(LOGITS, (BATCH, 1))))
    graphs = {name: build(BATCH, VOCABULARY) for name, build in SAMPLING.items()}
    return tw.compile({"load": loading.graph, **graphs}, tiles=4, effort=0)


def draws(program, runs, temperature, top_k=None, top_p=None, seed=0):
    settings = map(np.float32, (temperature, top_k or 1, top_p or 1))
    program.entry("configure")(*settings, sampling.random_words(seed, range(BATCH)))
    for name, wanted in (("load", True), ("keep_top_k", top_k), ("keep_top_p", top_p)):
        if wanted:
            program.entry(name)()
    sample = program.entry("sample")
    return np.array([sample() for _ in range(runs)])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1.0, None, None), (2.5, 12, None), (0.7, None, 0.9), (3.0, 30, 0.5), (9.0, 1, None), (1e6, 3, 0.5)],
)
def test_tokens_follow_the_distribution(program, temperature, top_k, top_p):
    scores = TemperatureLogitsWarper(temperature)(None, torch.tensor(LOGITS[None]))
    scores = TopPLogitsWarper(top_p or 1)(None, TopKLogitsWarper(top_k or VOCABULARY)(None, scores))
    tokens = draws(program, 60, temperature, top_k, top_p)
    wanted = scores.softmax(-1)[0].numpy() * tokens.size
    counts = np.bincount(tokens.ravel(), minlength=VOCABULARY)
    assert not counts[wanted == 0].any()
    assert (np.abs(counts - wanted) <= 4 * np.sqrt(wanted) + 2).all()


def test_a_seed_repeats_its_draws_and_another_does_not(program):
    first, again, other = (draws(program, 3, 2.0, seed=seed) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).mean() > 0.7
