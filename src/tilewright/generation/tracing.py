"""One step of a `transformers` model as a pure function of tensors, which the PyTorch front end can import.

The model is called as its own `generate` calls it, with `transformers`' static cache layers. Nothing here
knows any architecture: the cache's shapes are read from a trial run.

Every layer's cache has the whole context, also where attention has a sliding window. The model's own mask
then hides what has left the window, so no entry ever has to move.
"""

import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache, StaticLayer
from transformers.modeling_outputs import BaseModelOutput

from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.pytorch.experts import experts_without_routing
from tilewright.frontends.pytorch.exporting import TRACING, first_line, inferring
from tilewright.frontends.pytorch.meta import lacks_values, lacks_weights, stand_in
from tilewright.generation.rotary import rescaling_length

Tensors = Sequence[torch.Tensor]
Source = Mapping[str, torch.Tensor]
"""What an encoder takes."""


class Caches(NamedTuple):
    """Zeros in the shape of each layer's keys and values in turn: [batch, heads, positions, width]."""

    own: Tensors
    cross: Tensors  # empty unless the model has an encoder


def parameters_of(model: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(model.forward).parameters


def call_with_cache(model: Any, cache: Any, **arguments: Any) -> Any:
    """Releases of `transformers` differ in what they call the cache."""
    keyword = "cache" if "cache" in parameters_of(model) else "past_key_values"
    return model(**arguments, **{keyword: cache}, use_cache=True, return_dict=True)


def is_decoder_miscounted(model: Any) -> bool:
    """Whether `transformers` makes too few layers of cache, as it does if a T5's encoder is the shallower."""
    config = model.config
    return bool(getattr(config, "num_decoder_layers", 0) > getattr(config, "num_layers", math.inf))


def tensors_of(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _static_cache(tensors: Tensors, length: torch.Tensor | int) -> Any:
    """A cache that holds these keys and values, of which the first `length` positions are filled."""
    layers = []
    for keys, values in zip(tensors[::2], tensors[1::2], strict=True):
        layer = StaticLayer(max_cache_len=keys.shape[2])
        layer.keys, layer.values = keys.clone(), values.clone()
        layer.cumulative_length = length.clone() if isinstance(length, torch.Tensor) else length
        layer.batch_size, layer.num_heads = keys.shape[:2]
        layer.device, layer.dtype, layer.is_initialized = keys.device, keys.dtype, True
        layers.append(layer)
    return Cache(layers=layers)


class Encode(torch.nn.Module):
    """Runs the encoder, and gives the keys and values of each layer's cross-attention."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Source) -> list[torch.Tensor]:
        return tensors_of(self.first_step(source).cross_attention_cache)

    def first_step(self, source: Source) -> Any:
        """The cache after one token. The compiler drops the part of the decoder that no result needs."""
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        token = torch.zeros(len(next(iter(source.values()))), 1, dtype=torch.int64)
        # As `generate` calls it, with no cache.
        encoded = self.model.get_encoder()(**source, return_dict=True)
        call_with_cache(self.model, cache, **source, encoder_outputs=encoded, decoder_input_ids=token)
        return cache


class Step(torch.nn.Module):
    """Runs the decoder on some tokens. Gives the logits after one of them, and then the updated caches."""

    def __init__(self, model: Any, encoded: torch.Tensor | None) -> None:
        """`encoded` has the shape of the encoder's result. The cache stands in for its values."""
        super().__init__()
        self.model = model
        self.encoded = encoded

    def forward(
        self,
        tokens: torch.Tensor,
        start: torch.Tensor,
        own: Tensors,
        cross: Tensors,
        optional: Mapping[str, torch.Tensor],
    ) -> list[torch.Tensor]:
        """The tokens go into the cache from position `start`. `optional` may have:

        - `last`: which token the logits are wanted after, if there are several;
        - `padding`: how many positions at the start of each prompt are padding;
        - `source_mask`: which of the encoder's positions are not.
        """
        batch, count = tokens.shape
        takes, cache = parameters_of(self.model), _static_cache(own, start)
        padding = optional.get("padding", torch.zeros(batch, dtype=torch.int64))[:, None]
        mask = torch.arange(own[0].shape[2]) >= padding
        arguments: dict[str, Any]
        if self.encoded is None:
            arguments = {"input_ids": tokens, "attention_mask": mask}
            if "position_ids" in takes:
                positions = (start + torch.arange(count)).expand(batch, count)
                arguments["position_ids"] = (
                    (positions - padding).clamp(min=0) if "padding" in optional else positions
                )
            whole = cache
        else:
            arguments = {"decoder_input_ids": tokens, "attention_mask": optional.get("source_mask")}
            arguments["encoder_outputs"] = BaseModelOutput(last_hidden_state=self.encoded)
            arguments["encoder_outputs"].router_logits = None  # which a model with experts reads
            if "decoder_attention_mask" in takes:
                arguments["decoder_attention_mask"] = mask
            whole = EncoderDecoderCache(cache, _static_cache(cross, cross[0].shape[2]))
        if "last" in optional and "logits_to_keep" in takes:
            arguments["logits_to_keep"] = optional["last"]
        logits = call_with_cache(self.model, whole, **arguments).logits
        if logits.shape[1] > 1:
            logits = logits.index_select(1, optional["last"])
        return [logits[:, 0], *tensors_of(cache)]


def prepare_step(model: Any, batch: int, context: int, source: Source | None) -> tuple[Step, Caches]:
    """Find the model's caches by running it, and check that it can reach the end of the context."""
    name = type(model).__name__
    token = torch.zeros(1, 1, dtype=torch.int64)
    # Without values, tokens cannot be routed to their experts.
    routing = experts_without_routing(model) if lacks_weights(model) else nullcontext()
    with TRACING, torch.no_grad(), inferring(model), routing:
        _require_attention_only(model)
        try:
            if source is None:
                call_with_cache(model, cache := DynamicCache(), input_ids=token)
                encoded, own, cross = None, tensors_of(cache), []
            else:
                first = {key: tensor[:1] for key, tensor in source.items()}
                cache = Encode(model).first_step(first)
                own, cross = tensors_of(cache.self_attention_cache), tensors_of(cache.cross_attention_cache)
                hidden = model.get_encoder()(**first)[0]
                encoded = torch.zeros((), dtype=hidden.dtype).expand(batch, *hidden.shape[1:])
        except Exception as error:
            raise UnsupportedError(f"{name} cannot run with a cache: {first_line(error)}") from error
        if not own or any(x is None or x.ndim != 4 or x.shape[2] != 1 for x in own):
            raise UnsupportedError(f"{name} does not keep a key and a value for each token in its cache")
        caches = Caches(
            [_zeros(x, batch, x.shape[1], context, x.shape[3]) for x in own],
            [_zeros(x, batch, *x.shape[1:]) for x in cross],
        )
        step = Step(model, encoded)
        _require_positions(step, caches, batch, context)
    return step, caches


def _zeros(like: torch.Tensor, *shape: int) -> torch.Tensor:
    """The cache of a model without weights has no values either, and takes no memory."""
    zeros: torch.Tensor = stand_in(
        torch.zeros(shape, dtype=like.dtype, device="meta" if lacks_values(like) else None)
    )
    return zeros


def _require_attention_only(model: Any) -> None:
    """Recurrent layers keep other things than keys and values."""
    layers = DynamicCache(config=model.config).layers
    others = {
        type(x).__name__ for x in layers if type(x) is not DynamicLayer and not getattr(x, "is_sliding", 0)
    }
    if others or not parameters_of(model).keys() & {"cache", "past_key_values"}:
        kinds = f": it has {', '.join(sorted(others))}" if others else ""
        raise UnsupportedError(f"{type(model).__name__} has a cache that is not only keys and values{kinds}")


def _require_positions(step: Step, caches: Caches, batch: int, context: int) -> None:
    """Rotary and relative positions have no end, but a learned table does."""
    limit = position_limit(step.model)
    if limit is None or context <= limit:
        return
    if (length := rescaling_length(step.model)) and context > length:
        raise UnsupportedError(
            f"{type(step.model).__name__} changes its rotary frequencies after {length:,} tokens, which a "
            f"generator does not follow. Compile it with a context of at most {length:,}"
        )
    try:
        with _CheckedLookUps():
            step(torch.zeros(batch, 1, dtype=torch.int64), torch.tensor(context - 1), *caches, {})
    except (IndexError, RuntimeError) as error:
        raise InputError(
            f"the context is {context:,} tokens, and the model has only {limit:,} positions"
        ) from error


class _CheckedLookUps(TorchFunctionMode):
    """PyTorch does not check the positions that are looked up in a table without values, so this does."""

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.embedding:
            positions, table = args[:2]
            if not lacks_values(positions) and positions.max() >= len(table):
                raise IndexError("a position is beyond its table")
        return function(*args, **kwargs or {})


def position_limit(model: Any) -> int | None:
    """The longest context that the decoder was made for, if its configuration says."""
    config = model.config
    text = config if config.is_encoder_decoder else config.get_text_config(decoder=True)
    names = ("max_target_positions", "max_position_embeddings", "max_seq_len")
    limits = (rescaling_length(model), *(getattr(text, name, None) for name in names))
    return next((limit for limit in limits if limit and limit > 0), None)
