"""Runs of several servers that take turns, so that the machine's drift touches them alike."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from harness.command import Settings
from harness.report import Median, Section


class Rounds:
    """Calls `measure` with each name in turn, `rounds` times over unless --rounds is given.

    A figure is named by its attribute in what `measure` returns.
    """

    def __init__(
        self,
        settings: Settings,
        names: Iterable[str],
        measure: Callable[[str], object],
        rounds: int,
    ) -> None:
        self._runs: dict[str, list[object]] = {name: [] for name in names}
        for _ in range(settings.arguments.rounds or rounds):
            for name, runs in self._runs.items():
                runs.append(measure(name))

    def values(self, name: str, figure: str) -> Sequence[float]:
        return [attrgetter(figure)(run) for run in self._runs[name]]

    def median(self, name: str, figure: str) -> Median:
        return Median(self.values(name, figure))

    def ratio(self, name: str, base: str, figure: str) -> Median:
        """Of the two runs of each round."""
        pairs = zip(self.values(name, figure), self.values(base, figure), strict=True)
        return Median(ours / theirs for ours, theirs in pairs)

    def errors(self, name: str) -> int:
        return round(sum(self.values(name, "errors")))

    def judge_lead(self, section: Section, row: str, name: str, figure: str) -> str:
        """`name` must have more of `figure` than each of the others. A miss names who is ahead."""
        others = [other for other in self._runs if other != name]
        holds = {other: self.ratio(name, other, figure) > 1 for other in others}
        return section.judge_all(row, holds, self.errors(name))
