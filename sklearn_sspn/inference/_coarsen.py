"""Group pixels into cells, and cells into larger ones, without crossing likely outlines.

Two nodes may merge when the outline between them would cost more than their disagreement about
the class. So thin structures with strong evidence keep cells of their own at every scale.
"""

import numpy as np
from scipy import ndimage

from sklearn_sspn._utils import Array, neighbours
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._grid import Grid

# Cheap outlines thread through weak edges, so only strong ones may lie inside a cell.
_STRONG = 0.8
# Nodes this many times larger than the mean wait for the others to catch up.
_OVERSIZE = 4
# Pixels that prefer different classes by less than this share of the boundary may share a cell.
_MILD = 0.05
_MAX_DOUBLINGS = 8


def pixel_cells(grid: Grid, boundary: float, apart: Array | None = None) -> tuple[Array, int]:
    """Split small blocks of pixels into connected cells. Return the cell map and their number.

    Pixels that differ in `apart` never share a cell.
    """
    block = 8 if len(grid.shape) == 2 else 4
    cells, n_cells = np.empty(grid.shape, np.int32), 0
    for tile in grid.tiles(multiple=8):
        part = grid.window(tile)
        costs = part.costs.reshape(-1, part.costs.shape[-1])
        best = costs.argmin(axis=1)
        # Pixels sit at the even positions of a finer lattice, and their links between them.
        lattice = np.zeros([2 * length - 1 for length in part.shape], bool)
        pixels = (slice(None, None, 2),) * lattice.ndim
        lattice[pixels] = True
        for axis, contrast in enumerate(part.contrast):
            first, second = neighbours(axis)
            linked = contrast > _STRONG
            np.moveaxis(linked, axis, 0)[block - 1 :: block] = False
            np.moveaxis(linked, axis, 0)[-1] = False
            if apart is not None:
                linked[first] &= apart[tile][first] == apart[tile][second]
            stride = linked.strides[axis]
            u = (linked.ravel()[:-stride] & (best[:-stride] != best[stride:])).nonzero()[0]
            v = u + stride
            regret = np.maximum(_regret(costs, best, u, v), _regret(costs, best, v, u))
            linked.flat[u] = regret < boundary * _MILD
            lattice[(*pixels[:axis], slice(1, None, 2), *pixels[axis + 1 :])] = linked[first]
        numbers, count = ndimage.label(lattice)
        cells[tile] = numbers[pixels] + (n_cells - 1)
        n_cells += count
    return cells, n_cells


def merge_cells(graph: Graph, boundary: float, apart: Array | None = None) -> tuple[Array, int]:
    """Join each small node to the neighbour that pulls hardest. Return groups and their number.

    Nodes that differ in `apart` are never joined.
    """
    return _trees(_targets(graph, boundary, apart))


def _targets(graph: Graph, boundary: float, apart: Array | None) -> Array:
    """Return the neighbour that each node would join, or the node itself."""
    best = graph.costs.argmin(axis=1)
    strongest = np.where(graph.sizes <= _OVERSIZE * graph.sizes.mean(), 0.0, np.inf)
    target = np.arange(len(graph))
    for ends in ((graph.u, graph.v), (graph.v, graph.u)):
        for batch in graph.edge_batches():
            u, v, pull = ends[0][batch], ends[1][batch], graph.contrast[batch].copy()
            disputed = (best[u] != best[v]).nonzero()[0]
            regret = _regret(graph.costs, best, u[disputed], v[disputed])
            pull[disputed] -= regret / boundary if boundary > 1e-100 else np.inf
            if apart is not None:
                pull[apart[u] != apart[v]] = -1
            np.maximum.at(strongest, u, pull)
            winners = (pull == strongest[u]).nonzero()[0]
            target[u[winners]] = v[winners]
    return target


def _regret(costs: Array, best: Array, nodes: Array, others: Array) -> Array:
    """Return the extra cost to `nodes` of taking the best class of `others`."""
    regret: Array = costs[nodes, best[others]] - costs[nodes, best[nodes]]
    return regret


def _trees(target: Array) -> tuple[Array, int]:
    """Group the nodes whose chains of targets meet.

    Following pointers is several times faster than a general search for components.
    """
    nodes = np.arange(len(target))
    mutual = target[target] == nodes
    root = np.where(mutual, np.minimum(nodes, target), target)
    for _ in range(_MAX_DOUBLINGS):
        further = root[root]
        if np.array_equal(further, root):
            break
        root = further
    # Chains that are very long, or that circle through ties, are left unmerged.
    is_root = mutual & (root == nodes)
    loose = ~is_root[root]
    root[loose] = nodes[loose]
    number = np.cumsum(is_root | loose) - 1
    return number[root], int(number[-1]) + 1
