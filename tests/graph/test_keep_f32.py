"""`keep_f32`: what overflows F16 runs in F32, and nothing clips it afterwards."""

import re
import shlex
import warnings

import numpy as np
import pytest
import torch
import transformers
from support import loop_counts
from torch import nn

import tilewright as tw
from tilewright.graph.products import products
from tilewright.numerics import DType
from tilewright.reports.agreement import agreement

pytestmark = pytest.mark.filterwarnings("error::tilewright.SaturationWarning")


class Layer(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)
        with torch.no_grad():
            self.up.weight *= gain
            self.down.weight *= gain

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu())


class Stack(nn.Module):
    """A residual stream that the product `down` of the third layer takes beyond F16."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(*(Layer(1000 if i == 2 else 1) for i in range(5)))
        self.norm, self.head = nn.LayerNorm(16), nn.Linear(16, 8)

    def forward(self, x):
        return self.head(self.norm(self.layers(x)))


def normal(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def cosine(program, model, *inputs):
    return agreement(program(*inputs).float().numpy(), model(*inputs).detach().numpy()).cosine


def wide_products(program):
    """The name of each product that runs in F32, in each layer."""
    return [
        site.node.origin.name_in(site.first + i)
        for site in products(program._prepared_graph)
        for i in range(site.iterations)
        if site.node.results[0].dtype is DType.F32
    ]


def advised_patterns(model, inputs, precision="f16", **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        tw.compile(model, inputs, precision, tiles=4, **options)(*inputs)
    messages = [str(x.message) for x in caught if x.category is tw.SaturationWarning]
    flags = [re.search(r"compile with (.*) \(keep_f32", message)[1] for message in messages]
    return list(dict.fromkeys(pattern for each in flags for pattern in shlex.split(each)[1::2]))


def test_the_warning_names_the_one_pattern_that_mends_a_residual_stream():
    model, x = Stack(), normal(6, 16)
    assert advised_patterns(model, (x,)) == ["layers.*.down"]
    program = tw.compile(model, (x,), "f16", tiles=4, keep_f32="layers.*.down")
    assert cosine(program, model, x) > 0.99999
    assert wide_products(program) == [f"layers.{i}.down" for i in range(5)]
    assert loop_counts(program) == [5]
    assert program.report("summary")["kept_in_f32"] == ["layers.*.norm", "layers.*.down", "layers.*", "norm"]


@pytest.mark.parametrize("kernels", ["published", "assembly"])
def test_one_layer_of_a_loop_is_kept(kernels):
    model, x = Stack(), normal(6, 16)
    program = tw.compile(model, (x,), "f16", tiles=4, keep_f32=["2.down"], kernels=kernels)
    assert cosine(program, model, x) > 0.99999
    assert wide_products(program) == ["layers.2.down"]
    assert loop_counts(program) == [2, 2]


def test_the_residual_stream_crosses_chips_in_f32():
    model, x = Stack(), normal(6, 16)
    assert advised_patterns(model, (x,), chips=2) == ["layers.*.down"]
    program = tw.compile(model, (x,), "f16", tiles=4, chips=2, keep_f32="down")
    assert cosine(program, model, x) > 0.99999
    assert "layers.*.down" in program.report("summary")["kept_in_f32"]


def test_layers_keep_their_numbers_for_keep_f16_and_the_accuracy_report():
    model, x = Stack(), normal(6, 16)
    program = tw.compile(model, (x,), "fp8", tiles=4, keep_f32="2.down", keep_f16=["2.up", "4.up"])
    assert cosine(program, model, x) > 0.99
    types = {
        row["name"]: row["type"]
        for row in program.report("accuracy")["values"]
        if row["operation"] == "matmul"
    }
    assert [types[f"layers.{i}.up"] for i in range(5)] == ["fp8", "fp8", "f16", "fp8", "f16"]
    assert [types[f"layers.{i}.down"] for i in range(5)] == ["fp8", "fp8", "f32", "fp8", "fp8"]


def test_a_model_whose_own_type_is_f16():
    x = normal(6, 16).half()
    program = tw.compile(Stack().half(), (x,), tiles=4, keep_f32="down")
    assert program(x).dtype is torch.float16
    assert agreement(program(x).numpy(), Stack()(x.float()).detach().numpy()).cosine > 0.99999


class Formula(nn.Module):
    def __init__(self, formula, gain=1):
        super().__init__()
        torch.manual_seed(0)
        self.formula, self.norm = formula, nn.LayerNorm(16)
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        with torch.no_grad():
            self.first.weight *= gain

    def forward(self, x):
        return self.formula(self, x)


def masked_attention(m, x):
    """Scores far under the least F16, which a mask of the least F16 would not hide."""
    y = (300 * m.first(x)).abs()
    return (y @ -y.T + torch.full((6, 6), -1e9).triu(1)).softmax(-1) @ x


OVERFLOWS = {
    "an output": (lambda m, x: m.first(x), 1000, 1000),
    "a product after a product": (lambda m, x: m.second(nn.functional.gelu(m.first(x))), 1000, 1000),
    "a chain of functions": (lambda m, x: (m.first(x).exp() * x + 1).relu(), 12, 1),
    "a reduction": (lambda m, x: m.first(x).abs().sum(-1) * x.T, 200, 100),
    "an input": (lambda m, x: m.second(m.norm(x)), 1, 1e5),
    "weights": (lambda m, x: m.second(m.norm(m.first(x))), 1e6, 0.01),
    "weights that vanish": (lambda m, x: nn.functional.linear(x, m.first.weight), 1e-8, 1000),
    "masked scores": (masked_attention, 1, 1),
}


@pytest.mark.parametrize("case", OVERFLOWS)
def test_the_advice_mends_what_it_warns_of(case):
    formula, gain, size = OVERFLOWS[case]
    model, x = Formula(formula, gain), size * normal(6, 16)
    patterns = advised_patterns(model, (x,))
    assert patterns
    assert cosine(tw.compile(model, (x,), "f16", tiles=4, keep_f32=patterns), model, x) > 0.9999


def test_an_overflow_just_before_what_is_kept_is_named():
    model, x = Formula(lambda m, x: m.second(m.first(x).exp()), 30), normal(6, 16)
    assert advised_patterns(model, (x,), keep_f32="second") == ["exp"]


def test_the_advice_mends_fp8():
    model, x = Formula(lambda m, x: m.second(m.first(x).relu()), 1000), normal(6, 16)
    patterns = advised_patterns(model, (x,), "fp8")
    assert cosine(tw.compile(model, (x,), "fp8", tiles=4, keep_f32=patterns), model, x) > 0.99


def test_integers_that_overflow_get_no_advice():
    graph = tw.Graph()
    x = graph.input("x", (4,), "i32")
    graph.output(graph.map("mul", x, x))
    with pytest.warns(tw.SaturationWarning) as caught:
        tw.compile(graph, precision="f16", tiles=4)(np.full(4, 2**20, np.int32))
    assert "--keep-f32" not in str(caught[0].message)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(4, 4, bias=False)
        nn.init.constant_(self.step.weight, 1000)
        self.register_buffer("total", torch.zeros(4))

    def add(self, x):
        self.total += self.step(x)
        return x + 1

    def read(self, x):
        return self.total * x


def test_state_that_one_entry_point_makes_large_is_f32_in_all():
    model, x = Total(), torch.full((4,), 100.0)
    entries, inputs = {"add": model.add, "read": model.read}, {"add": (x,), "read": (x,)}
    program = tw.compile(entries, inputs, "f16", tiles=4, keep_f32="step")
    program(x)
    program(x)
    assert program.entry("read")(x).tolist() == [8e7] * 4


@pytest.mark.parametrize("pattern", ["wo", "decoder.block.1.*.wo"])
def test_a_generator(pattern):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_heads": 2, "num_layers": 4}
    config = transformers.T5Config(vocab_size=50, decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config).eval()
    with torch.no_grad():
        for weights in model.decoder.block[1].layer[2].DenseReluDense.parameters():
            weights *= 1000
    generator = tw.compile_generator(model, context=8, tiles=4, effort=0, keep_f32=pattern)
    assert generator.generate([[5, 9, 7]], 4).tokens == generator.reference_tokens([[5, 9, 7]], 4)
    assert any(name.endswith(".wo") for name in generator.report()["kept_in_f32"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("layers.9.down", r"no operation's name matches .* layers\.\*\.down"),
        ("", "matches ''"),
        (3, "not by 3"),
    ],
)
def test_a_pattern_that_names_nothing_is_refused(given, message):
    with pytest.raises(tw.InputError, match=message):
        tw.compile(Stack(), (normal(6, 16),), "f16", tiles=4, keep_f32=given)
