"""The work of the `generate` command, and its summary."""

import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright.api import is_saved
from tilewright.cli.job import options_of, sizes
from tilewright.cli.options import Request
from tilewright.cli.summary import (
    Figures,
    chips_row,
    duration,
    memory_row,
    print_rows,
    stream_rows,
    weights_rows,
)
from tilewright.cli.terminal import plain
from tilewright.errors import InputError
from tilewright.frontends.folders import is_only_configured
from tilewright.generation.compiling import generator_of, with_fp8_cache
from tilewright.generation.generator import Generator, Sampling
from tilewright.generation.summary import summarise

_NO_PROMPT = "there is no prompt: give --text, or --audio for a speech model"


class Work:
    """One run of the command. What can be refused quickly is refused before compiling."""

    def __init__(self, request: Request, sampling: Sampling, output: Path | None, fp8_cache: bool) -> None:
        if request.images or request.calibrate or request.entry or request.chip is not None:
            raise InputError("`generate` takes no --image, --calibrate, --entry or --chip")
        if request.text_pairs:
            raise InputError("`generate` takes no --text-pair: put the whole prompt in --text")
        if request.texts and request.sounds:
            raise InputError("give either --text or --audio, not both")
        self.prompts = request.texts or request.sounds or []
        if not (self.prompts or output or request.no_weights or _may_lack_weights(request.model)):
            raise InputError(_NO_PROMPT)
        if "" in self.prompts:
            raise InputError("a prompt is empty, so there is nothing to continue")
        sampling.check()
        self.sampling = sampling

        start = time.perf_counter()
        options = with_fp8_cache(options_of(request)) if fp8_cache else options_of(request)
        self.generator: Generator = generator_of(
            request.model, sizes(request), options, prompts=len(self.prompts)
        )
        self.seconds = {"compile_seconds": time.perf_counter() - start}
        if request.save_plan:
            self.generator.program.save_plan(request.save_plan)
        if output:
            self.generator.save(output)
        if not self.generator.program._tables.has_weights:
            if self.prompts and is_saved(request.model):
                self.generator.program._tables.require_weights()
            if self.prompts:
                warnings.warn("without weights there is no text to continue, only figures", stacklevel=2)
            self.prompts = []
        elif not (self.prompts or output):
            raise InputError(_NO_PROMPT)
        if self.prompts and request.texts and self.generator._prompts.are_sounds:
            raise InputError(f"{request.model} is a speech model: give --audio, not --text")

    def generate(self, most: int, chat: bool, show_text: bool) -> dict[str, Any]:
        """The figures. With `show_text`, the first text is printed as it is made, and then the others."""
        generator = self.generator
        if not self.prompts:
            return dict(generator.report(), **self.seconds)

        def stream(prompt: int, text: str) -> None:
            if prompt == 0:
                print(plain(text.expandtabs(4)), end="", flush=True)

        start = time.perf_counter()
        made = generator.generate(
            self.prompts, most, *self.sampling, chat=chat, on_text=stream if show_text else None
        )
        self.seconds["simulate_seconds"] = time.perf_counter() - start
        if show_text:
            print("", *(plain(text.expandtabs(4)) for text in (made.text or [])[1:]), sep="\n\n", end="\n\n")
            sys.stdout.flush()
        figures = summarise(
            generator.program, generator._shape, made.first_token_cycles, made.cycles_per_token
        )
        comparable = generator._reference is not None and not self.sampling.entries
        reference = generator.reference_tokens(self.prompts, most, chat=chat) if comparable else None
        outcome = {
            "tokens": made.tokens,
            "text": made.text,
            "stopped": made.stopped,
            "reference_tokens": reference,
        }
        return figures | outcome | self.seconds


def _may_lack_weights(model: str) -> bool:
    return is_saved(model) or (model.startswith("hf:") and is_only_configured(model.removeprefix("hf:")))


def print_generation(figures: Figures) -> None:
    print_rows(figures, _rows(figures))


def _rows(f: Figures) -> Iterator[list[str]]:
    yield [
        "First token",
        f"{duration(f['first_token_milliseconds'])}, {f['first_token_cycles']:,} simulated cycles",
    ]
    over = f" over a batch of {f['batch']}" if f["batch"] > 1 else ""
    yield [
        "Tokens a second",
        f"{f['tokens_per_second']:,.0f}{over}, at {f['cycles_per_token']:,} simulated cycles a step",
    ]
    if f["chips"] > 1:
        yield ["Links", f"{f['link_cycles']:,} of a step's cycles, extrapolated"]
        yield chips_row(f)
    unit, size = ("MiB", 2**20) if f["cache_bytes"] >= 2**20 else ("KiB", 2**10)
    yield [
        "Cache",
        f"{f['cache_bytes'] / size:,.1f} {unit} for a context of {f['context']:,}",
        f"the longest context that would fit is estimated at {f['longest_context']:,}",
    ]
    yield from stream_rows(f)
    yield memory_row(f)
    yield from weights_rows(f)
    if f.get("reference_tokens"):
        pairs = zip(f["tokens"], f["reference_tokens"], strict=True)
        yield ["Agreement", *(_agreement(ours, theirs) for ours, theirs in pairs)]


def _agreement(ours: list[int], theirs: list[int]) -> str:
    if ours == theirs:
        return f"all {len(ours):,} tokens are those that transformers generates"
    same = next(
        (i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), min(len(ours), len(theirs))
    )
    return f"the first {same:,} of {len(ours):,} tokens are those that transformers generates"
