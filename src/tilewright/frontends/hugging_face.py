"""Pretrained image models from a Hugging Face hub id or a folder, with their own preprocessing."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.model import Model
from tilewright.frontends.pytorch import import_module
from tilewright.frontends.pytorch.translate import as_numpy

INPUT = "pixel_values"


def import_pretrained(
    name: str, example_inputs: Any, dims: Mapping[str, int], images: Sequence[Path]
) -> Model:
    if unknown := [dim for dim in dims if dim != "batch"]:
        raise InputError(f"an hf: image model has no size named {unknown[0]!r}; it has batch")
    pictures = [_open_image(path) for path in images]
    batch = dims.get("batch", len(pictures) or 1)
    if len(pictures) not in (0, 1, batch):
        raise InputError(f"a batch of {batch} takes one image or {batch}, not {len(pictures)}")
    with _loading(name):
        module = _load(name)
        if example_inputs is None:
            pixels = _pixels(name, module.config, pictures).to(module.dtype)
            example_inputs = {INPUT: pixels.expand(batch, -1, -1, -1).contiguous()}
    classifier = type(module).__name__.endswith("ForImageClassification")
    return replace(
        import_module(module, example_inputs),
        name=f"hf:{name}",
        classes=[module.config.id2label[i] for i in range(module.config.num_labels)] if classifier else (),
        inputs=[as_numpy(example_inputs[INPUT])] if pictures else None,
    )


def _load(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    architecture = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
    takes = getattr(architecture, "main_input_name", INPUT)
    if takes != INPUT:
        raise UnsupportedError(
            f"hf:{name} takes {takes}, and only models that take images ({INPUT}) are supported"
        )
    return architecture.from_pretrained(name, trust_remote_code=False)


def _pixels(name: str, config: Any, pictures: Sequence[Image.Image]) -> torch.Tensor:
    """The pictures as the model takes them; without any, a blank one of the right size."""
    try:
        processor = AutoImageProcessor.from_pretrained(name, backend="pil", trust_remote_code=False)
    except OSError:
        if pictures or not hasattr(config, "image_size"):
            raise
        return torch.zeros(1, config.num_channels, *np.broadcast_to(config.image_size, 2).tolist())
    pixels: torch.Tensor = processor(list(pictures) or [Image.new("RGB", (224, 224))], return_tensors="pt")[
        INPUT
    ]
    return pixels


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


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Without the library's own progress bars, and with its many kinds of failure as one."""
    bars = transformers.utils.logging.is_progress_bar_enabled()
    transformers.utils.logging.disable_progress_bar()
    try:
        yield
    except UnsupportedError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot load hf:{name}: {cause}") from error
    finally:
        if bars:
            transformers.utils.logging.enable_progress_bar()
