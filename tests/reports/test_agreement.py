"""Top-1 agreement and KL divergence, against PyTorch's own divergence."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import normal

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.reports.agreement import predictions

WANTED = normal(2, 5, 7)
GOT = WANTED + normal(2, 5, 7, seed=1)
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])


def model_with(output):
    g = tw.Graph()
    g.output(g.input("attention_mask", MASK.shape, "i32"), output)
    return import_model(g)


def test_the_figures_are_over_the_positions_that_are_not_padding():
    ours, theirs = (torch.distributions.Categorical(logits=torch.tensor(x[MASK == 1])) for x in (GOT, WANTED))
    found = predictions(model_with("logits"), [MASK], [GOT], [WANTED])
    assert found.kl_divergence == pytest.approx(
        torch.distributions.kl_divergence(theirs, ours).mean().item(), 1e-5
    )
    assert found.top1_agreement == pytest.approx((ours.mode == theirs.mode).double().mean().item())
    assert found.doubt()


def test_each_label_of_a_multi_label_classifier_counts_alone():
    ours, theirs = (torch.distributions.Bernoulli(logits=torch.tensor(x[0])) for x in (GOT, WANTED))
    found = predictions(replace(model_with("logits"), multi_label=True), [MASK], [GOT[0]], [WANTED[0]])
    wanted = torch.distributions.kl_divergence(theirs, ours).sum(-1).mean().item()
    assert found.kl_divergence == pytest.approx(wanted, 1e-5)


def test_ties_masked_classes_and_nans():
    model, wanted = model_with("logits"), np.array([[1, 1, -np.inf]], np.float32)
    assert not predictions(model, [MASK], [np.array([[1, 1.001, -65504]], np.float32)], [wanted]).doubt()
    assert predictions(model, [MASK], [np.array([[np.nan, 1, 0]], np.float32)], [wanted]) == (0, np.inf)


def test_other_outputs_have_no_predictions():
    assert predictions(model_with("last_hidden_state"), [MASK], [GOT], [WANTED]) is None
