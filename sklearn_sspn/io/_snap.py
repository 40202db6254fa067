"""Telling a picture's classes from JPEG noise, anti-aliasing and stray pixels.

`survey` counts how each colour of one mask lies: in areas, in lines, scattered, or between two
others. `find_classes` pools those counts over the set and chooses the classes, and `snap_colors`
moves every other colour to one of them. Masks that show no clear classes are refused.

These rules are final, since a change can give an existing set other labels. A set that they
misjudge is read with ``snap=False``, or exported again.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from sklearn_sspn._data import MAX_CLASSES
from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.io._raw import (
    GREY,
    NO_SNAP_OPTION,
    SUFFIX_OPTION,
    RawMask,
    distance,
    refusal,
    unpack,
)

_NEAR = 8  # levels: the eye takes such colours for one
_APART = 16  # levels: classes this far apart were chosen to be seen, and are not plain numbers
_JPEG_NOISE = 20  # levels
_MAX_JPEG_CLASSES = 24
_MAX_SHADES = 50_000
_MAX_SCATTERED = 16
_MAX_STRAY_SHARE = 0.3
# What is counted for a colour: its pixels, those that are surrounded by it, the neighbours of its
# pixels that have it too, and the pixels that lie between a lower and a higher colour.
_PIXELS, _INNER, _ALIKE, _BETWEEN = range(4)
_NEIGHBOURS = [step for step in product((-1, 0, 1), repeat=2) if any(step)]


@dataclass(frozen=True)
class MaskSurvey:
    """What the set needs to know of one mask, without its pixels."""

    mask: RawMask
    shape: Shape
    # Four counts for each colour, at the positions named above. A JPEG has only the first.
    tally: dict[int, Array]


def survey(mask: RawMask, snap: bool) -> MaskSurvey:
    """Count how each colour of a mask lies."""
    tally = {}
    if mask.is_picture:
        tally = _jpeg_classes(mask) if mask.lossy and snap else _tally(mask)
    return MaskSurvey(mask.emptied(), mask.codes.shape, tally)


def find_classes(
    surveys: list[MaskSurvey], known: Collection[int], void: Collection[int], snap: bool
) -> set[int]:
    """Return the colours that are classes; all the others are to be snapped."""
    exact = [s for s in surveys if not (snap and s.mask.lossy)]
    pooled = _pool(exact)
    classes = {*known, *void, *pooled}
    known = {*known, *(pooled.keys() & void)}
    if snap and pooled:
        strays = set() if _are_numbers(pooled.keys() - {*void}) else _strays(pooled, known)
        classes -= strays
        for s in exact:
            _refuse_mostly_stray(s, strays, classes)
        refuse_scattered(exact, pooled.keys() - strays - set(known))
    lossy = _pool(s for s in surveys if snap and s.mask.lossy)
    for color in sorted(lossy, key=lambda color: -lossy[color][_PIXELS]):
        if not classes or distance(color, list(classes)).min() > _JPEG_NOISE:
            classes.add(color)
    return classes


def refuse_scattered(surveys: list[MaskSurvey], colors: Collection[int]) -> None:
    """Refuse masks in which many of `colors` form neither areas nor lines."""
    pooled = _pool(surveys)
    scattered = {color for color in colors if _is_scattered(pooled[color])}
    if len(scattered) >= _MAX_SCATTERED:
        worst = max(surveys, key=lambda s: len(scattered & s.tally.keys()))
        raise _not_a_mask(worst.mask, f"{len(scattered & worst.tally.keys())} scattered values")


def snap_colors(colors: Array, classes: Array) -> Array:
    """Move every colour to one of the sorted `classes`; return its position among them.

    A blend goes to the most similar class nearby, so that the grey rim between black and white
    does not become a halo of a third, grey class.
    """
    shades = np.unique(colors)
    nearest, gap = np.zeros(len(shades), np.int32), np.full(len(shades), np.inf)
    for position, color in enumerate(classes):
        step = distance(shades, color)
        nearest[step < gap] = position
        gap = np.minimum(gap, step)
    where = np.searchsorted(shades, colors)
    positions, unsure = nearest[where], (gap > _APART)[where]
    # A blend may happen to have a third class's colour. So a pixel near other blends is in doubt
    # too, if it lies between a lower class and a higher one.
    near, far = ((1,) * (colors.ndim - 2) + (side, side) for side in (3, 5))
    unsure |= (
        ndimage.maximum_filter(unsure, far)
        & (ndimage.minimum_filter(positions, near) < positions)
        & (ndimage.maximum_filter(positions, near) > positions)
    )
    sure = _pad(np.where(unsure, -1, positions), 2)
    *outer, rows, columns = np.nonzero(unsure)
    rgb, class_rgb = unpack(colors[unsure]).astype(np.int32), unpack(classes)
    best, least = positions[unsure], np.full(len(rows), np.inf)
    for down, right in product(range(5), repeat=2):
        other = sure[(*outer, rows + down, columns + right)]
        cost = np.where(other < 0, np.inf, ((rgb - class_rgb[other]) ** 2).sum(axis=-1))
        best = np.where(cost < least, other, best)
        least = np.minimum(cost, least)
    positions[unsure] = best
    return positions


def _pad(array: Array, width: int) -> Array:
    widths = [(0, 0)] * (array.ndim - 2) + [(width, width)] * 2
    return np.pad(array, widths, constant_values=-1)


def _tally(mask: RawMask) -> dict[int, Array]:
    if mask.form == "values":
        shades, codes = np.arange(256) * GREY, mask.codes.astype(np.int16)
    else:
        colors = mask.colors()
        shades = np.unique(colors)
        if len(shades) > _MAX_SHADES:
            raise _not_a_mask(mask, f"{len(shades)} colours")
        codes = np.searchsorted(shades, colors).astype(np.int32)
    padded = _pad(codes, 1)
    height, width = codes.shape[-2:]
    alike = np.zeros(codes.shape, np.uint8)
    lower, higher = np.zeros((2, *codes.shape), bool)
    for down, right in _NEIGHBOURS:
        other = padded[..., 1 + down : 1 + down + height, 1 + right : 1 + right + width]
        alike += other == codes
        lower |= (other < codes) & (other >= 0)
        higher |= other > codes
    # Most pixels are amid their own colour, so only the others are counted one by one.
    rim = lower | higher
    pixels = np.bincount(codes.ravel(), minlength=len(shades))
    on_rim, neighbours, between = (
        np.bincount(codes[rim], weights, len(shades))
        for weights in (None, alike[rim], (lower & higher)[rim])
    )
    inner = pixels - on_rim
    table = np.stack([pixels, inner, neighbours + 8 * inner, between], axis=1)
    return {int(shades[i]): table[i].copy() for i in np.flatnonzero(pixels)}


def _pool(surveys: Iterable[MaskSurvey]) -> dict[int, Array]:
    pooled: dict[int, Array] = {}
    for s in surveys:
        for color, counts in s.tally.items():
            pooled[color] = pooled.get(color, 0) + counts
        if len(pooled) > _MAX_SHADES:
            raise _not_a_mask(s.mask, f"{len(s.tally)} colours")
    return pooled


def _is_scattered(counts: Array) -> bool:
    # A line has nearly 2 like neighbours a pixel, and a 2x2 dot has 3.
    return bool(counts[_ALIKE] < 1.5 * counts[_PIXELS])


def _are_numbers(colors: set[int]) -> bool:
    """Tell whether the colours are small numbers, with at most a border of 255."""
    small = colors - {255 * GREY}
    is_small = all(color % GREY == 0 and color < _APART * GREY for color in small)
    return is_small and (len(small) > 2 or small == colors)


def _strays(pooled: dict[int, Array], known: Collection[int]) -> set[int]:
    """Return the colours that are scattered pixels, or are among many blends along edges."""
    scattered = {color for color, counts in pooled.items() if _is_scattered(counts)}
    between = {
        color for color, counts in pooled.items() if counts[_BETWEEN] > 0.5 * counts[_PIXELS]
    }
    areas = {color for color, counts in pooled.items() if counts[_INNER] >= 0.1 * counts[_PIXELS]}
    if len({*areas, *known}) > MAX_CLASSES:
        return set()  # objects rather than classes, and too many to compare with each other
    noisy = len(scattered) >= _MAX_SCATTERED
    if noisy:
        areas = _without_ripples(areas - between, pooled, known)
    solid = np.array(sorted({*areas, *known}), np.int32)
    if len(solid) < 2:
        return set()
    if not (solid % GREY).any() and np.diff(solid // GREY).min() < _APART:
        return set()  # plain numbers, of which a single pixel may be a class
    total = sum(counts[_PIXELS] for counts in pooled.values())
    thin = {c for c, counts in pooled.items() if counts[_PIXELS] < 0.1 * total} - set(
        solid.tolist()
    )
    scattered &= thin
    blends = {
        color
        for color in thin - scattered
        if color in between
        or distance(color, solid).min() <= (2 * _reach(color) if noisy else _NEAR)
    }
    # One or two such lines are an outline drawn on purpose; a crowd is a soft edge.
    soft = bool(scattered) and len(scattered | blends) > 2
    return scattered | blends if soft else scattered


def _reach(color: int) -> int:
    """Return how far noise carries a colour from its class: JPEG treats hues worse than greys."""
    return _JPEG_NOISE if color % GREY == 0 else 3 * _JPEG_NOISE


def _without_ripples(areas: set[int], pooled: dict[int, Array], known: Collection[int]) -> set[int]:
    """Drop the flat patches that resampling, or an earlier JPEG, leaves near a class's colour."""
    kept = set(known)
    for color in sorted(areas, key=lambda color: -pooled[color][_PIXELS]):
        gap = distance(color, list(kept)).min(initial=255)
        compact = pooled[color][_INNER] >= 0.6 * pooled[color][_PIXELS]
        # Compact greys may be plain numbers, however close they are.
        if gap > _reach(color) or (compact and (gap > _NEAR or color % GREY == 0)):
            kept.add(color)
    return kept


