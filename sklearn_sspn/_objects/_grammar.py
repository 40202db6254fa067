"""Grammars of objects on a background, and how to read one from instance and class masks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._objects._matching import overlaps
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import Namer, Symbol, symbol_of

# This share of an object, of the objects or of an outline may be a slip of the pen.
_SLIPS = 0.03
_MOST_KINDS = 16


def object_symbols(grammar: Grammar) -> set[Symbol]:
    """Return the symbols that are repeated, and all that can lie within those."""
    inner: set[Symbol] = set()
    # Heads come before their constituents.
    for head in grammar.nonterminals:
        items = (item for p in grammar.productions_of(head) for item in p.body)
        inner |= {symbol_of(item) for item in items if head in inner or isinstance(item, Repeated)}
    return inner


@dataclass(frozen=True)
class Anatomy:
    """How classes, by their numbers, make up the objects in some masks.

    Attributes
    ----------
    areas : ndarray of shape (2, n_classes)
        The pixels of each class outside objects and within them.
    kinds : Counter
        How many objects have each set of classes.
    contacts : ndarray of shape (n_classes, n_classes + 1)
        Within objects, the outline of each class with each other, and last with the outside.
    """

    areas: Array
    kinds: Counter[frozenset[int]]
    contacts: Array

    @classmethod
    def of(cls, ids: Array, truth: Array, n_classes: int) -> "Anatomy":
        """Read one image's checked ids and class numbers."""
        ids = np.where(truth < 0, -1, ids)
        table = overlaps(ids[ids >= 0], truth[ids >= 0] + 1)
        areas = np.zeros((2, n_classes))
        np.add.at(areas, (table.row.clip(0, 1), table.col - 1), table.data)
        table.data[table.data < _SLIPS * table.sum(axis=1)[table.row]] = 0
        table.eliminate_zeros()
        kinds = Counter(frozenset(k - 1 for k in row) for row in table.tolil().rows[1:] if row)
        contacts = np.zeros((n_classes, n_classes + 1))
        for axis in range(ids.ndim):
            own, classes = np.moveaxis(ids, axis, 0), np.moveaxis(truth, axis, 0)
            for a, b in ((np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:])):
                other = np.where(own[a] == own[b], classes[b], n_classes)
                meet = (own[a] > 0) & (own[b] >= 0) & (classes[a] != other)
                np.add.at(contacts, (classes[a][meet], other[meet]), 1)
        return cls(areas, kinds, contacts)

    def __add__(self, other: "Anatomy") -> "Anatomy":
        return Anatomy(
            self.areas + other.areas, self.kinds + other.kinds, self.contacts + other.contacts
        )

    def grammar(
        self, classes: Sequence[Any], class_names: Mapping[Any, str] | None, is_flat: bool
    ) -> Grammar:
        """Put any number of objects on a background. If `is_flat`, they have no kinds or order."""
        inner = np.flatnonzero(self.areas[1] > self.areas[0]).tolist()
        has_ground = self.areas[0].sum() > _SLIPS * self.areas.sum()
        if not inner or (has_ground and len(inner) == len(classes)):
            raise ValueError(
                "The classes in labels do not tell the objects from the background. Give those "
                "different labels, in the same pixels as y, or leave labels out."
            )
        namer = Namer(classes, class_names)
        start, one = namer.head("Scene"), namer.head("Object")
        below: list[Production] = []

        def wrapped(k: int) -> str:
            # A head of its own gives a class a cost of its own.
            body = (namer.terminal(k),)
            if not any(p.body == body for p in below):
                below.append(Production(namer.wrapper(k), body))
            return next(p.head for p in below if p.body == body)

        outer = [k for k in range(len(classes)) if k not in inner]
        scene = [namer.terminal(k) if len(outer) == 1 else wrapped(k) for k in outer]
        productions = [Production(start, (*scene, Repeated(one)))]
        kinds = [inner] if is_flat else self._kinds(inner)
        for kind in kinds:
            if len(kind) == 1:
                productions.append(Production(one, (namer.terminal(kind[0]),)))
                continue
            chain = None if is_flat else self._chain(kind)
            head = one
            if len(kinds) > 1:
                first, *others = (str(namer.terminal(k)).replace("_", " ").split() for k in kind)
                shared = [word for word in first if all(word in other for other in others)]
                head = namer.head(" ".join(shared).title() or f"Kind{kinds.index(kind) + 1}")
                productions.append(Production(one, (head,)))
            body = tuple(map(wrapped, chain or kind))
            productions.append(Production(head, body, layout="nested" if chain else None))
        productions.sort(key=lambda p: p.head not in (start, one))
        return Grammar(productions + below)

    def _kinds(self, inner: list[int]) -> list[list[int]]:
        """List the largest sets of classes that objects have, but for those that few do."""
        counts: Counter[frozenset[int]] = Counter()
        for kind, count in self.kinds.items():
            counts[kind.intersection(inner)] += count
        having = {k: sum(count for kind, count in counts.items() if k in kind) for k in inner}
        shown = {
            kind
            for kind, count in counts.items()
            if kind and count >= _SLIPS * min(having[k] for k in kind)
        }
        kinds = [set(kind) for kind in shown if not any(kind < other for other in shown)]
        for k in set(inner).difference(*kinds):
            # A class that is a tiny part of objects belongs with the class around it.
            hosts = [kind for kind in kinds if self.contacts[k, :-1].argmax() in kind]
            for host in hosts:
                host.add(k)
            kinds += [] if hosts else [{k}]
        return sorted(map(sorted, kinds)) if len(kinds) <= _MOST_KINDS else [inner]

    def _chain(self, kind: list[int]) -> list[int] | None:
        """Order classes from the outside in, if each touches only those next to it."""
        touch = self.contacts > _SLIPS * self.contacts.sum(axis=1, keepdims=True)
        chain, rest = [-1], set(kind)
        while rest:
            following = [k for k in rest if touch[k, chain[-1]]]
            if len(following) != 1:
                return None
            chain += following
            rest -= set(following)
        return chain[1:]
