"""The outlines of whole data sets, as CVAT and YOLO export them.

CVAT's XML has polygons, boxes, ellipses and brush masks, for many images. YOLO has a text file for
each image. Each line holds an object's class, and its corners as shares of the image's sides.
"""

import re
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, parse

import numpy as np

from sklearn_sspn._formats._drawing import (
    Drawing,
    LabelCanvas,
    cached_by_file,
    class_name,
    pixel_counts,
    read_text,
)
from sklearn_sspn._formats._header import naming_errors
from sklearn_sspn._formats._outlines import Outline, Part, burn, ellipse, polygon, traced
from sklearn_sspn._utils import Array, listing


def cvat_images(path: Path) -> list[PureWindowsPath]:
    """List the images that a CVAT file labels."""
    return [PureWindowsPath(image.attrib["name"]) for image in _load_cvat(path).findall("image")]


def draw_cvat(path: Path, canvas: LabelCanvas) -> Drawing:
    """Draw one image's shapes. Each is an object, unless it shares its label and group."""
    root = _load_cvat(path)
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
                outlines.append(Outline(_cvat_parts(shape), label, level=level, group=group))
        except (KeyError, ValueError) as error:
            raise ValueError(
                f"shape {number} of {image.get('name')} is malformed ({error})"
            ) from error
    classes = [] if key else [name.text or "" for name in root.iterfind("meta//label/name")]
    size = pixel_counts(image.attrib, "height", "width")
    return burn(outlines, canvas, size=size, classes=classes)


@cached_by_file
def _load_cvat(path: Path) -> Element:
    root = parse(path).getroot()
    if root.find("track") is not None:
        raise ValueError('it holds the tracks of a video; export it as "CVAT for images"')
    return root


def _cvat_parts(shape: Element) -> list[Part]:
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


_BOXES = "object(s) are only boxes, and are filled as rectangles. For outlines, export polygons."
_SHARE = re.compile(r"(?m)^[^#\n]*[ \t](?:0?\.\d*[1-9]|\d\.\d+e-\d)")


def is_yolo(path: Path) -> bool:
    """Tell a YOLO file from a matrix of labels, in which there are no fractions."""
    with path.open("rb") as file:
        start = file.read(1024).decode("ascii", "ignore").replace("\0", "")
    return _SHARE.search(start) is not None


def draw_yolo(path: Path, canvas: LabelCanvas) -> Drawing:
    """Draw the polygons, with the names in the data set's YAML file if there is one."""
    names, (height, width) = _yolo_names(path), canvas.grid()[0][-2:]
    outlines, n_boxes = [], 0
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            label, *shares = map(float, line.split())
            points = np.reshape(shares, (-1, 2))
            if label < 0 or label % 1 or len(points) < 2 or not (abs(points - 0.5) < 1).all():
                raise ValueError
        except ValueError as error:
            raise ValueError(
                f"line {number} is {line[:40]!r}; a YOLO polygon is a class's number, then x y x y "
                "... between 0 and 1"
            ) from error
        if names and label not in names:
            raise ValueError(f"line {number} has the class {label:.0f}; add it to the YAML's names")
        if len(points) == 2:
            points = points[0] + points[1] / 2 * [(1, 1), (-1, 1), (-1, -1), (1, -1)]
            n_boxes += 1
        name = names.get(int(label), f"class{label:.0f}")
        outlines.append(Outline(polygon([points * (width, height)]), name))
    return burn(outlines, canvas, classes=list(names.values()), notes={_BOXES: n_boxes})


def _yolo_names(labels: Path) -> dict[int, str]:
    """Return the names in the nearest YAML file that has some, or in a classes.txt."""
    for folder in labels.absolute().parents[:3]:
        found = folder.glob("[!.]*.[yY]*[mM][lL]")
        for path in sorted(found, key=lambda path: (path.stem != "data", path)):
            with naming_errors(path):
                if re.search(r"\bnames\s*:", text := read_text(path)):
                    import yaml

                    # This loader leaves a class such as "no" or "007" as text.
                    names = yaml.load(text, yaml.BaseLoader).get("names")
                    if names is None:  # the word was in a comment, or deeper down
                        continue
                    if isinstance(names, str):
                        raise ValueError("its names are not a list")
                    pairs = names.items() if isinstance(names, dict) else enumerate(names)
                    return dict(sorted((int(k), class_name(name)) for k, name in pairs))
        if (path := folder / "classes.txt").is_file():
            with naming_errors(path):
                return dict(enumerate(map(class_name, read_text(path).strip().splitlines())))
    return {}
