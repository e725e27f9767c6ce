"""Whole models that add at positions, and rows that a mask selects, against PyTorch."""

import numpy as np
import onnx
import onnxruntime
import pytest
import sparse_models
import torch
from support import assert_close
from torch.nn import functional as f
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


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_model_with_a_stored_sparse_matrix_may_work_in_place(layout):
    model = Function(lambda x: torch.sparse.mm(model.adjacency, x).relu_())
    model.register_buffer("adjacency", seeded(7, 9).relu().to_sparse(layout=layout))
    assert_close(evaluated(model, X), model(X))


EDGES = torch.tensor([[0, 6, 6, 2, 0], [1, 8, 8, 0, 3]])


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_matrix_may_be_made_from_edges_that_are_data():
    def convolve(x, edges, weights):
        adjacency = torch.sparse_coo_tensor(edges, weights, (7, 9))
        return torch.sparse.mm(adjacency, x).relu_(), adjacency.coalesce() @ X, adjacency.to_dense()

    program = tw.compile(Function(convolve), (X, EDGES * 0, seeded(5)), tiles=4, effort=0)
    torch.testing.assert_close(program(-X, EDGES, seeded(5)), convolve(-X, EDGES, seeded(5)))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda matrix, weights: matrix, "a sparse output"),
        (lambda matrix, weights: matrix.coalesce().values(), "a sparse tensor, other than"),
        (lambda matrix, weights: (weights.mul_(2), matrix @ X), "changing a sparse tensor in place"),
    ],
)
def test_other_uses_of_a_sparse_matrix_are_refused(use, cause):
    model = Function(lambda edges, weights: use(torch.sparse_coo_tensor(edges, weights, (7, 9)), weights))
    with pytest.raises(tw.UnsupportedError, match=cause):
        tw.compile(model, (EDGES, seeded(5)))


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


def by_a_flattened_mask(x, index):
    y, mask = torch.zeros(3, 3, 4), index.view(3, 3) > 2
    y[mask] += x[mask.view(-1)] @ W
    return y


def through_other_layers(x, index):
    (tokens,) = torch.where(index > 2)
    rows = f.glu(torch.einsum("nd,de->ne", x[tokens], W).repeat(1, 2))
    rows = f.prelu(f.hardswish(rows) - rows.max(1, keepdim=True).values, W[0]) * (rows.amax(1) + 1)[:, None]
    return x.scatter_add(0, tokens.view(-1, 1).repeat(1, 4), f.logsigmoid(rows))


@pytest.mark.parametrize(
    "function",
    [
        experts_by_masks,
        experts_by_positions,
        padded_edges,
        listed_by_nonzero,
        by_a_flattened_mask,
        through_other_layers,
    ],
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
        lambda rows: rows - rows.max(0).values,
        lambda rows: torch.einsum("nd,md->nd", rows, rows),
        lambda rows: f.glu(rows.repeat(2, 1), 0),
    ],
)
def test_selected_rows_that_depend_on_each_other_are_refused(across):
    def function(x, index):
        keep = index < 4
        return x.index_add(0, index[keep].abs(), across(x[keep]))

    with pytest.raises(tw.UnsupportedError, match="depends on data"):
        evaluated(Function(function), X, INDEX)


def written_twice(x, index):
    y = torch.zeros_like(x)
    for expert in (0, 3, 7):
        y[index == expert] = (x[index == expert] @ W).relu_()
        y[index.view(-1) > expert] += x[index.view(-1) > expert] * expert
    return y


def test_a_mask_may_be_written_twice():
    for index in (INDEX, INDEX.flip(0), INDEX * 0):
        torch.testing.assert_close(evaluated(Function(written_twice), X, index), written_twice(X, index))


def with_another_number(x, index, y):
    y[index == 0] = x[index == 5]


def with_changed_index(x, index, y):
    rows = x[index == 0]
    index[:2].copy_(index[:2].flip(0))
    y[index == 0] = rows


def with_changed_mask(x, index, y):
    mask = index == 0
    rows = x[mask]
    mask[:2].logical_not_()
    y[mask] = rows


def with_mask_changed_after_a_copy(x, index, y):
    mask = (index == 0).view(3, 3).t()
    copy = mask.reshape(-1)
    mask.copy_(mask.flip(0))
    y.view(3, 3, 4)[mask] = x[copy]


@pytest.mark.parametrize(
    "write", [with_another_number, with_changed_index, with_changed_mask, with_mask_changed_after_a_copy]
)
def test_masks_that_select_other_rows_are_refused(write):
    def function(x, index):
        y = torch.zeros_like(x)
        write(x, index.clone(), y)
        return y

    with pytest.raises(tw.UnsupportedError, match="depends on data"):
        evaluated(Function(function), X, INDEX)


def test_a_refusal_names_the_operation_that_needs_the_selected_rows_together(capfd):
    def function(x, index):
        tokens = torch.where(index > 2)[0]
        return x.clone().index_add_(0, tokens[:3], x[tokens[:3]])

    with pytest.raises(tw.UnsupportedError, match=r"depends on data.*aten.slice at test_sparse_models.py"):
        tw.compile(Function(function), (X, INDEX))
    assert capfd.readouterr().err == ""


def test_a_branch_on_data_is_refused_with_its_line_and_nothing_is_printed(capfd):
    with pytest.raises(tw.UnsupportedError, match=r"at test_sparse_models.py:\d+: a branch.*mask.any"):
        tw.compile(Function(lambda x: x if (x > 0).any() else -x), (X,))
    assert not capfd.readouterr().err


def test_a_packed_sequence_is_refused_by_name():
    def function(x, lengths):
        return torch.nn.utils.rnn.pack_padded_sequence(x, lengths).data

    with pytest.raises(tw.UnsupportedError, match="a packed sequence"):
        tw.compile(Function(function), (X, torch.tensor([9, 4, 2, 1])))


@pytest.mark.filterwarnings("ignore")
def test_a_module_with_quantised_tensors_is_refused_by_name():
    model = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 4)))
    with pytest.raises(tw.UnsupportedError, match=r"0 was quantised by torch\.ao"):
        tw.compile(model, (X,))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    ("mode", "opset", "has_last", "is_weighted"),
    [
        ("sum", 12, False, True),
        ("sum", 17, True, False),
        ("mean", 18, False, False),
        ("max", 17, True, False),
    ],
)
def test_bags_that_were_exported_to_onnx(mode, opset, has_last, is_weighted, tmp_path):
    model, path = (
        torch.nn.EmbeddingBag(100, 4, mode=mode, include_last_offset=has_last),
        tmp_path / "bag.onnx",
    )
    names = ["items", "offsets", "weights"] if is_weighted else ["items", "offsets"]
    example = INDEX.abs(), torch.tensor([0, 2, 2, 7, 9]), X[:, 0].clone()
    torch.onnx.export(
        model, example[: len(names)], path, input_names=names, opset_version=opset, dynamo=False
    )
    program, session = tw.compile(onnx.load(path), tiles=4, effort=0), onnxruntime.InferenceSession(path)
    for offsets in ([0, 2, 2, 7, 9], [1, 6, 3, -2, 40]):
        inputs = dict(zip(names, (INDEX.numpy(), np.array(offsets), example[2].numpy()), strict=False))
        np.testing.assert_allclose(program.run(**inputs).outputs[0], session.run(None, inputs)[0], atol=1e-5)
