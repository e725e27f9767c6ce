"""Pictures, texts and sounds as the tensors that a pretrained model takes, by its own preprocessing."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.extras import require_extra
from tilewright.frontends.model import Sample, Text

Tensors = dict[str, torch.Tensor]

TOKENS = 128
"""The length of a sequence, if neither the user nor a text says."""

SIDE = 224
"""The height and width of a picture, if neither the user nor the checkpoint says."""

_OVERSHOOT = 0.25
"""How far past black and white a picture of floats may go, as one does after a filter."""

_MODES = {1: "L", 3: "RGB"}
"""Pillow's name for a picture with each number of channels."""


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

    @property
    def _config(self) -> Any:
        return getattr(self.module.config, "vision_config", self.module.config)

    @property
    def _channels(self) -> int:
        return int(getattr(self._config, "num_channels", 3))

    @cached_property
    def _processor(self) -> Any:
        return AutoImageProcessor.from_pretrained(self.name, backend="pil", trust_remote_code=False)

    def __call__(self, samples: Sequence[Sample]) -> Tensors:
        if self._channels not in _MODES:
            raise InputError(
                f"hf:{self.name} takes {self._channels} channels, which no picture has: give it arrays"
            )
        pictures = [
            _as_picture(x) if isinstance(x, np.ndarray) else _open_image(Path(str(x))) for x in samples
        ]
        pixels = [np.atleast_3d(np.array(x.convert(_MODES[self._channels]))) for x in pictures]
        options = {"do_convert_rgb": False, "input_data_format": "channels_last", "return_tensors": "pt"}
        return self._accepted(self._processor(pixels, **options))

    def first(self, samples: Sequence[Sample]) -> Tensors:
        if samples:
            return self(samples)
        if self._channels in _MODES:
            with suppress(OSError):  # a folder may have nothing but the model
                return self([np.zeros((SIDE, SIDE), np.uint8)])
        sizes = np.broadcast_to(getattr(self._config, "image_size", SIDE), 2).tolist()
        return self._accepted({"pixel_values": torch.zeros(1, self._channels, *sizes)})


class Texts(Preprocessor):
    """Texts are padded to the sequence's length. Longer ones are refused as examples, and cut as samples."""

    noun = "text"
    _chose_padding = False

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = load_tokenizer(self.name)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        # Padding on the right leaves each token's position as it is. XLNet has only relative positions,
        # and its classifier reads the last token, whatever that is.
        tokenizer.padding_side = "left" if self.module.config.model_type == "xlnet" else "right"
        return tokenizer

    def encode(self, samples: Sequence[Sample], **options: Any) -> Any:
        """All that the tokenizer makes of some texts or pairs, with any more of its `options`."""
        if stray := [x for x in samples if not isinstance(x, str | tuple)]:
            raise InputError(f"hf:{self.name} takes text, not {type(stray[0]).__name__}")
        lengths = {"padding": "max_length", "truncation": True, "max_length": self.sequence}
        return self.tokenizer(list(samples), return_tensors="pt", **lengths, **options)

    def __call__(self, samples: Sequence[Sample]) -> Tensors:
        tensors = self.encode(samples)
        if type(self.module).__name__.endswith("ForSequenceClassification") and "attention_mask" in tensors:
            ids, is_text = tensors["input_ids"], tensors["attention_mask"].bool()
            tensors["input_ids"] = ids.where(is_text, self._classifiers_padding(ids, is_text))
        return self._accepted(tensors)

    def _classifiers_padding(self, ids: torch.Tensor, is_text: torch.Tensor) -> int:
        """A decoder's classifier reads the last token that is not its configuration's `pad_token_id`.

        Where it has none, it is given one with which no text ends.
        """
        config = self.module.config.get_text_config()
        endings = {int(row[kept][-1]) for row, kept in zip(ids, is_text, strict=True) if kept.any()}
        if getattr(config, "pad_token_id", None) is None:
            candidates = [self.tokenizer.pad_token_id, *range(len(self.tokenizer))]
            config.pad_token_id = next(token for token in candidates if token not in endings)
            self._chose_padding = True
        if self._chose_padding and config.pad_token_id in endings:
            token = self.tokenizer.decode(config.pad_token_id)
            raise InputError(f"a text ends with {token!r}, which hf:{self.name} would take for padding")
        return int(config.pad_token_id)

    def _most_tokens(self) -> int:
        """RoBERTa and its like count positions from just after their padding's."""
        for name, part in self.module.named_modules():
            if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
                return int(len(part.weight) - part.padding_idx - 1)
        config = getattr(self.module.config, "text_config", self.module.config)
        most: int = getattr(config, "max_position_embeddings", None) or -1
        return most if most > 0 else 2**31

    def first(self, samples: Sequence[Sample]) -> Tensors:
        config = getattr(self.module.config, "text_config", self.module.config)
        most = self._most_tokens()
        needed = max(map(len, self.tokenizer(list(samples), verbose=False)["input_ids"])) if samples else 0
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
    """A sample is an audio file, or one channel at the model's sampling rate. `sequence` counts values."""

    noun = "sound"

    @cached_property
    def _extractor(self) -> Any:
        return transformers.AutoFeatureExtractor.from_pretrained(self.name, trust_remote_code=False)

    def __call__(self, samples: Sequence[Sample]) -> Tensors:
        return self._accepted(self.features(samples))

    def features(self, samples: Sequence[Sample]) -> Any:
        """All that the checkpoint's feature extractor makes of some sounds."""
        rate, sounds = self._extractor.sampling_rate, self._sounds(samples)
        most = self.sequence or getattr(self._extractor, "n_samples", None)
        if most and (longest := max(map(len, sounds))) > most:
            message = (
                f"hf:{self.name} hears only the first {most / rate:g} s of a sound of {longest / rate:.1f} s"
            )
            warnings.warn(message, stacklevel=2)
        lengths = {"padding": "max_length", "max_length": self.sequence, "truncation": True}
        return self._extractor(
            sounds, sampling_rate=rate, return_tensors="pt", **(lengths if self.sequence else {})
        )

    def _sounds(self, samples: Sequence[Sample]) -> list[Array]:
        rate = self._extractor.sampling_rate
        sounds = [_open_sound(x, rate) if isinstance(x, Path) else x for x in samples]
        vectors = [x for x in sounds if isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind == "f"]
        if len(vectors) < len(sounds):
            raise InputError(
                f"hf:{self.name} takes sounds as vectors of floating-point numbers, at {rate} Hz"
            )
        return vectors

    def first(self, samples: Sequence[Sample]) -> Tensors:
        config = self.module.config
        if self.module.main_input_name == "input_values":
            longest = max(map(len, self._sounds(samples)), default=self._extractor.sampling_rate)
            self.sequence = self.sequence or longest
        if samples:
            return self(samples)
        try:
            return self([np.zeros(self.sequence or self._extractor.sampling_rate, np.float32)])
        except OSError:  # a folder with nothing but the model
            if not hasattr(config, "max_source_positions"):
                raise
        return self._accepted(
            {"input_features": torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)}
        )


