"""The strokes: how they are held, which pixels the classifier learns from, and how they spread."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from skimage import measure

from sklearn_sspn._data import MAX_CLASSES
from sklearn_sspn._utils import Array, Window, kernel, report_progress
from sklearn_sspn.interactive._images import Images, overlap, shape_of
from sklearn_sspn.interactive._layout import Layout, Tile

UNPAINTED = -1
# A fit learns from about this many pixels, however many are painted.
N_SAMPLES = 400
_LEAST_PER_CLASS = 8


@dataclass
class Painted:
    """The strokes on one tile, with the features of the pixels that have been drawn from them."""

    labels: Array
    are_objects: bool
    seed: int
    rows: dict[int, Array | None] = field(default_factory=dict)
    moments: Array | None = None

    @cached_property
    def candidates(self) -> dict[int, tuple[int, Array, Array]]:
        """For each class: its number of pixels, and the flat indices and ranks of the first few.

        A pixel's rank comes from a random key that is fixed by its place, so a new stroke changes
        little of the sample. The pixels of small strokes rank earlier, or a correction would be
        lost beside a filled region.
        """
        strokes = measure.label(self.labels, background=UNPAINTED).ravel()
        pixels = np.flatnonzero(strokes)
        keys = np.random.default_rng(self.seed).random(strokes.size, np.float32)[pixels]
        ranks = keys * np.sqrt(np.bincount(strokes[pixels])[strokes[pixels]])
        classes = self.labels.ravel()[pixels]
        classes = classes.clip(max=1) if self.are_objects else classes
        found = {}
        for label in np.unique(classes).tolist():
            members = np.flatnonzero(classes == label)
            first = members[_least(ranks[members], N_SAMPLES)]
            found[label] = len(members), pixels[first], ranks[first]
        return found


class Samples(NamedTuple):
    """Painted pixels: their features, their classes, and where they lie.

    `places` holds each one's image and plane, as the number of its tile among `tiles`, and then its
    row and column in the plane. `moments` has the mean and the variance of each feature in those.
    """

    rows: Array
    labels: Array
    tiles: list[Tile]
    places: Array
    moments: Array


class Strokes:
    """All the strokes on a collection. `version` changes whenever they do."""

    def __init__(self, are_objects: bool, seed: int) -> None:
        self.are_objects, self._seed = are_objects, seed
        self.tiles: dict[Tile, Painted] = {}
        self.version = 0

    def write(self, i: int, layout: Layout, box: Window, strokes: Array) -> None:
        """Replace the strokes in a box. If that fails or is cancelled, nothing has changed."""
        changed = {}
        for tile in layout.tiles(i, box):
            inner, outer = overlap(tile_box := layout.box(tile), box)
            old, part = self.tiles.get(tile), strokes[outer]
            if (greatest := part.max()) < 0 and old is None:
                continue
            if greatest >= 2**30:
                raise ValueError(f"strokes holds {greatest}, but labels must be below {2**30}.")
            labels = np.full(shape_of(tile_box), UNPAINTED, np.int32)
            if old is not None:
                labels[...] = old.labels
            labels[inner] = part if part.dtype.kind in "ub" else part.clip(UNPAINTED)
            labels = labels.reshape(labels.shape[-2:])
            if old is None or (labels != old.labels).any():
                small = labels.astype(np.min_scalar_type(-1 - max(int(labels.max()), 0)))
                changed[tile] = Painted(small, self.are_objects, self._seed)
        for tile, painted in changed.items():
            self.tiles[tile] = painted
            if painted.labels.max() < 0:
                del self.tiles[tile]
        self.version += bool(changed)

    def read(self, i: int, layout: Layout, box: Window, dtype: type = np.int32) -> Array:
        """Return the strokes in a box."""
        strokes: Array = np.full(shape_of(box), UNPAINTED, dtype)
        for tile in layout.tiles(i, box):
            if tile in self.tiles:
                inner, outer = overlap(layout.box(tile), box)
                strokes[outer] = self.tiles[tile].labels[inner[-2:]]
        return strokes

    def classes(self) -> list[int]:
        """List the classes that are painted. All objects are class 1."""
        classes = sorted({label for painted in self.tiles.values() for label in painted.candidates})
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"The strokes have {len(classes)} labels, but {MAX_CLASSES} classes are the most. "
                "If they are the ids of objects, pass instances=True."
            )
        return classes

    def forget_features(self) -> None:
        """Drop what was computed with other filters."""
        for painted in self.tiles.values():
            painted.rows.clear()

    def sample(self, images: Images, in_view: Sequence[Tile]) -> Samples | None:
        """Draw pixels of each class, or return None if none has data.

        At least half come from the tiles in view, so that a stroke always has an effect there.
        """
        here = sorted(set(in_view) & self.tiles.keys())
        groups = [group for group in (here, sorted(self.tiles.keys() - set(here))) if group]
        drawn: dict[Tile, list[tuple[int, int]]] = {}
        for group in groups:
            for tile, pixel, label in self._draw(group, N_SAMPLES // len(groups)):
                drawn.setdefault(tile, []).append((pixel, label))
        rows, records, moments = [], [], []
        for number, (tile, pairs) in enumerate(drawn.items()):
            report_progress("Learning from the strokes", number, len(drawn))
            painted = self.tiles[tile]
            if any(pixel not in painted.rows for pixel, _ in pairs):
                self._fetch(images, tile)
            for pixel, label in pairs:
                if (row := painted.rows[pixel]) is not None:
                    y, x = divmod(pixel, painted.labels.shape[1])
                    rows.append(row)
                    moments.append(painted.moments)
                    records.append((label, number, tile.corner[0] + y, tile.corner[1] + x))
        if not rows:
            return None
        table, (means, variances) = np.array(records), np.array(moments).transpose(1, 0, 2)
        pooled = np.array([means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)])
        return Samples(np.array(rows), table[:, 0], list(drawn), table[:, 1:], pooled)

    def _draw(self, tiles: list[Tile], count: int) -> list[tuple[Tile, int, int]]:
        """Share out the pixels among the classes, by the square roots of their sizes."""
        by_class: dict[int, list[tuple[Tile, int, Array, Array]]] = {}
        for tile in tiles:
            for label, found in self.tiles[tile].candidates.items():
                by_class.setdefault(label, []).append((tile, *found))
        roots = {label: sum(part[1] for part in parts) ** 0.5 for label, parts in by_class.items()}
        drawn = []
        for label, parts in sorted(by_class.items()):
            owners, _, pixels, ranks = zip(*parts, strict=True)
            share = max(int(count * roots[label] / sum(roots.values())), _LEAST_PER_CLASS)
            first = _least(np.concatenate(ranks), share)
            numbers = np.repeat(np.arange(len(parts)), [len(some) for some in pixels])[first]
            chosen = np.concatenate(pixels)[first].tolist()
            drawn += [(owners[k], pixel, label) for k, pixel in zip(numbers, chosen, strict=True)]
        return drawn

    def _fetch(self, images: Images, tile: Tile) -> None:
        """Keep the features of a tile's best candidates, so that it need not be filtered again."""
        painted, features = self.tiles[tile], images.features(tile)
        pixels = np.concatenate([found[1] for found in painted.candidates.values()])
        points = np.unravel_index(pixels, painted.labels.shape)
        has_data = np.ones(len(pixels), bool) if features.valid is None else features.valid[points]
        triples = zip(pixels.tolist(), features.rows(points), has_data, strict=True)
        painted.moments = features.moments
        painted.rows = {pixel: row if is_valid else None for pixel, row, is_valid in triples}


