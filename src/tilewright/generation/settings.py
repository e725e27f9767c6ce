"""What a checkpoint's generation settings ask for.

Several of them only limit which tokens may come at which step: forced tokens, suppressed tokens and a least
length. They all become one table, from which the chip takes a row at each step.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilewright.arrays import Bools, Ints
from tilewright.errors import InputError

UNFOLLOWED = {
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "bad_words_ids": None,
    "sequence_bias": None,
    "forced_eos_token_id": None,
    "exponential_decay_length_penalty": None,
    "penalty_alpha": None,
    "guidance_scale": None,
    "min_p": None,
    "typical_p": 1.0,
    "return_timestamps": False,
}
"""The settings that are not followed, each with the value at which it does nothing."""


class Rules(NamedTuple):
    """Which tokens may come at each step: row `rows[step]` of `allowed`. The last holds from then on."""

    allowed: Bools  # [row, token]
    rows: Ints
    prompt_steps: int  # how many of the first steps only complete the decoder's prompt

    @property
    def allow_all(self) -> bool:
        return bool(self.allowed.all())


def unfollowed_settings(settings: Any, has_encoder: bool) -> dict[str, Any]:
    """Those that would have an effect, each with the value that has none."""
    neutral = dict(UNFOLLOWED)
    if not has_encoder:
        neutral["min_length"] = 0  # it counts the prompt, whose length the chip's table cannot know
    return {name: x for name, x in neutral.items() if getattr(settings, name, None) not in (None, x)}


def notes_on(settings: Any, has_encoder: bool) -> Iterator[str]:
    if names := unfollowed_settings(settings, has_encoder):
        listed = ", ".join(f"{name}={getattr(settings, name)}" for name in names)
        yield f"These generation settings of the checkpoint are not followed: {listed}."
    if settings.do_sample:
        yield "The checkpoint asks for sampling. Generation is greedy unless you give a temperature."


def end_tokens(settings: Any) -> tuple[int, ...]:
    return tuple(np.atleast_1d(settings.eos_token_id if settings.eos_token_id is not None else []).tolist())


def rules_of(settings: Any, vocabulary: int, has_encoder: bool) -> Rules:
    def only(tokens: Any) -> Bools:
        return np.isin(np.arange(vocabulary), [] if tokens is None else tokens)

    prompt = [only(tokens) for tokens in _decoder_prompt(settings)] if has_encoder else []
    usual = ~only(settings.suppress_tokens)
    least = max(settings.min_new_tokens or 0, (settings.min_length or 0) - 1 if has_encoder else 0)
    steps = [usual & ~only(end_tokens(settings))] * least + [usual] * 3

    first = 0
    if has_encoder and settings.forced_bos_token_id is not None:
        steps[0], first = only(settings.forced_bos_token_id), 1
    steps[first] = steps[first] & ~only(settings.begin_suppress_tokens)

    numbers: dict[bytes, int] = {}
    rows = [numbers.setdefault(step.tobytes(), len(numbers)) for step in (*prompt, *steps)]
    return Rules(np.array([np.frombuffer(row, bool) for row in numbers]), np.array(rows), len(prompt))


def _decoder_prompt(settings: Any) -> list[list[int]]:
    """The tokens that may stand at each position after the decoder's first, before its text begins.

    A speech model names its language and its task there. Where the language is left open, the model chooses.
    """
    languages = list((getattr(settings, "lang_to_id", None) and settings.lang_to_id.values()) or ())
    forced = _language_and_task(settings)
    if not forced:
        forced = [token for _, token in sorted(getattr(settings, "forced_decoder_ids", None) or ())]
    if languages and not forced:
        forced = [None]
    prompt = [languages if token is None else [token] for token in forced]
    plain_text = getattr(settings, "no_timestamps_token_id", None)
    if plain_text is not None and prompt[-1:] != [[plain_text]]:
        prompt.append([plain_text])
    return prompt


def _language_and_task(settings: Any) -> list[int | None]:
    """The tokens for the settings' language and task, if they name either. An open language is None."""
    language, task = getattr(settings, "language", None), getattr(settings, "task", None)
    languages = getattr(settings, "lang_to_id", None) or {}
    tasks = getattr(settings, "task_to_id", None) or {}
    if language is None and task is None:
        return []
    tokens: list[int | None] = [None] if languages else []
    if language is not None:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        name = str(language).lower()
        spelling = name if name in languages else f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"
        if spelling not in languages:
            raise InputError(f"the generation settings name the language {language!r}, and no token for it")
        tokens = [languages[spelling]]
    if task is not None and task not in tasks:
        raise InputError(f"the generation settings name the task {task!r}, and no token for it")
    return [*tokens, tasks[task or "transcribe"]] if tasks else tokens
