"""The displays of ``inspection``: held-out scores, uncertainty, explanations and masks."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import (
    as_collection,
    check_class_names,
    check_count,
    load_labels,
    load_masked,
    path_of,
)
from sklearn_sspn._utils import Array, Window
from sklearn_sspn.inspection import (
    Explanation,
    MaskReview,
    ObjectValidation,
    Patch,
    Validation,
    uncertainty,
)
from sklearn_sspn.plot._drawing import (
    MARK,
    PLAIN,
    as_axes,
    draw_image,
    draw_window,
    extent_of,
    plain,
    subsampling,
)
from sklearn_sspn.plot._input import FittedModel, as_image, pixel_aspect, slice_of, with_named
from sklearn_sspn.plot._overlay import to_rgb
from sklearn_sspn.plot._segmentation import SegmentationDisplay

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

_OPACITY = 0.85
# The scale of a saliency map reaches at least this far, so that a map of noise looks faint.
_LEAST_SALIENCY = 0.5


class ValidationDisplay:
    """Each class's held-out IoU with and without the grammar, and the parses' confusion matrix.

    Make one with :meth:`from_estimator`. See :ref:`validation`.

    Parameters
    ----------
    validation : Validation
        A segmenter's ``validation_``.
    class_names : dict, optional
        Maps labels to names. By default, those of `validation`.

    Attributes
    ----------
    bars_ : list of matplotlib.container.BarContainer
        The IoUs of the classifier alone, and of the parses.
    im_ : matplotlib.image.AxesImage
        The share of each true class (rows) that got each class (columns).
    axes_ : ndarray of two matplotlib.axes.Axes
        Those of the bars and of the matrix.
    figure_ : matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.plot import ValidationDisplay
    >>> X, y = make_scenes(3, grammar="Scene -> sky grass", shape=(24, 32), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", features="raw", fit_weights=False).fit(X, y)
    >>> ValidationDisplay.from_estimator(segmenter).im_.get_array().shape
    (2, 2)
    """

    def __init__(
        self, validation: Validation, *, class_names: Mapping[Any, str] | None = None
    ) -> None:
        self.validation = validation
        self.class_names = class_names

    def plot(self, figure: Any = None, *, max_classes: int = 20) -> Self:
        """Draw the scores.

        Parameters
        ----------
        figure : matplotlib.figure.Figure or SubFigure, optional
            Where to draw. By default, in a new figure.
        max_classes : int, default=20
            Of more classes than this, those with the lowest IoU are shown.

        Returns
        -------
        self
            The display, with its artists.
        """
        check_count(max_classes, "max_classes")
        if isinstance(self.validation, ObjectValidation):
            raise TypeError("These are scores of objects, not of classes. Print them instead.")
        if not isinstance(self.validation, Validation):
            raise ValueError(
                f"There are no held-out scores to draw: got {self.validation!r}. validation_ is "
                "None if fit held nothing out. Fit to more images, with fit_weights='auto'."
            )
        alone, parsed = self.validation.classifier, self.validation.grammar
        present = np.flatnonzero(parsed.confusion.any(axis=1))
        shown = np.sort(present[np.argsort(parsed.iou[present], kind="stable")[:max_classes]])
        known = check_class_names(self.class_names or self.validation.class_names)
        names = [plain(known.get(k, k)) for k in self.validation.classes[shown].tolist()]
        places = np.arange(len(shown))

        self.figure_ = _as_figure(figure, 9, 2.6 + 0.25 * len(shown))
        self.axes_ = bars, matrix = self.figure_.subplots(1, 2, sharey=True)
        self.bars_ = [
            bars.barh(places + shift, 100 * scores.iou[shown], 0.38, color=color, label=label)
            for shift, scores, color, label in (
                (-0.19, alone, "0.7", f"classifier alone: mean {alone.mean_iou:.1%}"),
                (0.19, parsed, "C0", f"with the grammar: mean {parsed.mean_iou:.1%}"),
            )
        ]
        bars.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small")
        left_out = f", of the {len(shown)} worst classes" if len(shown) < len(present) else ""
        bars.set(xlim=(0, 100), xlabel=f"held-out IoU (%){left_out}", ylabel="true class")
        bars.set_yticks(places, names, **PLAIN)

        rows = parsed.confusion[shown]
        shares = 100 * rows[:, shown] / rows.sum(axis=1, keepdims=True)
        self.im_ = matrix.imshow(
            shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", origin="upper"
        )
        matrix.set_xticks(places, names, rotation=45, ha="right", rotation_mode="anchor", **PLAIN)
        matrix.set_title("taken for (% of the true class)", fontsize="medium")
        for row, column in np.argwhere(shares > 0.5):
            share = shares[row, column]
            style = {"color": "white" if share > 55 else "black", "fontsize": "small"}
            matrix.text(column, row, f"{share:.0f}", ha="center", va="center", **style)
        return self

    @classmethod
    def from_estimator(cls, estimator: Any, **kwargs: Any) -> Self:
        """Draw a segmenter's ``validation_``.

        Parameters
        ----------
        estimator : SSPNSegmenter, Pipeline or search
            Fitted.
        **kwargs
            Passed to :meth:`plot`.

        Returns
        -------
        ValidationDisplay
            The display, drawn.
        """
        fitted = FittedModel(estimator)
        names = fitted.style()["class_names"]
        return cls(fitted.segmenter.validation_, class_names=names).plot(**kwargs)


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
            windows = [w for w in windows if w[0].start <= slice_index < w[0].stop]
        aspect = pixel_aspect(self.spacing, values.ndim)
        ax = as_axes(ax)
        self.ax_, self.figure_ = ax, ax.figure
        self.im_ = _draw_map(ax, self.image, values, (0, 1), "autumn_r", aspect, slice_index)
        self.frames_ = [draw_window(ax, window) for window in windows]
        self.colorbar_ = _add_colorbar(self.im_, "uncertainty") if colorbar else None
        return self

    @classmethod
    def from_estimator(
        cls, estimator: Any, image: Any, *, windows: Sequence[Window] = (), **kwargs: Any
    ) -> Self:
        """Map the uncertainty of one image, and draw it.

        Parameters
        ----------
        estimator : SSPNSegmenter, SSPNInstanceSegmenter, Pipeline or search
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
        fitted = FittedModel(estimator)
        X = fitted.transform(image)
        values = uncertainty(fitted.segmenter, X)[0]
        image, spacing = fitted.background(image, X, values.shape), fitted.segmenter.spacing
        return cls(image, values, windows=windows, spacing=spacing).plot(**kwargs)


def _bounded(window: Any, shape: tuple[int, ...]) -> Window:
    is_tuple = isinstance(window, tuple) and len(window) == len(shape)
    if not (is_tuple and all(isinstance(span, slice) for span in window)):
        raise ValueError(
            f"Each of windows must be {len(shape)} slices, such as region.window; got {window!r}."
        )
    return tuple(slice(*span.indices(n)[:2]) for span, n in zip(window, shape, strict=True))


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
        result, names = self.explanation, check_class_names(self.class_names)
        winner, loser = (
            plain(names.get(label, label)) for label in (result.label, result.runner_up)
        )
        point, aspect = result.query.point, pixel_aspect(self.spacing, result.saliency.ndim)
        kinds = {"example": result.examples, "counterexample": result.counterexamples}
        n = max(map(len, kinds.values()))
        keys = [[f"{k} {i}" if i < len(kinds[k]) else "." for i in range(n)] for k in kinds]
        self.figure_ = _as_figure(figure, 7 + 1.6 * n, 3.6)
        self.axes_ = axes = self.figure_.subplot_mosaic(
            [["image", "saliency", *row] for row in keys], width_ratios=[2, 2, *[1] * n]
        )

        view = result.image[point[:-2]][result.window[-2:]]
        patches = [*result.examples, *result.counterexamples]
        pictures = _pictures([view, *map(_plane, patches)])
        draw_image(axes["image"], pictures[0], result.window, aspect)
        _mark(axes["image"], point)
        first, second = result.probabilities
        title = f"{winner} ({first:.0%}), not {loser} ({second:.0%})"
        title += "\nThe grammar overruled the classifier." if second > first else ""
        axes["image"].set_title(title, fontsize="medium", **PLAIN)

        most, ax = max(float(np.abs(result.saliency).max()), _LEAST_SALIENCY), axes["saliency"]
        index = point[0] if len(point) == 3 else None
        self.im_ = _draw_map(ax, result.image, result.saliency, (-most, most), "bwr", aspect, index)
        _add_colorbar(self.im_, "log odds")
        _mark(ax, point)
        ax.axis(extent_of(result.window))
        ax.set_title(f"red: for {winner}\nblue: for {loser}", fontsize="medium", **PLAIN)

        places = [key for row in keys for key in row if key != "."]
        for key, patch, picture in zip(places, patches, pictures[1:], strict=True):
            draw_image(axes[key], picture, patch.window, aspect)
            _mark(axes[key], patch.point)
            name = plain(names.get(patch.label, patch.label), 16)
            axes[key].set_title(f"{name}\nin image {patch.image}", fontsize="small", **PLAIN)
        return self


def _plane(patch: Patch) -> Array:
    is_flat = len(patch.point) == 2
    return patch.pixels if is_flat else patch.pixels[patch.point[0] - patch.window[0].start]


def _pictures(parts: list[Array]) -> list[Array]:
    """Scale all parts alike, so that their brightness can be compared."""
    sample = np.vstack([part.reshape(-1, part.shape[-1]) for part in parts])
    return [to_rgb(part, sample) for part in parts]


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
            check_count(images, "images")
        chosen = np.asarray(images) if np.iterable(images) else review.order[:images]
        if not (chosen.size and chosen.ndim == 1 and np.isin(chosen, range(n)).all()):
            raise ValueError(f"images must list numbers from 0 to {n - 1}; got {images!r}.")
        self.images_ = chosen.astype(int).tolist()
        self.figure_ = _as_figure(figure, 10, 0.3 + 2.4 * len(chosen))
        self.axes_ = self.figure_.subplots(len(chosen), 3, squeeze=False)
        classes = with_named(review.classes.tolist(), check_class_names(self.class_names), -1)
        style: dict[str, Any] = {"class_names": self.class_names, "colors": self.colors}

        for i, axes in zip(self.images_, self.axes_, strict=True):
            mask, errors = load_labels(y, i), review.disagreement[i]
            image = as_image(load_masked(X, i), mask.shape, self.channel_axis)
            index = int(errors.sum(axis=(1, 2)).argmax()) if errors.ndim == 3 else None
            for ax, labels in zip(axes, (mask, review.predictions[i]), strict=False):
                display = SegmentationDisplay(
                    image, labels, classes=classes, ignore_label=[], spacing=self.spacing, **style
                )
                display.plot(ax, alpha=0.4, slice_index=index)
            aspect = pixel_aspect(self.spacing, errors.ndim)
            _draw_map(axes[2], image, errors, (0, 1), "autumn_r", aspect, index)
            name = plain(path_of(X, i) or f"image {i}")
            axes[0].set_ylabel(f"{name}\nweight {review.weights[i]:.2f}", **PLAIN)
        titles = "mask", "predicted from the other masks", "disagreement"
        for ax, title in zip(self.axes_[0], titles, strict=True):
            ax.set_title(title, fontsize="medium")
        return self


def _as_figure(figure: Any, width: float, height: float) -> Any:
    """Return the given figure or subfigure, or else a new one of this size in inches."""
    if figure is not None:
        return figure
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def _draw_map(
    ax: "Axes",
    image: Any,
    values: Array,
    limits: tuple[float, float],
    cmap: str,
    aspect: float,
    slice_index: int | None,
) -> "AxesImage":
    """Draw a map over a grey copy of its image, which shows through where the map is near 0."""
    where, window = slice_of(values.shape, slice_index), subsampling(values.shape)
    grey = to_rgb(as_image(image, values.shape)[where][window]).mean(axis=-1)
    draw_image(ax, grey, window, aspect, where, cmap="gray", vmin=-40, vmax=295)
    shown = np.nan_to_num(np.ma.filled(values[where][window], 0))
    # The square root lets small values show.
    opacity = _OPACITY * np.sqrt(np.clip(np.abs(shown) / limits[1], 0, 1))
    return draw_image(ax, shown, window, aspect, cmap=cmap, clim=limits, alpha=opacity)


def _add_colorbar(im: "AxesImage", label: str) -> Any:
    """Add a colour bar that is as high as the image."""
    ax: Any = im.axes
    return ax.figure.colorbar(im, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=label, alpha=1)


def _mark(ax: "Axes", point: Any) -> None:
    ax.plot(point[-1], point[-2], "o", color=MARK, fillstyle="none", scalex=False, scaley=False)
