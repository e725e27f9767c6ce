"""Several chips on a real Dask scheduler, with workers on loopback."""

import gc
import signal
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from dask_cluster import dask_process
from distributed import Client
from support import assert_close, normal, small_network

import tilewright as tw
from tilewright.cluster import Cluster

OPTIONS = {"tiles": 6, "effort": 0, "precision": "f16"}


class Processes:
    def __init__(self, stack, folder):
        self.stack, file = stack, folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", "--port=0", f"--scheduler-file={file}", has_tilewright=False
        )
        self.client = stack.enter_context(Client(scheduler_file=file, set_as_default=False, timeout=120))
        self.address = self.client.scheduler.address
        self.workers = {}

    def _start(self, *arguments, **options):
        return self.stack.enter_context(dask_process(*arguments, **options))

    def with_workers(self, count):
        self.workers = {name: x for name, x in self.workers.items() if x.poll() is None}
        while len(self.workers) < count:
            name = f"worker{time.monotonic_ns()}"
            options = ["--no-nanny", "--nthreads=1", f"--name={name}"]
            self.workers[name] = self._start("worker", self.address, *options, has_tilewright=True)
        self.client.wait_for_workers(count, timeout=120)
        return self.address

    def kill(self, name):
        self.workers[name].kill()
        self.workers.pop(name).wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Processes(stack, tmp_path_factory.mktemp("dask"))


def counter():
    """Two products of a state that grows by one in each run."""
    g = tw.Graph()
    total = g.state("total", normal(4, 16))
    g.update_state(total, g.map("add", total, 1))
    first, second = (g.constant(normal(16, 16, seed=seed, scale=0.25)) for seed in range(2))
    g.output(g.matmul(g.map("relu", g.matmul(total, first)), second))
    return g


@pytest.mark.parametrize(("chips", "parallel"), [(3, "pipeline"), (2, "tensor")])
def test_a_cluster_gives_the_local_outputs_and_cycles(cluster, chips, parallel, tmp_path):
    address, x = cluster.with_workers(2), normal(37, 48)
    local = tw.compile(small_network(), chips=chips, parallel=parallel, **OPTIONS)
    remote = tw.compile(small_network(), chips=chips, parallel=parallel, cluster=address, **OPTIONS)
    assert remote.report("summary") == local.report("summary")
    np.testing.assert_array_equal(remote(x), local(x))
    local.save(tmp_path / "saved.twp")
    np.testing.assert_array_equal(tw.load(tmp_path / "saved.twp", cluster=address)(x), local(x))


def test_a_workers_warnings_and_errors_arrive(cluster):
    options = {"chips": 2, "parallel": "pipeline", "cluster": cluster.with_workers(2), "precision": "f16"}
    g = tw.Graph()
    g.output(
        g.matmul(g.matmul(g.input("x", (4, 8)), g.constant(normal(8, 8))), g.constant(100 * normal(8, 8)))
    )
    with pytest.warns(tw.SaturationWarning):
        tw.compile(g, tiles=2, **options)(normal(4, 8) * 1000)
    with pytest.raises(tw.DoesNotFitError, match="on chip") as refusal:
        tw.compile(small_network(rows=3000), tiles=1, effort=0, **options)
    assert refusal.value.report["fits"] is False


def test_a_worker_that_dies_with_chips_ends_the_run_and_the_others_take_over(cluster):
    program = tw.compile(counter(), chips=2, parallel="pipeline", cluster=cluster.with_workers(2), **OPTIONS)
    first = program()
    assert not np.array_equal(program(), first)
    cluster.kill(min(cluster.workers))
    with pytest.raises(tw.Error, match="simulated chips are lost"):
        program()
    with pytest.raises(tw.Error, match=r"call reset\(\)"):
        program()
    program.reset()
    np.testing.assert_array_equal(program(), first)


def test_a_worker_that_dies_while_it_compiles_is_replaced(cluster):
    address, done, x = cluster.with_workers(2), threading.Event(), normal(37, 48)

    def kill_one_that_is_busy():
        while not done.wait(0.01):
            if busy := [worker for worker, tasks in cluster.client.processing().items() if tasks]:
                return cluster.kill(cluster.client.scheduler_info()["workers"][busy[0]]["name"])
        return None

    killer = threading.Thread(target=kill_one_that_is_busy)
    killer.start()
    try:
        program = tw.compile(small_network(), chips=3, parallel="pipeline", cluster=address, **OPTIONS)
    finally:
        done.set()
        killer.join()
    assert len(cluster.workers) == 1
    assert_close(program(x), small_network().evaluate(x)[0], "f16")


@contextmanager
def frozen(process, monkeypatch):
    monkeypatch.setattr("tilewright.cluster.SILENT_SECONDS", 5)
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_frozen_worker_ends_the_run_and_gets_no_more_work(cluster, monkeypatch):
    options = {"chips": 2, "parallel": "pipeline", "cluster": cluster.with_workers(2), **OPTIONS}
    program = tw.compile(counter(), **options)
    first = program()
    with frozen(cluster.workers[min(cluster.workers)], monkeypatch):
        with pytest.raises(tw.Error, match=r"worker \S+ has not answered"):
            program()
        np.testing.assert_array_equal(tw.compile(counter(), **options)(), first)


def test_work_that_avoids_a_frozen_worker_ends_when_the_others_die(cluster, monkeypatch):
    with closing(Cluster(cluster.with_workers(2))) as ours:
        silent, other = sorted(cluster.workers)
        with frozen(cluster.workers[silent], monkeypatch):
            while len(ours.workers()) > 1:
                time.sleep(0.1)
            future = ours.submit(time.sleep, 60)
            cluster.kill(other)
        with pytest.raises(tw.Error, match="every worker that could take the work has died"):
            ours.result(future)


def test_a_frozen_scheduler_ends_the_run(cluster, monkeypatch):
    program = tw.compile(counter(), chips=2, cluster=cluster.with_workers(2), **OPTIONS)
    program()
    with frozen(cluster.scheduler, monkeypatch):
        for work in (program, lambda: tw.compile(counter(), chips=2, cluster=cluster.address, **OPTIONS)):
            with pytest.raises(tw.Error, match=r"scheduler at \S+ has not answered"):
                work()


def test_an_old_program_may_be_collected_while_dask_starts_another_client(cluster, monkeypatch):
    options = {"chips": 2, "parallel": "pipeline", "cluster": cluster.with_workers(2), **OPTIONS}
    programs = [tw.compile(counter(), **options)]
    first = programs[0]()
    run = threading.Thread.run

    def collect_and_run(thread):
        if thread.name == "IO loop":
            programs.clear()
            gc.collect()
        run(thread)

    monkeypatch.setattr(threading.Thread, "run", collect_and_run)
    np.testing.assert_array_equal(tw.compile(counter(), **options)(), first)
    assert not programs


def test_one_chip_stays_on_this_computer(cluster):
    with pytest.warns(UserWarning, match="only one chip"):
        program = tw.compile(counter(), cluster=cluster.address, **OPTIONS)
    assert_close(program(), counter().evaluate()[0], "f16")


def test_a_scheduler_that_dies_ends_the_run(cluster):
    """It comes last, since it ends the cluster."""
    program = tw.compile(counter(), chips=2, cluster=cluster.with_workers(1), **OPTIONS)
    program()
    cluster.scheduler.kill()
    with pytest.raises(tw.Error, match="failed"):
        program()
