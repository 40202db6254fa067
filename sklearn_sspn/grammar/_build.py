"""Help code to write grammars over a data set's classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn_sspn.grammar._classes import ClassTable
from sklearn_sspn.grammar._grammar import Grammar
from sklearn_sspn.grammar._production import Production
from sklearn_sspn.grammar._symbols import is_bare_name


class Namer:
    """Hand out terminals for classes, and heads that collide with no class and no other head."""

    def __init__(self, classes: Sequence[Any], class_names: Mapping[Any, str] | None) -> None:
        self._table = ClassTable(classes, class_names)
        self._taken = set(self._table.by_name)
        self._counts: dict[str, int] = {}

    def terminal(self, position: int) -> str | int:
        """Give the body item for ``classes[position]``: its name if it has one, else its label."""
        label = self._table.labels[position]
        name = self._table.names.get(label, label)
        return name if isinstance(name, str) else int(name)

    def head(self, wish: str) -> str:
        """Give a fresh head, which is ``wish`` itself if that is valid and free."""
        stem = wish if is_bare_name(wish) else _camel_case(wish, prefix="Part")
        separator = "_" if stem[-1].isdigit() else ""
        head = stem
        while head in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            head = f"{stem}{separator}{self._counts[stem]}"
        self._taken.add(head)
        return head

    def wrapper(self, position: int) -> str:
        """Give a fresh head for a class: ``CellWall`` for "cell wall", ``Class3`` for 3."""
        terminal = self.terminal(position)
        words = terminal if isinstance(terminal, str) else str(terminal).replace("-", "minus ")
        wish = _camel_case(words if isinstance(terminal, str) else f"class {words}", prefix="Class")
        return self.head(f"{wish}Region" if wish in self._table.by_name else wish)


def flat_grammar(classes: Sequence[Any], class_names: Mapping[Any, str] | None) -> Grammar:
    """Build the simplest grammar: one production over a wrapper per class, weights unwritten."""
    namer = Namer(classes, class_names)
    start = namer.head("Scene")
    wrappers = [Production(namer.wrapper(i), (namer.terminal(i),)) for i in range(len(classes))]
    return Grammar([Production(start, tuple(wrapper.head for wrapper in wrappers)), *wrappers])


def _camel_case(text: str, prefix: str) -> str:
    """Join the words of any text into a valid head, using ``prefix`` if they cannot start one."""
    words = "".join(c if c not in "_-." and is_bare_name(f"_{c}") else " " for c in text).split()
    name = "".join(word[0].upper() + word[1:] for word in words)
    return name if is_bare_name(name) else prefix + name
