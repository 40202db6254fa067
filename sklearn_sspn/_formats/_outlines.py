"""Burning outlines into an image's grid. A pixel belongs to the polygon that holds its centre."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._formats._drawing import (
    BACKGROUND,
    IGNORE,
    MAX_PIXELS,
    NOT_LABELLED,
    OBJECT,
    VOID,
    Drawing,
    LabelCanvas,
    class_name,
)
from sklearn_sspn._utils import Array, Option, Shape

ATTRIBUTE_OPTION = Option("`class_attribute`", "--class-attribute")
NO_AREA = "shape(s) enclose no area, as points and lines do not, and are left out."
_NO_CLASS = "shape(s) have no class, and are read as unlabelled."
_NO_PIXEL = "shape(s) lie outside their image or under others, or hold no pixel's centre."
_BLANK_PLANES = "slice(s) or frame(s) have no shape, and are read as unlabelled."
_DEPTHS = {"Point": 0, "LineString": 1, "Polygon": 2}

Part = tuple[str, list[Array]]  # a Point, LineString or Polygon, and its arrays of x and y


@dataclass(frozen=True)
class Outline:
    """One drawn shape.

    Attributes
    ----------
    parts : list
        The rings of a polygon are filled by the even-odd rule, in any order.
    label : str, number or None
        Its class. With None, it is unlabelled.
    plane : dict
        Its position along Z and T. Along an axis that is not given, it is on every plane.
    level : int
        A higher level covers a lower one. On one level, the smaller shape covers the larger.
    group : hashable or None
        Shapes of one class and group are one object.
    """

    parts: list[Part]
    label: Any = OBJECT
    plane: Mapping[str, int] = field(default_factory=dict)
    level: int = 0
    group: Any = None
    is_object: bool = True

    @cached_property
    def bounds(self) -> Array:
        """The least x and y, then the greatest."""
        points = np.concatenate([ring for _, rings in self.parts for ring in rings])
        return np.concatenate([points.min(axis=0), points.max(axis=0)])

    @cached_property
    def area(self) -> float:
        """The area with the holes filled."""
        return sum(max(map(_area, rings)) for kind, rings in self.parts if kind == "Polygon")


def _area(ring: Array) -> float:
    x, y = (ring - ring[0]).T
    return float(abs(x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2)


def _points(values: Any) -> Array:
    points = np.array(values, float)
    if points.ndim != 2 or points.shape[1] < 2 or not (abs(points[:, :2]) < 2**30).all():
        raise ValueError("a shape's points are not pairs of coordinates")
    return points[:, :2]


def polygon(rings: Iterable[ArrayLike]) -> list[Part]:
    """Return the parts of one polygon: none, if no ring has three corners."""
    points = [_points(ring) for ring in rings if np.size(ring)]
    closed = [p if (p[0] == p[-1]).all() else np.vstack([p, p[0]]) for p in points]
    kept = [ring for ring in closed if len(ring) > 3]
    return [("Polygon", kept)] if kept else []


def ellipse(centre: ArrayLike, radii: ArrayLike) -> Array:
    """Return a ring that stays within a thousandth of a pixel of an ellipse."""
    n_quarter = math.ceil(18 * math.sqrt(min(float(np.abs(radii).max()), 2**20))) + 1
    angles = (np.arange(4 * n_quarter) + 0.5) * np.pi / (2 * n_quarter)
    return np.asarray(np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre)


def geometry_parts(geometry: Mapping[str, Any] | None) -> list[Part]:
    """Take a GeoJSON geometry apart."""
    if geometry is None:
        return []
    if geometry["type"] == "GeometryCollection":
        return [part for member in geometry["geometries"] for part in geometry_parts(member)]
    kind, coordinates = geometry["type"].removeprefix("Multi"), geometry["coordinates"]
    if kind not in _DEPTHS:
        raise ValueError(f"{kind!r} is not a type of geometry")
    members = [m for m in ([coordinates] if kind == geometry["type"] else coordinates) if len(m)]
    if kind == "Polygon":
        return [part for rings in members for part in polygon(rings)]
    return [(kind, [_points([m] if kind == "Point" else m)]) for m in members]


def traced(inside: Array, left: float, top: float) -> list[Part]:
    """Return the polygons that give back a bitmap's pixels."""
    from rasterio import Affine, features

    shift = Affine.translation(left, top)
    found = features.shapes(inside.astype(np.uint8), inside, transform=shift)
    return [part for geometry, _ in found for part in geometry_parts(geometry)]


