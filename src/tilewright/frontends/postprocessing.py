"""A pretrained model's outputs as results that a person can read, by the post-processing of `transformers`.

Each task is a function from one batch item to its result, which is plain data. The outputs are those that
the caller gives, so the model itself never runs here.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import transformers

from tilewright.arrays import Array
from tilewright.frontends.model import Sample
from tilewright.frontends.preprocessing import Preprocessor, Tensors, Texts, load_tokenizer

Row = dict[str, Any]

CANDIDATES = 5
"""How many of the likeliest tokens are given."""


class Item(NamedTuple):
    """One item of a batch. Its tensors keep a first axis of length 1, as `transformers` expects."""

    sample: Any
    inputs: Tensors
    outputs: Tensors


def read_outputs(
    preprocessor: Preprocessor, samples: Sequence[Sample], inputs: Tensors, outputs: Mapping[str, Array]
) -> Row:
    """The results of a run on the inputs that were made of `samples`, as a list over the batch."""
    task = _task_of(preprocessor.module, outputs)
    if not (task and samples):
        return {}
    key, read = task
    tensors = {name: torch.tensor(x).float() for name, x in outputs.items()}
    items = [
        Item(samples[i % len(samples)], _item_of(inputs, i), _item_of(tensors, i))
        for i in range(len(next(iter(inputs.values()))))
    ]
    return {key: [read(preprocessor, item) for item in items]}


def _item_of(batch: Tensors, i: int) -> Tensors:
    return {name: x[i : i + 1] for name, x in batch.items() if x.ndim}


def _task_of(module: Any, outputs: Mapping[str, Array]) -> tuple[str, Callable[[Any, Item], Any]] | None:
    """The key of a model's results, and the function that gives them. A classifier has its labels already."""
    kind, config = type(module).__name__, module.config
    if {"start_logits", "end_logits"} <= outputs.keys() and module.main_input_name == "input_ids":
        return "answers", _answer
    if "logits" not in outputs:
        return None
    if kind.endswith("ForCTC"):
        return "transcripts", _transcript
    if module.main_input_name != "input_ids":
        return None
    if kind.endswith("ForSequenceClassification"):
        gives_scores = config.num_labels == 1 or config.problem_type == "regression"
        return ("scores", _scores) if gives_scores else None
    if kind.endswith("ForTokenClassification"):
        return "entities", _entities
    if kind.endswith("ForMaskedLM"):
        return "mask_candidates", _mask_candidates
    # XLNet and XLM predict a token at its own position, and not at the one before.
    if module.can_generate() and config.model_type not in ("xlnet", "xlm"):
        return "next_tokens", _next_tokens
    return None


def _pipeline(kind: Any, texts: Texts) -> Any:
    return kind(model=texts.module, tokenizer=texts.tokenizer, device="cpu")


def _scores(texts: Texts, item: Item) -> list[Row]:
    pipeline = _pipeline(transformers.TextClassificationPipeline, texts)
    text, pair = item.sample if isinstance(item.sample, tuple) else (item.sample, None)
    rows = zip(
        pipeline.postprocess(item.outputs, top_k=None), item.outputs["logits"][0].tolist(), strict=True
    )
    return [row | {"logit": logit, "text": text, "text_pair": pair} for row, logit in rows]


def _entities(texts: Texts, item: Item) -> list[Row]:
    pipeline = _pipeline(transformers.TokenClassificationPipeline, texts)
    has_offsets = texts.tokenizer.is_fast and isinstance(item.sample, str)
    tokens = texts.encode([item.sample], return_special_tokens_mask=True, return_offsets_mapping=has_offsets)
    tagged = {"offset_mapping": None, **tokens, **item.outputs, "sentence": item.sample}
    simple = transformers.pipelines.AggregationStrategy.SIMPLE
    return [
        {
            "label": found["entity_group"],
            "text": found["word"],
            "start": None if found["start"] is None else int(found["start"]),
            "end": None if found["end"] is None else int(found["end"]),
            "probability": float(found["score"]),
        }
        for found in pipeline.postprocess([tagged], aggregation_strategy=simple)
    ]


