"""What `run hf:` makes of texts and sounds, against the pipelines of `transformers` on small models."""

import json

import numpy as np
import pytest
import soundfile
import torch
import transformers
from command_line import figures, tilewright

from tilewright.frontends.hugging_face import load_pretrained

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "who",
    "wrote",
    "it",
    "ada",
    "did",
    "in",
    "london",
    "##s",
]
TEXTS = ["Ada wrote it in London", "who did"]
SMALL = ["--tiles=4", "--effort=0"]


def saved_bert(path, architecture, **settings):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(WORDS), initializer_range=0.5, **sizes, **settings)
    torch.manual_seed(0)
    model = architecture(config).eval()
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)})
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)
    return model, tokenizer


def repeated(option, values):
    return [f"{option}={value}" for value in values]


def near(number):
    return pytest.approx(float(number), abs=1e-4)


def test_a_reranker_scores_one_query_with_each_passage(tmp_path):
    saved_bert(tmp_path, transformers.BertForSequenceClassification, num_labels=1)
    found = figures("run", f"hf:{tmp_path}", "--text=who wrote it", *repeated("--text-pair", TEXTS), *SMALL)
    pipeline = transformers.pipeline("text-classification", str(tmp_path))
    for (score,), passage in zip(found["scores"], TEXTS, strict=True):
        assert score["score"] == near(pipeline({"text": "who wrote it", "text_pair": passage})["score"])
        assert score["score"] == near(1 / (1 + np.exp(-score["logit"])))
        assert score["text_pair"] == passage
    assert found["input_shapes"] == {
        name: [2, 11] for name in ("input_ids", "token_type_ids", "attention_mask")
    }


def test_entities_are_those_of_each_text_alone(tmp_path):
    saved_bert(tmp_path, transformers.BertForTokenClassification, id2label={0: "O", 1: "B-PER", 2: "I-PER"})
    found = figures("run", f"hf:{tmp_path}", *repeated("--text", TEXTS), "--dim=sequence=12", *SMALL)
    pipeline = transformers.pipeline("token-classification", str(tmp_path), aggregation_strategy="simple")
    wanted = [
        [[x["entity_group"], x["word"], x["start"], x["end"], near(x["score"])] for x in pipeline(text)]
        for text in TEXTS
    ]
    assert any(wanted)
    assert [[list(x.values()) for x in item] for item in found["entities"]] == wanted


def test_an_answer_is_the_likeliest_span_of_the_passage(tmp_path):
    model, tokenizer = saved_bert(tmp_path, transformers.BertForQuestionAnswering)
    passages = repeated("--text-pair", [TEXTS[0], ""])
    answer, none = figures("run", f"hf:{tmp_path}", "--text=who wrote it", *passages, *SMALL)["answers"]
    outputs = model(**tokenizer("who wrote it", TEXTS[0], return_tensors="pt"))
    considered = [0, *range(5, 10)]  # the class token, and the passage's five words
    starts, ends = (
        x[0, considered].detach().softmax(0)[1:] for x in (outputs.start_logits, outputs.end_logits)
    )
    probability, first, last = max((starts[i] * ends[j], i, j) for j in range(5) for i in range(j + 1))
    assert answer["text"] == " ".join(TEXTS[0].split()[first : last + 1])
    assert answer["text"] == TEXTS[0][answer["start"] : answer["end"]]
    assert answer["probability"] == near(probability)
    assert none is None


def test_a_question_without_a_passage_is_told_how_to_give_one(tmp_path):
    saved_bert(tmp_path, transformers.BertForQuestionAnswering)
    assert "passage as --text-pair" in tilewright("run", f"hf:{tmp_path}", "--text=who", *SMALL).stdout


