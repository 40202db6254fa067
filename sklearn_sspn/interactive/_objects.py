"""Separate objects from strokes that have one id each, and the strokes that edit objects."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage import measure, segmentation

from sklearn_sspn._objects import BasinGraph, Merger, distance_transform, overlaps
from sklearn_sspn._utils import Array

# A pixel is in the core of its object if it has this share of the greatest depth within reach.
_CORE_DEPTH, _CORE_REACH = 0.8, 7
# An outline may move outwards by this many pixels.
_GROWTH = 2


def snap_outlines(
    inside: Array, is_sure: Array, strokes: Array, pixels: Array, spacing: Sequence[float]
) -> Array:
    """Move the outlines of a mask to the strongest edge between its cores and the background.

    Strokes lie in the middle of objects and far from them, so they say little about outlines, and
    a classifier takes an object's halo for part of it. This is the watershed of the gradient.
    """
    from sklearn_sspn.features._internal import blur  # the window needs only `edit_objects`

    scales = min(spacing) / np.asarray(spacing)

    def widest(values: Array, reach: int) -> Array:
        greatest: Array = ndimage.maximum_filter(
            values, 2 * np.rint(reach * scales).astype(int) + 1
        )
        return greatest

    depth = distance_transform(inside, spacing)
    is_core = inside & (is_sure | (depth >= _CORE_DEPTH * widest(depth, _CORE_REACH)))
    markers = np.where(is_core | (strokes > 0), 2, ~widest(inside, _GROWTH) | (strokes == 0))
    gradient = np.zeros(inside.shape, np.float32)
    smooth = blur(pixels, scales)
    for axis in np.flatnonzero(np.array(inside.shape) > 1):
        slopes = np.gradient(smooth, 1 / scales[axis], axis=axis)
        gradient += np.einsum("...k,...k->...", slopes, slopes)
    # Flooding only the open pixels and their rim is much quicker.
    band = ndimage.maximum_filter(markers == 0, 3)
    snapped: Array = (
        np.where(band, segmentation.watershed(gradient, markers, mask=band), markers) == 2
    )
    return snapped


def split_objects(inside: Array, strokes: Array, spacing: Sequence[float], new_id: int) -> Array:
    """Give an id to each object among the pixels that are `inside` some.

    Clumps are split at their waists. The strokes then overrule that: pieces with one id are joined,
    and a piece with several is divided among them. Other objects are numbered from `new_id`.
    """
    from sklearn_sspn.features._internal import blur

    clumps: Array = measure.label(inside, connectivity=1).astype(np.int32)
    if not inside.any():
        return clumps
    distance = distance_transform(clumps, spacing)
    deepest = np.zeros(clumps.max() + 1, np.float32)
    np.maximum.at(deepest, clumps[inside], distance[inside])
    depth = blur(distance / deepest.clip(1)[clumps], min(spacing) / np.asarray(spacing))
    graph, basins = BasinGraph.of(clumps, depth, np.zeros_like(depth), spacing)
    is_seed = inside & (strokes > 0)
    sizes = np.bincount(clumps.ravel())[np.unique(clumps[is_seed if is_seed.any() else inside])]
    typical = float(np.median(sizes) * np.prod(np.divide(spacing, min(spacing))))
    pieces = np.append(0, Merger.untrained(typical).groups(graph) + 1)[basins]

    table = overlaps(pieces[is_seed], strokes[is_seed])
    n_ids = np.bincount(table.row, minlength=pieces.max() + 1)
    is_free = (n_ids == 0) & (np.bincount(pieces.ravel()) >= typical / 8)
    is_free[0] = False
    ids = np.where(is_free, new_id - 1 + is_free.cumsum(), 0).astype(np.int32)
    ids[table.row] = table.col
    objects: Array = ids[pieces]
    boxes = ndimage.find_objects(pieces)
    for piece in np.flatnonzero(n_ids > 1).tolist():
        box = boxes[piece - 1]
        mask = pieces[box] == piece
        parts = segmentation.watershed(-depth[box], strokes[box].clip(0) * mask, mask=mask)
        objects[box][mask] = parts[mask]
    return objects


def edit_objects(strokes: Array, objects: Array, mark: Array, action: str, new_id: int) -> Array:
    """Return the strokes that "split", "join" or "delete" the objects under a boolean `mark`.

    The objects are painted in full, so that the edit lasts whatever is painted later. A split needs
    a line right across. New objects are numbered from `new_id`.
    """
    strokes, touched = strokes.astype(np.int32), np.unique(objects[mark & (objects > 0)])
    chosen = np.isin(objects, touched)
    if action == "delete":
        strokes[chosen] = 0
    elif action == "join":
        if len(touched) > 1:
            painted = strokes[chosen & (strokes > 0)]
            strokes[chosen | mark] = painted.min() if len(painted) else new_id
    elif action == "split":
        for number in touched.tolist():
            is_object = objects == number
            parts, count = ndimage.label(is_object & ~mark)
            if count > 1:
                parts = segmentation.watershed(mark, parts, mask=is_object)
                strokes[is_object] = np.where(parts > 0, new_id - 1 + parts, strokes)[is_object]
                new_id += count
    else:
        raise ValueError(f"action must be 'split', 'join' or 'delete'; got {action!r}.")
    return strokes
