"""What a file says about its pixels: their axes, their size and their place."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sklearn_sspn._utils import Shape

UNKNOWN = "?"  # an axis that the file does not name

_METRES = {"Å": 1e-10, "pm": 1e-12, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
_METRES |= {"km": 1e3, "in": 0.0254, "ft": 0.3048}
_SPELLINGS = {
    "Å": "angstrom å \\u00c5",
    "pm": "picometer",
    "nm": "nanometer",
    "µm": "um micron micrometer \N{GREEK SMALL LETTER MU}m \\u00b5m \\u03bcm",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "km": "kilometer",
    "in": "inch",
    "ft": "foot feet",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}


class PixelSize(NamedTuple):
    """A pixel's length along each spatial axis, in a unit such as "µm" or "m"."""

    spacing: tuple[float, ...]
    unit: str

    def differs(self, other: "PixelSize") -> bool:
        """Tell whether some side is more than a tenth longer in one of the two."""
        factor = _factor(other.unit, self.unit)
        return factor is None or not all(
            math.isclose(own, length * factor, rel_tol=0.1)
            for own, length in zip(self.spacing, other.spacing, strict=True)
        )

    def __str__(self) -> str:
        return f"{' x '.join(f'{length:.4g}' for length in self.spacing)} {self.unit}"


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
    """

    axes: str = "YX"
    sizes: Mapping[str, float] = field(default_factory=dict)
    unit: str = ""
    dialect: str = ""
    extras: Mapping[str, Any] = field(default_factory=dict)
    resolution: tuple[Any, ...] = ()
    geotags: tuple[tuple[Any, ...], ...] = ()
    nodata: float | None = None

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
    """

    shape: Shape
    metadata: Metadata
    has_channels: bool = False
    is_rgb: bool = False
    orientation: int = 1
    doubt: str = ""
    hides_display: bool = False
    files: tuple[str, ...] = ()

    @property
    def may_hide_channels(self) -> bool:
        """Whether an axis that is not declared as channels may hold them all the same."""
        return not self.has_channels and len(self.shape) > 2


def calibration(lengths: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    """Return `sizes` and `unit` from each axis's length and unit, as a file spells them."""
    sizes, unit = {}, ""
    for letter in "XYZ":
        length, spelt = lengths.get(letter, (None, None))
        word = str(spelt or "").strip()
        plain = word.lower().replace("metre", "meter").removesuffix("s")
        own = word if word in _METRES else _SYMBOLS.get(plain, word)
        if length is not None and 0 < float(length) < math.inf and plain not in ("", "pixel", "px"):
            unit = unit or own
            if factor := _factor(own, unit):
                sizes[letter] = float(f"{float(length) * factor:.12g}")
    return {"sizes": sizes, "unit": unit} if {"X", "Y"} <= sizes.keys() else {}


def _factor(unit: str, into: str) -> float | None:
    if unit in _METRES and into in _METRES:
        return _METRES[unit] / _METRES[into]
    return 1.0 if unit == into else None
