"""Read a grammar's structure from masks, as a tree over class numbers, and write it as productions.

Each of the `PROPOSERS` changes a tree so that it still produces the masks, and the search keeps
the changes that parse well. A proposer treats the children of a node as units, so classes that the
tree already groups stay together. With instance masks, `ObjectComposition` gives the tree.
"""

from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Any, Literal, TypeAlias, TypeGuard, Union

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._data import IGNORED
from sklearn_sspn._objects import overlaps
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import Namer
from sklearn_sspn.learning._masks import MaskStatistics

Tree: TypeAlias = Union["Branch", int]

_DIRECTIONS = {-1: "From left to right", -2: "From top to bottom", -3: "From slice to slice"}
_LONGEST_HEAD = 28


@dataclass(frozen=True)
class Branch:
    """All of the `children` side by side, one of them, or many instances of the only one.

    `layout` and `axis` arrange the first kind, and `most` limits the last. Without a `name`, a
    node is named after its classes.
    """

    kind: Literal["all", "one", "many"]
    children: tuple[Tree, ...]
    layout: str | None = None
    axis: int | None = None
    most: int | None = None
    name: str | None = None


def join(kind: Literal["all", "one"], children: list[Tree]) -> Tree:
    """Join trees, without putting a plain node directly in one of its own kind."""
    if len(children) == 1:
        return children[0]
    items: list[Tree] = []
    for child in children:
        is_alike = isinstance(child, Branch) and child.kind == kind and child.layout is None
        items += child.children if is_alike and isinstance(child, Branch) else [child]
    return Branch(kind, tuple(items))


def classes_of(tree: Tree) -> list[int]:
    """List the classes that a tree can produce, in its order."""
    if isinstance(tree, int):
        return [tree]
    return list(dict.fromkeys(k for child in tree.children for k in classes_of(child)))


def write_grammar(
    tree: Tree, classes: list[Any], class_names: Mapping[Any, str] | None, bare: Container[int] = ()
) -> Grammar:
    """Write a tree as productions with comments.

    Each class that is not `bare` gets a wrapper: a production of its own, whose cost is its bias.
    """
    return _Writer(classes, class_names, bare).write(tree)


def without_zero_cost_wrappers(grammar: Grammar) -> Grammar:
    """Write a class in place of its wrapper where that has no cost."""
    terminals = set(grammar.terminals)
    unwrapped: dict[Any, Any] = {
        p.head: p.body[0] for p in grammar.productions if p.body[0] in terminals and not p.cost
    }

    def direct(item: Any) -> Any:
        return (
            Repeated(direct(item.symbol))
            if isinstance(item, Repeated)
            else unwrapped.get(item, item)
        )

    kept = [p for p in grammar.productions if p.head not in unwrapped]
    return Grammar([replace(p, body=tuple(map(direct, p.body))) for p in kept])


