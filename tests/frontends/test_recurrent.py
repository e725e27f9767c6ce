"""Recurrent layers against PyTorch and ONNX Runtime. Each layer is one loop, however long the sequence."""

import io
import warnings

import numpy as np
import pytest
import torch
from onnx_models import by_onnx_runtime, model_of
from support import assert_close, loop_counts, normal
from torch import nn
from torch.utils._pytree import tree_leaves
from torch_models import seeded

import tilewright as tw
from tilewright import onnx_backend
from tilewright.frontends import import_model
from tilewright.frontends.pytorch.exporting import export


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_all_close(got, wanted, precision="model"):
    for x, y in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
        assert_close(x, y.detach() if torch.is_tensor(y) else y, precision)


def meaning(model, *inputs):
    """What the model's Graph computes, without compiling it."""
    return import_model(model, inputs).graph.evaluate(*map(np.asarray, tree_leaves(inputs)))


X = seeded(5, 3, 4)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: nn.LSTM(4, 6, 2, batch_first=True, dropout=0.5), [X]),
        (lambda: nn.LSTM(4, 6, 2, bidirectional=True, proj_size=2), [X, (seeded(4, 3, 2), seeded(4, 3, 6))]),
        (lambda: nn.LSTM(4, 6, bias=False, proj_size=3), [X[:, 0]]),
        (lambda: nn.GRU(4, 6, 2, bidirectional=True, batch_first=True), [X, seeded(4, 5, 6)]),
        (lambda: nn.GRU(4, 6, bias=False), [X[:1]]),
        (lambda: nn.RNN(4, 6, 3), [X, seeded(3, 3, 6)]),
        (lambda: nn.RNN(4, 6, nonlinearity="relu", bidirectional=True), [X]),
    ],
)
def test_pytorchs_layers(make, inputs):
    layer = make().eval()
    assert_all_close(meaning(layer, *inputs), layer(*inputs))


