"""What a generator needs from `transformers` on the host: a model, its preprocessing, and its own answer."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.hugging_face import load_pretrained, loading
from tilewright.frontends.preprocessing import Sounds
from tilewright.frontends.pytorch.exporting import inferring
from tilewright.generation.settings import unfollowed_settings
from tilewright.generation.tracing import Source, is_decoder_miscounted


def load(model: Any, no_weights: bool = False) -> tuple[Any, str]:
    """The `transformers` model, and what to call it."""
    if isinstance(model, str) and model.startswith("hf:"):
        with loading(model.removeprefix("hf:")):
            module, name = load_pretrained(model.removeprefix("hf:"), no_weights), model
    elif isinstance(model, transformers.PreTrainedModel):
        module, name = model, f"hf:{model.name_or_path}" if model.name_or_path else type(model).__name__
    else:
        given = repr(model) if isinstance(model, str) else type(model).__name__
        raise InputError(
            f"a generator is made from hf:ID, hf:FOLDER, a transformers model or a .twp file, not {given}"
        )
    if not module.can_generate():
        raise UnsupportedError(
            f"{name} is a {type(module).__name__}, which cannot generate: it needs a decoder with a "
            "language-model head. `run` takes it as it is"
        )
    return module, name


def example_source(module: Any, name: str, batch: int, tokens: int) -> Source | None:
    """Inputs of the shapes that the encoder will be compiled for, if there is one."""
    if not module.config.is_encoder_decoder:
        return None
    if module.main_input_name == "input_ids":
        ones = torch.ones(batch, tokens, dtype=torch.int64)
        return {"input_ids": ones, "attention_mask": ones.clone()}
    if module.main_input_name != "input_features":
        raise UnsupportedError(
            f"{name} takes {module.main_input_name}; a generator's encoder takes text or a spectrogram"
        )
    with loading(name.removeprefix("hf:")):
        features = Sounds(module.name_or_path, module, None).examples((), batch)["input_features"]
    return {"input_features": features.to(module.dtype)}


def start_token(module: Any) -> int:
    """The token with which an encoder's decoder begins."""
    settings = module.generation_config
    for token in (settings.decoder_start_token_id, settings.bos_token_id):
        if isinstance(token, int):
            return token
    raise UnsupportedError(
        f"{type(module).__name__} names no decoder_start_token_id in its generation settings"
    )


def tokenizer_of(name: str) -> Any:
    """The checkpoint's tokenizer, or None if it has none."""
    if not name.startswith("hf:"):
        return None
    try:
        with loading(name.removeprefix("hf:")):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                name.removeprefix("hf:"), trust_remote_code=False
            )
    except InputError:
        return None
    # Without its files, a tokenizer is made with nothing but its special tokens.
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None


def spectrogram(name: str, sound: Any) -> Array:
    """What a speech model's encoder takes, from an audio file or from one channel at its sampling rate."""
    with loading(name.removeprefix("hf:")):
        features: Array = (
            Sounds(name.removeprefix("hf:"), None, None).features([sound])["input_features"][0].numpy()
        )
    return features


def reference_tokens(module: Any, inputs: Mapping[str, Array], most: int, prompt_length: int) -> list[int]:
    """What `transformers` generates greedily from one prompt, with the settings that the chip follows."""
    settings = copy.deepcopy(module.generation_config)
    neutral = unfollowed_settings(settings, module.config.is_encoder_decoder)
    tensors = {key: torch.from_numpy(np.array(array[None])) for key, array in inputs.items()}
    tensors = {key: x.to(module.dtype) if x.is_floating_point() else x.long() for key, x in tensors.items()}
    if is_decoder_miscounted(module):
        neutral = {**neutral, "use_cache": False}
    with loading(module.name_or_path), torch.no_grad(), inferring(module):
        generated = module.generate(
            **tensors, **neutral, do_sample=False, max_new_tokens=most, return_dict_in_generate=True
        )
    tokens: Sequence[int] = generated["sequences"][0].tolist()
    return list(tokens[prompt_length:])
