"""What ``sspn predict`` can write for an image: one row of `OUTPUTS` for each folder of results."""

import json
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from sklearn_sspn._cli._model import Model
from sklearn_sspn._cli._objects import Finder, Table, draw_outlines
from sklearn_sspn._data import Header, masked
from sklearn_sspn._utils import Array
from sklearn_sspn.inference import Parse
from sklearn_sspn.inspection._internal import UncertaintyPredictor
from sklearn_sspn.io import MaskFormat
from sklearn_sspn.io._internal import TIFFS, write_labels, write_result, write_tiff

# Larger masks are tiled TIFFs, since the other forms are written and opened whole.
_LARGEST_OWN = 2**26
_OBJECT_TINT = 0.2


@dataclass(frozen=True)
class Prediction:
    """One file and its results, each of which is computed when an output first asks for it."""

    model: Model
    options: Namespace
    path: str
    header: Header

    @cached_property
    def frames(self) -> list[Array]:
        """The file's images: one, unless it is a stack or a series of what the model takes."""
        return self.model.frames(self.path, self.header)

    @cached_property
    def parses(self) -> list[Parse]:
        """Each frame's parse."""
        return [self.model.run(frame, self.path, "parse", self.header) for frame in self.frames]

    @cached_property
    def labels(self) -> Array:
        """The classes' numbers, with -1 where there are no data."""
        return self.stack([self.model.numbers(parse.labels) for parse in self.parses])

    def compute(self) -> None:
        """Do the slow work, which may fail, before any file is started."""
        _ = self.labels
        if self.options.uncertainty:
            _ = self.uncertainty

    @cached_property
    def uncertainty(self) -> Array:
        """How doubtful each pixel's class is, with NaN where there are no data."""
        return self.maps(
            replace(self.model, predictor=UncertaintyPredictor.of(self.model.predictor))
        )

    def maps(self, model: Model) -> Array:
        """Return the probabilities that a model gives all frames, with NaN for no data."""
        found = (model.run(frame, self.path, "probabilities", self.header) for frame in self.frames)
        return self.stack(
            [np.ma.filled(own, np.nan).astype(np.float32, copy=False) for own in found]
        )

    def preview(self) -> tuple[Array, Array]:
        """Return the middle one of the frames and slices, channels last, and its labels."""
        image, labels = self.image(len(self.frames) // 2), self.middle(self.labels)
        return image[len(image) // 2] if self.model.spec.n_spatial == 3 else image, labels

    def image(self, frame: int) -> Array:
        """Return a frame with its channels last."""
        image, shape = self.frames[frame], self.parses[frame].labels.shape
        if image.ndim == len(shape):
            return image
        # After a pipeline's steps, the segmenter's channel_axis need not be the file's.
        moved = (np.moveaxis(image, a, -1) for a in (self.model.spec.channel_axis or 0, -1, 0))
        return next((m for m in moved if m.shape[:-1] == shape), image)

    def middle(self, result: Array) -> Array:
        """Return the middle slice of the middle frame of a result."""
        frame: Array = result.reshape(-1, *self.parses[0].labels.shape)[len(self.frames) // 2]
        return frame[len(frame) // 2] if frame.ndim == 3 else frame

    @cached_property
    def finder(self) -> Finder:
        """What tells the objects in a parse."""
        return Finder.of(self.model, self.options)

    @cached_property
    def objects(self) -> list[Array]:
        """Each frame's objects, numbered from 1."""
        return [self.finder.ids(parse) for parse in self.parses]

    @property
    def ids(self) -> Array:
        """The objects of all frames, with 0 where there are no data."""
        ids = self.stack([np.ma.filled(ids, 0) for ids in self.objects])
        return ids.astype(np.uint16 if ids.max() < 2**16 else np.uint32)

    def tables(self) -> Iterator[dict[str, Table]]:
        """Measure each frame."""
        for i, (parse, ids) in enumerate(zip(self.parses, self.objects, strict=True)):
            image = self.image(i)
            # A pipeline's steps may have resized or cropped the image.
            is_aligned = image.shape[: ids.ndim] == ids.shape
            size = self.finder.pixel_size(
                self.header if is_aligned else None, self.options, ids.ndim
            )
            yield self.finder.tables(parse, ids, image if is_aligned else None, size)

    def stack(self, results: list[Array]) -> Array:
        """Arrange a result for each frame as the file arranges its frames."""
        outer = self.model.frame_shape(self.header)
        return np.stack(results).reshape(outer + results[0].shape) if outer else results[0]


class Output(NamedTuple):
    """A kind of result: its extension for a file, or None if it is not wanted, and its writer.

    It `is_streamed` if it needs only slices, `tables` and the `preview`, as windows give them.
    """

    suffix: Callable[[Model, Namespace, Header], str | None]
    write: Callable[[Prediction, Path], None]
    is_streamed: bool = False


def _own_format(model: Model, options: Namespace, header: Header) -> MaskFormat | None:
    """Return the training masks' format, if it is wanted and can hold a file's labels."""
    if model.n_pixels(header) > _LARGEST_OWN:
        return None
    is_flat = model.spec.n_spatial == 2 and not model.frame_shape(header)
    form = model.mask_format or MaskFormat.from_dict({"form": "values", "suffix": _plain(is_flat)})
    return (
        form if options.format != "tiff" and (is_flat or form.suffix in (*TIFFS, ".npy")) else None
    )


def _plain(is_flat: bool) -> str:
    return ".png" if is_flat else ".tif"


def _mask_suffix(model: Model, options: Namespace, header: Header) -> str:
    form = _own_format(model, options, header)
    return ".tif" if form is None else form.suffix


def _write_mask(prediction: Prediction, target: Path) -> None:
    model, metadata = prediction.model, prediction.header.metadata
    form, classes = _own_format(model, prediction.options, prediction.header), list(model.names)
    if form is None:
        colors = model.mask_format.colors if model.mask_format else {}
        write_labels(target, prediction.labels, classes, metadata, colors)
        return
    if form.suffix not in TIFFS and (metadata.geotags or metadata.sizes):
        lost = "GeoTIFF coordinates" if metadata.geotags else "a pixel size"
        warnings.warn(
            f"The images have {lost}, which {form.suffix} masks cannot keep. Pass --format tiff.",
            stacklevel=1,
        )
    write_result(target, prediction.labels[...], classes, form, prediction.path, metadata.nodata)


def _write_overlay(prediction: Prediction, target: Path) -> None:
    """Draw the labels over the image, or over the middle one of its frames and slices."""
    from sklearn_sspn.plot import overlay

    model, (image, labels) = prediction.model, prediction.preview()
    classes, known = list(model.names), model.mask_format.colors if model.mask_format else {}
    colors = {label: color for label, color in known.items() if label in classes}
    paint = partial(overlay, masked(image, labels >= 0), classes=classes, colors=colors or None)
    if prediction.options.objects:
        ids = prediction.middle(prediction.ids)
        picture = paint(np.where(ids > 0, labels, -1), alpha=_OBJECT_TINT)
        draw_outlines(picture, ids)
    else:
        picture = paint(labels)
    picture[labels < 0] = 0
    Image.fromarray(picture).save(target, "PNG", compress_level=1)


def _write_parses(prediction: Prediction, target: Path) -> None:
    text = ",\n".join(parse.to_json() for parse in prediction.parses)
    is_stack = prediction.model.frame_shape(prediction.header)
    target.write_text(f"[{text}]" if is_stack else text, encoding="utf-8")


def _write_objects(prediction: Prediction, target: Path) -> None:
    is_huge = prediction.model.n_pixels(prediction.header) > _LARGEST_OWN
    is_tiled = is_huge or prediction.options.format == "tiff"
    write_tiff(target, prediction.ids, prediction.header.metadata, tiled=is_tiled)


def _write_measurements(prediction: Prediction, target: Path) -> None:
    """Write each frame's rows of the tables."""
    frames = []
    for i, tables in enumerate(prediction.tables()):
        if prediction.model.frame_shape(prediction.header):
            tables = {kind: {"frame": [i] * len(t["area"])} | t for kind, t in tables.items()}
        frames.append(tables)
    target.write_text(json.dumps(frames), encoding="ascii")


def _write_probabilities(prediction: Prediction, target: Path) -> None:
    _write_floats(prediction, target, prediction.maps(prediction.model), "bands")


def _write_uncertainty(prediction: Prediction, target: Path) -> None:
    _write_floats(prediction, target, prediction.uncertainty, "")


def _write_floats(prediction: Prediction, target: Path, values: Array, channels: str) -> None:
    metadata, is_tiled = prediction.header.metadata, prediction.options.format == "tiff"
    write_tiff(target, values, metadata, channels=channels, nodata=np.nan, tiled=is_tiled)


OUTPUTS = {
    "masks": Output(_mask_suffix, _write_mask, True),
    "overlays": Output(lambda _, o, __: None if o.no_overlays else ".png", _write_overlay, True),
    "parses": Output(lambda _, o, __: ".json" if o.parses else None, _write_parses),
    "objects": Output(lambda _, o, __: ".tif" if o.objects else None, _write_objects, True),
    "measurements": Output(
        lambda _, o, __: ".json" if o.objects else None, _write_measurements, True
    ),
    "probabilities": Output(
        lambda _, o, __: ".tif" if o.probabilities else None, _write_probabilities
    ),
    "uncertainty": Output(lambda _, o, __: ".tif" if o.uncertainty else None, _write_uncertainty),
}
