"""Join the windows' parses, and give each object one id, however many windows it lies in.

Where two windows break a rule between them or cut a region, a box around that place is parsed
again. The new parse replaces the old only in the connected patches where they differ, so each pair
of neighbours is still one that a parse gave.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._data import naming
from sklearn_sspn._formats import NpyFile
from sklearn_sspn._prediction import ObjectPredictor
from sklearn_sspn._tiling._passes import Passes, TiledImage, WindowJob
from sklearn_sspn._tiling._windows import RuleError, within
from sklearn_sspn._utils import Array, Shape, Window, padded
from sklearn_sspn.features._internal import shifted
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import LeafCodes, Overruled, connected_regions, overruled_in

# The margin of a box around a place to be mended, and the factor by which it grows if too small.
_FIRST_RADIUS, _GROWTH = 64, 3
# By the number of axes: a straight cut of this many pixels shows.
_VISIBLE = {2: 8, 3: 16}
# Only the longest cuts are mended, up to this many a window, since each takes a parse.
_CUTS_PER_WINDOW = 2


class Seam(NamedTuple):
    """One of a window's first faces.

    Attributes
    ----------
    earlier, expected : ndarray
        The codes just before the face: as earlier windows left them, and as this one parsed them.
    current : ndarray
        The window's first codes.
    corner : list of int
        Where `earlier` starts in the image.
    """

    earlier: Array
    expected: Array
    current: Array
    corner: list[int]
    axis: int

    @classmethod
    def before(
        cls, current: Array, leaves: NpyFile, outer: Window, inner: Window, axis: int
    ) -> "Seam":
        """Take a face of the `inner` part of a parse of `outer`."""
        before, first = ((*inner[:axis], slice(i, i + 1), *inner[axis + 1 :]) for i in (0, 1))
        face = shifted(before, [span.start for span in outer])
        return cls(
            leaves[face], current[before], current[first], [span.start for span in face], axis
        )

    def clashes(self, table: Array) -> Array:
        """List the pairs that `table` marks, unless it marks them in the window's parse too."""
        return self._pairs(
            np.argwhere(table[self.earlier, self.current] & ~table[self.expected, self.current])
        )

    def cuts(self) -> list[tuple[int, Array]]:
        """List the visible outlines that the window did not draw: the size and a pair of each."""
        is_cut = (self.earlier != self.current) & (self.expected == self.current)
        regions = connected_regions(is_cut)[0][is_cut]
        _, firsts, sizes = np.unique(regions, return_index=True, return_counts=True)
        result = zip(sizes.tolist(), self._pairs(np.argwhere(is_cut)[firsts]), strict=True)
        return [(size, pair[None]) for size, pair in result if size >= _VISIBLE[is_cut.ndim]]

    def _pairs(self, points: Array) -> Array:
        step = np.eye(len(self.corner), dtype=np.intp)[self.axis]
        pairs: Array = np.stack([points, points + step], axis=1) + np.array(self.corner)
        return pairs


