"""Re-parsing: parse the region of each node of the tree afresh. Lines 8 to 11 of Algorithm 1."""

from collections.abc import Iterator

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference import _instances
from sklearn_sspn.inference._bottom_up import parse_bottom_up
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, is_lower, leaves_of
from sklearn_sspn.inference._regroup import MAX_GROUPS
from sklearn_sspn.inference._rules import Path


def reparse(graph: Graph, parse: Labelling, pruned: bool = False) -> Labelling:
    """Replace each subtree below the root by a fresh one, if that is better.

    An edge that leaves a region is charged higher up, so regions are independent. With `pruned`, a
    tree is left alone if regrouping can give each of its leaves a group.
    """
    if pruned and len(parse.leaves) <= MAX_GROUPS and not parse.leaves.kinds:
        return parse
    rules, index = parse.leaves.rules, parse.leaf.copy()
    number = {path: leaf for leaf, path in enumerate(parse.leaves.paths)}
    for step, nodes, region in _choosing_children(graph, parse):  # lines 8 and 9
        subtree = parse.take(nodes).pruned(1)
        options = rules.options[rules.symbol[step]]
        if rules.repeated[step]:
            # Another production could join it to a neighbour: merging instances deals with that.
            options = [rules.production[subtree.leaves.paths[0][0]]]
        fresh = parse_bottom_up(region, rules, options)[0]  # lines 10 and 11
        fresh = _instances.merge_instances(region, fresh)
        if subtree.leaves.conflicts().any() or is_lower(
            fresh.energy(region), subtree.energy(region)
        ):
            subtree = fresh
        subtree = reparse(region, subtree, pruned)
        paths: list[Path] = [(step, *path) for path in subtree.leaves.paths]
        index[nodes] = np.take([number.setdefault(p, len(number)) for p in paths], subtree.leaf)
    return Labelling(leaves_of(rules, number), index).pruned()


def _choosing_children(graph: Graph, parse: Labelling) -> Iterator[tuple[int, Array, Graph]]:
    """Yield the step, the nodes and the graph of each child that has a production to choose."""
    leaves, rules = parse.leaves, parse.leaves.rules
    chooses = np.array(
        [
            rules.leads_to_choice(step)
            and (not rules.repeated[step] or rules.chooses_below(rules.production[rest[0]]))
            for step, *rest in leaves.paths
        ]
    )
    if not chooses.any():
        return
    steps = leaves.steps[parse.leaf, 0]
    child = steps.astype(np.int64)
    if 0 in leaves.kinds:
        parts, repeated = parse.instances(graph, 0)
        child = np.where(repeated[parts] >= 0, len(rules.symbol) + parts, child)
    chosen, parts = chooses[parse.leaf], np.full(graph.n_nodes, -1)
    parts[chosen] = np.unique(child[chosen], return_inverse=True)[1]
    for nodes, region in graph.split(parts):
        yield int(steps[nodes[0]]), nodes, region
