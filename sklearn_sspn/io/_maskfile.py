"""One mask file's contents, before the whole set decides what they mean."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from sklearn_sspn._data import Raster, naming_errors, read_raster, without_channel
from sklearn_sspn._utils import Array, atomic_write
from sklearn_sspn.io._colors import GREY, TRANSPARENT, pack, unpack
from sklearn_sspn.io._labelme import read_labelme
from sklearn_sspn.io._report import IGNORE_OPTION, refusal
from sklearn_sspn.io._text import SEPARATORS, read_matrix

VOID = -1
PICTURES = {".png": "PNG", ".bmp": "BMP", ".gif": "GIF"}
TIFFS = (".tif", ".tiff")
MODES = ("1", "L", "P", "RGB", "RGBA")


@dataclass(frozen=True)
class RawMask:
    """A mask as stored.

    By `form`, `codes` holds numbers ("values"), indices into `palette` ("palette"), packed
    colours ("colors") or positions in `names` ("labelme").
    """

    path: Path
    form: str
    codes: Array
    storage: str  # one of MODES for an 8-bit picture, else a dtype's name
    shown: dict[int, int] = field(default_factory=dict)  # the colour of each 8-bit code in use
    palette: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    lossy: bool = False
    soft_alpha: bool = False

    @property
    def is_picture(self) -> bool:
        """Whether every pixel has a colour."""
        return self.storage in MODES

    def colors(self) -> Array:
        """Return each pixel's packed colour."""
        if self.form == "palette":
            return np.array(self.palette, np.int32).take(self.codes)
        return self.codes if self.form == "colors" else self.codes.astype(np.int32) * GREY


def read_raw_mask(path: Path) -> RawMask:
    """Read a mask in any form."""
    suffix = path.suffix.lower()
    if suffix != ".json" and suffix not in SEPARATORS:
        pixels = read_raster(path, as_mask=True)
        with naming_errors(path):
            return _from_pixels(path, pixels)
    with naming_errors(path):
        if suffix == ".json":
            codes, names = read_labelme(path)
            return RawMask(path, "labelme", codes, "int32", names=names)
        return RawMask(path, "values", whole_numbers(read_matrix(path)), "int32")


