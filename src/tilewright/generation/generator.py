"""The host's part of generation. It feeds the prompts, reads a token for each at every step, and stops."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilewright.api import Program
from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.generation.prompts import Prompt, Prompts
from tilewright.generation.sampling import random_words
from tilewright.generation.summary import summarise

END_TOKEN, LENGTH, FULL_CACHE = "end token", "max_new_tokens", "full cache"
"""Why a continuation stopped."""

Listener = Callable[[int, str], None]
"""Takes a prompt's number, and the next piece of its text."""


@dataclass(frozen=True)
class Generation:
    """The continuations of some prompts. Cycles are simulated."""

    tokens: list[list[int]]  # only the new ones, with the end token if there was one
    text: list[str] | None  # None if there is no tokenizer
    stopped: list[str]  # why each ended: "end token", "max_new_tokens" or "full cache"
    first_token_cycles: int  # from the start to the first new token, in the slowest batch
    cycles_per_token: int  # for one step of a whole batch, with sampling


class Sampling(NamedTuple):
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int

    def check(self) -> None:
        temperature, top_k, top_p, seed = self
        if temperature is not None and not (temperature == 0 or 1e-6 <= temperature <= 1e6):
            raise InputError(f"the temperature must be 0, or from 1e-6 to 1e6, not {temperature!r}")
        if top_k is not None and (not isinstance(top_k, int) or top_k < 1):
            raise InputError(f"top_k must be a whole number of at least 1, not {top_k!r}")
        if top_p is not None and not 0 < top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        if not isinstance(seed, int) or seed < 0:
            raise InputError(f"the seed must be a whole number of at least 0, not {seed!r}")
        if temperature is None and (top_k or top_p):
            raise InputError("top_k and top_p only limit sampling: give a temperature too")

    @property
    def entries(self) -> list[str]:
        """The entry points that run after each step."""
        if not self.temperature:
            return []
        limits = {"keep_top_k": self.top_k is not None, "keep_top_p": (self.top_p or 1) < 1}
        return [*(name for name, wanted in limits.items() if wanted), "sample"]


