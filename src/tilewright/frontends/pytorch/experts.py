"""Tracing the experts of `transformers` in the two forms that `graph/experts.py` describes.

Its own forms route by data: they sort tokens into groups of any size, or loop over the experts that were
chosen. While a model is exported, the functions here take their place. They keep the model's own router,
activation and norms.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from tilewright.bounds import MOST_ELEMENTS

CAPACITIES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)

ROWS_PER_BLOCK = 135
"""Looking up a block's weights, moving them and loading them takes about as long as this many rows do."""


@torch.library.custom_op(
    "tilewright::experts",
    mutates_args=(),
    # PyTorch 2.6 cannot infer a schema from `list[Tensor]`.
    schema="(Tensor[] forms, SymInt experts, SymInt tokens, SymInt capacity, SymInt blocks) -> Tensor",
)
def either_form(forms: list[Tensor], experts: int, tokens: int, capacity: int, blocks: int) -> Tensor:
    """Stands for `graph.experts.Experts`."""
    return forms[0].clone()


@either_form.register_fake
def _(forms: list[Tensor], *sizes: int) -> Tensor:
    return torch.empty_like(forms[0])


@contextmanager
def experts_without_routing(model: torch.nn.Module) -> Iterator[None]:
    """Replace the experts of `transformers`. A model that has any has already imported their module."""
    with ExitStack() as stack:
        if shared := sys.modules.get("transformers.integrations.moe"):
            stack.enter_context(patch.object(shared.ALL_EXPERTS_FUNCTIONS, "get_interface", lambda *_: _mix))
        for part in model.modules():
            name = type(part).__name__
            if name in _OWN_FORMS:
                stack.enter_context(patch.object(part, "forward", partial(_OWN_FORMS[name], part)))
            elif name == "SwitchTransformersTop1Router":
                # It converts its classifier in every call, which export cannot follow. Once is enough.
                router: Any = part
                classifier = router.classifier.to(router.dtype)
                stack.enter_context(patch.object(classifier, "to", lambda *_, same=classifier: same))
        yield


