"""Productions, the symbols that they are made of, and the errors that they raise.

The errors come first, then symbols and their spelling, then `Production` with the checks that
need no other production.
"""

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from numbers import Integral, Real
from typing import NamedTuple, TypeAlias

from sklearn_sspn._utils import listing

# A part of a production: "head", the name of a weight, or a position in the body.
Part: TypeAlias = str | int

_CONTEXT = 60  # characters quoted on either side of the caret


class GrammarError(ValueError):
    """A grammar is malformed, or does not fit the classes that it is used with.

    Parameters
    ----------
    message : str
        The cause and the remedy.
    line, column : int, optional
        Where the fault lies, counted in characters from 1.
    text : str, optional
        The line at fault, which is quoted above a caret.
    filename : str, optional
        The file that the line is in.

    Notes
    -----
    Each parameter is also an attribute. The position is None for a grammar that was built from
    objects, and for a fault that lies on no line.

    Examples
    --------
    >>> from sklearn_sspn.grammar import Grammar, GrammarError
    >>> try:
    ...     Grammar.from_text("Scene -> sky land [boundry=2]")
    ... except GrammarError as error:
    ...     print(error)
    line 1, column 20: Unknown weight 'boundry'. Did you mean 'boundary'?
        Scene -> sky land [boundry=2]
                           ^
    """

    def __init__(
        self,
        message: str,
        line: int | None = None,
        column: int | None = None,
        text: str | None = None,
        filename: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.line = line
        self.column = column
        self.text = text
        self.filename = filename

    def __str__(self) -> str:
        place = [self.filename] if self.filename else []
        if self.line is not None:
            place.append(f"line {self.line}")
        if self.column is not None:
            place.append(f"column {self.column}")
        summary = f"{', '.join(place)}: {self.message}" if place else self.message
        if not self.text or self.column is None:
            return summary
        return f"{summary}\n{_point_at(self.text, self.column - 1)}"


class Fault(NamedTuple):
    """What is wrong with one part of one production, wherever that was written."""

    message: str
    production: int
    part: Part = "head"


class PartError(GrammarError):
    """Raised by a lone production, so that whoever knows its text can point at ``part``."""

    def __init__(self, message: str, part: Part = "head") -> None:
        super().__init__(message)
        self.part = part


def _point_at(text: str, index: int) -> str:
    start, stop = max(0, index - _CONTEXT), index + _CONTEXT
    before = ("..." if start else "") + _visible(text[start:index])
    after = _visible(text[index:stop]) + ("..." if stop < len(text) else "")
    return f"    {before}{after}\n    {' ' * sum(map(_width, before))}^"


def _visible(text: str) -> str:
    # Control characters in a file must not reach the user's terminal.
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def _width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def shorten(text: str, limit: int = 80) -> str:
    """Cut text that is too long for a message."""
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def name_list(items: Iterable[str], separator: str = ", ") -> str:
    """List symbols or classes, whose names may be of any length."""
    return listing(map(shorten, items), separator, limit=30)


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Find the choice that ``word`` most likely misspells, whatever its case."""
    # difflib is quadratic, so both the words and their number are capped.
    folded = {choice[:80].casefold(): choice for choice in islice(choices, 1000)}
    matches = difflib.get_close_matches(word[:80].casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Suggest a spelling, as a sentence to append to a message, or return nothing."""
    match = closest(word, choices)
    return "" if match is None else f" Did you mean {shorten(match)!r}?"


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


WEIGHTS = ("boundary", "cost", "each")
HARD_RULES = ("layout", "axis", "most")
PRICES = ("exception", "margin")
KEYS = (*WEIGHTS, "bias", *HARD_RULES, *PRICES)
LAYOUTS = ("nested", "stacked")
MAX_INSTANCES = 10**9
MAX_WEIGHT = 1e12
MAX_CONSTITUENTS = 1000
TOO_MANY_CONSTITUENTS = (
    f"A production may have at most {MAX_CONSTITUENTS:,} constituents. "
    "Group some of them under a head of their own."
)
MAX_PRODUCTIONS = 10_000
TOO_MANY_PRODUCTIONS = (
    f"A grammar may have at most {MAX_PRODUCTIONS:,} productions. Let alternatives share heads "
    "instead of listing every combination."
)


@dataclass(frozen=True)
class Production:
    """One way to divide a region: ``head -> body [weights]``.

    A weight of None is unwritten: it is left to be fitted, or to take its default. Written weights
    are finite and at most 1e12 in magnitude. `layout` and `most` are hard rules, which no parse
    breaks unless the grammar has a price for an `exception`.

    Parameters
    ----------
    head : str
        The symbol that is divided. It starts with a letter or ``_`` and goes on with letters,
        digits, ``_``, ``-`` or ``.``.
    body : tuple
        The constituents. A string is a head if the grammar has that head, and otherwise a class
        name; an integer is a label's value. See also :class:`ClassName` and :class:`Repeated`.
    boundary : float, optional
        The price of a unit of outline between constituents, at least 0. Only for a production
        that has a boundary.
    cost : float, optional
        The price of each pixel in the region. It may be negative.
    each : float, optional
        The price of each instance, at least 0. Only for a body with a :class:`Repeated`.
    bias : tuple of float, optional
        For each constituent, what its pixels pay on top of `cost`. It may be negative.
    layout : {"nested", "stacked"}, optional
        ``"nested"``: each constituent lies inside the one before it. ``"stacked"``: going down a
        column, the constituents come in the order written. Only for several constituents.
    axis : int, optional
        The spatial axis along which ``layout="stacked"`` runs. None means -2, down the columns.
        With ``layout="nested"``, the nest holds only within each slice along this axis.
    most : int, optional
        The greatest number of instances of each :class:`Repeated`, at least 1.
    exception, margin : float, optional
        What a region pays to break the grammar's rules: once, and for each of its pixels. They are
        at least 0, and only for a grammar's first production. Without `exception`, no region can.
    comment : str, optional
        A remark that a :class:`Grammar` prints above the production. Comparisons ignore it.

    Examples
    --------
    >>> from sklearn_sspn.grammar import Production
    >>> print(Production("Ground", ("wet road", "Vehicle"), boundary=4))
    Ground -> "wet road" Vehicle [boundary=4]
    >>> print(Production("Cell", ("cytoplasm", "nucleus"), layout="nested"))
    Cell -> cytoplasm nucleus [layout=nested]
    """

    head: str
    body: tuple[Constituent, ...]
    boundary: float | None = None
    cost: float | None = None
    each: float | None = None
    _: KW_ONLY
    bias: tuple[float, ...] | None = None
    layout: str | None = None
    axis: int | None = None
    most: int | None = None
    exception: float | None = None
    margin: float | None = None
    comment: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "head", _as_head(self.head))
        object.__setattr__(self, "body", _as_body(self.body))
        _set_weights(self, self.boundary, self.cost, self.each)
        object.__setattr__(self, "bias", _as_bias(self.bias, self.body))
        for name in PRICES:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as_weight(name, value))
        _check_layout(self)
        object.__setattr__(self, "axis", _as_axis(self))
        object.__setattr__(self, "most", _as_most(self))
        object.__setattr__(self, "comment", _as_comment(self.comment))

    @property
    def has_boundary(self) -> bool:
        """Whether it can divide a region: it has several constituents, or a repeated one."""
        return len(self.body) > 1 or isinstance(self.body[0], Repeated)

    def __str__(self) -> str:
        return f"{self.head} -> {spell_body(self)} {spell_bracket(self)}".rstrip()


