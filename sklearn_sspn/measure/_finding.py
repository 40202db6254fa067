"""Find and measure the objects that any model predicts, in a whole image or window by window."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from skimage.measure import label

from sklearn_sspn._data import IGNORED, class_numbers
from sklearn_sspn._formats import masked
from sklearn_sspn._objects import number_objects, object_symbols
from sklearn_sspn._prediction import ObjectPredictor, Predictor
from sklearn_sspn._tiling import LinkedObjects, Linker, SlicedImage
from sklearn_sspn._utils import (
    Array,
    Shape,
    Window,
    listing,
    padded,
    require_memory,
    tiles,
)
from sklearn_sspn.grammar._internal import resolve_terminals
from sklearn_sspn.inference import Parse
from sklearn_sspn.measure._tables import Measurer, area_table

# An image's two tables, under the keys "objects" and "areas".
Tables = dict[str, dict[str, Array]]

_PIXELS_PER_READ = 2**22
_BYTES_PER_MEASURED_PIXEL = 100
_NO_BACKGROUND, _BLACK = "none", "#000000"


@dataclass(frozen=True)
class ObjectFinder:
    """Which classes of a model make objects.

    Attributes
    ----------
    names : dict
        The name of each class, by its number in files, in the order of ``classes_``.
    repeated : list of int
        The positions of the classes within the grammar's instances. Each instance is an object.
    connected : list of int
        The positions of the other classes, except the background. Each of their connected regions
        is an object.
    background : list of int
        The positions of the classes that make no objects.
    """

    names: Mapping[int, str]
    repeated: list[int]
    connected: list[int]
    background: list[int]

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        names: Mapping[int, str],
        background: Sequence[str],
        colors: Mapping[int, str],
        shares: Sequence[float],
    ) -> "ObjectFinder":
        """Sort a model's classes. Without the names or numbers of the `background`, guess it.

        The `colors` and `shares` that the classes had in the training masks help, if known.
        """
        titles, numbers = list(names.values()), list(map(str, names))
        if unknown := [key for key in background if key not in [*titles, *numbers, _NO_BACKGROUND]]:
            raise ValueError(
                f"--background has {unknown[0]!r}, which is no class of the model. Use a name or a "
                f"number among {listing(dict.fromkeys(titles + numbers))}, or {_NO_BACKGROUND}."
            )
        grammar, symbols = predictor.grammar, object_symbols(predictor.grammar)
        columns = resolve_terminals(grammar, predictor.classes.tolist(), predictor.class_names)
        repeated = {k for terminal, k in columns.items() if terminal in symbols}
        rest = [k for k in range(len(titles)) if k not in repeated]
        if background:
            keys = [key for key in background if key in titles + numbers]
            left_out = [(titles if key in titles else numbers).index(key) for key in keys]
        elif isinstance(predictor, ObjectPredictor):
            left_out = rest
        else:
            left_out = _guess_background(names, rest, colors, shares)
        connected = [k for k in rest if k not in left_out]
        return cls(names, sorted(repeated - {*left_out}), connected, sorted({*left_out}))

    @property
    def background_names(self) -> list[str]:
        """The names of the classes that make no objects."""
        return [name for k, name in enumerate(self.names.values()) if k in self.background]

    def find(self, parse: Parse) -> Array:
        """Return a parse's objects, numbered from 1, and masked where it has no data."""
        ids = parse.instances * np.isin(np.asarray(parse.labels), parse.classes[self.repeated])
        return masked(self._add_regions(ids, parse.labels, parse.classes), parse.valid)

    def find_in_windows(self, labels: Any, folder: Path) -> LinkedObjects:
        """Find the objects in a map of the classes' numbers, of which only windows are read.

        Instances are taken to be connected regions, so they must have no parts and must not touch.
        """
        linker, numbers = Linker(folder, labels.shape), np.array(list(self.names))
        for window in tiles(labels.shape, _PIXELS_PER_READ):
            outer = padded(window, 1, labels.shape)[0]
            part = labels[outer]
            instances = _regions(part, numbers[self.repeated], connectivity=1)
            linker.add(window, outer, self._add_regions(instances, part, numbers))
        return linker.objects()

    def measure(self, parse: Parse, ids: Array, image: Array | None, measurer: Measurer) -> Tables:
        """Measure the objects that `find` gave, and the classes. The channels come last."""
        names = dict(zip(parse.classes.tolist(), self.names.values(), strict=True))
        if self.repeated and not self.connected and np.array_equal(ids, parse.instances):
            objects = measurer.instances(parse, image, names)
        else:
            objects = self._object_table(measurer, ids, image, parse.labels, names)
        areas = area_table(parse.labels, list(names), names, measurer.scale, None)
        return {"objects": objects, "areas": areas}

    def measure_in_windows(
        self, objects: LinkedObjects, labels: Any, source: SlicedImage, measurer: Measurer
    ) -> Tables:
        """Give the same tables as `measure`, reading a group of nearby objects at a time."""
        parts = []
        for members, box in _groups(objects, measurer.margin):
            require_memory(
                _BYTES_PER_MEASURED_PIXEL * math.prod(span.stop - span.start for span in box),
                "Measuring one of its objects",
                "Add that object's class to --background.",
            )
            ids, classes, image = objects.read(box), labels[box], source.part(box).load()
            if measurer.ring is None:  # only rings depend on the other objects
                ids = ids * np.isin(ids, members)
            if source.channel_axis is not None:
                image = np.moveaxis(image, source.channel_axis, -1)
            ids, corner = masked(ids, classes >= 0), [span.start for span in box]
            table = self._object_table(measurer, ids, image, classes, self.names, corner)
            is_member = np.isin(table["label"], members)
            parts.append({key: column[is_member] for key, column in table.items()})
        order = np.argsort(np.concatenate([part["label"] for part in parts]))
        columns = {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}
        areas = area_table(labels, list(self.names), self.names, measurer.scale, IGNORED)
        return {"objects": columns, "areas": areas}

    def _add_regions(self, ids: Array, labels: Array, classes: Array) -> Array:
        """Add the regions of the `connected` classes, numbered after the instances in `ids`."""
        if not self.connected:
            return ids
        regions = _regions(labels, classes[self.connected])
        return np.where(regions > 0, regions + ids.max(), ids)

    def _object_table(
        self,
        measurer: Measurer,
        ids: Array,
        image: Array | None,
        labels: Array,
        names: Mapping[Any, str],
        corner: Sequence[int] | None = None,
    ) -> dict[str, Array]:
        """Measure a map of objects, with the same columns whichever classes occur in it."""
        parts = [name for k, name in enumerate(names.values()) if k not in self.background]
        parts *= len(self.repeated) > 1  # otherwise no object has parts
        numbers, found = number_objects(ids, IGNORED, False, "objects")
        return measurer.objects(numbers, found, image, labels, names, parts, corner)


