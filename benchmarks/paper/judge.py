"""Score an answer from the grammar's productions alone, without the package's inference."""

from dataclasses import dataclass

import numpy as np

from benchmarks.paper.problem import contrast
from sklearn_sspn import Grammar, Node, Parse
from sklearn_sspn._utils import Array


@dataclass(frozen=True)
class Verdict:
    """The classes, the flat MRF's energy, and whether the paths form a parse.

    The energy is infinite if two neighbours use different productions at one node. It is finite
    if only separate places do, but the answer is then still not `valid`.
    """

    labels: Array
    energy: float
    valid: bool


def judge(steps: Array, costs: Array, grammar: Grammar, image: Array) -> Verdict:
    """Walk down the tree that the paths spell out, adding up each node's terms."""
    down, right = contrast(image)
    pairs = [(np.s_[:-1, :], np.s_[1:, :], down), (np.s_[:, :-1], np.s_[:, 1:], right)]
    labels = np.empty(costs.shape[:2], int)
    energy, valid = 0.0, True
    pending: list[tuple[object, int, Array]] = [(grammar.start, 0, np.ones(labels.shape, bool))]
    while pending:
        symbol, depth, region = pending.pop()
        if isinstance(symbol, int):
            labels[region] = symbol
            energy += costs[region, symbol].sum(dtype=float)
            continue
        numbers, slots = np.divmod(steps[depth], 2)
        used = np.unique(numbers[region])
        valid &= len(used) == 1
        for p, q, _ in pairs:
            if (region[p] & region[q] & (numbers[p] != numbers[q])).any():
                energy = np.inf
        for number in used:
            production = grammar.productions[number]
            if production.head != symbol:
                raise ValueError(f"A path divides {symbol} with '{production}'.")
            part = region & (numbers == number)
            energy += (production.cost or 0) * part.sum()
            for p, q, weights in pairs:
                outline = part[p] & part[q] & (slots[p] != slots[q])
                energy += (production.boundary or 0) * weights[outline].sum()
            children = [(s, depth + 1, part & (slots == i)) for i, s in enumerate(production.body)]
            pending += [child for child in children if child[2].any()]
    return Verdict(labels, float(energy), valid)


def parse_steps(parse: Parse) -> Array:
    """Write a parse as one path per pixel."""
    numbers = {production: i for i, production in enumerate(parse.grammar.productions)}
    level: list[Node] = [parse.root]
    planes = []
    while level[0].production is not None:
        plane = np.empty(parse.labels.shape, int)
        for node in level:
            assert node.production is not None
            for position, child in enumerate(node.children):
                # The second child is in the second slot even if both have the same symbol.
                slot = position or node.production.body.index(child.symbol)
                plane[child.mask] = 2 * numbers[node.production] + slot
        planes.append(plane)
        level = [child for node in level for child in node.children]
    return np.array(planes)


def accuracy(predicted: Array, truth: Array) -> float:
    """Return the share of the labelled pixels that are right."""
    return float((predicted == truth)[truth >= 0].mean())
