"""Masks that give each object its own id or colour. Nothing in them is snapped."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from sklearn_sspn._formats import IGNORE, VOID, whole_numbers
from sklearn_sspn._utils import Array
from sklearn_sspn.io._colors import TRANSPARENT, from_text
from sklearn_sspn.io._merge import painted
from sklearn_sspn.io._raw import RawMask


def object_ids(mask: RawMask, ignore: Sequence[int | str]) -> Array:
    """Return 0 for the background, -1 for void, and for each object a number of its own."""
    void = _void(mask, ignore)
    ids: Array
    if mask.objects is not None:
        ids = mask.objects.astype(np.int32)
    elif mask.lossy:  # only two colours survive that
        ids = painted(mask).astype(np.int32)
    elif mask.form == "colors":
        colors, ids, areas = np.unique(mask.codes, return_inverse=True, return_counts=True)
        ids = ids.reshape(mask.codes.shape).astype(np.int32) + 1
        areas[ids[void] - 1] = 0
        ground = 0 if colors[0] in (TRANSPARENT, 0) else areas.argmax()
        ids = np.where(ids == ground + 1, 0, ids - (ids > ground))
    else:
        ids = whole_numbers(mask.codes)
    ids[void] = VOID
    return ids


def _void(mask: RawMask, ignore: Sequence[int | str]) -> Array:
    codes = [entry for entry in ignore if isinstance(entry, int)]
    codes += [code for code, name in mask.names.items() if name in (IGNORE, *ignore)]
    void = np.isin(mask.codes, [] if mask.form == "colors" else [VOID, *codes])
    for entry in ignore if mask.is_picture else ():
        with suppress(ValueError):  # a class's name
            void |= isinstance(entry, str) and mask.colors() == from_text(entry)
    return void if mask.valid is None else void | ~mask.valid
