"""The lists of class names that labelling tools export beside their masks."""

import re
from dataclasses import replace
from pathlib import Path

from sklearn_sspn._data import naming_errors
from sklearn_sspn.io._colors import pack
from sklearn_sspn.io._files import NAME_LISTS, names_masks
from sklearn_sspn.io._raw import IGNORE, RawMask
from sklearn_sspn.io._text import class_name, read_text

_RGB = r"(?P<red>\d+)[,\s]+(?P<green>\d+)[,\s]+(?P<blue>\d+)"
_LINES = {  # any other list has a bare name on each line
    "labelmap.txt": (rf"(?P<name>[^:]+?)\s*(?::\s*(?:{_RGB})?\s*(?::.*)?)?", "name:R,G,B::"),
    "label_colors.txt": (rf"{_RGB}\s+(?P<name>.+)", "R G B name"),
    "_classes.csv": (r'"?(?P<value>\d+)"?\s*[,;\t|]\s*"?(?P<name>.+?)"?[,;\s]*', "value, name"),
}
_NOT_A_CLASS = re.compile(r'[\s,;|"]*|sep=.|#.*|"?pixel value\b.*', re.IGNORECASE)


def with_listed_names(mask: RawMask) -> RawMask:
    """Add the names from a list beside the mask, or beside a folder of masks that holds it."""
    folders = mask.path.absolute().parents
    depth = next((i + 1 for i in range(min(3, len(folders))) if names_masks(folders[i])), 0)
    lists = (folder / name for folder in folders[: depth + 1] for name in NAME_LISTS)
    if (path := next(filter(Path.is_file, lists), None)) is None:
        return mask
    with naming_errors(path):
        names, color_names = _read_list(path)
    if color_names and (mask.form != "values" or set(mask.shown.values()) <= color_names.keys()):
        names = {code: color_names[c] for code, c in mask.shown.items() if c in color_names}
    return replace(mask, names=names, color_names=color_names)


def _read_list(path: Path) -> tuple[dict[int, str], dict[int, str]]:
    """Return the names by their numbers, and by their packed colours."""
    pattern, shape = _LINES.get(path.name, ("(?P<name>.+)", ""))
    names: dict[int, str] = {}
    color_names: dict[int, str] = {}
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if _NOT_A_CLASS.fullmatch(line) or line == IGNORE:
            continue
        if (match := re.fullmatch(pattern, line)) is None:
            raise ValueError(f"line {number} is {line[:40]!r}; write each class as '{shape}'")
        told, name = match.groupdict(), class_name(match["name"])
        keys = [(names, int(told.get("value") or len(names)))]
        if told.get("red"):
            keys.append((color_names, int(pack([int(told[c]) for c in ("red", "green", "blue")]))))
        if any(table.setdefault(key, name) != name for table, key in keys):
            raise ValueError(f"line {number} gives a second name to a value or colour; remove one")
    return names, color_names
