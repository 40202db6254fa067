"""Choose the few examples from which a simple learner would come to the model's decision.

This is Bayesian teaching, as Folke et al. use it in *Explainable AI for Natural Adversarial
Images* (2021). The learner is a Bayesian logistic regression with Laplace's approximation. Its
prior is centred on zero, so all that it knows comes from the examples.
"""

import numpy as np
from scipy.special import expit, log_expit

from sklearn_sspn._utils import Array

# The prior variance of the log odds, for a description of length 1.
_VARIANCE = 16.0
_NEWTON_STEPS = 8
_N_SETS, _N_ROUNDS = 200, 2


def learner_odds(examples: Array, signs: Array, probes: Array) -> Array:
    """Return the log odds of the positive class that a learner would give, after each set.

    The shapes are (n_sets, n_examples, n), (n_examples,) and (n_probes, n), and the result has
    (n_sets, n_probes). There are fewer examples than dimensions, so this works on their products.
    """
    gram = _VARIANCE * examples @ examples.swapaxes(1, 2)
    odds = np.zeros(gram.shape[:2])
    for _ in range(_NEWTON_STEPS):
        slopes = signs * expit(-signs * odds)
        noise = 1 / (expit(odds) * expit(-odds))
        inverse = np.linalg.inv(gram + noise[..., None] * np.eye(len(signs)))
        duals = inverse @ (odds + noise * slopes)[..., None]
        odds = (gram @ duals)[..., 0]
    cross = _VARIANCE * (examples.reshape(-1, probes.shape[1]) @ probes.T)
    cross = cross.reshape(*odds.shape, -1)
    variance = _VARIANCE * (probes * probes).sum(axis=1) - (cross * (inverse @ cross)).sum(axis=1)
    # The mean of a logistic function under a normal distribution, by the probit approximation.
    found: Array = (duals * cross).sum(axis=1) / np.sqrt(1 + np.pi / 8 * variance)
    return found


def choose_examples(
    pools: list[Array],
    query: Array,
    others: list[Array],
    n_each: int,
    rng: np.random.Generator,
) -> tuple[list[Array], float]:
    """Return the rows to show from each pool, and the learner's probability at the query then.

    `pools` describe the candidates of the query's class and of the other. `others` are pixels that
    the model gives to either, which count as much together as the query. Without them, a set could
    teach the answer by a rule that the model does not follow.
    """
    centre = (pools[0].mean(axis=0) + pools[1].mean(axis=0)) / 2
    candidates, probes = (_unit(np.vstack(rows) - centre) for rows in (pools, (query, *others)))
    sizes = [len(own) for own in others]
    wanted = np.repeat([1, 1, -1], [1, *sizes])
    shares = np.repeat([1, *(0.5 / max(size, 1) for size in sizes)], [1, *sizes])
    members = np.split(np.arange(len(candidates)), [len(pools[0])])
    counts = [min(n_each, len(pool)) for pool in pools]
    signs = np.repeat([1, -1], counts)

    def best_of(sets: Array) -> Array:
        merits = log_expit(wanted * learner_odds(candidates[sets], signs, probes)) @ shares
        best: Array = sets[merits.argmax()]
        return best

    shuffled = (rng.permuted(np.tile(own, (_N_SETS, 1)), axis=1) for own in members)
    chosen = best_of(np.hstack([own[:, :n] for own, n in zip(shuffled, counts, strict=True)]))
    for place in list(range(len(signs))) * _N_ROUNDS:
        free = np.setdiff1d(members[int(signs[place] < 0)], np.delete(chosen, place))
        sets = np.tile(chosen, (len(free), 1))
        sets[:, place] = free
        chosen = best_of(sets)
    odds = learner_odds(candidates[chosen][None], signs, probes[:1]).item()
    return [chosen[signs > 0], chosen[signs < 0] - len(pools[0])], float(expit(odds))


def _unit(rows: Array) -> Array:
    unit: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return unit
