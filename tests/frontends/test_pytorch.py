import numpy as np
import pytest
import torch
from command_line import figures, tilewright
from support import assert_close
from torch import nn
from torch.nn import functional as f
from torch_models import Function, seeded

import tilewright as tw

W = seeded(6, 6)


def test_nested_keyword_and_fixed_arguments_and_nested_results():
    class Nested(nn.Module):
        def forward(self, pair, gain, *, shift):
            return {"sum": pair[0] + pair[1] * gain, "rest": (shift.half(), None)}

    x, y = seeded(3), seeded(1, 3)
    program = tw.compile(torch.export.export(Nested(), ([x, y], 2), {"shift": x + 1}), tiles=2)
    got = program([y[0], x[None]], gain=2, shift=x)
    torch.testing.assert_close(got, Nested()([y[0], x[None]], 2, shift=x))
    with pytest.raises(tw.InputError, match="gain fixed at 2"):
        program([x, y], 3, shift=x)
    with pytest.raises(tw.InputError, match="pair is not nested"):
        program(x, 2, shift=x)


def test_one_tensor_given_twice_makes_two_inputs():
    x = seeded(4)
    program = tw.compile(Difference(), (x, x), tiles=1)
    torch.testing.assert_close(program(x, 2 * x), -x)


class Difference(nn.Module):
    def forward(self, a, b):
        return a - b


def test_a_module_in_training_mode_is_compiled_for_inference_and_left_as_it_was():
    module, x = nn.Sequential(nn.Linear(6, 4), nn.Dropout(0.5)).bfloat16(), seeded(3, 6).bfloat16()
    got = tw.compile(module, (x,), tiles=3)(x)
    assert module[1].training
    torch.testing.assert_close(got, module.eval()(x))


def test_everything_unsupported_is_listed_at_once_with_its_line():
    def spectral(x):
        values = torch.linalg.svd(x).S
        return torch.special.zeta(values + 1, 2)

    with pytest.raises(
        tw.UnsupportedError, match=r"(?s)svd, at test_pytorch.py:\d+.*zeta.*, at test_pytorch.py:\d+"
    ):
        tw.compile(Function(spectral), (W,))


def helper(x):
    return x * 60000


def test_a_warning_in_a_plain_function_cites_the_users_line():
    x, line = torch.full((4,), 9.0), helper.__code__.co_firstlineno + 1
    program = tw.compile(lambda x: helper(x.relu()), (x,), precision="f16", tiles=1)
    with pytest.warns(tw.SaturationWarning, match=rf"test_pytorch\.py:{line}\b"):
        program(x)


def test_a_model_of_pytorchs_own_modules_cites_those():
    with pytest.raises(tw.UnsupportedError, match=r"at pooling\.py:\d+ in 0"):
        tw.compile(nn.Sequential(nn.MaxPool1d(2, return_indices=True)), (W,))


@pytest.mark.parametrize(
    ("module", "inputs", "error", "cause"),
    [
        (nn.Linear(6, 2), None, tw.InputError, "needs example inputs"),
        (nn.Linear(5, 2), (W,), tw.InputError, "cannot run on the example inputs"),
        (nn.Identity(), (W.double(),), tw.UnsupportedError, "input of the type float64"),
        (Function(lambda x: x[x > 0]), (W,), tw.UnsupportedError, "depends on data"),
        (
            Function(lambda x: f.max_pool1d(x, 2, return_indices=True)),
            (W,),
            tw.UnsupportedError,
            "result 1 of",
        ),
        (nn.Linear(6, 2).state_dict(), (W,), tw.InputError, "this is a state dict"),
        (Function(lambda x: x if x.sum() > 0 else -x), (W,), tw.UnsupportedError, "cannot trace"),
        (Function(lambda x: x + torch.randn(6)), (W,), tw.UnsupportedError, "randn"),
    ],
)
def test_what_cannot_be_compiled_says_why(module, inputs, error, cause):
    with pytest.raises(error, match=cause):
        tw.compile(module, inputs)


def test_an_input_that_the_model_changes_is_changed_for_the_caller():
    def step(cache, position, key):
        cache[:, position] = key
        return cache.sum(1)

    cache, twin, key = seeded(2, 9, 4), seeded(2, 9, 4), seeded(2, 1, 4)
    program = tw.compile(Function(step), (cache, torch.tensor([0]), key), tiles=4)
    for position in torch.tensor([[3], [8]]):
        assert_close(program(cache, position, key), step(twin, position, key))
    torch.testing.assert_close(cache, twin, rtol=0, atol=0)


def test_token_ids_are_looked_up_exactly_in_an_embedding_tied_to_the_output_layer():
    module, ids = nn.Sequential(nn.Embedding(97, 16), nn.Linear(16, 97)), torch.tensor([5, 96, 1, 42])
    module[1].weight = module[0].weight
    before = module[0].weight.detach().clone()
    torch.testing.assert_close(tw.compile(module[0], (ids,), tiles=7)(ids), before[ids], rtol=0, atol=0)
    program = tw.compile(module, (ids,), precision="f16", tiles=7)
    assert_close(program(ids), module(ids).detach(), "f16")
    assert module[1].weight is module[0].weight
    assert torch.equal(module[0].weight, before)
    with pytest.raises(tw.InputError, match="holds 2147483648"):
        program(torch.tensor([5, 2**31, 1, 42]))


