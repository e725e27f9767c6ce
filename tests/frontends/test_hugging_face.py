import numpy as np
import pytest
import skimage.data
import torch
import transformers
from command_line import figures, tilewright
from PIL import Image

from tilewright.frontends import import_model
from tilewright.graph import ops
from tilewright.pipeline import prepare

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
    graph = prepare(import_model(f"hf:{folder}").graph, "f16")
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


@pytest.mark.parametrize("form", ["16 bits", "transparent", "rotated"])
def test_a_picture_as_people_save_it_reads_like_a_plain_one(folder, tmp_path, form):
    grey, exif = Image.fromarray(skimage.data.camera()), Image.Exif()
    grey.save(tmp_path / "plain.png")
    exif[0x0112] = 6 if form == "rotated" else 1
    forms = {
        "16 bits": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257),
        "transparent": grey.convert("RGBA"),
    }
    forms.get(form, grey.rotate(90)).save(tmp_path / "other.png", exif=exif)
    (pixels,) = import_model(f"hf:{folder}", images=[tmp_path / "plain.png", tmp_path / "other.png"]).inputs
    np.testing.assert_array_equal(*pixels)


def test_bad_pictures_and_folders_are_named(folder, tmp_path):
    assert (
        "cannot read the image"
        in tilewright("run", f"hf:{folder}", "--image", folder / "config.json", status=2).stderr
    )
    assert f"cannot load hf:{tmp_path}" in tilewright("run", f"hf:{tmp_path}", status=2).stderr


def test_the_real_vit_sees_an_egyptian_cat(folder):
    name = "google/vit-base-patch16-224"
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded here")
    result = figures("run", f"hf:{name}", "--image", folder / "chelsea.png", "--precision=f16")
    assert result["top_labels"][0][0]["label"] == "Egyptian cat"
    assert result["cosine"] >= 0.9995