def burn(
    outlines: Sequence[Outline],
    canvas: LabelCanvas,
    *,
    size: Shape | None = None,
    transform: Any = None,
    classes: Sequence[str] = (),
    notes: Mapping[str, int] | None = None,
) -> Drawing:
    """Burn outlines into the image's grid, or into one of the `size` that their file gives.

    With a `transform`, they are on a map: there points and lines count too, and what no shape
    covers is unlabelled. `classes` are the file's own, in the order in which to number them.
    """
    on_map, (shape, axes) = transform is not None, (size, "YX") if size else canvas.grid()
    if math.prod(shape[-2:]) > (4 if on_map else 1) * MAX_PIXELS:
        raise MemoryError
    kept = [o for o in outlines if any(on_map or kind == "Polygon" for kind, _ in o.parts)]
    labels = [IGNORE if o.label is None else _name(o.label) for o in kept]
    by_name = _number(labels, classes, on_map)
    # If the background is drawn too, then what is left is unlabelled.
    ground = VOID if on_map or BACKGROUND in labels else 0
    codes = np.array([ground] + [by_name[label] for label in labels], np.int32)
    objects, groups = np.zeros_like(codes), dict[object, int]()
    for i, (outline, label) in enumerate(zip(kept, labels, strict=True), 1):
        if outline.is_object and label not in (BACKGROUND, IGNORE):
            key = i if outline.group is None else (label, outline.group)
            objects[i] = groups.setdefault(key, len(groups) + 1)

    # Each pixel of `ids` gets its shape's number from 1, or 0 for none. A plane without any shape
    # gets the number after the last, which stands for unlabelled.
    outer = shape[:-2]
    places = [_place(outline, outer, axes) for outline in kept]
    planes = [p for p in np.ndindex(outer) if canvas.frame is None or p[0] == canvas.frame]
    ids, overlap, n_blank = np.zeros((len(planes), *shape[-2:]), np.int32), 0, 0
    order = sorted(range(len(kept)), key=lambda i: (kept[i].level, -kept[i].area))
    for plane, out in zip(planes, ids, strict=True):
        here = [
            i for i in order if all(k in (None, p) for k, p in zip(places[i], plane, strict=True))
        ]
        if here:
            numbered = [(kept[i], i + 1) for i in here]
            overlap += _rasterize(numbered, objects > 0, out, transform)
        else:
            out[:], n_blank = len(codes), n_blank + 1
    shown = np.bincount(ids.ravel(), minlength=len(codes) + 1)[1:-1] > 0
    codes, objects = np.append(codes, np.int32(VOID)), np.append(objects, np.int32(0))
    if not shown.any():
        codes[0] = VOID
    used = {label for label, is_shown in zip(labels, shown, strict=True) if is_shown} - {IGNORE}
    names = {by_name[name]: name for name in used | ({BACKGROUND} if ground == 0 else set())}
    counts = {
        NO_AREA: len(outlines) - len(kept),
        _NO_CLASS: sum(o.label is None for o in kept),
        _NO_PIXEL: 0 if on_map else int(np.count_nonzero(~shown)),
        _BLANK_PLANES: n_blank if shown.any() else 0,
        NOT_LABELLED: int(not shown.any()),
    }
    ids = ids.reshape(shape if canvas.frame is None else shape[1:])
    is_placed = canvas.header is not None and bool(canvas.header.metadata.geotags)
    suffix = ".tif" if on_map or is_placed or outer else ".png"
    counts |= notes or {}
    return Drawing(codes[ids], names, objects[ids], overlap, counts, suffix=suffix)


def _name(label: Any) -> str:
    if isinstance(label, bool | float):
        label = int(label) if float(label).is_integer() else str(label)
    name = class_name(label)
    return BACKGROUND if name.lower() == BACKGROUND else name


def _number(labels: Sequence[str], classes: Sequence[str], on_map: bool) -> dict[str, int]:
    """Give each name a label.

    Names that are all whole numbers are their own labels, unless that clashes with the background.
    """
    fixed = {BACKGROUND: 0, IGNORE: VOID}
    names = [n for n in dict.fromkeys([*map(_name, classes), *sorted(labels)]) if n not in fixed]
    least = 0 if on_map and BACKGROUND not in labels else 1
    if all(n.isdecimal() and n == str(int(n)) and least <= int(n) < 2**24 for n in names):
        return fixed | {name: int(name) for name in names}
    return fixed | {name: code for code, name in enumerate(names, 1)}


def _place(outline: Outline, outer: Shape, axes: str) -> list[int | None]:
    """Return a shape's position along each axis before the rows, or None for all of it."""
    place = [outline.plane.get(axis) for axis in axes[: len(outer)]]
    if len(outer) == 1 and outline.plane:  # programs disagree on whether a stack is depth or time
        place = [max(outline.plane.values())]
    for k, n in zip(place, outer, strict=True):
        if k is not None and not 0 <= k < n:
            raise ValueError(
                f"a shape lies on plane {k + 1}, but its image has {n}; pair it with the stack "
                "that it was drawn on"
            )
    return place


def _rasterize(
    numbered: Sequence[tuple[Outline, int]], is_object: Array, out: Array, transform: Any
) -> int:
    """Write each shape's number in turn. Return how many pixels lie in several objects."""
    from rasterio import Affine, features
    from rasterio.enums import MergeAlg

    def geometries(outline: Outline) -> Iterator[dict[str, Any]]:
        for kind, rings in outline.parts:
            if transform is not None or kind == "Polygon":
                nested = [ring.tolist() for ring in rings]
                yield {
                    "type": kind,
                    "coordinates": (nested[0][0], nested[0], nested)[_DEPTHS[kind]],
                }

    shapes = [(geometry, n) for outline, n in numbered for geometry in geometries(outline)]
    affine = Affine.identity() if transform is None else transform
    features.rasterize(shapes, out=out, transform=affine)
    if len(rivals := [geometry for geometry, n in shapes if is_object[n]]) < 2:
        return 0
    claims = np.zeros(out.shape, np.uint8)
    features.rasterize(rivals, out=claims, transform=affine, merge_alg=MergeAlg.add)
    return int(np.count_nonzero(claims > 1))