def _refuse_mostly_stray(s: MaskSurvey, strays: set[int], classes: set[int]) -> None:
    colors = list(strays & s.tally.keys())
    gaps = np.full(len(colors), 255)
    for color in classes if colors else ():
        gaps = np.minimum(gaps, distance(colors, color))
    share = np.dot([s.tally[color][_PIXELS] for color in colors], gaps > _NEAR) / np.prod(s.shape)
    if share > _MAX_STRAY_SHARE:
        raise _not_a_mask(s.mask, f"{share:.0%} of its pixels in no clear class")


def _jpeg_classes(mask: RawMask) -> dict[int, Array]:
    """Find the colours of the flat areas, the largest first."""
    colors = mask.colors()
    rgb = unpack(colors)
    window = (1,) * (colors.ndim - 2) + (3, 3, 1)
    spread = ndimage.maximum_filter(rgb, window) - ndimage.minimum_filter(rgb, window)
    flat = colors[spread.max(axis=-1) <= _NEAR]
    if flat.size < 0.25 * colors.size:
        raise _not_a_mask(mask, "hardly any flat areas")
    shades, counts = np.unique(flat, return_counts=True)
    classes: dict[int, Array] = {}
    faithful = 0  # the flat pixels that have their class's very colour
    while counts.size:
        color = int(shades[counts.argmax()])
        gap = distance(shades, color)
        near = gap <= _JPEG_NOISE
        if counts[near].sum() >= 9:
            classes[color] = counts[near].sum(keepdims=True)
            faithful += counts[gap <= _NEAR // 2].sum()
            rivals = counts[near & (gap > _NEAR // 2)]
            if rivals.max(initial=0) > max(0.1 * counts.max(), 256):
                raise _not_a_mask(mask, "areas too alike to tell apart in a JPEG")
        if len(classes) > _MAX_JPEG_CLASSES:
            raise _not_a_mask(mask, f"more than {_MAX_JPEG_CLASSES} flat colours")
        shades, counts = shades[~near], counts[~near]
    if faithful < 0.75 * flat.size:
        raise _not_a_mask(mask, "shaded areas")
    dark = rgb.max() <= 2 * _JPEG_NOISE
    if not classes or (dark and rgb.min() < rgb.max()):
        raise _not_a_mask(mask, "labels too close together to survive JPEG")
    return classes


def _not_a_mask(mask: RawMask, finding: str) -> ValueError:
    return refusal(
        f"Cannot find the classes in {mask.path}: it has {finding}. If it is a photograph, say "
        "which files are the masks by their folder, or with ",
        SUFFIX_OPTION,
        ". If it is a mask, export it again as PNG without smoothing, or keep every value with ",
        NO_SNAP_OPTION,
        ".",
    )
