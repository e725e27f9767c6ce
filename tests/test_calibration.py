"""Choosing FP8 by measurement, and the accuracy report that finds what was not measured."""

import warnings

import numpy as np
import pytest
from command_line import figures, tilewright
from random_graphs import RandomGraph
from support import assert_close, loop_counts, normal

import tilewright as tw
from tilewright.calibration.gradients import product_gradients
from tilewright.graph.builder import finish
from tilewright.graph.stepping import steps
from tilewright.reports.agreement import agreement
from tilewright.viewer.profiles import program_profile

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.SaturationWarning")
WIDTH, GAINS = 64, [1, 1, 1, 1]
SAMPLES = [normal(16, WIDTH, seed=seed) for seed in range(1, 4)]
X = normal(16, WIDTH)


def network(gains=GAINS, spoilt=None):
    """Layer i's hidden values are `gains[i]` times as large. One layer may have a useless outlier."""
    g, gains = tw.Graph(), np.float32(gains)[:, None, None]
    ups, downs = (normal(len(gains), WIDTH, WIDTH, seed=seed, scale=WIDTH**-0.5) for seed in (1, 2))
    if spoilt is not None:
        ups[spoilt, :, 0], downs[spoilt, 0, 0] = 0, 60_000

    def layer(_, x, up, down):
        with g.named("up"):
            hidden = g.map("relu", g.matmul(g.norm(x), up))
        with g.named("down"):
            return g.map("add", x, g.matmul(hidden, down))

    stacks = [g.constant(ups * gains, "ups"), g.constant(downs / gains, "downs")]
    with g.named("layers.*"):
        g.output(g.repeat(len(gains), layer, [g.input("x", X.shape)], stacks)[0], "y")
    return g


def compiled(g, precision="fp8", **options):
    return tw.compile(g, precision=precision, tiles=8, effort=0, **options)


def cosine(program, g):
    return agreement(program(X), g.evaluate(X)[0]).cosine


def kept(program):
    return {(x["name"], x["iteration"]): x["kept"] for x in program._provenance.fp8 if not x["in_fp8"]}


def test_each_layer_of_one_loop_gets_scales_of_its_own(tmp_path):
    g = network([1, 4000, 1 / 2000, 1])
    plain, calibrated = compiled(g), compiled(g, calibration=SAMPLES)
    assert cosine(plain, g) < 0.9
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert cosine(calibrated, g) > 0.997
    scales = [x["scales"][0] for x in calibrated._provenance.fp8 if x["name"] == "layers.*.down"]
    assert scales[1] - scales[0] >= 11
    assert scales[2] - scales[0] <= -10
    assert loop_counts(calibrated) == [4]
    calibrated.save(tmp_path / "scaled.twp")
    np.testing.assert_array_equal(tw.load(tmp_path / "scaled.twp")(X), calibrated(X))


def test_the_profiler_counts_products_whose_scales_change_in_a_loop():
    program = compiled(network([1, 4000, 1 / 2000, 1]), calibration=SAMPLES)
    (counted,) = program_profile("scaled", program._executable, program._provenance, {}).parts["arithmetic"]
    assert (counted["type"], counted["flops"]) == ("FP8", 8 * 2 * 16 * WIDTH * WIDTH)


def test_the_one_layer_that_fp8_would_ruin_stays_in_f16():
    g = network([1] * 6, spoilt=5)
    program = compiled(g, calibration=SAMPLES)
    assert kept(program) == {("layers.*.down", 5): "by measurement"}
    assert program.report("summary")["fp8_share"] == pytest.approx(11 / 12)
    assert cosine(program, g) > 0.996


@pytest.mark.parametrize(("pattern", "iterations"), [("down", [None]), ("layers.0.d*", [0]), ("own", [None])])
def test_products_are_kept_by_name(pattern, iterations):
    program = compiled(network(), keep_f16=[pattern])
    assert kept(program) == {("layers.*.down", i): "by name" for i in iterations}
    assert cosine(program, network()) > 0.997


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep_f16": "dawn"}, "no product's name matches 'dawn'. The nearest are: layers.*.down"),
        ({"calibration": []}, "no samples"),
        ({"calibration": [X[:, :3]]}, r"sample 0: the input x must have the shape \[16, 64\]"),
        ({"calibration": SAMPLES, "precision": "f16"}, "calibrating is for the precision fp8"),
        ({"calibration": SAMPLES, "precision": None}, "calibrating is for the precision fp8"),
    ],
)
def test_a_wrong_request_says_why(options, cause):
    with pytest.raises(tw.InputError, match=cause):
        compiled(network(), **options)


