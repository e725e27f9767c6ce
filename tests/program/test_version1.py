"""What users saved with version 1. Never write these files again: they stand for those."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_close, normal, small_network
from version1_models import MODELS

import tilewright as tw
from tilewright.kernels import Kernel
from tilewright.program.price_list import current_price_list

FOLDER = Path(__file__).parent / "version1"
REPORTS = ("summary", "barriers", "costs", "memory", "staging")


@pytest.fixture
def raise_prices(monkeypatch):
    """A function that makes every kernel a cycle dearer."""

    def change():
        cycles = Kernel.cycles
        monkeypatch.setattr(Kernel, "cycles", lambda kernel, calls: cycles(kernel, calls) + 1)
        current_price_list.cache_clear()

    yield change
    current_price_list.cache_clear()


def stored(name):
    """The outputs and the cycles that a program had when it was saved."""
    with np.load(FOLDER / f"{name}.npz") as file:
        return [file[key] for key in file.files if key != "cycles"], file["cycles"]


def inputs_of(name):
    return MODELS[name][0]()[1] if name in MODELS else [normal(37, 48)]


@pytest.mark.parametrize("name", [*MODELS, "network"])
def test_a_program_keeps_its_outputs_and_cycles_after_a_price_changes(name, raise_prices, tmp_path):
    raise_prices()
    tw.load(FOLDER / f"{name}.twp").save(tmp_path / "again.twp")
    outputs, cycles = stored(name)
    for program in (tw.load(FOLDER / f"{name}.twp"), tw.load(tmp_path / "again.twp")):
        assert program.cycles == cycles
        for got, wanted in zip(program.run(*inputs_of(name)).outputs, outputs, strict=True):
            assert_close(got, wanted, "model" if name == "tables" else "f16")
        assert any("older prices" in note for note in program.report("summary")["notes"])
    assert all(program.report(report) for report in REPORTS)


def test_a_program_of_today_also_outlives_a_change_of_price(small_program, raise_prices, tmp_path):
    small_program.save(tmp_path / "model.twp")
    assert tw.load(tmp_path / "model.twp").report("summary") == small_program.report("summary")
    raise_prices()
    assert tw.load(tmp_path / "model.twp").cycles == small_program.cycles


@pytest.mark.parametrize("name", MODELS)
def test_a_plan_still_applies(name):
    make, precision = MODELS[name]
    graph, inputs = make()
    saved = tw.load(FOLDER / f"{name}.twp").report("summary")
    target = FOLDER / "target.toml" if saved["target"] == "small" else saved["target"]
    program = tw.compile(graph, precision=precision, target=target, tiles=4, plan=FOLDER / f"{name}.toml")
    for got, wanted in zip(program.run(*inputs).outputs, stored(name)[0], strict=True):
        assert_close(got, wanted, precision)


def test_a_target_and_a_plan_still_apply_together():
    target, plan = FOLDER / "target.toml", FOLDER / "plan.toml"
    program = tw.compile(small_network(), precision="fp8", target=target, plan=plan)
    assert program.report("summary")["tiles"] == 4
    assert_close(program(normal(37, 48)), stored("network")[0][0], "fp8")