class _Writer:
    def __init__(
        self, classes: list[Any], class_names: Mapping[Any, str] | None, bare: Container[int]
    ) -> None:
        self._namer = namer = Namer(classes, class_names)
        self._start = namer.head("Scene")
        self._terminals = [namer.terminal(k) for k in range(len(classes))]
        self._wrappers = {k: namer.wrapper(k) for k in range(len(classes)) if k not in bare}
        self._pending: list[tuple[str, Tree]] = []

    def write(self, tree: Tree) -> Grammar:
        self._pending.append((self._start, tree))
        productions = []
        for head, node in self._pending:
            options = node.children if isinstance(node, Branch) and node.kind == "one" else (node,)
            for number, option in enumerate(options):
                remarks = []
                if number == 0 and len(options) > 1:
                    remarks.append(f"Each {head} is just one of these.")
                productions.append(self._production(head, option, remarks))
        wrappers = [Production(head, (self._terminals[k],)) for k, head in self._wrappers.items()]
        return Grammar(productions + wrappers)

    def _production(self, head: str, tree: Tree, remarks: list[str]) -> Production:
        node = tree if isinstance(tree, Branch) and tree.kind == "all" else Branch("all", (tree,))
        repeated = [c for c in node.children if isinstance(c, Branch) and c.kind == "many"]
        most = repeated[0].most if repeated else None
        # A production has one limit, so a child with another gets a production of its own.
        children = [
            Branch("all", (c,))
            if isinstance(c, Branch) and c.kind == "many" and c.most != most
            else c
            for c in node.children
        ]
        body = tuple(self._item(child) for child in children)
        words = [self._words(child, item) for child, item in zip(children, body, strict=True)]
        counted = [w for w, item in zip(words, body, strict=True) if isinstance(item, Repeated)]
        if node.layout == "nested":
            pairs = zip(words[1:], words, strict=False)
            title = "Enclosure" if node.axis is None else "Enclosure within each slice"
            remarks.append(f"{title}: {'; '.join(f'{a} lies inside {b}' for a, b in pairs)}.")
        if node.layout == "stacked":
            remarks.append(f"{_DIRECTIONS[node.axis or -2]}: {', '.join(words)}.")
        if most:
            limit = "one connected piece" if most == 1 else f"{most} connected pieces"
            remarks.append(f"At most {limit} of {', and of '.join(counted)}.")
        elif counted:
            remarks.append(f"Any number of connected pieces of {', and of '.join(counted)}.")
        rules = {"layout": node.layout, "axis": node.axis, "most": most}
        return Production(head, body, comment=" ".join(remarks) or None, **rules)  # type: ignore[arg-type]

    def _item(self, tree: Tree) -> Any:
        if isinstance(tree, int):
            return self._wrappers.get(tree, self._terminals[tree])
        if tree.kind == "many":
            return Repeated(self._item(tree.children[0]))
        self._pending.append((self._namer.head(tree.name or self._name(tree)), tree))
        return self._pending[-1][0]

    def _words(self, tree: Tree, item: Any) -> str:
        """Say what a constituent is, for a comment."""
        if isinstance(tree, Branch) and tree.kind == "many":
            return self._words(tree.children[0], item.symbol)
        if isinstance(tree, int):
            terminal = self._terminals[tree]
            return terminal if isinstance(terminal, str) else f"class {terminal}"
        return str(item)

    def _name(self, tree: Tree) -> str:
        """Name a node after its classes: ``CowOrSheep``, ``MuscleWithCavity``, ``Monocyte``."""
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
        leading = classes_of(tree.children[0])
        first = _first_word([self._terminals[k] for k in leading]) or self._wrappers[leading[0]]
        return first + ("OrOther" if tree.kind == "one" else "Group")


def _first_word(terminals: list[Any]) -> str | None:
    """Return the word that several class names start with, if there is one."""
    words = {tuple(str(t).replace("_", " ").split()[:1]) for t in terminals}
    if len(words) > 1 or not (word := "".join(words.pop())).isalpha():
        return None
    return word[0].upper() + word[1:]


# This share of the masks, of an outline or of an area may break a rule, as slips of the pen.
_SLIPS = 0.03
# Fewer masks or objects than the first may show a rule by chance. The second proves a rule.
_FEWEST, _PROOF = 4, 50
# A layer or a count is a rule if this share of the masks has it.
_STEADY = 0.75
# A class is part of another if they share this much of its outline within the foreground.
_BOUND = 0.6
_MOST_KINDS, _MOST_OBJECT_KINDS, _MOST_COUNTED = 8, 16, 4
# Comparing units takes time that is cubic in their number.
_MOST_UNITS = 64


@dataclass(frozen=True)
class Proposal:
    """A tree, and how many standard errors it must gain. If negative, it may lose so many."""

    kind: str
    tree: Tree
    n_errors: float

    @property
    def needs_whole_images(self) -> bool:
        """Whether a window cannot show what the rule does."""
        return self.kind in ("exclusions", "objects", "counts")


def propose_exclusions(tree: Tree, masks: MaskStatistics) -> Proposal | None:
    """Make alternatives of classes that never share an image."""
    present = (masks.areas > 0).astype(float)
    together = present.T @ present
    counts = np.diag(together)
    rarer = np.minimum.outer(counts, counts)
    apart = (together <= _SLIPS * rarer) & (rarer > 0)
    # Masks that alone show some pair together estimate how often a new mask shows a new pair.
    n_surprises = (((present @ (together == 1)) * present).sum(axis=1) > 0).sum()
    if len(present) < 10 or n_surprises > _SLIPS * len(present):
        apart &= np.outer(counts, counts) / len(present) >= _FEWEST
    if not apart.any():
        return None
    changed = _decompose(np.arange(len(counts)), apart, present > 0)
    return None if changed == tree else Proposal("exclusions", changed, -(len(masks) >= _PROOF))


def _decompose(members: Array, apart: Array, present: Array) -> Tree:
    """Split classes into independent parts, or else into alternatives, recursively."""
    if len(members) == 1:
        return int(members[0])
    if len(groups := _groups(apart, members)) > 1:
        return join("all", [_decompose(group, apart, present) for group in groups])
    if len(groups := _groups(~apart, members)) > 1:
        return join("one", [_decompose(group, apart, present) for group in groups])
    # The classes overlap in a chain, so list the largest sets that masks show.
    shown = {frozenset(members[row].tolist()) for row in present[:, members]}
    kinds = _maximal_sets(shown)
    if len(kinds) > _MOST_KINDS:
        kinds = [members.tolist()]
    return join("one", [join("all", list(kind)) for kind in kinds])


