"""InferSSPN on one graph. Lines are those of the paper's Algorithm 1."""

from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np

from sklearn_sspn.inference import _elimination, _instances, _regroup, _reparse, _sweep
from sklearn_sspn.inference._bottom_up import parse_bottom_up
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, is_finite, is_lower, leaves_of
from sklearn_sspn.inference._rules import Rules

# The number of start productions whose parses are improved, unless the search is pruned.
_STARTS = 2
# A grammar of more productions than this starts from the flat parse, if it can express that but for
# this share of the pixels.
_MANY_PRODUCTIONS, _FEW_PIXELS = 20, 0.01


class Best:
    """The best parse so far, and the falling energies of those before it."""

    parse: Labelling

    def __init__(self) -> None:
        self.history: list[float] = []

    def offer(self, parse: Labelling, energy: float) -> bool:
        """Keep `parse` if it is better, and tell whether it was."""
        if better := not self.history or is_lower(energy, self.history[-1]):
            self.parse = parse
            self.history.append(energy)
        return better


def search(graph: Graph, rules: Rules, start: Labelling | None, *, pruned: bool) -> Best:
    """Find a parse that is no worse than `start`. With `pruned`, skip moves that rarely gain."""
    best = Best()
    offer = partial(_improve, graph, best, pruned)
    if start is not None:
        best.offer(start.pruned(), start.energy(graph))
        offer(start)
    # The first pass has no tree to go by: lines 3 to 5, 7 and 12 to 17.
    for parse in _first_parses(graph, rules, pruned):
        offer(parse)
    if not is_finite(best.history[-1]):
        for parse in _uniform_parses(graph, rules):
            best.offer(parse, parse.energy(graph))
            offer(parse)
    if not pruned and (exact := _elimination.label_exactly(graph, best.parse)) is not None:
        best.offer(*settle(graph, exact))

    moves, idle = _tree_moves(graph, rules, pruned), 0
    for move in cycle(moves):  # line 6
        n_accepted = len(best.history)
        if not (parse := move(best.parse)).same_as(best.parse):
            offer(parse)
        idle = idle + 1 if len(best.history) == n_accepted else 0
        if idle == len(moves):
            break
    return best  # line 18


def _tree_moves(graph: Graph, rules: Rules, pruned: bool) -> list[Callable[[Labelling], Labelling]]:
    """List the moves that can change productions."""
    if rules.is_plain and graph.n_nodes > _regroup.MAX_GROUPS:
        return []
    return [
        partial(_regroup.regroup_disputed, graph, rules),
        partial(_regroup.regroup_detached, graph, rules),
        partial(_reparse.reparse, graph, pruned=pruned),  # lines 7 to 11
    ]


def _improve(graph: Graph, best: Best, pruned: bool, parse: Labelling) -> None:
    """Move the outlines of a parse, and keep it if it is the best."""
    rules = parse.leaves.rules
    moved = _sweep.sweep(graph, parse, pruned=pruned, once=pruned and not rules.has_layout)
    settled, energy = settle(graph, moved)
    best.offer(settled, energy)
    if rules.has_instances and not settled.same_as(moved):
        # Instances have gone, and their neighbours may close in.
        closed = _sweep.sweep(graph, settled, pruned=pruned, new_instances=False)
        best.offer(*settle(graph, closed))


def settle(graph: Graph, parse: Labelling) -> tuple[Labelling, float]:
    """Make a parse that ignored instances pay for them and obey them. Return it and its energy."""
    parse = _instances.merge_instances(graph, parse).pruned()
    if not is_finite(energy := parse.energy(graph)) and parse.leaves.kinds:
        parse = _instances.merge_instances(graph, _reparse.reparse(graph, parse))
        energy = parse.energy(graph)
    return parse, energy


def _first_parses(graph: Graph, rules: Rules, pruned: bool) -> list[Labelling]:
    """Parse bottom-up. With `pruned`, first try a large grammar on the flat parse's regions."""
    if (
        pruned
        and len(rules.cost) > _MANY_PRODUCTIONS
        and not (rules.has_instances or rules.is_plain)
    ):
        [flat] = parse_bottom_up(graph, rules.flat, rules.flat.options[rules.flat.start])
        parse = _regroup.regroup_detached(graph, rules, flat)
        if np.average(parse.classes() != flat.classes(), weights=graph.sizes) < _FEW_PIXELS:
            return [parse]
    return parse_bottom_up(graph, rules, rules.options[rules.start])[: 1 if pruned else _STARTS]


def _uniform_parses(graph: Graph, rules: Rules) -> list[Labelling]:
    """List parses with a single leaf, which break no rule of layout."""
    steps = [step for option in rules.options[rules.start] for step in rules.steps[option]]
    paths = [path for step in steps for _, path in rules.routes(step).values()]
    index = np.zeros(graph.n_nodes, np.uint32)
    return [Labelling(leaves_of(rules, [path]), index) for path in paths]
