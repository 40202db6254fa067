"""What the formats of drawn labels share: their result, and the reading of text and names.

An adapter gives outlines to `_outlines.burn`, or pixels to `paint`, or builds a `Drawing` itself.
"""

import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_sspn._formats._header import Header
from sklearn_sspn._utils import Array, Shape, StrPath, decode_text

VOID = -1
IGNORE = "__ignore__"  # the name of void
BACKGROUND = "background"
UNDRAWN = "_background_"  # LabelMe's name for it
OBJECT = "object"  # the class of what has been given none
OBJECT_ID = "object_id"  # the attribute that joins an object's outlines on several slices
NOT_LABELLED = (
    "image(s) have no annotation, and are read as unlabelled, not as background. If one shows only "
    f"background, cover it with a shape of the class {BACKGROUND!r}."
)
MAX_COORDINATE = 2**20
MAX_PIXELS = 2**28

_Contents = TypeVar("_Contents")


@dataclass(frozen=True)
class LabelCanvas:
    """The image that shapes were drawn on, and how to find their classes.

    Attributes
    ----------
    image, header : Path and Header, or None
        None if the image is not known.
    frame : int or None
        The position along the image's first axis, if only that is wanted.
    attribute : str or None
        The attribute that holds the class, if the user has named one.
    needs_class : bool
        False if objects are wanted, whatever their class.
    entry : int or None
        The image's position in a file that labels many.
    """

    image: Path | None = None
    header: Header | None = None
    frame: int | None = None
    attribute: str | None = None
    needs_class: bool = True
    entry: int | None = None

    def known(self) -> tuple[Path, Header]:
        """Return the image and its header, for a format that cannot do without them."""
        if self.image is None or self.header is None:
            raise ValueError("its shapes do not give their image's size; use load_folder")
        return self.image, self.header

    def grid(self) -> tuple[Shape, str]:
        """Return the image's shape and axes, without a last axis that must hold its colours."""
        header = self.known()[1]
        if header.metadata.grid:  # it has been turned on reading, and the shapes have not
            raise ValueError(
                "outlines cannot label a medical volume; export a mask as NIfTI or NRRD"
            )
        n_axes = len(header.shape) - (header.may_hide_channels and header.shape[-1] <= 4)
        return header.shape[:n_axes], header.metadata.axes[:n_axes]


@dataclass(frozen=True)
class Drawing:
    """Shapes that have been drawn on an image's grid.

    Attributes
    ----------
    codes : ndarray
        Each pixel's class, as a key of `names`, or VOID where it is unlabelled.
    names : dict
        The name of each code.
    objects : ndarray
        Each pixel's object, and 0 outside all objects.
    overlap : int
        The number of pixels that several shapes claimed.
    notes : dict
        Warnings for the user. Each key is a sentence, before which its count is printed.
    form, suffix : str
        How results are to be written.
    """

    codes: Array
    names: Mapping[int, str]
    objects: Array
    overlap: int = 0
    notes: Mapping[str, int] = field(default_factory=dict)
    form: str = "values"
    suffix: str = ".png"


class MaskPiece(NamedTuple):
    """Some pixels of one class, by their positions in the flattened mask."""

    code: int
    pixels: Array
    is_object: bool = True


def paint(
    shape: Shape, pieces: Sequence[MaskPiece], names: Mapping[int, str], ground: int = 0
) -> Drawing:
    """Paint the pieces on `ground`, the smaller over the larger, so that none is buried."""
    codes = np.full(shape, ground, np.int32).ravel()
    objects, claims = np.zeros_like(codes), np.zeros(codes.size, np.uint8)
    order = sorted(enumerate(pieces, 1), key=lambda p: (p[1].code != VOID, -len(p[1].pixels)))
    for number, (code, pixels, is_object) in order:
        codes[pixels], objects[pixels] = code, number * (is_object and code > 0)
        if code != VOID:
            claims[pixels] = np.minimum(claims[pixels], 1) + 1
    overlap = int(np.count_nonzero(claims > 1))
    return Drawing(codes.reshape(shape), names, objects.reshape(shape), overlap)


def whole_numbers(array: Array) -> Array:
    """Return labels as int32, or as int64 if they need it, with every negative one as void."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"labels must be whole numbers, not {array.dtype}")
    if array.dtype.kind == "f":
        bad = ~np.isfinite(array) | (array != np.rint(array))
        if bad.any():
            raise ValueError(
                f"labels must be whole numbers, but one is {array[bad][0]}; resize masks with "
                "nearest-neighbour interpolation, and make unlabelled pixels negative"
            )
        array = np.maximum(array, VOID)
    largest = int(array.max())
    if largest >= (2**53 if array.dtype.kind == "f" else 2**63):
        raise ValueError(f"the label {largest} is too large")
    return np.where(array < 0, np.int8(VOID), array.astype("i4" if largest < 2**31 else "i8"))


def cached_by_file(read: Callable[[Path], _Contents]) -> Callable[[Path], _Contents]:
    """Keep what a function gave for the last few files, until they are edited.

    One file may label or hold many images, and should be read only once for all of them.
    """
    cached = lru_cache(maxsize=4)(lambda path, *stamp: read(path))

    @wraps(read)
    def read_cached(path: Path) -> _Contents:
        status = path.stat()
        contents: _Contents = cached(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return contents

    return read_cached


def read_text(path: StrPath) -> str:
    """Read a text file. The caller adds its name to any error."""
    try:
        text = decode_text(Path(path).read_bytes())
    except UnicodeDecodeError as error:
        raise ValueError(
            f"its byte 0x{error.object[error.start]:02x} is not valid Unicode text; save the file "
            'as UTF-8 (in Excel, as "CSV UTF-8")'
        ) from error
    return text.rstrip("\x1a")  # the end-of-file mark of old Windows tools


def read_json(path: Path) -> Any:
    """Read JSON, refusing a key that has two values."""
    try:
        return json.loads(read_text(path), object_pairs_hook=_without_repeats, parse_float=_number)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from error


def _number(text: str) -> float:
    # Some programs write the id 1 as 1.0.
    return int(value) if (value := float(text)).is_integer() else value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs:
        if value is not members[key] and value != members[key]:
            raise ValueError(f'"{key}" is given twice, with different values')
    return members


def pixel_counts(members: dict[str, Any], height: str, width: str) -> tuple[int, int]:
    """Return the size of an image that a JSON object gives under two keys."""
    sides = []
    for key in height, width:
        value = members.get(key)
        if isinstance(value, str) and value.strip().isdecimal():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or value < 1 or value % 1:
            raise ValueError(f'"{key}" is {value!r}, not a number of pixels')
        sides.append(int(value))
    if sides[0] * sides[1] > MAX_PIXELS:
        raise MemoryError
    return sides[0], sides[1]


def class_name(label: Any) -> str:
    """Return a name in the one spelling of all that look like it."""
    if type(label) not in (str, int) or not str(label).strip():
        raise ValueError(f"the label {label!r} is not a name")
    name = unicodedata.normalize("NFC", " ".join(str(label).split()))
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise ValueError(f"the label {name!r} holds control characters")
    return name
