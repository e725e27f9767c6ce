"""Where points are compiled. Rows come back in the order in which they end."""

import multiprocessing
import signal
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from typing import NamedTuple

from tilewright.cluster import Cluster, Future, KilledWorkersError
from tilewright.errors import Error, LostWorkerError
from tilewright.parallel import threads
from tilewright.sweep.points import FAILED, Point, Row, evaluate

USUAL_WORKERS = 4
"""The most local processes that are started by default. Each may take several GB."""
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
    with closing(Cluster(address, wait_seconds)) as cluster:
        try:
            futures = {cluster.submit(evaluate, point): point for point in points}
            while futures:
                for future in cluster.finished(list(futures)):
                    yield _row_of(cluster, future, futures.pop(future))
        except LostWorkerError as error:
            raise Error(f"{error}. {RESUME}") from error


def _row_of(cluster: Cluster, future: Future, point: Point) -> Row:
    try:
        return dict(cluster.result(future))
    except KilledWorkersError:
        return point.row(FAILED, "every worker that tried it died")
