"""Charts as SVG: panels of lines or of bars, side by side."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

Points = Sequence[tuple[float, float]]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#E69F00", "#009E73", "#56B4E9", "#D55E00", "#0072B2", "#CC79A7")
PANEL_WIDTH, HEIGHT = 420, 320
LEFT, RIGHT, TOP, BOTTOM = 60, 20, 64, 46  # The margins of a panel's plot.
BAR_PITCH, BAR_LEFT = 32, 140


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


AnyPanel = Panel | Bars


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
        low, at, high = (math.log10(v) if panel.logarithmic_x else v for v in (xs[0], x, xs[-1]))
        share = (at - low) / (high - low) if len(xs) > 1 else 0.5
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


def _draw_bars(bars: Bars) -> list[str]:
    parts = [_text(20, 26, bars.title, "start", ' font-weight="bold" font-size="15"')]
    parts.append(_text(20, 44, bars.subtitle, "start", ' fill="#666"'))
    scale = (PANEL_WIDTH - BAR_LEFT - 70) / max(bars.values.values())
    for i, (name, value) in enumerate(bars.values.items()):
        y, length = TOP + i * BAR_PITCH, value * scale
        colour, weight = ("#0072B2", ' font-weight="bold"') if i == 0 else ("#B4BCC4", "")
        shape = f'x="{BAR_LEFT}" y="{y}" width="{length:.1f}" height="22" rx="2"'
        parts.append(_text(BAR_LEFT - 8, y + 15, name, "end", weight))
        parts.append(f'<rect {shape} fill="{colour}"/>')
        label = _short(float(f"{value:.3g}"))
        parts.append(_text(BAR_LEFT + length + 6, y + 15, label, "start", weight))
    return parts


def render(panels: Sequence[AnyPanel]) -> str:
    """Panels of lines share a legend."""
    names = dict.fromkeys(name for p in panels if isinstance(p, Panel) for name in p.lines)
    colours = {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(names)}
    width = PANEL_WIDTH * len(panels)
    height = max(
        HEIGHT if isinstance(p, Panel) else TOP + BAR_PITCH * len(p.values) + 8 for p in panels
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    x = LEFT
    for name, colour in colours.items():
        parts += [f'<circle cx="{x}" cy="18" r="5" fill="{colour}"/>']
        parts += [_text(x + 10, 22, name, "start")]
        x += 36 + 7 * len(name)
    for i, panel in enumerate(panels):
        drawing = _draw_panel(panel, colours) if isinstance(panel, Panel) else _draw_bars(panel)
        parts += [f'<g transform="translate({i * PANEL_WIDTH})">', *drawing, "</g>"]
    return "\n".join([*parts, "</svg>\n"])