def whole_numbers(array: Array) -> Array:
    """Return labels as int32, or as int64 if they need it, with every negative one as void."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"labels must be whole numbers, not {array.dtype}")
    if array.dtype.kind == "f":
        bad = ~np.isfinite(array) | (array != np.rint(array))
        if bad.any():
            raise ValueError(f"labels must be whole numbers, but one is {array[bad][0]}")
        array = np.maximum(array, VOID)
    largest = int(array.max())
    if largest >= (2**53 if array.dtype.kind == "f" else 2**63):
        raise ValueError(f"the label {largest} is too large")
    return np.where(array < 0, np.int8(VOID), array.astype("i4" if largest < 2**31 else "i8"))


def _from_pixels(path: Path, pixels: Raster) -> RawMask:
    array, storage = without_channel(pixels.array), "L"
    if pixels.palette is not None:
        palette = pack(pixels.palette).tolist()
        shown = {index: palette[index] for index in _in_use(array)}
        # A ramp of greys is how BMP and GIF store plain values.
        if len(shown) == 1 or palette[:256] != list(range(0, 256 * GREY, GREY)):
            return RawMask(path, "palette", array, "P", shown, tuple(palette))
    if pixels.header.has_channels and pixels.array.shape[-1] > 1:
        array, storage, soft_alpha = _merge_channels(array, pixels.lossy)
        if array.dtype != np.uint8:
            return RawMask(
                path, "colors", array, storage, lossy=pixels.lossy, soft_alpha=soft_alpha
            )
    elif array.dtype != np.uint8 or path.suffix.lower() == ".npy":
        return RawMask(path, "values", whole_numbers(array), array.dtype.name)
    elif path.suffix.lower() in PICTURES:
        with Image.open(path) as image:
            storage = "1" if image.mode == "1" else "L"
    shown = {level: level * GREY for level in _in_use(array)}
    return RawMask(path, "values", array, storage, shown, lossy=pixels.lossy)


def _in_use(codes: Array) -> list[int]:
    return [int(code) for code in np.flatnonzero(np.bincount(codes.ravel()))]


def _merge_channels(array: Array, lossy: bool) -> tuple[Array, str, bool]:
    """Return uint8 greys or int32 packed colours, the mode, and whether alpha has shades."""
    if array.dtype == np.uint16 and not (array % 257).any():
        array = (array // 257).astype(np.uint8)
    if array.dtype != np.uint8 or array.shape[-1] > 4:
        raise ValueError(
            f"it has {array.shape[-1]} channels of {array.dtype}, but a mask has one channel of "
            "labels or 8-bit colours"
        )
    has_alpha = array.shape[-1] in (2, 4)
    rgb = array[..., :3] if array.shape[-1] > 2 else array[..., [0, 0, 0]]
    alpha = array[..., -1]
    if has_alpha and alpha.min() < 255:
        # The colour under a transparent pixel is whatever the editor left there.
        colors = np.where(alpha > alpha.max() // 2, pack(rgb), np.int32(TRANSPARENT))
        return colors, "RGBA", len(set(_in_use(alpha)) - {0}) > 1
    red, green, blue = np.moveaxis(rgb, -1, 0)
    tint = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    is_grey = tint.max() <= (8 if lossy else 0)
    return green if is_grey else pack(rgb), "RGBA" if has_alpha else "RGB", False


def write_values(path: Path, values: Array, storage: str) -> None:
    """Write numbers in the given storage, or in a wider one if they do not fit."""
    suffix = path.suffix.lower()
    if suffix in SEPARATORS:
        _require_flat(path, values)
        with atomic_write(path) as temporary:
            np.savetxt(temporary, values, fmt="%d", delimiter=SEPARATORS[suffix])
        return
    usual = "uint8" if storage in MODES else storage
    choices = {".png": ["uint8", "uint16"], ".bmp": ["uint8"], ".gif": ["uint8"]}.get(
        suffix, ["uint8", "uint16", "int32", "int64"]
    )
    if usual in choices or (suffix == ".npy" or (suffix in TIFFS and usual != "bool")):
        choices.insert(0, usual)
    fitting = (a for a in map(values.astype, choices) if np.array_equal(a, values))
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
        write_colors(path, values * GREY, storage)
    elif suffix in TIFFS:
        _write_tiff(path, array, photometric="minisblack")
    else:
        _require_flat(path, array)
        bilevel = storage == "1" and np.isin(array, (0, 255)).all()
        _write_picture(path, Image.fromarray(array > 0 if bilevel else array))


def write_colors(path: Path, colors: Array, storage: str) -> None:
    """Write packed colours."""
    array = unpack(colors).clip(0).astype(np.uint8)
    if storage == "RGBA" or (colors == TRANSPARENT).any():
        alpha = (colors != TRANSPARENT)[..., None] * np.uint8(255)
        array = np.concatenate([array, alpha], axis=-1)
    if path.suffix.lower() in TIFFS:
        _write_tiff(path, array, photometric="rgb")
    else:
        _require_flat(path, colors)
        _write_picture(path, Image.fromarray(array))


def write_palette(path: Path, indices: Array, colors: dict[int, int]) -> None:
    """Write indices with their colours."""
    palette = unpack([colors.get(index, 0) for index in range(256)]).clip(0).astype(np.uint8)
    if path.suffix.lower() in TIFFS:
        colormap = palette.T.astype(np.uint16) * 257
        _write_tiff(path, indices.astype(np.uint8), photometric="palette", colormap=colormap)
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


def _write_tiff(path: Path, array: Array, **options: object) -> None:
    with atomic_write(path) as temporary:
        tifffile.imwrite(temporary, array, compression="zlib", **options)
