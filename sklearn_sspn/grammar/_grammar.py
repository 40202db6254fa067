"""The Grammar class."""

import os
from collections.abc import Iterable
from itertools import islice
from typing import Any, NoReturn, Self

from sklearn_sspn.grammar._errors import Fault, GrammarError, did_you_mean, shorten
from sklearn_sspn.grammar._production import Production
from sklearn_sspn.grammar._reader import Source, load
from sklearn_sspn.grammar._structure import (
    MAX_PRODUCTIONS,
    TOO_MANY_PRODUCTIONS,
    Structure,
    analyse,
    check_ordering,
    drop_needless_quotes,
)
from sklearn_sspn.grammar._symbols import Symbol
from sklearn_sspn.grammar._writer import write_html, write_text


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
    _source: Source | None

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
        return cls._from_source(Source(str(text)))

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
    def _from_source(cls, source: Source) -> Self:
        grammar = cls.__new__(cls)
        grammar._build(tuple(written.production for written in source.read()), source)
        return grammar

    def _build(self, productions: tuple[Production, ...], source: Source | None) -> None:
        vars(self).update(_productions=productions, _source=source)  # for _explain
        productions = drop_needless_quotes(productions, self._explain)
        vars(self).update(_productions=productions, _structure=analyse(productions, self._explain))
        check_ordering(productions, self._structure, self._explain)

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
        source = Source(**state["source"]) if state["source"] else None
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
