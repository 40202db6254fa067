"""Write a grammar from rules in plain words."""

from collections.abc import Sequence
from typing import Any

from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import Namer


def grammar_from_rules(names: Sequence[str], rules: Sequence[Sequence[Any]]) -> str:
    """Return the text of a grammar over the classes `names` that keeps some rules.

    A rule is ``("inside", inner, outer)``, ``("order", [first, ..., last], axis)`` or
    ``("one", name)``. A rule about a class also covers all that lies inside that class.
    """
    namer = Namer(range(len(names)), dict(enumerate(names)))
    outer_of, orders, singles = _sort_rules(names, rules)
    productions: list[Production] = []

    def add(stem: str, body: Sequence[Any], **keys: Any) -> str:
        productions.append(Production(namer.head(stem), tuple(body), **keys))
        return productions[-1].head

    def group(stem: str, members: list[str]) -> tuple[list[Any], dict[str, Any]]:
        """Return the body and the keys of a production in which some classes lie side by side."""
        items = {name: region(name) for name in members}
        stacks = [(order, axis) for order, axis in orders if order[0] in members]
        for order, axis in stacks:
            parts = [alone(name, items.get(name)) for name in order]
            keys = {"layout": "stacked", "axis": None if axis == -2 else axis}
            if set(order) == set(members):
                return parts, keys
            items = {name: item for name, item in items.items() if name not in order}
            items[order[0]] = add(f"{stem} layers", parts, **keys)
        has_single = any(isinstance(item, Repeated) for item in items.values())
        return list(items.values()), {"most": 1} if has_single else {}

    def alone(name: str, item: Any) -> Any:
        return add(f"one {name}", [item], most=1) if isinstance(item, Repeated) else item

    def region(name: str) -> Any:
        item: Any = name
        if members := [inner for inner in names if outer_of.get(inner) == name]:
            body, keys = group(name, members)
            content = add(f"in {name}", body, **keys) if len(body) > 1 or keys else body[0]
            item = add(f"whole {name}", [name, content], layout="nested")
        return Repeated(item) if name in singles else item

    body, keys = group("scene", [name for name in names if name not in outer_of])
    add("Scene", body, **keys)
    return str(Grammar(productions[::-1]))


def _sort_rules(
    names: Sequence[str], rules: Sequence[Sequence[Any]]
) -> tuple[dict[str, str], list[tuple[list[str], int]], set[str]]:
    """Check the rules. Return what each class lies in, the orders, and the classes of one."""
    outer_of: dict[str, str] = {}
    orders: list[tuple[list[str], int]] = []
    singles = set()
    for kind, *terms in rules:
        for name in terms[0] if kind == "order" else terms:
            if name not in names:
                raise ValueError(f"A rule names {name!r}, but there is no such class.")
        if kind == "inside":
            inner, outer = terms
            around: str | None = outer
            while around not in (None, inner):
                around = outer_of.get(around or "")
            if around == inner:
                raise ValueError(f"{inner} would lie inside itself. Remove one of its rules.")
            if outer_of.setdefault(inner, outer) != outer:
                raise ValueError(
                    f"{inner} cannot lie inside both {outer_of[inner]} and {outer}. Name only the "
                    "class that is right around it."
                )
        elif kind == "order":
            if (order := (list(terms[0]), terms[1])) not in orders:
                orders.append(order)
        elif kind == "one":
            singles.add(terms[0])
        else:
            raise ValueError(f"A rule must be 'inside', 'order' or 'one'; got {kind!r}.")
    ordered: set[str] = set()
    for members, _ in orders:
        if len(set(members)) < 2:
            raise ValueError("An order needs at least two classes.")
        if twice := ordered.intersection(members):
            raise ValueError(f"{min(twice)} is in two orders. Make one order of them.")
        if len({outer_of.get(name) for name in members}) > 1:
            raise ValueError(
                f"{', '.join(members)} cannot come in order, since they do not all lie inside the "
                "same class. Put the outer classes in order instead."
            )
        if repeated := [name for name in members if name in singles and members.count(name) > 1]:
            raise ValueError(f"There is only one {repeated[0]}, so it cannot come twice in order.")
        ordered.update(members)
    return outer_of, orders, singles
