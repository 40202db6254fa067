"""Propose grammars from the masks and from a flat model's errors.

A proposal is first a tree of `Part`s over class numbers, and is then written out as a grammar.
"""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, Union

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import Namer
from sklearn_sspn.learning._shapes import MaskSummary

Tree: TypeAlias = Union["Part", int]

# Two classes exclude each other if they share at most this much of the rarer one's images.
_SLIPS = 0.03
# A class is part of another if it has this share of its outline with it, the background apart.
_ENCLOSED = 0.6
_MAX_KINDS = 8


@dataclass(frozen=True)
class Part:
    """All of the `children` side by side, one of them, or many instances of the only one."""

    kind: Literal["all", "one", "many"]
    children: tuple[Tree, ...]


def _part(kind: Literal["all", "one"], children: list[Tree]) -> Tree:
    """Join trees, without nesting a part directly in one of its own kind."""
    flat = [
        item
        for child in children
        for item in (child.children if isinstance(child, Part) and child.kind == kind else [child])
    ]
    return flat[0] if len(flat) == 1 else Part(kind, tuple(flat))


def _groups(related: Array, members: Array) -> list[Array]:
    count, groups = connected_components(related[np.ix_(members, members)], directed=False)
    return [members[groups == group] for group in range(count)]


def propose_exclusions(summaries: list[MaskSummary]) -> Tree | None:
    """Propose alternatives for classes that never share an image, if there are such classes."""
    present = np.array([summary.areas > 0 for summary in summaries], float)
    together = present.T @ present
    counts = np.diag(together)
    rarer = np.minimum.outer(counts, counts)
    apart = (together <= _SLIPS * rarer) & (rarer > 0)
    # Masks that alone show some pair together estimate how often a new mask shows a new pair.
    n_surprises = (((present @ (together == 1)) * present).sum(axis=1) > 0).sum()
    if len(present) < 10 or n_surprises > _SLIPS * len(present):
        apart &= np.outer(counts, counts) / len(present) >= 4
    return _decompose(np.arange(len(counts)), apart, present > 0) if apart.any() else None


def _decompose(members: Array, apart: Array, present: Array) -> Tree:
    """Split classes into independent parts, or else into alternatives, recursively."""
    if len(members) == 1:
        return int(members[0])
    if len(groups := _groups(apart, members)) > 1:
        return _part("all", [_decompose(group, apart, present) for group in groups])
    if len(groups := _groups(~apart, members)) > 1:
        return _part("one", [_decompose(group, apart, present) for group in groups])
    # The classes overlap in a chain, so list the largest sets that masks show.
    shown = {frozenset(members[row].tolist()) for row in present[:, members]}
    kinds = sorted(sorted(kind) for kind in shown if not any(kind < other for other in shown))
    if len(kinds) > _MAX_KINDS:
        kinds = [members.tolist()]
    return _part("one", [_part("all", list(kind)) for kind in kinds])


def propose_instances(summaries: list[MaskSummary], *, separate: bool) -> Tree | None:
    """Propose a background with any number of objects, if the masks hold many.

    With `separate`, only objects that hardly ever touch each other count.
    """
    contacts = np.sum([summary.contacts for summary in summaries], axis=0)
    areas = np.array([summary.areas for summary in summaries])
    regions = np.array([summary.n_regions for summary in summaries])
    for background in _backgrounds(contacts, areas):
        within = contacts.copy()
        within[:, background] = 0
        bound = within > _ENCLOSED * within.sum(axis=1, keepdims=True)
        bound &= within > 0.2 * contacts.sum(axis=1, keepdims=True)
        kinds = _groups(bound, np.delete(np.arange(len(contacts)), background))
        # The part with the fewest regions counts the objects best: a nucleus may have lobes.
        counts = [regions[:, kind].min(axis=1) for kind in kinds]
        if not any(count.sum() > 1.3 * np.count_nonzero(count) for count in counts):
            continue
        outlines = np.array([np.delete(contacts[kind], kind, axis=1).sum() for kind in kinds])
        on_background = np.array([contacts[kind, background].sum() for kind in kinds])
        # Objects either lie mostly on the background, or are recognised by having parts.
        have_parts = len(kinds) > 1 and all(len(kind) > 1 for kind in kinds)
        least = 0.95 if separate else 0.0 if have_parts else 0.3
        if (on_background >= least * outlines).all():
            one = _part("one", [_part("all", kind.tolist()) for kind in kinds])
            return Part("all", (background, Part("many", (one,))))
    return None


def _backgrounds(contacts: Array, areas: Array) -> list[int]:
    """List the classes that are in nearly every mask, the likeliest background first."""
    totals = areas.sum(axis=0)
    shares = contacts / np.maximum(contacts.sum(axis=1, keepdims=True), 1)
    is_inner = (shares.max(axis=1) > 0.9) & (totals < totals.max())
    # A class that encloses another is more likely a cytoplasm than the slide.
    is_host = (shares[is_inner] > 0.9).any(axis=0) & (totals < totals.sum() / 2)
    order = np.lexsort([-totals, -(shares[~is_inner] > 0.2).sum(axis=0), is_host])
    return [k for k in order.tolist() if (areas[:, k] > 0).mean() >= 0.9 and not is_inner[k]][:2]


def propose_hierarchy(dearer: Array) -> Tree | None:
    """Group classes whose common outlines should be cheaper than the rest.

    ``dearer[a, b]`` says, from -1 to 1, how clearly their outline should cost more.
    """
    if len(dearer) < 3:
        return None
    merges = linkage(1 + dearer[np.triu_indices(len(dearer), 1)], "average")
    trees: list[Tree] = list(range(len(dearer)))
    members = [[k] for k in range(len(dearer))]
    # Two levels below the root: clearly cheaper, and somewhat cheaper.
    for height in (0.4, 0.95):
        groups = fcluster(merges, height, "distance")
        of_tree = np.array([groups[own[0]] for own in members])
        chosen = [(of_tree == group).nonzero()[0] for group in np.unique(of_tree)]
        if len(chosen) == 1:
            break
        trees = [
            Part("all", tuple(trees[i] for i in own)) if len(own) > 1 else trees[own[0]]
            for own in chosen
        ]
        members = [members[own[0]] for own in chosen]
    return Part("all", tuple(trees)) if len(trees) < len(dearer) else None


def write_grammar(tree: Tree, classes: list[Any], class_names: Any) -> Grammar:
    """Write a tree as productions, with a wrapper per class to carry its bias."""
    namer = Namer(classes, class_names)
    start = namer.head("Scene")
    wrappers = [Production(namer.wrapper(k), (namer.terminal(k),)) for k in range(len(classes))]
    productions: list[Production] = []
    pending: list[tuple[str, Tree]] = [(start, tree)]

    def item(part: Tree, wish: str | None = None) -> Any:
        if isinstance(part, int):
            return wrappers[part].head
        if part.kind == "many":
            return Repeated(item(part.children[0], "Object"))
        pending.append((namer.head(wish or ("Kind" if part.kind == "one" else "Group")), part))
        return pending[-1][0]

    for head, part in pending:
        for option in part.children if isinstance(part, Part) and part.kind == "one" else [part]:
            body = option.children if isinstance(option, Part) else (option,)
            productions.append(Production(head, tuple(item(child) for child in body)))
    return Grammar(productions + wrappers)
