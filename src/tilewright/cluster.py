"""Running our functions on the workers of a Dask cluster.

A scheduler unpickles every task. Ours are only bytes to it, so it needs no Tilewright. No wait is endless:
each one ends with an error if the scheduler, or a worker that it needs, is gone or has stopped answering.
"""

import concurrent.futures
import io
import operator
import pickle
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tilewright.arrays import distinct
from tilewright.errors import Error, InputError, LostWorkerError
from tilewright.extras import require_extra

CONNECTING_SECONDS, POLLING_SECONDS = 10, 0.2
WAIT_SECONDS = 30
"""How long a cluster may have no workers, by default."""
SILENT_SECONDS = 60
"""How long a scheduler or a worker may go without a sign of life. Even a busy one gives them often."""

Future = Any
"""Dask's type of that name. It is not imported, since Dask is an optional dependency."""


class Cluster:
    """A connection to a Dask scheduler. Closing it frees all that its workers hold for us."""

    def __init__(self, address: str, wait_seconds: float = WAIT_SECONDS) -> None:
        require_extra("dask", "distributed")
        import distributed

        self.address = address
        self.wait_seconds = wait_seconds
        self._allowed: dict[str, list[str]] = {}  # for each task that must avoid a frozen worker, the others
        connect = partial(distributed.Client, address, timeout=CONNECTING_SECONDS, set_as_default=False)
        try:
            self._client = self._ask_scheduler(connect)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error

    def close(self) -> None:
        with suppress(TimeoutError):  # a frozen scheduler does not answer
            self._client.close(CONNECTING_SECONDS)

    def close_with(self, owner: object) -> None:
        """Close the connection once `owner` has been collected.

        Python may collect it in any thread, even one that Dask is waiting for, so another thread closes it.
        """
        weakref.finalize(owner, _in_background, self.close).atexit = False

    def workers(self) -> list[str]:
        """The addresses of the workers that answer, once there are any."""
        start, warned = time.monotonic(), False
        while not (workers := sorted(x for x, answers in self._roll_call().items() if answers)):
            if time.monotonic() - start > self.wait_seconds:
                raise LostWorkerError(
                    f"the Dask scheduler at {self.address} has had no workers for {self.wait_seconds:g} "
                    "seconds. Start some with `dask worker`"
                )
            if not warned:
                message = f"the cluster has no workers: waiting up to {self.wait_seconds:g} seconds"
                warnings.warn(message, stacklevel=1)
                warned = True
            time.sleep(POLLING_SECONDS)
        return workers

    def submit(self, function: Callable[..., object], *arguments: object) -> Future:
        """Call a function on any worker. If that dies, Dask calls it again on another."""
        roll, call = self._roll_call(), _call(_answer, function, *arguments)
        # Dask keeps giving work to a frozen worker for minutes, even if it is told to prefer the others.
        allowed = None if all(roll.values()) else self.workers()
        with self._reporting_failures(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(pickle.loads, call, workers=allowed, pure=False)
        if allowed:
            self._allowed[future.key] = allowed
        return future

    def keep(self, worker: str, make: Callable[..., object], *arguments: object) -> Future:
        """Make an object on one worker, where it stays for `apply`."""
        send = partial(self._client.scatter, [_call(_Kept, make, *arguments)], workers=[worker], hash=False)
        (call,) = self._transfer(send, [worker])
        with self._reporting_failures():
            return self._client.submit(pickle.loads, call, workers=[worker], pure=False)

    def apply(self, worker: str, kept: Future, function: Callable[[Any], object]) -> Future:
        """Call a function on an object that a worker keeps."""
        with self._reporting_failures():
            return self._client.submit(operator.call, kept, _pickled(function), workers=[worker], pure=False)

    def finished(self, futures: Sequence[Future]) -> list[Future]:
        """Wait until some of the futures end."""
        while not (done := self._finished_soon(futures)):
            self.workers()
        return done

    def result(self, future: Future, needed: Collection[str] = ()) -> Any:
        """What the function returned. What it raised, or warned of, is raised or warned of here.

        `needed` are the workers that it cannot do without.
        """
        while not self._finished_soon([future]):
            roll = self._roll_call()
            self._require([*needed, *self._frozen_with(future, roll)], roll)
        pickled = self._transfer(future.result, needed)
        answer: _Answer = pickle.loads(pickled)
        for warning in answer.warnings:
            warnings.warn(warning, stacklevel=2)
        if answer.error:
            raise answer.error
        return answer.value

    def _finished_soon(self, futures: Sequence[Future]) -> list[Future]:
        import distributed

        if not any(future.done() for future in futures):
            # A cancelled future has ended too, and fetching its result says why.
            ignored = suppress(TimeoutError, concurrent.futures.CancelledError)
            with self._reporting_failures(), ignored, self._client.as_current():
                distributed.wait(futures, POLLING_SECONDS, "FIRST_COMPLETED")
            self._require_allowed(futures)
        return [future for future in futures if future.done()]

    def _transfer(self, request: Callable[[], Any], needed: Collection[str]) -> Any:
        """Send or fetch data, which may take any time while the `needed` workers answer."""
        pending = _in_background(request)
        while concurrent.futures.wait([pending], POLLING_SECONDS).not_done:
            self._require(needed, self._roll_call())
        if pending.exception():
            self._require(needed, self._roll_call())  # which names the cause better than Dask does
        with self._reporting_failures():
            return pending.result()

    def _frozen_with(self, future: Future, roll: Mapping[str, bool]) -> list[str]:
        """The worker that has a future's task, if it has stopped answering."""
        if not (frozen := [worker for worker, answers in roll.items() if not answers]):
            return []
        with self._reporting_failures():
            tasks = self._ask_scheduler(partial(self._client.processing, frozen))
        return [worker for worker, keys in tasks.items() if future.key in keys]

    def _require(self, needed: Collection[str], roll: Mapping[str, bool]) -> None:
        for worker in needed:
            if worker not in roll:
                raise LostWorkerError(f"the cluster's worker {worker} has died")
            if not roll[worker]:
                raise LostWorkerError(
                    f"the cluster's worker {worker} has not answered for {SILENT_SECONDS} seconds"
                )
        if not any(roll.values()):
            self.workers()

    def _require_allowed(self, futures: Sequence[Future]) -> None:
        """A task that only some workers may run would wait for ever once those are gone."""
        if limited := [self._allowed[x.key] for x in futures if x.key in self._allowed and not x.done()]:
            roll = self._roll_call()
            if not all(any(roll.get(worker) for worker in allowed) for allowed in limited):
                raise LostWorkerError("every worker that could take the work has died or stopped answering")

    def _roll_call(self) -> dict[str, bool]:
        """Whether each worker that the scheduler knows has lately given a sign of life."""

        def silences(dask_scheduler: Any) -> dict[str, float]:
            """It is nested so that it is pickled by value, since the scheduler may have no Tilewright."""
            return {address: time.time() - x.last_seen for address, x in dask_scheduler.workers.items()}

        if self._client.scheduler is None:  # the client has given up reconnecting
            raise LostWorkerError(f"the cluster at {self.address} failed: its scheduler is gone")
        with self._reporting_failures():
            seconds = self._ask_scheduler(partial(self._client.run_on_scheduler, silences))
        return {address: x < SILENT_SECONDS for address, x in seconds.items()}

    def _ask_scheduler(self, request: Callable[[], Any]) -> Any:
        pending = _in_background(request)
        if concurrent.futures.wait([pending], SILENT_SECONDS).not_done:
            raise LostWorkerError(
                f"the Dask scheduler at {self.address} has not answered for {SILENT_SECONDS} seconds"
            )
        return pending.result()

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        import distributed

        closed = getattr(distributed.client, "ClosedClientError", OSError)  # which Dask 2024.8 lacks
        try:
            yield
        except ImportError as error:
            raise Error(
                f"a worker of the cluster cannot do the work: {error}. "
                f"Install Tilewright {_version()} on every worker"
            ) from error
        except distributed.KilledWorker as error:
            raise KilledWorkersError("every worker that tried it died, perhaps for lack of memory") from error
        except (concurrent.futures.CancelledError, OSError, closed) as error:
            raise LostWorkerError(f"the cluster at {self.address} failed: {error}") from error


class KilledWorkersError(LostWorkerError):
    """One task has killed several workers in turn."""


def _in_background(request: Callable[[], Any]) -> concurrent.futures.Future[Any]:
    """Dask's client waits for a frozen process without end, so it is called in a thread that we can leave."""
    pending: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def run() -> None:
        try:
            pending.set_result(request())
        except BaseException as error:
            pending.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return pending


# What runs on a worker


class _Answer(NamedTuple):
    value: object
    error: Error | None
    warnings: list[Warning]


def _answer(function: Callable[..., object], *arguments: object) -> bytes:
    """Call a function, and pickle what came of it."""
    value, error = None, None
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            value = function(*arguments)
        except Error as raised:
            error = raised
    return _pickled(_Answer(value, error, [x.message for x in caught if isinstance(x.message, UserWarning)]))


class _Kept:
    """An object that changes, and so must stay in its worker's memory."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._object = make(*arguments)

    def __call__(self, function: bytes) -> bytes:
        return _pickled(_Answer(pickle.loads(function)(self._object), None, []))

    def __reduce__(self) -> NoReturn:
        raise TypeError("it must not be copied to another worker, or to disk")


def _version() -> str:
    return str(sys.modules["tilewright"].__version__)


def _call_in_version(version: str, call: bytes) -> object:
    if version != _version():
        raise ImportError(f"it has Tilewright {_version()}")
    function, *arguments = pickle.loads(call)
    return function(*arguments)


class _Call(NamedTuple):
    """A pickle that makes its call when it is loaded."""

    call: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _call_in_version, (_version(), self.call)


def _call(function: Callable[..., object], *arguments: object) -> bytes:
    return pickle.dumps(_Call(_pickled((function, *arguments))))


def _pickled(item: object) -> bytes:
    """Pickle arrays with their broadcasts and their order in memory, since a plan depends on both."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, x: Any) -> Any:
            if type(x) is not np.ndarray or not x.size or (x.flags.c_contiguous and all(x.strides)):
                return super().reducer_override(x)
            stored = distinct(x)
            order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
            return _restored, (stored.transpose(order).copy(), np.argsort(order).tolist(), x.shape)

    written = io.BytesIO()
    Pickler(written, pickle.HIGHEST_PROTOCOL).dump(item)
    return written.getvalue()


def _restored(stored: Any, order: list[int], shape: tuple[int, ...]) -> Any:
    return np.broadcast_to(stored.transpose(order), shape)
