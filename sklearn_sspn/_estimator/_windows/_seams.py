"""Join the windows' parses, and mend the seams at which two of them break a rule together.

Such a place is parsed again, in a box around it. The new parse replaces the old only in the
connected patches where they differ, so each pair of neighbours is still one that a parse gave.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_sspn._data import NpyFile, naming
from sklearn_sspn._estimator._windows._plan import RuleError, within
from sklearn_sspn._estimator._windows._scene import Job, Passes, Scene
from sklearn_sspn._utils import Array, Window, padded
from sklearn_sspn.inference._internal import Codes, connected_regions

# A box that was too small to mend a place grows by this factor.
_GROWTH = 3


def stitch(passes: Passes, windows: list[Window], codes: Codes, leaves: NpyFile) -> None:
    """Parse some windows, in C order, and leave each pixel's code in `leaves`."""
    plan = passes.scene.plan
    clashes = [np.empty((0, 2, len(plan.shape)), np.intp)]
    for window, found in zip(windows, passes.map(_parse, windows, "Parsing"), strict=True):
        own, (outer, inner) = codes.translate(*found), padded(window, 1, plan.shape)
        leaves[window] = own[inner]
        if (table := codes.barred | codes.rivals).any():
            clashes += _clashes(table, own, leaves, outer, inner)
    pairs, radius = np.concatenate(clashes), plan.overlap
    while len(pairs):
        pairs = _mend(passes, codes, leaves, pairs, radius)
        # A box, which is three radii wide, is to take no more memory than a window.
        largest = max(side for side, n in zip(plan.sides, plan.shape, strict=True) if side < n) // 3
        if radius >= largest:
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
        f"{passes.scene.name} has objects that are larger than the windows, and that those parse "
        f"in different ways, so a seam shows, as at {place}. Use larger windows.",
        stacklevel=2,
    )


def _parse(scene: Scene, job: Job) -> tuple[Sequence[Any], Array]:
    """Return the leaves of a window and of the pixels next to it."""
    parsed = scene.plan.parsed(job.window)
    costs, channels, valid = scene.problem(job, parsed)
    with naming(scene.name):
        parse = scene.predictor.parse(costs, channels, valid, scene.survey.beta)
    paths, leaf = Codes.of_parse(parse)
    return paths, leaf[within(padded(job.window, 1, scene.plan.shape)[0], parsed)].copy()


def _clashes(
    table: Array, own: Array, leaves: NpyFile, outer: Window, inner: Window
) -> list[Array]:
    """List the pairs across a window's first faces that clash, and do not in its own parse."""
    found = []
    for axis in np.flatnonzero([span.start for span in inner]).tolist():
        before, first = ((*inner[:axis], slice(i, i + 1), *inner[axis + 1 :]) for i in (0, 1))
        face = tuple(
            slice(b.start + o.start, b.stop + o.start) for b, o in zip(before, outer, strict=True)
        )
        is_clash = table[leaves[face], own[first]] & ~table[own[before], own[first]]
        points = np.argwhere(is_clash) + [span.start for span in face]
        found.append(np.stack([points, points + np.eye(len(inner), dtype=np.intp)[axis]], axis=1))
    return found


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
        still_clashes = (codes.barred | codes.rivals)[tuple(old[points].T)]
        left.append(own[still_clashes & is_open[patches[points]].any(axis=1)])
    return np.concatenate(left)
