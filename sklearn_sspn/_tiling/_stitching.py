"""Join the windows' parses, and give each object one id, however many windows it lies in.

Windows overlap, and two parses of the same pixels differ only in patches. Each patch is taken whole
from one of them, so each pair of neighbours is still one that a parse gave, and no seam shows. That
fails for a patch which reaches across the whole overlap. If it then breaks a rule or cuts a region,
a box around that place is parsed again, and is laid over the others in the same way.

No window charges ``each`` for an instance that it sees only in part. So a window that sees all of
an object decides whether it stays, and an object that none sees whole is kept.
"""

import warnings
from collections.abc import Iterator, Sequence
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
from sklearn_sspn._utils import Array, Shape, Window, neighbours, padded
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import LeafCodes, Overruled, connected_regions, overruled_in

# The factor by which a box around a place to be mended grows, if it was too small.
_GROWTH = 3
# By the number of axes: a straight cut of this many pixels shows.
_VISIBLE = {2: 8, 3: 16}


class Overlay:
    """The `old` codes in a box, and a `new` parse of all but its rim. Each is 0 where it has none.

    Attributes
    ----------
    patches : ndarray
        The connected regions in which both have codes and differ, numbered from 1.
    is_open : ndarray of bool
        By patch: whether the old codes go on beside it, where the new parse ends.
    """

    def __init__(self, leaves: NpyFile, parsed: Window, codes: Array) -> None:
        self.box, inner = padded(parsed, 1, leaves.shape)
        self.corner = np.array([span.start for span in self.box])
        self.old = old = leaves[self.box]
        self.new = new = np.zeros_like(old)
        new[inner] = codes
        self._differs = (old != new) & (old > 0) & (new > 0)
        self.patches, self._n_patches = ndimage.label(self._differs)
        self.is_open = self._touching((new == 0) & (old > 0))

    def joined(self, window: Window) -> Array:
        """Mark the pixels that take the new parse, which is that of the latest `window`."""
        is_own = np.zeros(self.old.shape, bool)
        is_own[tuple(slice(span.start, None) for span in within(window, self.box))] = True
        patches, is_fresh = self.patches[self._differs], (self.old == 0) & (self.new > 0)
        owned, is_needed = is_own[self._differs], self._touching(is_fresh)
        # A patch that could come from either parse is left to the window that sees it best.
        is_mostly_own = np.bincount(patches, owned - 0.5, self._n_patches + 1) > 0
        is_taken = is_needed | (is_mostly_own & ~self.is_open)
        is_divided = is_needed & self.is_open
        takes_new: Array = is_fresh.copy()
        takes_new[self._differs] = np.where(is_divided[patches], owned, is_taken[patches])
        return takes_new

    def seam(self, is_taken: Array, axis: int) -> Array:
        """List the pairs along an axis that neither parse gave, if some pixels take the new."""
        (first, second), differs = neighbours(axis), self.old != self.new
        is_seam = differs[first] & differs[second] & (is_taken[first] != is_taken[second])
        points = np.transpose(np.unravel_index(np.flatnonzero(is_seam), is_seam.shape))
        step = np.eye(is_seam.ndim, dtype=np.intp)[axis]
        pairs: Array = np.stack([points, points + step], axis=1)
        return pairs

    def _touching(self, region: Array) -> Array:
        touches = np.zeros(self._n_patches + 1, bool)
        for first, second in map(neighbours, range(region.ndim)):
            for here, there in ((first, second), (second, first)):
                touches[self.patches[here][self._differs[here] & region[there]]] = True
        return touches


