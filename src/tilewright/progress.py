"""How long stages tell whoever is watching that they advance. Nobody watches by default."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Watcher = Callable[[str, int, int], None]
"""Takes a stage's name, the steps done and the steps in all."""

_watcher: ContextVar[Watcher] = ContextVar("watcher", default=lambda stage, done, total: None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def track(stage: str, items: Sequence[Item]) -> Iterator[Item]:
    """Yield `items`, each as a step of `stage`."""
    tell = _watcher.get()
    for done, item in enumerate(items):
        tell(stage, done, len(items))
        yield item
    tell(stage, len(items), len(items))


@contextmanager
def busy(stage: str) -> Iterator[None]:
    """A stage of one step."""
    _watcher.get()(stage, 0, 1)
    yield
    _watcher.get()(stage, 1, 1)


_steps_done = Counter[str]()


@contextmanager
def one_more(stage: str) -> Iterator[None]:
    """A step of a stage that comes and goes, and whose number of steps is not known."""
    _watcher.get()(stage, _steps_done[stage], _steps_done[stage] + 1)
    yield
    _steps_done[stage] += 1
    _watcher.get()(stage, _steps_done[stage], _steps_done[stage])
