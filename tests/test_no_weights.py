"""Programs from shapes alone: they are those of the model with its weights, but cannot run."""

import copy

import numpy as np
import pytest
import torch
import transformers
from command_line import figures, tilewright
from tiny_decoders import CONFIGS, LLAMA_LIKE, tiny_model

import tilewright as tw

SMALL_SIGLIP = {"layers": 3, "tokens": 16, "width": 64, "heads": 4, "hidden": 128}
GEMM = ["gemm", "--dim", "m=8", "--dim", "k=64", "--dim", "n=64", "--tiles", 4]


def as_if_trained(module):
    """A new module's biases are all 0 and its norms' scales all 1, and the compiler would use that."""
    torch.manual_seed(1)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.1, 0.5) if "running_var" in name else tensor.normal_(0, 0.3)
    return module.eval()


def on_meta(module):
    return copy.deepcopy(module).to("meta")


def assert_same_program(first, second):
    for name in first.entries:
        ours, theirs = first.entry(name), second.entry(name)
        assert ours._provenance.plan == theirs._provenance.plan
        for key in ("cycles", "weight_bytes", "peak_tile_bytes"):
            assert ours.report("summary")[key] == theirs.report("summary")[key], (name, key)


class Masked(torch.nn.Module):
    """It has a mask among its buffers, a table that is a plain attribute, and a weight that is computed."""

    def __init__(self):
        super().__init__()
        self.query, self.key = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)
        self.gain = torch.nn.Parameter(torch.zeros(16))
        self.table = torch.randn(8, 16)
        self.register_buffer("mask", torch.ones(8, 8).tril())
        self.register_buffer("order", torch.arange(8))

    def forward(self, x):
        x = x[self.order] * (1 + self.gain) + self.table + torch.arange(16, device=x.device)
        scores = (self.query(x) @ self.key(x).T).masked_fill(self.mask == 0, -torch.inf)
        return scores.softmax(-1) @ x


@pytest.mark.parametrize(("precision", "kernels"), [("f16", "published"), ("fp8", "assembly")])
def test_a_built_in_model_has_the_program_that_it_has_with_weights(precision, kernels):
    options = {"dims": SMALL_SIGLIP, "tiles": 16, "effort": 0, "precision": precision, "kernels": kernels}
    assert_same_program(*(tw.compile("siglip-so400m", no_weights=x, **options) for x in (True, False)))


def test_a_meta_module_has_the_program_that_it_has_with_weights():
    nn = torch.nn
    layers = [x for _ in range(3) for x in (nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())]
    module, x = as_if_trained(nn.Sequential(*layers)), torch.randn(1, 8, 6, 6)
    whole, meta = tw.compile(module, (x,), "f16", tiles=4, effort=0), on_meta(module)
    for example in (x, x.to("meta")):
        assert_same_program(tw.compile(meta, (example,), "f16", tiles=4, effort=0), whole)
    assert all(tensor.is_meta for tensor in meta.state_dict().values())
    exported = torch.export.export(meta, (x.to("meta"),))
    assert tw.compile(exported, precision="f16", tiles=4, effort=0).cycles == whole.cycles


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_generator_from_a_configuration_has_the_program_that_it_has_with_weights(name, tmp_path):
    CONFIGS[name]().save_pretrained(tmp_path)
    model = as_if_trained(tiny_model(name))
    whole, empty = (
        tw.compile_generator(x, 16, tiles=4, effort=0, chunk=4) for x in (model, f"hf:{tmp_path}")
    )
    assert_same_program(empty.program, whole.program)
    assert any("could not be checked" in note for note in empty.report()["notes"])
    with pytest.raises(tw.InputError, match="without its weights"):
        empty.generate([[3, 4]])


def test_a_chips_entry_points_share_weights_although_each_alone_would_roll_other_layers():
    with torch.device("meta"):
        layers = [torch.nn.Linear(64, 64, bias=False) for _ in range(8)]
    plain = torch.nn.Sequential(*(x for layer in layers for x in (layer, torch.nn.ReLU())))
    other = torch.nn.Sequential(*plain[:7], torch.nn.Tanh(), *plain[8:15], torch.nn.Tanh())
    x = (torch.zeros(1, 64),)
    options = {"tiles": 2, "effort": 0, "chips": 2, "parallel": "pipeline"}
    program = tw.compile({"plain": plain, "other": other}, {"plain": x, "other": x}, "f16", **options)
    assert program.report("summary")["weight_bytes"] == 8 * 64 * 64 * 2


def test_a_jax_function_may_have_only_the_shapes_of_its_weights():
    jax = pytest.importorskip("jax")

    def scanned(stack, x):
        return jax.lax.scan(lambda y, weights: (jax.nn.relu(y @ weights), None), x, stack)[0]

    stack, x = np.random.default_rng(0).normal(size=(3, 16, 16)).astype("f"), np.zeros((4, 16), "f")
    options = {"precision": "f16", "tiles": 4, "effort": 0, "weights": (0,)}
    shape = jax.ShapeDtypeStruct(stack.shape, stack.dtype)
    empty = tw.compile(scanned, (shape, x), no_weights=True, **options)
    assert_same_program(empty, tw.compile(scanned, (stack, x), **options))


