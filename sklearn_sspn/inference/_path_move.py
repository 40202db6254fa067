"""The path move: let nodes go any part of the way to a leaf, through the layers in between.

Expansion cannot put a nucleus into the background, since its cytoplasm must come with it, nor
shift a thin layer. This move can (after Isack, Veksler, Oguz, Sonka and Boykov, arXiv 1703.10530).
"""

from functools import lru_cache

import numpy as np

from sklearn_sspn._utils import Array, kernel
from sklearn_sspn.inference._energy import Terms
from sklearn_sspn.inference._fusion import climb
from sklearn_sspn.inference._graph import Graph, widen
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._rules import NESTED, Path, Rules

# A pruned move reaches this many edges from the nodes that have a layer to cross. In a band, a
# leaf is offered this many edges away from where it is.
_HOPS = 3


def move_along_path(
    graph: Graph, parse: Labelling, leaf: int, offered: Array, *, pruned: bool
) -> tuple[Array, float]:
    """Let the `offered` nodes move towards `leaf`. Return their leaves, and the energy saved."""
    if (ladders := _ladders_to(parse, leaf)) is None:
        return parse.leaf, 0.0
    terms, index = parse.leaves.terms, parse.leaf
    if pruned:
        # Far from the nodes with a layer to cross, this move could do no more than expansion.
        if not (crossing := offered & (ladders[:, 1, 0] >= 0).take(index)).any():
            return index, 0.0
        offered = _near(graph, offered, ladders.shape[1] - 2) & _near(graph, crossing, _HOPS)
    return climb(graph, terms, *_rungs(graph, terms, index, ladders, offered))


def shift_layers(graph: Graph, parse: Labelling) -> Array:
    """Let nodes move towards each leaf that lies a thin layer away. Return their leaves."""
    leaves, index = parse
    for leaf in range(len(leaves)):
        if _ladders_to(parse := Labelling(leaves, index), leaf) is not None:
            offered = _near(graph, index == leaf, _HOPS)
            index, _ = move_along_path(graph, parse, leaf, offered, pruned=True)
    return index


def _near(graph: Graph, marked: Array, hops: int) -> Array:
    return widen(graph, marked.astype(np.uint64)[:, None], hops)[:, 0] > 0


def _ladders_to(parse: Labelling, leaf: int) -> Array | None:
    present = parse.used().tobytes() if parse.leaves.conflicts().any() else None
    return _ladders(parse.leaves, leaf, present)


@lru_cache(maxsize=256)
def _ladders(leaves: Leaves, target: int, present: bytes | None) -> Array | None:
    """Return, for each leaf and each layer on its way to `target`, the leaves of that layer.

    The array is padded with -1. It is None if no leaf has a layer to cross.
    """
    rules, conflicts = leaves.rules, leaves.conflicts()
    # All that is offered must fit into one tree with the leaves that are `present`.
    admitted = (
        np.zeros(len(leaves), bool) if present is None else np.frombuffer(present, bool).copy()
    )
    admitted[target] = True
    layers: dict[Path, list[int]] = {}

    def members(layer: Path) -> list[int]:
        if layer not in layers:
            layers[layer] = []
            for leaf in leaves.under(layer).nonzero()[0].tolist():
                fits = not (conflicts[leaf] & admitted).any()
                if fits and rules.is_exposed(leaves.paths[leaf][len(layer) :]):
                    admitted[leaf] = True
                    layers[layer].append(leaf)
        return layers[layer]

    ways = [
        [*filter(None, map(members, _between(rules, path, leaves.paths[target]))), [target]]
        if leaf != target
        else []
        for leaf, path in enumerate(leaves.paths)
    ]
    if (tallest := max(map(len, ways))) < 2:
        return None
    ladders = np.full((len(ways), tallest, max(1, *map(len, layers.values()))), -1, np.int32)
    for ladder, way in zip(ladders, ways, strict=True):
        for rung, own in zip(ladder, way, strict=False):
            rung[: len(own)] = own
    return ladders


def _between(rules: Rules, source: Path, target: Path) -> list[Path]:
    """List the constituents of nests and stacks that lie between two leaves, in order."""

    def walls(path: Path, start: int) -> list[Path]:
        found: list[Path] = []
        for depth in range(start, len(path)):
            if rules.layout[production := rules.production[path[depth]]] == NESTED:
                found += [
                    (*path[:depth], s) for s in range(rules.steps[production][0], path[depth])
                ]
        return found

    fork = next(i for i, (a, b) in enumerate(zip(source, target, strict=False)) if a != b)
    a, b, across = source[fork], target[fork], []
    if rules.production[a] == rules.production[b]:
        if rules.layout[rules.production[a]]:
            across = [(*source[:fork], step) for step in range(a, b, 1 if a < b else -1)[1:]]
        fork += 1
    return [*reversed(walls(source, fork)), *across, *walls(target, fork)]


@kernel()
def _rungs(
    graph: Graph, terms: Terms, index: Array, ladders: Array, offered: Array
) -> tuple[Array, Array]:
    """List each node's own leaf and, if it is offered, its cheapest leaf of each layer."""
    rungs = np.empty(len(index) * (ladders.shape[1] + 1), np.uint32)
    starts, count = np.zeros(len(index) + 1, np.int64), 0
    for i in range(len(index)):
        rungs[count] = index[i]
        count += 1
        for layer in range(ladders.shape[1] if offered[i] else 0):
            least = np.inf
            for j in range(ladders.shape[2]):
                leaf = ladders[index[i], layer, j]
                if leaf >= 0:
                    cost = graph.costs[i, terms.column[leaf]] + terms.offset[leaf] * graph.sizes[i]
                    if cost < least:
                        least, rungs[count] = cost, leaf
            count += least < np.inf
        starts[i + 1] = count
    return rungs[:count], starts
