"""Full-size models on several chips."""

import pytest
from pretrained import SMOLLM, generator_of

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.frontends.inputs import random_inputs
from tilewright.reports.agreement import agreement


def test_siglip_in_f16_needs_two_chips():
    model = import_model("siglip-so400m")
    program, inputs = tw.compile(model, precision="f16", chips="auto"), random_inputs(model.graph.inputs, 0)
    assert program.report("summary")["chips"] == 2
    assert agreement(program(*inputs), model.reference(*inputs)[0]).cosine >= 0.9995


def test_a_pipeline_of_four_has_over_three_times_the_throughput():
    one, four = (tw.compile("siglip-so400m", chips=chips, no_weights=True) for chips in (1, 4))
    assert one.cycles >= 3.2 * four.report("summary")["interval_cycles"]


@pytest.mark.parametrize(("chips", "parallel"), [(2, "pipeline"), (3, "tensor")])
def test_smollm_generates_the_same_tokens_on_small_chips(chips, parallel):
    generator = generator_of(SMOLLM, context=128, chunk=16, tiles=400, chips=chips, parallel=parallel)
    prompt = "Why is the sky blue?"
    assert generator.generate(prompt, 16).tokens == generator.reference_tokens(prompt, 16)
