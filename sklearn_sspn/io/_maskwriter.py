"""Writing numbers, colours or palette indices into a mask file. `tiff` goes to `write_tiff`."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sklearn_sspn._utils import Array, atomic_write
from sklearn_sspn.io._colors import GREY, TRANSPARENT, unpack
from sklearn_sspn.io._files import PICTURES, TIFFS
from sklearn_sspn.io._raw import MODES
from sklearn_sspn.io._report import IGNORE_OPTION, refusal
from sklearn_sspn.io._text import SEPARATORS
from sklearn_sspn.io._tiffwriter import write_tiff


def write_values(path: Path, values: Array, storage: str, **tiff: Any) -> None:
    """Write numbers in the given storage, or in a wider one if they do not fit."""
    suffix = path.suffix.lower()
    if suffix in SEPARATORS:
        _require_flat(path, values)
        with atomic_write(path) as temporary:
            np.savetxt(temporary, values, fmt="%d", delimiter=SEPARATORS[suffix])
        return
    usual = "uint8" if storage in MODES else storage
    choices = {".png": ["uint8", "uint16"], ".bmp": ["uint8"], ".gif": ["uint8"]}.get(
        suffix, ["uint8", "uint16", "int16", "int32", "int64"]
    )
    if usual in choices or (suffix == ".npy" or (suffix in TIFFS and usual != "bool")):
        choices.insert(0, usual)
    # A GIS wants the declared mark to fit the type, even where no pixel has it.
    ends = np.array([values.min(), values.max(), tiff.get("nodata", 0) * (suffix in TIFFS)])
    fitting = (values.astype(t) for t in choices if np.array_equal(ends.astype(t), ends))
    if (array := next(fitting, None)) is None:
        raise refusal(
            f"Cannot write {path}: labels from {values.min()} to {values.max()} do not fit in "
            f"{suffix}. Write .tif or .npy, or give void a value with ",
            IGNORE_OPTION,
            ".",
        )
    if suffix == ".npy":
        with atomic_write(path) as temporary, temporary.open("wb") as file:
            np.save(file, array)
    elif storage in ("RGB", "RGBA") and array.dtype == np.uint8 and suffix != ".gif":
        write_colors(path, values * GREY, storage, **tiff)
    elif suffix in TIFFS:
        write_tiff(path, array, **tiff)
    else:
        _require_flat(path, array)
        bilevel = storage == "1" and np.isin(array, (0, 255)).all()
        _write_picture(path, Image.fromarray(array > 0 if bilevel else array))


def write_colors(path: Path, colors: Array, storage: str, **tiff: Any) -> None:
    """Write packed colours."""
    array = unpack(colors).clip(0).astype(np.uint8)
    if storage == "RGBA" or (colors == TRANSPARENT).any():
        alpha = (colors != TRANSPARENT)[..., None] * np.uint8(255)
        array = np.concatenate([array, alpha], axis=-1)
    if path.suffix.lower() in TIFFS:
        write_tiff(path, array, channels="rgb", **tiff)
    else:
        _require_flat(path, colors)
        _write_picture(path, Image.fromarray(array))


def write_palette(path: Path, indices: Array, colors: dict[int, int], **tiff: Any) -> None:
    """Write indices with their colours."""
    palette = unpack([colors.get(index, 0) for index in range(256)]).clip(0).astype(np.uint8)
    if path.suffix.lower() in TIFFS:
        write_tiff(path, indices.astype(np.uint8), palette=palette, **tiff)
    else:
        _require_flat(path, indices)
        image = Image.fromarray(indices.astype(np.uint8))
        image.putpalette(palette.tobytes())
        _write_picture(path, image)


def _require_flat(path: Path, array: Array) -> None:
    if array.ndim != 2:
        raise ValueError(
            f"Cannot write {path}: a volume of shape {array.shape} needs .tif or .npy."
        )


def _write_picture(path: Path, image: Image.Image) -> None:
    with atomic_write(path) as temporary:
        # Optimising a GIF renumbers its palette.
        image.save(temporary, PICTURES[path.suffix.lower()], optimize=False)
