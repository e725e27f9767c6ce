"""Many compiles at once: every combination of some settings, for one or more models."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tilewright.progress import track
from tilewright.sweep.points import Point, Row
from tilewright.sweep.results import Results
from tilewright.sweep.workers import on_cluster, on_processes


def sweep(points: Sequence[Point], path: Path, cluster: str | None, workers: int | None) -> list[Row]:
    """The points' rows, in their order. Each is saved as it ends, and those already saved are kept."""
    results = Results(path, points)
    if waiting := [point for point in points if not results.is_settled(point)]:
        with closing(on_cluster(waiting, cluster) if cluster else on_processes(waiting, workers)) as rows:
            for _ in track("Sweeping", waiting):
                results.add(next(rows))
    results.save()
    return results.rows()
