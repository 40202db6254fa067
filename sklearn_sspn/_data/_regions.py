"""Connected regions of maps of class numbers."""

import numpy as np
from skimage.measure import label

from sklearn_sspn._data._masks import IGNORED
from sklearn_sspn._utils import Array


def find_regions(numbers: Array, *, diagonal: bool) -> tuple[Array, Array]:
    """Return each pixel's region, numbered from 1 and 0 where ignored, and each region's class.

    The first of the classes belongs to no region, and is IGNORED.
    """
    connectivity = numbers.ndim if diagonal else 1
    regions, n_regions = label(numbers, IGNORED, return_num=True, connectivity=connectivity)
    classes = np.full(n_regions + 1, IGNORED, np.intp)
    classes[regions] = numbers
    return regions, classes


def count_regions(numbers: Array, n_classes: int) -> Array:
    """Count the connected regions of each class, with diagonal neighbours joined."""
    return np.bincount(find_regions(numbers, diagonal=True)[1][1:], minlength=n_classes)
