"""The one place that calls PyMaxflow, which hangs or exits on input that it dislikes."""

import maxflow
import numpy as np

from sklearn_sspn._utils import Array, require_memory

_BYTES_PER_NODE = 64
_BYTES_PER_EDGE = 80
_MAX_EDGES = 2**30 - 1


def min_cut(unary: Array, u: Array, v: Array, weights: Array) -> Array:
    """Return the booleans x that minimise ``unary @ x + weights @ (x[u] != x[v])``.

    Ties come back False.
    """
    if len(u) == 0:
        return unary < 0
    # A NaN or an infinity survives the sums, so two reductions check every entry.
    if not (np.isfinite(unary.sum() + weights.sum()) and weights.min() >= 0):
        raise ValueError("A graph cut needs finite costs and non-negative edge weights.")
    n_nodes, n_edges = len(unary), len(u)
    task = f"A graph cut of {n_nodes:,} nodes and {n_edges:,} edges"
    remedy = "Use method='multiscale', or a smaller image."
    if max(n_nodes, n_edges) > _MAX_EDGES:
        raise MemoryError(f"{task} is past the solver's limit of {_MAX_EDGES:,}. {remedy}")
    require_memory(_BYTES_PER_NODE * n_nodes + _BYTES_PER_EDGE * n_edges, task, remedy)

    solver = maxflow.GraphFloat(n_nodes, n_edges)
    nodes = solver.add_nodes(n_nodes)
    solver.add_edges(u, v, weights, weights)
    solver.add_grid_tedges(nodes, unary, np.zeros(n_nodes))
    solver.maxflow()
    chosen: Array = solver.get_grid_segments(nodes)
    return chosen
