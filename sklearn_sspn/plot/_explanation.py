"""Why a pixel got its class."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inspection import Explanation, Patch
from sklearn_sspn.plot._input import as_names, pixel_aspect
from sklearn_sspn.plot._overlay import to_rgb
from sklearn_sspn.plot._panels import MARK, add_colorbar, as_figure, draw_map, zoom
from sklearn_sspn.plot._text import PLAIN, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The scale reaches at least this far, so that a map of noise looks faint.
_LEAST_SALIENCY = 0.5


class ExplanationDisplay:
    """A pixel's surroundings and saliency map, beside the training patches for its two classes.

    See :ref:`explain`.

    Parameters
    ----------
    explanation : Explanation
        The result of :func:`~sklearn_sspn.inspection.explain`.
    class_names, spacing
        As in :class:`SegmentationDisplay`.

    Attributes
    ----------
    im_ : matplotlib.image.AxesImage
        The saliency map: red speaks for the class, and blue for its runner-up.
    axes_ : dict of matplotlib.axes.Axes
        By the keys ``"image"``, ``"saliency"``, ``"example 0"``, ``"counterexample 0"`` and so on.
    figure_ : matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.inspection import explain
    >>> from sklearn_sspn.plot import ExplanationDisplay
    >>> X, y = make_scenes(4, grammar="Scene -> sky grass", shape=(24, 32), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", features="raw", fit_weights=False).fit(X[:3], y[:3])
    >>> found = explain(segmenter, X[3], (1, 16), X[:3], y[:3], n_examples=1, n_masks=20)
    >>> sorted(ExplanationDisplay(found).plot().axes_)
    ['counterexample 0', 'example 0', 'image', 'saliency']
    """

    def __init__(
        self,
        explanation: Explanation,
        *,
        class_names: Mapping[Any, str] | None = None,
        spacing: Sequence[float] | None = None,
    ) -> None:
        self.explanation = explanation
        self.class_names = class_names
        self.spacing = spacing

    def plot(self, figure: Any = None) -> Self:
        """Draw the explanation. Of a volume, the slices through the points are shown.

        Parameters
        ----------
        figure : matplotlib.figure.Figure or SubFigure, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
            The display, with its artists.
        """
        found, names = self.explanation, as_names(self.class_names)
        own, other = (plain(names.get(label, label)) for label in (found.label, found.runner_up))
        point, aspect = found.query.point, pixel_aspect(self.spacing, found.saliency.ndim)
        kinds = {"example": found.examples, "counterexample": found.counterexamples}
        n = max(map(len, kinds.values()))
        keys = [[f"{k} {i}" if i < len(kinds[k]) else "." for i in range(n)] for k in kinds]
        self.figure_ = as_figure(figure, 7 + 1.6 * n, 3.6)
        self.axes_ = axes = self.figure_.subplot_mosaic(
            [["image", "saliency", *row] for row in keys], width_ratios=[2, 2, *[1] * n]
        )

        view = found.image[point[:-2]][found.window[-2:]]
        patches = [*found.examples, *found.counterexamples]
        pictures = _pictures([view, *map(_plane, patches)])
        _draw(axes["image"], pictures[0], found.window, point, aspect)
        first, second = found.probabilities
        title = f"{own} ({first:.0%}), not {other} ({second:.0%})"
        title += "\nThe grammar overruled the classifier." if second > first else ""
        axes["image"].set_title(title, fontsize="medium", **PLAIN)

        most, ax = max(float(np.abs(found.saliency).max()), _LEAST_SALIENCY), axes["saliency"]
        index = point[0] if len(point) == 3 else None
        self.im_ = draw_map(ax, found.image, found.saliency, (-most, most), "bwr", aspect, index)
        add_colorbar(self.im_, "log odds")
        _mark(ax, point)
        zoom(ax, found.window)
        ax.set_title(f"red: for {own}\nblue: for {other}", fontsize="medium", **PLAIN)

        places = [key for row in keys for key in row if key != "."]
        for key, patch, picture in zip(places, patches, pictures[1:], strict=True):
            _draw(axes[key], picture, patch.window, patch.point, aspect)
            name = plain(names.get(patch.label, patch.label), 16)
            axes[key].set_title(f"{name}\nin image {patch.image}", fontsize="small", **PLAIN)
        return self


def _plane(patch: Patch) -> Array:
    is_flat = len(patch.point) == 2
    return patch.pixels if is_flat else patch.pixels[patch.point[0] - patch.window[0].start]


def _pictures(parts: list[Array]) -> list[Array]:
    """Scale all parts alike, so that their brightness can be compared."""
    rows = [part.reshape(-1, part.shape[-1]) for part in parts]
    pixels = np.split(to_rgb(np.vstack(rows)[:, None]), np.cumsum([len(own) for own in rows[:-1]]))
    return [own.reshape(*part.shape[:2], 3) for own, part in zip(pixels, parts, strict=True)]


def _draw(ax: "Axes", picture: Array, window: Any, point: Any, aspect: float) -> None:
    rows, columns = window[-2:]
    extent = columns.start - 0.5, columns.stop - 0.5, rows.stop - 0.5, rows.start - 0.5
    ax.imshow(picture, extent=extent, origin="upper", aspect=aspect)
    ax.set(xticks=[], yticks=[])
    _mark(ax, point)


def _mark(ax: "Axes", point: Any) -> None:
    ax.plot(point[-1], point[-2], "o", color=MARK, fillstyle="none", scalex=False, scaley=False)
