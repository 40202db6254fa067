"""CVAT's own XML for images: polygons, boxes, ellipses and brush masks, for many images."""

from functools import lru_cache
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, parse

import numpy as np

from sklearn_sspn._formats._drawing import Drawing, LabelCanvas, pixel_counts
from sklearn_sspn._formats._outlines import Outline, Part, burn, ellipse, polygon, traced
from sklearn_sspn._utils import Array, listing


def cvat_images(path: Path) -> list[PureWindowsPath]:
    """List the images that a file labels."""
    return [PureWindowsPath(image.attrib["name"]) for image in _load(path).findall("image")]


def draw_cvat(path: Path, canvas: LabelCanvas) -> Drawing:
    """Draw one image's shapes. Each is an object, unless it shares its label and group."""
    root = _load(path)
    images = root.findall("image")
    if canvas.entry is None and len(images) != 1:
        raise ValueError(f"it labels {len(images)} images; use load_folder")
    image, key = images[canvas.entry or 0], canvas.attribute
    keys = {"label", *(name.text for name in root.iterfind("meta//attribute/name"))}
    if key and key not in keys and all(a.get("name") != key for a in root.iter("attribute")):
        raise ValueError(f"it has no attribute {key!r}; its shapes have {listing(keys)}")
    outlines = []
    for number, shape in enumerate(image, 1):
        try:
            values = {a.get("name"): a.text for a in shape.iterfind("attribute")}
            label = (values | {"label": shape.attrib["label"]}).get(key or "label")
            level, group = int(shape.get("z_order", 0)), int(shape.get("group_id", 0)) or None
            if shape.tag != "tag":
                outlines.append(Outline(_parts(shape), label, level=level, group=group))
        except (KeyError, ValueError) as error:
            raise ValueError(
                f"shape {number} of {image.get('name')} is malformed ({error})"
            ) from error
    classes = [] if key else [name.text or "" for name in root.iterfind("meta//label/name")]
    size = pixel_counts(image.attrib, "height", "width")
    return burn(outlines, canvas, size=size, classes=classes)


def _load(path: Path) -> Element:
    status = path.stat()
    return _parse(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4)
def _parse(path: Path, *stamp: int) -> Element:
    """Read a file once for all its images. The `stamp` makes the cache notice an edit."""
    root = parse(path).getroot()
    if root.find("track") is not None:
        raise ValueError('it holds the tracks of a video; export it as "CVAT for images"')
    return root


def _parts(shape: Element) -> list[Part]:
    def numbers(*keys: str) -> Array:
        return np.array([shape.attrib[key] for key in keys], float)

    if shape.tag == "polygon":
        points = np.array([point.split(",") for point in shape.attrib["points"].split(";")], float)
        return polygon([points.reshape(len(points), 2)])
    if shape.tag == "mask":
        height, width = pixel_counts(shape.attrib, "height", "width")
        runs = np.array(shape.attrib["rle"].split(","), np.int64)
        if runs.sum() != height * width:
            raise ValueError("its run lengths do not fill its box")
        inside = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
        return traced(inside, *numbers("left", "top"))
    if shape.tag == "box":
        low, high = numbers("xtl", "ytl"), numbers("xbr", "ybr")
        centre = (low + high) / 2
        ring = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * (high - low) / 2
    elif shape.tag == "ellipse":
        centre, ring = numbers("cx", "cy"), ellipse(0, numbers("rx", "ry"))
    else:
        return []
    angle = np.radians(float(shape.get("rotation", 0)))  # clockwise, as the image is shown
    turn = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
    return polygon([centre + ring @ turn])
