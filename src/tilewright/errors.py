"""Everything that Tilewright raises or warns of on purpose."""

from collections.abc import Mapping


class Error(Exception):
    """The base of every error that Tilewright raises."""


class InputError(Error, ValueError):
    """An argument, an input or a file is not what it must be."""


class UnsupportedError(Error):
    """The model does something that Tilewright cannot compile."""


class DoesNotFitError(Error):
    """The model needs more memory than the chip has. `report` holds the figures."""

    def __init__(self, message: str, report: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.report = dict(report or {})


class CheckError(Error):
    """A Graph, Plan or Program breaks one of its rules."""


class LostWorkerError(Error):
    """A Dask cluster has failed, or has lost a worker that the work cannot do without."""


class SaturationWarning(UserWarning):
    """Values were clipped to the largest that F16 or FP8 can hold, or a constant is too small for F16."""
