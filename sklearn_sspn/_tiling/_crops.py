"""At the door of a fit, replace each huge image by crops around its labelled parts."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._data import (
    ImageSpec,
    count_labels,
    describe,
    file_stamps,
    load_labels,
    locate,
    path_of,
)
from sklearn_sspn._formats import LazyImage, read_header
from sklearn_sspn._pixel_model import levels_of, sample_at, sample_places
from sklearn_sspn._tiling._passes import ExposureSample
from sklearn_sspn._tiling._windows import ImagePart, SlicedImage
from sklearn_sspn._utils import Array, Message, Option, Shape, Window, tiles
from sklearn_sspn.features._internal import Frame

# An image with more pixels than this is cropped, and the crops of all have this many at most.
_HUGE = _BUDGET = 2**26
# Searching a larger mask would take hours. It is passed on whole, and refused for its size.
_MOST_SEARCHED = 10**11
# By the number of axes: the pixels of the cells that labels are gathered in, and the margins
# around them, of which the widest is taken that the budget allows.
_CELL = {2: 2**18, 3: 2**19}
_MARGINS = {2: (256, 128, 64), 3: (64, 32)}
# The pixels that are read at once, when all must be.
_READ = 2**22
# Crops start at multiples of this, as the filters' blocks do.
_ALIGNMENT = 8


class LabelledBox(NamedTuple):
    """The box around the labelled pixels of one cell, and the labels in it."""

    box: Window
    labels: frozenset[Any]


@dataclass(frozen=True)
class CropList(Sequence[Any]):
    """A collection whose items are collections of one. `stamps` let caches notice changed files."""

    items: list[Any]
    paths: list[Any]
    stamps: Any = None

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return replace(self, items=self.items[key], paths=self.paths[key])
        return self.items[key][0]


@dataclass(frozen=True)
class Crops:
    """A training set in which crops stand for the huge images.

    Attributes
    ----------
    origins : ndarray of int
        The number of the image that each comes from. An image's first crop keeps its number.
    sources : dict
        The huge images, by their numbers.
    labels : CropList or None
        The class masks that go with masks of ids.
    """

    images: CropList
    masks: CropList
    origins: Array
    sources: dict[int, SlicedImage]
    labels: CropList | None = None

    @classmethod
    def cut(
        cls,
        X: Any,
        y: Any,
        channel_axis: int | None,
        ignore_label: Any,
        labels: Any = None,
        has_ids: bool = False,
    ) -> "Crops | None":
        """Return the crops, or None if no image is huge."""
        sets = {"Mask": y} if labels is None else {"Mask": y, "Class mask": labels}
        if any(len(masks) != len(X) for masks in sets.values()):
            return None
        found = {i: [_open(X, m, i, channel_axis) for m in sets.values()] for i in range(len(X))}
        huge = {i: list(filter(None, pairs)) for i, pairs in found.items() if all(pairs)}
        if not huge:
            return None
        given = [X, *sets.values()]
        rows = [[items[i : i + 1] for items in given] for i in range(len(X))]
        origins, sources = list(range(len(X))), {}
        for i, pairs in huge.items():
            sources[i], readers = pairs[0][0], [read for _, read in pairs]
            shape, names = sources[i].shape, [describe(m, i, kind) for kind, m in sets.items()]
            boxes = _boxes(readers, shape, ignore_label, names, has_ids)
            for number, frame in enumerate(_choose(boxes, shape, _BUDGET // len(huge))):
                row = [[sources[i].part(frame.outer).load().copy()]]
                row += [[_inner_labels(read(frame.outer), frame)] for read in readers]
                if number == 0:
                    rows[i] = row
                else:
                    rows, origins = [*rows, row], [*origins, i]
        images, masks, *classes = (
            CropList(
                [row[k] for row in rows], [path_of(items, i) for i in origins], file_stamps(items)
            )
            for k, items in enumerate(given)
        )
        return cls(images, masks, np.array(origins), sources, *classes)

    def levels(self, spec: ImageSpec, is_whole: bool) -> dict[int, Array | None]:
        """Return each crop's exposure: that of all its image's crops, or of the whole image."""
        levels: dict[int, Array | None] = {}
        for origin, source in self.sources.items():
            crops = np.flatnonzero(self.origins == origin).tolist()
            if is_whole:
                sample = _sample_whole(source, spec)
            else:
                sample = np.concatenate([self._sample(i, spec) for i in crops], axis=1)
            levels |= dict.fromkeys(crops, levels_of(sample))
        return levels

    def _sample(self, i: int, spec: ImageSpec) -> Array:
        image, valid = spec.read_valid(self.images, i)
        places = sample_places(n := math.prod(image.shape[:-1]), n)
        return sample_at(image, valid, places if valid is None else places[valid.ravel()[places]])


def _inner_labels(labels: Array, frame: Frame) -> Array:
    """Hide the margin's labels, which are another crop's."""
    mask: Array = np.ma.masked_array(np.asarray(labels), True, copy=True)
    mask[frame.inner] = labels[frame.inner]
    return mask


def _sample_whole(source: SlicedImage, spec: ImageSpec) -> Array:
    sample, n = ExposureSample(source.shape), len(source.shape)
    for window in tiles(source.shape, _READ):
        frame = Frame.around(window, source.shape, (1,) * n, (1,) * n)
        image, valid = source.part(frame.outer).read(spec, source.name)
        sample.add(*ExposureSample.take(image, valid, frame, sample.points(window)))
    return sample.values()


def _open(
    X: Any, y: Any, i: int, channel_axis: int | None
) -> tuple[SlicedImage, Callable[[Window], Array]] | None:
    """Return an image and a reader of its mask's windows, if it is huge. Else read nothing."""
    image, place = locate(X, i)
    if image is None or math.prod(_shape(image)[len(place) :]) <= _HUGE:
        return None
    # The masks of load_folder may be drawn in any form, and are decoded whole.
    mask, mask_place = (None, ()) if hasattr(y, "paths") else locate(y, i)
    if mask is None or (isinstance(mask, str) and not LazyImage(mask).is_windowed):
        mask, mask_place = load_labels(y, i), ()
    shape = _shape(mask)[len(mask_place) :]
    shape = shape[:-1] if len(shape) > 2 and shape[-1] == 1 else shape
    if len(shape) not in (2, 3) or not _HUGE < math.prod(shape) <= _MOST_SEARCHED:
        return None
    name = describe(X, i)
    source = SlicedImage.of(image, len(shape), channel_axis, name, place)
    if source.shape != shape:
        raise ValueError(
            Message(
                f"{name} has shape {tuple(source.array.shape)}, but its mask has shape {shape}. "
                "Transpose or resize the mask to match, or correct ",
                Option(f"channel_axis={channel_axis}", f"--channel-axis {channel_axis}"),
                ".",
            )
        )

    def read(window: Window) -> Array:
        key: Any = (*mask_place, *window)
        found = (
            load_labels(y, i, window)
            if isinstance(mask, str)
            else load_labels([ImagePart(mask[key]).load()], 0)
        )
        return found.reshape([span.stop - span.start for span in window])

    return source, read


