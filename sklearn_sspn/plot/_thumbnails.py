"""Small pictures of the regions of a parse."""

from collections.abc import Sequence

import numpy as np

from sklearn_sspn._data import class_numbers
from sklearn_sspn._utils import Array
from sklearn_sspn.inference import Node, Parse
from sklearn_sspn.inference._internal import region_of
from sklearn_sspn.plot._overlay import overlay, to_rgb

_SIDE = 256
_OUTSIDE = 0.13  # how much of the image shows around a region
_MIN_ZOOM, _MIN_WINDOW = 3, 12


class Thumbnails:
    """Paints regions in their classes' colours, over a faded image."""

    def __init__(
        self,
        parse: Parse,
        image: Array | None,
        classes: list[object],
        table: Array,
        alpha: float,
        where: int | None,
    ) -> None:
        self._parse, self._image, self._classes, self._where = parse, image, classes, where
        self._colors, self._alpha = dict(enumerate(table)), alpha
        self._pictures: dict[int | None, Array] = {}

    def paint(self, nodes: Sequence[Node]) -> tuple[Array, list[str]]:
        """Return a picture of the nodes' regions, and remarks on what part of the image it is."""
        mask, labels = region_of(nodes), self._parse.labels
        where, remarks = self._where, []
        if where is not None:
            if not mask[where].any():
                where = int(np.count_nonzero(mask, axis=(1, 2)).argmax())
            mask, labels = mask[where], labels[where]
            remarks.append(f"slice {where}")
        window, zoom = _window(mask)
        if zoom > 1:
            remarks.append(f"\N{MULTIPLICATION SIGN}{zoom}")
        mask, codes = mask[window], class_numbers(labels[window], self._classes)
        picture = self._picture(where, labels.shape)[window]
        painted = overlay(
            picture, codes, classes=list(self._colors), colors=self._colors, alpha=self._alpha
        )
        faded = 255 - _OUTSIDE * (255 - picture.mean(axis=-1, keepdims=True))
        return np.where(mask[..., None], painted, faded.astype(np.uint8)), remarks

    def _picture(self, where: int | None, shape: tuple[int, ...]) -> Array:
        # Whole slices are scaled, so that a magnified part keeps its brightness.
        if self._image is None:
            return np.broadcast_to(np.uint8(160), (*shape, 3))
        if where not in self._pictures:
            self._pictures[where] = to_rgb(self._image if where is None else self._image[where])
        return self._pictures[where]


def _window(mask: Array) -> tuple[tuple[slice, ...], int]:
    """Return the pixels to show, which close in on a small region, and the magnification."""
    spans = [np.flatnonzero(mask.any(axis=1 - axis))[[0, -1]] for axis in (0, 1)]
    needed = [max(1.3 * (last - first + 1), _MIN_WINDOW) for first, last in spans]
    zoom = int(np.divide(mask.shape, needed).min())
    zoom = zoom if zoom >= _MIN_ZOOM else 1
    window = []
    for side, (first, last) in zip(mask.shape, spans, strict=True):
        length = side // zoom
        start = int(np.clip((first + last + 1 - length) // 2, 0, side - length))
        window.append(slice(start, start + length, max(1, length // _SIDE)))
    return tuple(window), zoom
