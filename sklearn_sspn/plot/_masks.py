"""The most suspect masks, beside what the other masks predict for their images."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from sklearn_sspn._data import as_collection, load_labels, load_masked, path_of
from sklearn_sspn.inspection import MaskReview
from sklearn_sspn.plot._input import as_image, as_names, check_limit, pixel_aspect, with_named
from sklearn_sspn.plot._panels import as_figure, draw_map
from sklearn_sspn.plot._segmentation import SegmentationDisplay
from sklearn_sspn.plot._text import PLAIN, plain


class MaskReviewDisplay:
    """A row for each suspect mask: the mask, the held-out prediction, and where they disagree.

    See :ref:`review_masks`.

    Parameters
    ----------
    review : MaskReview
        The result of :func:`~sklearn_sspn.inspection.review_masks`.
    X, y : collections of images and masks
        Those that were reviewed.
    class_names, colors, spacing
        As in :class:`SegmentationDisplay`.
    channel_axis : int or None, default=-1
        The axis of an image that holds its channels, if it has one more than its mask.

    Attributes
    ----------
    images_ : list of int
        The number of each row's image.
    axes_ : ndarray of matplotlib.axes.Axes, of shape (n_rows, 3)
        The panels.
    figure_ : matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.inspection import review_masks
    >>> from sklearn_sspn.plot import MaskReviewDisplay
    >>> X, y = make_scenes(4, grammar="Scene -> sky grass", shape=(24, 32), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", features="raw", fit_weights=False).fit(X, y)
    >>> MaskReviewDisplay(review_masks(segmenter, X, y), X, y).plot(images=[2]).axes_.shape
    (1, 3)
    """

    def __init__(
        self,
        review: MaskReview,
        X: Any,
        y: Any,
        *,
        class_names: Mapping[Any, str] | None = None,
        colors: Mapping[Any, Any] | None = None,
        channel_axis: int | None = -1,
        spacing: Sequence[float] | None = None,
    ) -> None:
        self.review = review
        self.X = X
        self.y = y
        self.class_names = class_names
        self.colors = colors
        self.channel_axis = channel_axis
        self.spacing = spacing

    def plot(self, figure: Any = None, *, images: int | Sequence[int] = 3) -> Self:
        """Draw the masks. Of a volume, the slice with the most disagreement is shown.

        Parameters
        ----------
        figure : matplotlib.figure.Figure or SubFigure, optional
            Where to draw. By default, in a new figure.
        images : int or sequence of int, default=3
            How many of the most suspect to show, or else the numbers of those to show.

        Returns
        -------
        self
            The display, with its artists.
        """
        review, X, y = self.review, as_collection(self.X, "X"), as_collection(self.y, "y")
        n = len(review.weights)
        if not len(X) == len(y) == n:
            raise ValueError(
                f"The review is of {n} masks, but got {len(X)} images and {len(y)} masks. Give "
                "those that review_masks got."
            )
        if not np.iterable(images):
            check_limit(images, "images", 1)
        chosen = np.asarray(images) if np.iterable(images) else review.order[:images]
        if not (chosen.size and chosen.ndim == 1 and np.isin(chosen, range(n)).all()):
            raise ValueError(f"images must list numbers from 0 to {n - 1}; got {images!r}.")
        self.images_ = chosen.astype(int).tolist()
        self.figure_ = as_figure(figure, 10, 0.3 + 2.4 * len(chosen))
        self.axes_ = self.figure_.subplots(len(chosen), 3, squeeze=False)
        classes = with_named(review.classes.tolist(), as_names(self.class_names), -1)
        style: dict[str, Any] = {
            "class_names": self.class_names,
            "colors": self.colors,
            "spacing": self.spacing,
        }

        for i, axes in zip(self.images_, self.axes_, strict=True):
            mask, found = load_labels(y, i), review.disagreement[i]
            image = as_image(load_masked(X, i), mask.shape, self.channel_axis)
            index = int(found.sum(axis=(1, 2)).argmax()) if found.ndim == 3 else None
            for ax, labels in zip(axes, (mask, review.predictions[i]), strict=False):
                display = SegmentationDisplay(
                    image, labels, classes=classes, ignore_label=[], **style
                )
                display.plot(ax, alpha=0.4, slice_index=index)
            aspect = pixel_aspect(self.spacing, found.ndim)
            draw_map(axes[2], image, found, (0, 1), "autumn_r", aspect, index)
            name = plain(path_of(X, i) or f"image {i}")
            axes[0].set_ylabel(f"{name}\nweight {review.weights[i]:.2f}", **PLAIN)
        titles = "mask", "predicted from the other masks", "disagreement"
        for ax, title in zip(self.axes_[0], titles, strict=True):
            ax.set_title(title, fontsize="medium")
        return self
