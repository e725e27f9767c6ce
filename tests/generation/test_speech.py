"""Recordings as people save them, and the tokens with which a speech model's decoder begins."""

import numpy as np
import pytest
import soundfile
import torch
import transformers

import tilewright as tw
from tilewright.frontends.preprocessing import _open_sound
from tilewright.generation.settings import rules_of


def tone(rate):
    return np.sin(2 * np.pi * 440 * np.arange(rate // 4) / rate)


@pytest.mark.parametrize(("name", "rate"), [("stereo.wav", 44100), ("stereo.flac", 8000)])
def test_a_recording_is_mixed_to_one_channel_and_resampled(name, rate, tmp_path):
    soundfile.write(tmp_path / name, np.stack([0.8 * tone(rate), 0.2 * tone(rate)], axis=1), rate)
    sound = _open_sound(tmp_path / name, 16000)
    assert sound.shape == (4000,)
    np.testing.assert_allclose(sound[200:-200], 0.5 * tone(16000)[200:-200], atol=1e-3)


def test_a_file_with_no_sound_is_refused_by_name(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("Hello")
    soundfile.write(tmp_path / "header.wav", np.zeros(0), 16000)
    for name in ("empty.wav", "text.wav", "header.wav", "missing.wav"):
        with pytest.raises(tw.InputError, match=f"the sound .*{name}"):
            _open_sound(tmp_path / name, 16000)


def speech_model(**settings):
    config = transformers.WhisperConfig(
        vocab_size=16,
        num_mel_bins=4,
        d_model=12,
        encoder_layers=1,
        decoder_layers=1,
        encoder_ffn_dim=8,
        decoder_ffn_dim=8,
        max_source_positions=5,
        pad_token_id=0,
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=3,
        pad_token_id=0,
        lang_to_id={"<|en|>": 4, "<|fr|>": 5},
        task_to_id={"translate": 6, "transcribe": 7},
        no_timestamps_token_id=8,
        forced_decoder_ids=[[1, None], [2, 7]],
        **settings,
    )
    return model


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, [[4, 5], [7], [8]]),
        ({"language": "French"}, [[5], [7], [8]]),
        ({"language": "en", "task": "translate"}, [[4], [6], [8]]),
        ({"task": "translate"}, [[4, 5], [6], [8]]),
    ],
)
def test_the_language_and_task_of_a_checkpoint_begin_its_text_as_in_transformers(settings, wanted):
    model = speech_model(**settings)
    rules = rules_of(model.generation_config, 16, has_encoder=True)
    assert [np.flatnonzero(rules.allowed[row]).tolist() for row in rules.rows[: rules.prompt_steps]] == wanted
    made = model.generate(torch.zeros(1, 4, 10), max_new_tokens=1, return_dict_in_generate=True)
    theirs = made["sequences"][0, 1:-1].tolist()
    assert all(token in allowed for token, allowed in zip(theirs, wanted, strict=True))


@pytest.mark.parametrize("settings", [{"language": "german"}, {"task": "sing"}])
def test_a_language_or_task_without_a_token_is_refused(settings):
    with pytest.raises(tw.InputError, match="no token for it"):
        rules_of(speech_model(**settings).generation_config, 16, has_encoder=True)