def _guess_background(
    names: Mapping[int, str], rest: list[int], colors: Mapping[int, str], shares: Sequence[float]
) -> list[int]:
    """Return the position of the background, or none unless something speaks for one.

    The `rest` are the classes that the grammar does not repeat.
    """
    numbers, titles = list(names), [name.lower().strip("_") for name in names.values()]
    if named := [k for k, title in enumerate(titles) if title in ("background", "bg")]:
        return named
    if len(rest) < 2:  # the grammar's instances lie on it
        return rest
    k = min(rest, key=numbers.__getitem__)
    # Colours are numbered in no meaningful order, so among them only black is blank.
    is_blank = titles[k] in ("0", "0.0", "false") and colors.get(numbers[k], _BLACK) == _BLACK
    # If the masks' shares are unknown, the first of two classes is the usual background.
    is_ground = shares[k] > 0.5 if shares else len(names) == 2
    return [k] if is_blank or is_ground else []


def _regions(labels: Array, classes: Array, connectivity: int | None = None) -> Array:
    """Return the connected regions of each of some classes, numbered from 1."""
    regions: Array = label(class_numbers(labels, classes.tolist()) + 1, connectivity=connectivity)
    return regions


def _groups(objects: LinkedObjects, margin: Shape) -> Iterator[tuple[Array, Window]]:
    """Yield the ids of objects that lie near each other, and a box with a margin around them."""
    shape, starts, stops = objects.pieces.shape, objects.starts, objects.stops
    if not len(starts):  # an empty group still gives the table its columns
        yield np.empty(0, int), (slice(0, 1),) * len(shape)
    for window in tiles(shape, _PIXELS_PER_READ):
        first, last = np.array([(span.start, span.stop) for span in window]).T
        members = np.flatnonzero(((first <= starts) & (starts < last)).all(axis=1))
        if len(members):
            box = tuple(map(slice, starts[members].min(axis=0), stops[members].max(axis=0)))
            yield members + 1, padded(box, margin, shape)[0]
