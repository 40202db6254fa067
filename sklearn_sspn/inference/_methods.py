"""The three ways to put an image on a graph and search it."""

import math
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._band import refine_outlines
from sklearn_sspn.inference._coarsen import merge_cells, pixel_cells
from sklearn_sspn.inference._expansion import expand
from sklearn_sspn.inference._graph import FORBIDDEN, Graph
from sklearn_sspn.inference._grid import Grid, connected_regions
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._rules import Rules
from sklearn_sspn.inference._search import Search, is_lower

# The grammar is searched on about this many cells, or more in a large image.
_TOP_CELLS = 500
_PIXELS_PER_TOP_CELL = 300


@dataclass
class Result:
    """A labelling of the pixels, and the falling energies of the parses on the way to it."""

    labelling: Labelling
    history: list[float]

    def offer(self, labelling: Labelling, energy: float) -> bool:
        """Take `labelling` if it is better, and tell whether it was."""
        if better := is_lower(energy, self.history[-1]):
            self.labelling = labelling
            self.history.append(energy)
        return better

    def project(self, groups: Array) -> None:
        """Pass from a labelling of groups of pixels to one of the pixels."""
        pruned = self.labelling.pruned()
        small = pruned.index.astype(np.min_scalar_type(len(pruned.leaves)))
        self.labelling = Labelling(pruned.leaves, small[groups])


def parse_pixels(grid: Grid, rules: Rules, start: Labelling | None) -> Result:
    """Search with one node per pixel."""
    pixels = np.arange(math.prod(grid.shape)).reshape(grid.shape)
    return _parse_groups(grid.graph(), pixels, rules, start)


def parse_superpixels(grid: Grid, rules: Rules, start: Labelling | None, segments: Array) -> Result:
    """Search with one node per connected piece of a segment."""
    if start is not None:
        segments = segments * len(start.leaves) + start.index
    groups, n_groups = connected_regions(segments)
    return _parse_groups(grid.contract(groups, n_groups), groups, rules, start)


def _parse_groups(graph: Graph, groups: Array, rules: Rules, start: Labelling | None) -> Result:
    search = Search(graph, rules, pruned=False)
    result = Result(search.run(_restricted(start, groups, len(graph))), search.history)
    result.project(groups)
    return result


def parse_multiscale(grid: Grid, rules: Rules, start: Labelling | None) -> Result:
    """Search the grammar on coarse cells, then refine on finer ones and on pixels."""
    if math.prod(grid.shape) <= _TOP_CELLS:
        return parse_pixels(grid, rules, start)
    cells, n_cells = pixel_cells(grid, rules.least_boundary, None if start is None else start.index)
    result = parse_cells(grid.contract(cells, n_cells), rules, _restricted(start, cells, n_cells))
    result.project(cells)
    del cells
    if result.history[-1] >= FORBIDDEN / 2:
        # A cell can join pixels that have no allowed class in common under this grammar.
        return parse_pixels(grid, rules, start)

    refined = refine_outlines(grid, result.labelling)
    if rules.has_instances:
        groups, n_groups = connected_regions(refined.index)
        settled, energy = _settled(grid.contract(groups, n_groups), refined, groups)
        if result.offer(settled, energy):
            result.project(groups)
    else:
        result.offer(refined, grid.energy(refined))
    return result


def parse_cells(graph: Graph, rules: Rules, start: Labelling | None = None) -> Result:
    """Merge the nodes of `graph` until few are left, search those, and refine on the way back."""
    enough = max(_TOP_CELLS, graph.sizes.sum() / _PIXELS_PER_TOP_CELL)
    levels: list[tuple[Graph, Array]] = []
    while len(graph) > enough:
        apart = None if start is None else start.index
        groups, n_groups = merge_cells(graph, rules.least_boundary, apart)
        if n_groups > 0.9 * len(graph):
            break
        levels.append((graph, groups))
        graph, start = graph.contract(groups, n_groups), _restricted(start, groups, n_groups)

    search = Search(graph, rules, pruned=True)
    result = Result(search.run(start), search.history)
    while levels:
        graph, groups = levels.pop()
        result.labelling = result.labelling.take(groups)
        # The level next to the finest costs much and adds little.
        if len(levels) == 1:
            continue
        refined = expand(graph, result.labelling, pruned=True, once=True, found=False)
        if rules.has_instances:
            groups, n_groups = graph.components(refined.index)
            settled, energy = _settled(graph.contract(groups, n_groups), refined, groups)
            result.offer(settled.take(groups), energy)
        else:
            result.offer(refined, refined.energy(graph))
    return result


def _settled(regions: Graph, labelling: Labelling, groups: Array) -> tuple[Labelling, float]:
    """Mend the instances that moving outlines has split. Return the regions' parse and energy."""
    search = Search(regions, labelling.leaves.rules, pruned=True)
    settled = search.settled(labelling.merged(groups, len(regions)))
    return settled, settled.energy(regions)


def _restricted(start: Labelling | None, groups: Array, n_groups: int) -> Labelling | None:
    return None if start is None else start.merged(groups, n_groups)
