"""Masks: their labels, their class numbers, and their connected regions.

The second half looks for signs that masks hold something other than classes: void, scribbles, one
id per object, or the blends that smooth resizing leaves. These signs only ever cause warnings.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.measure import label as label_regions

from sklearn_sspn._data._collections import describe, load_mask
from sklearn_sspn._utils import Array, Message, Option, Window, listing, require_memory

INSTANCES_OPTION = Option("SSPNInstanceSegmenter", "--instances")
_IGNORE_ZERO = Option("ignore_label=0", "--ignore 0")
IGNORED = -1
MAX_CLASSES = 1000
_MASKS_EXAMINED = 8


def load_labels(masks: Any, i: int, window: Window = ()) -> Array:
    """Return one mask as an array of numbers, booleans or strings. What it masks is void."""
    mask = load_mask(masks, i, window)
    if mask.dtype.kind not in "fiubUS" or mask.ndim not in (2, 3):
        raise ValueError(
            f"{describe(masks, i, 'Mask')} is {mask.dtype} of shape {mask.shape}. Give a 2-D or "
            "3-D array of labels, and wrap a single mask in a list."
        )
    return mask.astype(str if mask.dtype.kind == "S" else mask.dtype.newbyteorder("="), copy=False)


def count_labels(mask: Array, ignore_label: Any, name: str) -> dict[Any, int]:
    """Return the number of pixels of each label that is not ignored."""
    listed = list(ignore_label) if isinstance(ignore_label, Set) else ignore_label
    ignored = np.array(listed, object).ravel().tolist()
    require_memory(
        mask.nbytes + 10 * mask.size,
        f"{name}, of shape {mask.shape},",
        "Use a smaller image, or split it.",
    )
    values, counts = np.unique(np.ma.compressed(mask), return_counts=True)
    if values.dtype.kind == "U":
        ignored += [str(label) for label in ignored if label is not None]
    elif any(label != label for label in ignored):
        values, counts = values[values == values], counts[values == values]
    by_label = {
        v: n for v, n in zip(values.tolist(), counts.tolist(), strict=True) if v not in ignored
    }
    if values.dtype.kind == "f" and (odd := [v for v in by_label if not v.is_integer()]):
        raise ValueError(
            f"{name} holds {odd[0]}, but labels are whole numbers, booleans or strings, not "
            "continuous values. Resize masks with nearest-neighbour interpolation, and mark "
            "unlabelled pixels with ignore_label."
        )
    return by_label


def check_label_count(n_labels: int) -> None:
    """Refuse more labels than can be classes."""
    if n_labels > MAX_CLASSES:
        raise ValueError(
            Message(
                f"The masks hold {n_labels:,} labels, but the limit is {MAX_CLASSES:,}. If each "
                "object has its own id, use ",
                INSTANCES_OPTION,
                ". Otherwise give one label per class, resize masks with nearest-neighbour "
                "interpolation, and check that images and masks are not swapped.",
            )
        )


def check_class_names(class_names: Mapping[Any, str] | None) -> Mapping[Any, str]:
    """Return the name of each label that has one."""
    if class_names is not None and not isinstance(class_names, Mapping):
        raise TypeError(
            "class_names must be a dict from label to name, such as dict(enumerate(names)); got "
            f"{type(class_names).__name__}."
        )
    return class_names or {}


def class_numbers(mask: Array, classes: Sequence[Any]) -> Array:
    """Return each pixel's position in `classes`, and IGNORED for any other label."""
    position = {label: i for i, label in enumerate(classes)}
    hidden, mask = np.ma.getmask(mask), np.asarray(mask)
    values = np.unique(mask)
    numbers = np.array([position.get(value, IGNORED) for value in values.tolist()], np.int16)
    encoded: Array = numbers[np.searchsorted(values, mask)]
    if hidden.ndim:
        encoded[hidden] = IGNORED
    return encoded


