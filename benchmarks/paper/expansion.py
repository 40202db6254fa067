"""Alpha-expansion on the flat MRF: the paper's baseline, and a variant that stays valid."""

import math
from collections.abc import Callable
from functools import partial
from time import process_time

import numpy as np

from benchmarks.paper.flat import FlatMRF, State
from benchmarks.paper.problem import Answer
from sklearn_sspn import Grammar
from sklearn_sspn._utils import Array

_TOLERANCE = 1e-9


def alpha_expansion(
    costs: Array,
    grammar: Grammar,
    image: Array,
    *,
    seconds: float = math.inf,
    max_sweeps: float = math.inf,
    plain: bool = False,
) -> Answer:
    """Start from the best single label, and cut once per label until no label helps.

    With `plain`, every cut is on all pixels, as in a general solver. Otherwise the infinite terms
    are put to use, which changes only the time. Pixels that they tie together are merged. Labels
    under another production of the start symbol are left out: they can only take the whole image
    or nothing, and so cannot beat the start.
    """
    deadline = process_time() + seconds
    mrf = FlatMRF(costs, grammar, image)
    order = np.argsort(mrf.totals(), kind="stable")
    if not plain:
        roots = mrf.paths[order, 0] // 2
        order = order[roots == roots[0]]
    return _descend(mrf, partial(mrf.expand, merge=not plain), order, deadline, max_sweeps)


def valid_expansion(
    costs: Array, grammar: Grammar, image: Array, *, seconds: float = math.inf
) -> Answer:
    """Expand with moves that keep a valid parse, once from each production of the start symbol."""
    deadline = process_time() + seconds
    mrf = FlatMRF(costs, grammar, image)
    order = np.argsort(mrf.totals(), kind="stable")
    roots = mrf.paths[order, 0] // 2
    answers = [
        _descend(mrf, partial(_valid_move, mrf), order[roots == root], deadline, math.inf)
        for root in np.unique(roots)
    ]
    best = min(answers, key=lambda answer: answer.energy)
    return Answer(best.steps, best.energy, best.n_rounds, answers[-1].status)


def _valid_move(mrf: FlatMRF, state: State, alpha: int) -> State:
    """Expand `alpha`, forcing it on every pixel whose path disagrees with it on a production."""
    forced = np.isinf(mrf.distance(alpha, state.used))[state.index]
    change = mrf.change(state, alpha)
    if change[forced | (change < 0)].sum() >= state.paid.sum():
        return state  # it would lose even if all outlines vanished
    if forced.any():
        state = mrf.state(np.where(forced, alpha, state.used[state.index]))
    return mrf.expand(state, alpha)


def _descend(
    mrf: FlatMRF,
    move: Callable[[State, int], State],
    order: Array,
    deadline: float,
    max_sweeps: float,
) -> Answer:
    """Cycle through the labels, stopping in mid-sweep once each has failed since the last gain."""
    state = mrf.state(np.full(math.prod(mrf.shape), order[0]))
    n_moves, n_settled, status = 1, 1, "converged"
    while n_settled < len(order):
        if n_moves >= max_sweeps * len(order):
            status = "round cap"
            break
        if process_time() > deadline:
            status = "time cap"
            break
        moved = move(state, order[n_moves % len(order)])
        n_moves, n_settled = n_moves + 1, n_settled + 1
        if moved.energy < state.energy - _TOLERANCE * abs(state.energy):
            state, n_settled = moved, 1
    return Answer(mrf.steps(state), state.energy, n_moves / len(order), status)
