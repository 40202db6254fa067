"""A segmentation over its image, and the two figures of ``sspn review`` that are made of such.

Those show an image's missed, false, merged and split objects, and the regions that were overruled.
"""

from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from sklearn_sspn._data import IGNORED, check_class_names, class_numbers, count_labels
from sklearn_sspn._estimator import SSPNInstanceSegmenter
from sklearn_sspn._objects import ObjectErrors
from sklearn_sspn._utils import Array, padded
from sklearn_sspn.plot._drawing import PLAIN, as_axes, draw_image, draw_window, plain, subsampling
from sklearn_sspn.plot._input import (
    FittedModel,
    as_classes,
    as_image,
    as_labels,
    pixel_aspect,
    slice_of,
    with_named,
)
from sklearn_sspn.plot._overlay import class_colors, overlay, to_rgb

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

_MAX_OUTLINES = 50_000
_MAX_LEGEND_COLUMNS = 3


class SegmentationDisplay:
    """A segmentation over its image, with outlines and a legend.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`. See :ref:`pictures`.

    Parameters
    ----------
    image : array-like or path
        Of the labels' shape, with any channels last.
    labels : array-like
        The label of each pixel, in 2-D or 3-D.
    classes : array-like, optional
        The labels to paint, in the order that fixes their colours. By default, those that are
        found or named.
    class_names : dict, optional
        Maps labels to the names in the legend.
    colors : dict, optional
        Maps labels to colours, as in :func:`overlay`.
    ignore_label : label or list of labels, default=-1
        Pixels with such a label are left unpainted.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis, which sets the picture's proportions.
    instances : array-like of int, optional
        The id of each pixel's object, so that objects which touch are outlined apart.

    Attributes
    ----------
    im_ : matplotlib.image.AxesImage
        The painted image.
    outlines_ : matplotlib.collections.LineCollection or None
        The lines between classes.
    legend_ : matplotlib.legend.Legend or None
        The classes that are in view.
    ax_ : matplotlib.axes.Axes
        The axes, whose coordinates are the image's pixels.
    figure_ : matplotlib.figure.Figure
        The figure.

    Notes
    -----
    Pixels whose label is ``ignore_label``, or is not in ``classes``, stay unpainted. A volume is
    shown by one slice along its first axis: the middle one, or ``slice_index``. An image of more
    than 2,048 pixels a side is thinned, and outlines of more than 50,000 strokes are left out.

    Examples
    --------
    >>> from sklearn_sspn.plot import SegmentationDisplay
    >>> display = SegmentationDisplay.from_predictions(
    ...     [[0.9, 0.8], [0.2, 0.3]], [[0, 0], [1, 1]], class_names={0: "sky", 1: "sea"}
    ... )
    >>> [text.get_text() for text in display.legend_.get_texts()]
    ['sky', 'sea']
    """

    def __init__(
        self,
        image: Any,
        labels: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        class_names: Mapping[Any, str] | None = None,
        colors: Mapping[Any, Any] | None = None,
        ignore_label: Any = -1,
        spacing: Sequence[float] | None = None,
        instances: ArrayLike | None = None,
    ) -> None:
        self.image = image
        self.labels = labels
        self.classes = classes
        self.class_names = class_names
        self.colors = colors
        self.ignore_label = ignore_label
        self.spacing = spacing
        self.instances = instances

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        alpha: float = 0.5,
        outlines: bool = True,
        legend: bool = True,
        slice_index: int | None = None,
    ) -> Self:
        """Draw the segmentation.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        alpha : float, default=0.5
            From 0, the image alone, to 1, the colours alone.
        outlines : bool, default=True
            Draw lines between classes, unless they are so many that they would hide the image.
        legend : bool, default=True
            Name the classes in view, to the right of the image.
        slice_index : int, optional
            The slice of a volume to show, along its first axis. By default, the middle one.

        Returns
        -------
        self
            The display, with its artists.
        """
        from matplotlib.collections import LineCollection

        labels = as_labels(self.labels)
        classes = as_classes(self.classes, labels, self.ignore_label)
        names = check_class_names(self.class_names)
        if self.classes is None:
            classes = with_named(classes, names, self.ignore_label)
        aspect = pixel_aspect(self.spacing, labels.ndim)
        where = slice_of(labels.shape, slice_index)
        height, width = labels.shape[-2:]
        window, ids = subsampling(labels.shape), np.zeros((1, 1), int)
        if self.instances is not None:
            if (ids := np.asarray(self.instances)).shape != labels.shape:
                raise ValueError(
                    f"instances has shape {ids.shape}, but labels has shape {labels.shape}. Give "
                    "both for the same image."
                )
            ids = ids[where][window].astype(np.int64)
        image, labels = as_image(self.image, labels.shape)[where][window], labels[where][window]
        counts = count_labels(labels, self.ignore_label, "labels")
        codes = class_numbers(labels, [label if label in counts else None for label in classes])
        table = class_colors(classes, self.colors)
        picture = overlay(
            image, codes, classes=range(len(classes)), colors=dict(enumerate(table)), alpha=alpha
        )

        ax = as_axes(ax, "compressed")
        self.ax_, self.figure_ = ax, ax.figure
        self.im_ = draw_image(ax, picture, window, aspect, where)
        self.outlines_ = None
        regions = codes + (len(classes) + 1) * ids
        if outlines and len(lines := _outline_segments(regions)) <= _MAX_OUTLINES:
            lines = lines * [width / codes.shape[1], height / codes.shape[0]] - 0.5
            self.outlines_ = LineCollection(
                list(lines), colors="white", linewidths=0.8, capstyle="projecting"
            )
            ax.add_collection(self.outlines_, autolim=False)
        shown = [code for code in np.unique(codes) if code != IGNORED] if legend else []
        entries = [(plain(names.get(classes[i], classes[i])), table[i]) for i in shown]
        self.legend_ = _add_legend(ax, entries) if entries else None
        return self

    @classmethod
    def from_predictions(
        cls,
        image: Any,
        labels: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        class_names: Mapping[Any, str] | None = None,
        colors: Mapping[Any, Any] | None = None,
        ignore_label: Any = -1,
        channel_axis: int | None = -1,
        spacing: Sequence[float] | None = None,
        instances: ArrayLike | None = None,
        ax: "Axes | None" = None,
        **kwargs: Any,
    ) -> Self:
        """Draw predicted or true labels over their image.

        Parameters
        ----------
        image : array-like or path
            One image, of the labels' shape apart from any channels.
        labels : array-like
            The label of each pixel, in 2-D or 3-D.
        classes, class_names, colors, ignore_label, instances
            As in :class:`SegmentationDisplay`.
        channel_axis : int or None, default=-1
            The axis of the image that holds its channels, if it has one more than the labels.
        spacing : sequence of float, optional
            The size of a pixel along each spatial axis.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        **kwargs
            Passed to :meth:`plot`.

        Returns
        -------
        SegmentationDisplay
            The display, drawn.
        """
        labels = as_labels(labels)
        return cls(
            as_image(image, labels.shape, channel_axis),
            labels,
            classes=classes,
            class_names=class_names,
            colors=colors,
            ignore_label=ignore_label,
            spacing=spacing,
            instances=instances,
        ).plot(ax, **kwargs)

    @classmethod
    def from_estimator(cls, estimator: Any, image: Any, **kwargs: Any) -> Self:
        """Segment one image and draw the result.

        Parameters
        ----------
        estimator : SSPNSegmenter, SSPNInstanceSegmenter, Pipeline or search
            Fitted. It supplies the classes, their names and colours, and the image's layout.
        image : array-like or path
            One image, not a collection.
        **kwargs
            Passed to :meth:`from_predictions`, such as `ax` or `colors`.

        Returns
        -------
        SegmentationDisplay
            The display, drawn.
        """
        fitted = FittedModel(estimator)
        X = fitted.transform(image)
        if isinstance(fitted.segmenter, SSPNInstanceSegmenter):
            (parse,) = fitted.segmenter.parse(X)
            labels, instances = parse.labels, parse.instances
        else:
            labels, instances = fitted.segmenter.predict(X)[0], None
        options: dict[str, Any] = {
            **fitted.style(),
            "classes": fitted.segmenter.classes_,
            "ignore_label": [],  # every predicted label is a class, even -1
            "instances": instances,
            "spacing": fitted.segmenter.spacing,
        }
        image = fitted.background(image, X, labels.shape)
        return cls.from_predictions(image, labels, **options | kwargs)


