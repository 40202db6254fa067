"""What all the steps of reading masks share.

In order: errors and warnings about files; colours, which are packed into integers as 0xRRGGBB so
that they can be counted and sorted; where a mask is stored (`MaskSource`); its contents before the
whole set decides what they mean (`RawMask`); and the merging of a mask that comes in pieces.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor

from sklearn_sspn._formats import Drawing, LabelCanvas, MaskPiece, paint, read_header
from sklearn_sspn._utils import Array, Message, Option, Shape, listing

IGNORE_OPTION = Option("`ignore`", "--ignore")
MASKS_OPTION = Option("`masks`", "the second argument")
SUFFIX_OPTION = Option("`mask_suffix`", "--mask-suffix")
IMAGE_SUFFIX_OPTION = Option("`image_suffix`", "--image-suffix")
FORMAT_OPTION = Option("`mask_format`", "the model")
NO_SNAP_OPTION = Option("snap=False", "--no-snap")

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_files(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Apply `function` to all items, so that one error can name every bad file."""
    results, problems = [], []
    for item in items:
        try:
            results.append(function(item))
        except ValueError as error:
            problems.append(Message(error))
    if len(problems) > 1:
        raise refusal(f"{len(problems)} files cannot be used:\n", listing(problems, "\n"))
    if problems:
        raise ValueError(problems[0])
    return results


def refusal(*parts: object) -> ValueError:
    """Return an error whose message is made of text and options."""
    return ValueError(Message(*parts))


def warn(*parts: object) -> None:
    """Warn at the line that called into this subpackage."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(Message(*parts), UserWarning, stacklevel=level)


TRANSPARENT = -1
GREY = 0x010101  # times a grey level gives its colour


def pack(rgb: ArrayLike) -> Array:
    """Pack the last axis of 8-bit RGB."""
    red, green, blue = np.moveaxis(np.asarray(rgb), -1, 0)
    packed: Array = red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    return packed


def unpack(colors: ArrayLike) -> Array:
    """Return RGB along a new last axis; transparent is far from every colour."""
    packed = np.asarray(colors, np.int32)[..., None]
    rgb = packed >> np.array([16, 8, 0], np.int32) & 255
    return np.where(packed == TRANSPARENT, -255, rgb).astype(np.int16)


def distance(first: ArrayLike, second: ArrayLike) -> Array:
    """Return the largest difference in any channel, with broadcasting."""
    largest: Array = np.abs(unpack(first) - unpack(second)).max(axis=-1)
    return largest


def to_text(color: int) -> str:
    """Spell a colour as matplotlib does."""
    return "none" if color == TRANSPARENT else f"#{color:06x}"


def from_text(text: str) -> int:
    """Read a CSS colour."""
    if text.lower() in ("none", "transparent"):
        return TRANSPARENT
    return int(pack(ImageColor.getrgb(text)[:3]))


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
    entry : int or None
        The image's position in a file that labels many, as a COCO file does.
    read : callable or None
        For a layout that reads its masks itself, a module's function from this to a `RawMask`.
    class_axis : int or None
        An axis along which the file holds one plane per class, without saying so.
    frame : int or None
        The position along the first axis, if only that is wanted.
    image : Path or None
        The image, on whose grid shapes are drawn.
    attribute, needs_class : str or None, and bool
        As for a `LabelCanvas`.
    """

    path: Path
    parts: tuple[MaskPart, ...] = ()
    entry: int | None = None
    read: Callable[["MaskSource"], "RawMask"] | None = None
    class_axis: int | None = None
    frame: int | None = None
    image: Path | None = None
    attribute: str | None = None
    needs_class: bool = True

    @property
    def canvas(self) -> LabelCanvas:
        """What shapes are drawn on."""
        header = None if self.image is None else read_header(self.image)
        return LabelCanvas(
            self.image, header, self.frame, self.attribute, self.needs_class, self.entry
        )

    @property
    def label(self) -> str:
        """What messages call the mask."""
        if self.entry is not None:
            return f"{self.path} (image {self.entry + 1})"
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
    notes: Mapping[str, int] = field(default_factory=dict)  # as in a `Drawing`
    suffix: str = ""  # for results, if the file's own will not do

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


def drawn(path: Path, drawing: Drawing) -> RawMask:
    """Return the mask that some shapes make."""
    return RawMask(path, storage="int32" if drawing.form == "labelme" else "uint8", **vars(drawing))


def merge(
    path: Path, shape: Shape, pieces: Sequence[MaskPiece], names: Mapping[int, str], ground: int = 0
) -> RawMask:
    """Paint the pieces on `ground`, as a mask whose numbers are the pieces' codes."""
    return replace(drawn(path, paint(shape, pieces, names, ground)), suffix="")


def painted(mask: RawMask) -> Array:
    """Return where a mask of one class or object is painted, be its edges soft or not."""
    values = mask.colors() if mask.form == "colors" else mask.codes
    distinct = np.unique(values)
    if len(distinct) == 1 or (len(distinct) == 2 and distinct[0] <= 0):
        inside: Array = values > (TRANSPARENT if distinct[0] == TRANSPARENT else 0)
        return inside
    if mask.is_picture:
        level = unpack(mask.colors()).max(axis=-1)
        if 2 * np.count_nonzero(level > 240) > np.count_nonzero(level > 15):
            return np.asarray(level > 127)
    raise refusal(
        f"{mask.path} has {len(distinct)} values, but a file of one class or object has a ground "
        "of 0 and one more. If it is a whole mask, say how the masks' names end with ",
        SUFFIX_OPTION,
        ". Otherwise export it again as PNG without smoothing.",
    )
