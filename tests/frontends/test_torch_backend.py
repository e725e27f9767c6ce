"""What the code around a `torch.compile`d graph relies on."""

import numpy as np
import pytest
import torch
from torch_models import seeded

import tilewright as tw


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


class Buffered(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("buffer", seeded(3, 4))
        self.weight = torch.nn.Parameter(seeded(4, 4), requires_grad=False)

    def forward(self, x):
        return self.function(self, x)


def through_a_buffer(module, x):
    row = module.buffer[0]
    torch._dynamo.graph_break()
    row.copy_(x)
    return x + 1


def beside_its_view(module, x):
    column = module.buffer[:, 1]
    torch._dynamo.graph_break()
    column.add_(x[:3])
    module.buffer[0].mul_(2)
    return module.buffer.sum(0), column * 1


def through_a_weight(module, x):
    row, y = module.weight.t()[1], x @ module.weight
    clear(row)
    return y + x @ module.weight


def through_data(module, x):
    module.buffer.data.add_(x)
    return x * 2


def by_assignment(module, x):
    old, module.buffer = module.buffer, module.buffer + x
    return old * 2


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "function", [through_a_buffer, beside_its_view, through_a_weight, through_data, by_assignment]
)
def test_a_modules_tensors_change_as_in_eager_mode(function, mode):
    with mode():
        ours, theirs, x = Buffered(function), Buffered(function), seeded(4)
        compiled = on_the_chip(ours)
        for _ in range(2):
            torch.testing.assert_close((compiled(x), ours.state_dict()), (theirs(x), theirs.state_dict()))


def test_arguments_may_overlap_in_one_call_and_not_in_the_next():
    def function(a, b):
        a.mul_(2)
        return a + b

    compiled = on_the_chip(function)
    for split in (lambda x: (x[:4], x[4:]), lambda x: (x[:4], x[2:6]), lambda x: (x[::2], x[:4])):
        ours, theirs = seeded(8), seeded(8)
        torch.testing.assert_close((compiled(*split(ours)), ours), (function(*split(theirs)), theirs))


def test_an_arguments_strides_decide_whether_a_reshape_is_a_view():
    def function(x):
        x.reshape(-1).add_(1)
        return x * 1

    for part in (lambda x: x[:2], lambda x: x[:, :2], lambda x: x.t()):
        ours, theirs = seeded(4, 4), seeded(4, 4)
        torch.testing.assert_close(
            (on_the_chip(function)(part(ours)), ours), (function(part(theirs)), theirs)
        )


def test_a_result_that_is_an_argument_is_that_very_tensor():
    x = seeded(4)
    assert on_the_chip(lambda x: torch.nn.functional.dropout(x.add_(1), training=False))(x) is x


def in_place(x):
    x.mul_(10)
    return x.detach() + 1


def test_a_gradient_through_the_chip_is_an_error():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(tw.UnsupportedError, match="no gradient can flow"):
        (on_the_chip(lambda x: 10 * x**2)(x) + x).sum().backward()
    with pytest.raises(tw.UnsupportedError, match="no gradient can flow"):
        on_the_chip(torch.nn.Linear(2, 2))(x.detach()).relu_().sum().backward()
    y = x + 0
    assert not on_the_chip(in_place)(y).requires_grad
    with pytest.raises(tw.UnsupportedError, match="no gradient can flow"):
        y.sum().backward()


def test_a_gradient_flows_around_the_chip():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    view, constant = on_the_chip(lambda x: (x[1:], x.detach() * 10))(x)
    (view * constant).sum().backward()
    assert x.grad.tolist() == [0, 30]
    with torch.no_grad():
        assert not on_the_chip(lambda x: x * 2)(x).requires_grad


@pytest.mark.parametrize(
    ("function", "array"),
    [
        (lambda x, a: x + torch.from_numpy(a), np.arange(4, dtype=np.float32)),
        (lambda x, a: x * torch.as_tensor(a).t().float()[0], np.arange(8.0).reshape(4, 2)),
        (lambda x, a: x[torch.tensor(a)], np.array([2, 0])),
        (lambda x, a: x * a, np.float32(1.5)),
        (lambda x, a: x * a, np.float64(1.5)),
        (lambda x, a: np.tanh(a * 2) + x.numpy(), np.arange(4, dtype=np.float32)),
    ],
)
def test_numpy_arguments(function, array):
    compiled, x = on_the_chip(function), seeded(4)
    for given in (array, array + 1):
        torch.testing.assert_close(compiled(x, given), function(x, given))