@pytest.mark.parametrize("precision", ["model", "f16", "fp8"])
def test_each_layer_runs_as_one_loop(precision):
    layer = nn.LSTM(4, 6, 2, bidirectional=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        program = tw.compile(layer, (X,), precision=precision, tiles=4, effort=0)
    assert loop_counts(program) == [5, 5]
    assert_all_close(program(X), layer(X), precision)


@pytest.mark.parametrize(("batch", "precision"), [(1, "f16"), (3, "model"), (13, "f16"), (13, "fp8")])
def test_a_sequence_that_stays_in_the_panels_of_its_product(batch, precision):
    layer, x = nn.GRU(16, 32, 2), seeded(9, batch, 16)
    assert_all_close(tw.compile(layer, (x,), precision=precision, tiles=32)(x), layer(x), precision)


def test_a_long_sequence_needs_little_more_code_than_a_short_one():
    def row_bytes(steps):
        program = tw.compile(nn.LSTM(64, 128), (torch.zeros(steps, 8, 64),), precision="f16", tiles=128)
        return program.report("summary")["row_bytes"]

    assert row_bytes(256) <= 1.5 * row_bytes(16)


def test_tracing_does_not_run_the_steps():
    """They would take minutes."""
    assert len(export(nn.LSTM(4, 6), (torch.zeros(60000, 1, 4),), {}).graph.nodes) < 20


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.GRU(4, 6, batch_first=True)
        self.register_buffer("memory", torch.zeros(1, 5, 6))

    def forward(self, x):
        y, last = self.layer(x, self.memory)
        self.memory.copy_(last)
        return y.relu_().transpose(0, 1).view(15, 6)


def test_a_layers_state_may_stay_on_the_chip():
    model = Tagger()
    program = tw.compile(model, (X,), tiles=4, effort=0)
    with torch.no_grad():
        for _ in range(2):
            assert_close(program(X), model(X))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_exported_program_is_a_loop_too():
    layer, file = nn.LSTM(4, 6).eval(), io.BytesIO()
    torch.export.save(torch.export.export(layer, (X,)), file)
    program = tw.compile(torch.export.load(file), tiles=4, effort=0)
    assert loop_counts(program) == [5]
    assert_all_close(program(X), layer(X))


def test_torch_compile_hands_over_a_layer_if_it_is_allowed_to(monkeypatch):
    programs, compile = [], tw.api.compile
    layer = nn.GRU(4, 6, batch_first=True)
    fast = torch.compile(lambda x: layer(x), backend="tilewright", options={"tiles": 4, "effort": 0})

    def recorded(model, inputs, tiles, effort):
        programs.append(compile(model, inputs, tiles=tiles, effort=effort))
        return programs[-1]

    monkeypatch.setattr(tw.api, "compile", recorded)
    with torch._dynamo.config.patch(allow_rnn=True), torch.no_grad():
        assert_all_close(fast(X), layer(X))
    assert [loop_counts(program) for program in programs] == [[3]]


# ONNX


def onnx_layer(kind, attributes, optional, directions, layout=0):
    """Five steps of a batch of four, with the `optional` inputs that are named."""
    gates, states = {"LSTM": (4, "hc"), "GRU": (3, "h"), "RNN": (1, "h")}[kind]
    shapes = {"w": (gates * 6, 3), "r": (gates * 6, 6), "b": (gates * 12,), "p": (18,)}
    weights = {name: normal(directions, *shape, scale=0.5) for name, shape in shapes.items()}
    inputs = {"x": normal(5, 4, 3), "h": normal(directions, 4, 6), "c": normal(directions, 4, 6, seed=1)}
    inputs = {name: x.swapaxes(0, 1) if layout else x for name, x in inputs.items()}
    inputs["n"] = np.int32([5, 2, 0, 1])
    used = "xwr" + optional
    inputs, weights = ({name: x for name, x in group.items() if name in used} for group in (inputs, weights))
    declared = ", ".join(
        f"{'int32' if name == 'n' else 'float'}{list(x.shape)} {name}" for name, x in inputs.items()
    )
    operands = ", ".join(name if name in used else '""' for name in "xwrbnhcp"[: 8 if kind == "LSTM" else 6])
    results = ", ".join(["y", *(f"last_{name}" for name in states)])
    node = f"{results} = {kind} <hidden_size = 6, layout = {layout}{attributes}> ({operands})"
    return model_of(f"net ({declared}) => ({results}) {{ {node} }}", **weights), inputs


BOTH = ', direction = "bidirectional"'


@pytest.mark.parametrize(
    ("kind", "attributes", "optional"),
    [
        ("LSTM", "", ""),
        ("LSTM", BOTH, "bnhcp"),
        ("LSTM", ', direction = "reverse", clip = 0.4', "bnhcp"),
        ("LSTM", ", input_forget = 1", "bcp"),
        (
            "LSTM",
            BOTH + ', activations = ["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],'
            "activation_alpha = [0.3, 0.2, 0.9, 0.7], activation_beta = [0.4, 1.5]",
            "bh",
        ),
        ("GRU", BOTH, "bnh"),
        ("GRU", BOTH + ", linear_before_reset = 1, clip = 0.7", "bnh"),
        ("GRU", ', activations = ["HardSigmoid", "Relu"], linear_before_reset = 1', "h"),
        ("RNN", BOTH + ", clip = 0.5", "bnh"),
        ("RNN", ', activations = ["Affine"], activation_alpha = [0.5], activation_beta = [0.1]', "b"),
        ("RNN", BOTH + ', activations = ["Relu", "Softplus"]', ""),
    ],
)
def test_onnxs_layers_in_both_layouts(kind, attributes, optional):
    directions = 2 if BOTH in attributes else 1
    model, inputs = onnx_layer(kind, attributes, optional, directions)
    y, *last = wanted = by_onnx_runtime(model, **inputs)
    assert_all_close(meaning(model, *inputs.values()), wanted)
    model, inputs = onnx_layer(kind, attributes, optional, directions, layout=1)  # which ONNX Runtime lacks
    wanted = [y.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in last)]
    assert_all_close(meaning(model, *inputs.values()), wanted)


def test_sequences_of_their_own_lengths_on_the_chip():
    model, inputs = onnx_layer("LSTM", BOTH, "bnhcp", 2)
    program = tw.compile(model, tiles=4, effort=0)
    assert loop_counts(program) == [5]
    assert_all_close(list(program(**inputs)), by_onnx_runtime(model, **inputs))


def test_onnxs_backend_widens_f16_within_a_loop():
    w, r, x = normal(1, 4, 3), normal(1, 4, 4), normal(5, 2, 3)
    text = "net ({}[5, 2, 3] x) => (y) {{ y = RNN <hidden_size = 4> (x, w, r) }}"
    w, r, x = (a.astype(np.float16) for a in (w, r, x))
    (got,) = onnx_backend.prepare(model_of(text.format("float16"), w=w, r=r)).run([x])
    w, r, x = (a.astype(np.float32) for a in (w, r, x))
    np.testing.assert_allclose(got, by_onnx_runtime(model_of(text.format("float"), w=w, r=r), x=x)[0], 1e-3)


@pytest.mark.parametrize(
    ("name", "message"), [("Swish", "Swish"), ("Affine", "Affine without its parameters")]
)
def test_an_unknown_activation_is_refused(name, message):
    with pytest.raises(tw.UnsupportedError, match=f"RNN: the activation {message}"):
        import_model(onnx_layer("RNN", f', activations = ["{name}"]', "", 1)[0])
