"""Pretrained models of several tasks, in F16: what `run` makes of real texts and speech."""

import numpy as np
import pytest
import transformers
from command_line import figures
from pretrained import SPEECH

import tilewright as tw
from tilewright.frontends import import_model

FLAN = "google/flan-t5-small"
PROMPTS = [
    "Translate to German: The house is small, and my friend lives there.",
    "Answer the question: what is the capital of France?",
    "summarize: The committee will meet again on Thursday to vote on the budget, which rose 3.2% last year. "
    "Several members said that they would oppose it unless the spending on roads was cut, and the chair "
    "promised to publish new figures before the meeting.",
]


def available(name):
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError as error:
        pytest.skip(str(error))
    return f"hf:{name}"


def run(name, *options):
    return figures("run", available(name), "--precision=f16", *options)


def test_flan_t5_agrees_on_every_token_with_what_overflows_in_f32():
    model = import_model(available(FLAN), dims={"sequence": 64})
    runs = model.preprocess(PROMPTS)
    with pytest.warns(tw.SaturationWarning, match=r"--keep-f32 'block\.\*\.layer\.1\.DenseReluDense\.wo' \("):
        tw.compile(model, None, "f16")._run(runs[0])
    program = tw.compile(model, None, "f16", keep_f32="wo")
    for ids, mask in runs:
        result = program._run([ids, mask])
        got, wanted = (x[0][0].astype(float) for x in (result.outputs, model.reference(ids, mask)))
        cosines = (got * wanted).sum(-1) / np.linalg.norm(got, axis=-1) / np.linalg.norm(wanted, axis=-1)
        worst = cosines[mask[0] > 0].min()
        print(f"{program.cycles:,} cycles, cosine {worst:.7f}, {cosines.min():.7f} with padding")
        assert not result.saturated
        assert worst >= 0.9999


def test_flan_t5_generates_the_references_tokens():
    found = figures("generate", available(FLAN), "--keep-f32=wo", "--dim=context=32", "--text", PROMPTS[0])
    assert found["tokens"] == found["reference_tokens"]


def test_a_reranker_prefers_the_passage_that_answers():
    passages = ["--text-pair=Berlin has about 3.7 million inhabitants.", "--text-pair=Cats sleep a lot."]
    found = run("cross-encoder/ms-marco-MiniLM-L6-v2", "--text=How many people live in Berlin?", *passages)
    (relevant,), (other,) = found["scores"]
    assert relevant["score"] > 0.99 > 0.01 > other["score"]


def test_named_entities():
    (entities,) = run("dslim/bert-base-NER", "--text=My name is Wolfgang and I live in Berlin.")["entities"]
    assert [(x["label"], x["text"]) for x in entities] == [("PER", "Wolfgang"), ("LOC", "Berlin")]


def test_an_answer():
    texts = [
        "--text=Where do the tiles keep weights?",
        "--text-pair=The tiles keep their weights in local memory.",
    ]
    (answer,) = run("distilbert/distilbert-base-cased-distilled-squad", *texts)["answers"]
    assert answer["text"] in ("local memory", "in local memory")


def test_a_masked_word():
    found = run("google-bert/bert-base-uncased", "--text=The capital of France is [MASK].")
    assert found["mask_candidates"][0][0][0]["text"] == "paris"


def test_the_next_token():
    assert run("distilbert/distilgpt2", "--text=Once upon a")["next_tokens"][0][0]["text"] == " time"


@pytest.mark.skipif(not SPEECH.exists(), reason="the recording is not installed")
def test_a_transcript():
    assert run("facebook/wav2vec2-base-960h", "--audio", SPEECH)["transcripts"][0].startswith("FRONT CENT")
