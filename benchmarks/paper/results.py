"""The raw results: one row of a CSV file for each run."""

import csv
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from statistics import fmean
from typing import Any


@dataclass(frozen=True)
class Run:
    """One method on one case. The scores are NaN if a cap left no answer.

    `energy`, `valid` and `accuracy` are the judge's, and `claimed` is the method's own energy.
    """

    sweep: str
    value: float
    case: str
    method: str
    shrink: int
    n_paths: int
    seconds: float
    status: str
    n_rounds: float
    energy: float
    claimed: float
    valid: bool
    accuracy: float

    @property
    def key(self) -> tuple[str, float, str, str]:
        """What a repeat of this run shares with it."""
        return self.sweep, self.value, self.case, self.method

    @property
    def capped(self) -> bool:
        """Whether a limit on time, memory or rounds ended it."""
        return self.status != "converged"


def read_runs(path: Path) -> list[Run]:
    """Read the runs, of which there are none if the file does not exist."""
    if not path.exists():
        return []
    readers: dict[str, Any] = {f.name: f.type for f in fields(Run)} | {"valid": "True".__eq__}
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.DictReader(file)
        if rows.fieldnames != list(readers):
            raise ValueError(f"{path} does not hold this benchmark's results. Use another --out.")
        return [Run(**{name: read(row[name]) for name, read in readers.items()}) for row in rows]


def write_runs(path: Path, runs: Iterable[Run]) -> None:
    """Replace the file in one step, so that an interruption loses nothing."""
    partial = path.with_suffix(".partial")
    with partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [field.name for field in fields(Run)])
        writer.writeheader()
        writer.writerows(map(asdict, runs))
    partial.replace(path)


def select(runs: Iterable[Run], **wanted: object) -> list[Run]:
    """Keep the runs whose fields have the given values."""
    return [run for run in runs if all(getattr(run, k) == v for k, v in wanted.items())]


def mean(runs: Iterable[Run], field: str) -> float:
    """Average one field."""
    return fmean(getattr(run, field) for run in runs)
