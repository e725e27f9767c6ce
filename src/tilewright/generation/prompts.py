"""From what a user gives as prompts to what the chip takes, and from tokens back to text."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilewright.api import Program
from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.extras import require_extra
from tilewright.program.provenance import GeneratorShape


class Prompt(NamedTuple):
    tokens: list[int]  # the decoder's
    source: dict[str, Array]  # the encoder's inputs, if there is one


class Prompts:
    """Reads the prompts of one generator."""

    def __init__(self, program: Program, shape: GeneratorShape, tokenizer: Any) -> None:
        self._model, self._shape, self._given_tokenizer = program._provenance.model, shape, tokenizer
        has_encoder = "encode" in program.entries
        self._source = (
            {x.name: x.shape[1:] for x in program.entry("encode")._tables.inputs} if has_encoder else {}
        )

    @property
    def are_sounds(self) -> bool:
        return "input_features" in self._source

    @cached_property
    def tokenizer(self) -> Any:
        """The one that was given, or else the checkpoint's, or None."""
        if self._given_tokenizer is not None:
            return self._given_tokenizer
        try:
            from tilewright.generation.checkpoints import tokenizer_of
        except ImportError:  # a saved generator runs on token ids without the torch extra
            return None
        return tokenizer_of(self._model)

    def decode(self, tokens: Sequence[int]) -> str:
        from tilewright.frontends.hugging_face import quietly

        with quietly():
            return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def encode(self, prompts: Any, chat: bool) -> list[Prompt]:
        listed = [prompts] if isinstance(prompts, str | os.PathLike) else list(prompts)
        if not listed:
            raise InputError("there is no prompt")
        if self.are_sounds:
            return [self._of_sound(prompt) for prompt in listed]
        names = ["the prompt"] if len(listed) == 1 else [f"prompt {i}" for i in range(len(listed))]
        return [self._of_text(prompt, chat, name) for prompt, name in zip(listed, names, strict=True)]

    def _of_text(self, prompt: Any, chat: bool, name: str) -> Prompt:
        tokens = self._token_ids(prompt, chat, name)
        (room,) = self._source.get("input_ids", (self._shape.context,))
        if len(tokens) > room:
            size = "source" if self._source else "context"
            raise InputError(
                f"{name} has {len(tokens):,} tokens, and the generator's {size} is {room:,}: "
                "compile it with a longer one"
            )
        if not self._source:
            return Prompt(tokens, {})
        source = {
            "input_ids": np.pad(tokens, (0, room - len(tokens))),
            "attention_mask": np.arange(room) < len(tokens),
        }
        return self._with_source({key: array.astype(np.int32) for key, array in source.items()})

    def _token_ids(self, prompt: Any, chat: bool, name: str) -> list[int]:
        if isinstance(prompt, os.PathLike):
            raise InputError(f"{name} is the file {prompt}, and this model takes text, not sound")
        if not hasattr(prompt, "__len__"):
            raise InputError(
                f"{name} is {prompt!r}: give a list of prompts, each a text or a list of token ids"
            )
        if not len(prompt):
            raise InputError(f"{name} is empty, so there is nothing to continue")
        if isinstance(prompt, str) or isinstance(prompt[0], Mapping):
            prompt = self._tokenised(prompt, chat)
            if not prompt:
                raise InputError(f"{name} is empty once it is tokenised")
        ids = np.asarray(prompt)
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise InputError(f"{name} is neither a text nor a list of token ids")
        if not self._source and (strays := ids[(ids < 0) | (ids >= self._shape.vocabulary)]).size:
            raise InputError(
                f"{name} has the token {strays[0]}, and the vocabulary has {self._shape.vocabulary:,}"
            )
        return list(ids.tolist())

    def _tokenised(self, prompt: str | Sequence[Mapping[str, Any]], chat: bool) -> list[int]:
        require_extra("torch", "torch", "transformers")
        if not self.tokenizer:
            raise InputError(
                f"{self._model} has no tokenizer: give token ids, or a tokenizer when you compile"
            )
        has_template = bool(getattr(self.tokenizer, "chat_template", None))
        if isinstance(prompt, str) and not (chat and has_template):
            return list(self.tokenizer(prompt)["input_ids"])
        if not has_template:
            raise InputError(f"{self._model} has no chat template, so it takes texts and not messages")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return list(
            self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)[
                "input_ids"
            ]
        )

    def _of_sound(self, prompt: Any) -> Prompt:
        """An audio file, one channel of sound, or the spectrogram itself."""
        wanted = self._source["input_features"]
        if isinstance(prompt, str | os.PathLike) or np.ndim(prompt) == 1:
            require_extra("torch", "torch", "transformers", "PIL", "soundfile", "soxr")
            from tilewright.generation.checkpoints import spectrogram

            sound = Path(prompt) if isinstance(prompt, str | os.PathLike) else np.asarray(prompt)
            prompt = spectrogram(self._model, sound)
        if np.shape(prompt) != wanted:
            raise InputError(
                f"the encoder takes a spectrogram of shape {list(wanted)}, not {list(np.shape(prompt))}"
            )
        return self._with_source({"input_features": np.asarray(prompt, np.float32)})

    def _with_source(self, source: dict[str, Array]) -> Prompt:
        assert self._shape.start_token is not None
        return Prompt([self._shape.start_token], source)
