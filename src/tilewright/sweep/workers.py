"""Where points are compiled. Rows come back in the order in which they end."""

import multiprocessing
import signal
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from tilewright.errors import Error, InputError
from tilewright.extras import require_extra
from tilewright.parallel import threads
from tilewright.sweep.points import FAILED, Point, Row, evaluate

USUAL_WORKERS = 4
"""At most, by default: each may take several GB."""
CONNECTING_SECONDS = 10


def on_processes(points: Sequence[Point], workers: int | None) -> Generator[Row, None, None]:
    count, before = (
        min(workers or min(threads(), USUAL_WORKERS), len(points)),
        set(multiprocessing.active_children()),
    )
    ignoring = signal.SIGINT, signal.SIG_IGN  # Ctrl-C is for this process, which then ends the others
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), signal.signal, ignoring) as pool:
        try:
            for future in as_completed([pool.submit(evaluate, point) for point in points]):
                yield future.result()
        except BrokenProcessPool:
            raise Error(
                "a worker was killed, perhaps for lack of memory. "
                "The finished rows are saved: run this again, with fewer --workers"
            ) from None
        finally:
            for process in set(multiprocessing.active_children()) - before:
                process.terminate()


def on_cluster(points: Sequence[Point], address: str) -> Generator[Row, None, None]:
    """Dask gives the points of a worker that dies to another."""
    require_extra("dask", "distributed")
    import distributed

    try:
        client = distributed.Client(address, timeout=CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        futures = {client.submit(evaluate, point, pure=False): point for point in points}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except distributed.KilledWorker:
                yield futures[future].row(FAILED, "every worker that tried it died")
            except (CancelledError, OSError, ImportError) as error:
                raise Error(
                    f"the cluster failed: {error}. The finished rows are saved: run this again"
                ) from error
