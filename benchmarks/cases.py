"""The parsing benchmarks' inputs: images with class costs, grammars, and reference energies."""

import csv
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from sklearn_sspn import Grammar
from sklearn_sspn._utils import Array


@dataclass(frozen=True)
class Case:
    """One image, its float32 class costs, and its true labels, which are negative where void."""

    name: str
    image: Array
    costs: Array
    labels: Array


@dataclass(frozen=True)
class ParsingData:
    """The cases in order of name, the grammars by name, and ``best_known[grammar, case]``."""

    cases: list[Case]
    grammars: dict[str, Grammar]
    best_known: dict[tuple[str, str], float]


def load_cases(data_dir: str | os.PathLike[str]) -> ParsingData:
    """Read ``cases/*.npz``, ``grammars/*.txt`` and ``best_known.csv`` in ``data_dir/parsing``."""
    folder = Path(data_dir) / "parsing"
    files = sorted(folder.glob("cases/*.npz"))
    if not files:
        raise FileNotFoundError(
            f"There are no .npz files in {folder / 'cases'}. Give the folder that holds 'parsing'."
        )
    grammars = {p.stem: Grammar.from_file(p) for p in sorted(folder.glob("grammars/*.txt"))}
    with (folder / "best_known.csv").open(newline="", encoding="utf-8") as file:
        best = {(row["grammar"], row["case"]): float(row["energy"]) for row in csv.DictReader(file)}
    return ParsingData([_load_case(path) for path in files], grammars, best)


def weakened(cases: list[Case]) -> list[Case]:
    """Replace the costs by a linear classifier's, on lightly blurred colours and the height."""

    def features(case: Case) -> Array:
        rows = np.indices(case.labels.shape)[0] / len(case.labels)
        return np.dstack([ndimage.gaussian_filter(case.image / 255, (1, 1, 0)), rows])

    return _with_costs_of(cases, LinearDiscriminantAnalysis(), features, np.float32)


def quadratic(cases: list[Case]) -> list[Case]:
    """Replace the costs by a quadratic classifier's, in float64, on colours and their gradient."""

    def features(case: Case) -> Array:
        gradient = ndimage.gaussian_gradient_magnitude(case.image.mean(axis=-1) / 255, 1)
        return np.dstack([ndimage.gaussian_filter(case.image / 255, (1, 1, 0)), gradient])

    return _with_costs_of(cases, QuadraticDiscriminantAnalysis(reg_param=1e-4), features, float)


def _with_costs_of(cases: list[Case], classifier, features, dtype) -> list[Case]:
    rows = [features(case).reshape(case.labels.size, -1) for case in cases]
    X, y = np.concatenate(rows), np.concatenate([case.labels.ravel() for case in cases])
    classifier.fit(X[y >= 0][::20], y[y >= 0][::20])
    weak = []
    for case, own in zip(cases, rows, strict=True):
        probabilities = np.zeros((len(own), case.costs.shape[-1]), dtype)
        probabilities[:, classifier.classes_] = classifier.predict_proba(own)
        costs = -np.log(np.maximum(probabilities, 1e-6)).reshape(case.costs.shape)
        weak.append(replace(case, costs=costs))
    return weak


def _load_case(path: Path) -> Case:
    with np.load(path) as stored:
        # Costs are stored as float16; converting here keeps that out of every timing.
        return Case(
            path.stem, stored["image"], stored["costs"].astype(np.float32), stored["labels"]
        )
