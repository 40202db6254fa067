"""The flat MRF, which has one label per path of the grammar, and its expansion move."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from benchmarks.paper.problem import contrast, split_levels
from sklearn_sspn import Grammar
from sklearn_sspn._utils import Array
from sklearn_sspn.inference._cut import BinaryEnergy, min_cut


@dataclass(frozen=True)
class State:
    """A labelling of finite energy, with all that its moves have in common."""

    used: Array  # the labels in use
    index: Array  # each pixel's position in `used`
    unary: Array  # what each pixel pays
    outline: Array  # the edges between different labels
    paid: Array  # what each of those pays
    energy: float


class FlatMRF:
    """The terms, computed on demand: no table of pixels by labels or labels by labels is held."""

    def __init__(self, costs: Array, grammar: Grammar, image: Array) -> None:
        self.paths, self.classes, self.offsets = _enumerate_paths(grammar)
        self.boundary = np.array([p.boundary for p in grammar.productions])
        self.shape = costs.shape[:2]
        self.costs = np.ascontiguousarray(costs.reshape(-1, costs.shape[2]).T, float)
        self.floor = self.costs.min(axis=0).sum() + self.costs.shape[1] * self.offsets.min()
        pixels = np.arange(self.costs.shape[1]).reshape(self.shape)
        self.u = np.concatenate([pixels[:-1], pixels[:, :-1]], axis=None)
        self.v = np.concatenate([pixels[1:], pixels[:, 1:]], axis=None)
        # A contrast that has underflowed to zero would turn an infinite term into NaN.
        self.contrast = np.maximum(np.concatenate(contrast(image), axis=None), 1e-30)

    def totals(self) -> Array:
        """Return the energy of giving the whole image to each label."""
        totals: Array = self.costs.sum(axis=1)[self.classes] + self.costs.shape[1] * self.offsets
        return totals

    def distance(self, first: Array | int, second: Array) -> Array:
        """Return the boundary where paths part, or infinity if they differ in a production."""
        a, b = np.broadcast_arrays(self.paths[first], self.paths[second])
        fork = (np.arange(len(a)), (a != b).argmax(axis=1))
        a, b = a[fork], b[fork]
        return np.where(a // 2 == b // 2, self.boundary[a // 2] * (a != b), np.inf)

    def state(self, labels: Array) -> State:
        """Prepare for moves from one label per pixel."""
        used, index = np.unique(labels, return_inverse=True)
        unary = self.costs[self.classes[labels], np.arange(len(labels))] + self.offsets[labels]
        outline = np.flatnonzero(labels[self.u] != labels[self.v])
        apart = self.distance(labels[self.u[outline]], labels[self.v[outline]])
        paid = apart * self.contrast[outline]
        return State(used, index, unary, outline, paid, float(unary.sum() + paid.sum()))

    def change(self, state: State, alpha: int) -> Array:
        """Return what each pixel would pay more as `alpha`."""
        change: Array = self.costs[self.classes[alpha]] + self.offsets[alpha] - state.unary
        return change

    def expand(self, state: State, alpha: int, merge: bool = True) -> State:
        """Return the best labelling in which each pixel keeps its label or takes `alpha`.

        The terms are not a metric, but the move is submodular from any labelling of finite energy.
        Infinity is replaced by more than any move can gain, so the result is exact. With
        `merge`, pixels that infinite terms tie together are one node, which is only faster.
        """
        infinity = state.energy - self.floor + 1
        apart = self.distance(alpha, state.used)[state.index]
        weights = np.minimum(apart[self.u] * self.contrast, infinity)
        unary = self.change(state, alpha)

        # Inside a region an edge pays if just one end moves. On an outline the ends differ.
        u, v = self.u[state.outline], self.v[state.outline]
        u_stays = weights[state.outline]
        v_stays = np.minimum(apart[v] * self.contrast[state.outline], infinity)
        weights[state.outline] = np.maximum(u_stays + v_stays - state.paid, 0) / 2
        np.add.at(unary, u, (v_stays - u_stays - state.paid) / 2)
        np.add.at(unary, v, (u_stays - v_stays - state.paid) / 2)

        if merge and (tied := np.isinf(apart)).any():
            moved = self._merged_cut(unary, weights, tied)
        else:
            moved = _cut(unary, self.u, self.v, weights)
        if not moved.any():
            return state
        return self.state(np.where(moved, alpha, state.used[state.index]))

    def _merged_cut(self, unary: Array, weights: Array, tied: Array) -> Array:
        """Cut with one node for each connected set of `tied` pixels."""
        blocks, n_blocks = ndimage.label(tied.reshape(self.shape))
        node = np.where(tied, blocks.ravel(), n_blocks + np.cumsum(~tied)) - 1
        u, v = node[self.u], node[self.v]
        kept = np.flatnonzero(u != v)
        moved: Array = _cut(np.bincount(node, unary), u[kept], v[kept], weights[kept])[node]
        return moved

    def steps(self, state: State) -> Array:
        """Return each pixel's path."""
        steps: Array = self.paths[state.used][state.index].T.reshape(-1, *self.shape)
        return steps


def _cut(unary: Array, u: Array, v: Array, weights: Array) -> Array:
    return min_cut(BinaryEnergy(unary, u.astype(np.uint32), v.astype(np.uint32), weights, weights))


def count_paths(grammar: Grammar) -> int:
    """Count the flat MRF's labels without listing them."""
    counts: dict[object, int] = {}
    for head in reversed(grammar.nonterminals):
        counts[head] = sum(counts.get(s, 1) for p in grammar.productions_of(head) for s in p.body)
    return counts[grammar.start]


def _enumerate_paths(grammar: Grammar) -> tuple[Array, Array, Array]:
    """List every path, with its class and the sum of its productions' costs."""
    paths, symbols, offsets = np.empty((1, 0), np.int16), np.zeros(1, int), np.zeros(1)
    for level in split_levels(grammar):
        parent, step = np.nonzero(symbols[:, None] == level.heads.repeat(2))
        paths = np.column_stack([paths[parent], level.steps.astype(np.int16).ravel()[step]])
        symbols, offsets = level.bodies.ravel()[step], offsets[parent] + level.cost[step // 2]
    return paths, symbols, offsets