def _least(values: Array, count: int) -> Array:
    """Return the positions of the `count` least values, or of all."""
    return np.sort(np.argpartition(values, min(count, len(values)) - 1)[:count])


# Beside a stroke, its class costs this much less. The discount falls to 0 at the end of its reach.
_SPREAD_STRENGTH = 8.0
# The reach in a flat region, in the finest pixels. A step with a contrast of 1/e takes all of it.
_SPREAD_REACH = 60.0


def spread(costs: Array, known: Array, edges: Array, spacing: Sequence[float]) -> None:
    """Lower, in place, each pixel's cost for the class of the nearest `known` pixel in reach.

    The distance is geodesic, so a stroke spreads through the even region around it. The classifier
    alone may leave parts of that region out, if they look like what is painted elsewhere. See
    Criminisi et al., doi:10.1007/978-3-540-88682-2_9.
    """
    steps = -np.log(edges.clip(1e-6), dtype=np.float32)
    for along, length in zip(steps, spacing, strict=True):
        # The contrast along a coarser axis is scaled down, which is no edge.
        ratio = length / min(spacing)
        along += np.float32(ratio / _SPREAD_REACH - np.log(ratio))
    nearest, distance = known.flatten(), (known < 0).astype(np.float32).ravel()
    strides = np.array(known.strides) // known.itemsize
    _sweep(distance, nearest, steps.reshape(len(steps), -1), strides)
    reached = np.flatnonzero(nearest >= 0)
    costs.reshape(len(nearest), -1)[reached, nearest[reached]] -= _SPREAD_STRENGTH * (
        1 - distance[reached]
    )


@kernel()
def _sweep(distance: Array, nearest: Array, steps: Array, strides: Array) -> None:
    """Scan forwards and backwards, twice. A step off the image's edge is too long to be taken."""
    n = len(distance)
    for turn in range(4):
        for k in range(n):
            p = n - 1 - k if turn % 2 else k
            for axis in range(len(strides)):
                q = p + strides[axis] if turn % 2 else p - strides[axis]
                if 0 <= q < n and nearest[q] >= 0:
                    through = distance[q] + steps[axis, min(p, q)]
                    if through < distance[p]:
                        distance[p], nearest[p] = through, nearest[q]
