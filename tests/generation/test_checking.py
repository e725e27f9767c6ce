"""A model for which a generator's step would be wrong is refused before it is compiled."""

import pytest
import torch
import transformers
from tiny_decoders import CONFIGS, LLAMA_LIKE, VOCABULARY, tiny_model

import tilewright as tw
from tilewright.generation.checking import check_step
from tilewright.generation.tracing import position_limit, prepare_step


def built(config):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def check(model, context, batch):
    step, _ = prepare_step(model, batch, context, None)
    check_step(step, context, 4, batch > 1, None)


def test_a_window_that_is_measured_from_the_end_of_the_cache_must_cover_the_context():
    config = transformers.GPTNeoConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        num_layers=2,
        num_heads=2,
        attention_types=[[["global", "local"], 1]],
        window_size=8,
    )
    with pytest.raises(tw.UnsupportedError, match="GPTNeoForCausalLM gives other logits with a fixed cache"):
        tw.compile_generator(built(config), context=20)
    check(built(config), context=8, batch=2)


def test_a_model_whose_positions_count_the_padding_takes_one_prompt_at_a_time():
    config = CONFIGS["bart"]()
    config.encoder_layers = config.decoder_layers  # from which its own cache counts its layers
    model = built(config)
    with pytest.raises(tw.UnsupportedError, match=r"BartForCausalLM .* padded.* a batch of 1"):
        tw.compile_generator(model, context=20, batch=2)
    check(model, context=20, batch=1)


def test_a_window_that_only_the_growing_cache_keeps_is_found_far_into_the_context():
    """Llama's mask knows no window, but its own cache drops what has left one."""
    model = built(transformers.LlamaConfig(**LLAMA_LIKE, sliding_window=300))
    with pytest.raises(tw.UnsupportedError, match="gives other logits with a fixed cache of 400"):
        tw.compile_generator(model, context=400)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_rounding_of_a_narrow_type_is_no_cause_for_refusal(dtype):
    check(tiny_model("llama").to(dtype), context=400, batch=2)


def test_the_context_ends_where_rotary_frequencies_would_change():
    scaling = {
        "rope_type": "longrope",
        "rope_theta": 100.0,
        "factor": 4.0,
        "original_max_position_embeddings": 16,
        "short_factor": [1.0] * 4,
        "long_factor": [4.0] * 4,
    }
    model = built(transformers.LlamaConfig(**LLAMA_LIKE, max_position_embeddings=64, rope_parameters=scaling))
    assert position_limit(model) == 16
    with pytest.raises(tw.UnsupportedError, match="changes its rotary frequencies after 16 tokens"):
        tw.compile_generator(model, context=17)
    with torch.no_grad():
        model(torch.ones(1, 20, dtype=torch.int64))  # which leaves the model with its long frequencies
    check(model, context=16, batch=2)
    assert model.model.rotary_emb.rope_type == "longrope"
