import itertools

import numpy as np
import pytest

from sklearn_sspn import Grammar
from sklearn_sspn._utils import _memory
from sklearn_sspn.inference._cut import BinaryEnergy, fix_certain, fuse, ishikawa_cut, min_cut
from sklearn_sspn.inference._energy import Labelling, is_finite, leaves_of
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._rules import Rules
from sklearn_sspn.inference._trees import parse_bottom_up

N = 7
CHOICES = np.array(list(itertools.product([False, True], repeat=N)))
TREE = "S -> A B [boundary=2]\nA -> 0 1 [boundary=1]\nB -> 2 3"


def random_graph(rng):
    u, v = np.array(np.triu(rng.random((N, N)) < 0.4, 1).nonzero(), np.uint32, order="C")
    sides = (1 << rng.choice([0, 1, 3, 4], len(u))).astype(np.uint8)
    return Graph.whole(3 * rng.random((N, 4)), np.ones(N), (u, v, rng.random(len(u)), sides))


def rules_of(text):
    return Rules(Grammar.from_text(text), {k: k for k in range(4)}, 2)


def four_leaves():
    return leaves_of(rules_of(TREE), [(0, 2), (0, 3), (1, 4), (1, 5)])


def energy(graph, leaves, index):
    return Labelling(leaves, np.array(index, np.uint32)).energy(graph)


@pytest.mark.parametrize("seed", range(30))
def test_a_cut_is_optimal(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    weights = rng.random((2, len(graph.u))) * rng.choice([0, 1, 1e30], (2, len(graph.u)))
    problem = BinaryEnergy(rng.normal(size=N), graph.u, graph.v, *weights)

    def value(x):
        a, b = x[..., graph.u], x[..., graph.v]
        return x @ problem.unary + (a > b) @ weights[0] + (a < b) @ weights[1]

    assert value(min_cut(problem)) == pytest.approx(value(CHOICES).min())


def test_certainty_spreads_along_a_chain():
    nodes, chosen = np.arange(5, dtype=np.uint32), np.zeros(5, bool)
    weights = np.array([8.0, 4, 2, 1])
    problem = BinaryEnergy(np.array([-9.0, 1, 1, 0.5, 2]), nodes[:-1], nodes[1:], weights, weights)
    assert len(fix_certain(problem, chosen)[1]) == 0
    assert chosen.tolist() == [True, True, True, True, False]


@pytest.mark.parametrize("seed", range(20))
def test_fusing_two_parses_is_optimal(seed):
    graph, rules = random_graph(np.random.default_rng(seed)), rules_of(TREE)
    [parse] = parse_bottom_up(graph, rules, [0])
    a, b = (parse_bottom_up(graph, rules, [production])[0] for production in (1, 2))
    first, second = (part.leaves.terms.column[part.leaf] for part in (a, b))
    best = min(energy(graph, four_leaves(), np.where(x, first, second)) for x in CHOICES)
    assert parse.energy(graph) == pytest.approx(best)


def test_productions_share_a_fusion_only_if_they_divide_a_region_alike():
    text = """
        S -> A | B | C | D
        A -> 0 1 [boundary=1]
        B -> 0 1 [boundary=9]
        C -> 0 1 [boundary=1, cost=2]
        D -> 0 1 [boundary=1, cost=0.25, layout=stacked]
    """
    rules = Rules(Grammar.from_text(text), {0: 0, 1: 1}, 2)
    edges = *np.array([[1], [0]], np.uint32), np.ones(1), np.ones(1, np.uint8)
    pair = Graph.whole(np.array([[0, 4.0], [3, 0]]), np.ones(2), edges)
    parses = parse_bottom_up(pair, rules, rules.options[rules.start])
    assert [parse.energy(pair) for parse in parses] == [1, 3, 3.5, 5]


@pytest.mark.parametrize("seed", range(20))
def test_an_expansion_is_optimal(seed):
    rng = np.random.default_rng(seed)
    graph, leaves, index = random_graph(rng), four_leaves(), rng.integers(4, size=N, dtype="u4")
    proposal = np.where(rng.random(N) < 0.8, seed % 4, index)
    moved, gain = fuse(graph, leaves.terms, index, index, proposal)
    energies = [energy(graph, leaves, np.where(x, proposal, index)) for x in CHOICES]
    assert energy(graph, leaves, moved) == pytest.approx(min(energies))
    assert gain == pytest.approx(energies[0] - min(energies))


@pytest.mark.parametrize("seed", range(40))
def test_a_fusion_that_is_not_submodular_never_overstates_its_gain(seed):
    rng = np.random.default_rng(seed)
    graph, leaves = random_graph(rng), four_leaves()
    first, second = rng.integers(4, size=(2, N), dtype=np.uint32)
    index = np.where(rng.random(N) < 0.5, first, second)
    moved, gain = fuse(graph, leaves.terms, index, first, second)
    assert 0 <= gain <= energy(graph, leaves, index) - energy(graph, leaves, moved) + 1e-9


@pytest.mark.parametrize("layout", ["nested", "stacked"])
@pytest.mark.parametrize("seed", range(20))
def test_an_ishikawa_cut_breaks_no_rule_and_never_overstates_its_gain(layout, seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    leaves = leaves_of(rules_of(f"S -> 0 1 2 3 [layout={layout}]"), [(0,), (1,), (2,), (3,)])
    candidates = [[1, *rng.permutation([0, 2, 3])[: rng.integers(4)]] for _ in range(N)]
    starts = np.cumsum([0, *map(len, candidates)])
    moved, gain = ishikawa_cut(
        graph, leaves.terms, np.concatenate(candidates).astype(np.uint32), starts
    )
    assert is_finite(after := energy(graph, leaves, moved))
    assert 0 <= gain <= energy(graph, leaves, [1] * N) - after + 1e-9


@pytest.mark.parametrize(
    ("unary", "weight"), [(np.nan, 1), (np.inf, 1), (0, np.nan), (0, np.inf), (0, -1)]
)
def test_the_solver_is_spared_what_would_hang_it(unary, weight):
    ends, weights = np.array([[0], [1]], np.uint32), np.array([weight], float)
    with pytest.raises(ValueError, match="finite costs and non-negative"):
        min_cut(BinaryEnergy(np.array([unary, 1.0]), *ends, weights, weights))


def test_a_cut_that_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(_memory, "available_memory", lambda: 10**6)
    nodes, weights = np.arange(10**6, dtype=np.uint32), np.ones(10**6 - 1)
    with pytest.raises(MemoryError, match="graph cut of 1,000,000 nodes.*multiscale"):
        min_cut(BinaryEnergy(np.zeros(10**6), nodes[1:], nodes[:-1], weights, weights))
