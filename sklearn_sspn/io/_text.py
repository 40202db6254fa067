"""Masks as text: one row of numbers a line."""

import codecs
import csv
import re
from pathlib import Path

import numpy as np

from sklearn_sspn._utils import Array

SEPARATORS = {".txt": " ", ".csv": ",", ".tsv": "\t"}
# Blank, Excel's hint, or a comment, which a spreadsheet's #N/A or #DIV/0! is not.
_NOT_A_ROW = re.compile(r'[\s,;|"]*|sep=.|\s*#(?![A-Z#]{1,5}[/!?#]).*')


def read_text(path: Path) -> str:
    """Decode a text file as editors and spreadsheets save it."""
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252")
    return text.rstrip("\x1a")  # the end-of-file mark of old Windows tools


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
