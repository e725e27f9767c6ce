"""Whole models that add at positions, and rows that a mask selects, against PyTorch."""

import pytest
import sparse_models
import torch
from support import assert_close
from torch_models import Function, evaluated, seeded

import tilewright as tw

X, W = seeded(9, 4), seeded(4, 4)
INDEX = torch.tensor([0, 5, -1, 2, 0, 99, 3, 3, 5])


@pytest.mark.parametrize(
    ("name", "precision"),
    [("MessagePassing", "model"), ("Convolution", "model"), ("Attention", "f16"), ("Sage", "f16")],
)
def test_a_graph_network_with_repeated_edges(name, precision):
    torch.manual_seed(0)
    model = getattr(sparse_models, name)(16).requires_grad_(False)
    program = tw.compile(model, sparse_models.graph_inputs(20, 80, 16), precision, tiles=8, effort=0)
    other = sparse_models.graph_inputs(20, 80, 16)
    assert_close(program(*other), model(*other), precision)


def test_a_recommender_with_ragged_bags():
    torch.manual_seed(0)
    model = sparse_models.Recommender(3, 200, 8).requires_grad_(False)
    program = tw.compile(model, sparse_models.bag_inputs(3, 200, 12, 30), tiles=8, effort=0)
    other = sparse_models.bag_inputs(3, 200, 12, 30)
    assert_close(program(*other), model(*other))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_matrix_may_be_stored_but_not_given():
    adjacency = (seeded(7, 9) * (seeded(7, 9) > 0.5)).to_sparse()
    model = Function(lambda x: torch.sparse.mm(model.adjacency, x) + torch.spmm(model.adjacency, x.relu()))
    model.register_buffer("adjacency", adjacency)
    assert_close(tw.compile(model, (X,), tiles=4, effort=0)(X), model(X))
    with pytest.raises(tw.UnsupportedError, match="a sparse input"):
        tw.compile(Function(torch.mm), (adjacency, X))


def experts_by_masks(x, index):
    y = torch.zeros_like(x)
    for expert in (0, 3, 7):
        mask = index == expert
        y[mask] += (x[mask] @ W).tanh() * (expert + 1)
    return y


def experts_by_positions(x, index):
    y, (weights, chosen) = torch.zeros_like(x), x.topk(2)
    for expert in range(4):
        tokens, ranks = torch.where(chosen == expert)
        results = (x[tokens] @ W).softmax(-1) * weights[tokens, ranks, None]
        y.index_add_(0, tokens, results)
        y[tokens - 9] += results
    return y


def padded_edges(x, index):
    keep = (index >= 0) & (index < 9)
    return x.t().index_add(1, index[keep], (x[index[keep]] * x[keep]).t()).reshape(-1)


def listed_by_nonzero(x, index):
    places = (x > 0).nonzero()
    return x.index_put((places[:, 0] // 2, places[:, 1]), torch.tensor(1.0), accumulate=True)


@pytest.mark.parametrize(
    "function", [experts_by_masks, experts_by_positions, padded_edges, listed_by_nonzero]
)
def test_rows_that_a_mask_selects_may_end_in_a_scatter(function):
    program = tw.compile(Function(function), (X, INDEX), tiles=4, effort=0)
    for inputs in ((X, INDEX), (-X, INDEX.flip(0)), (X.abs(), INDEX * 0 - 1)):
        torch.testing.assert_close(program(*inputs), function(*inputs))


@pytest.mark.parametrize(
    "across",
    [
        lambda rows: rows - rows.mean(0),
        lambda rows: rows.softmax(0),
        lambda rows: rows.cumsum(0),
        lambda rows: rows.flip(0),
        lambda rows: rows / rows.shape[0],
        lambda rows: rows * torch.arange(rows.shape[0])[:, None],
        lambda rows: rows.reshape(4, rows.shape[0]).t(),
        lambda rows: rows @ rows.t() @ rows,
    ],
)
def test_selected_rows_that_depend_on_each_other_are_refused(across):
    def function(x, index):
        keep = index < 4
        return x.index_add(0, index[keep].abs(), across(x[keep]))

    with pytest.raises(tw.UnsupportedError, match="depends on data"):
        evaluated(Function(function), X, INDEX)
