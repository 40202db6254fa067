"""What the masks say about structure: which classes occur, touch, and form objects."""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array, neighbours
from sklearn_sspn.inference._internal import connected_regions

# Regions smaller than this share of a typical one are slips of the pen, not objects.
_SPECK = 0.05


@dataclass(frozen=True)
class MaskSummary:
    """Counts from one mask.

    Attributes
    ----------
    size : int
        The number of pixels, labelled or not.
    areas, n_regions : ndarray of shape (n_classes,)
        The pixels of each class, and its connected regions apart from specks.
    contacts : ndarray of shape (n_classes, n_classes)
        The number of neighbouring pixels of each two different classes.
    """

    size: int
    areas: Array
    n_regions: Array
    contacts: Array

    @classmethod
    def of(cls, truth: Array, n_classes: int) -> "MaskSummary":
        """Summarise a mask of class numbers, with -1 where it is not labelled."""
        shifted, n_bins = truth.astype(np.intp) + 1, n_classes + 1
        pairs = np.zeros(n_bins**2)
        for first, second in map(neighbours, range(truth.ndim)):
            pairs += np.bincount(
                (shifted[first] * n_bins + shifted[second]).ravel(), None, n_bins**2
            )
        contacts = pairs.reshape(n_bins, n_bins)[1:, 1:] * (1 - np.eye(n_classes))

        regions, n_regions = connected_regions(shifted)
        sizes, owner = np.bincount(regions.ravel()), np.empty(n_regions, np.intp)
        owner[regions] = shifted
        areas = np.bincount(owner, sizes, n_bins)
        typical = np.bincount(owner, sizes**2.0, n_bins) / np.maximum(areas, 1)
        counts = np.bincount(owner, sizes >= _SPECK * typical[owner], n_bins)
        return cls(truth.size, areas[1:], counts[1:], contacts + contacts.T)