def _shape(item: Any) -> Shape:
    return read_header(item).shape if isinstance(item, str) else tuple(item.shape)


def _boxes(
    readers: list[Callable[[Window], Array]],
    shape: Shape,
    ignore_label: Any,
    names: list[str],
    has_ids: bool,
) -> list[LabelledBox]:
    """Return the box around what any of an image's masks labels in each cell."""
    cells: dict[Shape, LabelledBox] = {}
    for k, (read, name) in enumerate(zip(readers, names, strict=True)):
        for corner, (box, labels) in _labelled(read, shape, ignore_label, name):
            # If every id counted as a class, every cell would be kept whatever the budget.
            kinds = frozenset((k, label != 0 if has_ids and k == 0 else label) for label in labels)
            old = cells.get(corner, LabelledBox(box, kinds))
            spans = zip(box, old.box, strict=True)
            box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in spans)
            cells[corner] = LabelledBox(box, kinds | old.labels)
    # An image without labels still has its channels checked.
    return list(cells.values()) or [LabelledBox((slice(0, 1),) * len(shape), frozenset())]


def _labelled(
    read_mask: Callable[[Window], Array], shape: Shape, ignore_label: Any, name: str
) -> Iterator[tuple[Shape, LabelledBox]]:
    """Yield the corner and the box of each cell that has labels."""
    for window in tiles(shape, _READ):
        mask = read_mask(window)
        for cell in tiles(mask.shape, _CELL[len(shape)]):
            part = mask[cell]
            values = np.asarray(part)
            # Most cells of a sparse mask hold one value, and need no sorting.
            is_plain = not np.ma.is_masked(part) and (values == values.flat[0]).all()
            if labels := count_labels(values.flat[:1] if is_plain else part, ignore_label, name):
                is_labelled = np.isin(values, list(labels)) & ~np.ma.getmaskarray(part)
                box = []
                for axis, (span, inner) in enumerate(zip(window, cell, strict=True)):
                    others = tuple(a for a in range(len(shape)) if a != axis)
                    along = span.start + inner.start + np.flatnonzero(is_labelled.any(axis=others))
                    box.append(slice(int(along[0]), int(along[-1]) + 1))
                corner = tuple(a.start + b.start for a, b in zip(window, cell, strict=True))
                yield corner, LabelledBox(tuple(box), frozenset(labels))


def _choose(boxes: list[LabelledBox], shape: Shape, budget: int) -> list[Frame]:
    """Frame all patches or, if they are too many, those that the classes pick in turn."""
    n = len(shape)
    for margin in _MARGINS[n]:
        frames = [Frame.around(p.box, shape, (margin,) * n, (_ALIGNMENT,) * n) for p in boxes]
        sizes = np.array([math.prod(s.stop - s.start for s in frame.outer) for frame in frames])
        if sizes.sum() <= budget:
            return frames
    turns, counts = np.empty(len(boxes), int), dict[Any, int]()
    order = np.random.default_rng(0).permutation(len(boxes))
    for i in order.tolist():
        turns[i] = min((counts.get(label, 0) for label in boxes[i].labels), default=0)
        counts |= {label: counts.get(label, 0) + 1 for label in boxes[i].labels}
    order = order[np.argsort(turns[order], kind="stable")]
    is_kept = (np.cumsum(sizes[order]) <= budget) | (turns[order] == 0)
    return [frames[i] for i in np.sort(order[is_kept])]