def propose_objects(tree: Tree, masks: MaskStatistics) -> Proposal | None:
    """Put any number of objects on a background, if the masks hold many."""
    contacts = masks.contacts
    for background in _backgrounds(masks) if len(contacts) <= _MOST_UNITS else []:
        within = contacts.copy()
        within[:, background] = 0
        bound = within > _BOUND * within.sum(axis=1, keepdims=True)
        bound &= within > 0.2 * contacts.sum(axis=1, keepdims=True)
        kinds = _groups(bound, np.delete(np.arange(len(contacts)), background))
        counts = [masks.count(kind.tolist()) for kind in kinds]
        if not any(count.sum() > 1.3 * np.count_nonzero(count) for count in counts):
            continue
        outlines = np.array([np.delete(contacts[kind], kind, axis=1).sum() for kind in kinds])
        on_background = np.array([contacts[kind, background].sum() for kind in kinds])
        # Objects either lie mostly on the background, or are recognised by having parts.
        have_parts = len(kinds) > 1 and all(len(kind) > 1 for kind in kinds)
        if have_parts or (on_background >= 0.3 * outlines).all():
            one = join("one", [join("all", kind.tolist()) for kind in kinds])
            return Proposal("objects", Branch("all", (background, Branch("many", (one,)))), 1)
    return None


def _backgrounds(masks: MaskStatistics) -> list[int]:
    """List the classes that are in nearly every mask, the likeliest background first."""
    contacts, areas, totals = masks.contacts, masks.areas, masks.areas.sum(axis=0)
    shares = contacts / np.maximum(contacts.sum(axis=1, keepdims=True), 1)
    is_inner = (shares.max(axis=1) > 0.9) & (totals < totals.max())
    # A class that encloses another is more likely a cytoplasm than the slide.
    is_host = (shares[is_inner] > 0.9).any(axis=0) & (totals < totals.sum() / 2)
    order = np.lexsort([-totals, -(shares[~is_inner] > 0.2).sum(axis=0), is_host])
    return [k for k in order.tolist() if (areas[:, k] > 0).mean() >= 0.9 and not is_inner[k]][:2]


def propose_order(tree: Tree, masks: MaskStatistics) -> Proposal | None:
    """Stack the classes that come in one order along an axis. The first may come again last."""
    if not _is_plain(tree) or len(masks) < _FEWEST:
        return None
    films, units = np.array([graph.films for graph in masks.regions]), list(tree.children)
    for axis in (-2, -1, -3)[: len(masks.steps)]:
        outer, n_columns, n_crossed, n_between = films[:, axis].T
        steps = _between(masks.steps[axis], units)
        layers = _layers(steps, units, n_columns.sum())
        first = int(outer[0])
        if len(layers) == 1 and first != IGNORED and first in units and (outer == first).all():
            # A film runs across the image, and the class around it is not found within it.
            film = np.delete(masks.areas.sum(axis=0), first).sum()
            if n_crossed.sum() >= 0.9 * n_columns.sum() and n_between.sum() <= _SLIPS * film:
                rest = np.delete(np.arange(len(units)), units.index(first))
                inner = _layers(
                    steps[np.ix_(rest, rest)], [units[i] for i in rest], n_columns.sum()
                )
                layers = [first, *inner, first]
        shown = [masks.areas[:, classes_of(layer)].any(axis=1).mean() for layer in layers]
        if len(layers) > 1 and min(shown) >= _STEADY:
            stack = Branch("all", tuple(layers), "stacked", None if axis == -2 else axis)
            return Proposal("order", stack, 0)
    return None


def _layers(steps: Array, units: list[Tree], n_columns: int) -> list[Tree]:
    """Sort units by which follows which. Those that follow each other share a layer."""
    is_overhang = (steps <= 0.1 * steps.T) & (steps <= 0.1 * n_columns)
    follows = (steps > 0) & ~is_overhang
    n_layers, layer = connected_components(follows, connection="strong")
    if steps[follows & (layer[:, None] != layer)].sum() < n_columns / 2:
        return [join("all", units)]
    before = {n: set(layer[follows[:, layer == n].any(axis=1)].tolist()) for n in range(n_layers)}
    order = TopologicalSorter({n: earlier - {n} for n, earlier in before.items()}).static_order()
    return [join("all", [units[i] for i in np.flatnonzero(layer == n)]) for n in order]


