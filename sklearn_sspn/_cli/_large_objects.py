"""The objects of an image that is too large to be held: number them, and measure them in groups."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._cli._objects import Finder, Table, as_lists
from sklearn_sspn._tiling import Linker, Objects, Source
from sklearn_sspn._utils import Array, Window, available_memory, padded, tiles
from sklearn_sspn.measure import class_areas

# The pixels that are read at once, and the bytes that it takes to measure one.
_READ, _BYTES = 2**22, 80


def connected_objects(finder: Finder, labels: Any, folder: Path) -> Objects:
    """Find the connected regions in a map of classes, which need only be sliced."""
    linker = Linker(folder, labels.shape)
    for window in tiles(labels.shape, _READ):
        outer = padded(window, 1, labels.shape)[0]
        linker.add(window, outer, finder.regions(labels[outer]))
    return linker.objects()


def measure(
    finder: Finder, objects: Objects, labels: Any, source: Source, size: tuple[Any, str]
) -> dict[str, Table]:
    """Do as `Finder.tables`."""
    (spacing, unit), names, n = size, finder.model.names, len(source.shape)
    steps, parts = spacing or (1,) * n, []
    for numbers, box in _groups(objects):
        if (needed := _BYTES * math.prod(s.stop - s.start for s in box)) > available_memory():
            raise ValueError(
                f"it has an object so large that measuring it takes {needed / 1e9:.0f} GB of "
                "memory. Add its class to --background."
            )
        ids, own, image = objects.read(box), labels[box], source.part(box).load()
        ids = np.ma.masked_array(ids * np.isin(ids, numbers), own < 0)
        if source.channel_axis is not None:
            image = np.moveaxis(image, source.channel_axis, -1)
        table = finder.region_table(ids, image, own, names, spacing)
        for axis, span in enumerate(box):
            table[f"centroid-{axis}"] += span.start * steps[axis]
        # A map with one id is taken for a binary mask, and numbered anew.
        table["label"] = table["label"] if len(numbers) > 1 else 0 * table["label"] + numbers
        parts.append(table)
    order = np.argsort(np.concatenate([part["label"] for part in parts]))
    rows = {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}
    counts: Counter[str] = Counter()
    for window in tiles(labels.shape, _READ):
        found = class_areas(labels[window], classes=list(names))
        counts.update(dict(zip(found["class"].tolist(), found["pixels"].tolist(), strict=True)))
    pixels = np.array(list(counts.values()))
    areas = {"class": np.array(list(names.values())), "pixels": pixels}
    areas |= {"area": pixels * math.prod(steps), "fraction": pixels / max(pixels.sum(), 1)}
    return {"objects": as_lists(rows, unit), "areas": as_lists(areas, unit)}


def _groups(objects: Objects) -> Iterator[tuple[Array, Window]]:
    """Yield the ids of objects that lie near each other, and a box with a margin around them."""
    shape = objects.pieces.shape
    if not len(objects.starts):
        yield np.empty(0, int), (slice(0, 1),) * len(shape)
    for window in tiles(shape, _READ):
        first, last = np.array([(span.start, span.stop) for span in window]).T
        own = np.flatnonzero(((first <= objects.starts) & (objects.starts < last)).all(axis=1))
        if len(own):
            box = tuple(map(slice, objects.starts[own].min(axis=0), objects.stops[own].max(axis=0)))
            yield own + 1, padded(box, 1, shape)[0]
