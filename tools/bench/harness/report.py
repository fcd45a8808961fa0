"""Results as Markdown, for the terminal and for the sections of docs/benchmarks/results.md."""

import platform
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .process import CPUS, BenchmarkError


def number(value: float) -> str:
    """Three significant digits, and more only where the whole part has them."""
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if abs(value) >= 0.1 else 3
    return f"{value:,.{decimals}f}"


class Median(float):
    """The median of some runs. It prints with their spread: half of their range, as a share."""

    spread: float | None  # One run has none.

    def __new__(cls, runs: Iterable[float]) -> "Median":
        values = list(runs)
        median = super().__new__(cls, statistics.median(values))
        half_range = (max(values) - min(values)) / 2
        median.spread = half_range / (median or 1) if len(values) > 1 else None
        return median

    def __str__(self) -> str:
        return number(self) + ("" if self.spread is None else f" ±{self.spread:.0%}")


def table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    """Padded, so that it also reads well as text. Columns of numbers are set to the right."""
    body = list(rows)
    numeric = [any(not isinstance(row[i], str) for row in body) for i in range(len(header))]
    cells = [list(header)]
    cells += [[number(c) if type(c) is float else str(c) for c in row] for row in body]
    widths = [max(3, *(len(row[i]) for row in cells)) for i in range(len(header))]
    columns = list(zip(widths, numeric, strict=True))
    cells.insert(1, ["-" * (width - 1) + (":" if right else "-") for width, right in columns])

    def line(row: Sequence[str]) -> str:
        padded = (c.rjust(w) if r else c.ljust(w) for c, (w, r) in zip(row, columns, strict=True))
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, cells))


def describe_host() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    kernel = ".".join(platform.release().split(".")[:2])
    virtual = " in a virtual machine" if " hypervisor" in cpuinfo else ""
    return (
        f"{len(CPUS)} CPUs ({model[1] if model else platform.machine()}){virtual}, Linux {kernel}"
    )


def replace_section(page: str, name: str, text: str) -> str:
    """Returns `page` with `text` between the section's two markers."""
    begin, end = f"<!-- begin: {name} -->\n", f"<!-- end: {name} -->"
    before, began, rest = page.partition(begin)
    _, ended, after = rest.partition(end)
    if not (began and ended):
        raise BenchmarkError(f"the page needs the lines {begin.strip()} and {end}")
    return f"{before}{begin}{text}\n{end}{after}"


class Section:
    """What one part of a benchmark found. It prints each piece as it comes."""

    def __init__(self, name: str, chart_folder: Path) -> None:
        self.name = name
        self.misses: list[str] = []
        self._chart_folder = chart_folder
        self._blocks: list[str] = []

    def add(self, markdown: str) -> None:
        self._blocks.append(markdown)
        print(f"{markdown}\n", flush=True)

    def add_chart(self, name: str, caption: str, svg: str) -> None:
        path = self._chart_folder / f"{name}.svg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(svg)
        self._blocks.append(f"![{caption}]({path.parent.name}/{path.name})")
        print(f"Chart: {path}\n", flush=True)

    def judge(self, target: str, holds: bool, errors: float = 0) -> str:
        """Notes a verdict, and returns it in words. No target holds if a call failed."""
        if errors or not holds:
            self.misses.append(target)
        return f"**{errors:.0f} calls failed**" if errors else "holds" if holds else "**misses**"

    def judge_all(self, row: str, holds: Mapping[str, bool], errors: float = 0) -> str:
        """The same for a row with several targets. The verdict names those that are missed."""
        lost = ", ".join(figure for figure, held in holds.items() if not held)
        verdict = self.judge(f"{row} ({lost})" if lost else row, not lost, errors)
        return f"{verdict}: {lost}" if lost and not errors else verdict

    def write_to(self, page: Path) -> None:
        text = "\n\n".join([*self._blocks, f"Measured on {describe_host()}."])
        page.write_text(replace_section(page.read_text(), self.name, text))
