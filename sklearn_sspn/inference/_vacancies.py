"""The empty leaves that the moves offer to nodes, beside those of the tree."""

from functools import lru_cache

from sklearn_sspn.inference._labelling import Labelling, Leaves, leaves_of
from sklearn_sspn.inference._rules import Path, Rules


def with_vacancies(parse: Labelling) -> Labelling:
    """Return the same parse, with the empty leaves that could join its tree."""
    parse = parse.pruned()
    return Labelling(completed(parse.leaves), parse.leaf)


@lru_cache(maxsize=32)
def completed(leaves: Leaves) -> Leaves:
    """Return `leaves`, followed by the empty leaves that could join them."""
    paths = dict.fromkeys([*leaves.paths, *_vacancies(leaves)])
    if leaves.rules.has_layout:
        paths |= dict.fromkeys(_layers(leaves.rules, list(paths)))
    return leaves_of(leaves.rules, paths)


def _vacancies(leaves: Leaves) -> list[Path]:
    """List some of the empty leaves, of which there can be exponentially many.

    A constituent with no choice below it, or a repeated one, offers its cheapest leaf of each
    class. Of all others, the cheapest of each class is taken.
    """
    rules = leaves.rules
    taken = _prefixes(list(leaves.paths))
    tree_nodes = sorted({(prefix[:-1], rules.production[prefix[-1]]) for prefix in taken})
    vacancies: list[Path] = []
    cheapest: dict[int, tuple[float, Path]] = {}
    for prefix, production in tree_nodes:
        for step in rules.steps[production]:
            symbol = rules.symbol[step]
            if symbol >= 0 and rules.repeated[step]:
                for first in (s for option in rules.options[symbol] for s in rules.steps[option]):
                    vacancies += [(*prefix, step, *p) for _, p in rules.routes(first).values()]
            elif (*prefix, step) in taken:
                continue
            elif not rules.leads_to_choice(step):
                vacancies += [prefix + path for _, path in rules.routes(step).values()]
            else:
                above = sum(rules.cost[rules.production[earlier]] for earlier in prefix)
                for column, (cost, path) in rules.routes(step).items():
                    route = (above + cost, prefix + path)
                    cheapest[column] = min(route, cheapest.get(column, route))
    return vacancies + [path for _, path in cheapest.values()]


def _layers(rules: Rules, paths: list[Path]) -> list[Path]:
    """List a leaf for each layer of a nest or stack that has none, so that it can be crossed."""
    taken, found = _prefixes(paths), []
    for prefix, production in sorted({(p[:-1], rules.production[p[-1]]) for p in taken}):
        for step in rules.steps[production] if rules.layout[production] else ():
            if (path := (*prefix, step)) not in taken:
                found.append(path + rules.outermost(rules.symbol[step]))
    return found


def _prefixes(paths: list[Path]) -> set[Path]:
    return {path[: depth + 1] for path in paths for depth in range(len(path))}