def propose_enclosure(tree: Tree, masks: MaskStatistics) -> Proposal | None:
    """Nest the classes that touch the outside only through a wall of another class.

    A wall can shift by more than its width from one thick slice to the next. So in volumes that
    show no enclosure, it is sought within the slices along each axis, the fewest slices first.
    """
    shape = next(iter(masks.summaries.values())).shape
    axes = sorted((-3, -2, -1), key=shape.__getitem__) if len(shape) == 3 else []
    for view in (masks, *(replace(masks, slice_axis=axis) for axis in axes)):
        if (changed := _nest(tree, view)) != tree:
            # The score does not count leaks, so only a clear loss speaks against an enclosure.
            return Proposal("enclosure", changed, -2)
    return None


def _nest(tree: Tree, masks: MaskStatistics) -> Tree:
    if isinstance(tree, int):
        return tree
    node = replace(tree, children=tuple(_nest(child, masks) for child in tree.children))
    if not _is_plain(node):
        return node
    units = list(node.children)
    while innermost := _innermost(units, masks):
        wall, inside = innermost
        core = join("all", [units[i] for i in inside])
        chain = core.children if isinstance(core, Branch) and core.layout == "nested" else (core,)
        units[wall] = Branch("all", (units[wall], *chain), "nested", masks.slice_axis)
        units = [unit for i, unit in enumerate(units) if i not in inside]
    return join("all", units)


def _innermost(units: list[Tree], masks: MaskStatistics) -> tuple[int, list[int]] | None:
    """Find the wall with the fewest units inside it, and those units."""
    contacts, classes = _between(masks.contacts, units), [classes_of(unit) for unit in units]
    outlines = np.array(
        [np.delete(masks.contacts[members], members, axis=1).sum() for members in classes]
    )
    touch = contacts > _SLIPS * np.minimum.outer(outlines, outlines)
    walls = []
    for wall in range(len(units)):
        if not isinstance(units[wall], int) or units[wall] == masks.outside:
            continue
        inside: list[int] = []
        for group in _groups(touch, np.delete(np.arange(len(units)), wall)):
            members = [k for i in group for k in classes[i]]
            outline = outlines[group].sum() - contacts[np.ix_(group, group)].sum()
            is_walled = contacts[group, wall].sum() >= (1 - _SLIPS) * outline > 0
            if (
                is_walled
                and masks.outside not in members
                and masks.n_interior[members].sum() >= _FEWEST
            ):
                inside += group.tolist()
        if inside:
            walls.append((wall, inside))
    return min(walls, key=lambda pair: len(pair[1]), default=None)


def propose_counts(tree: Tree, masks: MaskStatistics) -> Proposal | None:
    """Limit the objects of which nearly every mask that has any has the same few."""
    if not _is_plain(tree) or len(masks) < _FEWEST:
        return None
    children = []
    for child in tree.children:
        counts = np.sort(masks.count(classes_of(child)))
        counts = counts[counts > 0]
        most = int(counts[-1 - int(_SLIPS * len(counts))]) if len(counts) >= _FEWEST else 0
        is_steady = 0 < most <= _MOST_COUNTED and (counts >= most).mean() >= _STEADY
        if not is_steady or masks.outside in classes_of(child):
            children.append(child)
        elif isinstance(child, Branch) and child.kind == "many":
            children.append(replace(child, most=most))
        else:
            children.append(Branch("many", (child,), most=most))
    changed = Branch("all", tuple(children))
    return None if changed == tree else Proposal("counts", changed, 0)


def propose_hierarchy(tree: Tree, masks: MaskStatistics) -> Proposal | None:
    """Group the classes that interleave finely, so that the others can be smoothed more."""
    if not _is_plain(tree) or len(tree.children) < 3:
        return None
    units = list(tree.children)
    if not all(isinstance(unit, int) for unit in units):
        return None
    areas = masks.areas.sum(axis=0)[[classes_of(unit)[0] for unit in units]]
    # The pixels of the smaller class per unit of their outline: half its width, if it is a line.
    widths = (np.minimum.outer(areas, areas) + 1e3) / (_between(masks.contacts, units) + 1)
    merges = linkage(np.log(widths + 1)[np.triu_indices(len(units), 1)], "single")
    gaps = np.diff(merges[:, 2])
    if gaps.max() < np.log(2):
        return None
    groups = fcluster(merges, merges[gaps.argmax(), 2], "distance")
    grouped = [join("all", [units[i] for i in np.flatnonzero(groups == g)]) for g in set(groups)]
    return Proposal("hierarchy", Branch("all", tuple(sorted(grouped, key=classes_of))), 1)


