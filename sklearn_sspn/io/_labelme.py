"""LabelMe's JSON files: named shapes, each drawn over those before it."""

import base64
import io
import json
import os
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sklearn_sspn._utils import Array, StrPath
from sklearn_sspn.io._text import read_text

BACKGROUND = "_background_"
IGNORE = "__ignore__"

_LINE_WIDTH = 10  # these two are the sizes in LabelMe's own exports
_POINT_RADIUS = 5
_MAX_PIXELS = 2**28
_MAX_COORDINATE = 2**20
# The least and the greatest number of points.
_POINTS = {
    "polygon": (3, np.inf),
    "oriented_rectangle": (4, 4),
    "rectangle": (2, 4),
    "circle": (2, 2),
    "line": (2, 2),
    "linestrip": (2, np.inf),
    "point": (1, 1),
    "mask": (2, 2),
}


def read_labelme(path: Path) -> tuple[Array, tuple[str, ...]]:
    """Draw the shapes; return each pixel's position in the names, and the names."""
    try:
        document = json.loads(read_text(path), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from error
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        raise ValueError('it has no list of "shapes", so it is not a LabelMe file')
    size = _side(document, "imageWidth"), _side(document, "imageHeight")
    if size[0] * size[1] > _MAX_PIXELS:
        raise MemoryError
    canvas = Image.new("I", size)
    names = {BACKGROUND: 0}
    for number, shape in enumerate(document["shapes"], 1):
        try:
            _draw(canvas, shape, names.setdefault(_name(shape), len(names)))
        except (TypeError, ValueError, OSError) as error:
            raise ValueError(f"shape {number} is malformed: {error}") from error
    return np.array(canvas), tuple(names)


def image_path(image: StrPath, annotation: Path) -> str:
    """Return the way from a LabelMe file to its image, as the system will walk it."""
    # After a linked folder, ".." leads to the parent of the link's target.
    folder, name = os.path.split(image)
    target = os.path.join(os.path.realpath(folder), name)
    with suppress(ValueError):  # no relative path leads to another drive
        target = os.path.relpath(target, os.path.realpath(annotation.parent))
    return target.replace(os.path.sep, "/")


def labelme_text(labels: Array, names: Mapping[int, str], image_path: str) -> str:
    """Describe labels by one bitmap shape a class, which unlike a polygon is exact."""
    shapes: list[dict[str, Any]] = []
    for label in np.unique(labels).tolist():
        if names[label] == BACKGROUND:
            continue
        rows, columns = np.nonzero(labels == label)
        top, bottom, left, right = (int(f(a)) for a in (rows, columns) for f in (np.min, np.max))
        bitmap = io.BytesIO()
        inside = labels[top : bottom + 1, left : right + 1] == label
        Image.fromarray(inside.astype(np.uint8)).save(bitmap, "PNG")
        shapes.append(
            {
                "label": names[label],
                "points": [[left, top], [right, bottom]],
                "group_id": None,
                "shape_type": "mask",
                "flags": {},
                "mask": base64.b64encode(bitmap.getvalue()).decode(),
            }
        )
    document = {
        "version": "5.4.0",
        "flags": {},
        "shapes": shapes,
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": labels.shape[0],
        "imageWidth": labels.shape[1],
    }
    return json.dumps(document, indent=2)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs:
        if value is not members[key] and value != members[key]:
            raise ValueError(f'"{key}" is given twice, with different values')
    return members


def _side(document: dict[str, Any], key: str) -> int:
    value = document.get(key)
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 1 or value % 1:
        raise ValueError(f'"{key}" is {value!r}, not a number of pixels')
    return int(value)


def _name(shape: Any) -> str:
    label = shape.get("label") if isinstance(shape, dict) else None
    if type(label) not in (str, int) or not str(label).strip():
        raise ValueError('it has no "label"')
    # Names that look alike must be one class.
    name = unicodedata.normalize("NFC", " ".join(str(label).split()))
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise ValueError(f"the label {name!r} holds control characters")
    return name


def _draw(canvas: Image.Image, shape: dict[str, Any], value: int) -> None:
    kind = shape.get("shape_type") or "polygon"
    if kind not in _POINTS:
        raise ValueError(f'"shape_type" is {kind!r}, not one of {", ".join(_POINTS)}')
    points = np.array(shape.get("points"), dtype=float)
    if points.ndim != 2 or points.shape[1] != 2 or not (np.abs(points) < _MAX_COORDINATE).all():
        raise ValueError('"points" is not a list of pixel positions [x, y]')
    if not _POINTS[kind][0] <= len(points) <= _POINTS[kind][1]:
        raise ValueError(f"a {kind} cannot have {len(points)} points")
    draw = ImageDraw.Draw(canvas)
    if kind == "rectangle":
        draw.rectangle([*points.min(axis=0), *points.max(axis=0)], fill=value)
    elif kind in ("circle", "point"):
        radius = np.hypot(*(points[1] - points[0])) if kind == "circle" else _POINT_RADIUS
        draw.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=value)
    elif kind in ("line", "linestrip"):
        draw.line(points.ravel().tolist(), fill=value, width=_LINE_WIDTH)
    elif kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape.get("mask", ""))), "r", ["PNG"]) as bits:
            inside = Image.fromarray(np.array(bits.convert("L")) > 0)
        draw.bitmap(points.min(axis=0).astype(int).tolist(), inside, fill=value)
    else:
        draw.polygon(points.ravel().tolist(), fill=value, outline=value)
