"""What the displays share: new axes, images in pixel coordinates, and users' names as text."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sklearn_sspn._utils import Array, Shape, Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage
    from matplotlib.patches import Rectangle


# Text with this style is drawn as it is, even if it holds dollar signs.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
MARK = "cyan"
FONT_SIZE = 9
LINE = 12  # the height of a line, in points
_MAX_SIDE = 2048


def as_axes(ax: "Axes | None", layout: str = "constrained", **options: Any) -> "Axes":
    """Return the given axes, or else those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(layout=layout, **options).add_subplot()


def subsampling(shape: Shape) -> Window:
    """Return the rows and columns to draw, since matplotlib needs gigabytes for a large picture."""
    return tuple(slice(0, side, -(-side // _MAX_SIDE)) for side in shape[-2:])


def extent_of(window: Window) -> tuple[float, float, float, float]:
    """Return the left, right, bottom and top of a window, in the coordinates of its image."""
    rows, columns = window[-2:]
    return columns.start - 0.5, columns.stop - 0.5, rows.stop - 0.5, rows.start - 0.5


def draw_image(
    ax: "Axes", picture: Array, window: Window, aspect: float, where: Any = ..., **style: Any
) -> "AxesImage":
    """Draw a picture of a window, without ticks. If `where` is a volume's slice, name it."""
    ax.set(xticks=[], yticks=[])
    if where is not ...:
        ax.set_xlabel(f"slice {where}")
    return ax.imshow(picture, extent=extent_of(window), origin="upper", aspect=aspect, **style)


def draw_window(ax: "Axes", window: Window) -> "Rectangle":
    """Frame a window's rows and columns."""
    from matplotlib.patches import Rectangle

    left, right, bottom, top = extent_of(window)
    size = right - left, bottom - top
    frame = Rectangle((left, top), *size, fill=False, edgecolor=MARK, linewidth=1.5, zorder=3)
    ax.add_artist(frame)
    return frame


def plain(name: object, limit: int = 28) -> str:
    """Return a name on one short line. Its end stays, since similar names often differ there."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))
    tail = limit // 3
    return text if len(text) <= limit else f"{text[: limit - tail - 1]}…{text[-tail:]}"


@lru_cache(maxsize=4096)
def text_width(text: str, weight: str = "normal") -> float:
    """Return the width in points of one line of a diagram."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=FONT_SIZE, weight=weight)
    # Hinting widens small text a little.
    return 1.06 * float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def wrap(words: Sequence[str], width: float, weight: str = "normal") -> list[str]:
    """Join words into lines that are no wider than `width`, unless one word is."""
    lines = [words[0]]
    for word in words[1:]:
        if text_width(f"{lines[-1]} {word}", weight) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines
