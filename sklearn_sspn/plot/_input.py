"""Check what is to be drawn, or take it from a fitted estimator."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_sspn._data import MAX_CLASSES, check_spacing, count_labels, load_image
from sklearn_sspn._utils import Array, Shape, unwrap

_BLOCK_PIXELS = 2**18


def row_blocks(shape: Shape) -> list[slice]:
    """Divide the first axis, so that temporary arrays stay small."""
    step = max(1, _BLOCK_PIXELS // int(np.prod(shape[1:])))
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def as_labels(labels: Any) -> Array:
    """Return one label map."""
    array: Array = np.asarray(labels)
    if array.dtype == object and array.ndim > 1:
        array = np.array(array.tolist())
    if array.dtype.kind not in "fiubU" or array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(
            f"labels is {array.dtype} of shape {array.shape}. Give the label of each pixel of one "
            "image, such as predict([image])[0]."
        )
    if array.ndim == 3 and array.shape[2] in (3, 4) and min(array.shape[:2]) > 4:
        raise ValueError(
            f"labels has shape {array.shape}, which looks like colours. Give one label per pixel; "
            "sklearn_sspn.io.MaskFormat reads coloured masks."
        )
    return array


def as_classes(classes: Any, labels: Array, ignore_label: Any = -1) -> list[Any]:
    """Return the classes as a list; by default the sorted labels that are not ignored."""
    if classes is not None:
        listed: list[Any] = np.array(classes, object).tolist()
        if np.ndim(classes) != 1 or len(set(listed)) < len(listed):
            raise ValueError(f"classes must list each label once; got {classes!r}.")
    else:
        blocks = (count_labels(labels[b], ignore_label, "labels") for b in row_blocks(labels.shape))
        listed = sorted(set().union(*blocks))
    if len(listed) > MAX_CLASSES:
        raise ValueError(
            f"There are {len(listed):,} classes, but the limit is {MAX_CLASSES:,}. Give one label "
            "per class, not per object, and check that the image and labels are not swapped."
        )
    return listed


def with_named(labels: Iterable[Any], names: Mapping[Any, str], ignore_label: Any) -> list[Any]:
    """Sort labels together with those that have names, so that absent ones keep their colours."""
    named = set(names) - set(np.array(ignore_label, object).ravel().tolist())
    return sorted(named.union(labels), key=lambda label: (isinstance(label, str), label))


def pixel_aspect(spacing: Any, n_spatial: int) -> float:
    """Return a pixel's height over its width."""
    sizes = check_spacing(spacing, n_spatial)
    return float(sizes[-2] / sizes[-1])


def as_image(image: Any, shape: Shape, channel_axis: int | None = -1) -> Array:
    """Return an image or a file's pixels with channels last, checked against its labels' shape."""
    given = load_image([image], 0)
    if given.dtype.kind not in "fiub":
        raise ValueError(
            f"The image is {given.dtype} of shape {given.shape}. Give an array of real numbers, "
            "or the path of an image file."
        )
    moved = given[..., None]
    if given.ndim > len(shape) and channel_axis in range(-given.ndim, given.ndim):
        moved = np.moveaxis(given, int(channel_axis or 0), -1)
    if moved.shape[:-1] != shape or moved.size == 0:
        raise ValueError(
            f"The image has shape {given.shape}, but its labels have shape {shape}. Give one "
            f"image of the same size, with any channels on axis {channel_axis}."
        )
    return moved


def slice_of(shape: Shape, slice_index: int | None) -> Any:
    """Return the index that leaves two spatial axes."""
    if len(shape) == 2:
        if slice_index is not None:
            raise ValueError(f"slice_index is for volumes, but the shape is {shape}. Leave it out.")
        return ...
    if slice_index is None:
        return shape[0] // 2
    if not (isinstance(slice_index, int | np.integer) and -shape[0] <= slice_index < shape[0]):
        raise ValueError(
            f"slice_index must be a whole number from 0 to {shape[0] - 1}; got {slice_index!r}."
        )
    return int(slice_index) % shape[0]


class FittedModel:
    """A fitted segmenter, found inside any searches and pipelines."""

    def __init__(self, estimator: Any) -> None:
        self._transformers, self.segmenter = unwrap(estimator)
        check_is_fitted(self.segmenter)
        if not hasattr(self.segmenter, "grammar_"):
            raise TypeError(
                "Expected a fitted SSPNSegmenter, a Pipeline that ends in one, or a search over "
                f"either with refit=True; got {type(self.segmenter).__name__}."
            )
        formats = (getattr(model, "mask_format_", None) for model in (estimator, self.segmenter))
        self._mask_format = next(filter(None, formats), None)

    def style(self) -> dict[str, Any]:
        """Return the classes' names and colours, as the displays take them."""
        names = getattr(self._mask_format, "class_names", None)
        return {
            "class_names": self.segmenter.class_names or names or self.segmenter._class_names,
            "colors": getattr(self._mask_format, "colors", None),
        }

    def transform(self, image: Any) -> Any:
        """Return the segmenter's `X` for one image."""
        # Plain functions in a pipeline may count on a stack.
        X = image[None] if self._transformers and isinstance(image, np.ndarray) else [image]
        for transformer in self._transformers:
            X = transformer.transform(X)
        return X

    def background(self, image: Any, X: Any, shape: Shape) -> Array:
        """Return the image to show: the given one, unless the pipeline has changed its size."""
        steps = [*self._transformers, self.segmenter]
        axis = next(step.channel_axis for step in steps if hasattr(step, "channel_axis"))
        try:
            return as_image(image, shape, axis)
        except ValueError:
            return as_image(X[0], shape, self.segmenter.channel_axis)
