"""The simulated chip, or chips, that all of a Program's entry points run on."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, overload
from weakref import WeakSet

from tilewright.errors import Error, LostWorkerError
from tilewright.program import Executable
from tilewright.program.system import System
from tilewright.simulator.chip import Chip
from tilewright.simulator.machine import Machine
from tilewright.simulator.remote import ClusterSteppers


class Device:
    """It loads them when it is first used, and lends them to one thread at a time."""

    def __init__(self, state: list[Any] | None = None, cluster: str | None = None) -> None:
        """`cluster` is the address of the Dask scheduler on whose workers several chips are to live."""
        self.cluster = cluster
        self._chip: Chip | Machine | None = None
        self._lock = threading.Lock()
        self._state_to_load = state  # in place of its first values
        self._state_is_torn = False
        _DEVICES.add(self)

    @overload
    def running(self, program: Executable) -> AbstractContextManager[Chip]: ...
    @overload
    def running(self, program: System) -> AbstractContextManager[Machine]: ...
    def running(self, program: Executable | System) -> AbstractContextManager[Chip | Machine]:
        """The chip or the chips, ready to run the entry point that `program` has selected."""
        return self._lend(program)

    @contextmanager
    def _lend(self, program: Any) -> Iterator[Chip | Machine]:
        with self._lock:
            if self._state_is_torn:
                raise Error("a run was interrupted while it changed the program's state: call reset() first")
            if self._chip is None:
                chip = self._load(program)
                if self._state_to_load:
                    chip.set_state(self._state_to_load)
                self._chip = chip
            self._chip.program = program
            self._state_is_torn = program.has_state
            try:
                yield self._chip
            except LostWorkerError:
                self._chip = None
                raise
            self._state_is_torn = False

    def _load(self, program: Executable | System) -> Chip | Machine:
        if isinstance(program, Executable):
            return Chip(program)
        program.require_weights()
        return Machine(program, ClusterSteppers(program.chips, self.cluster) if self.cluster else None)

    def reset(self) -> None:
        """Give the state its first values again."""
        with self._lock:
            self._state_to_load = None
            self._state_is_torn = False
            try:
                if self._chip:
                    self._chip.reset()
            except LostWorkerError:  # the next run loads new chips, which start with those values
                self._chip = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads a chip of its own, and goes on from this one's state."""
        with self._lock:
            state = self._chip.copy_state() if self._chip else self._state_to_load
            return Device, (state, self.cluster), {"_state_is_torn": self._state_is_torn}


_DEVICES: "WeakSet[Device]" = WeakSet()


def _release_locks_of_other_threads() -> None:
    """A forked child has only the thread that forked, so a run that another had begun will never end."""
    for device in list(_DEVICES):
        device._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_locks_of_other_threads)
