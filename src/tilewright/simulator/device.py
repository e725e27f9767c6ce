"""The simulated chip, or chips, that all of a Program's entry points run on."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, overload
from weakref import WeakSet

from tilewright.errors import Error
from tilewright.program import Executable
from tilewright.program.system import System
from tilewright.simulator.chip import Chip
from tilewright.simulator.machine import Machine


class Device:
    """It loads them when it is first used, and lends them to one thread at a time."""

    def __init__(self, state: list[Any] | None = None) -> None:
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
                chip = Machine(program) if isinstance(program, System) else Chip(program)
                if self._state_to_load:
                    chip.set_state(self._state_to_load)
                self._chip = chip
            self._chip.program = program
            self._state_is_torn = program.has_state
            yield self._chip
            self._state_is_torn = False

    def reset(self) -> None:
        """Give the state its first values again."""
        with self._lock:
            self._state_to_load = None
            self._state_is_torn = False
            if self._chip:
                self._chip.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads a chip of its own, and goes on from this one's state."""
        with self._lock:
            state = self._chip.copy_state() if self._chip else self._state_to_load
            return Device, (state,), {"_state_is_torn": self._state_is_torn}


_DEVICES: "WeakSet[Device]" = WeakSet()


def _release_locks_of_other_threads() -> None:
    """A forked child has only the thread that forked, so a run that another had begun will never end."""
    for device in list(_DEVICES):
        device._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_locks_of_other_threads)
