"""Charts as SVG: panels of lines or of bars, side by side.

matplotlib is a package of the distribution, so a benchmark that draws runs in /usr/bin/python3.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

Points = Sequence[tuple[float, float]]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#E69F00", "#009E73", "#56B4E9", "#D55E00", "#0072B2", "#CC79A7")
PANEL_WIDTH_IN, LINES_HEIGHT_IN, BARS_HEIGHT_IN = 4.4, 3.3, 1.8
# Text stays text, and the same figures give the same file.
SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "flare"}


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    lines: Mapping[str, Points]  # By name. A name has the same colour in every panel.
    logarithmic: bool = False
    logarithmic_x: bool = False


@dataclass(frozen=True)
class Bars:
    """Horizontal bars from zero. The first is the subject, and has the only colour."""

    title: str
    subtitle: str
    values: Mapping[str, float]


def _short(value: float) -> str:
    for limit, suffix in ((1e6, "M"), (1e3, "K")):
        if value >= limit:
            return f"{value / limit:g}{suffix}"
    return f"{value:g}"


def _draw_lines(axes: Axes, panel: Panel, colours: Mapping[str, str]) -> None:
    for name, line in panel.lines.items():
        axes.plot([x for x, _ in line], [y for _, y in line], "o-", color=colours[name], label=name)
    axes.set_title(panel.title, weight="bold", size="medium")
    axes.set(xlabel=panel.x_label, xscale="log" if panel.logarithmic_x else "linear")
    if panel.logarithmic:
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(LogFormatter())  # Plain numbers, within a narrow range.
    else:
        axes.set_ylim(0, 1.08 * max(y for line in panel.lines.values() for _, y in line) or 1)
    axes.set_xticks(sorted({x for line in panel.lines.values() for x, _ in line}))
    axes.set_xticks([], minor=True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: _short(value))
    axes.grid(axis="y", color="#ddd")
    axes.spines[["top", "right"]].set_visible(False)


def _draw_bars(axes: Axes, bars: Bars) -> None:
    names, values = list(bars.values), list(bars.values.values())
    drawn = axes.barh(names, values, color=["#0072B2"] + ["#B4BCC4"] * (len(names) - 1))
    axes.bar_label(drawn, [_short(float(f"{value:.3g}")) for value in values], padding=4)
    axes.set_title(bars.title, weight="bold", size="medium")
    axes.set_xlabel(bars.subtitle, color="#666", size="small")
    axes.set(xlim=(0, 1.2 * max(values)), xticks=[], frame_on=False)
    axes.tick_params(left=False)
    axes.invert_yaxis()


def draw(panels: Sequence[Panel | Bars]) -> Figure:
    """Panels of lines share a legend."""
    names = dict.fromkeys(name for p in panels if isinstance(p, Panel) for name in p.lines)
    colours = {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(names)}
    size = (PANEL_WIDTH_IN * len(panels), LINES_HEIGHT_IN if names else BARS_HEIGHT_IN)
    figure = Figure(figsize=size, layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        if isinstance(panel, Panel):
            _draw_lines(axes, panel, colours)
        else:
            _draw_bars(axes, panel)
    if lines := {line.get_label(): line for axes in figure.axes for line in axes.lines}:
        above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
        figure.legend(lines.values(), lines.keys(), ncol=len(lines), frameon=False, **above)
    return figure


def render(panels: Sequence[Panel | Bars]) -> str:
    svg = io.StringIO()
    with matplotlib.rc_context(SVG_SETTINGS):
        draw(panels).savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    return svg.getvalue()
