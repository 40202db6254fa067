import itertools

import numpy as np
import pytest

from sklearn_sspn import Grammar, _memory
from sklearn_sspn.inference._bottom_up import Candidate, fuse_parts
from sklearn_sspn.inference._cut import min_cut
from sklearn_sspn.inference._fusion import fuse
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._rules import Rules

N = 9
CHOICES = np.array(list(itertools.product([False, True], repeat=N)))


def random_graph(rng):
    u, v = np.triu(rng.random((N, N)) < 0.4, 1).nonzero()
    return Graph(3 * rng.random((N, 4)), np.ones(N), u, v, rng.random(len(u)))


@pytest.mark.parametrize("seed", range(40))
def test_fusing_two_parses_is_optimal(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    u, v, w = graph.u, graph.v, graph.contrast
    parts = tuple(
        Candidate(graph.costs[:, k], w * rng.choice([0, 0.7, 1.5], len(u))) for k in range(2)
    )

    def energy(x):
        inside = np.where(x[u], parts[1].pairwise, parts[0].pairwise)
        pairs = np.where(x[u] == x[v], inside, 1.5 * w)
        return np.where(x, parts[1].unary, parts[0].unary).sum() + pairs.sum()

    unary, pairwise, part = fuse_parts(graph, parts, 1.5)
    assert energy(part == 1) == pytest.approx(min(map(energy, CHOICES)))
    assert unary.sum() + pairwise.sum() == pytest.approx(energy(part == 1))


def four_leaves():
    grammar = Grammar.from_text("S -> A B [boundary=2]\nA -> 0 1 [boundary=1]\nB -> 2 3")
    rules = Rules(grammar, {k: k for k in range(4)})
    return Leaves(rules, [(0, 2), (0, 3), (1, 4), (1, 5)])


@pytest.mark.parametrize("seed", range(20))
def test_an_expansion_is_optimal(seed):
    rng = np.random.default_rng(seed)
    graph, leaves, index = random_graph(rng), four_leaves(), rng.integers(4, size=N)
    proposal = np.where(rng.random(N) < 0.8, seed % 4, index)
    moved, gain = fuse(graph, leaves, index, index, proposal)
    energies = [Labelling(leaves, np.where(x, proposal, index)).energy(graph) for x in CHOICES]
    assert Labelling(leaves, moved).energy(graph) == pytest.approx(min(energies))
    assert gain == pytest.approx(energies[0] - min(energies))


@pytest.mark.parametrize("seed", range(40))
def test_a_fusion_that_is_not_submodular_never_overstates_its_gain(seed):
    rng = np.random.default_rng(seed)
    graph, leaves = random_graph(rng), four_leaves()
    first, second = rng.integers(4, size=(2, N))
    index = np.where(rng.random(N) < 0.5, first, second)
    moved, gain = fuse(graph, leaves, index, first, second)
    saved = Labelling(leaves, index).energy(graph) - Labelling(leaves, moved).energy(graph)
    assert 0 <= gain <= saved + 1e-9


@pytest.mark.parametrize(
    ("unary", "weight"), [(np.nan, 1), (np.inf, 1), (0, np.nan), (0, np.inf), (0, -1)]
)
def test_the_solver_is_spared_what_would_hang_it(unary, weight):
    with pytest.raises(ValueError, match="finite costs and non-negative"):
        min_cut(np.array([unary, 1.0]), np.array([0]), np.array([1]), np.array([weight], float))


def test_a_cut_that_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(_memory, "available_memory", lambda: 10**6)
    nodes = np.arange(10**6)
    with pytest.raises(MemoryError, match="graph cut of 1,000,000 nodes.*multiscale"):
        min_cut(np.ones(10**6), nodes[1:], nodes[:-1], np.ones(10**6 - 1))
