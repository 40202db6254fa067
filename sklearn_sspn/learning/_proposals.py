"""Read rules from the masks. Each proposer changes a tree so that it still produces the masks.

Classes that the tree already groups stay together: a proposer sees a part's children as units.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import TypeGuard

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._data import IGNORED
from sklearn_sspn._utils import Array
from sklearn_sspn.learning._masks import Masks
from sklearn_sspn.learning._trees import Part, Tree, classes_of, join

# This share of the masks, of an outline or of an area may break a rule, as slips of the pen.
_SLIPS = 0.03
# Fewer masks or objects than this show a rule by chance. So many prove one.
_FEWEST, _PROOF = 4, 50
# A layer or a count is a rule if this share of the masks has it.
_STEADY = 0.75
# A class is part of another if it has this share of its outline with it, the background apart.
_BOUND = 0.6
_MOST_KINDS, _MOST_COUNTED = 8, 4
# Comparing units takes time that is cubic in their number.
_MOST_UNITS = 64


@dataclass(frozen=True)
class Proposal:
    """A tree, and by how many standard `errors` it must gain. If negative, it may lose so many."""

    kind: str
    tree: Tree
    errors: float

    @property
    def needs_whole_images(self) -> bool:
        """Whether a window cannot show what the rule does."""
        return self.kind in ("exclusions", "objects", "counts")


def propose_exclusions(tree: Tree, masks: Masks) -> Proposal | None:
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
    found = _decompose(np.arange(len(counts)), apart, present > 0)
    return None if found == tree else Proposal("exclusions", found, -(len(masks) >= _PROOF))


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
    kinds = sorted(sorted(kind) for kind in shown if not any(kind < other for other in shown))
    if len(kinds) > _MOST_KINDS:
        kinds = [members.tolist()]
    return join("one", [join("all", list(kind)) for kind in kinds])


def propose_objects(tree: Tree, masks: Masks) -> Proposal | None:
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
            return Proposal("objects", Part("all", (background, Part("many", (one,)))), 1)
    return None


def _backgrounds(masks: Masks) -> list[int]:
    """List the classes that are in nearly every mask, the likeliest background first."""
    contacts, areas, totals = masks.contacts, masks.areas, masks.areas.sum(axis=0)
    shares = contacts / np.maximum(contacts.sum(axis=1, keepdims=True), 1)
    is_inner = (shares.max(axis=1) > 0.9) & (totals < totals.max())
    # A class that encloses another is more likely a cytoplasm than the slide.
    is_host = (shares[is_inner] > 0.9).any(axis=0) & (totals < totals.sum() / 2)
    order = np.lexsort([-totals, -(shares[~is_inner] > 0.2).sum(axis=0), is_host])
    return [k for k in order.tolist() if (areas[:, k] > 0).mean() >= 0.9 and not is_inner[k]][:2]


def propose_order(tree: Tree, masks: Masks) -> Proposal | None:
    """Stack the classes that come in one order along an axis. The first may come again last."""
    if not _is_plain(tree) or len(masks) < _FEWEST:
        return None
    films, units = np.array([own.films for own in masks.regions]), list(tree.children)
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
            stack = Part("all", tuple(layers), "stacked", None if axis == -2 else axis)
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
    order = TopologicalSorter({n: own - {n} for n, own in before.items()}).static_order()
    return [join("all", [units[i] for i in np.flatnonzero(layer == n)]) for n in order]


def propose_enclosure(tree: Tree, masks: Masks) -> Proposal | None:
    """Nest the classes that touch the outside only through a wall of another class."""
    found = _nest(tree, masks)
    return None if found == tree else Proposal("enclosure", found, -1)


def _nest(tree: Tree, masks: Masks) -> Tree:
    if isinstance(tree, int):
        return tree
    part = replace(tree, children=tuple(_nest(child, masks) for child in tree.children))
    if not _is_plain(part):
        return part
    units = list(part.children)
    while found := _innermost(units, masks):
        wall, inside = found
        core = join("all", [units[i] for i in inside])
        chain = core.children if isinstance(core, Part) and core.layout == "nested" else (core,)
        units[wall] = Part("all", (units[wall], *chain), "nested")
        units = [unit for i, unit in enumerate(units) if i not in inside]
    return join("all", units)


def _innermost(units: list[Tree], masks: Masks) -> tuple[int, list[int]] | None:
    """Find the wall with the fewest units inside it, and those units."""
    contacts, classes = _between(masks.contacts, units), [classes_of(unit) for unit in units]
    outlines = np.array([np.delete(masks.contacts[own], own, axis=1).sum() for own in classes])
    touch = contacts > _SLIPS * np.minimum.outer(outlines, outlines)
    found = []
    for wall in range(len(units)):
        if not isinstance(units[wall], int) or units[wall] == masks.outside:
            continue
        inside: list[int] = []
        for group in _groups(touch, np.delete(np.arange(len(units)), wall)):
            own = [k for i in group for k in classes[i]]
            outline = outlines[group].sum() - contacts[np.ix_(group, group)].sum()
            is_walled = contacts[group, wall].sum() >= (1 - _SLIPS) * outline > 0
            if is_walled and masks.outside not in own and masks.n_inland[own].sum() >= _FEWEST:
                inside += group.tolist()
        if inside:
            found.append((wall, inside))
    return min(found, key=lambda pair: len(pair[1]), default=None)


def propose_counts(tree: Tree, masks: Masks) -> Proposal | None:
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
        elif isinstance(child, Part) and child.kind == "many":
            children.append(replace(child, most=most))
        else:
            children.append(Part("many", (child,), most=most))
    found = Part("all", tuple(children))
    return None if found == tree else Proposal("counts", found, 0)


def propose_hierarchy(tree: Tree, masks: Masks) -> Proposal | None:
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
    return Proposal("hierarchy", Part("all", tuple(sorted(grouped, key=classes_of))), 1)


def _is_plain(tree: Tree) -> TypeGuard[Part]:
    """Tell whether a tree is a few units side by side, in no particular layout."""
    is_all = isinstance(tree, Part) and tree.kind == "all" and tree.layout is None
    return is_all and isinstance(tree, Part) and 1 < len(tree.children) <= _MOST_UNITS


def _groups(related: Array, members: Array) -> list[Array]:
    count, groups = connected_components(related[np.ix_(members, members)], directed=False)
    return [members[groups == group] for group in range(count)]


def _between(pairs: Array, units: list[Tree]) -> Array:
    """Sum a table over pairs of classes into one over pairs of different units."""
    members = np.array([np.isin(np.arange(len(pairs)), classes_of(unit)) for unit in units], float)
    summed: Array = members @ pairs @ members.T * (1 - np.eye(len(units)))
    return summed


PROPOSERS: tuple[Callable[[Tree, Masks], Proposal | None], ...] = (
    propose_exclusions,
    propose_objects,
    propose_order,
    propose_enclosure,
    propose_counts,
    propose_hierarchy,
)