class Flaw(NamedTuple):
    """Some pairs of neighbours that no parse gave, and their codes.

    It is to be mended if `least` of them remain. A cut goes with its patch, so one pair is enough
    to find that. Each pair that `breaks_rule` must be seen to.
    """

    pairs: Array
    codes: Array
    least: int
    breaks_rule: bool

    def places(self, leaves: NpyFile) -> Array:
        """Return the pairs to mend, among those that no later window has changed."""
        pairs: Array = self.pairs[(leaves[_index(self.pairs)] == self.codes).all(axis=1)]
        if len(pairs) < self.least:
            return pairs[:0]
        return pairs if self.breaks_rule else pairs[None, len(pairs) // 2]


def _index(pairs: Array) -> tuple[Array, ...]:
    return tuple(np.moveaxis(pairs, -1, 0))


def _flaws(overlay: Overlay, is_taken: Array, codes: LeafCodes) -> Iterator[Flaw]:
    """Yield the broken rules and the visible outlines that come only from joining two parses."""
    for axis in range(is_taken.ndim):
        pairs = overlay.seam(is_taken, axis)
        old, new, taken = (x[_index(pairs)] for x in (overlay.old, overlay.new, is_taken))
        both, table = np.where(taken, new, old), codes.forbidden(axis)
        is_broken = table[*both.T] & ~table[*old.T] & ~table[*new.T]
        if is_broken.any():
            yield Flaw(pairs[is_broken] + overlay.corner, both[is_broken], 1, True)
        is_cut = np.not_equal(*both.T) & (np.equal(*old.T) | np.equal(*new.T)) & ~is_broken
        patches, conflicting = overlay.patches[_index(pairs)].max(axis=1), codes.conflicting
        is_conflict = conflicting[*both.T] & ~conflicting[*old.T] & ~conflicting[*new.T]
        for patch in np.unique(patches[is_cut | is_conflict]):
            chosen = (is_cut | is_conflict) & (patches == patch)
            # An object of two kinds counts as two, however thin it is.
            least = 1 if is_conflict[chosen].any() else _VISIBLE[is_taken.ndim]
            if chosen.sum() >= least:
                yield Flaw(pairs[chosen] + overlay.corner, both[chosen], least, False)


def stitch(passes: Passes, windows: list[Window], codes: LeafCodes, leaves: NpyFile) -> None:
    """Parse some windows, in C order, and leave each pixel's code in `leaves`."""
    tiling, flaws, overruled = passes.tiled.tiling, list[Flaw](), list[Overruled]()
    for window, result in zip(windows, passes.map(_parse, windows, "Parsing"), strict=True):
        overlay = Overlay(leaves, tiling.parsed(window), codes.translate(*result[:2]))
        is_taken = overlay.joined(window)
        leaves[overlay.box] = np.where(is_taken, overlay.new, overlay.old)
        flaws += _flaws(overlay, is_taken, codes)
        overruled += [result[2]] if result[2] else []
    if flaws:
        _mend_all(passes, codes, leaves, np.concatenate([flaw.places(leaves) for flaw in flaws]))

    # A window may have overruled a part of an object, which another saw whole and kept.
    lost = [x for x in overruled if x.n_regions > 1 or codes.columns[leaves[x.place]] != x.column]
    _warn_of(lost, passes.tiled)


def _mend_all(passes: Passes, codes: LeafCodes, leaves: NpyFile, pairs: Array) -> None:
    """Mend the seams at some pairs with ever larger boxes, and report what is left."""
    tiling = passes.tiled.tiling
    # A box is three radii wide. It is no larger than a window, and spans the same axes.
    is_spanned = np.equal(tiling.sides, tiling.shape)
    radii = np.where(is_spanned, tiling.shape, tiling.overlap)
    largest = np.maximum(radii, np.floor_divide(tiling.sides, 3))
    while len(pairs):
        pairs = _mend(passes, codes, leaves, pairs, radii)
        if (radii == largest).all():
            break
        radii = np.minimum(_GROWTH * radii, largest)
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
        parse = tiled.predictor.parse_costs(
            *problem, tiled.survey.beta, within=inner, rim=tiled.tiling.rim(parsed)
        )
    if (found := overruled_in(parse)) is not None:
        place = tuple(i + span.start for i, span in zip(found.place, parsed, strict=True))
        found = found._replace(pixels=found.pixels[:0].copy(), place=place)
    return parse, parsed, found


def _warn_of(found: list[Overruled], tiled: TiledImage) -> None:
    """Give one warning for what all windows have overruled, about the largest region."""
    if found:
        largest = max(found, key=lambda some: some.size)
        largest = largest._replace(n_regions=sum(some.n_regions for some in found))
        warnings.warn(tiled.predictor.describe(largest, tiled.name), stacklevel=2)


def _parse(tiled: TiledImage, job: WindowJob) -> tuple[Sequence[Any], Array, Overruled | None]:
    """Return the leaves of a window and its overlap, and what they overrule."""
    parse, _, found = _parse_window(tiled, job)
    return *LeafCodes.of_parse(parse), found


def _mend(passes: Passes, codes: LeafCodes, leaves: NpyFile, pairs: Array, radii: Array) -> Array:
    """Parse a box around each cluster of pairs again. Return the pairs that need a larger one."""
    tiling = passes.tiled.tiling
    corners, owners = np.unique(pairs[:, 0] // radii * radii, axis=0, return_inverse=True)
    cells = (tuple(map(slice, corner.tolist(), (corner + radii).tolist())) for corner in corners)
    boxes, left = [padded(cell, tuple(radii.tolist()), tiling.shape)[0] for cell in cells], []
    for number, (paths, leaf, _) in enumerate(passes.map(_parse, boxes, "Mending seams")):
        overlay = Overlay(leaves, tiling.parsed(boxes[number]), codes.translate(paths, leaf))
        current = pairs[owners.ravel() == number]
        points = _index(current - overlay.corner)
        patches, is_taken = overlay.patches[points], np.zeros_like(overlay.is_open)
        is_taken[patches[patches > 0]] = True
        result = np.where((is_taken & ~overlay.is_open)[overlay.patches], overlay.new, overlay.old)
        leaves[overlay.box] = result
        left.append(current[np.not_equal(*result[points].T) & overlay.is_open[patches].any(axis=1)])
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
        overruled += [found] if found else []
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
    outer = padded(job.window, tuple(n // 2 for n in tiling.overlap), tiling.shape)[0]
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
