import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_close, normal, small_network
from torch_models import seeded

import tilewright as tw
from tilewright.frontends import import_model

INPUTS = [normal(37, 48, seed=seed) for seed in range(6)]


def test_two_programs_are_compiled_and_run_at_once_from_two_threads():
    def work(precision):
        program = tw.compile(small_network(), precision=precision, tiles=6, effort=0)
        return [program(x) for x in INPUTS]

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(work, ["f16", "fp8"])), [work("f16"), work("fp8")])


def test_threads_take_turns_to_trace_pytorch_models():
    x = seeded(3, 6)

    def work(layers):
        module = torch.nn.Sequential(*(torch.nn.Linear(6, 6) for _ in range(layers)), torch.nn.Mish(True))
        model = import_model(module, (x,))
        return model.graph.evaluate(x.numpy()), model.reference(x.numpy())

    with ThreadPoolExecutor(2) as pool:
        for got, wanted in pool.map(work, [9, 10, 11, 12]):
            assert_close(got, wanted)


def test_threads_take_turns_on_one_program(small_program):
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(small_program, INPUTS)), list(map(small_program, INPUTS)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_a_program_that_its_parent_was_running(small_program):
    wanted, context = small_program(INPUTS[0]), multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(False)
    child = context.Process(target=lambda: sending.send(small_program(INPUTS[0])), daemon=True)
    with small_program._device.running(small_program._executable):
        child.start()
    assert receiving.poll(120)
    np.testing.assert_array_equal(receiving.recv(), wanted)
    child.join()
