"""Tiny `transformers` models with seeded weights, large enough that a token depends on many before it."""

import numpy as np
import tokenizers
import torch
import transformers

import tilewright as tw

VOCABULARY = 96
LLAMA_LIKE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**LLAMA_LIKE),
    "qwen3": lambda: transformers.Qwen3Config(**LLAMA_LIKE, head_dim=8),
    "gemma3": lambda: transformers.Gemma3TextConfig(
        **LLAMA_LIKE,
        head_dim=8,
        sliding_window=4,
        layer_types=["sliding_attention", "full_attention"],
        tie_word_embeddings=False,
    ),
    "gemma2": lambda: transformers.Gemma2Config(
        **LLAMA_LIKE | {"num_hidden_layers": 6}, head_dim=8, sliding_window=4, tie_word_embeddings=False
    ),
    "llama with dynamic rope": lambda: transformers.LlamaConfig(
        **LLAMA_LIKE,
        max_position_embeddings=24,
        rope_parameters={"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0},
    ),
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_embd=32,
        n_layer=2,
        n_head=4,
        n_positions=32,
        initializer_range=0.3,
        bos_token_id=1,
        eos_token_id=2,
    ),
    "t5": lambda: transformers.T5Config(
        vocab_size=VOCABULARY,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
        initializer_factor=3.0,
    ),
    "t5 with a deeper decoder": lambda: transformers.T5Config(
        vocab_size=VOCABULARY,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=1,
        num_decoder_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
        initializer_factor=3.0,
    ),
    "bart": lambda: transformers.BartConfig(
        vocab_size=VOCABULARY,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_ffn_dim=48,
        decoder_ffn_dim=48,
        max_position_embeddings=32,
        init_std=0.3,
        forced_eos_token_id=None,
    ),
}


def tiny_model(name):
    config = CONFIGS[name]()
    torch.manual_seed(0)
    kind = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    return kind.from_config(config).eval()


def word_tokenizer():
    """The word "w5" is the token 5. Its chat template puts a message between w90 and w91."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "w90 {{ messages[0]['content'] }} w91"
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)


POPLAR_ATTENTION = {
    (1, 1024): 38_512,
    (1, 2048): 55_107,
    (1, 4096): 87_996,
    (1, 8192): 133_334,
    (1, 16384): 247_398,
    (4, 1024): 82_728,
    (4, 2048): 152_512,
    (4, 4096): 280_179,
    (16, 1024): 250_262,
}
"""Cycles by batch and length, measured on a Bow. From graphcore-research/llm-inference-research."""


def attention_step(batch, length, heads=32, width=128):
    """One token's attention in F16. It also writes the token's key and value into the cache."""
    g = tw.Graph()
    query, key, value = (g.input(name, (batch, heads, 1, width), "f16") for name in ("q", "k", "v"))
    position, caches = g.input("position", (), "i32"), []
    for name, row in (("keys", key), ("values", value)):
        cache = g.state(name, np.broadcast_to(np.float16(0), (batch, heads, length, width)))
        caches.append(g.update(cache, position, row, axis=2))
        g.update_state(cache, caches[-1])
    scores = g.matmul(query, g.transpose(caches[0], (0, 1, 3, 2)))
    g.output(g.matmul(g.softmax(scores, scale=width**-0.5), caches[1]))
    return g
