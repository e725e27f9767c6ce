"""Generators against `transformers` itself."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from command_line import profiles_of, tilewright
from support import kernels_of, loop_counts
from tiny_decoders import CONFIGS, VOCABULARY, tiny_model, word_tokenizer

import tilewright as tw

BATCHES = ([[5, 9, 3, 4, 4, 8, 30], [7]], [[3, 4], [9, 8, 7, 6, 5, 4, 3, 11, 12]])


@cache
def generator_of(name):
    model = tiny_model(name)
    return model, tw.compile_generator(
        model, 22, 2, "model", tiles=4, effort=0, chunk=4, tokenizer=word_tokenizer()
    )


def expected(model, prompt, most, **settings):
    if model.config.model_type == "t5":  # whose own cache has only as many layers as its encoder
        settings["use_cache"] = False
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=most, do_sample=False, **settings)[
        0
    ].tolist()
    return tokens[1 if model.config.is_encoder_decoder else len(prompt) :]


@pytest.mark.parametrize("name", CONFIGS)
def test_unequal_prompts_are_continued_as_transformers_does_twice_in_a_row(name):
    model, generator = generator_of(name)
    for prompts in BATCHES:
        wanted = [expected(model, prompt, 10) for prompt in prompts]
        assert generator.generate(prompts, max_new_tokens=10).tokens == wanted
        assert generator.reference_tokens(prompts, 10) == wanted


def test_prompts_end_at_different_times_and_may_outnumber_the_batch():
    model, generator = generator_of("llama")
    prompts = [*BATCHES[0], [3, 4]]
    made = generator.generate(prompts, 10)
    assert made.tokens == [expected(model, prompt, 10) for prompt in prompts]
    assert set(made.stopped) == {"end token", "max_new_tokens"}


def test_a_generator_on_two_chips_is_saved_and_counts_the_caches_of_both(tmp_path):
    model, alone = generator_of("llama")
    tw.compile_generator(model, 22, 2, "model", tiles=4, effort=0, chunk=4, chips=2).save(tmp_path / "g.twp")
    generator = tw.compile_generator(tmp_path / "g.twp")
    assert generator.generate(BATCHES[0], 10).tokens == alone.generate(BATCHES[0], 10).tokens
    summary = generator.report()
    assert summary["chips"] == 2
    assert 0 < summary["link_cycles"] < summary["cycles_per_token"]
    assert summary["cache_bytes"] >= alone.report()["cache_bytes"]
    assert generator.report("memory", chip=1)["chip"] == 1


def test_prefill_and_decode_share_the_weights_of_layers_that_alternate():
    model, generator = generator_of("gemma2")
    one_copy = sum(x.nbytes for x in model.parameters())
    assert one_copy <= generator.report()["weight_bytes"] < 1.5 * one_copy


def test_the_layers_are_one_loop_that_writes_its_caches_in_place():
    decode = generator_of("llama")[1].program.entry("decode")
    assert 2 in loop_counts(decode)
    assert kernels_of(decode).count("write_in_place_f32") == 2
    assert not decode._executable.inputs
    assert [port.shape for port in decode._executable.outputs] == [(2,)]


@pytest.mark.parametrize("length", [19, 22])
def test_a_full_cache_is_reported_and_the_tokens_so_far_are_kept(length):
    model, generator = generator_of("qwen3")
    prompt = list(range(3, 3 + length))
    with pytest.warns(UserWarning, match="the cache is full at 22 tokens"):
        made = generator.generate([prompt], 30)
    assert (made.tokens, made.stopped) == ([expected(model, prompt, 23 - length)], ["full cache"])


def test_text_streams_in_pieces_and_a_chat_template_is_used():
    model, generator = generator_of("qwen3")
    pieces = []
    made = generator.generate("w5 w9", 5, on_text=lambda prompt, piece: pieces.append(piece))
    assert made.tokens == [expected(model, [90, 5, 9, 91], 5)]
    assert (len(pieces), "".join(pieces)) == (5, " ".join(f"w{token}" for token in made.tokens[0]))
    assert generator.generate("w5 w9", 5, chat=False).tokens == [expected(model, [5, 9], 5)]


def test_a_tokenizer_keeps_its_remarks_out_of_the_text(monkeypatch, caplog):
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE({f"w{i}": i for i in range(VOCABULARY)}, []))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, clean_up_tokenization_spaces=True
    )
    monkeypatch.setattr(transformers.utils.logging.get_logger(), "propagate", True)
    assert tw.Generator(generator_of("llama")[1].program, tokenizer=tokenizer).generate([[5]], 2).text
    assert not caplog.text


@pytest.mark.parametrize(
    ("prompts", "settings", "cause"),
    [
        ([], {}, "no prompt"),
        ([[3], []], {}, "prompt 1 is empty"),
        ("", {}, "the prompt is empty"),
        ([[3] * 23], {}, "has 23 tokens, and the generator's context is 22"),
        ([[VOCABULARY]], {}, "the vocabulary has 96"),
        (Path("speech.wav"), {}, "the prompt is the file speech.wav, and this model takes text"),
        ([3, 4], {}, "give a list of prompts"),
        ([[3]], {"top_k": 3}, "give a temperature"),
        ([[3]], {"temperature": -1}, "temperature must be"),
        ([[3]], {"temperature": 1, "top_p": 0}, "top_p must be"),
        ([[3]], {"max_new_tokens": 0}, "max_new_tokens must be"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(prompts, settings, cause):
    with pytest.raises(tw.InputError, match=cause):
        generator_of("llama")[1].generate(prompts, **settings)


def test_models_that_cannot_generate_so_are_refused():
    with pytest.raises(tw.UnsupportedError, match="GPT2Model, which cannot generate"):
        tw.compile_generator(tiny_model("gpt2").transformer)
    with pytest.raises(tw.InputError, match="has only 32 positions"):
        tw.compile_generator(tiny_model("gpt2"), context=33)
    mamba = transformers.MambaForCausalLM(
        transformers.MambaConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1)
    )
    with pytest.raises(tw.UnsupportedError, match="not only keys and values"):
        tw.compile_generator(mamba)


def test_forced_and_suppressed_tokens_are_followed_and_beam_search_is_noted():
    model = tiny_model("bart")
    usual = expected(model, [5, 9, 3], 6)
    rules = {
        "forced_bos_token_id": 7,
        "suppress_tokens": usual[:1],
        "min_length": 5,
        "eos_token_id": [2, *usual[1:]],
    }
    model.generation_config.update(num_beams=4, **rules)
    generator = tw.compile_generator(model, 12, precision="model", tiles=2, effort=0)
    made = generator.generate([[5, 9, 3]], 8).tokens
    assert made == [expected(model, [5, 9, 3], 8, num_beams=1)]
    assert made[0][0] == 7
    assert any("num_beams=4" in note for note in generator.report()["notes"])


def test_a_saved_generator_generates_the_same_and_the_command_exports_each_entry_point(tmp_path):
    generator = generator_of("t5")[1]
    generator.save(tmp_path / "t5.twp")
    for settings in ({}, {"temperature": 2.0, "top_k": 9, "seed": 3}):
        loaded = tw.compile_generator(tmp_path / "t5.twp").generate(BATCHES[0], 4, **settings)
        assert loaded.tokens == generator.generate(BATCHES[0], 4, **settings).tokens
    tilewright("export", tmp_path / "t5.twp", "--tables", tmp_path / "tables")
    assert all(
        (tmp_path / "tables" / name / "calls.csv").exists() for name in ("encode", "prefill", "decode")
    )
    tilewright("export", tmp_path / "t5.twp", "--tables", tmp_path / "one", "--entry", "encode")
    assert (tmp_path / "one/calls.csv").read_text() == (tmp_path / "tables/encode/calls.csv").read_text()
    tilewright("view", tmp_path / "t5.twp", "--entry", "encode", "--quick", "-o", tmp_path / "page.html")
    (profile,) = profiles_of(tmp_path / "page.html")
    assert profile["summary"]["cycles"] == generator.program.entry("encode").cycles


def test_the_command_prints_text_and_figures_and_a_sweep_varies_the_context(tmp_path):
    tiny_model("gpt2").save_pretrained(tmp_path)
    word_tokenizer().save_pretrained(tmp_path)
    options = f"hf:{tmp_path}", "--tiles", 2, "--effort", 0
    saved = tmp_path / "gpt2.twp"
    result = tilewright(
        "generate",
        *options,
        "--text",
        "w5",
        "--dim",
        "context=12",
        "--max-new-tokens",
        3,
        "-o",
        saved,
        "--json",
    )
    figures = json.loads(result.stdout)
    assert figures["tokens"] == figures["reference_tokens"]
    assert figures["tokens_per_second"] == pytest.approx(
        1 / (figures["cycles_per_token"] / 1.5e9 + 1e-5), rel=1e-3
    )
    assert figures["first_token_cycles"] == figures["entry_cycles"]["prefill"]
    assert figures["cache_bytes"] == 2 * 2 * 12 * 32 * np.float16().nbytes

    shown = tilewright("generate", saved, "--text", "w5", "--max-new-tokens", 3).stdout
    assert shown.startswith(figures["text"][0])
    assert "Tokens a second" in shown

    swept = tilewright(
        "sweep", *options, "--vary", "context=12", "--workers", 1, "-o", tmp_path / "sweep.csv", "--json"
    )
    assert int(json.loads(swept.stdout)["rows"][0]["tokens_per_second"]) == round(
        figures["tokens_per_second"]
    )


@pytest.mark.parametrize(("name", "precision"), [("llama", "f16"), ("bart", "model")])
def test_a_cache_in_fp8_takes_a_byte_for_each_element_and_is_nearly_right(name, precision, tmp_path):
    model, exact = generator_of(name)
    tw.compile_generator(model, 22, 2, precision, tiles=4, effort=0, chunk=4, fp8_cache=True).save(
        tmp_path / "small.twp"
    )
    small = tw.compile_generator(tmp_path / "small.twp")
    assert small.report()["cache_bytes"] <= 1.1 * exact.report()["cache_bytes"] / 4
    assert kernels_of(small.program.entry("decode")).count("write_in_place_fp8") == 2
    assert small.generate(BATCHES[0], 4).tokens == exact.generate(BATCHES[0], 4).tokens
