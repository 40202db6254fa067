"""Text files: matrices of numbers, JSON, and the names of classes."""

import csv
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, decode_text

MAX_COORDINATE = 2**20
_MAX_PIXELS = 2**28
SEPARATORS = {".txt": " ", ".csv": ",", ".tsv": "\t"}
# Blank, Excel's hint, or a comment, which a spreadsheet's #N/A or #DIV/0! is not.
_NOT_A_ROW = re.compile(r'[\s,;|"]*|sep=.|\s*#(?![A-Z#]{1,5}[/!?#]).*')


def read_text(path: Path) -> str:
    """Decode a text file as editors and spreadsheets save it."""
    data = path.read_bytes()
    try:
        text = decode_text(data)
    except UnicodeDecodeError:  # LabelMe and Excel on Windows
        text = data.decode("cp1252")
    return text.rstrip("\x1a")  # the end-of-file mark of old Windows tools


def read_json(path: Path) -> Any:
    """Read JSON, refusing a key that has two values."""
    try:
        return json.loads(read_text(path), object_pairs_hook=_without_repeats, parse_float=_number)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from error


def _number(text: str) -> float:
    # Some programs write the id 1 as 1.0.
    return int(value) if (value := float(text)).is_integer() else value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    for key, value in pairs:
        if value is not members[key] and value != members[key]:
            raise ValueError(f'"{key}" is given twice, with different values')
    return members


def pixel_counts(told: dict[str, Any], height: str, width: str) -> tuple[int, int]:
    """Return the size of an image that a JSON object gives under two keys."""
    sides = []
    for key in height, width:
        value = told.get(key)
        if isinstance(value, str) and value.strip().isdecimal():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or value < 1 or value % 1:
            raise ValueError(f'"{key}" is {value!r}, not a number of pixels')
        sides.append(int(value))
    if sides[0] * sides[1] > _MAX_PIXELS:
        raise MemoryError
    return sides[0], sides[1]


def class_name(label: Any) -> str:
    """Return a name in the one spelling of all that look like it."""
    if type(label) not in (str, int) or not str(label).strip():
        raise ValueError(f"the label {label!r} is not a name")
    name = unicodedata.normalize("NFC", " ".join(str(label).split()))
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise ValueError(f"the label {name!r} holds control characters")
    return name


def read_matrix(path: Path) -> Array:
    """Read numbers parted by semicolons, tabs, commas, bars or spaces."""
    lines = [
        (number, line.replace("\N{MINUS SIGN}", "-"))
        for number, line in enumerate(read_text(path).splitlines(), 1)
    ]
    lines = [(number, line) for number, line in lines if not _NOT_A_ROW.fullmatch(line)]
    if not lines:
        raise ValueError("it holds no numbers")
    separator = next((mark for mark in ";\t,|" if mark in lines[0][1].strip()), None)
    rows = [_read_row(number, line, separator) for number, line in lines]
    for (number, _), row in zip(lines, rows, strict=True):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"line {number} has {len(row)} values but line {lines[0][0]} has {len(rows[0])}"
            )
    return np.stack(rows)


def _read_row(number: int, line: str, separator: str | None) -> Array:
    line = line.rstrip().removesuffix(separator or "")
    # "1.000" is one to some and a thousand to others.
    if doubtful := re.search(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\deE])", line):
        raise ValueError(f"{doubtful[0]!r} on line {number} is ambiguous; write plain integers")
    cells = line.split()
    if separator is not None:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    if "," in line and separator != ",":
        cells = [re.sub(r",(0{1,2}|0{4,})\s*$", "", cell) for cell in cells]  # a decimal comma
    try:
        return np.array(cells, dtype=float)
    except ValueError as error:
        raise ValueError(
            f"line {number} is not a row of numbers ({str(error)[:70]}); a text mask has no "
            "title, header or empty cell"
        ) from error