def test_a_bf16_weight_beyond_f16_imports_and_is_named_when_it_is_clipped():
    module, x = nn.Sequential(nn.Linear(6, 4)).bfloat16(), seeded(3, 6).bfloat16()
    module[0].weight.data[1, 2] = 1e5
    torch.testing.assert_close(tw.compile(module, (x,), tiles=2)(x), module(x))
    with pytest.warns(tw.SaturationWarning, match=r"constant 0\.weight"):
        tw.compile(module, (x,), precision="f16", tiles=2)


def test_a_mask_that_one_softmax_needs_in_f32_does_not_clip_for_another():
    def attend(x, keep):
        added = torch.zeros(5, 5).masked_fill(~keep, -1e9)
        return (x[..., :5] + added).softmax(-1), (x @ x.mT + added).softmax(-1)

    x, keep = seeded(2, 5, 6), torch.ones(5, 5).tril().bool()
    got = tw.compile(Function(attend), (x, keep), precision="f16", tiles=3)(x, keep)
    assert_close(torch.stack(got), torch.stack(attend(x, keep)), "f16")


@pytest.mark.parametrize("precision", ["f16", "fp8"])
@pytest.mark.parametrize("fill", [-1e9, torch.finfo(torch.float32).min, -65504.0, -torch.inf])
def test_masked_attention_is_finite_and_right(fill, precision):
    def attend(x, keep):
        query, added = x @ W, torch.zeros(5, 5).masked_fill(~keep, fill)
        scores = query @ x.mT / 9 - 30
        terms = (scores.masked_fill(~keep, fill) - 1).softmax(-1) + (scores + added).softmax(-1)
        return (terms @ x + f.scaled_dot_product_attention(query, x, x, added, scale=0.1)) @ W

    x, keep = seeded(2, 5, 6), torch.ones(5, 5).tril().bool()
    program = tw.compile(Function(attend), (x, keep), precision=precision, tiles=3)
    assert_close(program(x, keep), attend(x, keep), precision)


@pytest.mark.parametrize("width", [1, 7, 17, 1473])
def test_padding_takes_no_part_in_rows_that_are_all_negative(width):
    def statistics(x):
        x = x @ torch.eye(width) if width < 100 else x  # a product leaves its rows padded
        return x.softmax(-1), x.max(-1).values, x.mean(-1), x.argmax(-1)

    x = (-3 - seeded(3, width).abs()).half().float()
    got = tw.compile(Function(statistics), (x,), precision="f16", tiles=16)(x)
    torch.testing.assert_close(got, statistics(x), rtol=4e-3, atol=1e-6)


def test_empty_tensors():
    def function(rows, left, right):
        return f.pad(rows, (0, 0, 1, 1), value=7.0), left @ right, rows.exp()

    inputs = torch.zeros(0, 5), torch.zeros(3, 0), torch.zeros(0, 4)
    torch.testing.assert_close(tw.compile(Function(function), inputs, tiles=2)(*inputs), function(*inputs))


def test_a_tensor_that_cannot_fit_is_named():
    with pytest.raises(
        tw.DoesNotFitError, match=r"test_pytorch.py:\d+\) is f32\[20000, 20000\] and takes 1,600,000,000"
    ):
        tw.compile(Function(lambda x: torch.outer(x, x)), (torch.ones(20_000),))


def test_a_saved_program_with_a_dynamic_batch_takes_its_examples_shapes(tmp_path):
    module, path = nn.Sequential(nn.Linear(6, 4), nn.GELU()), tmp_path / "model.pt2"
    torch.export.save(
        torch.export.export(module, (W,), dynamic_shapes=[{0: torch.export.Dim("batch")}]), path
    )
    assert_close(tw.compile(path, (W[:3],), tiles=2)(W[:3]), module(W[:3]).detach())
    np.save(tmp_path / "x.npy", W.numpy())
    assert figures("run", path, "--tiles=2", "--input", f"input={tmp_path / 'x.npy'}")["cosine"] > 0.99999
    path.write_bytes(path.read_bytes()[:999])
    assert "is not a whole program" in tilewright("run", path, status=2).stderr
    assert "cannot read" in tilewright("run", tmp_path / "absent.pt2", status=2).stderr


def test_a_plain_function_of_tensors_is_a_model():
    layer, x = nn.Linear(6, 4), seeded(3, 6)
    torch.testing.assert_close(tw.compile(lambda x: layer(x).relu(), (x,), tiles=2)(x), layer(x).relu())


def test_a_modules_own_way_into_evaluation_mode_is_taken_and_undone():
    class Switching(nn.Module):
        gain = 1

        def train(self, mode=True):
            self.gain = 1 if mode else 2
            return super().train(mode)

        def forward(self, x):
            return x * self.gain

    module, x = Switching(), seeded(4)
    torch.testing.assert_close(tw.compile(module, (x,), tiles=1)(x), 2 * x)
    assert (module.training, module.gain) == (True, 1)


def test_an_input_that_changes_may_not_overlap_another():
    both = seeded(2, 4)
    program = tw.compile(lambda a, b: a.add_(1) * b, tuple(both), tiles=1)
    with pytest.raises(tw.InputError, match="changes a in place"):
        program(both[0], both[0])
