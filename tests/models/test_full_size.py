"""Built-in models that take minutes, and blocks of real models in HLO."""

import numpy as np
import pytest
from support import shared
from xla_support import run_on_cpu

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.frontends.hlo.text import module_of_text
from tilewright.frontends.inputs import random_inputs
from tilewright.reports.agreement import agreement
from tilewright.xla.literals import type_of


@pytest.mark.parametrize(
    ("dims", "precision", "most"),
    [
        ({"batch": 2}, "fp8", 14_000_000),
        ({"batch": 4}, "fp8", 27_000_000),
        ({"layers": 1, "tokens": 4096, "width": 1024, "hidden": 4096}, "f16", 3_300_000),
    ],
)
def test_siglip_where_memory_is_short(dims, precision, most):
    model = import_model("siglip-so400m", dims=dims)
    program, inputs = tw.compile(model, precision=precision), random_inputs(model.graph.inputs, 0)
    assert program.cycles <= most
    assert agreement(program(*inputs), model.reference(*inputs)[0]).cosine >= 0.99


@pytest.mark.parametrize("number", range(3))
def test_a_block_of_a_real_model_matches_xlas_cpu_back_end(number):
    path = sorted(shared("data/hlo").glob("*.hlo"))[number]
    module, model = module_of_text(path.read_text()), import_model(path)
    types = [type_of(shape) for shape in module.host_program_shape.parameters]
    inputs = [
        (x / 8 if x.dtype.kind == "f" else x).astype(kind)
        for x, kind in zip(random_inputs(model.graph.inputs, 0), types, strict=True)
    ]
    outputs = tw.compile(model).run(*inputs).outputs
    for got, wanted in zip(outputs, run_on_cpu(module.SerializeToString(), inputs), strict=True):
        assert agreement(got, wanted.astype(np.float32)).cosine >= 0.999  # XLA rounds to bf16 at each step
