"""What a production's body is made of, and how each item is spelt."""

from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

from sklearn_sspn.grammar._errors import GrammarError, shorten

ESCAPES = {"\\": "\\", '"': '"', "'": "'", "n": "\n", "r": "\r", "t": "\t"}
_ESCAPED = {character: f"\\{code}" for code, character in ESCAPES.items() if code != "'"}

LABEL_RANGE = range(-(2**63), 2**64)
LABEL_TOO_LARGE = "A label must fit in a 64-bit integer. If this is a class name, quote it."


@dataclass(frozen=True)
class ClassName:
    """A quoted token: a class name, even if the grammar has a head of the same spelling.

    A :class:`Grammar` replaces it by the plain string wherever that means the same.

    Parameters
    ----------
    name : str
        The name of the class.

    Examples
    --------
    >>> from sklearn_sspn.grammar import Grammar
    >>> Grammar.from_text('Cell -> "Cell" "cell wall"').terminals
    (ClassName(name='Cell'), 'cell wall')
    """

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise GrammarError(f"A class name must be a string, got {shorten(repr(self.name))}.")
        object.__setattr__(self, "name", str(self.name))

    def __str__(self) -> str:
        return _quote(self.name)


Symbol: TypeAlias = str | int | ClassName


@dataclass(frozen=True)
class Repeated:
    """Any number of connected instances of a symbol, written ``Cell+``.

    Parameters
    ----------
    symbol : str, int or ClassName
        The nonterminal or terminal that is repeated.

    Examples
    --------
    >>> from sklearn_sspn.grammar import Production, Repeated
    >>> print(Production("Smear", (0, Repeated("Cell")), each=500))
    Smear -> 0 Cell+ [each=500]
    """

    symbol: Symbol

    def __post_init__(self) -> None:
        object.__setattr__(self, "symbol", as_symbol(self.symbol))

    def __str__(self) -> str:
        return f"{spell(self.symbol)}+"


Constituent: TypeAlias = Symbol | Repeated


def as_symbol(value: object) -> Symbol:
    """Check a symbol, and turn NumPy's scalars into Python's."""
    if isinstance(value, ClassName):
        return value
    if isinstance(value, str):
        return str(value)
    if not isinstance(value, Integral):
        raise GrammarError(
            "A symbol must be a string, an integer label or a ClassName, "
            f"got {shorten(repr(value))}."
        )
    if int(value) not in LABEL_RANGE:
        raise GrammarError(LABEL_TOO_LARGE)
    return int(value)


def symbol_of(constituent: Constituent) -> Symbol:
    """Take the ``+`` off a constituent, if it has one."""
    return constituent.symbol if isinstance(constituent, Repeated) else constituent


def name_or_label(terminal: Symbol) -> str | int:
    """Take the quotes off a terminal, if it has any."""
    return terminal.name if isinstance(terminal, ClassName) else terminal


def is_bare_name(name: str) -> bool:
    """Tell whether a name can be written without quotes, as every head must."""
    return (
        name[:1].isidentifier()
        and name.replace("-", "_").replace(".", "_").isidentifier()
        and name.isprintable()
    )


def spell(constituent: Constituent) -> str:
    """Write a constituent as the reader expects it."""
    if isinstance(constituent, str) and not is_bare_name(constituent):
        return _quote(constituent)
    return str(constituent)


def _quote(name: str) -> str:
    return f'"{"".join(map(_escape, name))}"'


def _escape(character: str) -> str:
    if character in _ESCAPED:
        return _ESCAPED[character]
    if character.isprintable():
        return character
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