def has_instances(production: Production) -> bool:
    """Tell whether ``each`` applies to a production."""
    return Repeated in map(type, production.body)


def reweigh(
    production: Production,
    boundary: float | None,
    cost: float | None,
    each: float | None,
    bias: Iterable[float] | None,
) -> Production:
    """Replace the weights that apply to a production, without checking its body again."""
    result = object.__new__(Production)
    vars(result).update(vars(production), bias=_as_bias(bias, production.body))
    _set_weights(
        result,
        boundary if production.has_boundary else None,
        cost,
        each if has_instances(production) else None,
    )
    if production.each not in (None, result.each):
        # A fitted comment can describe the old value of `each`, so it would now be wrong.
        object.__setattr__(result, "comment", None)
    return result


def spell_body(production: Production) -> str:
    """Write a production's constituents."""
    return " ".join(map(spell, production.body))


def spell_bracket(production: Production) -> str:
    """Write a production's weights and hard rules, or nothing if it has none."""
    values = {name: getattr(production, name) for name in KEYS}
    written = [f"{name}={spell_value(v)}" for name, v in values.items() if v is not None]
    return f"[{', '.join(written)}]" if written else ""


def spell_value(value: object) -> str:
    """Write the value of a key."""
    if isinstance(value, tuple):
        return " ".join(map(spell_number, value))
    return spell_number(value) if isinstance(value, float) else str(value)


def spell_number(value: float) -> str:
    """Write the shortest digits that read back as the same float."""
    return repr(value).removesuffix(".0")


def _as_head(head: object) -> str:
    if not isinstance(head, str) or not is_bare_name(head):
        raise PartError(
            f"{shorten(repr(head))} cannot be a head. A head starts with a letter or '_' and goes "
            "on with letters, digits, '_', '-' or '.'."
        )
    return str(head)


