"""Join the windows' parses, and mend the seams where two of them break a rule or cut a region.

Such a place is parsed again, in a box around it. The new parse replaces the old only in the
connected patches where they differ, so each pair of neighbours is still one that a parse gave.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._data import NpyFile, naming
from sklearn_sspn._tiling._plan import RuleError, within
from sklearn_sspn._tiling._scene import Job, Passes, Scene
from sklearn_sspn._utils import Array, Window, padded
from sklearn_sspn.features._internal import shifted
from sklearn_sspn.inference._internal import Codes, connected_regions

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
    theirs, seen, own : ndarray
        The codes just before it, as they are and as the window parsed them; and its first codes.
    corner : list of int
        Where `theirs` starts in the image.
    """

    theirs: Array
    seen: Array
    own: Array
    corner: list[int]
    axis: int

    @classmethod
    def before(cls, own: Array, leaves: NpyFile, outer: Window, inner: Window, axis: int) -> "Seam":
        """Take a face of the `inner` part of a parse of `outer`."""
        before, first = ((*inner[:axis], slice(i, i + 1), *inner[axis + 1 :]) for i in (0, 1))
        face = shifted(before, [span.start for span in outer])
        return cls(leaves[face], own[before], own[first], [span.start for span in face], axis)

    def clashes(self, table: Array) -> Array:
        """List the pairs that `table` marks, unless it marks them in the window's parse too."""
        return self._pairs(np.argwhere(table[self.theirs, self.own] & ~table[self.seen, self.own]))

    def cuts(self) -> list[tuple[int, Array]]:
        """List the visible outlines that the window did not draw: the size and a pair of each."""
        is_cut = (self.theirs != self.own) & (self.seen == self.own)
        regions = connected_regions(is_cut)[0][is_cut]
        _, firsts, sizes = np.unique(regions, return_index=True, return_counts=True)
        found = zip(sizes.tolist(), self._pairs(np.argwhere(is_cut)[firsts]), strict=True)
        return [(size, pair[None]) for size, pair in found if size >= _VISIBLE[is_cut.ndim]]

    def _pairs(self, points: Array) -> Array:
        step = np.eye(len(self.corner), dtype=np.intp)[self.axis]
        pairs: Array = np.stack([points, points + step], axis=1) + np.array(self.corner)
        return pairs


def stitch(passes: Passes, windows: list[Window], codes: Codes, leaves: NpyFile) -> None:
    """Parse some windows, in C order, and leave each pixel's code in `leaves`."""
    plan = passes.scene.plan
    clashes, cuts = [np.empty((0, 2, len(plan.shape)), np.intp)], list[tuple[int, Array]]()
    for window, found in zip(windows, passes.map(_parse, windows, "Parsing"), strict=True):
        own, (outer, inner) = codes.translate(*found), padded(window, 1, plan.shape)
        leaves[window] = own[inner]
        for axis in np.flatnonzero([span.start for span in window]).tolist():
            seam = Seam.before(own, leaves, outer, inner, axis)
            clashes.append(seam.clashes(codes.barred | codes.rivals))
            cuts += seam.cuts()
    cuts.sort(key=lambda cut: -cut[0])
    clashes += [pairs for _, pairs in cuts[: _CUTS_PER_WINDOW * len(windows)]]
    # A box, which is three radii wide, is to take no more memory than a window.
    sides = (side for side, n in zip(plan.sides, plan.shape, strict=True) if side < n)
    largest = max(plan.overlap, max(sides, default=0) // 3)
    pairs, radius = np.concatenate(clashes), min(_FIRST_RADIUS, largest)
    while len(pairs):
        pairs = _mend(passes, codes, leaves, pairs, radius)
        if radius == largest:
            break
        radius = min(_GROWTH * radius, largest)
    if not len(pairs):
        return
    barred = [pair for pair in pairs if codes.barred[tuple(leaves[tuple(p)] for p in pair)]]
    place = tuple((barred or pairs)[0][1].tolist())
    if barred and not plan.is_relaxed:
        raise RuleError.because(
            f"they disagree about a nest that is larger than they are, at {place}"
        )
    warnings.warn(
        f"{passes.scene.name} has regions that are too large for the windows to agree on, so a "
        f"seam shows, as at {place}. Use larger windows.",
        stacklevel=2,
    )


def _parse(scene: Scene, job: Job) -> tuple[Sequence[Any], Array]:
    """Return the leaves of a window and of the pixels next to it."""
    parsed = scene.plan.parsed(job.window)
    costs, channels, valid = scene.problem(job, parsed)
    with naming(scene.name):
        parse = scene.predictor.parse_costs(costs, channels, valid, scene.survey.beta)
    paths, leaf = Codes.of_parse(parse)
    return paths, leaf[within(padded(job.window, 1, scene.plan.shape)[0], parsed)].copy()


def _mend(passes: Passes, codes: Codes, leaves: NpyFile, pairs: Array, radius: int) -> Array:
    """Parse a box around each cluster of pairs again. Return the pairs that need a larger one."""
    plan = passes.scene.plan
    corners, owners = np.unique(pairs[:, 0] // radius * radius, axis=0, return_inverse=True)
    margins = tuple(n if a in plan.reach.stacks else radius for a, n in enumerate(plan.shape))
    cells = (tuple(slice(i, i + radius) for i in corner) for corner in corners.tolist())
    boxes, left = [padded(cell, margins, plan.shape)[0] for cell in cells], []
    for number, found in enumerate(passes.map(_parse, boxes, "Mending seams")):
        outer, inner = padded(boxes[number], 1, plan.shape)
        new, old, own = codes.translate(*found), leaves[outer], pairs[owners.ravel() == number]
        points = tuple(np.moveaxis(own - [span.start for span in outer], -1, 0))
        differs, rim = new != old, np.ones(old.shape, bool)
        rim[inner] = False
        patches, n_patches = connected_regions(differs)
        is_open, is_taken = np.zeros((2, n_patches), bool)
        is_open[patches[rim & differs]] = True
        is_taken[patches[points][differs[points]]] = True
        leaves[outer] = old = np.where((is_taken & ~is_open)[patches], new, old)
        is_left = np.not_equal(*old[points].T) & is_open[patches[points]].any(axis=1)
        left.append(own[is_left])
    return np.concatenate(left)
