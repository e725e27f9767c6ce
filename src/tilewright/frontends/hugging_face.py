"""Pretrained image, text and audio models from a Hugging Face hub id or a folder."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from tilewright.arrays import Array
from tilewright.errors import Error, InputError, UnsupportedError
from tilewright.frontends.folders import is_only_configured
from tilewright.frontends.model import Model, Sample, Text
from tilewright.frontends.postprocessing import hints, read_outputs
from tilewright.frontends.preprocessing import Pictures, Preprocessor, Sounds, Texts, has_mask_token
from tilewright.frontends.pytorch import import_module
from tilewright.frontends.pytorch.exporting import TRACING, first_line
from tilewright.frontends.pytorch.tensors import as_numpy
from tilewright.frontends.refusals import some

PREPROCESSORS: dict[str, type[Preprocessor]] = {
    "pixel_values": Pictures,
    "input_ids": Texts,
    "input_features": Sounds,
    "input_values": Sounds,
}
"""By the name of a model's main input."""


def import_pretrained(
    name: str,
    example_inputs: Any,
    dims: Mapping[str, int],
    images: Sequence[Path],
    texts: Sequence[Text],
    sounds: Sequence[Path],
    no_weights: bool = False,
) -> Model:
    given: dict[str, Sequence[Sample]] = {"pixel_values": images, "input_ids": texts}
    given |= dict.fromkeys(("input_features", "input_values"), sounds)
    named = example_inputs if isinstance(example_inputs, Mapping) else ()
    with loading(name):
        whole = load_pretrained(name, no_weights)
        module, takes, part = _part_of(
            name, whole, [key for key in given if given[key] or key in named], texts
        )
        for key, what in (("pixel_values", "an image"), ("input_ids", "text")):
            if given[key] and key not in takes:
                raise InputError(f"hf:{name} takes {' and '.join(takes)}, not {what}")
        if sounds and PREPROCESSORS[takes[0]] is not Sounds:
            raise InputError(f"hf:{name} takes {' and '.join(takes)}, not a sound")
        if example_inputs is not None:
            if dims:
                raise InputError("give either sizes or example inputs, not both")
            return _described(import_module(module, example_inputs), module, name + part)
        sizes = ["batch", *(["sequence"] if {"input_ids", "input_values"} & set(takes) else [])]
        if unknown := [dim for dim in dims if dim not in sizes]:
            raise InputError(f"hf:{name} has no size named {unknown[0]!r}; it has {' and '.join(sizes)}")
        preprocessors = [PREPROCESSORS[key](name, module, dims.get("sequence")) for key in takes]
        tensors: dict[str, torch.Tensor] = {}
        for key, preprocessor in zip(takes, preprocessors, strict=True):
            tensors |= preprocessor.examples(given.get(key, ()), dims.get("batch"))
    model = _described(import_module(module, tensors), module, name + part)

    def preprocess(samples: Sequence[Sample]) -> list[list[Array]]:
        batch = model.graph.arguments[0].shape[0]
        chosen = [
            [samples[(i + j) % len(samples)] for j in range(batch)] for i in range(0, len(samples), batch)
        ]
        with loading(name):
            return [[as_numpy(x) for x in preprocessors[0](items).values()] for items in chosen]

    def postprocess(outputs: Sequence[Array]) -> dict[str, Any]:
        by_name = dict(zip(model.output_names, outputs, strict=True))
        with loading(name):
            return read_outputs(preprocessors[0], given[takes[0]], tensors, by_name)

    return replace(
        model,
        inputs=[as_numpy(x) for x in tensors.values()] if images or texts or sounds else None,
        preprocess=preprocess if len(takes) == 1 else None,
        postprocess=postprocess if len(takes) == 1 else None,
        hints=hints(whole, module, texts),
    )


def _described(model: Model, module: Any, name: str) -> Model:
    classifies = type(module).__name__.endswith(
        ("ForImageClassification", "ForSequenceClassification", "ForAudioClassification")
    )
    model, config = replace(model, name=f"hf:{name}"), module.config
    problem = getattr(config, "problem_type", None)
    if not classifies or config.num_labels < 2 or problem == "regression":
        return model
    classes = [config.id2label[i] for i in range(config.num_labels)]
    return replace(model, classes=classes, multi_label=problem == "multi_label_classification")