def _mix(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    """Tokens [t, h], each with k experts and their weights [t, k]."""
    stack = _Stack(module)
    forms = [stack.run_all(hidden_states, top_k_index, top_k_weights)]
    capacity = min(
        CAPACITIES, key=lambda c: _blocks(top_k_index.numel(), stack.count, c) * (c + ROWS_PER_BLOCK)
    )
    blocks = _blocks(top_k_index.numel(), stack.count, capacity)
    if max(stack.count, blocks) * stack.up.numel() // stack.count <= MOST_ELEMENTS:
        forms.append(stack.run_chosen(hidden_states, top_k_index, top_k_weights, capacity))
    forms = [x.to(hidden_states.dtype) for x in forms]
    result: Tensor = either_form(forms, stack.count, len(hidden_states), capacity, blocks)
    return result


def _blocks(choices: int, experts: int, capacity: int) -> int:
    """The most blocks that any routing needs: each expert that is chosen may leave its last nearly empty."""
    return (choices + min(experts, choices) * (capacity - 1)) // capacity


class _Stack:
    """The experts of one layer, whose weights are stacked."""

    def __init__(self, module: Any) -> None:
        name = "gate_up_proj" if module.has_gate else "up_proj"
        self.module = module
        self.activation = module._apply_gate if module.has_gate else module.act_fn
        self.has_norm = getattr(module, "has_post_expert_norm", False)
        self.up_bias = getattr(module, f"{name}_bias") if module.has_bias else None
        self.down_bias = module.down_proj_bias if module.has_bias else None
        # Both are [expert, input, output].
        self.up, self.down = (
            x if module.is_transposed else x.mT for x in (getattr(module, name), module.down_proj)
        )
        self.count = len(self.up)

    def run_all(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        """As one wide layer, in which an expert that a token has not chosen has a weight of 0."""
        shares = _shares(chosen, weights, self.count)
        bias = None if self.up_bias is None else self.up_bias.flatten()
        inner = torch.nn.functional.linear(x, self.up.mT.flatten(0, 1), bias)
        inner = self.activation(inner.view(len(x) * self.count, -1)).view(len(x), self.count, -1)
        if self.has_norm:
            numbers = torch.arange(self.count, device=x.device)
            results = self._down(inner.transpose(0, 1), self.down, self.down_bias, numbers)
            return (results * shares.T[:, :, None]).sum(0)
        shares = shares.to(x.dtype)
        result: Tensor = (inner * shares[:, :, None]).flatten(1) @ self.down.flatten(0, 1)
        return result if self.down_bias is None else result + shares @ self.down_bias

    def run_chosen(self, x: Tensor, chosen: Tensor, weights: Tensor, capacity: int) -> Tensor:
        """In blocks of `capacity` rows, each of which looks up the weights of one expert."""
        tokens, k = chosen.shape
        if capacity == 1:
            results = self._run_blocks(
                x[:, None].expand(-1, k, -1).reshape(tokens * k, 1, -1), chosen.flatten()
            )
        else:
            experts, rows = _arrange(chosen.flatten(), self.count, capacity)
            owners = torch.arange(tokens * k, device=x.device) // k
            # A spare row has token 0.
            sources = rows.new_zeros(len(experts) * capacity).index_add(0, rows, owners)
            results = self._run_blocks(_rows_of(x, sources).view(len(experts), capacity, -1), experts)
            results = _rows_of(results.flatten(0, 1), rows)
        return (results.view(tokens, k, -1) * weights[:, :, None]).sum(1)

    def _run_blocks(self, x: Tensor, experts: Tensor) -> Tensor:
        """Rows [block, row, h] through each block's expert."""
        inner = x @ _rows_of(self.up.mT, experts).mT
        if self.up_bias is not None:
            inner = inner + _rows_of(self.up_bias, experts)[:, None]
        inner = self.activation(inner.flatten(0, 1)).view(*x.shape[:2], -1)
        bias = None if self.down_bias is None else _rows_of(self.down_bias, experts)
        return self._down(inner, _rows_of(self.down.mT, experts).mT, bias, experts)

    def _down(self, inner: Tensor, matrices: Tensor, bias: Tensor | None, experts: Tensor) -> Tensor:
        results = inner @ matrices if bias is None else inner @ matrices + bias[:, None]
        if not self.has_norm:
            return results
        by_row = experts[:, None].expand(results.shape[:2]).flatten()
        normed: Tensor = self.module._apply_post_expert_norm(results.flatten(0, 1), by_row)
        return normed.view(results.shape)


def _shares(chosen: Tensor, weights: Tensor, count: int) -> Tensor:
    """Each token's weight [t, expert] for every expert, which is 0 for those that it has not chosen."""
    numbers = torch.arange(count, device=chosen.device)
    return torch.where(chosen[:, None] == numbers[:, None], weights[:, None], 0).sum(-1)


def _rows_of(table: Tensor, positions: Tensor) -> Tensor:
    """`table[positions]`, without the steps that negative positions would need."""
    return torch.nn.functional.embedding(positions, table.flatten(1)).view(len(positions), *table.shape[1:])


def _arrange(chosen: Tensor, count: int, capacity: int) -> tuple[Tensor, Tensor]:
    """The expert of each block, and the row that each choice has among those of all the blocks.

    With a capacity of 2, the choices 2 0 2 2 fill the blocks [0 -] [2 2] [2 -], and have the rows 2 0 3 4.
    """
    is_chosen = chosen[:, None] == torch.arange(count, device=chosen.device)
    so_far = is_chosen.cumsum(0)
    blocks = torch.div(so_far[-1] + capacity - 1, capacity, rounding_mode="trunc")
    ends = blocks.cumsum(0)
    rows = torch.where(is_chosen, (ends - blocks) * capacity + so_far - 1, 0).sum(1)
    numbers = torch.arange(_blocks(len(chosen), count, capacity), device=chosen.device)
    return (ends[:-1] <= numbers[:, None]).sum(1), rows


def _switch(module: Any, hidden_states: Tensor, selected_experts: Tensor, routing_weights: Tensor) -> Tensor:
    """It has a module for each expert. Its router gives ones and zeros, as [token, 1, expert]."""
    total = torch.zeros_like(hidden_states)
    for number, expert in enumerate(module.values()):
        share = selected_experts[:, :, number] * routing_weights
        total = total + (expert(hidden_states) * share).to(total.dtype)
    result: Tensor = either_form([total], len(module), len(hidden_states), 0, 0)
    return result


def _dbrx(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    """Its experts' weights are already laid out as those of one wide layer."""
    x, mlp, count = hidden_states.reshape(-1, module.hidden_size), module.mlp, module.num_experts
    inner = (mlp.activation_fn(x @ mlp.w1.T) * (x @ mlp.v1.T)).view(len(x), count, -1)
    weighted = inner * _shares(top_k_index, top_k_weights, count)[:, :, None].to(x.dtype)
    result: Tensor = either_form([weighted.flatten(1) @ mlp.w2], count, len(x), 0, 0)
    return result.view(len(hidden_states), -1, module.hidden_size)


_OWN_FORMS: dict[str, Callable[..., Tensor]] = {"SwitchTransformersExperts": _switch, "DbrxExperts": _dbrx}
"""By class, for the experts that do not go through the interface that most of `transformers`' share."""
