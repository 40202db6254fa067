"""One mask from many pieces: a file or a channel per class, a file or an outline per object."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sklearn_sspn._formats import MaskPiece, paint
from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.io._colors import TRANSPARENT, unpack
from sklearn_sspn.io._raw import RawMask
from sklearn_sspn.io._report import SUFFIX_OPTION, refusal

BACKGROUND = "background"


def merge(
    path: Path, shape: Shape, pieces: Sequence[MaskPiece], names: Mapping[int, str], ground: int = 0
) -> RawMask:
    """Paint the pieces on `ground`, as a mask whose numbers are the pieces' codes."""
    return RawMask(path, "values", storage="uint8", **vars(paint(shape, pieces, names, ground)))


def merge_planes(path: Path, planes: Array) -> RawMask:
    """Merge a plane per class, along the last axis. The first is label 1, and 0 is none."""
    pieces = [MaskPiece(k, np.flatnonzero(p)) for k, p in enumerate(np.moveaxis(planes, -1, 0), 1)]
    return by_regions(merge(path, planes.shape[:-1], pieces, {}))


def are_planes(array: Array) -> bool:
    """Tell whether each channel only says yes or no, and they are not copies of one grey."""
    tops = array.reshape(-1, array.shape[-1]).max(axis=0)
    is_grey = tops.any() and (array == array[..., :1]).all()
    return bool(((array == 0) | (array == tops)).all() and not is_grey)


def by_regions(mask: RawMask) -> RawMask:
    """Take each connected region of a piece for an object."""
    from skimage.measure import label

    return replace(mask, objects=label(mask.objects))


def painted(mask: RawMask) -> Array:
    """Return where a mask of one class or object is painted, be its edges soft or not."""
    values = mask.colors() if mask.form == "colors" else mask.codes
    found = np.unique(values)
    if len(found) == 1 or (len(found) == 2 and found[0] <= 0):
        inside: Array = values > (TRANSPARENT if found[0] == TRANSPARENT else 0)
        return inside
    if mask.is_picture:
        level = unpack(mask.colors()).max(axis=-1)
        if 2 * np.count_nonzero(level > 240) > np.count_nonzero(level > 15):
            return np.asarray(level > 127)
    raise refusal(
        f"{mask.path} has {len(found)} values, but a file of one class or object has a ground of 0 "
        "and one more. If it is a whole mask, say how the masks' names end with ",
        SUFFIX_OPTION,
        ". Otherwise export it again as PNG without smoothing.",
    )
