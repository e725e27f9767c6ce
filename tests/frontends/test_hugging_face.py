import numpy as np
import pytest
import skimage.data
import torch
import transformers
from command_line import figures, tilewright
from PIL import Image
from support import assert_close, prepared

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.frontends.inputs import random_inputs
from tilewright.graph import ops

LABELS = ["[bold]cat[/bold]", "\x1b[2Jdog", "bird"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small ViT with seeded weights, and a photograph."""
    path = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 56}
    config = transformers.ViTConfig(
        image_size=24, patch_size=8, id2label=dict(enumerate(LABELS)), initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained(path)
    transformers.ViTImageProcessorPil(size={"height": 24, "width": 24}).save_pretrained(path)
    Image.fromarray(skimage.data.chelsea()).save(path / "chelsea.png")
    return path


def test_a_vits_layers_become_one_loop_with_merged_q_k_and_v(folder):
    graph = prepared(import_model(f"hf:{folder}").graph, "f16")
    (loop,) = (node.op for node in graph.nodes if isinstance(node.op, ops.Repeat))
    assert loop.count == 3
    assert sum(isinstance(node.op, ops.MatMul) for node in loop.body.nodes) == 6


def test_a_batch_of_pictures_matches_pytorch(folder):
    image = folder / "chelsea.png"
    result = figures("run", f"hf:{folder}", "--image", image, "--image", image, "--tiles=16")
    assert (result["reference"], result["random_inputs"], len(result["top_labels"])) == ("PyTorch", False, 2)
    assert result["output_cosines"]["logits"] > 0.999999


def test_labels_stay_text_in_the_terminal(folder):
    printed = tilewright("run", f"hf:{folder}", "--tiles=16", "--precision=f16").stdout
    assert "[bold]cat[/bold]" in printed
    assert r"\x1b[2Jdog" in printed
    assert "seeded random inputs" in printed
    assert "tanh form" in printed


@pytest.mark.parametrize(
    "form",
    [
        "16 bits.png",
        "16 bits.pgm",
        "16 bits.tif",
        "to 1.tif",
        "to 255.tif",
        "32 bits.tif",
        "transparent.png",
        "rotated.png",
    ],
)
def test_a_picture_as_people_save_it_reads_like_a_plain_one(folder, tmp_path, form):
    grey, exif = Image.fromarray(skimage.data.camera()), Image.Exif()
    grey.save(tmp_path / "plain.png")
    exif[0x0112] = 6 if form == "rotated.png" else 1
    forms = {
        "16 bits": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257),
        "to 1": Image.fromarray(np.asarray(grey, np.float32) / 255),
        "to 255": grey.convert("F"),
        "32 bits": grey.convert("I"),
        "transparent": grey.convert("RGBA"),
    }
    picture = forms.get(form[:-4], grey.rotate(90))
    picture = picture.convert("I") if form.endswith(".pgm") else picture  # which any Pillow writes in 16 bits
    picture.save(tmp_path / form, exif=exif)
    (pixels,) = import_model(f"hf:{folder}", images=[tmp_path / "plain.png", tmp_path / form]).inputs
    np.testing.assert_array_equal(*pixels)


def test_pixels_with_no_black_and_white_are_refused(folder, tmp_path):
    Image.fromarray(np.linspace(-1000, 3000, 64, dtype=np.float32).reshape(8, 8)).save(tmp_path / "scan.tif")
    with pytest.raises(tw.InputError, match=r"scan\.tif: its pixels run from -1000 to 3000"):
        import_model(f"hf:{folder}", images=[tmp_path / "scan.tif"])


def test_a_vision_model_with_one_channel(folder, tmp_path):
    name = saved(tmp_path, transformers.ViTModel, image_size=16, patch_size=8, num_channels=1, **SMALL)
    assert import_model(name).graph.inputs[0].shape == (1, 1, 16, 16)
    options = {"size": {"height": 16, "width": 16}, "image_mean": [0.5], "image_std": [0.5]}
    processor = transformers.ViTImageProcessorPil(**options)
    processor.save_pretrained(tmp_path)
    assert import_model(name).graph.inputs[0].shape == (1, 1, 16, 16)
    grey = np.asarray(Image.open(folder / "chelsea.png").convert("L"))[..., None]
    (pixels,) = import_model(name, images=[folder / "chelsea.png"]).inputs
    np.testing.assert_array_equal(pixels, processor(grey, return_tensors="np")["pixel_values"])


def test_bad_pictures_and_folders_are_named(folder, tmp_path):
    assert (
        "cannot read the image"
        in tilewright("run", f"hf:{folder}", "--image", folder / "config.json", status=2).stderr
    )
    assert f"cannot load hf:{tmp_path}" in tilewright("run", f"hf:{tmp_path}", status=2).stderr


SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 48}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "sat", "on", "the", "mat"]


def saved(path, architecture, **config):
    """A small model with seeded weights, and a tokenizer."""
    torch.manual_seed(0)
    architecture(architecture.config_class(**config)).save_pretrained(path)
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)}).save_pretrained(path)
    return f"hf:{path}"


def assert_matches(model, precision="model"):
    inputs = model.inputs or random_inputs(model.graph.inputs, 0)
    outputs = tw.compile(model, precision=precision, tiles=16).run(*inputs).outputs
    for got, wanted in zip(outputs, model.reference(*inputs), strict=True):
        assert_close(got, wanted, precision)


def loops(model):
    return [node.op.count for node in prepared(model.graph, "f16").nodes if isinstance(node.op, ops.Repeat)]


def test_an_encoder_takes_a_padded_batch_of_texts(tmp_path):
    name = saved(tmp_path, transformers.BertModel, vocab_size=11, max_position_embeddings=20, **SMALL)
    model = import_model(name, dims={"sequence": 9}, texts=["the cat sat on a mat", "a cat"])
    inputs = dict(zip(model.convention.names, model.inputs, strict=True))
    assert inputs["attention_mask"].sum(axis=1).tolist() == [8, 4]
    assert loops(model) == [3]
    assert_matches(model, "f16")
    first, second = model.preprocess(["a cat", "mat " * 50, "the cat sat on a mat"])
    np.testing.assert_array_equal(second, model.inputs)
    assert first[0][1].tolist() == [2, *[10] * 7, 3]
    for options, cause in [
        ({"dims": {"sequence": 3}, "texts": ["a cat sat"]}, "has 5 tokens, and the sequence only 3"),
        ({"dims": {"sequence": 21}}, "at most 20 tokens"),
        ({"dims": {"layers": 2}}, "it has batch and sequence"),
        ({"dims": {"batch": 3}, "texts": ["a", "cat"]}, "takes one text or 3"),
        ({"images": [tmp_path]}, "takes input_ids, not an image"),
    ]:
        with pytest.raises(tw.InputError, match=cause):
            import_model(name, **options)


def test_a_decoder_with_rotary_positions_and_grouped_queries(tmp_path):
    name = saved(tmp_path, transformers.LlamaForCausalLM, vocab_size=11, num_key_value_heads=2, **SMALL)
    model = import_model(name, texts=["the cat sat on a mat", "a cat"])
    assert (model.output_names, loops(model)) == (["logits"], [3])
    assert_matches(model, "f16")


TEXTS = ["the cat sat on a mat", "a cat"]


def test_a_multi_label_classifier_gets_a_sigmoid_also_when_it_is_saved(tmp_path):
    options = {"vocab_size": 11, "num_labels": 3, "problem_type": "multi_label_classification", **SMALL}
    name = saved(tmp_path, transformers.BertForSequenceClassification, initializer_range=0.5, **options)
    wanted = transformers.pipeline("text-classification", str(tmp_path), top_k=None)("a cat")[0]
    found = figures("run", name, "--text=a cat", "--tiles=4", "--effort=0")
    assert {x["label"]: x["probability"] for x in found["top_labels"][0]} == pytest.approx(
        {x["label"]: x["score"] for x in wanted}, abs=1e-4
    )
    tw.compile(name, dims={"sequence": 4}, tiles=4, effort=0).save(tmp_path / "saved.twp")
    assert tw.load(tmp_path / "saved.twp")._provenance.multi_label


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("GPT2", {"n_embd": 16, "n_layer": 1, "n_head": 2}),
        ("GPT2", {"n_embd": 16, "n_layer": 1, "n_head": 2, "pad_token_id": 4}),
        ("XLNet", {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16}),
    ],
)
def test_padding_does_not_change_what_a_classifier_says(tmp_path, architecture, config):
    architecture = getattr(transformers, f"{architecture}ForSequenceClassification")
    name = saved(tmp_path, architecture, vocab_size=11, initializer_range=0.5, **config)
    model = import_model(name, dims={"sequence": 10}, texts=TEXTS)
    module, tokenizer = (
        architecture.from_pretrained(tmp_path),
        transformers.AutoTokenizer.from_pretrained(tmp_path),
    )
    with torch.no_grad():
        alone = [module(**tokenizer(text, return_tensors="pt")).logits[0] for text in TEXTS]
    assert_close(model.graph.evaluate(*model.inputs)[0], torch.stack(alone))


def test_roberta_takes_two_tokens_fewer_than_it_has_positions(tmp_path):
    name = saved(tmp_path, transformers.RobertaModel, vocab_size=11, max_position_embeddings=10, **SMALL)
    assert import_model(name).graph.inputs[0].shape == (1, 8)
    with pytest.raises(tw.InputError, match="at most 8 tokens, not 9"):
        import_model(name, texts=["cat " * 7])


def test_predictions_that_change_are_warned_of_though_the_cosine_is_high(tmp_path):
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=11, tie_word_embeddings=False)
    name = saved(tmp_path, transformers.GPT2LMHeadModel, **config.to_diff_dict())
    module = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    module.lm_head.weight.data += 50  # as in real models, all logits share a large part
    module.transformer.ln_f.bias.data += 2
    module.save_pretrained(tmp_path)
    command = ["run", name, f"--text={TEXTS[0]}", "--tiles=4", "--effort=0", "--min-cosine=0.999"]
    exact = figures(*command, "--min-top1=1")
    assert (exact["top1_agreement"], exact["notes"]) == (1, [])
    assert exact["kl_divergence"] < 1e-6
    rough = tilewright(*command, "--precision=f16")
    assert "warning: The predictions differ" in rough.stderr
    assert "KL divergence" in rough.stdout
    assert "top-1 agreement is" in tilewright(*command, "--precision=f16", "--min-top1=1", status=1).stderr


def test_whisper_means_its_encoder(tmp_path):
    sizes = {
        "d_model": 24,
        "encoder_layers": 2,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 8,
    }
    model = import_model(
        saved(tmp_path, transformers.WhisperModel, max_source_positions=10, num_mel_bins=8, **sizes)
    )
    assert [x.shape for x in model.graph.inputs] == [(1, 8, 20)]
    assert_matches(model)


def test_the_inputs_that_are_given_choose_the_towers(folder, tmp_path):
    towers = {
        "vision_config": {"image_size": 24, "patch_size": 8, **SMALL},
        "text_config": {
            "vocab_size": 11,
            "max_position_embeddings": 8,
            "bos_token_id": 2,
            "eos_token_id": 3,
            **SMALL,
        },
    }
    name, images = saved(tmp_path, transformers.SiglipModel, **towers), [folder / "chelsea.png"]
    transformers.SiglipImageProcessorPil(size={"height": 24, "width": 24}).save_pretrained(tmp_path)
    vision = import_model(name, images=images)
    assert (vision.output_names, loops(vision)) == (["last_hidden_state", "pooler_output"], [3])
    np.testing.assert_array_equal(vision.preprocess(images), [vision.inputs])
    assert_matches(vision)
    assert import_model(name, texts=["a cat"]).graph.inputs[0].shape == (1, 8)
    assert "logits_per_image" in import_model(name, images=images, texts=["a cat", "a mat"]).output_names


def test_a_decoder_that_would_return_its_cache_is_taken_as_it_is():
    config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, vocab_size=50)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[5, 9, 1, 42]])
    program = tw.compile(model, (ids,), tiles=4, effort=0)
    torch.testing.assert_close(program(ids).logits, model(ids).logits)
    assert "returns no cache" in program.report("summary")["notes"][0]
    assert model.config.use_cache
