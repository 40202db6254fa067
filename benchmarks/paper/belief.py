"""Max-product belief propagation, in min-sum form, on the multi-level MRF.

Each pixel has a variable per level of the grammar, whose labels are that level's steps. Arrays
over labels have the shape (productions, 2, height, width). No message needs a table of labels by
labels: all take time in proportion to the number of labels.
"""

import math
from itertools import combinations
from time import process_time

import numpy as np

from benchmarks.paper.problem import Answer, Level, contrast, split_levels
from sklearn_sspn import Grammar
from sklearn_sspn._utils import Array

# Around a loop of hard constraints messages grow without bound, so infinity has to be finite.
INFINITY = 1e4
_DAMPING = 0.5
_TOLERANCE = 1e-3
_PATIENCE = 10

# The senders and the receivers of messages that go down, up, right and left.
_UPPER, _LOWER = np.s_[..., :-1, :], np.s_[..., 1:, :]
_LEFT, _RIGHT = np.s_[..., :-1], np.s_[..., 1:]
_DIRECTIONS = ((_UPPER, _LOWER), (_LOWER, _UPPER), (_LEFT, _RIGHT), (_RIGHT, _LEFT))


class Layer:
    """One level's grid of variables, and the messages between neighbours in it."""

    def __init__(self, level: Level, twins: set[int], image_contrast: tuple[Array, Array]) -> None:
        self.level = level
        self.by_head = _members(level.heads)
        # Productions in one group exclude each other. Those of different groups meet for free.
        alone = np.isin(level.heads, list(twins))
        keys = np.where(alone, -1 - np.arange(len(alone)), level.heads)
        self.group = np.unique(keys, return_inverse=True)[1]
        self.by_group = _members(self.group)
        self.prices = [
            (level.boundary[:, None, None] * c).astype(np.float32) for c in image_contrast
        ]
        shape = (*level.steps.shape, image_contrast[1].shape[0], image_contrast[0].shape[1])
        self.unary = np.zeros(shape, np.float32)
        self.unary += level.cost[:, None, None, None]
        self.incoming = np.zeros((len(_DIRECTIONS), *shape), np.float32)

    def message(self, sender: Array, price: Array) -> Array:
        """Minimise ``sender[a] + pairwise(a, b)`` over a, for each b. The least result is 0."""
        best = sender.min(axis=1)
        least = best.min(axis=0)
        reach = best + price
        if len(self.by_group) > 1:
            groups = best[self.by_group].min(axis=1)
            wins = groups == least
            second = np.where(wins, np.inf, groups).min(axis=0)
            others = np.where(wins & (wins.sum(axis=0) == 1), second, least)
            np.minimum(reach, others[self.group], out=reach)
        np.minimum(reach, least + INFINITY, out=reach)
        message: Array = np.minimum(sender, reach[:, None])
        message -= least
        return message

    def update(self, belief: Array) -> float:
        """Send messages in each direction in turn, and return the greatest change."""
        greatest = 0.0
        for direction, (senders, receivers) in enumerate(_DIRECTIONS):
            sender = belief[senders] - self.incoming[direction ^ 1][senders]
            change = self.message(sender, self.prices[direction // 2])
            change -= self.incoming[direction][receivers]
            change *= 1 - _DAMPING
            self.incoming[direction][receivers] += change
            belief[receivers] += change
            greatest = max(greatest, change.max(initial=0), -change.min(initial=0))
        return greatest


def belief_propagation(
    costs: Array,
    grammar: Grammar,
    image: Array,
    *,
    seconds: float = math.inf,
    max_iterations: int = 200,
) -> Answer:
    """Pass messages until they, or the decoded labels, stop changing."""
    deadline = process_time() + seconds
    layers = make_layers(costs, grammar, image)
    beliefs, steps = _solve_columns(layers)
    n_iterations, n_stable, status = 0, 0, "round cap"
    while n_iterations < max_iterations:
        if process_time() > deadline:
            status = "time cap"
            break
        change = max(layer.update(belief) for layer, belief in zip(layers, beliefs, strict=True))
        previous = steps
        beliefs, steps = _solve_columns(layers)
        n_iterations += 1
        n_stable = n_stable + 1 if np.array_equal(steps, previous) else 0
        if change < _TOLERANCE or n_stable == _PATIENCE:
            status = "converged"
            break
    return Answer(steps, math.nan, n_iterations, status)


def make_layers(costs: Array, grammar: Grammar, image: Array) -> list[Layer]:
    """Build the MRF, noting at each level the symbols of which a parse can hold two copies."""
    layers, image_contrast = [], contrast(image)
    together: set[tuple[int, int]] = set()  # the symbols of two different nodes of one parse
    for level in split_levels(grammar):
        layers.append(Layer(level, {a for a, b in together if a == b}, image_contrast))
        below = [set(level.bodies[level.heads == head].flat) for head in np.unique(level.heads)]
        together = {(x, y) for a, b in together for x in below[a] for y in below[b]}
        together |= {pair for body in level.bodies for pair in combinations(body, 2)}
    layers[-1].unary += np.moveaxis(costs, -1, 0)[layers[-1].level.bodies]
    return layers


def _solve_columns(layers: list[Layer]) -> tuple[list[Array], Array]:
    """Pass exact messages up and down each pixel's levels. Return the beliefs and best paths."""
    beliefs = [layer.unary + layer.incoming.sum(axis=0) for layer in layers]
    upward = []
    for depth in range(len(layers) - 1, 0, -1):
        upward.append(beliefs[depth].min(axis=1)[layers[depth].by_head].min(axis=1))
        beliefs[depth - 1] += upward[-1][layers[depth - 1].level.bodies]

    # Decoding under the parent's choice, not level by level, makes every pixel's steps a path.
    shape = beliefs[0].shape[2:]
    steps, symbols = [], np.zeros(shape, int)
    for depth, (layer, belief) in enumerate(zip(layers, beliefs, strict=True)):
        level = layer.level
        if depth:
            senders = _members(layers[depth - 1].level.bodies.ravel())
            downward = beliefs[depth - 1].reshape(-1, *shape)[senders].min(axis=1) - upward.pop()
            belief += downward[level.heads, None]
        allowed = np.where((level.heads[:, None, None] == symbols)[:, None], belief, np.inf)
        choice = allowed.reshape(-1, *shape).argmin(axis=0)
        steps.append(level.steps.ravel()[choice])
        symbols = level.bodies.ravel()[choice]
    return beliefs, np.array(steps)


def _members(groups: Array) -> Array:
    """List each group's members in a row, padded with repeats, which a minimum ignores."""
    sizes = np.bincount(groups)
    positions = (sizes.cumsum() - sizes)[:, None] + np.arange(sizes.max()) % sizes[:, None]
    members: Array = np.argsort(groups, kind="stable")[positions]
    return members
