"""Signs that masks hold something else than classes: void, scribbles, objects or blends."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Message, Option

INSTANCES_OPTION = Option("SSPNInstanceSegmenter", "--instances")

_MAX_PIXELS = 2**22  # of one mask that are examined
_MANY_OBJECTS = 10
_STROKE = 28  # the least outline squared over area: a disc has 20, and a bar of 1 by 5 has 29
_RIM = 3  # the widest run of a blend between two labels


@dataclass(frozen=True)
class _Shapes:
    """How the labels of one mask lie. Arrays have an entry for each label."""

    regions: Array
    pixels: Array
    in_strokes: Array  # pixels in long and thin regions
    outline: Array  # edges to any other label
    on_ground: Array  # edges to the first label
    runs: int  # along rows and columns
    ramps: Array  # runs between a lower and a higher label: all, the short, and those of 1 pixel
    mimics: bool  # some label looks just like the first


def find_doubts(
    labels: Sequence[Any],
    counts: Sequence[Mapping[Any, int]],
    examined: Iterable[tuple[int, Array]],
    read_image: Callable[[int], Array] | None,
) -> Iterator[Message]:
    """Yield warnings, from each mask's `counts` and from some masks as positions in `labels`."""
    *others, last = labels
    if last == 255 and len(others) > 1 and others[-1] < max(32, len(others) + 1) < 255:
        yield Message(
            f"The label 255 looks like void, since the others end at {others[-1]}, but it is "
            "learned as a class. Pass ",
            Option(
                "ignore_label=255 to leave it out, or list it in classes.",
                "--ignore 255 to leave it out.",
            ),
        )
    if len(labels) < 3:
        return
    ground = sum(own.get(0, 0) for own in counts) / sum(sum(own.values()) for own in counts)
    may_be_scribbles = labels[0] == 0 and ground > 0.5
    shapes = [
        _measure(numbers, len(labels), read_image(i) if read_image and may_be_scribbles else None)
        for i, numbers in examined
    ]
    if _is_blended(shapes):
        yield Message(
            "Thin rims of in-between labels run along the masks' edges, as if they had been "
            "resized smoothly, and are learned as classes. If so, resize the original masks with "
            "nearest-neighbour interpolation."
        )
    elif _holds_objects(labels, counts, shapes):
        yield Message(
            f"Nearly all of the {len(labels)} labels are single regions, as in instance masks, "
            "where each object has its own id or colour. They are learned as classes. Use ",
            INSTANCES_OPTION,
            ", or give all objects of a kind one label.",
        )
    elif may_be_scribbles and _is_scribbled(shapes):
        yield Message(
            f"The masks look like scribbles, but 0, which has {ground:.0%} of the pixels, is "
            "learned as a class. If it means unlabelled, pass ",
            Option("ignore_label=0", "--ignore 0"),
            ".",
        )


def _is_blended(shapes: list[_Shapes]) -> bool:
    between, short, single = np.sum([s.ramps for s in shapes], axis=0)
    # A real layer is thin in places. A blend is thin everywhere, or often a mere pixel.
    is_blend = (short > 0.9 * between) | (single > 0.4 * between)
    ramps, runs = int(short[is_blend].sum()), sum(s.runs for s in shapes)
    is_noise = runs > sum(s.pixels.sum() for s in shapes)
    return ramps >= 20 and ramps > 0.12 * runs and not is_noise


def _holds_objects(
    labels: Sequence[Any], counts: Sequence[Mapping[Any, int]], shapes: list[_Shapes]
) -> bool:
    regions = np.array([s.regions[1:] for s in shapes])
    if (regions == 1).sum() < 0.85 * (regions > 0).sum():
        return False
    own = [mask.keys() - {labels[0]} for mask in counts if mask]
    lengths = {len(mask) for mask in own}
    is_counted = all(mask == set(range(1, len(mask) + 1)) for mask in own) and len(lengths) > 2
    n_single = sum(n == 1 for n in Counter(label for mask in own for label in mask).values())
    is_never_repeated = len(own) > 1 and n_single >= max(6, 0.8 * len(labels))
    many = _MANY_OBJECTS // 2 if _lie_apart(shapes) else _MANY_OBJECTS
    return max(lengths) >= many or (is_counted and max(lengths) > 3) or is_never_repeated


