"""Line charts as SVG: panels side by side, under one legend."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

Points = Sequence[tuple[float, float]]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#E69F00", "#009E73", "#56B4E9", "#D55E00", "#0072B2", "#CC79A7")
PANEL_WIDTH, HEIGHT = 420, 320
LEFT, RIGHT, TOP, BOTTOM = 60, 20, 64, 46  # The margins of a panel's plot.


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    lines: Mapping[str, Points]  # By name. A name has the same colour in every panel.
    logarithmic: bool = False


def _text(x: float, y: float, text: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{extra}>{escape(text)}</text>'


def _short(value: float) -> str:
    for limit, suffix in ((1e6, "M"), (1e3, "K")):
        if value >= limit:
            return f"{value / limit:g}{suffix}"
    return f"{value:g}"


def y_ticks(values: Sequence[float], logarithmic: bool) -> list[float]:
    """Round, evenly spaced values that enclose `values`. A linear axis starts at zero."""
    if logarithmic:
        low = math.floor(math.log10(min(values)))
        high = max(math.ceil(math.log10(max(values))), low + 1)
        return [10.0**power for power in range(low, high + 1)]
    top = max(values) or 1
    unit = 10.0 ** math.floor(math.log10(top / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 >= top)
    return [step * i for i in range(math.ceil(top / step) + 1)]


def _draw_panel(panel: Panel, colours: Mapping[str, str]) -> list[str]:
    everything = [point for line in panel.lines.values() for point in line]
    xs = sorted({x for x, _ in everything})
    ys = y_ticks([y for _, y in everything], panel.logarithmic)
    right, bottom = PANEL_WIDTH - RIGHT, HEIGHT - BOTTOM

    def across(x: float) -> float:
        share = (x - xs[0]) / (xs[-1] - xs[0]) if len(xs) > 1 else 0.5
        return LEFT + 16 + share * (right - LEFT - 32)

    def down(y: float) -> float:
        low, at, high = (math.log10(v) if panel.logarithmic else v for v in (ys[0], y, ys[-1]))
        return bottom - (at - low) / (high - low) * (bottom - TOP)

    middle = (LEFT + right) / 2
    parts = [_text(middle, TOP - 14, panel.title, extra=' font-weight="bold"')]
    parts.append(_text(middle, HEIGHT - 10, panel.x_label))
    parts += [_text(across(x), bottom + 18, _short(x)) for x in xs]
    for y in ys:
        parts.append(f'<path d="M{LEFT} {down(y):.1f}H{right}" stroke="#ddd"/>')
        parts.append(_text(LEFT - 6, down(y) + 4, _short(y), "end"))
    for name, line in panel.lines.items():
        dots = [(f"{across(x):.1f}", f"{down(y):.1f}") for x, y in line]
        path = " ".join(f"{x},{y}" for x, y in dots)
        colour = colours[name]
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in dots]
    return parts


def render(panels: Sequence[Panel]) -> str:
    names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
    colours = {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(names)}
    width = PANEL_WIDTH * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    x = LEFT
    for name, colour in colours.items():
        parts += [f'<circle cx="{x}" cy="18" r="5" fill="{colour}"/>']
        parts += [_text(x + 10, 22, name, "start")]
        x += 36 + 7 * len(name)
    for i, panel in enumerate(panels):
        shift = f'<g transform="translate({i * PANEL_WIDTH})">'
        parts += [shift, *_draw_panel(panel, colours), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
