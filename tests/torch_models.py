"""Small PyTorch modules that several tests use."""

import pytest
import torch
from torch import nn

from tilewright.frontends import import_model

SCALAR_POSITIONS = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="older versions may not export an index that is a scalar tensor"
)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        return x * self.count.add_(1)


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def evaluated(model, *inputs):
    """A model's results from its Graph, in NumPy. This is quick, and tests the front end alone."""
    imported = import_model(model, inputs)
    outputs = imported.graph.evaluate(*imported.convention.flatten(inputs, {}))
    return imported.convention.rebuild(outputs)
