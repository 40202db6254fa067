"""Masks with one id per object: 0 is the background, and once checked, -1 is unlabelled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from skimage import measure

from sklearn_sspn._data import IGNORED, count_labels, describe, load_labels
from sklearn_sspn._utils import Array

_HELD_BYTES = 2**28


@dataclass(frozen=True)
class ObjectMasks:
    """A collection of masks that are checked and numbered from 1 as they are read.

    If it `is_binary`, the objects are the connected regions, with diagonal neighbours joined.
    """

    masks: Any
    ignore_label: Any
    is_binary: bool

    @classmethod
    def survey(cls, masks: Any, ignore_label: Any) -> "ObjectMasks":
        """Take masks as binary if all their objects have one value between them."""
        values: set[Any] = set()
        for i in range(len(masks)):
            name = describe(masks, i, "Mask")
            values |= count_labels(load_labels(masks, i), ignore_label, name).keys() - {0}
            if len(values) > 1:
                break
        return cls(masks, ignore_label, len(values) <= 1)

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return replace(self, masks=self.masks[key])
        mask, name = load_labels(self.masks, key), describe(self.masks, key, "Mask")
        return number_objects(mask, self.ignore_label, self.is_binary, name)[0]


@dataclass(frozen=True)
class Derived:
    """A collection whose items are a function of another's, computed as they are read."""

    function: Callable[..., Array]
    source: Any

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return replace(self, source=self.source[key])
        return self.function(load_labels(self.source, key))

    def held(self) -> Any:
        """Return the items in a list, unless they would take much memory."""
        items, room = [], _HELD_BYTES
        for i in range(len(self)):
            items.append(self[i])
            if (room := room - items[-1].nbytes) < 0:
                return self
        return items


def number_objects(
    mask: Array, ignore_label: Any, is_binary: bool, name: str
) -> tuple[Array, Array]:
    """Return a mask's objects numbered from 1, and the id that each had."""
    if mask.dtype.kind not in "fiub":
        raise ValueError(f"{name} is {mask.dtype}. Give 0 for background and a number per object.")
    known = np.array(list(count_labels(mask, ignore_label, name)), mask.dtype)
    if len(known) and known[0] < 0:
        raise ValueError(
            f"{name} holds {known[0]}, but objects have positive ids and the background is 0. If "
            "that marks unlabelled pixels, pass it as ignore_label."
        )
    ids, values = known[known != 0], np.asarray(mask)
    is_labelled = np.isin(values, known) & ~np.ma.getmaskarray(mask)
    inside = is_labelled & (values != 0)
    numbers = np.where(is_labelled, np.int32(0), np.int32(IGNORED))
    if is_binary or mask.dtype.kind == "b":
        regions, count = measure.label(inside, return_num=True)
        numbers[inside] = regions[inside]
        ids = ids if count == 1 else np.arange(1, count + 1)
    else:
        numbers[inside] = 1 + np.searchsorted(ids, values[inside])
    return numbers, ids
