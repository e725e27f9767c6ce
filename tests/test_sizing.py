"""`tilewright size`, and what "does not fit" says would do."""

import numpy as np
import pytest
import torch
import transformers
from command_line import figures, tilewright
from tiny_decoders import LLAMA_LIKE

import tilewright as tw

LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
PARAMETERS = 8_030_261_248
"""Those of Llama-3-8B."""


def llama(folder, **sizes):
    transformers.LlamaConfig(**sizes).save_pretrained(folder)
    return f"hf:{folder}"


def test_a_generator_is_sized_from_its_configuration(tmp_path):
    sizes = ["--dim", "context=1024", "--dim", "batch=2"]
    found = figures("size", llama(tmp_path, **LLAMA_3_8B), "--target", "bow", *sizes)
    assert found["weight_bytes"] == 2 * PARAMETERS
    assert found["state_bytes"] == 2 * 32 * 2 * 1024 * 8 * 128 * 2
    assert found["chips"] in range(26, 29)
    assert "estimate" in found["notes"][0]
    assert [x["weight_format"] for x in found["lighter"]] == ["int8", "int4"]  # a Bow has no FP8


def test_a_tied_embedding_counts_for_each_use_and_the_cache_follows_its_type(tmp_path):
    apart = figures("size", llama(tmp_path, **LLAMA_LIKE))
    tied = figures("size", llama(tmp_path, **LLAMA_LIKE, tie_word_embeddings=True), "--fp8-cache")
    assert tied["weight_bytes"] == apart["weight_bytes"]
    assert 2 * tied["state_bytes"] == apart["state_bytes"]
    assert figures("size", f"hf:{tmp_path}", "--dim", "sequence=8")["state_bytes"] == 0


def test_each_expert_counts_once(tmp_path):
    config = transformers.MixtralConfig(**LLAMA_LIKE, num_local_experts=4)
    config.save_pretrained(tmp_path)
    weights = 2 * transformers.MixtralForCausalLM(config).num_parameters()
    assert figures("size", f"hf:{tmp_path}")["weight_bytes"] == weights
    by_itself = figures("size", f"hf:{tmp_path}", "--dim", "sequence=2", "--precision", "f16")
    assert by_itself["weight_bytes"] == pytest.approx(weights, rel=0.02)


@pytest.mark.parametrize(
    "options", [["--precision", x] for x in ("model", "f16", "fp8")] + [["--weight-format", "int4"]]
)
def test_the_estimate_is_near_what_is_compiled(options):
    model = ["gemm", "--dim", "m=1", "--dim", "k=512", "--dim", "n=512", "--tiles", 8, *options]
    estimated, compiled = figures("size", *model), figures("compile", *model, "--no-weights")
    assert estimated["weight_bytes"] == pytest.approx(compiled["weight_bytes"], rel=0.02)
    assert estimated["chips"] == 1


def test_its_text_says_that_it_is_an_estimate():
    text = tilewright("size", "siglip-so400m", "--precision", "f16").stdout
    assert "needs about 2 chips" in text
    assert "This is an estimate" in text


def test_a_wrong_size_is_named(tmp_path):
    assert "no size named 'depth'" in tilewright("size", "gemm", "--dim", "depth=1", status=2).output
    model = llama(tmp_path, **LLAMA_LIKE)
    assert "no size named 'depth'" in tilewright("size", model, "--dim", "depth=1", status=2).output


def test_what_a_model_that_does_not_fit_is_advised_does_fit():
    with torch.device("meta"):
        module = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(5)))
    options = {"example_inputs": (torch.zeros(1, 512),), "tiles": 4, "effort": 0}
    with pytest.raises(tw.DoesNotFitError, match=r"use 2 chips.*use --precision fp8") as refusal:
        tw.compile(module, precision="f16", **options)
    report = refusal.value.report
    assert tw.compile(module, precision="f16", chips=report["chips"], **options).cycles
    assert tw.compile(module, precision=report["precision"], **options).cycles


def test_no_chips_are_advised_where_weights_are_not_the_cause():
    g = tw.Graph()
    g.output(g.matmul(g.input("x", (2**20, 8)), g.constant(np.eye(8, dtype=np.float32))))
    with pytest.raises(tw.DoesNotFitError) as refusal:
        tw.compile(g, tiles=2)
    assert refusal.value.report["chips"] is None


@pytest.mark.parametrize("attempt", [tw.compile, tw.compile_generator])
def test_a_hopeless_checkpoint_is_refused_before_its_weights_are_read(attempt, tmp_path):
    model = llama(tmp_path, **LLAMA_3_8B | {"num_hidden_layers": 1})
    (tmp_path / "model.safetensors").write_text("reading this would be another error")
    with pytest.raises(tw.DoesNotFitError, match="use 5 chips"):
        attempt(model, precision="f16")
    with pytest.raises(tw.DoesNotFitError, match="2 chips have"):
        attempt(model, precision="f16", chips=2)


def test_more_chips_than_can_be_joined_are_not_advised():
    with pytest.raises(tw.DoesNotFitError, match="at most 8 can be joined") as refusal:
        tw.compile("siglip-so400m", dims={"layers": 270}, precision="f16")
    assert "--precision fp8 and 7 chips" in refusal.value.report["advice"][0]
