"""Where a call's cycles went, by source line."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly.source import Line


class ProfileLine(NamedTuple):
    line: int  # 0 for the caller, and for words that have no source
    text: str
    executions: int  # by all six workers together
    cycles: int


@dataclass(frozen=True)
class Profile:
    """Each cycle counts for one line, so the lines add up to the call."""

    lines: tuple[ProfileLine, ...]

    @property
    def cycles(self) -> int:
        return sum(line.cycles for line in self.lines)

    def __str__(self) -> str:
        rows = [f"{'line':>6} {'executions':>11} {'cycles':>11} {'share':>6}"]
        for line, text, executions, cycles in self.lines:
            shown = "".join(character if character.isprintable() else " " for character in text)
            rows.append(
                f"{line or '':>6} {executions:>11,} {cycles:>11,} {cycles / self.cycles:>6.1%}  {shown}"
            )
        return "\n".join(rows)


def profile_of(counts: Array, start: int, lines: Mapping[int, Line], cycles: int) -> Profile:
    """`counts` has the executions and cycles of each word from `start`. The rest are the caller's."""
    totals: defaultdict[Line, Array] = defaultdict(lambda: np.zeros(2, np.int64))
    totals[Line(0, "(the caller)")] += (1, cycles - counts[:, 1].sum())
    for index in np.flatnonzero(counts[:, 1]).tolist():
        line = lines.get(start + 4 * index, Line(0, "(words with no source)"))
        totals[line._replace(caller=None)] += counts[index]
    ordered = sorted(totals, key=lambda line: (line.file, line.number))
    return Profile(tuple(ProfileLine(x.number, x.text.strip(), *totals[x].tolist()) for x in ordered))
