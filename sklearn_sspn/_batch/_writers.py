"""The kinds of result that an image can get: one row of `WRITERS` for each folder of results."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sklearn_sspn._batch._prediction import FilePrediction, PredictOptions, WindowedPrediction
from sklearn_sspn._formats import TIFF, format_named, write_map
from sklearn_sspn._utils import Array
from sklearn_sspn.io import MaskFormat
from sklearn_sspn.io._internal import write_labels, write_result

# Larger maps are tiled TIFFs, since the other formats are written and opened whole.
_MOST_UNTILED_PIXELS = 2**26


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
    """

    write: Callable[[FilePrediction, Path], None]
    option: str | None
    suffix: str | Callable[[FilePrediction], str]
    in_windows: bool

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
    is_flat = prediction.model.spec.n_spatial == 2 and not prediction.frames.shape
    plain = {"form": "values", "suffix": ".png" if is_flat else ".tif"}
    form = prediction.model.mask_format or MaskFormat.from_dict(plain)
    can_hold = is_flat or form.suffix in (*TIFF.suffixes, ".npy")
    row = format_named(f"mask{form.suffix}")
    is_medical = prediction.header.metadata.grid or (row and row.extra == "medical")
    return form if can_hold and not is_medical and not _is_tiled(prediction) else None


def _mask_suffix(prediction: FilePrediction) -> str:
    form = _mask_format(prediction)
    return _map_suffix(prediction) if form is None else form.suffix


def _write_mask(prediction: FilePrediction, target: Path) -> None:
    model, metadata = prediction.model, prediction.header.metadata
    form, classes = _mask_format(prediction), list(model.names)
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

    model, finder, (spacing, unit) = prediction.model, prediction.finder, prediction.pixel_size()
    tinted = {*finder.repeated, *finder.connected}
    overview = Overview(
        prediction.read,
        prediction.header,
        prediction.labels,
        prediction.ids if prediction.options.objects else None,
        names=model.names,
        colors=model.colors,
        background=[number for k, number in enumerate(model.names) if k not in tinted],
        spacing=(1,) * model.spec.n_spatial if spacing is None else spacing,
        unit=unit,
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
    frames = []
    for i, (tables, unit) in enumerate(prediction.tables()):
        frame = {}
        for kind, table in tables.items():
            n_rows = len(table["area"])
            first = {"frame": [i] * n_rows} if prediction.frames.shape else {}
            columns = {key: column.tolist() for key, column in table.items()}
            frame[kind] = {**first, **columns, "unit": [unit] * n_rows}
        frames.append(frame)
    target.write_text(json.dumps(frames), encoding="ascii")


def _write_probabilities(prediction: FilePrediction, target: Path) -> None:
    _write_floats(prediction, target, prediction.probabilities, "bands")


def _write_uncertainty(prediction: FilePrediction, target: Path) -> None:
    _write_floats(prediction, target, prediction.uncertainty, "")


def _write_floats(prediction: FilePrediction, target: Path, values: Array, channels: str) -> None:
    metadata, is_tiled = prediction.header.metadata, prediction.options.format == "tiff"
    write_map(target, values, metadata, channels=channels, nodata=np.nan, tiled=is_tiled)


# Each key is also in io's KINDS, which tells folders of results from folders of inputs.
WRITERS = {
    "masks": ResultWriter(_write_mask, None, _mask_suffix, in_windows=True),
    "overlays": ResultWriter(_write_overlay, "overlays", ".png", in_windows=True),
    "parses": ResultWriter(_write_parses, "parses", ".json", in_windows=False),
    "objects": ResultWriter(_write_objects, "objects", _map_suffix, in_windows=True),
    "measurements": ResultWriter(_write_measurements, "objects", ".json", in_windows=True),
    "probabilities": ResultWriter(
        _write_probabilities, "probabilities", _map_suffix, in_windows=False
    ),
    "uncertainty": ResultWriter(_write_uncertainty, "uncertainty", _map_suffix, in_windows=False),
}
