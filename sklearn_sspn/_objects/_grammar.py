"""Grammars of objects on a background."""

from sklearn_sspn.grammar import Grammar, Repeated
from sklearn_sspn.grammar._internal import Symbol, symbol_of


def object_symbols(grammar: Grammar) -> set[Symbol]:
    """Return the symbols that are repeated, and all that can lie within those."""
    inner: set[Symbol] = set()
    # Heads come before their constituents.
    for head in grammar.nonterminals:
        items = (item for p in grammar.productions_of(head) for item in p.body)
        inner |= {symbol_of(item) for item in items if head in inner or isinstance(item, Repeated)}
    return inner
