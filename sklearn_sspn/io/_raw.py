"""Where a mask is stored, and its contents before the whole set decides what they mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.io._colors import GREY

MODES = ("1", "L", "P", "RGB", "RGBA")


class MaskPart(NamedTuple):
    """A file that shows where one class, or one object of it, lies."""

    path: Path
    name: str
    is_object: bool = False


@dataclass(frozen=True)
class MaskSource:
    """Where one image's mask is.

    Attributes
    ----------
    path : Path
        The file, or the first of its `parts`.
    coco_image : int or None
        The image's position in a COCO file. Its only part, if any, is the panoptic picture.
    class_axis : int or None
        An axis along which the file holds one plane per class, without saying so.
    frame : int or None
        The position along the first axis, if only that is wanted.
    image : Path or None
        The image, on whose grid shapes are drawn.
    """

    path: Path
    parts: tuple[MaskPart, ...] = ()
    coco_image: int | None = None
    class_axis: int | None = None
    frame: int | None = None
    image: Path | None = None

    @property
    def label(self) -> str:
        """What messages call the mask."""
        if self.coco_image is not None:
            return f"{self.path} (image {self.coco_image + 1})"
        return f"{self.path}{' and its like' if len(self.parts) > 1 else ''}"

    @property
    def files(self) -> list[Path]:
        """Every file that is read."""
        return list(dict.fromkeys([self.path, *(part.path for part in self.parts)]))


@dataclass(frozen=True)
class RawMask:
    """A mask as stored.

    By `form`, `codes` holds numbers ("values"), indices into `palette` ("palette"), packed
    colours ("colors") or keys of `names` ("labelme").
    """

    path: Path
    form: str
    codes: Array
    storage: str  # one of MODES for an 8-bit picture, else a dtype's name
    shown: dict[int, int] = field(default_factory=dict)  # the colour of each 8-bit code in use
    palette: tuple[int, ...] = ()
    names: Mapping[int, str] = field(default_factory=dict)  # by code
    color_names: Mapping[int, str] = field(default_factory=dict)
    lossy: bool = False
    soft_alpha: bool = False
    valid: Array | None = None  # elsewhere the file has no data, and `codes` repeats some other
    nodata: float | None = None
    objects: Array | None = None  # ids, if the file tells both classes and objects
    overlap: int = 0  # pixels that several parts claimed

    @property
    def is_picture(self) -> bool:
        """Whether every pixel has a colour."""
        return self.storage in MODES

    def emptied(self) -> "RawMask":
        """Return the mask without its pixels."""
        return replace(self, codes=np.empty(0), valid=None, objects=None)

    def colors(self) -> Array:
        """Return each pixel's packed colour."""
        if self.form == "palette":
            return np.array(self.palette, np.int32).take(self.codes)
        return self.codes if self.form == "colors" else self.codes.astype(np.int32) * GREY
