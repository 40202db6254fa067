"""The kinds of result that an image can get: one row of `WRITERS` for each."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._batch._prediction import FilePrediction, PredictOptions, WindowedPrediction
from sklearn_sspn._formats import TIFF, ClassEntry, format_named, write_map
from sklearn_sspn._utils import Array, Window
from sklearn_sspn.io import MaskFormat
from sklearn_sspn.io._internal import Outliner, write_labels, write_result

# Larger maps are tiled TIFFs, since the other formats are written and opened whole.
_MOST_UNTILED_PIXELS = 2**26
# Raise this when the columns change, so that a resumed batch does not mix two kinds of rows.
_TABLE_VERSION = "2"


class ResultWriter(NamedTuple):
    """How to write one kind of result.

    Attributes
    ----------
    option : str or None
        The field of `PredictOptions` that asks for it. If None, it is always written.
    suffix : str or callable
        The file's extension, or a function that tells it without reading any pixels.
    in_windows : bool
        Whether it needs only what a `WindowedPrediction` gives.
    folder : str
        Where it goes, unless that is the key of its row.
    variant : callable or None
        Tells what the file holds, if that can differ between runs that share a folder. A file of
        another variant is written again.
    """

    write: Callable[[FilePrediction, Path], None]
    option: str | None
    suffix: str | Callable[[FilePrediction], str]
    in_windows: bool
    folder: str = ""
    variant: Callable[[PredictOptions], str] | None = None

    def suffix_for(self, prediction: FilePrediction) -> str:
        """Return the extension of one image's result."""
        return self.suffix if isinstance(self.suffix, str) else self.suffix(prediction)


def wanted_writers(options: PredictOptions) -> dict[str, ResultWriter]:
    """Return the rows of `WRITERS` that the options ask for."""
    return {
        kind: writer
        for kind, writer in WRITERS.items()
        if writer.option is None or getattr(options, writer.option)
    }


def _is_tiled(prediction: FilePrediction) -> bool:
    return prediction.options.format == "tiff" or prediction.n_pixels > _MOST_UNTILED_PIXELS


def _map_suffix(prediction: FilePrediction) -> str:
    """Return the extension of a map: a medical image's own, or else TIFF's."""
    grid = {} if prediction.options.format == "tiff" else prediction.header.metadata.grid
    return str(grid.get("suffix", ".tif"))


def _mask_format(prediction: FilePrediction) -> MaskFormat | None:
    """Return the training masks' format, or None if the mask must be a plain map instead."""
    model, metadata = prediction.model, prediction.header.metadata
    is_flat = model.spec.n_spatial == 2 and not prediction.frames.shape
    # Masks of ids give no format for masks of classes, so these can keep the image's calibration.
    is_calibrated = model.has_objects and (metadata.geotags or metadata.sizes)
    plain = {"form": "values", "suffix": ".png" if is_flat and not is_calibrated else ".tif"}
    form = model.mask_format or MaskFormat.from_dict(plain)
    can_hold = is_flat or form.suffix in (*TIFF.suffixes, ".npy")
    row = format_named(f"mask{form.suffix}")
    is_medical = metadata.grid or (row and row.extra == "medical")
    return form if can_hold and not is_medical and not _is_tiled(prediction) else None


def _mask_suffix(prediction: FilePrediction) -> str:
    form = _mask_format(prediction)
    return _map_suffix(prediction) if form is None else form.suffix


def _classes(prediction: FilePrediction) -> dict[int, ClassEntry]:
    """Return each class's name, and the colour that it has in overlays. The background is black."""
    from sklearn_sspn.plot._internal import class_colors

    model = prediction.model
    colors = (255 * class_colors(list(model.names), model.colors)[:, :3]).round().astype(int)
    if not model.colors:
        colors[prediction.finder.background[:1]] = 0
    pairs = zip(model.names.items(), colors.tolist(), strict=True)
    return {number: ClassEntry(name, tuple(color)) for (number, name), color in pairs}


def _write_mask(prediction: FilePrediction, target: Path) -> None:
    model, metadata = prediction.model, prediction.header.metadata
    form, classes = _mask_format(prediction), _classes(prediction)
    if form is None:
        write_labels(target, prediction.labels, classes, metadata, model.colors)
        return
    if form.suffix not in TIFF.suffixes and (metadata.geotags or metadata.sizes):
        lost = "GeoTIFF coordinates" if metadata.geotags else "a pixel size"
        warnings.warn(
            f"The images have {lost}, which {form.suffix} masks cannot keep. Pass --format tiff.",
            stacklevel=1,
        )
    write_result(target, prediction.labels[...], classes, form, prediction.path, metadata.nodata)


