"""Many compiles at once: every combination of some settings, for one or more models."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tilewright.progress import track
from tilewright.sweep.points import Point, Row
from tilewright.sweep.results import Results
from tilewright.sweep.workers import Workers, on_cluster, on_processes


def sweep(points: Sequence[Point], path: Path, workers: Workers) -> list[Row]:
    """The points' rows, in their order. Each is saved as it ends, and those already saved are kept."""
    results = Results(path, points)
    if waiting := [point for point in points if not results.is_settled(point)]:
        if workers.cluster:
            rows = on_cluster(waiting, workers.cluster, workers.wait_seconds)
        else:
            rows = on_processes(waiting, workers.processes)
        with closing(rows):
            for _ in track("Sweeping", waiting):
                results.add(next(rows))
    results.save()
    return results.rows()