def test_masks_and_positions_without_values_compile():
    with torch.device("meta"):
        module, x = Masked(), torch.empty(8, 16)
    assert tw.compile(module, (x,), "f16", tiles=4, effort=0).cycles > 0
    assert tw.compile(torch.export.export(module, (x,)), tiles=4, effort=0).cycles > 0


def test_distinct_weights_stay_apart_and_tied_ones_shared():
    def weight_bytes(model, inputs):
        return tw.compile(model, inputs, "f16", tiles=1, effort=0).report("summary")["weight_bytes"]

    with torch.device("meta"):
        a, b = torch.nn.Linear(32, 32, bias=False), torch.nn.Linear(32, 32, bias=False)
    x, one = (torch.zeros(4, 32),), 2 * 32 * 32
    assert weight_bytes(torch.nn.Sequential(a, b), x) == 2 * one
    assert weight_bytes(torch.nn.Sequential(a, a), x) == one
    assert weight_bytes({"first": a, "second": b}, {"first": x, "second": x}) == 2 * one
    assert weight_bytes({"first": a, "second": a}, {"first": x, "second": x}) == one


def test_meta_buffers_that_change_are_state_and_each_its_own():
    class Sums(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("first", torch.zeros(64))
            self.register_buffer("second", torch.zeros(64))

        def forward(self, x):
            return self.first.add_(x) * self.second.sub_(x)

    whole, empty = (tw.compile(m, (torch.zeros(64),), tiles=2) for m in (Sums(), Sums().to("meta")))
    assert_same_program(empty, whole)
    assert len(empty._compilation.prepared.module.state) == 2


def test_a_learned_table_of_positions_still_limits_the_context():
    with pytest.raises(tw.InputError, match="only 32 positions"):
        tw.compile_generator(on_meta(tiny_model("gpt2")), 33, tiles=4)


def test_it_saves_small_opens_reports_and_refuses_to_run(tmp_path):
    dims = {"m": 1, "k": 1024, "n": 1024}
    tw.compile("gemm", dims=dims, tiles=16, effort=0, no_weights=True).save(tmp_path / "p.twp")
    program = tw.load(tmp_path / "p.twp")
    assert (tmp_path / "p.twp").stat().st_size < 100_000 < program.report("summary")["weight_bytes"]
    assert "cannot run" in " ".join(program.report("summary")["notes"])
    for name in ("memory", "costs", "barriers", "staging"):
        assert program.report(name)
    with pytest.raises(tw.InputError, match="without its weights"):
        program(np.zeros((1, 1024), np.float32))
    assert "without its weights" in tilewright("run", tmp_path / "p.twp", status=2).output


def test_any_model_can_leave_its_weights_out():
    g = tw.Graph()
    g.output(g.matmul(g.input("x", (4, 8)), g.constant(np.eye(8, dtype=np.float32))))
    empty = tw.compile(g, tiles=2, no_weights=True)
    assert_same_program(empty, tw.compile(g, tiles=2))
    with pytest.raises(tw.InputError, match="without its weights"):
        empty(np.zeros((4, 8), np.float32))


def test_the_cache_keeps_programs_with_and_without_weights_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    assert [figures("compile", *GEMM, "--no-weights")["cached"] for _ in range(2)] == [False, True]
    assert figures("run", *GEMM)["cosine"] > 0.999


def test_calibrating_needs_weights():
    x = (torch.zeros(4, 8),)
    with pytest.raises(tw.InputError, match="calibrating needs the weights"):
        tw.compile(torch.nn.Linear(8, 8, device="meta"), x, "fp8", tiles=2, calibration=[x])


def test_commands_take_a_folder_with_only_a_configuration(tmp_path):
    transformers.LlamaConfig(**LLAMA_LIKE).save_pretrained(tmp_path)
    model = [f"hf:{tmp_path}", "--tiles", 4, "--effort", 0]
    assert figures("compile", *model, "--dim", "sequence=4")["cycles"] > 0
    assert "has no weights" in tilewright("run", *model, status=2).output
    assert "nothing to run" in tilewright("run", *GEMM, "--no-weights", status=2).output
    assert (
        "hold the weights"
        in tilewright("export", *GEMM, "--no-weights", "--hlo", tmp_path / "x.pb", status=2).output
    )
    saved = tmp_path / "generator.twp"
    made = figures("generate", *model, "--dim", "context=8", "-o", saved)
    assert figures("generate", saved, "--no-weights")["cycles_per_token"] == made["cycles_per_token"]
    assert "without its weights" in tilewright("generate", saved, "--text", "a", status=2).output


def test_the_flag_leaves_a_checkpoints_weights_unread(tmp_path):
    transformers.LlamaConfig(**LLAMA_LIKE).save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_text("not weights")
    model = [f"hf:{tmp_path}", "--tiles", 4, "--effort", 0, "--dim", "sequence=4"]
    assert "cannot load" in tilewright("compile", *model, status=2).output
    assert figures("compile", *model, "--no-weights")["cycles"] > 0
