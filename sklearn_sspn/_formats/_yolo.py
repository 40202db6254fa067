"""YOLO's polygons: on each line, an object's class and its corners as shares of the sides."""

import re
from pathlib import Path

import numpy as np

from sklearn_sspn._formats._drawing import Drawing, LabelCanvas, class_name, read_text
from sklearn_sspn._formats._outlines import Outline, burn, polygon

_BOXES = "object(s) are only boxes, and are filled as rectangles. For outlines, export polygons."
_SHARE = re.compile(r"(?m)^[^#\n]*[ \t](?:0?\.\d*[1-9]|\d\.\d+e-\d)")


def is_yolo(path: Path) -> bool:
    """Tell such a file from a matrix of labels, in which there are no fractions."""
    with path.open("rb") as file:
        start = file.read(1024).decode("ascii", "ignore").replace("\0", "")
    return _SHARE.search(start) is not None


def draw_yolo(path: Path, canvas: LabelCanvas) -> Drawing:
    """Draw the polygons, with the names in the data set's YAML file if there is one."""
    names, (height, width) = _class_names(path), canvas.known()[1].shape[-2:]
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


def _class_names(labels: Path) -> dict[int, str]:
    """Return the names in the nearest YAML file that has some, or in a classes.txt."""
    from sklearn_sspn._formats._reading import naming_errors  # which imports the table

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
