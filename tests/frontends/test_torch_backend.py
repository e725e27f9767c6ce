"""What the code around a `torch.compile`d graph relies on."""

import pytest
import torch
from torch_models import seeded


def on_the_chip(model):
    torch.compiler.reset()
    return torch.compile(model, backend="tilewright", options={"tiles": 2, "effort": 0})


def test_a_weight_that_changes_behind_pytorchs_back_is_noticed():
    model, x = torch.nn.Linear(6, 4), seeded(3, 6)
    compiled = on_the_chip(model)
    compiled(x)
    model.weight.data.mul_(2)
    torch.testing.assert_close(compiled(x), model(x))


@torch.compiler.disable
def clear(x):
    x.zero_()


def through_a_result(x):
    y = x + 1
    part = y[:2]
    clear(part)
    return y


def through_an_input(x):
    part, y = x[1:], x * 2
    clear(part)
    return x + y


def by_strides(x):
    y, spread = (x + 1).t(), x.sum(0).expand(4, 3)
    torch._dynamo.graph_break()
    return y.t().view(-1) + spread.flatten()


@pytest.mark.parametrize("function", [through_a_result, through_an_input, by_strides])
def test_views_outlive_a_graph_break(function):
    torch.testing.assert_close(on_the_chip(function)(seeded(5, 3)[1:]), function(seeded(5, 3)[1:]))
