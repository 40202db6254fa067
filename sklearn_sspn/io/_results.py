"""Writing predicted labels, with a value for no data that no class has."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats import Metadata, write_tiff
from sklearn_sspn._utils import Array, Shape, StrPath
from sklearn_sspn.io._colors import TRANSPARENT, from_text, to_text, unpack
from sklearn_sspn.io._files import TIFFS
from sklearn_sspn.io._format import MaskFormat
from sklearn_sspn.io._report import warn

_TYPES = ("uint8", "uint16", "int16", "int32", "int64")


def write_labels(
    path: StrPath,
    labels: Any,
    classes: Collection[int],
    metadata: Metadata,
    colors: Mapping[int, str],
) -> None:
    """Write a tiled TIFF of `labels`, which hold -1 for no data and need only allow slicing."""
    void = _void_value(classes, metadata.nodata)
    least, most = min(void, *classes), max(void, *classes)
    dtype = next(t for t in _TYPES if np.iinfo(t).min <= least and most <= np.iinfo(t).max)
    palette = None
    if colors and dtype == "uint8":
        palette = unpack([from_text(colors.get(i, "black")) for i in range(256)]).clip(0)
    recoded = _Recoded(labels, tuple(labels.shape), np.dtype(dtype), void)
    write_tiff(path, recoded, metadata, palette=palette, nodata=void)


def write_result(
    path: Path,
    labels: Array,
    classes: Collection[int],
    form: MaskFormat,
    image: StrPath,
    nodata: float | None,
) -> None:
    """Write labels in the training masks' form. `nodata` is the image's own mark."""
    legend, is_tiff = form._legend, path.suffix.lower() in TIFFS
    has_void = legend.void_colors if form.form == "colors" else legend.void_labels
    void: int | str | None = None
    if form.form in ("values", "palette") and is_tiff and _void_value(classes, nodata) == nodata:
        void = int(nodata) if form.form == "values" or 0 <= nodata < 256 else None
    if void is None and form.form != "labelme" and not has_void and labels.min() < 0:
        void = _void_color(form) if form.form == "colors" else _void_value(classes, None)
        if not is_tiff and void != to_text(TRANSPARENT):
            warn(f"Pixels without data are written as {void}, which is no class.")
    if void is not None:
        form = replace(form, _legend=replace(legend, ignore=(void, *legend.ignore)))
    form.write(path, labels, image=image)


def _void_value(classes: Collection[int], nodata: float | None) -> int:
    """Return the image's own mark if a mask can hold it, or else 255 or the like."""
    own = (
        [int(nodata)] if nodata is not None and nodata.is_integer() and abs(nodata) < 2**31 else []
    )
    return next(n for n in (*own, *range(255, 127, -1), 2**16 - 1, -1) if n not in classes)


def _void_color(form: MaskFormat) -> str:
    spare = [*([] if form.suffix == ".bmp" else [TRANSPARENT]), 0, 0xFFFFFF, *range(1, 2000)]
    return next(text for text in map(to_text, spare) if text not in form.colors.values())


@dataclass(frozen=True)
class _Recoded:
    labels: Any
    shape: Shape
    dtype: np.dtype[Any]
    void: int

    def __getitem__(self, key: Any) -> Array:
        labels = np.asarray(self.labels[key])
        return np.where(labels < 0, self.dtype.type(self.void), labels.astype(self.dtype))
