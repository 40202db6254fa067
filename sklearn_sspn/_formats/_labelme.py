"""LabelMe's JSON files: named shapes, each drawn over those before it."""

import base64
import io
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sklearn_sspn._formats._drawing import (
    MAX_COORDINATE,
    UNDRAWN,
    Drawing,
    LabelCanvas,
    class_name,
    pixel_counts,
    read_json,
)
from sklearn_sspn._utils import Array, StrPath, atomic_write

_LINE_WIDTH = 10  # these two are the sizes in LabelMe's own exports
_POINT_RADIUS = 5
# The least and the greatest number of points.
_POINTS = {
    "polygon": (1, np.inf),
    "oriented_rectangle": (4, 4),
    "rectangle": (2, 4),
    "circle": (2, 2),
    "line": (2, 2),
    "linestrip": (1, np.inf),
    "point": (1, 1),
    "mask": (2, 2),
}


def draw_labelme(path: Path, target: LabelCanvas) -> Drawing:
    """Draw the shapes. Each is an object, unless it shares its label and group with others."""
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        raise ValueError('it has no list of "shapes", so it is not a LabelMe file')
    height, width = _shape(document, path)
    canvas = Image.new("I", (width, height))
    objects: dict[tuple[str, Any], int] = {}
    for number, shape in enumerate(document["shapes"], 1):
        try:
            name, group = class_name(shape.get("label")), shape.get("group_id")
            key = (name, f"shape {number}" if group is None else group)
            _draw(canvas, shape, objects.setdefault(key, len(objects) + 1))
        except (AttributeError, TypeError, ValueError, OSError) as error:
            raise ValueError(f"shape {number} is malformed: {error}") from error
    names = {UNDRAWN: 0}
    codes = np.array([0] + [names.setdefault(name, len(names)) for name, _ in objects], np.int32)
    ids = np.array(canvas)
    drawn = codes[ids]
    return Drawing(drawn, dict(enumerate(names)), ids * (drawn > 0), form="labelme", suffix="")


def _image_path(image: StrPath, annotation: Path) -> str:
    """Return the way from a LabelMe file to its image, as the system will walk it."""
    # After a linked folder, ".." leads to the parent of the link's target.
    folder, name = os.path.split(image)
    target = os.path.join(os.path.realpath(folder), name)
    with suppress(ValueError):  # no relative path leads to another drive
        target = os.path.relpath(target, os.path.realpath(annotation.parent))
    return target.replace(os.path.sep, "/")


def write_labelme(
    path: Path, labels: Array, names: Mapping[int, str], image: StrPath | None
) -> None:
    """Write a bitmap for each class, which is exact where a polygon would not be."""
    shapes: list[dict[str, Any]] = []
    for label in np.unique(labels).tolist():
        if names[label] == UNDRAWN:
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
        "imagePath": path.stem + ".jpg" if image is None else _image_path(image, path),
        "imageData": None,
        "imageHeight": labels.shape[0],
        "imageWidth": labels.shape[1],
    }
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(document, indent=2), encoding="utf-8")


def _shape(document: dict[str, Any], path: Path) -> tuple[int, ...]:
    """Return the image's size, which a file may leave to the image itself."""
    if None in (document.get("imageHeight"), document.get("imageWidth")):
        if document.get("imageData"):
            data = io.BytesIO(base64.b64decode(document["imageData"]))
            with Image.open(data, "r", ["PNG", "JPEG", "TIFF"]) as image:
                return image.size[::-1]
        from sklearn_sspn._formats._reading import read_header  # which imports this module

        listed = PureWindowsPath(document.get("imagePath") or "")
        for beside in path.parent / listed.as_posix(), path.parent / listed.name:
            if beside.is_file():
                return read_header(beside).shape[-2:]
    return pixel_counts(document, "imageHeight", "imageWidth")


def _draw(canvas: Image.Image, shape: dict[str, Any], value: int) -> None:
    kind = shape.get("shape_type") or "polygon"
    if kind not in _POINTS:
        raise ValueError(f'"shape_type" is {kind!r}, not one of {", ".join(_POINTS)}')
    points = np.array(shape.get("points"), dtype=float)
    if points.ndim != 2 or points.shape[1] != 2 or not (np.abs(points) < MAX_COORDINATE).all():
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
        draw.line(points.ravel().tolist(), fill=value, width=_LINE_WIDTH, joint="curve")
    elif kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape.get("mask", ""))), "r", ["PNG"]) as bits:
            inside = np.array(bits.convert("L")) > 0
        corners = np.sort(points, axis=0).round().astype(int)
        if not (points % 1).any():  # LabelMe crops to the box only if that lies on whole pixels
            width, height = corners[1] - corners[0] + 1
            inside = inside[:height, :width]
        draw.bitmap(corners[0].tolist(), Image.fromarray(inside), fill=value)
    else:
        outline = points if len(points) > 1 else np.repeat(points, 2, axis=0)
        draw.polygon(outline.ravel().tolist(), fill=value, outline=value)