class Labels:
    """The labels found in a collection of masks. If they `are_ids` of objects, there may be many.

    Attributes
    ----------
    found : ndarray
        The sorted labels that are not ignored, in the masks' own type.
    sizes : list of int
        The number of pixels in each mask.
    """

    def __init__(self, masks: Any, ignore_label: Any, *, are_ids: bool = False) -> None:
        self._masks, self._counts, dtypes = masks, [], set()
        self.sizes = []
        for i in range(len(masks)):
            mask = load_labels(masks, i)
            self.sizes.append(mask.size)
            self._counts.append(count_labels(mask, ignore_label, describe(masks, i, "Mask")))
            dtypes |= {mask.dtype} if self._counts[-1] else set()
        labels = set().union(*self._counts)
        if not labels:
            raise ValueError(
                f"No pixel is labelled: the masks hold only ignore_label={ignore_label!r}. Label "
                "some pixels, or change ignore_label."
            )
        if len({dtype.kind == "U" for dtype in dtypes}) > 1:
            raise ValueError("Some masks hold strings and others numbers. Use one kind of label.")
        if not are_ids:
            check_label_count(len(labels))
        self.found = np.array(sorted(labels), np.result_type(*dtypes))

    def among(self, classes: Array) -> list[Any]:
        """Return `classes`, with None in place of any that is ignored or absent."""
        present = set(self.found.tolist())
        return [label if label in present else None for label in classes.tolist()]

    def counts(self, classes: Array, weights: Array) -> Array:
        """Return the pixels of each class in each mask whose weight is not zero."""
        known = classes.tolist()
        for i, counts in enumerate(self._counts):
            if strays := [label for label in counts if label not in known]:
                raise ValueError(
                    f"Mask {i} holds the labels {strays}, which are not among the classes "
                    f"{known}. Add them to classes, or to ignore_label."
                )
        table = np.array([[counts.get(label, 0) for label in known] for counts in self._counts])
        table[weights == 0] = 0
        if not table.any():
            raise ValueError("Every labelled image has a sample_weight of 0. Give some a weight.")
        return table

    def warn_of_doubts(self, read_image: Callable[[int], Array] | None = None) -> None:
        """Warn if the labels do not look like classes. The images, channels last, help to tell."""
        labels = self.found.tolist()
        if self.found.dtype.kind == "U":
            return
        labelled = [i for i, counts in enumerate(self._counts) if counts]
        some = labelled[:: -(-len(labelled) // _MASKS_EXAMINED)]
        examined = ((i, class_numbers(load_labels(self._masks, i), labels)) for i in some)
        for doubt in _find_doubts(labels, self._counts, examined, read_image):
            warnings.warn(doubt, stacklevel=4)

    def warn_of_object_doubts(self) -> None:
        """Warn if the labels do not look like one id per object on a ground of 0."""
        ids = [counts.keys() - {0} for counts in self._counts]
        is_binary = len(set().union(*ids)) == 1  # then each region is taken for an object
        grounds, shared = Counter[Any](), []
        for i in (i for i, some in enumerate(ids) if some):
            mask = load_labels(self._masks, i)
            rim = np.concatenate([mask[..., [0, -1], :].ravel(), mask[..., [0, -1]].ravel()])
            commonest = max(ids[i], key=self._counts[i].__getitem__)
            grounds[commonest if np.mean(rim == commonest) > 0.5 else None] += 1
            if not is_binary and len(ids[i]) <= 3:
                numbers = class_numbers(mask, [*ids[i]])
                if count_regions(numbers, len(ids[i])).sum() > 2 * len(ids[i]):
                    shared.append(describe(self._masks, i, "Mask"))
        doubts = []
        if 2 * grounds.pop(None, 0) < grounds.total():
            doubts.append(
                f"The id {max(grounds, key=grounds.__getitem__)} fills most of the masks' borders, "
                "but is learned as an object. If it is the background, make it 0."
            )
        elif not any(0 in counts for counts in self._counts):
            doubts.append(
                "No pixel is labelled as background, so all of an image will be divided into "
                "objects. If there is a background, label some of it: with 0, or with shapes of "
                "the class 'background'."
            )
        if shared:
            doubts.append(
                f"In {len(shared)} mask(s), separate regions share one id, and are learned as one "
                f"object: {listing(shared, limit=3)}. If they are several, give each its own id."
            )
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=4)


def find_regions(numbers: Array, *, diagonal: bool) -> tuple[Array, Array]:
    """Return each pixel's region, numbered from 1 and 0 where ignored, and each region's class.

    The first of the classes belongs to no region, and is IGNORED.
    """
    connectivity = numbers.ndim if diagonal else 1
    regions, n_regions = label_regions(numbers, IGNORED, return_num=True, connectivity=connectivity)
    classes = np.full(n_regions + 1, IGNORED, np.intp)
    classes[regions] = numbers
    return regions, classes


def count_regions(numbers: Array, n_classes: int) -> Array:
    """Count the connected regions of each class, with diagonal neighbours joined."""
    return np.bincount(find_regions(numbers, diagonal=True)[1][1:], minlength=n_classes)


_MAX_PIXELS = 2**22  # of one mask that are examined
_MANY_OBJECTS = 10
# A region is thin if its outline squared is this many times its area. A disc has 20, and a bar of 1
# by 5 has 29. With a single class the higher limit applies, since a long organ can have 50.
_STROKE, _LINE = 28, 100
# Labels lie apart if at least this share of their outlines borders on the ground.
_OBJECTS_APART = 0.8
_STROKES_APART = 0.98  # strokes meet only by accident, but the parts of an organ always do
_FAINT = 0.6  # standard deviations; a smaller step across an outline is no edge in the image
_SOLID = 5  # voxels along every axis, which no dab of a brush has
_RIM = 3  # the widest run of a blend between two labels


@dataclass(frozen=True)
class _LabelShapes:
    """How the labels of one mask lie. Arrays have an entry for each, and the first is ground."""

    regions: Array
    pixels: Array
    in_strokes: Array  # pixels in long and thin regions
    in_lines: int  # those of all labels in very long and thin regions
    borders: int  # the sides of labelled pixels that face another label, along any axis
    on_ground: int  # those of them that face the ground
    runs: int  # along rows and columns
    ramps: Array  # runs between a lower and a higher label: all, the short, and those of 1 pixel
    has_ground_color: bool  # some label has the colour of the ground
    step: float  # in the image across the labels' outlines, or NaN if unknown
    is_solid: bool  # most labelled voxels of a volume lie in regions that are deep


def _find_doubts(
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
    ground = sum(mask.get(0, 0) for mask in counts) / sum(sum(mask.values()) for mask in counts)
    may_be_scribbles = labels[0] == 0 and ground > 0.5
    if len(labels) < (2 if may_be_scribbles and read_image else 3):
        return
    shapes = [
        _measure(numbers, len(labels), read_image(i) if read_image and may_be_scribbles else None)
        for i, numbers in examined
    ]
    if len(labels) == 2:
        are_lines = 2 * sum(s.in_lines for s in shapes) > sum(s.pixels[1] for s in shapes)
        if are_lines and _median_step(shapes) < _FAINT and not _are_solid(shapes):
            yield Message(
                "The masks look like scribbles on one class alone, but all that is not painted is "
                "learned as background. If so, paint some background with another label, and pass ",
                _IGNORE_ZERO,
                ".",
            )
    elif _is_blended(shapes):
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
            _IGNORE_ZERO,
            ", and see that the background has strokes of its own.",
        )


def _is_blended(shapes: list[_LabelShapes]) -> bool:
    """Tell whether thin runs of in-between labels line the edges, as interpolation leaves."""
    between, short, single = np.sum([s.ramps for s in shapes], axis=0)
    # A real layer is thin in places. A blend is thin everywhere, or often a mere pixel.
    is_blend = (short > 0.9 * between) | (single > 0.4 * between)
    ramps, runs = int(short[is_blend].sum()), sum(s.runs for s in shapes)
    is_noise = runs > sum(s.pixels.sum() for s in shapes)
    return ramps >= 20 and ramps > 0.12 * runs and not is_noise


def _holds_objects(
    labels: Sequence[Any], counts: Sequence[Mapping[Any, int]], shapes: list[_LabelShapes]
) -> bool:
    """Tell whether the labels are single regions, and are many, counted up or never repeated."""
    regions = np.array([s.regions[1:] for s in shapes])
    if (regions == 1).sum() < 0.85 * (regions > 0).sum():
        return False
    ids = [mask.keys() - {labels[0]} for mask in counts if mask]
    lengths = {len(mask) for mask in ids}
    is_counted = all(mask == set(range(1, len(mask) + 1)) for mask in ids) and len(lengths) > 2
    n_single = sum(n == 1 for n in Counter(label for mask in ids for label in mask).values())
    is_never_repeated = len(ids) > 1 and n_single >= max(6, 0.8 * len(labels))
    many = _MANY_OBJECTS // 2 if _share_on_ground(shapes) > _OBJECTS_APART else _MANY_OBJECTS
    return max(lengths) >= many or (is_counted and max(lengths) > 3) or is_never_repeated


def _is_scribbled(shapes: list[_LabelShapes]) -> bool:
    """Tell whether the labels lie apart, follow no edges, and are thin or look like the ground."""
    if _share_on_ground(shapes) < _STROKES_APART or _median_step(shapes) >= _FAINT:
        return False
    are_dabs = np.mean([s.has_ground_color for s in shapes]) > 0.5 and not _are_solid(shapes)
    pixels, in_strokes = sum(s.pixels[1:] for s in shapes), sum(s.in_strokes[1:] for s in shapes)
    return bool(are_dabs or np.mean(in_strokes >= 0.5 * pixels) > 0.5)


def _are_solid(shapes: list[_LabelShapes]) -> bool:
    return bool(np.mean([s.is_solid for s in shapes]) > 0.5)


def _median_step(shapes: list[_LabelShapes]) -> float:
    steps = [s.step for s in shapes if s.step == s.step]
    return float(np.median(steps)) if steps else np.nan


def _share_on_ground(shapes: list[_LabelShapes]) -> float:
    """Return the share of the other labels' outlines that borders on the ground."""
    return sum(s.on_ground for s in shapes) / max(1, sum(s.borders for s in shapes))


def _measure(numbers: Array, n_labels: int, image: Array | None) -> _LabelShapes:
    window = _labelled_window(numbers)
    numbers, image = numbers[window], None if image is None else image[window]
    regions, region_labels = find_regions(numbers, diagonal=True)
    n_regions = len(region_labels) - 1
    area = np.bincount(regions.ravel(), minlength=n_regions + 1)
    boxes = ndimage.find_objects(regions)
    n_planes = np.array([1] + [regions[box].shape[0] if regions.ndim > 2 else 1 for box in boxes])
    is_deep = np.array([False] + [min(regions[box].shape) >= _SOLID for box in boxes])
    outline = np.zeros(n_regions + 1)
    runs, ramps = 0, np.zeros((3, n_labels))
    # People draw, and programs resize, in the plane of the last two axes.
    for axis in -1, -2:
        lines, ids = (
            np.moveaxis(a, axis, -1).reshape(-1, a.shape[axis]) for a in (numbers, regions)
        )
        row, column = np.nonzero(lines[:, 1:] != lines[:, :-1])
        before, after = lines[row, column], lines[row, column + 1]
        for region, other in (ids[row, column], after), (ids[row, column + 1], before):
            outline += np.bincount(region, other >= 0, n_regions + 1)
        direction = np.where((before < 0) | (after < 0), 0, np.sign(after - before))
        is_between = (np.diff(row) == 0) & (direction[1:] * direction[:-1] > 0)
        runs += int(np.count_nonzero(direction))
        for counts, widest in zip(ramps, (np.inf, _RIM, 1), strict=True):
            is_counted = is_between & (np.diff(column) <= widest) & (lines.shape[1] > 4)
            counts += np.bincount(after[:-1][is_counted], minlength=n_labels)

    def by_label(values: Any) -> Array:
        return np.bincount(region_labels[1:], values[1:], n_labels)

    return _LabelShapes(
        by_label(np.ones_like(area)),
        by_label(area),
        by_label(area * (outline**2 >= _STROKE * area * n_planes)),
        int(by_label(area * (outline**2 >= _LINE * area * n_planes))[1:].sum()),
        *_count_borders(numbers),
        runs,
        ramps,
        image is not None and _has_ground_color(numbers, image),
        np.nan if image is None else _step(numbers, image),
        numbers.ndim == 3 and 2 * by_label(area * is_deep)[1:].sum() > by_label(area)[1:].sum(),
    )


def _count_borders(numbers: Array) -> tuple[int, int]:
    borders = on_ground = 0
    for axis in range(numbers.ndim):
        planes = np.moveaxis(numbers, axis, 0)
        for here, there in (planes[1:], planes[:-1]), (planes[:-1], planes[1:]):
            borders += int(np.count_nonzero((here > 0) & (there >= 0) & (here != there)))
            on_ground += int(np.count_nonzero((here > 0) & (there == 0)))
    return borders, on_ground


def _labelled_window(numbers: Array) -> tuple[slice, ...]:
    """Return a window of a large mask, around its middle labelled pixel."""
    shrink = min(1, _MAX_PIXELS / numbers.size) ** (1 / numbers.ndim)
    if shrink == 1:
        return ()
    marked = np.flatnonzero(numbers > 0)
    centre = np.unravel_index(marked[len(marked) // 2] if len(marked) else 0, numbers.shape)
    halves = (int(n * shrink / 2) + 1 for n in numbers.shape)
    return tuple(slice(max(0, c - h), c + h) for c, h in zip(centre, halves, strict=True))


def _has_ground_color(numbers: Array, image: Array) -> bool:
    """Tell whether some label has the first one's colour, as a dab on the background has."""
    ground = image[numbers == 0].astype(np.float32)
    present = [k for k in np.unique(numbers).tolist() if k > 0]
    if not len(ground) or not 2 <= len(present) < _MANY_OBJECTS:
        return False
    low, high = np.quantile(ground[:: len(ground) // 10_000 + 1], [0.2, 0.8], axis=0)
    colors = (np.median(image[numbers == k], axis=0) for k in present)
    return any(((low <= color) & (color <= high)).all() for color in colors)


def _step(numbers: Array, image: Array) -> float:
    """Return the least change in the image across a label's outline, as Cohen's d.

    Whole masks end where their objects do, but on both sides of a stroke lies more of the same.
    """
    steps, window = [], (*[1] * (numbers.ndim - 2), 5, 5)
    near, is_ground = ndimage.maximum_filter(numbers, window), numbers == 0
    inner = ndimage.maximum_filter(is_ground, window) & (numbers > 0)
    outer = is_ground & (near > 0)
    labels, pixels = (numbers[inner], near[outer]), (image[inner], image[outer])
    for k in np.intersect1d(*labels)[:_MANY_OBJECTS]:
        a, b = (
            values[side == k].astype(float) for side, values in zip(labels, pixels, strict=True)
        )
        spread = np.sqrt((a.var(axis=0) + b.var(axis=0)) / 2)
        steps.append((abs(a.mean(axis=0) - b.mean(axis=0)) / np.maximum(spread, 1e-30)).max())
    return float(min(steps, default=np.nan))