def _write_overlay(prediction: FilePrediction, target: Path) -> None:
    from sklearn_sspn.plot._internal import Overview

    model, left_out = prediction.model, prediction.finder.background

    def read(place: tuple[int, ...], window: Window) -> Array:
        pixels = prediction.read(place, window)
        # Probabilities in colour would pass for results, so the greatest is shown in grey.
        is_given = model.predictor.image_model.classifier.is_passthrough and not model.steps
        return pixels.max(axis=-1) if is_given and pixels.ndim > len(window) else pixels

    overview = Overview(
        read,
        prediction.header,
        prediction.labels,
        prediction.ids if prediction.options.objects else None,
        names=model.names,
        colors=model.colors,
        background=[number for k, number in enumerate(model.names) if k in left_out],
        spacing=prediction.scale.spacing,
        unit=prediction.scale.unit,
        is_held=not isinstance(prediction, WindowedPrediction),
    )
    overview.draw().save(target, "PNG", compress_level=1)


def _write_parses(prediction: FilePrediction, target: Path) -> None:
    text = ",\n".join(parse.to_json() for parse in prediction.parses)
    target.write_text(f"[{text}]" if prediction.frames.shape else text, encoding="utf-8")


def _write_objects(prediction: FilePrediction, target: Path) -> None:
    write_map(target, prediction.ids, prediction.header.metadata, tiled=_is_tiled(prediction))


def _write_measurements(prediction: FilePrediction, target: Path) -> None:
    """Write each frame's rows of the folder's tables."""
    prediction.check_background()
    frames = [
        {
            kind: {key: column.tolist() for key, column in table.items()}
            for kind, table in tables.items()
        }
        for tables in prediction.tables
    ]
    target.write_text(json.dumps(frames), encoding="ascii")


def _outliner(prediction: FilePrediction) -> Outliner:
    """Outline the objects if there are any to be found, or else the classes' regions."""
    classes, left_out = _classes(prediction), prediction.finder.background
    shown = {
        number: entry for k, (number, entry) in enumerate(classes.items()) if k not in left_out
    }
    colors = {entry.name: entry.color for entry in shown.values()}
    image = prediction.path if prediction.is_aligned else None
    if not prediction.options.objects:
        names = {number: entry.name for number, entry in shown.items()}
        return Outliner(prediction.labels, False, lambda place: names, image, colors)
    kinds = {}
    for place, tables in zip(prediction.frames.places, prediction.tables, strict=True):
        table = tables["objects"]
        kinds[place] = dict(zip(table["label"].tolist(), map(str, table["class"]), strict=True))
    n_axes = len(prediction.frames.shape)
    return Outliner(
        prediction.ids, True, lambda place: kinds[place[:n_axes]], image, colors, n_axes
    )


def _write_geojson(prediction: FilePrediction, target: Path) -> None:
    _outliner(prediction).write_geojson(target)


def _write_rois(prediction: FilePrediction, target: Path) -> None:
    _outliner(prediction).write_rois(target)


def _what_is_outlined(options: PredictOptions) -> str:
    return "objects" if options.objects else "classes"


def _write_probabilities(prediction: FilePrediction, target: Path) -> None:
    names = list(prediction.model.names.values())
    _write_floats(prediction, target, prediction.probabilities, channels="bands", band_names=names)


def _write_uncertainty(prediction: FilePrediction, target: Path) -> None:
    _write_floats(prediction, target, prediction.uncertainty)


def _write_floats(prediction: FilePrediction, target: Path, values: Array, **options: Any) -> None:
    metadata, is_tiled = prediction.header.metadata, prediction.options.format == "tiff"
    write_map(target, values, metadata, nodata=np.nan, tiled=is_tiled, **options)


# Each folder is also in io's KINDS, which tells folders of results from folders of inputs.
WRITERS = {
    "masks": ResultWriter(_write_mask, None, _mask_suffix, in_windows=True),
    "overlays": ResultWriter(_write_overlay, "overlays", ".png", in_windows=True),
    "parses": ResultWriter(_write_parses, "parses", ".json", in_windows=False),
    "objects": ResultWriter(_write_objects, "objects", _map_suffix, in_windows=True),
    "measurements": ResultWriter(
        _write_measurements, "objects", ".json", in_windows=True, variant=lambda _: _TABLE_VERSION
    ),
    "geojson": ResultWriter(
        _write_geojson, "geojson", ".geojson", True, "outlines", _what_is_outlined
    ),
    "imagej": ResultWriter(_write_rois, "imagej", ".zip", True, "outlines", _what_is_outlined),
    "probabilities": ResultWriter(
        _write_probabilities, "probabilities", _map_suffix, in_windows=False
    ),
    "uncertainty": ResultWriter(_write_uncertainty, "uncertainty", _map_suffix, in_windows=False),
}
