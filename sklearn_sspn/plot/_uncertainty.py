"""Where a parse is doubtful, and the windows to label next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._utils import Array, Window
from sklearn_sspn.inspection import uncertainty
from sklearn_sspn.plot._input import Fitted, pixel_aspect, slice_of
from sklearn_sspn.plot._panels import add_colorbar, draw_map, draw_window

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class UncertaintyDisplay:
    """A map of :func:`~sklearn_sspn.inspection.uncertainty` over its image, and some windows.

    Make one with :meth:`from_estimator`, or from a map that you have. See :ref:`uncertainty`.

    Parameters
    ----------
    image : array-like or path
        Of the map's shape, with any channels last.
    uncertainty : array-like
        From 0 to 1 for each pixel, in 2-D or 3-D.
    windows : sequence of tuples of slices, default=()
        Windows to frame, such as those of :func:`~sklearn_sspn.inspection.suggest_regions`.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis, which sets the picture's proportions.

    Attributes
    ----------
    im_ : matplotlib.image.AxesImage
        The map.
    frames_ : list of matplotlib.patches.Rectangle
        The windows that are in view.
    colorbar_ : matplotlib.colorbar.Colorbar or None
        The scale.
    ax_ : matplotlib.axes.Axes
        The axes, whose coordinates are the image's pixels.
    figure_ : matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> from sklearn_sspn.plot import UncertaintyDisplay
    >>> display = UncertaintyDisplay([[0.9, 0.8], [0.2, 0.3]], [[0, 0], [0.1, 0.6]]).plot()
    >>> display.im_.get_clim()
    (0.0, 1.0)
    """

    def __init__(
        self,
        image: Any,
        uncertainty: ArrayLike,
        *,
        windows: Sequence[Window] = (),
        spacing: Sequence[float] | None = None,
    ) -> None:
        self.image = image
        self.uncertainty = uncertainty
        self.windows = windows
        self.spacing = spacing

    def plot(
        self, ax: "Axes | None" = None, *, colorbar: bool = True, slice_index: int | None = None
    ) -> Self:
        """Draw the map.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        colorbar : bool, default=True
            Show the scale, to the right of the image.
        slice_index : int, optional
            The slice of a volume to show. By default, the middle one of the first window, or else
            of the volume.

        Returns
        -------
        self
            The display, with its artists.
        """
        values: Array = np.ma.asarray(self.uncertainty)
        if values.dtype.kind not in "fiub" or values.ndim not in (2, 3) or not values.size:
            raise ValueError(
                f"uncertainty is {values.dtype} of shape {values.shape}. Give the map of one "
                "image, such as uncertainty(segmenter, [image])[0]."
            )
        windows = [_bounded(window, values.shape) for window in self.windows]
        if values.ndim == 3:
            if slice_index is None and windows:
                slice_index = (windows[0][0].start + windows[0][0].stop) // 2
            slice_index = slice_of(values.shape, slice_index)
            windows = [own for own in windows if own[0].start <= slice_index < own[0].stop]
        aspect = pixel_aspect(self.spacing, values.ndim)
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        self.im_ = draw_map(ax, self.image, values, (0, 1), "autumn_r", aspect, slice_index)
        self.frames_ = [draw_window(ax, window) for window in windows]
        self.colorbar_ = add_colorbar(self.im_, "uncertainty") if colorbar else None
        return self

    @classmethod
    def from_estimator(
        cls, estimator: Any, image: Any, *, windows: Sequence[Window] = (), **kwargs: Any
    ) -> Self:
        """Map the uncertainty of one image, and draw it.

        Parameters
        ----------
        estimator : SSPNSegmenter, Pipeline or search
            Fitted.
        image : array-like or path
            One image, not a collection.
        windows : sequence of tuples of slices, default=()
            Windows to frame.
        **kwargs
            Passed to :meth:`plot`, such as `ax`.

        Returns
        -------
        UncertaintyDisplay
            The display, drawn.
        """
        fitted = Fitted(estimator)
        X = fitted.prepare(image)
        found = uncertainty(fitted.segmenter, X)[0]
        image, spacing = fitted.backdrop(image, X, found.shape), fitted.segmenter.spacing
        return cls(image, found, windows=windows, spacing=spacing).plot(**kwargs)


def _bounded(window: Any, shape: tuple[int, ...]) -> Window:
    is_tuple = isinstance(window, tuple) and len(window) == len(shape)
    if not (is_tuple and all(isinstance(span, slice) for span in window)):
        raise ValueError(
            f"Each of windows must be {len(shape)} slices, such as region.window; got {window!r}."
        )
    return tuple(slice(*span.indices(n)[:2]) for span, n in zip(window, shape, strict=True))
