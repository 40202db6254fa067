"""The search for a parse of low energy, and the three methods that run it on an image.

`search` works on one graph. `parse_pixels` and `parse_superpixels` run it on the whole image.
`parse_multiscale` runs it on coarse cells, and then only moves outlines on finer ones.

`search` is a local search built from the parts of the paper's Algorithm 1, and not that algorithm
line by line:

- The first parse is the algorithm's first pass, `parse_bottom_up` (lines 3 to 5, 7 and 12 to 17).
  On coarse cells, a large grammar may start from a regrouped flat parse instead.
- The paper then repeats that pass over the regions of the present tree (lines 6 and 8 to 11). Here
  that is `reparse`, one of three moves that change productions. It matters for trees with many
  leaves. With a flat grammar or a small tree, the default method does not re-parse anything.
- Sweeps, regrouping, elimination and all work on instances are additions. Sweeps make most cuts.

Theorem 1 still holds: a parse is accepted only if its exact energy is lower. The notes of
`infer_sspn` give the reasons for these departures.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, require_memory
from sklearn_sspn.inference._energy import Labelling, Leaves, is_finite, is_lower, leaves_of
from sklearn_sspn.inference._graph import Graph, Grid, group_values, look_up
from sklearn_sspn.inference._instances import merge_instances
from sklearn_sspn.inference._moves import (
    COARSE,
    FINEST,
    FULL,
    REFINE,
    Schedule,
    band_move,
    label_exactly,
    sweep,
)
from sklearn_sspn.inference._pyramid import (
    TOP_CELLS,
    Prior,
    Pyramid,
    build_layered_pyramid,
    build_pyramid,
)
from sklearn_sspn.inference._rules import Path, Rules
from sklearn_sspn.inference._trees import (
    MAX_GROUPS,
    parse_bottom_up,
    regroup_detached,
    regroup_disputed,
)

# A grammar of more productions than this starts from a flat parse, if one of its trees reproduces
# that parse on all but this share of the pixels.
_MANY_PRODUCTIONS, _FEW_PIXELS = 20, 0.01
# Productions are chosen on the finest graph that has no more nodes than this, if there is one.
_SEARCHED_CELLS = 1200


class PixelParse(NamedTuple):
    """The leaf of each pixel, and the falling energies of the parses on the way to it."""

    leaves: Leaves
    leaf: Array
    history: list[float]


class BestParse:
    """The best parse so far, and the falling energies of those before it."""

    parse: Labelling

    def __init__(self) -> None:
        self.history: list[float] = []

    def update(self, parse: Labelling, energy: float) -> None:
        """Keep `parse` if it is better."""
        if not self.history or is_lower(energy, self.history[-1]):
            self.parse = parse
            self.history.append(energy)


def parse_pixels(grid: Grid, rules: Rules, start: Labelling | None) -> PixelParse:
    """Search with one node per pixel."""
    n_pixels, n_classes = grid.costs.shape
    require_memory(
        n_pixels * (16 * n_classes + 100 + 220 * len(grid.strides)),
        f"Parsing {n_pixels:,} pixels at full resolution",
        "Use method='multiscale', or a smaller image.",
    )
    return _parse_groups(grid, np.zeros(n_pixels, np.uint8), rules, start)


def parse_superpixels(
    grid: Grid, rules: Rules, start: Labelling | None, segments: Array
) -> PixelParse:
    """Search with one node per connected piece of a segment."""
    bonds = grid.lattice.bonds(segments.ravel())
    if start is not None:
        bonds &= grid.lattice.bonds(start.leaf)
    return _parse_groups(grid, bonds, rules, start)


def _parse_groups(grid: Grid, bonds: Array, rules: Rules, start: Labelling | None) -> PixelParse:
    groups, n_groups = grid.lattice.connect(bonds)
    graph, base = grid.contract(groups, n_groups)
    best = search(graph, rules, _restricted(start, [groups], [graph]), FULL)
    return _on_pixels(best, groups, base)


def parse_multiscale(
    grid: Grid, rules: Rules, start: Labelling | None, pyramids: Callable[[Prior], Pyramid]
) -> PixelParse:
    """Search the grammar on coarse cells, then refine on finer ones and on pixels.

    `pyramids` gives the image's cells for a grammar's prior.
    """
    if len(grid.costs) <= TOP_CELLS:
        return parse_pixels(grid, rules, start)
    if rules.has_layout:
        pyramid = pyramids(Prior.of(rules))
        apart = None if start is None else start.leaf
        pyramid = build_layered_pyramid(grid, rules, pyramid, _flat_classes(pyramid, rules), apart)
    elif start is None:
        pyramid = pyramids(Prior.of(rules))
    else:
        pyramid = build_pyramid(grid, Prior.of(rules), start.leaf)
    best = _coarse_to_fine(pyramid, rules, start)
    if not is_finite(best.history[-1]):
        # A cell can join pixels that have no allowed class in common under this grammar.
        return parse_pixels(grid, rules, start)
    result = _on_pixels(best, pyramid.groups[0], pyramid.base)
    del pyramid, best

    leaves, leaf, history = result
    if not rules.has_instances:
        if (saved := band_move(grid, leaves, leaf)) > 0:
            history.append(history[-1] - saved)
        return result
    # The band move does not see what instances pay, so its result is kept only if it is better.
    band_move(grid, leaves, leaf := leaf.copy())
    groups, n_groups = grid.lattice.components(leaf)
    regions, base = grid.contract(groups, n_groups)
    parse, energy = enforce_instances(regions, _merged(Labelling(leaves, leaf), groups, n_groups))
    if not is_lower(base + energy, history[-1]):
        return result
    return PixelParse(parse.leaves, _paint(parse.leaf, groups), [*history, base + energy])


def _flat_classes(pyramid: Pyramid, rules: Rules) -> Array:
    """Return each pixel's class, in a parse that knows only what the classes cost."""
    parse = _coarse_to_fine(pyramid, rules.flat, None).parse
    return _paint(parse.classes(), pyramid.groups[0])


