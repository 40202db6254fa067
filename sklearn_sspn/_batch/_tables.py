"""``objects.csv`` and ``areas.csv``: all the measurements in a folder of results.

They are made anew from each image's own measurements, so no resumed run can repeat or lose a row.
"""

import csv
import json
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from sklearn_sspn._batch._results import ResultRecord, ResultsFolder, digest, file_name
from sklearn_sspn._utils import atomic_write
from sklearn_sspn.io._internal import RECORDS

TABLES = {"objects": "objects.csv", "areas": "areas.csv"}


def has_tables(results: ResultsFolder) -> bool:
    """Tell whether an earlier run wrote tables in the folder."""
    return _ledger(results).exists()


def check_tables(results: ResultsFolder) -> None:
    """Refuse to replace a table that sspn did not write, or that has been edited."""
    known = _ledger(results).read_text("ascii").split() if has_tables(results) else []
    for path in (results.folder / name for name in TABLES.values()):
        if path.is_symlink() or (path.exists() and not (known and path.is_file())):
            raise ValueError(f"{path} is in the way, and sspn did not write it. Move it.")
        if path.exists() and not results.overwrite and digest(path) not in known:
            raise ValueError(
                f"{path} has changed since sspn wrote it. Move it, or pass --overwrite."
            )


def write_tables(results: ResultsFolder) -> int:
    """Gather the measurements of this run's images, and return how many objects there are."""
    with results.lock():
        check_tables(results)
        files = []
        for record in sorted(results.records(), key=lambda record: record.stem):
            name = file_name("measurements", record.stem, ".json")
            path, is_ours = results.folder / name, record.run == results.run
            if is_ours and path.is_file() and digest(path) == record.files.get(name):
                files.append((_image_name(record), path))
        counts = {kind: _write(results, kind, files) for kind in TABLES}
    return counts["objects"]


def _image_name(record: ResultRecord) -> str:
    """Return the image's path within the inputs."""
    return (PurePosixPath(record.stem).parent / Path(record.source).name).as_posix()


def _write(results: ResultsFolder, kind: str, files: list[tuple[str, Path]]) -> int:
    # Images differ in their columns if only some are stacks.
    names = dict.fromkeys(key for _, table in _tables(kind, files) for key in table)
    columns = ["image", *sorted(names, key=lambda name: name != "frame")]
    n_rows = 0
    with atomic_write(results.folder / TABLES[kind]) as hidden:
        # Excel needs the byte order mark to read UTF-8.
        with hidden.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writerow({name: _cell(name) for name in columns})
            for image, table in _tables(kind, files):
                for values in zip(*table.values(), strict=True):
                    row = {"image": image, **dict(zip(table, values, strict=True))}
                    writer.writerow({key: _cell(value) for key, value in row.items()})
                    n_rows += 1
        # The old digests stay on record, in case this run is killed before it replaces the table.
        present = [results.folder / name for name in TABLES.values()]
        with atomic_write(_ledger(results)) as ledger:
            digests = [digest(path) for path in (*present, hidden) if path.exists()]
            ledger.write_text("\n".join(digests), "ascii")
    return n_rows


def _tables(kind: str, files: list[tuple[str, Path]]) -> Iterator[tuple[str, dict[str, Any]]]:
    for image, path in files:
        for frame in json.loads(path.read_bytes()):
            yield image, frame[kind]


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.10g}" if math.isfinite(value) else ""
    # A spreadsheet would run text that starts as a formula does.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _ledger(results: ResultsFolder) -> Path:
    return results.folder / RECORDS / "tables.sha256"
