"""The Grammar class, the checks that span its productions, and the functions that set its weights.

`Structure` records which symbol lies below which. Copies that differ only in weights share it, and
keep their productions in the same order.
"""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from numbers import Real
from typing import Any, NoReturn, Self, TypeAlias

from sklearn_sspn.grammar._production import (
    MAX_PRODUCTIONS,
    MAX_WEIGHT,
    PRICES,
    TOO_MANY_PRODUCTIONS,
    ClassName,
    Constituent,
    Fault,
    GrammarError,
    PartError,
    Production,
    Repeated,
    Symbol,
    closest,
    did_you_mean,
    name_list,
    reweigh,
    shorten,
    spell_number,
    symbol_of,
)
from sklearn_sspn.grammar._text import GrammarSource, load, write_html, write_text

MAX_HEIGHT = 64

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


def _check_prices(productions: Sequence[Production], explain: Explain) -> None:
    for index, production in enumerate(productions[1:], 1):
        for name in PRICES:
            if getattr(production, name) is not None:
                message = f"'{name}' holds for the whole grammar. Move it to the first production."
                raise explain(Fault(message, index, name))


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


class Grammar:
    """A non-recursive grammar that says how regions divide into parts and classes.

    Grammars are immutable and compare by value. ``str(grammar)`` is the text form, which
    :meth:`from_text` reads back to an equal grammar. See :ref:`grammar_format`.

    Parameters
    ----------
    productions : iterable of Production
        The head of the first is the start symbol.

    Raises
    ------
    GrammarError
        If the grammar is recursive, has an unreachable head or the same production twice, has a
        boundary greater than one above it, or exceeds 10,000 productions or a height of 64.

    Examples
    --------
    >>> from sklearn_sspn.grammar import Grammar
    >>> grammar = Grammar.from_text('''
    ...     Street -> wall Ground [boundary=6]
    ...     Ground -> road Vehicle [boundary=4] | lawn bench [boundary=3, cost=0.2]
    ...     Vehicle -> car | bus
    ... ''')
    >>> print(grammar)
    Street  -> wall Ground  [boundary=6]
    Ground  -> road Vehicle [boundary=4]
             | lawn bench   [boundary=3, cost=0.2]
    Vehicle -> car | bus
    >>> grammar.terminals
    ('wall', 'road', 'lawn', 'bench', 'car', 'bus')
    """

    _productions: tuple[Production, ...]
    _structure: Structure
    _source: GrammarSource | None

    def __init__(self, productions: Iterable[Production]) -> None:
        self._build(_as_productions(productions), None)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read a grammar from its text form.

        Parameters
        ----------
        text : str
            One rule a line, as described in :ref:`grammar_format`.

        Returns
        -------
        Grammar
            The grammar. Later errors about it still point into the text.

        Raises
        ------
        GrammarError
            With the line and column of the first fault.
        """
        if not isinstance(text, str):
            raise TypeError(
                f"The text of a grammar must be a string, got {type(text).__name__}. "
                "To read a file, use Grammar.from_file."
            )
        return cls._from_source(GrammarSource(str(text)))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a grammar from a text file.

        Parameters
        ----------
        path : str or path-like
            A file in UTF-8, or in UTF-16 with a byte order mark.

        Returns
        -------
        Grammar
            The grammar. Later errors about it still point into the file.

        Raises
        ------
        GrammarError
            With the file, line and column of the first fault.
        """
        return cls._from_source(load(path))

    @property
    def productions(self) -> tuple[Production, ...]:
        """The productions, in the order given."""
        return self._productions

    @property
    def start(self) -> str:
        """The symbol that covers the whole image."""
        return self._productions[0].head

    @property
    def nonterminals(self) -> tuple[str, ...]:
        """The heads, each before every head in its bodies."""
        return tuple(self._structure.alternatives)

    @property
    def terminals(self) -> tuple[Symbol, ...]:
        """The class names and labels, in order of first appearance."""
        return self._structure.terminals

    def productions_of(self, head: str) -> tuple[Production, ...]:
        """List the alternatives of one head.

        Parameters
        ----------
        head : str
            One of :attr:`nonterminals`.

        Returns
        -------
        tuple of Production
            Its productions, in the order given.

        Raises
        ------
        GrammarError
            If the grammar has no such head.
        """
        indices = self._structure.alternatives.get(head)
        if indices is None:
            hint = did_you_mean(str(head), self.nonterminals)
            raise GrammarError(f"The grammar has no head {shorten(repr(head))}.{hint}")
        return tuple(self._productions[index] for index in indices)

    @classmethod
    def _from_source(cls, source: GrammarSource) -> Self:
        grammar = cls.__new__(cls)
        grammar._build(tuple(written.production for written in source.read()), source)
        return grammar

    def _build(self, productions: tuple[Production, ...], source: GrammarSource | None) -> None:
        vars(self).update(_productions=productions, _source=source)  # for _explain
        productions = drop_needless_quotes(productions, self._explain)
        vars(self).update(_productions=productions, _structure=analyse(productions, self._explain))
        check_ordering(productions, self._structure, self._explain)
        _check_prices(productions, self._explain)

    def _reweighted(self, productions: Iterable[Production]) -> Self:
        """Swap in productions that differ in their weights alone, keeping the analysis."""
        grammar = type(self).__new__(type(self))
        vars(grammar).update(vars(self), _productions=tuple(productions))
        check_ordering(grammar._productions, self._structure, grammar._explain)
        return grammar

    def _explain(self, fault: Fault) -> GrammarError:
        """Make the error for a fault, pointing into the text if there is any."""
        if self._source is not None:
            return self._source.explain(fault)
        production = shorten(str(self._productions[fault.production]))
        return GrammarError(f"In '{production}': {fault.message}")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Grammar):
            return NotImplemented
        return self._productions == other._productions

    def __hash__(self) -> int:
        return hash(self._productions)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Grammar is immutable. Build a new one from its productions.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A Grammar is immutable. Build a new one from its productions.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Plain strings in the stable text form: stored grammars outlive changes to this class,
        # and are checked again when loaded.
        return {"text": str(self), "source": self._source and dict(vars(self._source))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        source = GrammarSource(**state["source"]) if state["source"] else None
        vars(self).update(vars(self.from_text(state["text"])), _source=source)

    def __str__(self) -> str:
        return write_text(self._productions)

    def __repr__(self) -> str:
        text = "\n".join(map(str, self._productions))
        if len(text) <= 300:
            return f"Grammar.from_text({text!r})"
        return (
            f"<Grammar of {shorten(self.start)}: {len(self.productions)} productions, "
            f"{len(self.nonterminals)} nonterminals, {len(self.terminals)} terminals>"
        )

    def _repr_html_(self) -> str:
        return write_html(self._productions)


def _as_productions(productions: Iterable[Production]) -> tuple[Production, ...]:
    if isinstance(productions, str) or not isinstance(productions, Iterable):
        raise TypeError(
            f"Grammar takes a list of Production objects, got {type(productions).__name__}. "
            "To read text or a file, use Grammar.from_text or Grammar.from_file."
        )
    result = tuple(islice(productions, MAX_PRODUCTIONS + 1))
    for item in result:
        if not isinstance(item, Production):
            raise TypeError(
                f"Grammar takes Production objects, got {shorten(repr(item))}. "
                "To read text, use Grammar.from_text."
            )
    if not result:
        raise GrammarError("A grammar needs at least one production.")
    if len(result) > MAX_PRODUCTIONS:
        raise GrammarError(TOO_MANY_PRODUCTIONS)
    return result


def as_grammar(grammar: Grammar | str) -> Grammar:
    """Return a grammar, reading it first if it is text."""
    if isinstance(grammar, str):
        return Grammar.from_text(grammar)
    if not isinstance(grammar, Grammar):
        raise TypeError(
            f"grammar must be a Grammar or its text; got {type(grammar).__name__}. "
            "For a file, use Grammar.from_file."
        )
    return grammar


def with_weights(
    grammar: Grammar,
    boundaries: Sequence[float | None],
    costs: Sequence[float | None],
    eaches: Sequence[float | None],
    biases: Sequence[Sequence[float] | None] | None = None,
) -> Grammar:
    """Set the weights, from one value per production; those that do not apply are ignored."""
    biases = [p.bias for p in grammar.productions] if biases is None else biases
    rows = zip(grammar.productions, boundaries, costs, eaches, biases, strict=True)
    return grammar._reweighted(reweigh(*row) for row in rows)


def clear_weights(grammar: Grammar) -> Grammar:
    """Make every weight unwritten. The price of an exception stays, since it sets the rules."""
    unwritten = [None] * len(grammar.productions)
    return with_weights(grammar, unwritten, unwritten, unwritten, unwritten)


def fill_weights(grammar: Grammar) -> Grammar:
    """Write the defaults: cost and each 0, and the boundary nearest 1 that the ordering allows."""
    # Both ends of the range can only fall on the way down, so the defaults agree with each other.
    boundaries = [
        min(max(1.0, least), greatest) if production.boundary is None else production.boundary
        for production, (least, greatest) in zip(
            grammar.productions, boundary_ranges(grammar), strict=True
        )
    ]
    costs = [production.cost or 0.0 for production in grammar.productions]
    eaches = [production.each or 0.0 for production in grammar.productions]
    return with_weights(grammar, boundaries, costs, eaches)


def rules_of(grammar: Grammar) -> list[Production]:
    """List the productions that have a hard rule, an ``each`` above 0, or an alternative."""
    options = grammar._structure.alternatives
    return [
        p for p in grammar.productions if p.layout or p.most or p.each or len(options[p.head]) > 1
    ]


def boundary_ranges(grammar: Grammar) -> list[tuple[float, float]]:
    """Find, per production, the least and greatest boundary that the other written ones allow.

    A production without a boundary takes no part in the ordering rule, and gets (0, inf).
    """
    written = [production.boundary for production in grammar.productions]
    below = grammar._structure.greatest_below(written)
    above = grammar._structure.least_above(written)
    return [
        (least, greatest) if production.has_boundary else (0.0, math.inf)
        for production, least, greatest in zip(grammar.productions, below, above, strict=True)
    ]


def order_boundaries(grammar: Grammar, boundaries: Sequence[float]) -> list[float]:
    """Cap each proposed boundary at the least one above it; 0 where a production has none."""
    proposed = [
        float(value) if production.has_boundary else None
        for production, value in zip(grammar.productions, boundaries, strict=True)
    ]
    caps = grammar._structure.least_above(proposed)
    return [
        0.0 if value is None else min(value, cap) for value, cap in zip(proposed, caps, strict=True)
    ]


def scale_boundaries(grammar: Grammar, factor: float | Mapping[str, float]) -> Grammar:
    """Fill the weights, then multiply the boundaries by one factor or by one per head."""
    factors = _factor_per_head(grammar, factor)
    grammar = fill_weights(grammar)
    productions = grammar.productions
    wanted = [(p.boundary or 0.0) * factors.get(p.head, 1.0) for p in productions]
    allowed = order_boundaries(grammar, wanted)
    if max(allowed) > MAX_WEIGHT:
        raise ValueError(
            f"boundary_factor makes a boundary of {max(allowed):g}, but the limit is 1e12. "
            "Use a smaller factor."
        )
    capped = {
        production.head: f"{production.head} from {wish:g} to {value:g}"
        for production, wish, value in zip(productions, wanted, allowed, strict=True)
        if value < wish and not math.isclose(value, wish)
    }
    if capped:
        warnings.warn(
            "boundary_factor would make a boundary greater than one above it, so it was capped: "
            f"{name_list(capped.values())}. Scale the heads above and below alike to avoid it.",
            UserWarning,
            stacklevel=2,
        )
    return with_weights(
        grammar, allowed, [p.cost for p in productions], [p.each for p in productions]
    )


def check_boundary_factor(factor: float | Mapping[str, float], grammar: Grammar | None) -> None:
    """Refuse a bad factor. Without a grammar, the keys of a dict are not checked."""
    if grammar is not None:
        _factor_per_head(grammar, factor)
    elif not isinstance(factor, Mapping):
        _as_factor(factor, "boundary_factor")


def _factor_per_head(grammar: Grammar, factor: float | Mapping[str, float]) -> dict[str, float]:
    heads = grammar.nonterminals
    if not isinstance(factor, Mapping):
        return dict.fromkeys(heads, _as_factor(factor, "boundary_factor"))
    for key in factor:
        if key not in grammar._structure.alternatives:
            raise ValueError(
                f"boundary_factor has the key {key!r}, which is not a head of the grammar."
                f"{did_you_mean(str(key), heads)} The heads are {name_list(heads)}."
            )
    return {key: _as_factor(value, f"boundary_factor[{key!r}]") for key, value in factor.items()}


def _as_factor(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number that is at least 0, got {value!r}.")
    return float(value)
