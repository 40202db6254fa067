"""Exact parsing of a handful of regions, by dynamic programming over their subsets.

This is the CYK algorithm with subsets, held as bits, in place of spans. It takes ``3 ** n_regions``
steps per constituent, whatever the height of the grammar.
"""

from functools import cache

import numpy as np

from sklearn_sspn._utils import Array, kernel
from sklearn_sspn.inference._energy import inner_outlines
from sklearn_sspn.inference._graph import BACKWARDS, FORBIDDEN, Graph
from sklearn_sspn.inference._labelling import Labelling, leaves_of
from sklearn_sspn.inference._rules import NESTED, Path, Rules, Steps


def parse_exactly(graph: Graph, rules: Rules) -> Labelling:
    """Return the best parse of a tiny graph. A repeated constituent is read as a single one."""
    members, table = _members(graph.n_nodes), rules.table
    order, twins = rules.schedule
    # The least energy of each subset: as each symbol, and as each step with those after it.
    best = np.full((len(rules.options) + len(rules.columns), len(members)), np.inf)
    best[len(rules.options) :] = (members @ graph.costs).T[::-1]
    suffix = np.empty((len(rules.symbol), len(members)))
    boundaries, rank = rules.boundaries
    outlines, sizes = inner_outlines(graph, members, boundaries), members @ graph.sizes
    reach = _reach(graph, members) if rules.has_layout else np.zeros((1, 1), np.int64)
    _fill(order, twins, table, rank, outlines, reach, sizes, best, suffix)

    index = np.empty(graph.n_nodes, np.uint32)
    paths: list[Path] = []
    pending: list[tuple[int, Path, int]] = [(rules.start, (), len(members) - 1)]
    while pending:
        symbol, prefix, rest = pending.pop()
        if symbol < 0:
            index[members[rest] > 0] = len(paths)
            paths.append(prefix)
            continue
        totals = {
            p: suffix[rules.steps[p][0], rest] + rules.cost[p] * sizes[rest]
            for p in rules.options[symbol]
        }
        steps = rules.steps[min(totals, key=totals.__getitem__)]
        for step in steps:
            later = 0
            if step != steps[-1]:
                own, inner = best[rules.symbol[step]], outlines[rank[step]]
                rule = table.layout[step], table.axis[step]
                _, later = _divide(own - inner, suffix[step + 1] - inner, rest, reach, *rule)
            if rest != later:
                pending.append((rules.symbol[step], (*prefix, step), rest ^ later))
            rest = later
    return Labelling(leaves_of(rules, paths), index)


@cache
def _members(n_regions: int) -> Array:
    members: Array = (np.arange(2**n_regions)[:, None] >> np.arange(n_regions)) & 1
    return members.astype(float)


def _reach(graph: Graph, members: Array) -> Array:
    """Return the regions just after each subset along each axis and, last, on any side of it."""
    touches = np.zeros((BACKWARDS + 1, graph.n_nodes, graph.n_nodes))
    for axis in range(BACKWARDS):
        touches[axis, graph.u, graph.v] += graph.sides >> axis & 1
        touches[axis, graph.v, graph.u] += graph.sides >> (BACKWARDS + axis) & 1
    touches[-1, graph.u, graph.v] = touches[-1, graph.v, graph.u] = 1
    reach: Array = (members @ touches > 0) @ (1 << np.arange(graph.n_nodes, dtype=np.int64))
    return reach


@kernel(forceinline=True, _nrt=False)
def _divide(
    own: Array, later: Array, whole: int, reach: Array, layout: int, axis: int
) -> tuple[float, int]:
    """Divide `whole` between a constituent and those after it. Return the energy and their part."""
    least, best, part = own[whole] + later[0], 0, whole
    while part:
        energy = own[np.uint32(whole ^ part)] + later[np.uint32(part)]
        if layout == NESTED:
            energy += FORBIDDEN * (reach[-1, part] & ~whole != 0)
        elif layout:
            energy += FORBIDDEN * (reach[axis, part] & (whole ^ part) != 0)
        if energy < least:
            least, best = energy, part
        part = (part - 1) & whole
    return least, best


@kernel()
def _fill(
    order: Array,
    twins: Array,
    table: Steps,
    rank: Array,
    outlines: Array,
    reach: Array,
    sizes: Array,
    best: Array,
    suffix: Array,
) -> None:
    own, later = np.zeros(len(sizes)), np.zeros(len(sizes))
    for i in range(len(order)):
        step, head = order[i, 0], order[i, 1]
        if twins[step] != step:
            for whole in range(len(sizes)):
                suffix[step, whole] = suffix[twins[step], whole]
        elif table.production[step + 1] != table.production[step]:
            for whole in range(len(sizes)):
                suffix[step, whole] = best[table.symbol[step], whole]
        else:
            inner, layout, axis = outlines[rank[step]], table.layout[step], table.axis[step]
            for whole in range(len(sizes)):
                own[whole] = best[table.symbol[step], whole] - inner[whole]
                later[whole] = suffix[step + 1, whole] - inner[whole]
            for whole in range(len(sizes)):
                least, _ = _divide(own, later, whole, reach, layout, axis)
                suffix[step, whole] = least + inner[whole]
        if table.position[step] == 0:
            for whole in range(len(sizes)):
                total = suffix[step, whole] + table.cost[step] * sizes[whole]
                best[head, whole] = min(best[head, whole], total)
