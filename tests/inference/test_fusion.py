import itertools

import numpy as np
import pytest

from sklearn_sspn import Grammar
from sklearn_sspn._utils import _memory
from sklearn_sspn.inference._bottom_up import Candidate, fuse_parts, parse_bottom_up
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


@pytest.mark.parametrize("n_bodies", [1, 3])
@pytest.mark.parametrize("seed", range(40))
def test_fusing_two_parses_is_optimal(seed, n_bodies):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    u, v, w = graph.u, graph.v, graph.contrast
    boundaries = 1.5 + np.arange(n_bodies)
    bodies = [
        tuple(
            Candidate(graph.costs[:, k], w * rng.choice([0, 0.7, 1.5], len(u)))
            for k in rng.permutation(4)[:2]
        )
        for _ in boundaries
    ]

    def energy(x, parts, boundary):
        inside = np.where(x[u], parts[1].pairwise, parts[0].pairwise)
        pairs = np.where(x[u] == x[v], inside, boundary * w)
        return np.where(x, parts[1].unary, parts[0].unary).sum() + pairs.sum()

    results = fuse_parts(graph, bodies, boundaries)
    for parts, boundary, unary, pairwise, part in zip(bodies, boundaries, *results, strict=True):
        found = energy(part == 1, parts, boundary)
        assert found == pytest.approx(min(energy(x, parts, boundary) for x in CHOICES))
        assert unary.sum() + pairwise.sum() == pytest.approx(found)


def test_productions_share_a_fusion_only_if_their_boundaries_agree():
    text = """
        S -> A | B | C
        A -> 0 1 [boundary=1]
        B -> 0 1 [boundary=9]
        C -> 0 1 [boundary=1, cost=2]
    """
    rules = Rules(Grammar.from_text(text), {0: 0, 1: 1})
    pair = Graph(np.array([[0, 4.0], [3, 0]]), np.ones(2), *np.array([[0], [1]]), np.ones(1))
    candidates = parse_bottom_up(pair, rules, rules.options[rules.start])
    assert [candidate.energy for candidate in candidates] == [1, 3, 5]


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
