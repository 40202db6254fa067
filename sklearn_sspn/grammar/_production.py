"""One production, and the checks that need no other."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real

from sklearn_sspn.grammar._errors import PartError, did_you_mean, shorten
from sklearn_sspn.grammar._symbols import Constituent, Repeated, as_symbol, is_bare_name, spell

WEIGHTS = ("boundary", "cost", "each")
HARD_RULES = ("layout", "axis", "most")
KEYS = WEIGHTS + HARD_RULES
LAYOUTS = ("nested", "stacked")
MAX_INSTANCES = 10**9
MAX_WEIGHT = 1e12
MAX_CONSTITUENTS = 1000
TOO_MANY_CONSTITUENTS = (
    f"A production may have at most {MAX_CONSTITUENTS:,} constituents. "
    "Group some of them under a head of their own."
)


@dataclass(frozen=True)
class Production:
    """One way to divide a region: ``head -> body [weights]``.

    A weight of None is unwritten: it is left to be fitted, or to take its default. Written weights
    are finite and at most 1e12 in magnitude. `layout` and `most` are hard rules, which no parse
    breaks.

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
    layout : {"nested", "stacked"}, optional
        ``"nested"``: each constituent lies inside the one before it. ``"stacked"``: going down a
        column, the constituents come in the order written. Only for several constituents.
    axis : int, optional
        The spatial axis along which ``layout="stacked"`` runs. None means -2, down the columns.
    most : int, optional
        The greatest number of instances of each :class:`Repeated`, at least 1.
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
    layout: str | None = None
    axis: int | None = None
    most: int | None = None
    comment: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "head", _as_head(self.head))
        object.__setattr__(self, "body", _as_body(self.body))
        _set_weights(self, self.boundary, self.cost, self.each)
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
    production: Production, boundary: float | None, cost: float | None, each: float | None
) -> Production:
    """Replace the weights that apply to a production, without checking its body again."""
    result = object.__new__(Production)
    vars(result).update(vars(production))
    _set_weights(
        result,
        boundary if production.has_boundary else None,
        cost,
        each if has_instances(production) else None,
    )
    if production.each not in (None, result.each):
        # The comment may say what the old charge erases.
        object.__setattr__(result, "comment", None)
    return result


def spell_body(production: Production) -> str:
    """Write a production's constituents."""
    return " ".join(map(spell, production.body))


def spell_bracket(production: Production) -> str:
    """Write a production's weights and hard rules, or nothing if it has none."""
    values = {name: getattr(production, name) for name in KEYS}
    written = [
        f"{name}={spell_number(value) if name in WEIGHTS else value}"
        for name, value in values.items()
        if value is not None
    ]
    return f"[{', '.join(written)}]" if written else ""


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
    if production.layout != "stacked":
        raise PartError(
            "'axis' is the direction of a stack. Add layout=stacked, or remove it.", "axis"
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
    if number < 0 and name != "cost":
        raise PartError(f"'{name}' must be at least 0, got {spell_number(number)}.", name)
    return number + 0.0  # -0.0 becomes 0.0, so that equal productions print alike