class Generator:
    """A compiled model that generates text. Get one from `tw.compile_generator`."""

    def __init__(self, program: Program, reference: Any = None, tokenizer: Any = None) -> None:
        shape = program._provenance.generator
        if shape is None:
            raise InputError(f"{program._provenance.model} was not compiled as a generator")
        self.program = program
        """Its entry points include `prefill` and `decode`."""
        self._shape = shape
        self._reference = reference
        self._entries = {name: program.entry(name) for name in program.entries}
        self._prompts = Prompts(program, shape, tokenizer)
        self._batch, self._chunk = self._entries["prefill"]._tables.inputs[0].shape
        self._lock = threading.Lock()

    def generate(
        self,
        prompts: Any,
        max_new_tokens: int = 32,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        *,
        chat: bool = True,
        on_text: Listener | None = None,
    ) -> Generation:
        """Continue some prompts. It is greedy unless there is a temperature.

        Args:
            prompts: a text, or a list of prompts. Each is a list of token ids, a text, a list of chat
                messages, or for a speech model an audio file or one channel at its sampling rate.
            chat: whether a text goes into the model's chat template, if it has one, as a user's message.
            on_text: called with a prompt's number and each piece of its text, as that is made.
        """
        self.program._tables.require_weights()
        sampling = Sampling(temperature, top_k, top_p, seed)
        sampling.check()
        if not isinstance(max_new_tokens, int) or max_new_tokens < 1:
            raise InputError(f"max_new_tokens must be a whole number of at least 1, not {max_new_tokens!r}")
        encoded = self._prompts.encode(prompts, chat)
        continuations = [_Continuation(self._prompts, i, on_text) for i in range(len(encoded))]
        first_token_cycles = 0
        with self._lock:
            self.program.reset()
            for first in range(0, len(encoded), self._batch):
                batch = slice(first, first + self._batch)
                cycles = self._continue(encoded[batch], continuations[batch], max_new_tokens, sampling)
                first_token_cycles = max(first_token_cycles, cycles)
        stopped = [x.stopped or FULL_CACHE for x in continuations]
        if FULL_CACHE in stopped:
            made = len(continuations[stopped.index(FULL_CACHE)].tokens)
            warnings.warn(
                f"the cache is full at {self._shape.context:,} tokens, so generation stopped after "
                f"{made:,} new ones. The text so far is kept; compile with a longer context for more",
                stacklevel=2,
            )
        return Generation(
            [x.tokens for x in continuations],
            [x.finish() for x in continuations] if self._prompts.tokenizer else None,
            stopped,
            first_token_cycles,
            self._cycles(["decode", *sampling.entries]),
        )

    def _continue(
        self, prompts: list[Prompt], continuations: list["_Continuation"], most: int, sampling: Sampling
    ) -> int:
        """Generate for one batch, and return the cycles to its first token. Copies fill a short batch."""
        prompts = prompts + prompts[:1] * (self._batch - len(prompts))
        length = max(len(prompt.tokens) for prompt in prompts)
        ran: list[str] = []

        def run(entry: str, *inputs: Array) -> list[Array]:
            ran.append(entry)
            return self._entries[entry]._run(inputs).outputs

        if sampling.entries:
            first = continuations[0].number
            settings = (
                sampling.temperature,
                min(sampling.top_k or 1, self._shape.vocabulary),
                sampling.top_p or 1,
            )
            run(
                "configure",
                *(np.array(x, np.float32) for x in settings),
                random_words(sampling.seed, range(first, first + self._batch)),
            )
        if "encode" in self._entries:
            run(
                "encode",
                *(np.stack(arrays) for arrays in zip(*(x.source.values() for x in prompts), strict=True)),
            )
        for inputs in self._chunks(prompts, length):
            outputs = run("prefill", *inputs)

        first_token_cycles = 0
        for step in range(self._shape.context - length + 1):
            if step:
                outputs = run("decode")
            if step < self._shape.prompt_steps:
                continue
            for entry in sampling.entries:
                outputs = run(entry)
            first_token_cycles = first_token_cycles or self._cycles(ran)
            for continuation, token in zip(continuations, outputs[0].tolist(), strict=False):
                continuation.add(token, self._shape.end_tokens, most)
            if all(continuation.stopped for continuation in continuations):
                break
        return first_token_cycles

    def _chunks(self, prompts: Sequence[Prompt], length: int) -> Iterator[list[Array]]:
        """The inputs of each run of `prefill`. The last begins earlier if it would overrun the cache."""
        padding = np.array([length - len(prompt.tokens) for prompt in prompts], np.int32)
        padded = np.zeros((len(prompts), length + self._chunk), np.int32)
        for row, prompt, skipped in zip(padded, prompts, padding, strict=True):
            row[skipped:length] = prompt.tokens
        takes = len(self._entries["prefill"]._tables.inputs)
        for position in range(0, length, self._chunk):
            start = min(position, self._shape.context - self._chunk)
            last = min(length - start, self._chunk) - 1
            inputs = [padded[:, start : start + self._chunk], np.array(start), np.array([last]), padding]
            yield inputs[:takes]

    def _cycles(self, entries: Sequence[str]) -> int:
        return sum(self._entries[name].cycles for name in entries)

    def reference_tokens(
        self, prompts: Any, max_new_tokens: int = 32, *, chat: bool = True
    ) -> list[list[int]]:
        """What `transformers` itself generates greedily, from each prompt by itself."""
        if self._reference is None:
            raise InputError("a saved generator has no reference")
        from tilewright.generation.checkpoints import reference_tokens

        found = []
        for tokens, source in self._prompts.encode(prompts, chat):
            inputs = source or {"input_ids": np.array(tokens), "attention_mask": np.ones(len(tokens), int)}
            given = len(tokens) + self._shape.prompt_steps
            most = min(max_new_tokens, self._shape.context - given + 1)
            found.append(reference_tokens(self._reference, inputs, most, given))
        return found

    def report(self, name: str = "summary", *, chip: int | None = None) -> Any:
        """The summary of a greedy step after a prompt of one chunk, or another report on `decode`."""
        if name != "summary" or chip is not None:
            return self.program.entry("decode").report(name, chip=chip)
        starting = [entry for entry in ("encode", "prefill") if entry in self._entries]
        first_token_cycles = self._cycles(starting + ["decode"] * self._shape.prompt_steps)
        return summarise(self.program, self._shape, first_token_cycles, self._cycles(["decode"]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.twp` file, which `tw.compile_generator` opens."""
        self.program.save(path)

    def __repr__(self) -> str:
        model, cycles = self.program._provenance.model, self._cycles(["decode"])
        return f"<Generator {model}: context {self._shape.context:,}, {cycles:,} simulated cycles a step>"


class _Continuation:
    """The new tokens of one prompt, and the part of their text that the listener has been given."""

    def __init__(self, prompts: Prompts, number: int, listener: Listener | None) -> None:
        self.prompts, self.number, self.listener = prompts, number, listener
        self.tokens: list[int] = []
        self.stopped = ""
        self._told = ""

    def add(self, token: int, end_tokens: Sequence[int], most: int) -> None:
        if self.stopped:
            return
        self.tokens.append(token)
        if token in end_tokens:
            self.stopped = END_TOKEN
        elif len(self.tokens) == most:
            self.stopped = LENGTH
        if self.listener and self.prompts.tokenizer:
            # A character's bytes may be spread over several tokens, so an unfinished one waits.
            self._tell(self.prompts.decode(self.tokens).rstrip("\N{REPLACEMENT CHARACTER}"))

    def finish(self) -> str:
        """The whole text."""
        text = self.prompts.decode(self.tokens)
        self._tell(text)
        return text

    def _tell(self, text: str) -> None:
        if self.listener and len(text) > len(self._told):
            self.listener(self.number, text[len(self._told) :])
            self._told = text
