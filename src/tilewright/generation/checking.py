"""A check that a model gives the same logits in a generator's step as in its own `generate`.

A step has a cache of fixed size, and prompts that are padded on the left. A model that ignores the positions
or the mask, or that takes the cache's size for the text's length, would give wrong tokens with no error. So
before anything is compiled, PyTorch runs the step at the start and at the end of the context. Each result is
compared with an ordinary call on one unpadded prompt, with the model's own growing cache.

The text before the end of the context is never computed. Both caches are filled with the keys and values of
a few tokens, stretched to that length, so a long context costs little more to check than a short one.
"""

from typing import Any

import torch
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.exporting import TRACING, first_line, inferring
from tilewright.generation.rotary import fixed_frequencies
from tilewright.generation.tracing import (
    Encode,
    Source,
    Step,
    call_with_cache,
    is_decoder_miscounted,
    parameters_of,
    tensors_of,
)

SAMPLE = (5, 3, 7, 4, 6)
"""The tokens that are tried. They are small, so that every vocabulary has them."""

TOLERANCE, ROUNDINGS = 1e-3, 16
"""Logits may differ by this share of their spread, or by this many roundings of a narrower type than F32."""

UNCHECKED = (
    "Without weights, it could not be checked that the model gives the same logits with a fixed cache as "
    "with its own. A model that does not is refused when it is compiled with its weights."
)


def check_step(step: Step, context: int, chunk: int, has_padding: bool, source: Source | None) -> None:
    """Refuse a model for which the step is wrong."""
    name = type(step.model).__name__
    count = min(chunk, len(SAMPLE))
    places = dict.fromkeys([(0, count), (context - 1, 1)])
    with TRACING, torch.no_grad(), inferring(step.model):
        try:
            trial = _Trial(step, context, source)
            if not all(trial.agrees(start, count, has_padding) for start, count in places):
                is_right_alone = has_padding and all(trial.agrees(*place, False) for place in places)
                raise UnsupportedError(_refusal(name, context, is_right_alone))
        except UnsupportedError:
            raise
        except Exception as error:
            raise UnsupportedError(
                f"{name} cannot run with a fixed cache of {context:,} tokens: {first_line(error)}"
            ) from error


def _refusal(name: str, context: int, is_right_alone: bool) -> str:
    if is_right_alone:
        return (
            f"{name} gives other logits when its prompt is padded, so it cannot generate in a batch. "
            "Compile it with a batch of 1"
        )
    return (
        f"{name} gives other logits with a fixed cache of {context:,} tokens than with its own cache, so its "
        "tokens would be wrong. If its attention has a window, a context within that window may work"
    )


class _Trial:
    """Calls one model in both ways."""

    def __init__(self, step: Step, context: int, source: Source | None) -> None:
        self.step, self.model = step, step.model
        self.tokens = torch.tensor([SAMPLE[:context]])
        self.cross: list[torch.Tensor] = []
        self.optional: dict[str, torch.Tensor] = {}
        self.encoded: Any = None
        if source:
            self._encode(source)
        cache = DynamicCache()
        self._ordinary_logits(self.tokens, cache, 0)
        stretched = torch.arange(context) * self.tokens.shape[1] // context
        self.past = [x[:, :, stretched] for x in tensors_of(cache)]

    def _encode(self, source: Source) -> None:
        """The step's encoder is given a padded text, and the ordinary one the same text without padding."""
        padded = unpadded = {key: tensor[:1] for key, tensor in source.items()}
        if "input_ids" in source:
            room = source["input_ids"].shape[1]
            text = self.tokens[:, :room]
            unpadded = {"input_ids": text, "attention_mask": torch.ones_like(text)}
            padded = {k: torch.nn.functional.pad(x, (0, room - text.shape[1])) for k, x in unpadded.items()}
            self.optional["source_mask"] = padded["attention_mask"]
        self.cross = Encode(self.model)(padded)
        self.encoded = self.model.get_encoder()(**unpadded, return_dict=True)

    def agrees(self, start: int, count: int, has_padding: bool) -> bool:
        """Whether both calls give the same logits after `count` tokens from position `start`."""
        tokens = self.tokens[:, :count]
        padding = (start + count) // 3 if has_padding else 0
        optional = dict(self.optional)
        if count > 1:
            optional["last"] = torch.tensor([count - 1])
        if has_padding:
            optional["padding"] = torch.tensor([padding])
        encoded = None if self.step.encoded is None else self.step.encoded[:1]
        with fixed_frequencies(self.model):
            ours = Step(self.model, encoded)(tokens, torch.tensor(start), self.past, self.cross, optional)[0]

        length = max(start - padding, 0)
        cache = DynamicCache(config=None if is_decoder_miscounted(self.model) else self.model.config)
        if length:
            for layer, (keys, values) in enumerate(zip(self.past[::2], self.past[1::2], strict=True)):
                cache.update(keys[:, :, padding:start], values[:, :, padding:start], layer)
        theirs = self._ordinary_logits(tokens[:, max(padding - start, 0) :], cache, length)
        return _are_close(ours, theirs, self.model.dtype)

    def _ordinary_logits(self, tokens: torch.Tensor, cache: Any, length: int) -> torch.Tensor:
        """The logits after some tokens that follow the `length` in a growing cache."""
        end = length + tokens.shape[1]
        if self.encoded is None:
            arguments = {"input_ids": tokens, "attention_mask": torch.ones(1, end, dtype=torch.int64)}
            if "position_ids" in parameters_of(self.model):
                arguments["position_ids"] = torch.arange(length, end)[None]
        else:
            arguments = {"decoder_input_ids": tokens, "encoder_outputs": self.encoded}
            cache = EncoderDecoderCache(cache, DynamicCache())
        logits: torch.Tensor = call_with_cache(self.model, cache, **arguments).logits
        return logits[:, -1]


def _are_close(ours: torch.Tensor, theirs: torch.Tensor, dtype: torch.dtype) -> bool:
    """A token that the model rules out, with an infinite or the lowest logit, is not compared."""
    possible = theirs > torch.finfo(theirs.dtype).min
    ours, theirs = ours[possible].double(), theirs[possible].double()
    rounding, spread = torch.finfo(dtype).eps, (theirs - theirs.mean()).norm()
    last_rounding = rounding * theirs.norm()  # which counts if all the logits are far from zero
    return bool((ours - theirs).norm() <= max(TOLERANCE, ROUNDINGS * rounding) * spread + last_rounding)
