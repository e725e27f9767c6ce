"""Rotary positions whose frequencies depend on the length of the text.

With `dynamic` and `longrope` scaling, `transformers` changes the frequencies once the longest text of a batch
passes a certain length. Up to that length they are constant, so a generator's context must stay within it.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch


class _Scaling(NamedTuple):
    module: Any
    layer_type: str | None  # if the module has frequencies for each type of layer
    length: int  # the longest text that has the first frequencies


def _scalings(model: Any) -> Iterator[_Scaling]:
    for module in model.modules():
        kinds = getattr(module, "rope_type", None) or {}
        for layer_type, kind in (kinds if isinstance(kinds, Mapping) else {None: kinds}).items():
            if kind == "longrope":
                parameters = module.config.rope_parameters
                length = parameters.get(layer_type, parameters)["original_max_position_embeddings"]
                yield _Scaling(module, layer_type, length)
            elif "dynamic" in kind:
                yield _Scaling(module, layer_type, module.config.max_position_embeddings)


def rescaling_length(model: Any) -> int | None:
    """The length past which the model changes its frequencies, if it does."""
    return min((scaling.length for scaling in _scalings(model)), default=None)


@contextmanager
def fixed_frequencies(model: Any) -> Iterator[None]:
    """Give the model the frequencies of a short text, and keep it from looking at the text's length."""
    with ExitStack() as patches:
        for module, layer_type, _ in list(_scalings(model)):
            prefix = f"{layer_type}_" if layer_type else ""
            kinds = {**module.rope_type, layer_type: "default"} if layer_type else "default"
            patches.enter_context(patch.object(module, "rope_type", kinds))
            if (first := getattr(module, f"{prefix}original_inv_freq", None)) is not None:
                patches.enter_context(patch.dict(module._buffers, {f"{prefix}inv_freq": first.clone()}))
        yield