def _outline_segments(codes: Array) -> Array:
    """Return the straight runs of pixel edges between classes, as pairs of (x, y) corners."""
    runs = []
    for axis, plane in enumerate((codes, codes.T)):
        change = np.diff(np.pad(plane[1:] != plane[:-1], ((0, 0), (1, 1))), axis=1)
        rows, columns = np.nonzero(change)  # the start and the end of each run, in turn
        corners = np.column_stack([rows + 1, columns] if axis else [columns, rows + 1])
        runs.append(corners.reshape(-1, 2, 2))
    return np.concatenate(runs)


def _add_legend(ax: "Axes", entries: list[tuple[str, Array]]) -> "Legend":
    """Put a legend to the right of the image, in as many columns as its height needs."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.patches import Patch

    figure, box = ax.figure, ax.get_position(original=True)
    line = 1.7 * FontProperties(size="small").get_size_in_points() * figure.dpi / 72
    n_rows = max(2, int(box.height * figure.bbox.height / line))
    is_first = ax.get_legend() is None
    for n_columns in range(min(_MAX_LEGEND_COLUMNS, -(-len(entries) // n_rows)), 0, -1):
        shown = entries if len(entries) <= n_columns * n_rows else entries[: n_columns * n_rows - 1]
        texts = [text for text, _ in shown]
        handles = [Patch(facecolor=tuple(c), edgecolor="0.3", linewidth=0.5) for _, c in shown]
        if len(shown) < len(entries):
            texts.append(f"and {len(entries) - len(shown)} more")
            handles.append(Patch(visible=False))
        # The names go in afterwards: matplotlib drops labels that start with an underscore.
        legend = ax.legend(
            handles,
            [""] * len(handles),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            ncols=n_columns,
            fontsize="small",
            frameon=False,
            handlelength=1,
            columnspacing=1,
        )
        for artist, text in zip(legend.get_texts(), texts, strict=True):
            artist.set(text=text, **PLAIN)
        share = (legend.get_window_extent().width + line / 2) / figure.bbox.width
        if share <= box.width / 2:
            break
    if is_first and figure.figure.get_layout_engine() is None:
        # Nothing else will make room, so take it from the axes, as a colour bar does.
        ax.set_position((box.x0, box.y0, max(box.width - share, box.width / 4), box.height))
        ax.set_in_layout(True)
    return legend


_N_CLOSE_UPS, _LEAST_SIDE, _MOST_FRAMES = 6, 24, 100
_ERROR_COLORS = {"missed": "red", "false": "darkorange", "merged": "magenta", "split": "dodgerblue"}
_TRUE_KINDS = ("missed", "split")


def draw_errors(
    figure: Any,
    image: Array,
    truth: Array,
    found: Array,
    errors: ObjectErrors,
    spacing: Sequence[float],
) -> None:
    """Draw the true and the predicted objects, and below them the largest errors of each kind.

    The image has its channels last. Of a volume, the slice with the most errors is shown.
    """
    above, below = figure.subfigures(2, 1, height_ratios=[2.3, 1])
    maps = {"mask": truth.clip(0), "prediction": found}
    marks = {title: np.full(truth.shape, -1, np.int8) for title in maps}
    by_kind = []
    for k, (kind, numbers) in enumerate(errors._asdict().items()):
        title = "mask" if kind in _TRUE_KINDS else "prediction"
        marks[title][np.isin(maps[title], numbers)] = k
        sizes = np.bincount(maps[title].ravel())[numbers]
        by_kind.append([(kind, maps[title], n) for n in numbers[np.argsort(-sizes, kind="stable")]])

    is_wrong = (marks["mask"] >= 0) | (marks["prediction"] >= 0)
    index = int(is_wrong.sum(axis=(1, 2)).argmax()) if truth.ndim == 3 else None
    for ax, (title, ids) in zip(above.subplots(1, 2), maps.items(), strict=True):
        SegmentationDisplay(
            image,
            marks[title],
            class_names=dict(enumerate(errors._fields)),
            colors={k: _ERROR_COLORS[kind] for k, kind in enumerate(errors._fields)},
            spacing=spacing,
            instances=ids,
        ).plot(ax, slice_index=index)
        ax.set_title(title, fontsize="medium")

    in_turn = filter(None, chain.from_iterable(zip_longest(*by_kind)))
    for ax in below.subplots(1, _N_CLOSE_UPS):
        if (error := next(in_turn, None)) is None:
            ax.set_axis_off()
        else:
            kind, ids, number = error
            _close_up(ax, image, maps["mask"], found, ids == number, spacing)
            ax.set_title(kind, fontsize="medium")


def _close_up(
    ax: Any, image: Array, truth: Array, found: Array, where: Array, spacing: Sequence[float]
) -> None:
    """Draw one object's surroundings, with the true outlines and the predicted ones."""
    from matplotlib.collections import LineCollection

    plane: Any = int(where.sum(axis=(1, 2)).argmax()) if where.ndim == 3 else ...
    (box,) = ndimage.find_objects(where[plane].astype(np.uint8))
    sides = np.array([span.stop - span.start for span in box])
    margins = (max(_LEAST_SIDE, 3 * sides.max() // 2) - sides) // 2
    window, _ = padded(box, tuple(margins.tolist()), where.shape[-2:])
    draw_image(ax, to_rgb(image[plane][window]), window, pixel_aspect(spacing, where.ndim))
    corner = np.array([window[1].start, window[0].start]) - 0.5
    for ids, color, width in (truth, "cyan", 2.2), (found, "red", 1.0):
        # The outlines of the neighbours would hide the error.
        near = ids[plane][window]
        lines = list(_outline_segments(near * np.isin(near, near[where[plane][window]])) + corner)
        style: dict[str, Any] = {"colors": color, "linewidths": width, "capstyle": "projecting"}
        ax.add_collection(LineCollection(lines, **style), autolim=False)
    row, column = ((span.start + span.stop) // 2 for span in box)
    depth = "" if plane is ... else f"slice {plane},\n"
    ax.set_xlabel(f"{depth}row {row}, column {column}", fontsize="x-small")


def draw_overruled(
    figure: Any, image: Array, parsed: Array, alone: Array, where: Array, style: Mapping[str, Any]
) -> None:
    """Draw a parse's labels, and the classifier's `where` they were overruled, with frames there.

    The `style` is for `SegmentationDisplay`. Of a volume, the most overruled slice is shown.
    """
    index = int(where.sum(axis=(1, 2)).argmax()) if where.ndim == 3 else None
    plane = where if index is None else where[index]
    boxes = ndimage.find_objects(ndimage.label(plane, np.ones((3, 3)))[0])
    panels = {"the parse": parsed, "what was overruled": np.where(where, alone, -1)}
    for ax, (title, labels) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        display = SegmentationDisplay(image, labels, **style)
        is_parse = labels is parsed
        display.plot(ax, alpha=0.4 if is_parse else 1, outlines=is_parse, slice_index=index)
        ax.set_title(title, fontsize="medium")
        for box in boxes[:_MOST_FRAMES]:
            draw_window(ax, padded(box, 1 + max(plane.shape) // 40, plane.shape)[0])
