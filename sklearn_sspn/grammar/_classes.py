"""Match a grammar's terminals with the classes of a data set, and name new symbols for them."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_sspn.grammar._grammar import Grammar
from sklearn_sspn.grammar._production import (
    Fault,
    GrammarError,
    Production,
    Symbol,
    closest,
    did_you_mean,
    is_bare_name,
    name_list,
    name_or_label,
    shorten,
    symbol_of,
)


class ClassTable:
    """A data set's labels and what they are called.

    ``class_names`` may also name labels that are not among ``classes``.
    """

    def __init__(self, classes: Sequence[Any], class_names: Mapping[Any, str] | None) -> None:
        if class_names is not None and not isinstance(class_names, Mapping):
            raise ValueError(
                "class_names must map labels to names, as in {0: 'sky', 1: 'land'}, "
                f"got {type(class_names).__name__}."
            )
        self.labels = [_plain(label) for label in classes]
        self.positions = {label: position for position, label in enumerate(self.labels)}
        if len(self.positions) < len(self.labels):
            raise ValueError(f"Each class must be listed once, got {shorten(repr(self.labels))}.")
        self.names = {_plain(label): _plain(name) for label, name in (class_names or {}).items()}
        self._example = next(iter([*self.labels, *self.names]), 0)
        self._check_kinds()

        self.by_name: dict[str, Any] = {}
        as_names = [(label, label) for label in [*self.labels, *self.names] if self.has_strings]
        for label, name in [*as_names, *self.names.items()]:
            other = self.by_name.setdefault(name, label)
            if other != label:
                raise ValueError(
                    f"The classes {other!r} and {label!r} are both called {name!r}. "
                    "Give each its own name in class_names."
                )
        # An accent is one character or two, depending on the system that it was typed on.
        self._by_composed = {_composed(name): label for name, label in self.by_name.items()}

    @property
    def has_strings(self) -> bool:
        """Whether the labels are strings, as opposed to numbers or booleans."""
        return isinstance(self._example, str)

    def label_of(self, terminal: Symbol) -> Any:
        """Find the label that a terminal stands for, present or not; None if there can be none."""
        key = name_or_label(terminal)
        if isinstance(key, str):
            fallback = self._by_composed.get(_composed(key), key if self.has_strings else None)
            return self.by_name.get(key, fallback)
        if isinstance(self._example, bool):
            return {0: False, 1: True}.get(key)
        return None if self.has_strings else key

    def describe(self, labels: Sequence[Any]) -> str:
        """List labels with their names, for a message."""
        return name_list(
            [f"{x!r} ({self.names[x]!r})" if x in self.names else repr(x) for x in labels]
        )

    def _check_kinds(self) -> None:
        for label in self.labels:
            is_whole = isinstance(label, int) or (isinstance(label, float) and label.is_integer())
            if not (isinstance(label, str) if self.has_strings else is_whole):
                raise ValueError(
                    f"Labels must be all whole numbers or all strings, got {label!r} among "
                    f"{self.describe(self.labels)}."
                )
        for label, name in self.names.items():
            if not isinstance(name, str):
                raise ValueError(
                    f"class_names must map labels to strings, got {label!r}: {name!r}."
                )
            if isinstance(label, str) != self.has_strings:
                raise ValueError(
                    f"class_names has the key {label!r}, but the labels are "
                    f"{'strings' if self.has_strings else 'numbers'}, such as {self._example!r}. "
                    "Use the labels themselves as keys."
                )


def resolve_terminals(
    grammar: Grammar, classes: Sequence[Any], class_names: Mapping[Any, str] | None
) -> dict[Symbol, int]:
    """Map each terminal to the position of its class in ``classes``."""
    table = _table_for(grammar, classes, class_names)
    positions = {}
    for terminal in grammar.terminals:
        position = table.positions.get(table.label_of(terminal))
        if position is None:
            raise _unknown(grammar, terminal, table)
        positions[terminal] = position
    return positions


def terminal_labels(
    grammar: Grammar, classes: Sequence[Any], class_names: Mapping[Any, str] | None
) -> list[Any]:
    """List the distinct labels that the terminals stand for, also those not in ``classes``."""
    table = _table_for(grammar, classes, class_names)
    labels = []
    for terminal in grammar.terminals:
        label = table.label_of(terminal)
        if label is None:
            raise _unknown(grammar, terminal, table)
        labels.append(label)
    return list(dict.fromkeys(labels))


def check_producible(
    grammar: Grammar, classes: Sequence[Any], class_names: Mapping[Any, str] | None
) -> None:
    """Refuse classes that no terminal stands for."""
    table = _table_for(grammar, classes, class_names)
    produced = {terminal: table.label_of(terminal) for terminal in grammar.terminals}
    producible = set(produced.values())
    missing = [label for label in table.labels if label not in producible]
    if not missing:
        return
    noun, pronoun = ("class", "it") if len(missing) == 1 else ("classes", "them")
    message = (
        f"The grammar cannot produce the {noun} {table.describe(missing)}. "
        f"Add {pronoun} to a production, or to ignore_label."
    )
    unmatched = [terminal for terminal, label in produced.items() if label not in table.positions]
    if not unmatched:
        raise GrammarError(message)
    # An unmatched terminal may just be absent from these masks. So blame first one that looks like
    # a missing class, and then one that cannot be a label at all.
    wanted = [str(table.names.get(label, label)) for label in missing]
    suspect = min(
        unmatched[:100],
        key=lambda terminal: (
            closest(str(name_or_label(terminal)), wanted) is None,
            produced[terminal] is not None,
        ),
    )
    hint = _hint(suspect, table, [name for name, x in table.by_name.items() if x in missing])
    raise _at(grammar, suspect, f"{message} {_mention(suspect)} matches no class.{hint}")


def _table_for(
    grammar: Grammar, classes: Sequence[Any], class_names: Mapping[Any, str] | None
) -> ClassTable:
    table = ClassTable(classes, class_names)
    # The start symbol is in no body, so it cannot be mistaken for a class.
    for head in grammar.nonterminals[1:]:
        if head in table.by_name:
            message = (
                f"{shorten(head)} is both a head and the name of a class, so it is unclear which "
                "is meant. Rename the head."
            )
            raise _at(grammar, head, message)
    return table


def _unknown(grammar: Grammar, terminal: Symbol, table: ClassTable) -> GrammarError:
    hint = _hint(terminal, table, [*table.by_name, *grammar.nonterminals[1:]])
    known = table.describe(table.labels)
    message = f"{_mention(terminal)} matches no class.{hint} The classes are {known}."
    return _at(grammar, terminal, message)


def _hint(terminal: Symbol, table: ClassTable, choices: list[str]) -> str:
    key = name_or_label(terminal)
    if isinstance(key, int):
        if str(key) in table.by_name:
            return f' A bare integer is a label: write "{key}" for the class of that name.'
        return " The labels are strings, so write names." if table.has_strings else ""
    if key in table.by_name:
        return f" It names the label {table.by_name[key]!r}, which is not among the classes."
    if not table.has_strings and key in map(str, table.labels):
        return " Write a label as a bare integer."
    suggestion = did_you_mean(key, (choice for choice in choices if choice != key))
    if suggestion or table.by_name:
        return suggestion
    return " Pass class_names={label: name}, or write labels in the grammar instead of names."


def _mention(terminal: Symbol) -> str:
    key = name_or_label(terminal)
    return f"The terminal {shorten(repr(key))}"


def _at(grammar: Grammar, symbol: Symbol, message: str) -> GrammarError:
    """Make an error that points at the first use of a symbol in a body."""
    index, position = next(
        (index, position)
        for index, production in enumerate(grammar.productions)
        for position, item in enumerate(production.body)
        if symbol_of(item) == symbol
    )
    return grammar._explain(Fault(message, index, position))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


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

    def head(self, name: str) -> str:
        """Give a fresh head, which is ``name`` itself if that is valid and free."""
        stem = name if is_bare_name(name) else _camel_case(name, prefix="Part")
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
        name = _camel_case(words if isinstance(terminal, str) else f"class {words}", prefix="Class")
        return self.head(f"{name}Region" if name in self._table.by_name else name)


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
