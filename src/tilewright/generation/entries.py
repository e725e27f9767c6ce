"""The entry points that run the model, and the state that they share.

    encode     the encoder, and the keys and values of cross-attention, which are computed once
    prefill    a chunk of the prompts
    decode     one token for each prompt. It has no inputs: the token before it is already on the chip

Prompts are padded on the left to one length, as `transformers` pads them, so a batch has one position in its
cache. A chunk may run on past the prompts' end. Nothing attends to what it writes there before `decode` has
overwritten it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilewright.frontends import Model
from tilewright.frontends.pytorch import import_module
from tilewright.frontends.pytorch.exporting import TRACING
from tilewright.frontends.pytorch.meta import lacks_weights
from tilewright.frontends.pytorch.tensors import as_numpy
from tilewright.generation.checking import UNCHECKED, check_step
from tilewright.generation.rotary import fixed_frequencies
from tilewright.generation.sampling import Sampler
from tilewright.generation.settings import Rules, rules_of
from tilewright.generation.tracing import Encode, Source, Tensors, prepare_step
from tilewright.graph import Graph, Value
from tilewright.graph.builder import inline


class EntryPoints:
    """Builds a model's entry points as Graphs."""

    def __init__(self, model: Any, batch: int, context: int, chunk: int, source: Source | None) -> None:
        self.model, self.batch, self.chunk, self.source = model, batch, chunk, source
        self.step, self.caches = prepare_step(model, batch, context, source)
        self.has_padding = batch > 1 and source is None
        self.has_source_mask = source is not None and "attention_mask" in source
        self.notices: dict[str, None] = {}  # what the front end has to say, without repeats
        if lacks_weights(model):
            self.notices[UNCHECKED] = None
        else:
            check_step(self.step, context, chunk, self.has_padding, source)
        self._decoding = self._import_step(1)
        self.vocabulary = self._decoding.graph.outputs[0].shape[-1]
        self.rules: Rules = rules_of(model.generation_config, self.vocabulary, source is not None)

    def encode(self) -> Graph:
        assert self.source
        g, encoder = Graph(), import_module(Encode(self.model), (dict(self.source),))
        self.notices.update(dict.fromkeys(encoder.notices))
        ports = zip(self.source, encoder.graph.inputs, strict=True)
        inputs = {name: g.input(name, port.shape, str(port.dtype)) for name, port in ports}
        results = inline(g, encoder.graph, list(inputs.values()))
        for state, value in zip(_cache_state(g, "cross", self.caches.cross), results, strict=True):
            g.update_state(state, value)
        if self.has_source_mask:
            g.update_state(self._source_mask(g), inputs["attention_mask"])
        return g

    def prefill(self) -> Graph:
        """Takes a chunk of tokens for the positions from `start`, and chooses the token after the `last`."""
        chunk = self.chunk
        sampler = Sampler(self.batch, self.vocabulary)
        g = sampler.graph
        tokens, start = g.input("tokens", (self.batch, chunk), "i32"), g.input("start", (), "i32")
        last = g.input("last", (1,), "i32")
        optional = [last] if chunk > 1 else []
        if self.has_padding:
            optional.append(g.input("padding", (self.batch,), "i32"))
            g.update_state(self._padding(g), optional[-1])
        logits = self._run_step(
            g, self._import_step(chunk) if chunk > 1 else self._decoding, tokens, start, optional
        )
        g.update_state(self._position(g), g.map("add", start, g.map("add", g.reshape(last, ()), 1)))
        self._choose(sampler, sampler.state("token"), logits, is_first=True)
        return g

    def decode(self) -> Graph:
        sampler = Sampler(self.batch, self.vocabulary)
        g = sampler.graph
        token, position = sampler.state("token"), self._position(g)
        optional = [self._padding(g)] if self.has_padding else []
        logits = self._run_step(g, self._decoding, g.reshape(token, (self.batch, 1)), position, optional)
        g.update_state(position, g.map("add", position, 1))
        self._choose(sampler, token, logits, is_first=False)
        return g

    def _import_step(self, count: int) -> Model:
        """The step for `count` tokens. Its optional inputs are in the order that `_run_step` gives."""
        optional = {"last": torch.zeros(1, dtype=torch.int64)} if count > 1 else {}
        if self.has_padding:
            optional["padding"] = torch.zeros(self.batch, dtype=torch.int64)
        if self.source and self.has_source_mask:
            optional["source_mask"] = self.source["attention_mask"]
        tokens = torch.zeros(self.batch, count, dtype=torch.int64)
        with TRACING, fixed_frequencies(self.model):
            imported = import_module(self.step, (tokens, torch.tensor(0), *self.caches, optional))
        self.notices.update(dict.fromkeys(imported.notices))
        return imported

    def _run_step(
        self, g: Graph, step: Model, tokens: Value, start: Value, optional: Sequence[Value]
    ) -> Value:
        """Add the step to a graph, with the caches as its state, and return the logits."""
        own, cross = _cache_state(g, "cache", self.caches.own), _cache_state(g, "cross", self.caches.cross)
        masks = [self._source_mask(g)] if self.has_source_mask else []
        logits, *updated = inline(g, step.graph, [tokens, start, *own, *cross, *optional, *masks])
        for state, value in zip(own, updated, strict=True):
            g.update_state(state, value)
        return logits

    def _choose(self, sampler: Sampler, token: Value, logits: Value, is_first: bool) -> None:
        """Choose the likeliest token that the checkpoint's rules allow, and leave the logits for sampling."""
        g = sampler.graph
        with g.named("choose"):
            if not self.rules.allow_all:
                steps = g.state("step", np.int32(0))
                step = g.constant(np.int32(0)) if is_first else steps
                g.update_state(steps, g.map("min", g.map("add", step, 1), len(self.rules.rows) - 1))
                row = g.gather(g.constant(self.rules.rows, "rules"), step)
                logits = g.map(
                    "select", g.gather(g.constant(self.rules.allowed, "allowed"), row), logits, -np.inf
                )
            chosen = g.reduce("argmax", logits)
            g.update_state(sampler.state("logits"), g.cast(logits, "f32"))
        g.update_state(token, chosen)
        g.output(chosen, "token")

    def _position(self, g: Graph) -> Value:
        """Where the next token goes in the cache."""
        return g.state("position", np.int32(0))

    def _padding(self, g: Graph) -> Value:
        return g.state("padding", np.zeros(self.batch, np.int32))

    def _source_mask(self, g: Graph) -> Value:
        assert self.source
        return g.state("source_mask", np.ones(self.source["attention_mask"].shape, np.int32))


def _cache_state(g: Graph, kind: str, tensors: Tensors) -> list[Value]:
    names = [f"{kind}.{i // 2}.{('keys', 'values')[i % 2]}" for i in range(len(tensors))]
    return [g.state(name, as_numpy(tensor)) for name, tensor in zip(names, tensors, strict=True)]
