"""Lay an acyclic graph of boxes out in columns, from left to right."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
from sklearn.isotonic import isotonic_regression

Key = TypeVar("Key", bound=Hashable)
_GAP, _SLACK = 9, 8
_SWEEPS = 3


class Layers(Generic[Key]):
    """Places boxes, and finds lanes between them for the edges that skip a column.

    Parameters
    ----------
    sizes : dict
        The width and height of each box, every source before its targets.
    edges : list of (source, height in the source, target, height in the target)
        Where lines leave and enter the boxes.
    """

    def __init__(
        self,
        sizes: Mapping[Key, tuple[float, float]],
        edges: Sequence[tuple[Key, float, Key, float]],
    ) -> None:
        self._column = dict.fromkeys(sizes, 0)
        order = {key: i for i, key in enumerate(sizes)}
        for source, _, target, _ in sorted(edges, key=lambda edge: order[edge[0]]):
            self._column[target] = max(self._column[target], self._column[source] + 1)
        # A slot is a box in its own column, or in an earlier one the lane that leads to it.
        self._heights = {(key, self._column[key]): height for key, (_, height) in sizes.items()}
        self._routes = [self._route(*edge) for edge in edges]
        links = [link for route in self._routes for link in pairwise(route)]
        for _, (slot, _) in links:
            self._heights.setdefault(slot, 0)
        columns = range(max(self._column.values()) + 1)
        # Lines enter boxes at the top, so without a floor the columns would step ever downwards.
        self._floor = _SLACK + max(
            sum(height + _GAP for slot, height in self._heights.items() if slot[1] == column)
            for column in columns
        )
        backwards = [(b, a) for a, b in links]
        self._tops = dict.fromkeys(self._heights, self._floor / 2)
        for sweep in range(2 * _SWEEPS + 1):
            for column in reversed(columns[:-1]) if sweep % 2 else columns:
                self._settle(column, backwards if sweep % 2 else links)
        top = min(self._tops.values())
        self._tops = {slot: y - top for slot, y in self._tops.items()}
        self.height = max(y + self._heights[slot] for slot, y in self._tops.items())

        self._spans, self.width = [], 0.0
        for column in columns:
            arrivals = [(a, b) for a, b in links if b[0][1] == column]
            # Steep lines need a wider gap to be told apart.
            rise = max((abs(self._y(*a) - self._y(*b)) for a, b in arrivals), default=0)
            left = self.width + (min(18 + rise / 5, 110) if column else 0)
            self.width = left + max(sizes[key][0] for key in sizes if self._column[key] == column)
            self._spans.append((left, self.width))

    def box(self, key: Key) -> tuple[float, float, float]:
        """Return a box's left, its top, and its column's width."""
        left, right = self._spans[self._column[key]]
        return left, self._tops[key, self._column[key]], right - left

    def lines(self) -> list[list[tuple[float, float]]]:
        """Return the points of each edge, from the right of one column to the left of another."""
        return [
            [(x, self._y(slot, dy)) for slot, dy in route for x in self._spans[slot[1]]][1:-1]
            for route in self._routes
        ]

    def _y(self, slot: tuple[Key, int], offset: float) -> float:
        return self._tops[slot] + offset

    def _route(
        self, source: Key, leave: float, target: Key, enter: float
    ) -> list[tuple[tuple[Key, int], float]]:
        first, last = self._column[source], self._column[target]
        lanes = [((target, column), 0.0) for column in range(first + 1, last)]
        return [((source, first), leave), *lanes, ((target, last), enter)]

    def _settle(
        self, column: int, links: Sequence[Sequence[tuple[tuple[Key, int], float]]]
    ) -> None:
        """Bring a column's slots as level with their neighbours as they can be without overlap."""
        pulls: dict[tuple[Key, int], list[float]] = {s: [] for s in self._tops if s[1] == column}
        for neighbour, (slot, offset) in links:
            if slot in pulls:
                pulls[slot].append(self._y(*neighbour) - offset)
        wanted = {s: sum(ys) / len(ys) if ys else self._tops[s] for s, ys in pulls.items()}
        slots = sorted(wanted, key=lambda slot: wanted[slot] + self._heights[slot] / 2)
        stacked = np.cumsum([0, *(self._heights[slot] + _GAP for slot in slots[:-1])])
        spare = self._floor - stacked[-1] - self._heights[slots[-1]]
        shifts = isotonic_regression(np.array([wanted[slot] for slot in slots]) - stacked)
        tops = stacked + shifts.clip(0, spare)
        self._tops.update(zip(slots, tops.tolist(), strict=True))