def _coarse_to_fine(pyramid: Pyramid, rules: Rules, start: Labelling | None) -> BestParse:
    """Search the top of a pyramid, and sweep once over each graph below."""
    graphs, groups, _ = pyramid
    while not rules.is_plain and len(graphs) > 1 and graphs[-2].n_nodes <= _SEARCHED_CELLS:
        graphs, groups = graphs[:-1], groups[:-1]
    best = search(graphs[-1], rules, _restricted(start, groups, graphs), COARSE)
    for level in reversed(range(len(graphs) - 1)):
        graph, best.parse = graphs[level], best.parse.take(groups[level + 1])
        moved = sweep(graph, best.parse, REFINE if level else FINEST)
        if rules.has_instances:
            parts, n_parts = graph.components(moved.leaf)
            parse, energy = enforce_instances(
                graph.contract(parts, n_parts), moved.merged(parts, n_parts)
            )
            best.update(parse.take(parts), energy)
        else:
            best.update(moved, moved.energy(graph))
    return best


def relabel_regions(grid: Grid, start: Labelling) -> PixelParse | None:
    """Relabel whole instances, and move no outline. Return None if `start` breaks a layout."""
    groups, n_groups = grid.lattice.components(start.leaf)
    regions, base = grid.contract(groups, n_groups)
    parse = _merged(start, groups, n_groups)
    if start.leaves.rules.has_layout and not is_finite(parse.energy(regions)):
        return None
    parse, energy = enforce_instances(regions, parse)
    result = PixelParse(parse.leaves, _paint(parse.leaf, groups), [base + energy])
    return result if is_finite(energy) else None


def search(graph: Graph, rules: Rules, start: Labelling | None, schedule: Schedule) -> BestParse:
    """Find a parse that is no worse than `start`. The schedule is `FULL` or `COARSE`."""
    best = BestParse()

    def improve(parse: Labelling) -> None:
        best.update(*enforce_instances(graph, sweep(graph, parse, schedule)))

    if start is not None:
        best.update(start.pruned(), start.energy(graph))
        improve(start)
    improve(_first_parse(graph, rules, schedule))
    if not is_finite(best.history[-1]):
        for parse in _uniform_parses(graph, rules):
            best.update(parse, parse.energy(graph))
            improve(parse)
    if schedule is FULL and (exact := label_exactly(graph, best.parse)) is not None:
        best.update(*enforce_instances(graph, exact))

    moves, idle = _tree_moves(graph, rules, schedule), 0
    for move in cycle(moves):
        n_accepted = len(best.history)
        if not (parse := move(best.parse)).same_as(best.parse):
            improve(parse)
        idle = idle + 1 if len(best.history) == n_accepted else 0
        if idle == len(moves):
            break
    return best


