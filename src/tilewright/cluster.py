"""Running our functions on the workers of a Dask cluster.

A scheduler unpickles every task. Ours are only bytes to it, so it needs no Tilewright. No wait is endless:
each one ends with an error if the workers that it needs are gone.
"""

import io
import operator
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tilewright.arrays import distinct
from tilewright.errors import Error, InputError, LostWorkerError
from tilewright.extras import require_extra

CONNECTING_SECONDS, POLLING_SECONDS = 10, 0.2
WAIT_SECONDS = 30
"""How long a cluster may have no workers, by default."""

Future = Any
"""Dask's type of that name. It is not imported, since Dask is an optional dependency."""


class Cluster:
    """A connection to a Dask scheduler. Closing it frees all that its workers hold for us."""

    def __init__(self, address: str, wait_seconds: float = WAIT_SECONDS) -> None:
        require_extra("dask", "distributed")
        import distributed

        self.address = address
        self.wait_seconds = wait_seconds
        try:
            self._client = distributed.Client(address, timeout=CONNECTING_SECONDS, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error

    def close(self) -> None:
        self._client.close()

    def workers(self) -> list[str]:
        """The workers' addresses, once there are any."""
        start, warned = time.monotonic(), False
        with self._reporting_failures():
            while not (workers := sorted(self._client.nthreads())):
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
        with self._reporting_failures(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(pickle.loads, _call(_answer, function, *arguments), pure=False)

    def keep(self, worker: str, make: Callable[..., object], *arguments: object) -> Future:
        """Make an object on one worker, where it stays for `apply`."""
        with self._reporting_failures():
            (call,) = self._client.scatter([_call(_Kept, make, *arguments)], workers=[worker], hash=False)
            return self._client.submit(pickle.loads, call, workers=[worker], pure=False)

    def apply(self, worker: str, kept: Future, function: Callable[[Any], object]) -> Future:
        """Call a function on an object that a worker keeps."""
        with self._reporting_failures():
            return self._client.submit(operator.call, kept, _pickled(function), workers=[worker], pure=False)

    def finished(self, futures: Sequence[Future], needed: Collection[str] = ()) -> list[Future]:
        """Wait until some of the futures end. `needed` are the workers that they cannot do without."""
        import distributed

        while not (done := [future for future in futures if future.done()]):
            try:
                with self._reporting_failures(), self._client.as_current():
                    distributed.wait(futures, POLLING_SECONDS, "FIRST_COMPLETED")
            except TimeoutError:
                with self._reporting_failures():
                    lost = set(needed) - set(self._client.nthreads())
                if lost:
                    raise LostWorkerError(f"the cluster's worker {min(lost)} has died") from None
                self.workers()
        return done

    def result(self, future: Future, needed: Collection[str] = ()) -> Any:
        """What the function returned. What it raised, or warned of, is raised or warned of here."""
        while True:
            self.finished([future], needed)
            with suppress(TimeoutError), self._reporting_failures():  # its worker may die after it has ended
                answer: _Answer = pickle.loads(future.result(CONNECTING_SECONDS))
                break
        for warning in answer.warnings:
            warnings.warn(warning, stacklevel=2)
        if answer.error:
            raise answer.error
        return answer.value

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        import distributed

        try:
            yield
        except TimeoutError:
            raise
        except ImportError as error:
            raise Error(
                f"a worker of the cluster cannot do the work: {error}. "
                f"Install Tilewright {_version()} on every worker"
            ) from error
        except distributed.KilledWorker as error:
            raise KilledWorkersError("every worker that tried it died, perhaps for lack of memory") from error
        except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
            raise LostWorkerError(f"the cluster at {self.address} failed: {error}") from error


class KilledWorkersError(LostWorkerError):
    """One task has killed several workers in turn."""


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
