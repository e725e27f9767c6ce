"""A generator's sizes with their defaults, and what it keeps on its chips at those sizes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from tilewright.frontends.pytorch.meta import standing_in
from tilewright.frontends.pytorch.tensors import type_name
from tilewright.generation.checkpoints import example_source
from tilewright.generation.tracing import Source, position_limit, prepare_step
from tilewright.graph.composites import dtype_for
from tilewright.numerics import DType
from tilewright.sizing import Holding, Use

DEFAULT_CONTEXT = 512
CHUNK_TOKENS, CHUNK_RANGE = 256, (16, 128)
"""By default a chunk has this many tokens over the whole batch, and each prompt's part lies in this range."""
WIDEST_FOR_LONG_CHUNKS = 1536
"""A wider model has the shortest chunk. Its weights leave a chip little room for more, and its products are
already near their best speed with 16 tokens."""


class Sizes(NamedTuple):
    batch: int
    context: int
    chunk: int
    source: Source | None  # inputs of the shapes that the encoder takes, if there is one


def sizes_of(module: Any, name: str, given: Mapping[str, int]) -> Sizes:
    batch = given.get("batch", 1)
    context = given.get("context", min(DEFAULT_CONTEXT, position_limit(module) or DEFAULT_CONTEXT))
    source = example_source(module, name, batch, given.get("source", context))
    chunk = 1 if source else min(given.get("chunk", _usual_chunk(module, batch)), context)
    return Sizes(batch, context, chunk, source)


def _usual_chunk(module: Any, batch: int) -> int:
    shortest, longest = CHUNK_RANGE
    if getattr(module.config.get_text_config(decoder=True), "hidden_size", 0) > WIDEST_FOR_LONG_CHUNKS:
        return shortest
    return min(max(CHUNK_TOKENS // batch, shortest), longest)


def holdings_of_generator(module: Any, sizes: Sizes) -> list[Holding]:
    """The weights that one step of a `meta` model uses, and its caches. Importing it takes far longer."""
    with standing_in(module), _Watcher(module) as watcher:
        _, caches = prepare_step(module, sizes.batch, sizes.context, sizes.source)
    state = [_holding("cache.", Use.STATE, x) for x in caches.own]
    state += [_holding("cross.", Use.STATE, x) for x in caches.cross]
    return [*watcher.holdings.values(), *state]


def _holding(name: str, use: Use, tensor: torch.Tensor) -> Holding:
    return Holding(name, use, tensor.numel(), DType[dtype_for(type_name(tensor.dtype)).upper()])


class _Watcher(TorchFunctionMode):
    """Notes each parameter that a model computes with. A tied one is noted for each of its uses."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self._names = {id(parameter): name for name, parameter in module.named_parameters()}
        self.holdings: dict[tuple[str, Use], Holding] = {}

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if not isinstance(result, torch.Tensor | tuple) or isinstance(result, torch.Size):
            return result  # it only asked for a type or a shape
        for x in pytree.tree_leaves((args, kwargs)):
            if name := self._names.get(id(x)):
                use = Use.PRODUCT if x.ndim > 1 else Use.OTHER
                if function is torch.nn.functional.embedding:
                    use = Use.LOOK_UP
                self.holdings[name, use] = _holding(name, use, x)
        return result
