"""InferSSPN on one graph: parse bottom-up, then re-parse regions until nothing improves."""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._bottom_up import parse_bottom_up
from sklearn_sspn.inference._chart import MAX_REGIONS, parse_exactly
from sklearn_sspn.inference._expansion import expand
from sklearn_sspn.inference._fusion import ROUNDING
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._grouping import by_component, by_dispute
from sklearn_sspn.inference._instances import merge_instances
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._rules import Path, Rules

# The number of start productions whose parses are improved before the best is chosen.
_STARTS = 2


class Search:
    """One search for a low-energy parse of `graph`.

    With `pruned`, moves that rarely gain are left out.
    """

    def __init__(self, graph: Graph, rules: Rules, *, pruned: bool) -> None:
        self.graph, self.rules, self.pruned = graph, rules, pruned
        self.history: list[float] = []
        self._tried: set[tuple[object, ...]] = set()
        self.best: Labelling

    def run(self, start: Labelling | None = None) -> Labelling:
        """Return a parse that is no worse than `start`."""
        graph, rules = self.graph, self.rules
        if start is not None:
            self._offer(start)
            self._offer(self._polished(start))
        roots = rules.options[rules.start]
        candidates = sorted(parse_bottom_up(graph, rules, roots), key=lambda c: c.energy)
        for candidate in candidates[:_STARTS]:
            self._offer(self._polished(candidate.labelling(rules)))
        if rules.is_plain and len(graph) > MAX_REGIONS:
            return self.best

        while True:
            n_accepted = len(self.history)
            self._regroup(by_dispute(graph, self.best))
            self._regroup(by_component(graph, self.best))
            # Regrouping has already found the best tree over a few leaves.
            solved = self.pruned and len(self.best.leaves) <= MAX_REGIONS
            skip = solved and not rules.has_instances
            if not skip and (reparsed := self._reparsed(self.best)) is not self.best:
                self._offer(reparsed)
                self._offer(self._polished(reparsed, found=False))
            if rules.has_instances:
                self._offer(self._polished(self.best, found=False))
            if len(self.history) == n_accepted:
                return self.best

    def _offer(self, labelling: Labelling) -> None:
        """Keep `labelling` if it is the best so far."""
        energy = labelling.energy(self.graph)
        if not self.history or is_lower(energy, self.history[-1]):
            self.best = labelling.pruned()
            self.history.append(energy)

    def _polished(self, labelling: Labelling, found: bool = True) -> Labelling:
        """Move the outlines, keeping the productions."""
        moved = expand(self.graph, labelling, pruned=self.pruned, found=found)
        return self.settled(moved) if self.rules.has_instances else moved

    def settled(self, labelling: Labelling) -> Labelling:
        """Make a labelling that ignored instances pay for them, and be a valid parse."""
        labelling = merge_instances(self.graph, labelling)
        if labelling.energy(self.graph) == np.inf:
            labelling = self._reparsed(labelling)
        return labelling

    def _regroup(self, groups: Array) -> None:
        """Find the best tree over a few `groups` of nodes exactly, and improve it."""
        if not self._is_new(groups):
            return
        roots = self.rules.options[self.rules.start]
        small = self.graph.contract(groups, int(groups.max()) + 1)
        parse = parse_exactly(small, self.rules, roots).take(groups)
        if not _same_parse(parse, self.best):
            self._offer(self._polished(parse))

    def _reparsed(self, labelling: Labelling) -> Labelling:
        """Parse the region of each node below the root afresh, and keep what is better.

        An edge that leaves a region is charged higher up, so regions are independent.
        """
        graph, rules = self.graph, self.rules
        pending: list[tuple[Path, Array]] = [((), np.arange(len(graph)))]
        while pending:
            prefix, region = pending.pop()
            for step, nodes in list(labelling.children(graph, region, len(prefix))):
                if not rules.leads_to_choice(step):
                    continue
                path, options = (*prefix, step), rules.options[rules.symbol[step]]
                if rules.repeated[step]:
                    # Another production could join it to a neighbour: merging deals with that.
                    options = [labelling.leaves.productions[labelling.index[nodes[0]], len(path)]]
                    if not rules.chooses_below(options[0]):
                        continue
                present = labelling.take(nodes).pruned(len(path))
                if (better := self._better(nodes, options, present)) is not None:
                    labelling = labelling.grafted(nodes, path, better)
                pending.append((path, nodes))
        return labelling

    def _better(self, nodes: Array, options: list[int], present: Labelling) -> Labelling | None:
        """Return a parse of `nodes` as one of `options` that improves on `present`, if found."""
        valid = not present.leaves.conflicts().any()
        if not self._is_new(nodes, *options) and valid:
            return None
        region = self.graph.subgraph(nodes)
        candidates = parse_bottom_up(region, self.rules, options)
        best = min(candidates, key=lambda candidate: candidate.energy)
        energy = present.energy(region) if valid else np.inf
        if not is_lower(best.energy, energy):
            return None
        fresh = best.labelling(self.rules)
        if self.rules.has_instances:
            fresh = min(fresh, merge_instances(region, fresh), key=lambda p: p.energy(region))
        return fresh if is_lower(fresh.energy(region), energy) else None

    def _is_new(self, array: Array, *context: int) -> bool:
        """Tell whether a move has inputs that it has not had before."""
        key = (hash(array.tobytes()), *context)
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new


def is_lower(energy: float, than: float) -> bool:
    """Tell whether an energy is lower than another by more than rounding error."""
    return energy + ROUNDING * abs(energy) < than


def _same_parse(first: Labelling, second: Labelling) -> bool:
    merged, numbers = first.extended(second.leaves.paths)
    return np.array_equal(merged.index, numbers[second.index])
