"""The ratios and their targets, as an SVG."""

import math
from collections.abc import Iterable, Iterator
from html import escape

from .report import Row

_WIDTH = 860
_MARGIN = 16
_LINE = 22
_LABELS_END = 340
_PLOT_START, _PLOT_END = 356, 730

# It has a ground of its own, so it can be read even on a page whose colours are not the system's.
_STYLE = """
text { font: 13px Helvetica, Arial, sans-serif; fill: #1f2328 }
.heading { font-weight: bold } .quiet { fill: #59636e }
.ground { fill: #ffffff } .grid { stroke: #d8dee4 } .even { stroke: #59636e }
.target { stroke: #1f2328; stroke-width: 2.5 }
.met { fill: #4493e0 } .missed { fill: #e8873a } .free { fill: #9aa4af }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .quiet { fill: #9198a1 }
  .ground { fill: #0d1117 } .grid { stroke: #30363d } .even { stroke: #9198a1 }
  .target { stroke: #e6edf3 }
}
"""


class _Axis:
    """Logarithmic, so that twice and half lie equally far from 1."""

    def __init__(self, ratios: Iterable[float]) -> None:
        powers = [math.log2(ratio) for ratio in (0.5, 2, *ratios) if 0 < ratio < math.inf]
        self._low = max(math.floor(min(powers)), -4)
        self._high = min(math.ceil(max(powers)), 5)
        self.ticks = [2.0 ** power for power in range(self._low, self._high + 1)]

    def x(self, ratio: float) -> float:
        power = math.log2(min(max(ratio, self.ticks[0]), self.ticks[-1]))
        share = (power - self._low) / (self._high - self._low)
        return round(_PLOT_START + share * (_PLOT_END - _PLOT_START), 1)


def _text(x: float, top: int, words: str, style: str = "", anchor: str = "start") -> str:
    return (f'<text x="{x}" y="{top + 15}" class="{style}" text-anchor="{anchor}">'
            f"{escape(words)}</text>")


def _upright(x: float, top: int, style: str, inset: int = 0) -> str:
    bottom = top + _LINE
    return f'<line x1="{x}" x2="{x}" y1="{top + inset}" y2="{bottom - inset}" class="{style}"/>'


def _bar(start: float, end: float, top: int, style: str) -> str:
    return (f'<rect x="{start}" y="{top + 5}" width="{max(end - start, 1):.1f}" '
            f'height="{_LINE - 10}" class="{style}"/>')


def _legend(top: int) -> Iterator[str]:
    for x, style, words in ((0, "met", "target met"), (110, "missed", "missed"),
                            (200, "free", "no target")):
        yield _bar(_PLOT_START + x, _PLOT_START + x + 14, top, style)
        yield _text(_PLOT_START + x + 20, top, words, "quiet")
    yield _upright(_PLOT_START + 310, top, "target", 2)
    yield _text(_PLOT_START + 318, top, "target", "quiet")


def _row(row: Row, axis: _Axis, top: int) -> Iterator[str]:
    for tick in axis.ticks:
        yield _upright(axis.x(tick), top, "even" if tick == 1 else "grid")
    style = "free" if not row.target else "met" if row.target.is_met(row) else "missed"
    start, end = sorted((axis.x(1), axis.x(row.ratio)))
    yield _bar(start, end, top, style)
    yield _text(_LABELS_END, top, row.work, anchor="end")
    yield _text(_PLOT_END + 52, top, f"{row.ratio:.2f}", anchor="end")
    if row.target and row.target.ratio:
        yield _upright(axis.x(row.target.ratio), top, "target", 2)
        sign = "≤" if row.target.is_ceiling else "≥"
        yield _text(_PLOT_END + 64, top, f"{sign} {row.target.ratio:.3g}", "quiet")


def draw(rows: Iterable[Row]) -> str:
    """Rows that compare with nothing are left out."""
    groups: dict[tuple[str, bool], list[Row]] = {}
    ratios = []
    for row in rows:
        if row.theirs:
            groups.setdefault((row.rival.rstrip(":"), row.lower_is_better), []).append(row)
            ratios += [row.ratio, (row.target.ratio if row.target else None) or 1]
    axis = _Axis(ratios)

    shapes = list(_legend(_MARGIN))
    top = _MARGIN + _LINE + _LINE // 2
    for (rival, lower_is_better), members in groups.items():
        sense = "lower" if lower_is_better else "higher"
        shapes.append(_text(_MARGIN, top, f"Beside {rival} ({sense} is better)", "heading"))
        shapes += [_text(axis.x(tick), top, f"{tick:g}×" if tick >= 1 else f"1/{1 / tick:g}",
                         "quiet", "middle") for tick in axis.ticks]
        for row in members:
            top += _LINE
            shapes += _row(row, axis, top)
        top += _LINE + _LINE // 2
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" '
        f'viewBox="0 0 {_WIDTH} {top}" role="img">',
        "<title>The ratios of sw-rdma-kd's figures to others, and their targets</title>",
        f"<style>{_STYLE}</style>",
        f'<rect width="{_WIDTH}" height="{top}" rx="8" class="ground"/>', *shapes, "</svg>", ""])
