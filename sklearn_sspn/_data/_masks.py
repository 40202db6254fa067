"""Masks: find their labels, and turn labels into class numbers."""

import warnings
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np

from sklearn_sspn._data._collections import describe, load_mask
from sklearn_sspn._data._doubts import INSTANCES_OPTION, find_doubts
from sklearn_sspn._utils import Array, Message, Window, require_memory

IGNORED = -1
MAX_CLASSES = 1000
_MASKS_EXAMINED = 8


def load_labels(masks: Any, i: int, window: Window = ()) -> Array:
    """Return one mask as an array of numbers, booleans or strings. What it masks is void."""
    mask = load_mask(masks, i, window)
    if mask.dtype.kind not in "fiubUS" or mask.ndim not in (2, 3):
        raise ValueError(
            f"{describe(masks, i, 'Mask')} is {mask.dtype} of shape {mask.shape}. Give a 2-D or "
            "3-D array of labels, and wrap a single mask in a list."
        )
    return mask.astype(str if mask.dtype.kind == "S" else mask.dtype.newbyteorder("="), copy=False)


def count_labels(mask: Array, ignore_label: Any, name: str) -> dict[Any, int]:
    """Return the number of pixels of each label that is not ignored."""
    listed = list(ignore_label) if isinstance(ignore_label, Set) else ignore_label
    ignored = np.array(listed, object).ravel().tolist()
    require_memory(
        mask.nbytes + 10 * mask.size,
        f"{name}, of shape {mask.shape},",
        "Use a smaller image, or split it.",
    )
    values, counts = np.unique(np.ma.compressed(mask), return_counts=True)
    if values.dtype.kind == "U":
        ignored += [str(label) for label in ignored if label is not None]
    elif any(label != label for label in ignored):
        values, counts = values[values == values], counts[values == values]
    found = {
        v: n for v, n in zip(values.tolist(), counts.tolist(), strict=True) if v not in ignored
    }
    if values.dtype.kind == "f" and (odd := [v for v in found if not v.is_integer()]):
        raise ValueError(
            f"{name} holds {odd[0]}, but labels are whole numbers, booleans or strings, not "
            "continuous values. Resize masks with nearest-neighbour interpolation, and mark "
            "unlabelled pixels with ignore_label."
        )
    return found


def check_label_count(n_labels: int) -> None:
    """Refuse more labels than can be classes."""
    if n_labels > MAX_CLASSES:
        raise ValueError(
            Message(
                f"The masks hold {n_labels:,} labels, but the limit is {MAX_CLASSES:,}. If each "
                "object has its own id, use ",
                INSTANCES_OPTION,
                ". Otherwise give one label per class, resize masks with nearest-neighbour "
                "interpolation, and check that images and masks are not swapped.",
            )
        )


def class_numbers(mask: Array, classes: Sequence[Any]) -> Array:
    """Return each pixel's position in `classes`, and IGNORED for any other label."""
    position = {label: i for i, label in enumerate(classes)}
    hidden, mask = np.ma.getmask(mask), np.asarray(mask)
    values = np.unique(mask)
    numbers = np.array([position.get(value, IGNORED) for value in values.tolist()], np.int16)
    encoded: Array = numbers[np.searchsorted(values, mask)]
    if hidden.ndim:
        encoded[hidden] = IGNORED
    return encoded


class Labels:
    """The labels found in a collection of masks.

    Attributes
    ----------
    found : ndarray
        The sorted labels that are not ignored, in the masks' own type.
    sizes : list of int
        The number of pixels in each mask.
    """

    def __init__(self, masks: Any, ignore_label: Any) -> None:
        self._masks, self._counts, dtypes = masks, [], set()
        self.sizes = []
        for i in range(len(masks)):
            mask = load_labels(masks, i)
            self.sizes.append(mask.size)
            self._counts.append(count_labels(mask, ignore_label, describe(masks, i, "Mask")))
            dtypes |= {mask.dtype} if self._counts[-1] else set()
        labels = set().union(*self._counts)
        if not labels:
            raise ValueError(
                f"No pixel is labelled: the masks hold only ignore_label={ignore_label!r}. Label "
                "some pixels, or change ignore_label."
            )
        if len({dtype.kind == "U" for dtype in dtypes}) > 1:
            raise ValueError("Some masks hold strings and others numbers. Use one kind of label.")
        check_label_count(len(labels))
        self.found = np.array(sorted(labels), np.result_type(*dtypes))

    def among(self, classes: Array) -> list[Any]:
        """Return `classes`, with None in place of any that is ignored or absent."""
        found = set(self.found.tolist())
        return [label if label in found else None for label in classes.tolist()]

    def counts(self, classes: Array, weights: Array) -> Array:
        """Return the pixels of each class in each mask whose weight is not zero."""
        known = classes.tolist()
        for i, counts in enumerate(self._counts):
            if strays := [label for label in counts if label not in known]:
                raise ValueError(
                    f"Mask {i} holds the labels {strays}, which are not among the classes "
                    f"{known}. Add them to classes, or to ignore_label."
                )
        table = np.array([[counts.get(label, 0) for label in known] for counts in self._counts])
        table[weights == 0] = 0
        if not table.any():
            raise ValueError("Every labelled image has a sample_weight of 0. Give some a weight.")
        return table

    def warn_of_doubts(self, read_image: Callable[[int], Array] | None = None) -> None:
        """Warn if the labels do not look like classes. The images, channels last, help to tell."""
        labels = self.found.tolist()
        if self.found.dtype.kind == "U":
            return
        labelled = [i for i, counts in enumerate(self._counts) if counts]
        some = labelled[:: -(-len(labelled) // _MASKS_EXAMINED)]
        examined = ((i, class_numbers(load_labels(self._masks, i), labels)) for i in some)
        for doubt in find_doubts(labels, self._counts, examined, read_image):
            warnings.warn(doubt, stacklevel=4)
