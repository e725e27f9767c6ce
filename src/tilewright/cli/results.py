"""What a model made of the user's inputs, as rows of the summary of a run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]

_MOST_CHARACTERS = 60
"""Of an input text that is repeated beside its score."""


def result_rows(figures: Row) -> Iterator[list[str]]:
    """Each row is a heading and its lines. A batch has a row for each item."""
    for key, (heading, lines_of) in _RESULTS.items():
        items = figures.get(key, [])
        for number, item in enumerate(items):
            lines = [line.replace("\n", "\\n") for line in lines_of(item)]
            yield [f"{heading} {number}" if len(items) > 1 else heading, *(lines or ["none"])]


def inputs_row(shapes: Mapping[str, Sequence[int]]) -> list[str]:
    return ["Inputs", ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())]


def _likely(row: Row, text: str) -> str:
    return f"{row['probability']:>6.1%}  {text}"


def _place(row: Row) -> str:
    return "" if row["start"] is None else f", characters {row['start']} to {row['end']}"


def _label_lines(labels: Sequence[Row]) -> list[str]:
    return [_likely(x, x["label"]) for x in labels]


def _score_lines(scores: Sequence[Row]) -> list[str]:
    lines = []
    for x in scores:
        label = f"  {x['label']}" if len(scores) > 1 else ""
        logit = "" if x["logit"] == x["score"] else f", from the logit {x['logit']:.4g}"
        lines.append(f"{x['score']:.4g}{logit}{label}")
    texts = [text for text in (scores[0]["text"], scores[0]["text_pair"]) if text is not None]
    return [*lines, "for " + " and ".join(map(_excerpt, texts))]


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}...")


def _entity_lines(entities: Sequence[Row]) -> list[str]:
    return [_likely(x, f"{x['label']}  {x['text']!r}{_place(x)}") for x in entities]


def _answer_lines(answer: Row | None) -> list[str]:
    return [_likely(answer, f"{answer['text']!r}{_place(answer)}")] if answer else []


def _token_lines(tokens: Sequence[Row]) -> list[str]:
    return [_likely(x, repr(x["text"])) for x in tokens]


def _mask_lines(masks: Sequence[Sequence[Row]]) -> list[str]:
    if len(masks) == 1:
        return _token_lines(masks[0])
    return [line for i, tokens in enumerate(masks) for line in (f"mask {i}:", *_token_lines(tokens))]


_RESULTS: dict[str, tuple[str, Callable[[Any], list[str]]]] = {
    "top_labels": ("Top labels", _label_lines),
    "scores": ("Score", _score_lines),
    "entities": ("Entities", _entity_lines),
    "answers": ("Answer", _answer_lines),
    "transcripts": ("Transcript", lambda text: [text or "no words"]),
    "next_tokens": ("Next token", _token_lines),
    "mask_candidates": ("Masked token", _mask_lines),
}
"""By the key of each kind of result: its heading, and the lines for one batch item."""