def load_tokenizer(name: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise OSError("it has no tokenizer")
    return tokenizer


def has_mask_token(name: str, texts: Sequence[Text]) -> bool:
    """Whether any of the texts has the token that stands for a masked one."""
    if not texts:
        return False
    tokenizer = load_tokenizer(name)
    return any(tokenizer.mask_token_id in ids for ids in tokenizer(list(texts), verbose=False)["input_ids"])


def _open_sound(path: Path, rate: int) -> Array:
    """A file's sound as one channel, at a sampling rate."""
    require_extra("torch", "soundfile", "soxr")
    import soundfile
    import soxr

    try:
        with path.open("rb") as file:
            channels, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, soundfile.LibsndfileError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "error_string", error)
        raise InputError(f"cannot read the sound {path}: {cause}") from error
    if not len(channels):
        raise InputError(f"the sound {path} is empty")
    return np.asarray(soxr.resample(channels.mean(axis=1), own_rate, rate))


def _open_image(path: Path) -> Image.Image:
    """A file's picture, upright and in 8-bit RGB."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode == "I" and opened.format in ("PPM", "PNG"):  # which hold 16 bits, and not 32
                return _as_picture(np.asarray(image).astype(np.uint16))
            if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
                return _as_picture(np.asarray(image))
            return _on_white(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


def _as_picture(pixels: Array) -> Image.Image:
    """Pixels of any type in 8-bit RGB.

    Floats and 32-bit integers do not say which value is white. It is the first of 1 (for floats), 255 and
    65,535 that suits every pixel.
    """
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    elif pixels.dtype.kind != "b" and pixels.dtype != np.uint8:
        whites = (1, 255, 65535) if pixels.dtype.kind == "f" else (255, 65535)
        least, greatest = pixels.min(), pixels.max()
        margin = _OVERSHOOT if pixels.dtype.kind == "f" else 0
        white = next((x for x in whites if greatest / x <= 1 + margin), None)
        if white is None or least < -margin * max(greatest, 1):
            raise InputError(
                f"its pixels run from {least:g} to {greatest:g}, and not from 0 to 1, 255 or 65,535"
            )
        pixels = np.rint(pixels.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
    return _on_white(Image.fromarray(pixels))


def _on_white(image: Image.Image) -> Image.Image:
    """A picture in RGB, with white behind whatever is transparent."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