def _answer(texts: Texts, item: Item) -> Row | None:
    """The likeliest span of the pair's second text, widened to whole words."""
    # The pipelines are slow to import, and most commands need none.
    from transformers.pipelines.document_question_answering import select_starts_ends

    if not isinstance(item.sample, tuple):
        return None
    tokens = texts.encode([item.sample])
    in_passage = torch.tensor([[part == 1 for part in tokens.sequence_ids()]])
    # The class token stands for "no answer", so it takes its share of the probability.
    considered = in_passage | (tokens["input_ids"] == texts.tokenizer.cls_token_id)
    logits = (item.outputs[name].numpy() for name in ("start_logits", "end_logits"))
    starts, ends, scores, _ = select_starts_ends(*logits, (~considered).int().numpy(), None)
    if not (len(starts) and in_passage[0, starts[0]] and in_passage[0, ends[0]]):
        return None
    first, last = (
        tokens.word_to_chars(0, tokens.token_to_word(int(i)), sequence_index=1) for i in (starts[0], ends[0])
    )
    text = item.sample[1][first.start : last.end]
    return {"text": text, "start": first.start, "end": last.end, "probability": float(scores[0])}


def _transcript(sounds: Preprocessor, item: Item) -> str:
    tokens = item.outputs["logits"][0].argmax(-1)
    if (heard := item.inputs.get("attention_mask")) is not None:  # the frames of padding mean nothing
        tokens = tokens[: math.ceil(len(tokens) * int(heard.sum()) / heard.numel())]
    return str(load_tokenizer(sounds.name).decode(tokens.tolist()))


def _next_tokens(texts: Texts, item: Item) -> list[Row]:
    length = int(texts.encode([item.sample], return_attention_mask=True)["attention_mask"].sum())
    return _likeliest(texts, item.outputs["logits"][0, length - 1]) if length else []


def _likeliest(texts: Texts, logits: torch.Tensor) -> list[Row]:
    probabilities, tokens = logits.softmax(-1).topk(min(CANDIDATES, len(logits)))
    return [
        {"token": token, "text": texts.tokenizer.decode([token]), "probability": probability}
        for token, probability in zip(tokens.tolist(), probabilities.tolist(), strict=True)
    ]


def _mask_candidates(texts: Texts, item: Item) -> list[list[Row]]:
    """The likeliest tokens for each mask of a text."""
    pipeline = _pipeline(transformers.FillMaskPipeline, texts)
    count = min(CANDIDATES, item.outputs["logits"].shape[-1])
    found = pipeline.postprocess(item.inputs | item.outputs, top_k=count)
    return [
        [{"token": x["token"], "text": x["token_str"], "probability": x["score"]} for x in mask]
        for mask in ([found] if found and isinstance(found[0], dict) else found)
    ]


def hints(whole: Any, compiled: Any, samples: Sequence[Sample]) -> list[str]:
    """How to get a result that a person can read, if running the `compiled` part of a model gives none."""
    kind, is_part = type(whole).__name__, compiled is not whole
    if is_part and whole.config.is_encoder_decoder and whole.can_generate():
        if whole.main_input_name == "input_ids":
            return ["Only the encoder ran. `tilewright generate` with --text gives the model's answer."]
        if whole.main_input_name != "pixel_values":
            return ["Only the encoder ran. `tilewright generate` with --audio gives a transcript."]
    if is_part and kind.endswith("ForMaskedLM"):
        return [
            "Only the encoder ran. Put the mask token, such as [MASK], in --text to see what may fill it."
        ]
    if kind.endswith("ForQuestionAnswering") and not any(isinstance(x, tuple) for x in samples):
        return ["For an answer, give the question as --text and the passage as --text-pair."]
    return []
