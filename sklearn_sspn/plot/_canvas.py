"""Diagrams that are laid out in points, and shrink as a whole to fit their axes.

This module imports matplotlib, so the displays import it only when they draw.
"""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path
from matplotlib.text import Text

from sklearn_sspn.plot._drawing import FONT_SIZE, PLAIN, as_axes

INK, FAINT = "0.1", "0.4"
_MARGIN = 4
_LARGEST_FIGURE = (16 * 72, 14 * 72)
_LEAST_SCALE, _GREATEST_SCALE = 0.6, 1.25


def room(ax: Axes | None) -> tuple[float, float]:
    """Return the width and height of the largest diagram that would still be legible."""
    if ax is None:
        return _LARGEST_FIGURE
    if isinstance(engine := ax.figure.figure.get_layout_engine(), ConstrainedLayoutEngine):
        # The axes are yet to grow into the margins, and into the place of their ticks.
        ax.set_axis_off()
        engine.execute(ax.figure.figure)
    width, height = _size(ax)
    return width / _LEAST_SCALE - 2 * _MARGIN, height / _LEAST_SCALE - 2 * _MARGIN


class Canvas(Artist):
    """Draws in axes whose unit is a point at full size, with y downwards.

    It is an artist so that it can resize the text just before each drawing, when the size of the
    axes is known.
    """

    zorder = -1

    def __init__(self, ax: Axes | None, width: float, height: float) -> None:
        super().__init__()
        outer = (width + 2 * _MARGIN, height + 2 * _MARGIN)
        self.ax = ax = as_axes(ax, figsize=(outer[0] / 72 + 0.1, outer[1] / 72 + 0.1))
        self.texts: list[Text] = []
        self._lines: list[tuple[PathPatch | Rectangle, float]] = []
        spare = max(1, min(a / b for a, b in zip(_size(ax), outer, strict=True)) / _GREATEST_SCALE)
        half_width, half_height = outer[0] * spare / 2, outer[1] * spare / 2
        ax.set_xlim(width / 2 - half_width, width / 2 + half_width)
        ax.set_ylim(height / 2 + half_height, height / 2 - half_height)
        ax.set_aspect("equal")
        ax.set_axis_off()
        # The ink is dark, also under a dark style.
        ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, color="white", zorder=-2))
        self.set_in_layout(False)
        ax.add_artist(self)

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        """Write one line, with its middle at height `y`."""
        artist = self.ax.text(x, y + 0.35 * FONT_SIZE, text, color=INK, size=FONT_SIZE, **PLAIN)
        artist.set(clip_on=True, in_layout=False, **style)
        self.texts.append(artist)

    def box(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        """Draw a rectangle from its top left corner."""
        patch = Rectangle((x, y), width, height, facecolor="none", edgecolor=FAINT, zorder=2)
        patch.set(**style)
        self._add(patch, 0.7)

    def curve(self, points: list[tuple[float, float]], axis: int, color: Any) -> PathPatch:
        """Join points by a smooth line that passes through each of them along `axis`."""
        vertices = points[:1]
        for x, y in points[1:]:
            x0, y0 = vertices[-1]
            mid_x, mid_y = (x0 + x) / 2, (y0 + y) / 2
            vertices += [(x0, mid_y), (x, mid_y)] if axis else [(mid_x, y0), (mid_x, y)]
            vertices.append((x, y))
        codes = [Path.MOVETO] + [Path.CURVE4] * (len(vertices) - 1)
        patch = PathPatch(Path(vertices, codes), fill=False, edgecolor=color, zorder=1)
        self._add(patch, 1.0)
        return patch

    def draw(self, renderer: Any) -> None:
        """Scale the text and the lines to the axes."""
        scale = self.ax.transData.get_matrix()[0, 0] * 72 / self.ax.figure.dpi
        for text in self.texts:
            text.set_fontsize(max(1, FONT_SIZE * scale))
        for patch, width in self._lines:
            patch.set_linewidth(width * scale)

    def _add(self, patch: PathPatch | Rectangle, width: float) -> None:
        patch.set_in_layout(False)
        self.ax.add_artist(patch)
        self._lines.append((patch, width))


def _size(ax: Axes) -> tuple[float, float]:
    box = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    return box.width * 72 / ax.figure.dpi, box.height * 72 / ax.figure.dpi
