"""Simulated chips that live on the workers of a Dask cluster. Only a link phase's bytes travel in a run."""

from collections.abc import Callable, Mapping, Sequence

from tilewright.cluster import Cluster
from tilewright.errors import LostWorkerError
from tilewright.program import Executable
from tilewright.progress import track
from tilewright.simulator.stepper import Answer, Stepper


class ClusterSteppers:
    """Steppers on workers, which take the chips in turn, so that neighbours can run at the same time."""

    def __init__(self, chips: Sequence[Executable], address: str) -> None:
        self._cluster = Cluster(address)
        self._cluster.close_with(self)
        workers = self._cluster.workers()
        self._workers = [workers[number % len(workers)] for number in range(len(chips))]
        self._kept = [
            self._cluster.keep(worker, Stepper, chip)
            for worker, chip in zip(self._workers, track("Loading the chips", chips), strict=True)
        ]

    def call(self, work: Mapping[int, Callable[[Stepper], Answer]]) -> dict[int, Answer]:
        cluster = self._cluster
        try:
            futures = {x: cluster.apply(self._workers[x], self._kept[x], work[x]) for x in work}
            return {chip: cluster.result(future, self._workers) for chip, future in futures.items()}
        except LostWorkerError as error:
            raise LostWorkerError(
                f"{error}, and its simulated chips are lost. The next run loads them on the workers that are "
                "left, though a program with state must first be reset"
            ) from error
