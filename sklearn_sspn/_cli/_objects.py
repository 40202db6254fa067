"""The objects in a parse of any model, as the commands find, measure and draw them."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np
from skimage import measure, segmentation

from sklearn_sspn._cli._model import Model
from sklearn_sspn._data import Header, masked
from sklearn_sspn._objects import object_symbols
from sklearn_sspn._utils import Array, listing
from sklearn_sspn.grammar._internal import resolve_terminals
from sklearn_sspn.inference import Parse
from sklearn_sspn.measure import class_areas, object_table

Table = dict[str, list[Any]]

_OUTLINE = (255, 230, 0)


@dataclass(frozen=True)
class Finder:
    """Which classes of a model make objects, by their positions.

    Attributes
    ----------
    repeated : list
        Those that lie within the grammar's instances, each of which is an object.
    loose : list
        The others but the background. Each of their connected regions is an object.
    """

    model: Model
    repeated: list[int]
    loose: list[int]

    @classmethod
    def of(cls, model: Model, options: Namespace) -> "Finder":
        """Take the background from the options, or else from the model."""
        predictor, names = model.predictor, list(model.names.values())
        numbers, inner = list(map(str, model.names)), object_symbols(predictor.grammar)
        labels = predictor.classes.tolist()
        columns = resolve_terminals(predictor.grammar, labels, predictor.class_names)
        repeated = {k for terminal, k in columns.items() if terminal in inner}
        if strays := [key for key in options.background if key not in names + numbers]:
            raise ValueError(
                f"--background has {strays[0]!r}, which is no class of the model. Use a name or a "
                f"number among {listing(dict.fromkeys(names + numbers))}."
            )
        background = {(names if k in names else numbers).index(k) for k in options.background}
        rest = [k for k in range(len(names)) if k not in repeated]
        if not background:
            likeliest = sorted(
                rest, key=lambda k: (names[k].lower() != "background", numbers[k] != "0")
            )
            background = set(rest if model.has_objects else likeliest[:1])
        return cls(model, sorted(repeated - background), [k for k in rest if k not in background])

    def ids(self, parse: Parse) -> Array:
        """Return a parse's objects, numbered from 1, and masked where it has no data."""
        classes, labels = parse.classes, np.asarray(parse.labels)
        ids = parse.instances * np.isin(labels, classes[self.repeated])
        if self.loose:
            regions = self._connected(self.model.numbers(parse.labels), self.loose)
            ids = np.where(regions > 0, regions + ids.max(), ids)
        return masked(ids, parse.valid)

    def regions(self, numbers: Array) -> Array:
        """Do as `ids` on a map of the classes' numbers, if objects have no parts and none touch."""
        ids, loose = (
            self._connected(numbers, self.repeated, 1),
            self._connected(numbers, self.loose),
        )
        return np.where(loose > 0, loose + ids.max(), ids)

    def _connected(self, numbers: Array, positions: list[int], reach: int | None = None) -> Array:
        is_wanted = np.isin(numbers, np.array(list(self.model.names))[positions])
        regions: Array = measure.label((numbers + np.int64(1)) * is_wanted, connectivity=reach)
        return regions

    def tables(
        self, parse: Parse, ids: Array, image: Array | None, size: tuple[Any, str]
    ) -> dict[str, Table]:
        """Measure the objects and the classes. The image has its channels last."""
        spacing, unit = size
        names = dict(zip(parse.classes.tolist(), self.model.names.values(), strict=True))
        options = {"class_names": names, "spacing": spacing}
        if self.repeated and np.array_equal(ids, parse.instances) and not self.loose:
            objects = object_table(parse, image, **options)
        else:
            objects = self.region_table(ids, image, parse.labels, names, spacing)
        areas = class_areas(parse, ignore_label=None, **options)
        return {"objects": as_lists(objects, unit), "areas": as_lists(areas, unit)}

    def region_table(
        self, ids: Array, image: Array | None, labels: Array, names: dict[Any, str], spacing: Any
    ) -> dict[str, Array]:
        """Measure a map of objects. Only instances have parts. The columns never vary."""
        objects = object_table(ids, image, labels=labels, class_names=names, spacing=spacing)
        keys = [f"area-{name}" for name in names.values()]
        found = {key: objects.pop(key) for key in objects.keys() & keys}
        for k in sorted(self.repeated + self.loose) if len(self.repeated) > 1 else []:
            objects[keys[k]] = found.get(keys[k], 0 * objects["area"])
        return objects

    def pixel_size(self, header: Header | None, options: Namespace, n_axes: int) -> Any:
        """Return the spacing and its unit: from the options, the file, or the model's parameter."""
        if options.spacing:
            return options.spacing, options.unit or "given"
        if header and (size := header.metadata.pixel_size(n_axes)):
            return size
        return (None, "pixel") if self.model.spacing is None else (self.model.spacing, "given")


def as_lists(table: dict[str, Array], unit: str) -> Table:
    """Return a table as JSON can hold it, with a column for the unit."""
    columns = {key: column.tolist() for key, column in table.items()}
    return columns | {"unit": [unit] * len(table["area"])}


def draw_outlines(picture: Array, ids: Array) -> None:
    """Draw the outline of each object, just within it."""
    picture[segmentation.find_boundaries(np.asarray(ids), mode="inner")] = _OUTLINE
