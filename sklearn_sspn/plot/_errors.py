"""An image's missed, false, merged and split objects, and the regions that were overruled."""

from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from scipy import ndimage

from sklearn_sspn._objects import ObjectErrors
from sklearn_sspn._utils import Array, padded
from sklearn_sspn.plot._drawing import draw_image, draw_window
from sklearn_sspn.plot._input import pixel_aspect
from sklearn_sspn.plot._overlay import to_rgb
from sklearn_sspn.plot._segmentation import SegmentationDisplay, outline_segments

_N_CLOSE_UPS, _LEAST_SIDE, _MOST_FRAMES = 6, 24, 100
_COLORS = {"missed": "red", "false": "darkorange", "merged": "magenta", "split": "dodgerblue"}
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
            colors={k: _COLORS[kind] for k, kind in enumerate(errors._fields)},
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
        lines = list(outline_segments(near * np.isin(near, near[where[plane][window]])) + corner)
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
