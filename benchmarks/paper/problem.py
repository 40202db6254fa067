"""What every method is given, and the form in which it answers.

A *step* is a production and one of its two constituents, numbered ``2 * production + slot``.
A *path* is the steps from the start symbol to a class. An answer gives each pixel a path.
"""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.cases import Case
from sklearn_sspn import Grammar
from sklearn_sspn._utils import Array


@dataclass(frozen=True)
class Answer:
    """Paths of shape (depth, height, width), and what the method says of them."""

    steps: Array
    energy: float
    n_rounds: float
    status: str = "converged"


@dataclass(frozen=True)
class Level:
    """The steps at one depth, with a row per production.

    `heads` numbers the level's symbols. `bodies` numbers those of the next level, or holds class
    labels at the last.
    """

    steps: Array
    heads: Array
    bodies: Array
    boundary: Array
    cost: Array


def split_levels(grammar: Grammar) -> list[Level]:
    """Sort the productions by depth, refusing a grammar that the baselines cannot class_numbers."""
    levels, heads = [], [grammar.start]
    while True:
        numbers = [i for i, p in enumerate(grammar.productions) if p.head in heads]
        rules = [grammar.productions[i] for i in numbers]
        below = [s for s in grammar.nonterminals if any(s in p.body for p in rules)]
        codes: dict[object, int] = {symbol: i for i, symbol in enumerate(below)}
        codes = codes or {label: label for label in grammar.terminals if isinstance(label, int)}
        for p in rules:
            if len(p.body) != 2 or p.boundary is None or not all(s in codes for s in p.body):
                raise ValueError(
                    f"The baselines cannot use '{p}'. They need binary productions with written "
                    "boundaries, and integer classes that are all at one depth."
                )
        levels.append(
            Level(
                steps=2 * np.array(numbers)[:, None] + np.arange(2),
                heads=np.array([heads.index(p.head) for p in rules]),
                bodies=np.array([[codes[s] for s in p.body] for p in rules]),
                boundary=np.array([p.boundary for p in rules]),
                cost=np.array([p.cost or 0.0 for p in rules]),
            )
        )
        if not below:
            return levels
        heads = below


def contrast(image: Array) -> tuple[Array, Array]:
    """Return the contrast between each pixel and the one below, and the one to the right."""
    pixels = np.atleast_3d(image).astype(float)
    down, right = (np.square(np.diff(pixels, axis=axis)).sum(axis=2) for axis in (0, 1))
    total = down.sum() + right.sum()
    beta = total / (down.size + right.size) / 2 if total else 1.0
    return np.exp(-down / beta), np.exp(-right / beta)


def shrink_case(case: Case, factor: int) -> Case:
    """Average the image and the costs over square blocks, and take the label at each centre."""
    rows, columns = (side // factor for side in case.labels.shape)
    if not rows * columns:
        raise ValueError(f"{case.name} is {case.labels.shape}: too small to shrink by {factor}.")

    def blocks(array: Array) -> Array:
        return array[: rows * factor, : columns * factor].reshape(rows, factor, columns, factor, -1)

    image, costs = (blocks(a).mean(axis=(1, 3), dtype=np.float32) for a in (case.image, case.costs))
    return Case(case.name, image, costs, blocks(case.labels)[:, factor // 2, :, factor // 2, 0])


def shrink_grammar(grammar: Grammar, factor: int) -> Grammar:
    """Divide the boundaries, since areas shrink by `factor` once more than outlines do."""
    return Grammar(
        replace(p, boundary=p.boundary and p.boundary / factor) for p in grammar.productions
    )