def _is_scribbled(shapes: list[_Shapes]) -> bool:
    if not _lie_apart(shapes):
        return False
    pixels, in_strokes = sum(s.pixels[1:] for s in shapes), sum(s.in_strokes[1:] for s in shapes)
    is_drawn = np.mean(in_strokes >= 0.5 * pixels) > 0.5
    return bool(is_drawn or np.mean([s.mimics for s in shapes]) > 0.5)


def _lie_apart(shapes: list[_Shapes]) -> bool:
    """Tell whether the labels border on the first alone. The parts of real things touch."""
    on_ground = sum(s.on_ground[1:].sum() for s in shapes)
    return bool(on_ground > 0.8 * sum(s.outline[1:].sum() for s in shapes))


def _measure(numbers: Array, n_labels: int, image: Array | None) -> _Shapes:
    from skimage.measure import label

    window = _busiest(numbers)
    numbers, image = numbers[window], None if image is None else image[window]
    regions, n_regions = label(numbers, background=-1, return_num=True)
    owner = np.zeros(n_regions + 1, np.intp)
    owner[regions] = numbers
    area = np.bincount(regions.ravel(), minlength=n_regions + 1)
    outline, on_ground = np.zeros((2, n_regions + 1))
    runs, ramps = 0, np.zeros((3, n_labels))
    # People draw, and programs resize, in the plane of the last two axes.
    for axis in -1, -2:
        lines, ids = (
            np.moveaxis(a, axis, -1).reshape(-1, a.shape[axis]) for a in (numbers, regions)
        )
        row, column = np.nonzero(lines[:, 1:] != lines[:, :-1])
        before, after = lines[row, column], lines[row, column + 1]
        for own, other in (ids[row, column], after), (ids[row, column + 1], before):
            outline += np.bincount(own, other >= 0, n_regions + 1)
            on_ground += np.bincount(own, other == 0, n_regions + 1)
        way = np.where((before < 0) | (after < 0), 0, np.sign(after - before))
        is_between = (np.diff(row) == 0) & (way[1:] * way[:-1] > 0)
        runs += int(np.count_nonzero(way))
        for counts, widest in zip(ramps, (np.inf, _RIM, 1), strict=True):
            is_counted = is_between & (np.diff(column) <= widest) & (lines.shape[1] > 4)
            counts += np.bincount(after[:-1][is_counted], minlength=n_labels)

    def by_label(values: Any) -> Array:
        return np.bincount(owner[1:], values[1:], n_labels)

    return _Shapes(
        by_label(np.ones_like(area)),
        by_label(area),
        by_label(area * (outline**2 >= _STROKE * area)),
        by_label(outline),
        by_label(on_ground),
        runs,
        ramps,
        image is not None and _mimics(numbers, image),
    )


def _busiest(numbers: Array) -> tuple[slice, ...]:
    """Return a window of a large mask, around its middle labelled pixel."""
    shrink = min(1, _MAX_PIXELS / numbers.size) ** (1 / numbers.ndim)
    if shrink == 1:
        return ()
    marked = np.flatnonzero(numbers > 0)
    centre = np.unravel_index(marked[len(marked) // 2] if len(marked) else 0, numbers.shape)
    halves = (int(n * shrink / 2) + 1 for n in numbers.shape)
    return tuple(slice(max(0, c - h), c + h) for c, h in zip(centre, halves, strict=True))


def _mimics(numbers: Array, image: Array) -> bool:
    """Tell whether some label has the first one's colour, as a dab on the background has."""
    ground = image[numbers == 0].astype(np.float32)
    present = [k for k in np.unique(numbers).tolist() if k > 0]
    if not len(ground) or not 2 <= len(present) < _MANY_OBJECTS:
        return False
    low, high = np.quantile(ground[:: len(ground) // 10_000 + 1], [0.2, 0.8], axis=0)
    colors = (np.median(image[numbers == k], axis=0) for k in present)
    return any(((low <= color) & (color <= high)).all() for color in colors)
