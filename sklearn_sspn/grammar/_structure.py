"""The graph of which symbol lies below which, and the checks that span productions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from sklearn_sspn.grammar._errors import Fault, GrammarError, PartError, closest, name_list, shorten
from sklearn_sspn.grammar._production import Production, spell_number
from sklearn_sspn.grammar._symbols import ClassName, Constituent, Repeated, Symbol, symbol_of

MAX_HEIGHT = 64
MAX_PRODUCTIONS = 10_000
TOO_MANY_PRODUCTIONS = (
    f"A grammar may have at most {MAX_PRODUCTIONS:,} productions. Let alternatives share heads "
    "instead of listing every combination."
)

Explain: TypeAlias = Callable[[Fault], GrammarError]


@dataclass(frozen=True)
class Structure:
    """What a grammar's weights leave unchanged, so that reweighted copies can share it."""

    alternatives: dict[str, list[int]]  # each head's productions; parents come before children
    children: tuple[tuple[str, ...], ...]  # each production's distinct nonterminals
    terminals: tuple[Symbol, ...]

    def greatest_below(self, values: Sequence[float | None]) -> list[float]:
        """Find, per production, the greatest value of any production below it, or 0."""
        result = [0.0] * len(values)
        within: dict[str, float] = {}
        for head, indices in reversed(self.alternatives.items()):
            for index in indices:
                result[index] = max([within[child] for child in self.children[index]], default=0.0)
            within[head] = max(max(result[index], values[index] or 0.0) for index in indices)
        return result

    def least_above(self, values: Sequence[float | None]) -> list[float]:
        """Find, per production, the least value of any production above it, or infinity."""
        result = [math.inf] * len(values)
        above = dict.fromkeys(self.alternatives, math.inf)
        for head, indices in self.alternatives.items():
            for index in indices:
                result[index] = above[head]
                value = values[index]
                least = above[head] if value is None else min(above[head], value)
                for child in self.children[index]:
                    above[child] = min(above[child], least)
        return result


def drop_needless_quotes(
    productions: Sequence[Production], explain: Explain
) -> tuple[Production, ...]:
    """Make a plain string of each ClassName that cannot be mistaken for a head."""
    heads = {production.head for production in productions}

    def plain(item: Constituent) -> Constituent:
        symbol = symbol_of(item)
        if not isinstance(symbol, ClassName) or symbol.name in heads:
            return item
        return Repeated(symbol.name) if isinstance(item, Repeated) else symbol.name

    result = []
    for index, production in enumerate(productions):
        body = tuple(map(plain, production.body))
        try:
            result.append(production if body == production.body else replace(production, body=body))
        except PartError as error:
            raise explain(Fault(error.message, index, error.part)) from None
    return tuple(result)


def analyse(productions: Sequence[Production], explain: Explain) -> Structure:
    """Sort the symbols, and refuse duplicates, recursion, unused heads and too great a height."""
    _check_distinct(productions, explain)
    alternatives: dict[str, list[int]] = {}
    for index, production in enumerate(productions):
        alternatives.setdefault(production.head, []).append(index)

    children = []
    terminals: dict[Symbol, None] = {}
    # For each head, its parents, and the first production and position where each one uses it.
    uses: dict[str, dict[str, tuple[int, int]]] = {head: {} for head in alternatives}
    for index, production in enumerate(productions):
        below: dict[str, None] = {}
        for position, symbol in enumerate(map(symbol_of, production.body)):
            if isinstance(symbol, str) and symbol in uses:
                below[symbol] = None
                uses[symbol].setdefault(production.head, (index, position))
            else:
                terminals[symbol] = None
        children.append(tuple(below))

    order = _sort_heads(uses, explain)
    structure = Structure(
        {head: alternatives[head] for head in order}, tuple(children), tuple(terminals)
    )
    for head in order:
        # Without cycles, every unreachable head is one without parents or lies below such a one.
        if not uses[head] and head != productions[0].head:
            message = _unreachable(head, productions[0].head, structure)
            raise explain(Fault(message, alternatives[head][0]))
    _check_height(structure, uses, explain)
    return structure


def check_ordering(
    productions: Sequence[Production], structure: Structure, explain: Explain
) -> None:
    """Refuse a written boundary that exceeds a written one anywhere above it."""
    boundaries = [production.boundary for production in productions]
    for index, cap in enumerate(structure.least_above(boundaries)):
        boundary = boundaries[index]
        if boundary is None or boundary <= cap:
            continue
        is_above = structure.greatest_below([float(i == index) for i in range(len(productions))])
        culprit = next(p for i, p in enumerate(productions) if is_above[i] and p.boundary == cap)
        message = (
            f"The boundary {spell_number(boundary)} of {shorten(productions[index].head)} exceeds "
            f"the boundary {spell_number(cap)} of '{shorten(str(culprit))}', which lies above it. "
            "Boundaries may not grow downwards: lower this one or raise that one."
        )
        raise explain(Fault(message, index, "boundary"))


def _check_distinct(productions: Sequence[Production], explain: Explain) -> None:
    seen = set()
    for index, production in enumerate(productions):
        key = (production.head, production.body)
        if key in seen:
            message = (
                f"{shorten(production.head)} already has a production with this body. "
                "Remove one of the two."
            )
            raise explain(Fault(message, index, 0))
        seen.add(key)


def _sort_heads(uses: dict[str, dict[str, tuple[int, int]]], explain: Explain) -> list[str]:
    try:
        return list(TopologicalSorter(uses).static_order())
    except CycleError as error:
        cycle = error.args[1]  # each is a parent of the next, and the last is the first
    message = (
        f"The grammar is recursive: {name_list(cycle, ' -> ')}. A symbol may not occur below "
        "itself. Write '+' after a symbol for any number of it, or quote it if it names a class."
    )
    raise explain(Fault(message, *uses[cycle[-1]][cycle[-2]]))


def _unreachable(head: str, start: str, structure: Structure) -> str:
    match = closest(head, (symbol for symbol in structure.terminals if isinstance(symbol, str)))
    return (
        f"{shorten(head)} is unreachable from the start symbol {shorten(start)}, the first head. "
        "Use it in a body, remove it, or move it to the top if it is the start."
        + ("" if match is None else f" Is {shorten(match)!r} a misspelling of it?")
    )


def _check_height(
    structure: Structure, uses: dict[str, dict[str, tuple[int, int]]], explain: Explain
) -> None:
    level: dict[str, int] = {}
    for head, indices in structure.alternatives.items():
        level[head] = 1 + max((level[parent] for parent in uses[head]), default=0)
        if level[head] > MAX_HEIGHT:
            message = (
                f"A grammar's height may be at most {MAX_HEIGHT}, but {shorten(head)} is on level "
                f"{level[head]}. Merge levels: a production may have many constituents."
            )
            raise explain(Fault(message, indices[0]))
