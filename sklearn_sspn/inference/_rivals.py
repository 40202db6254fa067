"""Parses that come close to a given one: the best ones on its cells, under perturbed costs."""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._graph import spread
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._lattice import look_up
from sklearn_sspn.inference._parse import Parse
from sklearn_sspn.inference._problem import Problem
from sklearn_sspn.inference._pyramid import build_pyramid
from sklearn_sspn.inference._search import search


class Rivals:
    """A parse on a few hundred cells, none of which crosses its outlines or `is_doubtful`'s.

    Attributes
    ----------
    cells : int32 array of the image's shape
        Each pixel's cell, or -1 without data.
    places : ndarray of shape (n_cells, n_axes)
        One pixel of each cell.
    columns : ndarray
        The numbers of the classes that the grammar has.
    """

    def __init__(self, problem: Problem, parse: Parse, is_doubtful: Array) -> None:
        self._rules, leaf = parse._leaves.rules, parse._leaf.ravel()
        grid = problem._grid(self._rules, parse._objects)
        apart = 2 * leaf.astype(np.uint32) + is_doubtful.ravel()
        graphs, groups, _ = build_pyramid(grid, self._rules.least_boundary, apart)
        self._graph, self.columns = graphs[-1], np.array(self._rules.columns)
        cells = np.arange(self._graph.n_nodes, dtype=np.int32)
        for numbers in groups[:0:-1]:
            cells = cells.take(numbers)
        cells = look_up(np.append(cells, np.int32(-1)), groups[0])
        pixels = spread(np.arange(len(cells)), cells, self._graph.n_nodes)
        self.cells = cells.reshape(problem.shape)
        self.places = np.transpose(np.unravel_index(pixels, problem.shape))
        self._start = Labelling(parse._leaves, leaf[pixels].astype(np.uint32))

    def under(self, offsets: Array) -> Array:
        """Return each cell's class, if its pixels' costs rise by its row of `offsets`."""
        costs = self._graph.costs + self._graph.sizes[:, None] * offsets[:, self.columns]
        graph = self._graph._replace(costs=costs - costs.min(axis=1, keepdims=True))
        found = search(graph, self._rules, self._start, pruned=True).parse
        classes: Array = self.columns[found.leaves.terms.column.take(found.leaf)]
        return classes