def _tree_moves(
    graph: Graph, rules: Rules, schedule: Schedule
) -> list[Callable[[Labelling], Labelling]]:
    """List the moves that can change productions."""
    if rules.is_plain and graph.n_nodes > MAX_GROUPS:
        return []
    return [
        partial(regroup_disputed, graph, rules),
        partial(regroup_detached, graph, rules),
        partial(reparse, graph, schedule=schedule),
    ]


def enforce_instances(graph: Graph, parse: Labelling) -> tuple[Labelling, float]:
    """Apply the charge per instance and the limit on their number, which cuts ignore.

    Those are ``each`` and ``most`` in a grammar. Returns the new parse and its exact energy.
    """
    parse = merge_instances(graph, parse).pruned()
    if not is_finite(energy := parse.energy(graph)) and parse.leaves.kinds:
        # An instance may hold two productions of one symbol. Re-parsing it chooses one.
        parse = merge_instances(graph, reparse(graph, parse, FULL))
        energy = parse.energy(graph)
    return parse, energy


def _first_parse(graph: Graph, rules: Rules, schedule: Schedule) -> Labelling:
    """Parse bottom-up. On coarse cells, first try a large grammar on a flat parse's regions."""
    is_large = len(rules.cost) > _MANY_PRODUCTIONS and not (rules.has_instances or rules.is_plain)
    if is_large and schedule is COARSE:
        [flat] = parse_bottom_up(graph, rules.flat, rules.flat.options[rules.flat.start])
        parse = regroup_detached(graph, rules, flat)
        if np.average(parse.classes() != flat.classes(), weights=graph.sizes) < _FEW_PIXELS:
            return parse
    return parse_bottom_up(graph, rules, rules.options[rules.start])[0]


def _uniform_parses(graph: Graph, rules: Rules) -> list[Labelling]:
    """List parses with a single leaf, which break no rule of layout."""
    steps = [step for option in rules.options[rules.start] for step in rules.steps[option]]
    paths = [path for step in steps for _, path in rules.routes(step).values()]
    index = np.zeros(graph.n_nodes, np.uint32)
    return [Labelling(leaves_of(rules, [path]), index) for path in paths]


def reparse(graph: Graph, parse: Labelling, schedule: Schedule) -> Labelling:
    """Replace each subtree below the root by a fresh one, if that is better.

    An edge that leaves a region is charged higher up, so regions are independent. On coarse cells,
    a tree is left alone if regrouping can give each of its leaves a group.
    """
    if schedule is COARSE and len(parse.leaves) <= MAX_GROUPS and not parse.leaves.kinds:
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
        fresh = merge_instances(region, fresh)
        if subtree.leaves.conflicts().any() or is_lower(
            fresh.energy(region), subtree.energy(region)
        ):
            subtree = fresh
        subtree = reparse(region, subtree, schedule)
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


def _restricted(
    start: Labelling | None, groups: list[Array], graphs: list[Graph]
) -> Labelling | None:
    """Express a labelling of the pixels on the last of `graphs`."""
    if start is not None:
        for numbers, graph in zip(groups, graphs, strict=True):
            start = _merged(start, numbers, graph.n_nodes)
    return start


def _merged(parse: Labelling, groups: Array, n_groups: int) -> Labelling:
    return Labelling(parse.leaves, group_values(parse.leaf, groups, n_groups).astype(np.uint32))


def _on_pixels(best: BestParse, groups: Array, base: float) -> PixelParse:
    parse = best.parse.pruned()
    history = [base + energy if is_finite(energy) else np.inf for energy in best.history]
    return PixelParse(parse.leaves, _paint(parse.leaf, groups), history)


def _paint(values: Array, groups: Array) -> Array:
    """Return the value of each pixel's group, in the least type that holds it. Group -1 gets 0."""
    return look_up(np.append(values, 0).astype(np.min_scalar_type(values.max())), groups)
