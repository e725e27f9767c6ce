"""Mixtures of experts from `transformers`, in both of our forms, against its own."""

import pytest
import torch
import transformers
from support import assert_close, kernels_of, loop_counts
from tiny_decoders import LLAMA_LIKE
from torch_models import Function, seeded

import tilewright as tw

SMALL_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
SETTINGS = {
    "mixtral": {},
    "qwen2_moe": {**SMALL_EXPERTS, "num_experts": 8, "shared_expert_intermediate_size": 32},
    "gpt_oss": {"num_local_experts": 8, "num_experts_per_tok": 2, "head_dim": 8, "sliding_window": 4},
}
TOKENS = torch.randint(3, 96, (2, 9), generator=torch.Generator().manual_seed(0))
PROMPTS = [[5, 9, 3, 4, 4, 8, 30], [7]]


def tiny(name, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **LLAMA_LIKE | SETTINGS[name] | changes, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):
            parameter.normal_()
    return model


def plan_with(tmp_path, name, choice):
    (tmp_path / "plan.toml").write_text(f'version = 1\n[experts."{name}"]\n{choice}\n')
    return tmp_path / "plan.toml"


def notes_of(program):
    return " ".join(program.report("summary")["notes"])


def experts_of(name, **changes):
    """One layer's experts by themselves."""
    experts = tiny(name, num_hidden_layers=1, **changes).model.layers[0].mlp.experts
    return Function(experts)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_model_in_its_default_form_runs_every_expert_and_says_so(name):
    model = tiny(name)
    program = tw.compile(model, (TOKENS,), tiles=8, effort=0)
    assert_close(program(TOKENS).logits, model(TOKENS).logits)
    assert "model.layers.*.mlp.experts runs every expert, all 8, on every token" in notes_of(program)


@pytest.mark.parametrize(
    ("name", "tokens"), [("mixtral", 1), ("mixtral", 40), ("gpt_oss", 3), ("gpt_oss", 21)]
)
def test_a_fixed_capacity_drops_no_token_whatever_the_routing(tmp_path, name, tokens):
    layer, x, weights = experts_of(name), seeded(tokens, 32), seeded(tokens, 2)
    routings = [
        torch.tensor([7, 0]).expand(tokens, 2),
        torch.arange(2 * tokens).view(tokens, 2) % 8,
        torch.arange(2 * tokens).view(tokens, 2).clamp(max=7),  # seven blocks are nearly empty
        seeded(tokens, 8).topk(2).indices,
    ]
    plan = plan_with(tmp_path, "function", "every_expert = false")
    program = tw.compile(layer, (x, routings[1], weights), tiles=8, effort=0, plan=plan)
    for chosen in routings:
        assert_close(program(x, chosen, weights), layer(x, chosen, weights))
    assert "a fixed capacity that drops no token" in notes_of(program)


@pytest.mark.parametrize(("experts", "tokens", "runs_all"), [(4, 1, True), (64, 1, False), (16, 16, True)])
def test_the_form_that_is_chosen_is_the_faster(tmp_path, experts, tokens, runs_all):
    layer = experts_of("mixtral", num_local_experts=experts, hidden_size=64, intermediate_size=64)
    inputs = seeded(tokens, 64), seeded(tokens, experts).topk(2).indices, seeded(tokens, 2)
    chosen = tw.compile(layer, inputs, "f16", tiles=16, effort=0)
    plan = plan_with(tmp_path, "function", f"every_expert = {str(not runs_all).lower()}")
    assert ("runs every expert" in notes_of(chosen)) == runs_all
    assert chosen.cycles < tw.compile(layer, inputs, "f16", tiles=16, effort=0, plan=plan).cycles
    chosen.save_plan(plan)
    assert f"every_expert = {str(runs_all).lower()}" in plan.read_text()
    assert tw.compile(layer, inputs, "f16", tiles=16, effort=0, plan=plan).cycles == chosen.cycles


@pytest.mark.parametrize("runs_all", [True, False])
def test_a_generator_has_one_copy_of_its_experts_in_one_loop(tmp_path, runs_all):
    model = tiny("mixtral")
    plan = plan_with(tmp_path, "model.model.layers.*.mlp.experts", f"every_expert = {str(runs_all).lower()}")
    generator = tw.compile_generator(model, 20, 2, "model", tiles=4, effort=0, chunk=4, plan=plan)
    assert generator.generate(PROMPTS, max_new_tokens=8).tokens == generator.reference_tokens(PROMPTS, 8)
    decode = generator.program.entry("decode")
    assert 2 in loop_counts(decode)
    assert decode.report("summary")["weight_bytes"] < 1.5 * 4 * model.num_parameters()


@pytest.mark.parametrize(("parallel", "runs_all"), [("pipeline", False), ("tensor", True), ("tensor", False)])
def test_a_plan_for_several_chips_keeps_the_form(tmp_path, parallel, runs_all):
    model, choice = tiny("mixtral"), f"every_expert = {str(runs_all).lower()}"
    plan = plan_with(tmp_path, "model.layers.*.mlp.experts", choice)
    program = tw.compile(model, (TOKENS,), tiles=4, effort=0, plan=plan, chips=2, parallel=parallel)
    assert_close(program(TOKENS).logits, model(TOKENS).logits)
    assert ("runs every expert" in notes_of(program)) == runs_all
    program.save_plan(plan)
    assert choice in plan.read_text()


def test_switch_transformers_keeps_its_own_limit_on_an_experts_tokens():
    sizes = {"vocab_size": 96, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4, "num_layers": 2}
    config = transformers.SwitchTransformersConfig(
        **sizes, num_sparse_encoder_layers=1, num_experts=4, expert_capacity=2
    )
    torch.manual_seed(0)
    model = transformers.SwitchTransformersEncoderModel(config).eval().requires_grad_(False)
    inputs = TOKENS, torch.ones_like(TOKENS)
    program = tw.compile(model, inputs, tiles=8, effort=0)
    assert_close(program(*inputs).last_hidden_state, model(*inputs).last_hidden_state)


def test_a_program_that_was_exported_beforehand_runs_its_grouped_products():
    layer, inputs = experts_of("mixtral"), (seeded(9, 32), seeded(9, 8).topk(2).indices, seeded(9, 2))
    program = tw.compile(torch.export.export(layer, inputs), tiles=8, effort=0)
    assert_close(program(*inputs), layer(*inputs))
    assert "scatter_sum_i32" in kernels_of(program)
    assert "runs every expert" in notes_of(program)


@pytest.mark.parametrize(
    ("name", "choice", "cause"),
    [
        ("others", "every_expert = true", "no such mixture"),
        ("function", "tiles = 2", "only the choice every_expert"),
    ],
)
def test_a_plan_that_cannot_apply_is_refused(tmp_path, name, choice, cause):
    inputs = seeded(1, 32), torch.tensor([[0, 1]]), seeded(1, 2)
    with pytest.raises(tw.InputError, match=cause):
        tw.compile(experts_of("mixtral"), inputs, tiles=4, plan=plan_with(tmp_path, name, choice))