def stitch(passes: Passes, windows: list[Window], codes: LeafCodes, leaves: NpyFile) -> None:
    """Parse some windows, in C order, and leave each pixel's code in `leaves`."""
    tiling = passes.tiled.tiling
    clashes, cuts = [np.empty((0, 2, len(tiling.shape)), np.intp)], list[tuple[int, Array]]()
    overruled = []
    for window, result in zip(windows, passes.map(_parse, windows, "Parsing"), strict=True):
        current, (outer, inner) = codes.translate(*result[:2]), padded(window, 1, tiling.shape)
        overruled.append(result[2])
        leaves[window] = current[inner]
        for axis in np.flatnonzero([span.start for span in window]).tolist():
            seam = Seam.before(current, leaves, outer, inner, axis)
            clashes.append(seam.clashes(codes.forbidden(axis) | codes.conflicting))
            cuts += seam.cuts()
    _warn_of(overruled, passes.tiled)
    cuts.sort(key=lambda cut: -cut[0])
    clashes += [pairs for _, pairs in cuts[: _CUTS_PER_WINDOW * len(windows)]]
    # A box, which is three radii wide, is to take no more memory than a window.
    sides = (side for side, n in zip(tiling.sides, tiling.shape, strict=True) if side < n)
    largest = max(tiling.overlap, max(sides, default=0) // 3)
    pairs, radius = np.concatenate(clashes), min(_FIRST_RADIUS, largest)
    while len(pairs):
        pairs = _mend(passes, codes, leaves, pairs, radius)
        if radius == largest:
            break
        radius = min(_GROWTH * radius, largest)
    if not len(pairs):
        return
    forbidden = [
        (a, b)
        for a, b in pairs
        if codes.forbidden(int((b - a).argmax()))[leaves[tuple(a)], leaves[tuple(b)]]
    ]
    place = tuple((forbidden or pairs)[0][1].tolist())
    if forbidden and not tiling.is_relaxed:
        raise RuleError.because(
            f"they disagree about a nest that is larger than they are, at {place}"
        )
    warnings.warn(
        f"{passes.tiled.name} has regions that are too large for the windows to agree on, so a "
        f"seam shows, as at {place}. Use larger windows.",
        stacklevel=2,
    )


def _parse_window(tiled: TiledImage, job: WindowJob) -> tuple[Parse, Window, Overruled | None]:
    """Return the parse of a window and its overlap, where that lies, and what it overrules."""
    parsed = tiled.tiling.parsed(job.window)
    problem, inner = tiled.problem(job, parsed), within(job.window, parsed)
    with naming(tiled.name):
        parse = tiled.predictor.parse_costs(*problem, tiled.survey.beta, within=inner)
    if (found := overruled_in(parse)) is not None:
        place = tuple(i + span.start for i, span in zip(found.place, parsed, strict=True))
        found = found._replace(pixels=found.pixels[:0].copy(), place=place)
    return parse, parsed, found


def _warn_of(overruled: list[Overruled | None], tiled: TiledImage) -> None:
    """Give one warning for what all windows have overruled, about the largest region."""
    if found := [some for some in overruled if some is not None]:
        largest = max(found, key=lambda some: some.size)
        largest = largest._replace(n_regions=sum(some.n_regions for some in found))
        warnings.warn(tiled.predictor.describe(largest, tiled.name), stacklevel=2)


def _parse(tiled: TiledImage, job: WindowJob) -> tuple[Sequence[Any], Array, Overruled | None]:
    """Return the leaves of a window and of the pixels next to it, and what they overrule."""
    parse, parsed, found = _parse_window(tiled, job)
    paths, leaf = LeafCodes.of_parse(parse)
    return paths, leaf[within(padded(job.window, 1, tiled.tiling.shape)[0], parsed)].copy(), found


def _mend(passes: Passes, codes: LeafCodes, leaves: NpyFile, pairs: Array, radius: int) -> Array:
    """Parse a box around each cluster of pairs again. Return the pairs that need a larger one."""
    tiling = passes.tiled.tiling
    corners, owners = np.unique(pairs[:, 0] // radius * radius, axis=0, return_inverse=True)
    margins = tuple(n if a in tiling.grammar.stacks else radius for a, n in enumerate(tiling.shape))
    cells = (tuple(slice(i, i + radius) for i in corner) for corner in corners.tolist())
    boxes, left = [padded(cell, margins, tiling.shape)[0] for cell in cells], []
    for number, (paths, leaf, _) in enumerate(passes.map(_parse, boxes, "Mending seams")):
        outer, inner = padded(boxes[number], 1, tiling.shape)
        new, old, current = (
            codes.translate(paths, leaf),
            leaves[outer],
            pairs[owners.ravel() == number],
        )
        points = tuple(np.moveaxis(current - [span.start for span in outer], -1, 0))
        differs, rim = new != old, np.ones(old.shape, bool)
        rim[inner] = False
        patches, n_patches = connected_regions(differs)
        is_open, is_taken = np.zeros((2, n_patches), bool)
        is_open[patches[rim & differs]] = True
        is_taken[patches[points][differs[points]]] = True
        leaves[outer] = old = np.where((is_taken & ~is_open)[patches], new, old)
        is_left = np.not_equal(*old[points].T) & is_open[patches[points]].any(axis=1)
        left.append(current[is_left])
    return np.concatenate(left)


# On disk, 0 is a pixel that no window has reached. The pieces of objects follow the background.
_BACKGROUND = 1


class LinkedObjects(NamedTuple):
    """An image's objects, numbered from 1 without gaps.

    Attributes
    ----------
    pieces, ids
        Each pixel's piece, and each piece's object.
    starts, stops : ndarray of shape (n_objects, n_axes)
        The box around each.
    """

    pieces: NpyFile
    ids: Array
    starts: Array
    stops: Array

    def read(self, window: Window) -> Array:
        """Return the ids in a window."""
        result: Array = self.ids[self.pieces[window]]
        return result


class Linker:
    """Joins the objects that a window sees in its margin to those of earlier windows there.

    If two windows may disagree, `sliver` is the size of an overlap that may be chance.
    """

    def __init__(self, folder: Path, shape: Shape, sliver: float | None = None) -> None:
        self._pieces = NpyFile.create(folder / "pieces.npy", shape, np.uint32)
        self._sliver, self._count = sliver, _BACKGROUND + 1
        self._links = [np.array([[0], [_BACKGROUND]])]
        self._boxes = [np.zeros((self._count, 2, len(shape)), np.int64)]

    def add(self, window: Window, outer: Window, ids: Array) -> None:
        """Take in the objects of a window and its margin, numbered from 1."""
        current, corner = ids[within(window, outer)], [span.start for span in window]
        boxes = {i: box for i, box in enumerate(ndimage.find_objects(current), 1) if box}
        numbers = np.full(int(ids.max()) + 1, _BACKGROUND, np.uint32)
        numbers[list(boxes)] = self._count + np.arange(len(boxes))
        self._count += len(boxes)
        ends = np.array([[(s.start, s.stop) for s in box] for box in boxes.values()], np.int64)
        self._boxes.append(ends.reshape(-1, ids.ndim, 2).swapaxes(1, 2) + corner)
        earlier = self._pieces[outer]
        is_done = earlier > 0
        self._links.append(self._same(earlier[is_done], numbers[ids[is_done]]))
        self._pieces[window] = numbers[current]

    def _same(self, earlier: Array, current: Array) -> Array:
        """Return the pairs of pieces that are one object, given two views of the same pixels."""
        keys, shared = np.unique(earlier.astype(np.uint64) << 32 | current, return_counts=True)
        pairs = np.array(divmod(keys, 2**32), np.int64)
        is_link = (pairs > _BACKGROUND).all(axis=0)
        if self._sliver is not None:
            places = (np.unique(side, return_inverse=True)[1] for side in pairs)
            a, b = (2 * shared > np.bincount(place, shared)[place] for place in places)
            is_link &= np.where(shared > self._sliver, a | b, a & b)
        return pairs[:, is_link]

    def objects(self) -> LinkedObjects:
        """Return the objects, in the order of their first pieces."""
        links, boxes = np.concatenate(self._links, axis=1), np.concatenate(self._boxes)
        graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (self._count,) * 2)
        count, ids = connected_components(graph, directed=False)
        starts = np.tile(self._pieces.shape, (count, 1))
        stops = np.zeros_like(starts)
        np.minimum.at(starts, ids, boxes[:, 0])
        np.maximum.at(stops, ids, boxes[:, 1])
        return LinkedObjects(self._pieces, ids.astype(np.uint32), starts[1:], stops[1:])


# Two windows may disagree by chance on this share of a typical object.
_SLIVER = 0.1


def stitch_objects(
    passes: Passes, windows: list[Window], codes: LeafCodes, leaves: NpyFile, folder: Path
) -> LinkedObjects:
    """Parse some windows, leave each pixel's code in `leaves`, and return the objects."""
    tiling, predictor = passes.tiled.tiling, passes.tiled.predictor
    assert isinstance(predictor, ObjectPredictor)
    linker = Linker(folder, tiling.shape, _SLIVER * predictor.typical_pixels)
    overruled = []
    for window, result in zip(windows, passes.map(_parse_objects, windows, "Parsing"), strict=True):
        paths, leaf, outer, ids, found = result
        overruled.append(found)
        leaves[window] = codes.translate(paths, leaf)
        linker.add(window, outer, ids)
    _warn_of(overruled, passes.tiled)
    return linker.objects()


def _parse_objects(
    tiled: TiledImage, job: WindowJob
) -> tuple[Sequence[Any], Array, Window, Array, Overruled | None]:
    """Return a window's leaves, and its objects as far around it as they can be trusted."""
    tiling, (parse, parsed, found) = tiled.tiling, _parse_window(tiled, job)
    paths, leaf = LeafCodes.of_parse(parse)
    outer = padded(job.window, tiling.overlap // 2, tiling.shape)[0]
    ids = parse.instances[within(outer, parsed)].copy()
    return paths, leaf[within(job.window, parsed)].copy(), outer, ids, found


@dataclass(frozen=True)
class LookedUp:
    """``table[codes]``, as an array of which each slice is computed when it is asked for."""

    codes: NpyFile
    table: Array

    @property
    def shape(self) -> Shape:
        """The shape of the image."""
        return self.codes.shape

    @property
    def dtype(self) -> Any:
        """The type of the values."""
        return self.table.dtype

    def __getitem__(self, key: Any) -> Array:
        values: Array = self.table[self.codes[key]]
        return values


@dataclass(frozen=True)
class Stitched:
    """Each pixel's leaf as a code, what the codes mean, and windows in C order that cover them."""

    leaves: NpyFile
    codes: LeafCodes
    windows: list[Window]
    has_gaps: bool
    objects: LinkedObjects | None = None

    def labels(self, values: Array, void: Any, dtype: Any) -> LookedUp:
        """Return the map that has one of `values` for each class, and `void` for no data."""
        return LookedUp(self.leaves, np.array([*values.tolist(), void], dtype)[self.codes.columns])

    def instances(self, folder: Path) -> LinkedObjects:
        """Return the outermost instances."""
        if self.objects is not None:
            return self.objects
        linker, table = Linker(folder, self.leaves.shape), self.codes.kinds
        for window in self.windows:
            outer = padded(window, 1, self.leaves.shape)[0]
            kinds = table[self.leaves[outer]]
            linker.add(window, outer, (connected_regions(kinds)[0] + 1) * (kinds > 0))
        return linker.objects()