_ONLY_FOR_TRAINING = "masked_spec_embed"
"""What a speech model puts in place of the frames that training hides. Checkpoints often leave it out."""


def load_pretrained(name: str, no_weights: bool = False) -> Any:
    """A checkpoint's whole model. It is on the `meta` device with `no_weights`, or if there are none."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    architecture = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
    # The chip carries bf16 in F32, and the reference should be no rougher than that.
    dtype = torch.float16 if config.dtype is torch.float16 else torch.float32
    if no_weights or is_only_configured(name):
        return _from_configuration(name, config, dtype)
    module, found = architecture.from_pretrained(
        name, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(key for key in found["missing_keys"] if not key.endswith(_ONLY_FOR_TRAINING)):
        warnings.warn(f"hf:{name} lacks {some(missing)}, so those weights are random", stacklevel=2)
    return module


def count_parameters(name: str) -> int | None:
    """From a checkpoint's configuration. None if it is quantised, since they then say little of its size."""
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if getattr(config, "quantization_config", None):
            return None
        return sum(x.numel() for x in _on_meta(config, torch.float32).parameters())


def _on_meta(config: Any, dtype: torch.dtype) -> Any:
    with torch.device("meta"):
        return _architecture_of(config)._from_config(config, dtype=dtype)


def _from_configuration(name: str, config: Any, dtype: torch.dtype) -> Any:
    if getattr(config, "quantization_config", None):
        warnings.warn(
            f"hf:{name} is quantised, but without its weights it is taken for a floating-point model: "
            "say how they are packed with --weight-format",
            stacklevel=2,
        )
    module = _on_meta(config, dtype)
    if module.can_generate():
        with suppress(OSError):  # without that file, the settings come from the configuration
            module.generation_config = transformers.GenerationConfig.from_pretrained(name)
    return module.eval()


def _architecture_of(config: Any) -> Any:
    """The class that a configuration names. If it names none, a model that generates is given its head."""
    if config.architectures and hasattr(transformers, config.architectures[0]):
        return getattr(transformers, config.architectures[0])
    kinds: list[Any] = [transformers.MODEL_MAPPING]
    if config.is_encoder_decoder:
        kinds[:0] = (
            transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
            transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
        )
    elif type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        kinds.insert(0, transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    found = next((kind[type(config)] for kind in kinds if type(config) in kind), None)
    if not isinstance(found, type):
        raise InputError(f"config.json must say in `architectures` which kind of {config.model_type} it is")
    return found


def _part_of(
    name: str, module: Any, wanted: Sequence[str], texts: Sequence[Text]
) -> tuple[Any, Sequence[str], str]:
    """The module to compile, its main inputs, and which part of the whole model it is."""
    for part in module.modules():
        if hasattr(getattr(part, "config", None), "use_cache"):
            part.config.use_cache = False
    if hasattr(module, "vision_model") and hasattr(module, "text_model"):
        if len(wanted) == 2:
            return module, wanted, ""
        if wanted == ["input_ids"]:
            return module.text_model, wanted, " (text tower)"
        return module.vision_model, ["pixel_values"], " (vision tower)"
    takes = module.main_input_name
    if takes not in PREPROCESSORS:
        raise UnsupportedError(
            f"hf:{name} takes {takes}, which is no image, text or sound: load it yourself, and give the "
            "module and example inputs to tw.compile"
        )
    if module.config.is_encoder_decoder and (module.can_generate() or module.base_model is module):
        return module.get_encoder(), [takes], " (encoder)"
    if type(module).__name__.endswith("ForMaskedLM") and takes == "input_ids" and has_mask_token(name, texts):
        return module, [takes], ""
    if type(module).__name__.endswith(("ForMaskedLM", "ForPreTraining")):  # a head that is only for training
        return module.base_model, [takes], " (encoder)"
    return module, [takes], ""


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Call `transformers` without its progress bars and remarks, and with its many failures as one error."""
    try:
        with TRACING, quietly():  # loading patches PyTorch for the whole process, as tracing does
            yield
    except Error:
        raise
    except Exception as error:
        raise InputError(f"cannot load hf:{name}: {first_line(error)}") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Call `transformers` without its progress bars and remarks."""
    logging = transformers.utils.logging
    bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