def _as_body(body: object) -> tuple[Constituent, ...]:
    if isinstance(body, str | bytes | set | frozenset) or not isinstance(body, Iterable):
        raise PartError(
            f"A body is a tuple of symbols, such as ('sky', 'Land'), got {shorten(repr(body))}."
        )
    items: list[Constituent] = []
    repeated = set()
    for position, item in enumerate(body):
        if position == MAX_CONSTITUENTS:
            raise PartError(TOO_MANY_CONSTITUENTS, position)
        if not isinstance(item, Repeated):
            items.append(as_symbol(item))
            continue
        if item in repeated:
            raise PartError(
                f"{shorten(str(item))} occurs twice in one body. Once is enough: it already "
                "stands for any number of instances.",
                position,
            )
        repeated.add(item)
        items.append(Repeated(item.symbol))
    if not items:
        raise PartError("A body needs at least one symbol.")
    return tuple(items)


def _as_bias(bias: object, body: tuple[Constituent, ...]) -> tuple[float, ...] | None:
    if bias is None:
        return None
    values = list(islice(bias, len(body) + 1)) if isinstance(bias, Iterable) else []
    if len(values) != len(body):
        raise PartError(
            f"'bias' needs one number for each constituent, and there are {len(body)}. In a "
            "grammar's text they are separated by spaces, as in 'sky land [bias=0.3 0]'.",
            "bias",
        )
    return tuple(_as_weight("bias", value) for value in values)


def _check_layout(production: Production) -> None:
    layout = production.layout
    if layout is None:
        return
    if not isinstance(layout, str) or layout not in LAYOUTS:
        hint = did_you_mean(str(layout), LAYOUTS)
        raise PartError(
            f"'layout' must be nested or stacked, got {shorten(repr(layout))}.{hint}", "layout"
        )
    if len(production.body) < 2:
        raise PartError(
            "A layout arranges several constituents, but this production has one. Put it on the "
            "production that lists the parts, as in 'Cell -> cytoplasm nucleus [layout=nested]'.",
            "layout",
        )
    object.__setattr__(production, "layout", str(layout))


def _as_axis(production: Production) -> int | None:
    if production.axis is None:
        return None
    if production.layout is None:
        raise PartError(
            "'axis' is the direction of a stack, or of the slices that a nest holds in. Add "
            "layout=stacked or layout=nested, or remove it.",
            "axis",
        )
    return _as_integer("axis", production.axis, -3, 2, "Images have two or three spatial axes.")


def _as_most(production: Production) -> int | None:
    if production.most is None:
        return None
    if not has_instances(production):
        raise PartError(
            "'most' limits the number of instances, but no constituent is repeated. Put '+' after "
            "the symbol that is to be counted, as in 'Scene -> background Heart+ [most=1]'.",
            "most",
        )
    return _as_integer("most", production.most, 1, MAX_INSTANCES, "Leave it out for no limit.")


def _as_integer(name: str, value: object, least: int, greatest: int, hint: str) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        if least <= int(value) <= greatest:
            return int(value)
        # repr refuses thousands of digits.
        value = int(value) if abs(int(value)) < 10**40 else "a far larger one"
    raise PartError(
        f"'{name}' must be a whole number from {least} to {greatest:,}, got "
        f"{shorten(repr(value))}. {hint}",
        name,
    )


def _as_comment(comment: object) -> str | None:
    if comment is None:
        return None
    if not isinstance(comment, str):
        raise PartError(f"A comment must be a string or None, got {shorten(repr(comment))}.")
    # A line break would let the rest be read as a rule.
    return " ".join("".join(c if c.isprintable() else " " for c in comment).split()) or None


def _set_weights(production: Production, boundary: object, cost: object, each: object) -> None:
    if boundary is not None and not production.has_boundary:
        raise PartError(
            "A production with one plain constituent divides nothing, so it has no boundary. "
            "Remove this weight.",
            "boundary",
        )
    if each is not None and not has_instances(production):
        raise PartError(
            "'each' is charged per instance, but no constituent is repeated. Remove this weight, "
            "or put '+' after a symbol.",
            "each",
        )
    for name, value in zip(WEIGHTS, (boundary, cost, each), strict=True):
        object.__setattr__(production, name, None if value is None else _as_weight(name, value))


def _as_weight(name: str, value: object) -> float:
    # Testing for float first skips the slow abstract check while weights are being fitted.
    if not isinstance(value, float) and (isinstance(value, bool) or not isinstance(value, Real)):
        raise PartError(f"'{name}' must be a number or None, got {shorten(repr(value))}.", name)
    try:
        number = float(value)
    except OverflowError:
        number = float("inf")
    if not abs(number) <= MAX_WEIGHT:
        raise PartError(
            f"'{name}' must be finite and at most 1e12 in magnitude, got {number}.", name
        )
    if number < 0 and name not in ("cost", "bias"):
        raise PartError(f"'{name}' must be at least 0, got {spell_number(number)}.", name)
    return number + 0.0  # -0.0 becomes 0.0, so that equal productions print alike