def _is_plain(tree: Tree) -> TypeGuard[Branch]:
    """Tell whether a tree is a few units side by side, in no particular layout."""
    is_all = isinstance(tree, Branch) and tree.kind == "all" and tree.layout is None
    return is_all and isinstance(tree, Branch) and 1 < len(tree.children) <= _MOST_UNITS


def _maximal_sets(sets: set[frozenset[int]]) -> list[list[int]]:
    """List the sets that lie within no other."""
    return sorted(sorted(one) for one in sets if not any(one < other for other in sets))


def _groups(related: Array, members: Array) -> list[Array]:
    count, groups = connected_components(related[np.ix_(members, members)], directed=False)
    return [members[groups == group] for group in range(count)]


def _between(pairs: Array, units: list[Tree]) -> Array:
    """Sum a table over pairs of classes into one over pairs of different units."""
    members = np.array([np.isin(np.arange(len(pairs)), classes_of(unit)) for unit in units], float)
    summed: Array = members @ pairs @ members.T * (1 - np.eye(len(units)))
    return summed


PROPOSERS: tuple[Callable[[Tree, MaskStatistics], Proposal | None], ...] = (
    propose_exclusions,
    propose_objects,
    propose_order,
    propose_enclosure,
    propose_counts,
    propose_hierarchy,
)


@dataclass(frozen=True)
class ObjectComposition:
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
    def of(cls, ids: Array, truth: Array, n_classes: int) -> "ObjectComposition":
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
            objects, classes = np.moveaxis(ids, axis, 0), np.moveaxis(truth, axis, 0)
            for a, b in ((np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:])):
                other = np.where(objects[a] == objects[b], classes[b], n_classes)
                meet = (objects[a] > 0) & (objects[b] >= 0) & (classes[a] != other)
                np.add.at(contacts, (classes[a][meet], other[meet]), 1)
        return cls(areas, kinds, contacts)

    def __add__(self, other: "ObjectComposition") -> "ObjectComposition":
        return ObjectComposition(
            self.areas + other.areas, self.kinds + other.kinds, self.contacts + other.contacts
        )

    def grammar(
        self, classes: list[Any], class_names: Mapping[Any, str] | None, is_flat: bool
    ) -> Grammar:
        """Put any number of objects on a background. If `is_flat`, they have no kinds or order."""
        inner = np.flatnonzero(self.areas[1] > self.areas[0]).tolist()
        has_background = self.areas[0].sum() > _SLIPS * self.areas.sum()
        if not inner or (has_background and len(inner) == len(classes)):
            raise ValueError(
                "The classes in labels do not tell the objects from the background. Give those "
                "different labels, in the same pixels as y, or leave labels out."
            )
        outer = [k for k in range(len(classes)) if k not in inner]
        kinds = [inner] if is_flat else self._kinds(inner)
        options: list[Tree] = []
        for number, kind in enumerate(kinds, 1):
            chain = None if is_flat or len(kind) == 1 else self._chain(kind)
            option = Branch("all", tuple(chain or kind), "nested" if chain else None)
            if len(kind) > 1 and len(kinds) > 1:
                name = _shared_words(kind, Namer(classes, class_names)) or f"Kind{number}"
                option = Branch("all", (replace(option, name=name),))
            options.append(option)
        objects = Branch("many", (Branch("one", tuple(options), name="Object"),))
        # A class that is alone in its production needs no wrapper for its bias.
        bare = [group[0] for group in (outer, *kinds) if len(group) == 1]
        grammar = write_grammar(Branch("all", (*outer, objects)), classes, class_names, bare)
        # The comments speak of connected pieces, but objects that touch will be split.
        return Grammar([replace(p, comment=None) for p in grammar.productions])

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
        kinds = list(map(set, _maximal_sets(shown)))
        for k in set(inner).difference(*kinds):
            # A class that is a tiny part of objects belongs with the class around it.
            hosts = [kind for kind in kinds if self.contacts[k, :-1].argmax() in kind]
            for host in hosts:
                host.add(k)
            kinds += [] if hosts else [{k}]
        return sorted(map(sorted, kinds)) if len(kinds) <= _MOST_OBJECT_KINDS else [inner]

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


def _shared_words(classes: list[int], namer: Namer) -> str:
    """Return the words that the names of some classes have in common."""
    first, *others = (str(namer.terminal(k)).replace("_", " ").split() for k in classes)
    return " ".join(word for word in first if all(word in other for other in others)).title()
