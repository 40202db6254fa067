"""What the displays of ``inspection`` share: figures of several panels, and maps over images."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_sspn._utils import Array, Window
from sklearn_sspn.plot._input import as_image, slice_of
from sklearn_sspn.plot._overlay import to_rgb
from sklearn_sspn.plot._segmentation import MAX_SIDE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage
    from matplotlib.patches import Rectangle

MARK = "cyan"
_OPACITY = 0.85


def as_figure(figure: Any, width: float, height: float) -> Any:
    """Return the given figure or subfigure, or else a new one of this size in inches."""
    if figure is not None:
        return figure
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def draw_map(
    ax: "Axes",
    image: Any,
    values: Array,
    limits: tuple[float, float],
    cmap: str,
    aspect: float,
    slice_index: int | None,
) -> "AxesImage":
    """Draw a map over a grey copy of its image, which shows through where the map is near 0."""
    where, (height, width) = slice_of(values.shape, slice_index), values.shape[-2:]
    thinned = tuple(slice(None, None, -(-side // MAX_SIDE)) for side in (height, width))
    grey = to_rgb(as_image(image, values.shape)[where][thinned]).mean(axis=-1)
    shown = np.nan_to_num(np.ma.filled(values[where][thinned], 0))
    # The root lets slight values show.
    opacity = _OPACITY * np.sqrt(np.clip(np.abs(shown) / limits[1], 0, 1))
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    place: dict[str, Any] = {"extent": extent, "origin": "upper", "aspect": aspect}
    ax.imshow(grey, cmap="gray", vmin=-40, vmax=295, **place)
    ax.set(xticks=[], yticks=[])
    if where is not ...:
        ax.set_xlabel(f"slice {where}")
    return ax.imshow(shown, cmap=cmap, vmin=limits[0], vmax=limits[1], alpha=opacity, **place)


def add_colorbar(im: "AxesImage", label: str) -> Any:
    """Add a colour bar that is as high as the image."""
    ax: Any = im.axes
    return ax.figure.colorbar(im, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=label, alpha=1)


def draw_window(ax: "Axes", window: Window) -> "Rectangle":
    """Frame a window's rows and columns."""
    from matplotlib.patches import Rectangle

    rows, columns = window[-2:]
    corner = columns.start - 0.5, rows.start - 0.5
    size = columns.stop - columns.start, rows.stop - rows.start
    frame = Rectangle(corner, *size, fill=False, edgecolor=MARK, linewidth=1.5, zorder=3)
    ax.add_artist(frame)
    return frame


def zoom(ax: "Axes", window: Window) -> None:
    """Show only a window's rows and columns."""
    rows, columns = window[-2:]
    ax.set_xlim(columns.start - 0.5, columns.stop - 0.5)
    ax.set_ylim(rows.stop - 0.5, rows.start - 0.5)