def test_gradients_predict_what_an_error_in_a_product_does_to_the_outputs():
    block = finish(network())[0]
    clean = block.evaluate(X)[0]
    signs = np.random.default_rng(7).choice([-1, 1], clean.shape) / np.linalg.norm(clean)
    for step, gradient in product_gradients(block, [X], 7):
        for other in steps(block, [X]):
            if (other.node, other.iteration) == (step.node, step.iteration):
                other.results[0] = other.results[0] + 1e-3 * gradient / np.abs(gradient).max()
        change = (signs * (other.results[0] - clean)).sum()
        assert change == pytest.approx(1e-3 * (gradient**2).sum() / np.abs(gradient).max(), rel=0.05)


def test_the_accuracy_report_of_a_sound_model_finds_nothing_and_sets_fp8_beside_f16():
    program = compiled(network())
    report = program.report("accuracy", X)
    assert report["first"] is None
    products = [x for x in report["values"] if x["operation"] == "matmul"]
    assert [x["name"] for x in products] == [
        f"layers.{i}.{name}" for i in range(4) for name in ("up", "down")
    ]
    assert all(
        0.02 < x["own_error"] < 0.06 and x["source"].startswith("test_calibration.py:") for x in products
    )
    assert products[-1]["accumulated_error"] > 1.5 * products[-1]["own_error"]
    fp8, f16 = report["precisions"]["fp8"], report["precisions"]["f16"]
    assert fp8 == {"cycles": program.cycles, "cosine": cosine(program, network())}
    assert f16["cosine"] > fp8["cosine"]


@pytest.mark.parametrize(
    ("g", "precision", "found", "words"),
    [
        (network(spoilt=2), "fp8", ("layers.2.down", 2, "outlier"), "downs reaches 6e+04"),
        (network([1, 400, 1, 1]), "fp8", ("layers.1.down", 1, "overflow"), "layers.1.up reaches"),
        (network([1, 1, 40_000, 1]), "f16", ("layers.2.up", 2, "overflow"), "overflows F16"),
    ],
)
def test_the_accuracy_report_names_what_was_planted(g, precision, found, words):
    first = compiled(g, precision).report("accuracy", X)["first"]
    assert (first["name"], first["iteration"], first["cause"]) == found
    assert words in first["message"]


@pytest.mark.parametrize("seed", range(12))
def test_any_graph_can_be_calibrated_and_its_values_read_from_tile_memory(seed):
    model = RandomGraph(seed)
    program = tw.compile(model.g, precision="fp8", tiles=5, effort=0, calibration=[tuple(model.inputs)])
    for got, wanted in zip(program.run(*model.inputs).outputs, model.g.evaluate(*model.inputs), strict=True):
        assert_close(got, wanted, "fp8")
    assert all(x["own_error"] < 0.2 for x in program.report("accuracy", *model.inputs)["values"])


def test_samples_from_files_calibrate_evaluate_and_set_the_exit_status(tmp_path):
    np.savez(tmp_path / "calibration.npz", x=normal(3, 8, 64, scale=900))
    np.savez(tmp_path / "others.npz", normal(8, 64, scale=900), normal(8, 64, seed=1, scale=900))
    model = ["gemm", "--dim=m=8", "--dim=k=64", "--dim=n=32", "--tiles=4", "--precision=fp8"]
    judged = [*model, "--eval", tmp_path / "others.npz", "--min-cosine=0.99"]
    assert "under 0.99" in tilewright("run", *judged, status=1).stderr
    assert "overflows FP8: x reaches" in tilewright("report", "accuracy", *judged, status=1).stdout
    found = figures("run", *judged, "--calibrate", tmp_path / "calibration.npz")["eval"]
    assert found["samples"] == 2
    assert found["cosine"] > 0.998
    assert found["top1_agreement"] > 0.7


@pytest.mark.parametrize("kernels", ["published", "assembly"])
def test_a_slice_is_rounded_at_its_own_scale_and_the_rest_of_its_source_does_not_clip(kernels):
    g = tw.Graph()
    both = g.map("relu", g.input("x", (48, 144)))
    g.output(g.matmul(g.slice(both, 1, 0, 128), g.constant(normal(128, 256))))
    x = normal(48, 144) * np.float32([1] * 128 + [500] * 16)
    program = tw.compile(g, precision="fp8", calibration=[x], tiles=6, kernels=kernels)
    assert program.report("summary")["fp8_share"] == 1
    assert program.run(x).saturated == 0
