"""Pretrained models on real photographs, sentences and speech, for `make test-models` and its table."""

import time
import wave
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from skimage import data

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.reports.agreement import agreement

PHOTOGRAPHS = {"calibration": ["astronaut", "rocket", "coins"], "evaluation": ["chelsea", "coffee", "camera"]}
SENTENCES = {
    "calibration": [
        "The committee will meet again on Thursday to vote.",
        "Bake for forty minutes, or until golden.",
        "Is there a cheaper way to get to the airport from here?",
        "Prices rose 3.2% last year.",
    ],
    "evaluation": [
        "A cat sleeps on the warm windowsill while it rains outside.",
        "Tiles share no memory.",
        "She asked whether the train had already left, and nobody knew.",
        "What is the capital of France?",
    ],
}
SPEECH = Path("/usr/share/sounds/alsa/Front_Center.wav")
"""A recording from the package alsa-utils."""

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Unavailable(Exception):
    """A checkpoint or a recording is not to be had here."""


class Case(NamedTuple):
    model: str
    precision: str
    kind: str  # what it takes
    dims: tuple = ()
    judged: str = ""  # the output that counts; by default, the worst

    def __str__(self):
        return ", ".join(
            [
                self.model,
                *(f"{name} {size}" for name, size in self.dims),
                *[self.kind] * (self.kind in ("onnx", "decoding step")),
            ]
        )


CASES = [
    Case("google/vit-base-patch16-224", "f16", "images", (("batch", 8),)),
    Case("google/vit-base-patch16-224", "fp8", "images"),
    Case("facebook/dinov2-small", "f16", "images"),
    Case("facebook/dinov2-small", "fp8", "images", judged="pooler_output"),
    Case("microsoft/resnet-50", "f16", "images"),
    Case("google/siglip-so400m-patch14-384", "fp8", "images", judged="pooler_output"),
    Case("sentence-transformers/all-MiniLM-L6-v2", "f16", "text", (("batch", 4), ("sequence", 32))),
    Case(
        "sentence-transformers/all-MiniLM-L6-v2",
        "fp8",
        "text",
        (("batch", 4), ("sequence", 32)),
        "pooler_output",
    ),
    Case("Xenova/all-MiniLM-L6-v2", "f16", "onnx", (("batch", 4), ("sequence", 32))),
    Case("google-bert/bert-base-uncased", "f16", "text", (("batch", 16), ("sequence", 128))),
    Case("distilbert/distilgpt2", "f16", "text", (("sequence", 32),)),
    Case(SMOLLM, "f16", "text", (("sequence", 128),)),
    Case(SMOLLM, "f16", "decoding step", (("cache", 128),)),
    Case("openai/whisper-tiny", "f16", "speech"),
]


def measure(case):
    """The summary, with the CPU-seconds to compile and the worst cosine with the model's own framework."""
    try:
        model, calibration, evaluation = _imported(case)
    except (OSError, tw.InputError) as error:
        if isinstance(error, OSError) or "cannot load" in str(error):
            raise Unavailable(str(error)) from error
        raise
    start = time.process_time()
    program = tw.compile(
        model, None, case.precision, calibration=calibration if case.precision == "fp8" else None
    )
    seconds, cosines = time.process_time() - start, []
    for inputs in evaluation:
        results = zip(model.output_names, program._run(inputs).outputs, model.reference(*inputs), strict=True)
        cosines += [
            agreement(got, wanted).cosine for name, got, wanted in results if case.judged in ("", name)
        ]
    return program.report("summary") | {"compile_seconds": seconds, "cosine": min(cosines)}


def _imported(case):
    dims = dict(case.dims)
    if case.kind == "onnx":
        tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        tokens = tokenizer(
            SENTENCES["evaluation"], padding="max_length", max_length=dims["sequence"], return_tensors="np"
        )
        model = import_model(huggingface_hub.hf_hub_download(case.model, "onnx/model.onnx"), dict(tokens))
        return model, None, [model.convention.flatten((), tokens)]
    if case.kind == "decoding step":
        step, inputs = decoding_step(
            transformers.AutoModelForCausalLM.from_pretrained(case.model, dtype=torch.float32),
            transformers.AutoTokenizer.from_pretrained(case.model)(SENTENCES["evaluation"][0])["input_ids"],
            dims["cache"],
        )
        return import_model(step, inputs), None, [[x.numpy() for x in inputs]]
    model = import_model(f"hf:{case.model}", dims=dims)
    if case.kind == "speech":
        with wave.open(str(SPEECH)) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(2**15)
        return (
            model,
            None,
            model.preprocess([sound[: len(sound) // 3 * 3].reshape(-1, 3).mean(1)]),
        )  # at 16 kHz
    if case.kind == "text":
        return model, SENTENCES["calibration"], model.preprocess(SENTENCES["evaluation"])
    calibration, evaluation = (
        model.preprocess([getattr(data, name)() for name in names]) for names in PHOTOGRAPHS.values()
    )
    return model, [tuple(x) for x in calibration], evaluation


class _FixedCache:
    """What `transformers` needs of a cache, over tensors of [layer, batch, head, position, width]."""

    def __init__(self, keys, values, position):
        self.keys, self.values, self.position = list(keys), list(values), position

    def update(self, key, value, layer, *_, **__):
        self.keys[layer] = self.keys[layer].index_copy(2, self.position, key)
        self.values[layer] = self.values[layer].index_copy(2, self.position, value)
        return self.keys[layer], self.values[layer]


class DecodingStep(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, token, position, keys, values):
        cache, seen = _FixedCache(keys, values, position), torch.arange(keys.shape[3]) <= position
        output = self.model(token, seen[None, None, None], position[None], cache)
        return output.logits, torch.stack(cache.keys), torch.stack(cache.values)


def decoding_step(model, ids, length):
    """The module, and its inputs for the last of `ids`, with the others in the cache."""
    with torch.no_grad():
        layers = model(torch.tensor([ids[:-1]]), use_cache=True).past_key_values.layers
    keys, values = (
        torch.nn.functional.pad(
            torch.stack([getattr(x, name) for x in layers]), (0, 0, 0, length + 1 - len(ids))
        )
        for name in ("keys", "values")
    )
    return DecodingStep(model), (torch.tensor([ids[-1:]]), torch.tensor([len(ids) - 1]), keys, values)


def generator_of(name, **sizes):
    try:
        return tw.compile_generator(f"hf:{name}", **sizes)
    except tw.InputError as error:
        if "cannot load" in str(error):
            pytest.skip(str(error))
        raise
