"""Pictures, texts and sounds as the tensors that a pretrained model takes, by its own preprocessing."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from tilewright.errors import InputError
from tilewright.frontends.model import Sample

Tensors = dict[str, torch.Tensor]

TOKENS = 128
"""The length of a sequence, if neither the user nor a text says."""


class Preprocessor(ABC):
    """Once it has made the examples, everything else that it makes has their shapes."""

    noun: str

    def __init__(self, name: str, module: Any, sequence: int | None) -> None:
        self.name, self.module, self.sequence = name, module, sequence

    @abstractmethod
    def __call__(self, samples: Sequence[Sample]) -> Tensors:
        """A batch with an item for each sample."""

    @abstractmethod
    def first(self, samples: Sequence[Sample]) -> Tensors:
        """Likewise, but it fixes whatever sizes are still open, and makes a blank item if there are none."""

    def examples(self, samples: Sequence[Sample], batch: int | None) -> Tensors:
        batch = batch or len(samples) or 1
        if len(samples) not in (0, 1, batch):
            raise InputError(f"a batch of {batch} takes one {self.noun} or {batch}, not {len(samples)}")
        return {key: x.expand(batch, *x.shape[1:]).contiguous() for key, x in self.first(samples).items()}

    def _accepted(self, tensors: Any) -> Tensors:
        """Those that the model takes, in its floating-point type."""
        takes, dtype = inspect.signature(self.module.forward).parameters, next(self.module.parameters()).dtype
        return {
            key: x.to(dtype) if x.is_floating_point() else x for key, x in tensors.items() if key in takes
        }


class Pictures(Preprocessor):
    noun = "image"

    @cached_property
    def _processor(self) -> Any:
        return AutoImageProcessor.from_pretrained(self.name, backend="pil", trust_remote_code=False)

    def __call__(self, samples: Sequence[Sample]) -> Tensors:
        pictures = [
            Image.fromarray(x) if isinstance(x, np.ndarray) else _open_image(Path(x)) for x in samples
        ]
        return self._accepted(self._processor([x.convert("RGB") for x in pictures], return_tensors="pt"))

    def first(self, samples: Sequence[Sample]) -> Tensors:
        config = getattr(self.module.config, "vision_config", self.module.config)
        try:
            return self(samples or [np.zeros((224, 224, 3), np.uint8)])
        except OSError:  # a folder with nothing but the model
            if samples or not hasattr(config, "image_size"):
                raise
        sizes = np.broadcast_to(config.image_size, 2).tolist()
        return self._accepted({"pixel_values": torch.zeros(1, config.num_channels, *sizes)})


class Texts(Preprocessor):
    """Texts are padded to the sequence's length. Longer ones are refused as examples, and cut as samples."""

    noun = "text"

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise OSError("it has no tokenizer")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokenizer.padding_side = "right"
        return tokenizer

    def __call__(self, samples: Sequence[Sample]) -> Tensors:
        if stray := [x for x in samples if not isinstance(x, str)]:
            raise InputError(f"hf:{self.name} takes text, not {type(stray[0]).__name__}")
        options = {"padding": "max_length", "truncation": True, "max_length": self.sequence}
        return self._accepted(self._tokenizer(list(samples), return_tensors="pt", **options))

    def first(self, samples: Sequence[Sample]) -> Tensors:
        config = getattr(self.module.config, "text_config", self.module.config)
        most = getattr(config, "max_position_embeddings", None) or 2**31
        needed = max((len(self._tokenizer(text, verbose=False)["input_ids"]) for text in samples), default=0)
        # SigLIP pools the last position, so it was trained on, and needs, texts that are padded in full.
        usual = most if config.model_type.startswith("siglip") else needed or min(TOKENS, most)
        self.sequence = self.sequence or usual
        if max(self.sequence, needed) > most:
            raise InputError(f"hf:{self.name} takes at most {most} tokens, not {max(self.sequence, needed)}")
        if needed > self.sequence:
            raise InputError(f"a text has {needed} tokens, and the sequence only {self.sequence}")
        try:
            return self(samples or [""])
        except (OSError, ValueError, TypeError):  # a folder with nothing but the model
            if samples:
                raise
        ones = torch.ones(1, self.sequence, dtype=torch.int64)
        return self._accepted({"input_ids": ones, "attention_mask": ones})


class Sounds(Preprocessor):
    """A sample is one channel at the model's own sampling rate. `sequence` counts its values."""

    noun = "sound"

    @cached_property
    def _extractor(self) -> Any:
        return transformers.AutoFeatureExtractor.from_pretrained(self.name, trust_remote_code=False)

    def __call__(self, samples: Sequence[Sample]) -> Tensors:
        rate = self._extractor.sampling_rate
        if not all(isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind == "f" for x in samples):
            raise InputError(
                f"hf:{self.name} takes sounds as vectors of floating-point numbers, at {rate} Hz"
            )
        lengths = {"padding": "max_length", "max_length": self.sequence, "truncation": True}
        options = lengths if self.sequence else {}
        return self._accepted(
            self._extractor(list(samples), sampling_rate=rate, return_tensors="pt", **options)
        )

    def first(self, samples: Sequence[Sample]) -> Tensors:
        config = self.module.config
        if self.module.main_input_name == "input_values":
            self.sequence = self.sequence or self._extractor.sampling_rate
        try:
            return self([np.zeros(self.sequence or self._extractor.sampling_rate, np.float32)])
        except OSError:  # a folder with nothing but the model
            if not hasattr(config, "max_source_positions"):
                raise
        return self._accepted(
            {"input_features": torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)}
        )


def _open_image(path: Path) -> Image.Image:
    """Upright and in 8-bit RGB, with anything transparent on white."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I;16"):  # Pillow would clip these at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            ).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}"
        ) from error
