"""The lists of class names that labelling tools export beside their masks."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sklearn_sspn._formats import IGNORE, class_name, naming_errors, read_text
from sklearn_sspn.io._colors import pack
from sklearn_sspn.io._files import NAME_LISTS, names_masks
from sklearn_sspn.io._raw import RawMask
from sklearn_sspn.io._report import warn

_SPELLINGS = [*NAME_LISTS, *(name[:-3] + name[-3:].upper() for name in NAME_LISTS)]
_RGB = r"(?P<red>\d+)[,\s]+(?P<green>\d+)[,\s]+(?P<blue>\d+)"
_LINES = {  # any other list has a bare name on each line
    "labelmap.txt": (rf"(?P<name>[^:]+?)\s*(?::\s*(?:{_RGB})?\s*(?::.*)?)?", "name:R,G,B::"),
    "label_colors.txt": (rf"{_RGB}\s+(?P<name>.+)", "R G B name"),
}


def with_listed_names(mask: RawMask) -> RawMask:
    """Add the names from a list beside the mask, or beside a folder of masks that holds it."""
    folders = mask.path.absolute().parents
    depth = next((i + 1 for i in range(min(3, len(folders))) if names_masks(folders[i])), 0)
    lists = (folder / name for folder in folders[: depth + 1] for name in _SPELLINGS)
    if (path := next(filter(Path.is_file, lists), None)) is None:
        return mask
    try:
        with naming_errors(path):
            names, color_names = _read_list(path)
    except ValueError as error:
        if path.name.lower() == "label_names.txt":  # without it, the numbers mean nothing
            raise
        warn(error, " Its names are not used.")
        return mask
    if color_names and (mask.form != "values" or set(mask.shown.values()) <= color_names.keys()):
        names = {code: color_names[c] for code, c in mask.shown.items() if c in color_names}
    return replace(mask, names=names, color_names=color_names)


def _read_list(path: Path) -> tuple[dict[int, str], dict[int, str]]:
    """Return the names by their numbers, and by their packed colours."""
    names: dict[int, str] = {}
    color_names: dict[int, str] = {}
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1)]
    lines = [pair for pair in lines if not re.fullmatch(rf'[\s,;|"]*|sep=.|{IGNORE}', pair[1])]
    read = _table_rows if path.suffix.lower() == ".csv" else _line_rows
    for number, told in read(lines, path.name.lower()):
        name = class_name(told["name"])
        keys = [(names, int(told.get("value") or len(names)))]
        if told.get("red"):
            keys.append((color_names, int(pack([int(told[c]) for c in ("red", "green", "blue")]))))
        if any(table.setdefault(key, name) != name for table, key in keys):
            raise ValueError(f"line {number} gives a second name to a value or colour; remove one")
    return names, color_names


def _line_rows(lines: list[tuple[int, str]], kind: str) -> Iterator[tuple[int, dict[str, str]]]:
    pattern, shape = _LINES.get(kind, ("(?P<name>.+)", ""))
    for number, line in lines:
        if line.startswith("#"):
            continue
        if (match := re.fullmatch(pattern, line)) is None:
            raise ValueError(f"line {number} is {line[:40]!r}; write each class as '{shape}'")
        yield number, match.groupdict()


def _table_rows(lines: list[tuple[int, str]], kind: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Read Roboflow's table, by the titles of its columns."""
    top = next((i for i, (_, line) in enumerate(lines) if "pixel value" in line.lower()), None)
    if top is None:
        raise ValueError(f"it lacks the titles; start {kind} with the line 'Pixel Value, Class'")
    separator = max(",;\t|", key=lines[top][1].count)
    rows = csv.reader((line for _, line in lines[top:]), delimiter=separator, skipinitialspace=True)
    titles = [title.strip().lower() for title in next(rows)]
    for (number, line), row in zip(lines[top + 1 :], rows, strict=False):
        cells = dict(zip(titles, map(str.strip, row), strict=False))
        value = re.fullmatch(r"(\d+)(?:[.,]0)?", cells.get("pixel value", ""))
        if value is None or not cells.get("class"):
            raise ValueError(f"line {number} is {line[:40]!r}; give a whole number and a class")
        yield number, {"value": value[1], "name": cells["class"]}
