"""What every image format gives: a header, and a way to read any window of the pixels.

An adapter returns a `Stored`. Reading it gives a `Raster`, which is also what an adapter writes.
Whatever an adapter raises, `naming_errors` turns into a message about the file.
"""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from sklearn_sspn._utils import Array, Message, Option, Shape, StrPath

UNKNOWN = "?"  # an axis that the file does not name

_METRES = {"Å": 1e-10, "pm": 1e-12, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
_METRES |= {"km": 1e3, "in": 0.0254, "ft": 0.3048}
_SPELLINGS = {
    "Å": "angstrom å",
    "pm": "picometer",
    "nm": "nanometer",
    "µm": "um micron micrometer \N{GREEK SMALL LETTER MU}m",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "km": "kilometer",
    "in": "inch",
    "ft": "foot feet",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}

NO_UNIT = "unit"  # of a file that gives its pixels' sides, but not what they are measured in
_SYMBOLS["reference frame"] = NO_UNIT  # as OME calls it

_SECONDS = {"ns": 1e-9, "nanosecond": 1e-9, "us": 1e-6, "µs": 1e-6, "microsecond": 1e-6}
_SECONDS |= {"ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3}
_SECONDS |= {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}


class NoImageError(ValueError):
    """A file is sound, but holds something other than an image."""


class PixelSize(NamedTuple):
    """A pixel's length along each spatial axis, in a unit such as "µm" or "m"."""

    spacing: tuple[float, ...]
    unit: str

    def differs(self, other: "PixelSize") -> bool:
        """Tell whether some side is more than a tenth longer in one of the two."""
        return self.zooms(other) != (1.0,) * len(self.spacing)

    def zooms(self, other: "PixelSize") -> tuple[float, ...] | None:
        """Return how many of the `other` pixels span each side, or None for unlike units.

        Sides that are within a tenth of each other count as equal.
        """
        if (factor := _factor(other.unit, self.unit)) is None:
            return None
        ratios = (a / (b * factor) for a, b in zip(self.spacing, other.spacing, strict=True))
        return tuple(1.0 if math.isclose(ratio, 1, rel_tol=0.1) else ratio for ratio in ratios)

    def __str__(self) -> str:
        return f"{' x '.join(f'{length:.4g}' for length in self.spacing)} {self.unit}"


class ClassEntry(NamedTuple):
    """A class's name and 8-bit colour."""

    name: str
    color: tuple[int, ...]


@dataclass(frozen=True)
class Metadata:
    """What goes from an image into its results.

    Attributes
    ----------
    axes : str
        A letter for each axis but that of the declared channels: T, Z, Y, X or `UNKNOWN`.
    sizes, unit : dict and str
        A pixel's length by the axis's letter, where it is known.
    dialect : str
        "imagej" or "ome", if the file is one.
    extras : dict
        The calibration, the time step and the origin, as that dialect spells them.
    resolution : tuple
        A TIFF's pixels per unit across and down, as fractions, and its unit's code.
    geotags : tuple
        A GeoTIFF's tags, as tifffile writes them.
    nodata : float or None
        The value that marks no data.
    affine : tuple or None
        A 4 x 4 matrix, by rows, that takes (column, row, slice, 1) to the position of that pixel's
        centre, in `unit`. It is None unless the file places the image in some space.
    stored_axes, flipped : str
        The file's own order of `axes`, if it has another, and those that it stores backwards.
    grid : dict
        For a medical image, what its results need to lie on its voxels: their "suffix", the
        "affine" of the axes as they are stored, and what else the format's writer takes.
    classes : dict
        For a mask that is to be written, the class of each of its numbers.
    """

    axes: str = "YX"
    sizes: Mapping[str, float] = field(default_factory=dict)
    unit: str = ""
    dialect: str = ""
    extras: Mapping[str, Any] = field(default_factory=dict)
    resolution: tuple[Any, ...] = ()
    geotags: tuple[tuple[Any, ...], ...] = ()
    nodata: float | None = None
    affine: tuple[tuple[float, ...], ...] | None = None
    stored_axes: str = ""
    flipped: str = ""
    grid: Mapping[str, Any] = field(default_factory=dict)
    classes: Mapping[int, ClassEntry] = field(default_factory=dict)

    @property
    def seconds_per_frame(self) -> float | None:
        """The time between frames, if the file gives it."""
        step = self.extras.get("TimeIncrement") or self.extras.get("finterval")
        unit = self.extras.get("TimeIncrementUnit") or self.extras.get("tunit") or "s"
        return _seconds(step, unit) if isinstance(step, int | float) else None

    def pixel_size(self, n_spatial: int) -> PixelSize | None:
        """Return the size of a pixel of a plane or of a volume, if all its sides are known."""
        letters = "ZYX"[-n_spatial:]
        if not set(letters) <= self.sizes.keys() or (n_spatial == 3 and "Z" not in self.axes):
            return None
        return PixelSize(tuple(self.sizes[letter] for letter in letters), self.unit)


@dataclass(frozen=True)
class Header:
    """What is known of an image without decoding it.

    Attributes
    ----------
    shape : tuple
        Upright, and without the channels that the file declares.
    has_channels : bool
        Whether it declares channels, which are read as a last axis.
    is_rgb : bool
        Whether it says that these are colours.
    doubt : str
        Why its axes may not be what it says.
    hides_display : bool
        Whether it has a display setting that is not applied.
    files : tuple of str
        All its files, if there are several.
    channel_names : tuple of str
        A name for each declared channel, or none at all.
    series : tuple of str
        The names of the file's images (positions, wells or scenes), if it holds several.
    is_bilevel : bool
        Whether it is a picture of one bit a pixel, which is read as 0 and 255.
    """

    shape: Shape
    metadata: Metadata
    has_channels: bool = False
    is_rgb: bool = False
    orientation: int = 1
    doubt: str = ""
    hides_display: bool = False
    files: tuple[str, ...] = ()
    channel_names: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    is_bilevel: bool = False

    @property
    def may_hide_channels(self) -> bool:
        """Whether an axis that is not declared as channels may hold them all the same."""
        return not self.has_channels and len(self.shape) > 2


def calibration(lengths: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    """Return `sizes` and `unit` from each axis's length and unit, as a file spells them."""
    sizes, unit = {}, ""
    for letter in "XYZ":
        length, spelt = lengths.get(letter, (None, None))
        word = unescaped(str(spelt or "").strip())
        plain = word.lower().replace("metre", "meter").removesuffix("s")
        symbol = word if word in _METRES else _SYMBOLS.get(plain, word)
        if length is not None and 0 < float(length) < math.inf and plain not in ("", "pixel", "px"):
            unit = unit or symbol
            if factor := _factor(symbol, unit):
                sizes[letter] = float(f"{float(length) * factor:.12g}")
    return {"sizes": sizes, "unit": unit} if {"X", "Y"} <= sizes.keys() else {}


def unescaped(text: str) -> str:
    """Undo Java's escapes, with which ImageJ spells what is not ASCII."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})|\\(.)", lambda m: m[2] or chr(int(m[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def time_step(step: float, unit: str | None = "s") -> dict[str, Any]:
    """Return the `extras` that tell the time between frames, as OME spells them."""
    if (seconds := _seconds(step, unit)) is None:
        return {}
    return {"TimeIncrement": float(f"{seconds:.7g}"), "TimeIncrementUnit": "s"}


def _seconds(step: float, unit: Any) -> float | None:
    """Return a time in seconds, or None unless it is positive and its unit is known."""
    word = unescaped(str(unit)).lower()
    factor = _SECONDS.get(word) or _SECONDS.get(word.removesuffix("s"))
    return step * factor if factor and 0 < step < math.inf else None


def microscope_fields(micrometres: Mapping[str, float], seconds: float = 0) -> dict[str, Any]:
    """Return the fields of `Metadata` for a microscope's own format, whose results are OME-TIFF."""
    lengths = {letter: (abs(length), "µm") for letter, length in micrometres.items()}
    return {"dialect": "ome", "extras": time_step(seconds), **calibration(lengths)}


def channel_names(names: Sequence[Any], shape: Shape, axes: str) -> tuple[str, ...]:
    """Return the names as text, if there is one for each channel of a stored shape."""
    n_channels = math.prod(n for n, axis in zip(shape, axes, strict=True) if axis in "CS")
    is_complete = len(names) == n_channels and all(name not in (None, "") for name in names)
    return tuple(map(str, names)) if is_complete else ()


def _factor(unit: str, into: str) -> float | None:
    if unit in _METRES and into in _METRES:
        return _METRES[unit] / _METRES[into]
    return 1.0 if unit == into else None


Slices = tuple[slice, ...]


@dataclass(frozen=True)
class Stored:
    """An open image file.

    Attributes
    ----------
    axes : str
        The letters of the header's axes in their stored order, with C or S for channels.
    read, read_valid : callable
        From a slice for each stored axis to the pixels, and from one for each of the header's
        axes to the file's own map of where there are data.
    convert : callable
        From the stored numbers, channels last, to what they mean.
    has_alpha : bool
        Whether the last channel is declared as alpha.
    is_windowed : bool
        Whether reading a window costs less than reading everything.
    """

    header: Header
    axes: str
    read: Callable[[Slices], Array]
    read_valid: Callable[[Slices], Array] | None = None
    convert: Callable[[Array], Array] | None = None
    palette: Array | None = None
    has_alpha: bool = False
    lossy: bool = False
    is_windowed: bool = False


def without_channels(shape: Shape, axes: str) -> tuple[Shape, str]:
    """Leave the channels out of a stored shape and its letters."""
    kept = [i for i, axis in enumerate(axes) if axis not in "CS"]
    return tuple(shape[i] for i in kept), "".join(axes[i] for i in kept)


@dataclass(frozen=True)
class Raster:
    """What a file stores, turned upright, before any palette or alpha is applied."""

    array: Array
    header: Header
    valid: Array | None = None  # where a tag or an internal mask leaves data
    palette: Array | None = None  # (n, 3) uint8, if the array holds indices
    has_alpha: bool = False
    lossy: bool = False

    def image(self, is_transparent: bool | None = None) -> Array:
        """Return the colours, masked where there are no data. Alpha is judged here unless told."""
        array, valid = self.array, self.valid
        if is_transparent is None:
            is_transparent = self.has_alpha and is_transparency(array[..., -1])
        if is_transparent:
            valid = array[..., -1] > 0 if valid is None else valid & (array[..., -1] > 0)
        return masked(array if self.palette is None else self.palette[array], valid)


def holds(image: Array, nodata: tuple[float, ...]) -> Array:
    """Return where an image, channels last, holds the mark of no data.

    A mark that is also a brightness, such as 0, must be in all channels: pure red is not black.
    Any other, such as NaN or -9999, spoils a pixel even from one.
    """
    if len(nodata) not in (1, image.shape[-1]):
        raise ValueError(
            Message(
                Option("nodata", "--nodata"),
                f" has {len(nodata)} values, but the image has {image.shape[-1]} channel(s). Give "
                "one value, or one for each channel.",
            )
        )
    with np.errstate(over="ignore"):  # files give a float32's mark in a double's digits
        mark = np.array(nodata, image.dtype if image.dtype.kind == "f" else float)
    same = np.isnan(image) if np.isnan(mark).all() else image == mark
    is_brightness = len(nodata) > 1 or 0 <= nodata[0] <= 65535
    return np.asarray(same.all(axis=-1) if is_brightness else same.any(axis=-1))


def is_transparency(alpha: Array) -> bool:
    """Tell whether a channel that is declared as alpha is one: mostly opaque where it shows.

    Programs declare any fourth channel so, be it near infrared or a stain.
    """
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    return bool(2 * np.count_nonzero(alpha == opaque) > np.count_nonzero(alpha))


def masked(array: Array, valid: Array | None) -> Array:
    """Hide the pixels that are not `valid`, with their channels. If all are, return `array`."""
    if valid is None or valid.all():
        return array
    hidden = ~valid.reshape(valid.shape + (1,) * (array.ndim - valid.ndim))
    return np.ma.masked_array(array, np.broadcast_to(hidden, array.shape).copy())


@contextmanager
def naming_errors(path: StrPath) -> Iterator[None]:
    """Turn whatever a decoder raises into a ValueError that names the file."""
    name = os.fspath(path)
    try:
        yield
    except (FileNotFoundError, ImportError):
        raise
    except UnidentifiedImageError as error:
        raise ValueError(
            f"Cannot read {name}: it is damaged, or not of a type that is read. Replace it, or "
            "export it as TIFF, PNG or NIfTI."
        ) from error
    except (MemoryError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read {name}: it is too large. Cut it into tiles.") from error
    except Exception as error:  # on damaged files, decoders raise nearly every type there is
        if isinstance(error, ValueError) and name in str(error):
            raise
        reason = (
            f"it lacks {error}"
            if isinstance(error, KeyError)
            else str(error).rstrip(".") or type(error).__name__
        )
        remedy = "" if "; " in reason else " Replace or remove it."
        if error.args and isinstance(error.args[0], Message):  # which words options in two ways
            raise ValueError(Message(f"Cannot read {name}: ", error, ".")) from error
        raise ValueError(f"Cannot read {name}: {reason}.{remedy}") from error
