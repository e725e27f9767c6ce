"""Where points are compiled. Rows come back in the order in which they end."""

import multiprocessing
import pickle
import signal
import time
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

import tilewright
from tilewright.errors import Error, InputError
from tilewright.extras import require_extra
from tilewright.parallel import threads
from tilewright.sweep.points import FAILED, Point, Row, evaluate

USUAL_WORKERS = 4
"""The most local processes that are started by default. Each may take several GB."""
CONNECTING_SECONDS, POLLING_SECONDS = 10, 0.2
RESUME = "The finished rows are saved: run this again"


class Workers(NamedTuple):
    """Where to compile: on the Dask cluster at an address, or else in local processes."""

    cluster: str | None
    processes: int | None
    wait_seconds: float  # for which a cluster may have no workers


def on_processes(points: Sequence[Point], workers: int | None) -> Generator[Row, None, None]:
    count = min(workers or min(threads(), USUAL_WORKERS), len(points))
    before = set(multiprocessing.active_children())
    ignoring = signal.SIGINT, signal.SIG_IGN  # Ctrl-C is for this process, which then ends the others
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), signal.signal, ignoring) as pool:
        try:
            for future in as_completed([pool.submit(evaluate, point) for point in points]):
                yield future.result()
        except BrokenProcessPool:
            raise Error(
                f"a worker was killed, perhaps for lack of memory. {RESUME}, with fewer --workers"
            ) from None
        finally:
            for process in set(multiprocessing.active_children()) - before:
                process.terminate()


def on_cluster(points: Sequence[Point], address: str, wait_seconds: float) -> Generator[Row, None, None]:
    """Compile on a Dask cluster, which gives the points of a worker that dies to another."""
    require_extra("dask", "distributed")
    import distributed

    try:
        client = distributed.Client(address, timeout=CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        try:
            # The scheduler unpickles every task. It is sent only bytes, so that it needs no Tilewright.
            futures = {client.submit(pickle.loads, pickle.dumps(_Task(x)), pure=False): x for x in points}
            while futures:
                for future in _finished(client, list(futures), wait_seconds):
                    yield _row_of(future, futures.pop(future))
        except ImportError as error:
            raise Error(
                f"a worker of the cluster cannot compile: {error}. "
                f"Install Tilewright {tilewright.__version__} on every worker"
            ) from error
        except (CancelledError, OSError) as error:
            raise Error(f"the cluster failed: {error}. {RESUME}") from error


class _Task(NamedTuple):
    """A pickle that evaluates its point when it is loaded."""

    point: Point

    def __reduce__(self) -> tuple[Any, ...]:
        return _evaluate_in_version, (tilewright.__version__, pickle.dumps(self.point))


def _evaluate_in_version(version: str, point: bytes) -> Row:
    if version != tilewright.__version__:
        raise ImportError(f"it has Tilewright {tilewright.__version__}")
    return evaluate(pickle.loads(point))


def _finished(client: Any, futures: Sequence[Any], wait_seconds: float) -> list[Any]:
    """Wait until some of the futures end, or until the cluster has had no workers for too long."""
    last_worker_seen, warned = time.monotonic(), False
    while not (done := [future for future in futures if future.done()]):
        time.sleep(POLLING_SECONDS)
        if client.nthreads():
            last_worker_seen = time.monotonic()
        elif time.monotonic() - last_worker_seen > wait_seconds:
            raise Error(
                f"the Dask scheduler at {client.scheduler.address} has had no workers for {wait_seconds:g} "
                f"seconds. Start some with `dask worker`, or give a longer --wait. {RESUME}"
            )
        elif not warned:
            warnings.warn(f"the cluster has no workers: waiting up to {wait_seconds:g} seconds", stacklevel=1)
            warned = True
    return done


def _row_of(future: Any, point: Point) -> Row:
    import distributed

    try:
        return dict(future.result())
    except distributed.KilledWorker:
        return point.row(FAILED, "every worker that tried it died")
