"""What ``sspn fit`` found in a folder, shown before the slow work."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_sspn._cli import _console as console
from sklearn_sspn._data import IGNORED, Labels, LazyImage, read_header
from sklearn_sspn._objects import ObjectMasks
from sklearn_sspn._utils import listing, table

_MOST_ROWS = 30
# A class with fewer pixels than both of these may be a slip of the brush.
_FEW_PIXELS, _SMALL_SHARE = 2000, 0.001


def show_images(images: Any) -> None:
    """Say how many images there are, and what their files say of them."""
    headers = [read_header(path) for path in dict.fromkeys(images.paths)]
    shapes = sorted({header.shape for header in headers}, key=np.prod)
    sizes = " to ".join(dict.fromkeys("x".join(map(str, shapes[i])) for i in (0, -1)))
    first = LazyImage(images.paths[0])
    axes = first.header.metadata.axes
    told = [f"{sizes} pixels" + (f" ({axes})" if len(axes) > 2 and axes.isalpha() else "")]
    told += [f"{first.shape[-1]} channels"] if first.ndim > len(axes) else []
    told.append(str(first.dtype))
    found = (h.metadata.pixel_size(3) or h.metadata.pixel_size(2) for h in headers)
    if pixel_sizes := Counter(filter(None, found)):
        told.append(f"pixel size {listing(pixel_sizes, ' or ', 2)}")
    if marks := {f"{h.metadata.nodata:g}" for h in headers if h.metadata.nodata is not None}:
        told.append(f"no data at {listing(sorted(marks), ' or ', 2)}")
    files = f" in {len(headers)} file(s)" if len(headers) < len(images) else ""
    console.note(f"Found {len(images)} image(s){files}: {', '.join(told)}.")


def show_classes(labels: Labels, names: Mapping[int, str], colors: Mapping[int, str]) -> None:
    """List each class with its pixels, and warn of those that look like mistakes."""
    found = labels.found.tolist()
    counts = labels.counts(labels.found, np.ones(len(labels.sizes)))
    totals, n_pixels = counts.sum(axis=0), sum(labels.sizes)
    titles = [class_title(label, names, colors) for label in found]
    rows = [
        [title, f"{total:,}", f"{total / n_pixels:.2%}", str(n_masks)]
        for title, total, n_masks in zip(titles, totals, (counts > 0).sum(axis=0), strict=True)
    ]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [[f"and {len(rows) - _MOST_ROWS} more", "", "", ""]]
    if left := n_pixels - totals.sum():
        rows.append(["unlabelled", f"{left:,}", f"{left / n_pixels:.2%}", ""])
    for line in table([["class", "pixels", "share", "masks"], *rows]).splitlines():
        console.note(f"  {line}")
    least = min(_FEW_PIXELS, _SMALL_SHARE * totals.sum())
    if rare := [f"{t} ({n:,} pixels)" for t, n in zip(titles, totals, strict=True) if n < least]:
        warnings.warn(
            f"Hardly any pixels have the class {listing(rare)}. If that is a slip of the brush, "
            "leave it out with --ignore.",
            stacklevel=1,
        )
    if len(found) == 1:
        warnings.warn(
            f"The masks hold only the class {titles[0]}, which every pixel will get. Label the "
            "background too, and check that it is not ignored or declared as no data.",
            stacklevel=1,
        )


def show_objects(masks: Any) -> None:
    """Say how many objects the masks hold, and how large those are."""
    objects = ObjectMasks.survey(masks, IGNORED)
    found = (objects[i] for i in range(len(objects)))
    sizes = np.concatenate([np.bincount(ids[ids > 0])[1:] for ids in found])
    if len(sizes):
        how = ", as the connected regions of binary masks" if objects.is_binary else ""
        console.note(
            f"  {len(sizes):,} object(s) of {sizes.min():,} to {sizes.max():,} pixels, "
            f"median {np.median(sizes):,.0f}{how}."
        )


def class_title(label: int, names: Mapping[int, str], colors: Mapping[int, str]) -> str:
    """Give a class's label with any name and colour."""
    return " ".join(filter(None, [str(label), names.get(label), colors.get(label)]))
