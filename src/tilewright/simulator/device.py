"""The one simulated chip that all of a Program's entry points run on."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from tilewright.arrays import Bytes
from tilewright.errors import Error
from tilewright.program import Executable
from tilewright.simulator.chip import Chip


class Device:
    """It loads its chip when it is first used, and lends it to one thread at a time."""

    def __init__(self, state: list[Bytes] | None = None) -> None:
        self._chip: Chip | None = None
        self._lock = threading.Lock()
        self._state_to_load = state  # in place of its first values
        self._state_is_torn = False
        _DEVICES.add(self)

    @contextmanager
    def running(self, program: Executable) -> Iterator[Chip]:
        """The chip, ready to run the entry point that `program` has selected."""
        with self._lock:
            if self._state_is_torn:
                raise Error("a run was interrupted while it changed the program's state: call reset() first")
            if self._chip is None:
                chip = Chip(program)
                for span, saved in zip(chip.state(), self._state_to_load or (), strict=False):
                    span[:] = saved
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
            state = [span.copy() for span in self._chip.state()] if self._chip else self._state_to_load
            return Device, (state,), {"_state_is_torn": self._state_is_torn}


_DEVICES: "WeakSet[Device]" = WeakSet()


def _release_locks_of_other_threads() -> None:
    """A forked child has only the thread that forked, so a run that another had begun will never end."""
    for device in list(_DEVICES):
        device._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_locks_of_other_threads)
