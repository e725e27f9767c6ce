import tomllib
from pathlib import Path

import pytest
import torch
from torch import nn
from torch_models import Counter, Function, seeded

import tilewright as tw
from tilewright import api, torch_backend


@pytest.fixture
def compiles(monkeypatch):
    """The example inputs of each call of `tw.compile`."""
    torch.compiler.reset()
    calls, prepare_model = [], api.prepare_model
    monkeypatch.setattr(
        api,
        "prepare_model",
        lambda graph, *rest, **more: calls.append(graph) or prepare_model(graph, *rest, **more),
    )
    return calls


def compiled(module, **options):
    return torch.compile(module, backend=torch_backend.backend, options={"tiles": 3, **options})


def test_the_entry_point_names_the_backend():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["torch_dynamo_backends"] == {
        "tilewright": f"{torch_backend.__name__}:backend"
    }


def test_weights_stay_on_the_chip_until_they_or_the_shapes_change(compiles):
    module = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.ReLU()).eval()
    on_chip = compiled(module)
    for rows in (3, 3, 5, 7, 5):
        torch.testing.assert_close(on_chip(seeded(rows, 6)), module(seeded(rows, 6)))
    assert [[x.shape for x in graph.entries[0].block.inputs] for graph in compiles] == [
        [(3, 6)],
        [(5, 6)],
        [(7, 6)],
    ]
    with torch.no_grad():
        module[0].weight.mul_(2)
    torch.testing.assert_close(on_chip(seeded(5, 6)), module(seeded(5, 6)))


def test_numbers_that_vary_and_buffers_that_change(compiles):
    x, scale, counter = seeded(4), compiled(Function(lambda x, k: x * k)), compiled(Counter())
    torch.testing.assert_close([scale(x, 1.5), scale(x, 2.5), scale(x, 0.5)], [x * 1.5, x * 2.5, x * 0.5])
    torch.testing.assert_close([counter(x), counter(x), counter(x)], [x, 2 * x, 3 * x])


def test_what_is_unsupported_is_refused_with_its_line_and_never_run_on_the_host(compiles):
    with pytest.raises(tw.UnsupportedError, match=r"digamma, at test_torch_backend.py:\d+"):
        compiled(Function(lambda x: x.digamma()))(seeded(4))
    with pytest.raises(Exception, match="no option named 'speed'"):
        compiled(nn.ReLU(), speed=11)(seeded(4))
