"""The structure of a grammar as a tree over class numbers, and how it is written down."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, Union

from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import Namer

Tree: TypeAlias = Union["Part", int]

_DIRECTIONS = {-1: "From left to right", -2: "From top to bottom", -3: "From slice to slice"}
_LONGEST_HEAD = 28


@dataclass(frozen=True)
class Part:
    """All of the `children` side by side, one of them, or many instances of the only one.

    `layout` and `axis` arrange the first kind, and `most` limits the last.
    """

    kind: Literal["all", "one", "many"]
    children: tuple[Tree, ...]
    layout: str | None = None
    axis: int | None = None
    most: int | None = None


def join(kind: Literal["all", "one"], children: list[Tree]) -> Tree:
    """Join trees, without putting a plain part directly in one of its own kind."""
    if len(children) == 1:
        return children[0]
    items: list[Tree] = []
    for child in children:
        is_alike = isinstance(child, Part) and child.kind == kind and child.layout is None
        items += child.children if is_alike and isinstance(child, Part) else [child]
    return Part(kind, tuple(items))


def classes_of(tree: Tree) -> list[int]:
    """List the classes that a tree can produce, in its order."""
    if isinstance(tree, int):
        return [tree]
    return list(dict.fromkeys(k for child in tree.children for k in classes_of(child)))


def write_grammar(tree: Tree, classes: list[Any], class_names: Mapping[Any, str] | None) -> Grammar:
    """Write a tree as productions that explain themselves, with a wrapper for each class's bias."""
    return _Writer(classes, class_names).write(tree)


def without_idle_wrappers(grammar: Grammar) -> Grammar:
    """Write a class in place of its wrapper where that has no cost."""
    terminals = set(grammar.terminals)
    idle: dict[Any, Any] = {
        p.head: p.body[0] for p in grammar.productions if p.body[0] in terminals and not p.cost
    }

    def direct(item: Any) -> Any:
        return Repeated(direct(item.symbol)) if isinstance(item, Repeated) else idle.get(item, item)

    kept = [p for p in grammar.productions if p.head not in idle]
    return Grammar([replace(p, body=tuple(map(direct, p.body))) for p in kept])


class _Writer:
    def __init__(self, classes: list[Any], class_names: Mapping[Any, str] | None) -> None:
        self._namer = namer = Namer(classes, class_names)
        self._start = namer.head("Scene")
        self._terminals = [namer.terminal(k) for k in range(len(classes))]
        self._wrappers = [namer.wrapper(k) for k in range(len(classes))]
        self._pending: list[tuple[str, Tree]] = []

    def write(self, tree: Tree) -> Grammar:
        self._pending.append((self._start, tree))
        productions = []
        for head, part in self._pending:
            options = part.children if isinstance(part, Part) and part.kind == "one" else (part,)
            for number, option in enumerate(options):
                remarks = []
                if number == 0 and len(options) > 1:
                    remarks.append(f"Each {head} is just one of these.")
                productions.append(self._production(head, option, remarks))
        pairs = zip(self._wrappers, self._terminals, strict=True)
        return Grammar(productions + [Production(head, (terminal,)) for head, terminal in pairs])

    def _production(self, head: str, tree: Tree, remarks: list[str]) -> Production:
        part = tree if isinstance(tree, Part) and tree.kind == "all" else Part("all", (tree,))
        repeated = [c for c in part.children if isinstance(c, Part) and c.kind == "many"]
        most = repeated[0].most if repeated else None
        # A production has one limit, so a child with another gets a production of its own.
        children = [
            Part("all", (c,)) if isinstance(c, Part) and c.kind == "many" and c.most != most else c
            for c in part.children
        ]
        body = tuple(self._item(child) for child in children)
        words = [self._words(child, item) for child, item in zip(children, body, strict=True)]
        counted = [w for w, item in zip(words, body, strict=True) if isinstance(item, Repeated)]
        if part.layout == "nested":
            pairs = zip(words[1:], words, strict=False)
            remarks.append(f"Enclosure: {'; '.join(f'{a} lies inside {b}' for a, b in pairs)}.")
        if part.layout == "stacked":
            remarks.append(f"{_DIRECTIONS[part.axis or -2]}: {', '.join(words)}.")
        if most:
            limit = "one connected piece" if most == 1 else f"{most} connected pieces"
            remarks.append(f"At most {limit} of {', and of '.join(counted)}.")
        elif counted:
            remarks.append(f"Any number of connected pieces of {', and of '.join(counted)}.")
        rules = {"layout": part.layout, "axis": part.axis, "most": most}
        return Production(head, body, comment=" ".join(remarks) or None, **rules)  # type: ignore[arg-type]

    def _item(self, tree: Tree) -> Any:
        if isinstance(tree, int):
            return self._wrappers[tree]
        if tree.kind == "many":
            return Repeated(self._item(tree.children[0]))
        self._pending.append((self._namer.head(self._name(tree)), tree))
        return self._pending[-1][0]

    def _words(self, tree: Tree, item: Any) -> str:
        """Say what a constituent is, for a comment."""
        if isinstance(tree, Part) and tree.kind == "many":
            return self._words(tree.children[0], item.symbol)
        if isinstance(tree, int):
            terminal = self._terminals[tree]
            return terminal if isinstance(terminal, str) else f"class {terminal}"
        return str(item)

    def _name(self, tree: Tree) -> str:
        """Name a part after its classes: ``CowOrSheep``, ``MuscleWithCavity``, ``Monocyte``."""
        if isinstance(tree, int):
            return self._wrappers[tree]
        if len(tree.children) == 1:
            return self._name(tree.children[0]) + ("s" if tree.kind == "many" else "")
        names = [self._name(child) for child in tree.children]
        if shared := _first_word([self._terminals[k] for k in classes_of(tree)]):
            return shared
        link = "Or" if tree.kind == "one" else "With" if tree.layout == "nested" else "And"
        name = link.join([names[0], *(name.removeprefix("Class") or name for name in names[1:])])
        if len(name) <= _LONGEST_HEAD:
            return name
        own = classes_of(tree.children[0])
        first = _first_word([self._terminals[k] for k in own]) or self._wrappers[own[0]]
        return first + ("OrOther" if tree.kind == "one" else "Group")


def _first_word(terminals: list[Any]) -> str | None:
    """Return the word that several class names start with, if there is one."""
    words = {tuple(str(t).replace("_", " ").split()[:1]) for t in terminals}
    if len(words) > 1 or not (word := "".join(words.pop())).isalpha():
        return None
    return word[0].upper() + word[1:]