def test_each_mask_has_its_candidates(tmp_path):
    saved_bert(tmp_path, transformers.BertForMaskedLM)
    texts = ["[MASK] wrote it", "ada [MASK] it in [MASK]", "who"]
    one, two, none = figures("run", f"hf:{tmp_path}", *repeated("--text", texts), *SMALL)["mask_candidates"]
    pipeline = transformers.pipeline("fill-mask", str(tmp_path))
    for got, wanted in zip([*one, *two], [pipeline(texts[0]), *pipeline(texts[1])], strict=True):
        assert [list(x.values()) for x in got] == [
            [x["token"], x["token_str"], near(x["score"])] for x in wanted
        ]
    assert none == []


def test_without_a_mask_only_the_encoder_runs(tmp_path):
    saved_bert(tmp_path, transformers.BertForMaskedLM)
    found = figures("run", f"hf:{tmp_path}", "--text=who", *SMALL)
    assert list(found["output_cosines"]) == ["last_hidden_state"]
    assert any("mask token" in note for note in found["notes"])


def test_next_tokens_follow_each_text_and_not_its_padding(tmp_path):
    model, tokenizer = saved_bert(tmp_path, transformers.BertLMHeadModel, is_decoder=True)
    found = figures("run", f"hf:{tmp_path}", *repeated("--text", TEXTS), *SMALL)
    for got, text in zip(found["next_tokens"], TEXTS, strict=True):
        wanted = model(**tokenizer(text, return_tensors="pt")).logits[0, -1].detach().softmax(0).topk(5)
        assert [x["text"] for x in got] == [WORDS[i] for i in wanted.indices]
        assert [x["probability"] for x in got] == [near(x) for x in wanted.values]


def test_a_transcript_needs_the_tokenizer(tmp_path):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDEFGH"]
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"conv_dim": [8], "conv_stride": [20], "conv_kernel": [20]}
    sizes |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    torch.manual_seed(0)
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=len(letters), **sizes))
    model.save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    sound = np.random.default_rng(0).uniform(-1, 1, 400).astype(np.float32)
    soundfile.write(tmp_path / "noise.wav", sound, 16000, subtype="FLOAT")
    command = ["run", f"hf:{tmp_path}", "--audio", tmp_path / "noise.wav", *SMALL]
    assert any("cannot be given as text" in note for note in figures(*command)["notes"])

    (tmp_path / "vocab.json").write_text(json.dumps({letter: i for i, letter in enumerate(letters)}))
    transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json").save_pretrained(tmp_path)
    wanted = transformers.pipeline("automatic-speech-recognition", str(tmp_path))(sound)["text"]
    assert wanted
    assert figures(*command)["transcripts"] == [wanted]


def test_a_weight_that_only_training_uses_may_be_missing(tmp_path, recwarn):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(conv_dim=[4] * 7, **sizes))
    del model.masked_spec_embed, model.encoder.layer_norm.bias
    model.save_pretrained(tmp_path)
    load_pretrained(str(tmp_path))
    (lacking,) = (str(x.message) for x in recwarn if "random" in str(x.message))
    assert "layer_norm.bias" in lacking
    assert "masked_spec_embed" not in lacking


def test_texts_stay_text_in_the_terminal(tmp_path):
    saved_bert(tmp_path, transformers.BertForSequenceClassification, num_labels=1)
    printed = tilewright(
        "run", f"hf:{tmp_path}", "--text=[bold]who", "--text-pair=\x1b[2Jada\nit", *SMALL
    ).stdout
    assert r"for '[bold]who' and '\x1b[2Jada\nit'" in printed
    assert "input_ids [1, " in printed


@pytest.mark.parametrize(
    ("command", "texts", "pairs", "message"),
    [
        ("run", "", "a", "give the first with --text"),
        ("run", "ab", "abc", "2 texts take one --text-pair or 2, not 3"),
        ("generate", "a", "a", "takes no --text-pair"),
    ],
)
def test_pairs_that_do_not_suit_the_texts_are_refused(command, texts, pairs, message):
    options = [*repeated("--text", texts), *repeated("--text-pair", pairs)]
    assert message in tilewright(command, "hf:folder", *options, status=2).stderr
