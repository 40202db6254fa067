import itertools

import numpy as np
import pytest

from benchmarks.layered import layered_grammar
from benchmarks.paper.belief import INFINITY, belief_propagation, make_layers
from benchmarks.paper.expansion import alpha_expansion, valid_expansion
from benchmarks.paper.flat import FlatMRF, count_paths
from benchmarks.paper.judge import accuracy, judge, parse_steps
from sklearn_sspn import Grammar, infer_sspn
from tests.oracle import best_energy, random_problem, tree_energy

FORKED = Grammar.from_text("""
    S -> A B [boundary=2, cost=0.5]
    A -> 0 1 [boundary=1] | 2 3 [boundary=1, cost=0.25]
    B -> 4 5 [boundary=1]
""")


def small(height, seed):
    return layered_grammar(height, n_symbols=3, n_productions=2, boundary=1, n_classes=4, seed=seed)


def judge_row(*paths):
    costs = np.tile(np.arange(6.0), (1, len(paths), 1))
    return judge(np.transpose(paths)[:, None], costs, FORKED, np.zeros((1, len(paths))))


def test_the_judge_on_rows_worked_by_hand():
    zero, one, two, four = (0, 2), (0, 3), (0, 4), (1, 6)
    parse = judge_row(zero, one, four)
    assert (parse.labels.tolist(), parse.energy, parse.valid) == ([[0, 1, 4]], 5 + 1.5 + 3, True)
    apart = judge_row(zero, four, two)
    assert (apart.energy, apart.valid) == (6 + 1.75 + 4, False)
    touching = judge_row(zero, two, four)
    assert (touching.energy, touching.valid) == (np.inf, False)
    with pytest.raises(ValueError, match="divides B"):
        judge_row((1, 2))


@pytest.mark.parametrize("seed", range(4))
def test_the_judge_agrees_with_the_oracle(seed):
    costs, image = random_problem(np.random.default_rng(seed), (5, 6), 4)
    grammar = layered_grammar(2, n_symbols=2, boundary=0.5, n_classes=4, seed=seed)
    parse = infer_sspn(costs, grammar, image=image)
    verdict = judge(parse_steps(parse), costs, grammar, image)
    assert verdict.valid
    assert verdict.energy == pytest.approx(tree_energy(parse, costs, image))
    np.testing.assert_array_equal(verdict.labels, parse.labels)


def test_accuracy_leaves_out_void():
    assert accuracy(np.array([0, 1, 2]), np.array([0, 2, -1])) == 0.5


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_each_move_is_the_best_of_all_subsets(seed, merge):
    rng = np.random.default_rng(seed)
    grammar, (costs, image) = small(2, seed), random_problem(rng, (2, 3), 4)
    mrf = FlatMRF(costs, grammar, image)
    assert len(np.unique(mrf.paths, axis=0)) == count_paths(grammar)

    def energy(labels):
        return judge(mrf.paths[labels].T.reshape(-1, 2, 3), costs, grammar, image).energy

    state = mrf.state(np.zeros(6, int))
    near = np.flatnonzero(mrf.paths[:, 0] < 2)
    for alpha in [*rng.permutation(near)[:12], len(mrf.paths) - 1]:
        subsets = itertools.product([False, True], repeat=6)
        best = min(energy(np.where(x, alpha, state.used[state.index])) for x in subsets)
        state = mrf.expand(state, alpha, merge)
        assert state.energy == pytest.approx(best)
        assert energy(state.used[state.index]) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(4))
def test_using_the_infinite_terms_changes_no_result(seed):
    costs, image = random_problem(np.random.default_rng(seed), (7, 8), 4, smooth=1)
    fast, plain = (alpha_expansion(costs, small(2, seed), image, plain=p) for p in (False, True))
    assert fast.status == plain.status == "converged"
    assert fast.energy == pytest.approx(plain.energy)
    mrf = FlatMRF(costs, small(2, seed), image)
    labels = (mrf.paths[:, :, None] == fast.steps.reshape(3, -1)).all(axis=1).argmax(axis=0)
    for alpha in range(len(mrf.paths)):
        assert mrf.expand(mrf.state(labels), alpha).energy == pytest.approx(fast.energy)


def test_only_the_valid_variant_keeps_one_production_in_separate_places():
    costs, image = 20 * (1 - np.eye(6)[[[0, 0, 4, 2]]]), np.zeros((1, 4))
    flat, valid = (solve(costs, FORKED, image) for solve in (alpha_expansion, valid_expansion))
    assert flat.energy == 2 + 0.25 + 4
    assert not judge(flat.steps, costs, FORKED, image).valid
    assert valid.energy == 2 + 20 + 2
    assert judge(valid.steps, costs, FORKED, image).valid


@pytest.mark.parametrize("height", [0, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_valid_expansion_against_brute_force(height, seed):
    grammar = small(height, seed)
    costs, image = random_problem(np.random.default_rng(seed), (1, 3), 4)
    answer = valid_expansion(costs, grammar, image)
    verdict, best = judge(answer.steps, costs, grammar, image), best_energy(grammar, costs, image)
    assert verdict.valid
    assert verdict.energy == pytest.approx(answer.energy)
    assert answer.energy >= best - 1e-9
    if height == 0:  # each start is then one exact cut
        assert answer.energy == pytest.approx(best)


def test_caps_are_reported():
    costs, image = random_problem(np.random.default_rng(0), (6, 6), 4)
    problem = costs, small(2, 0), image
    for solve in (alpha_expansion, valid_expansion, belief_propagation):
        assert solve(*problem, seconds=-1).status == "time cap"
    for answer in (
        alpha_expansion(*problem, max_sweeps=1),
        belief_propagation(*problem, max_iterations=1),
    ):
        assert (answer.status, answer.n_rounds) == ("round cap", 1)


@pytest.mark.parametrize(
    ("second", "twins"), [("B -> C E [boundary=1]", {"C"}), ("B -> E E [boundary=1]", {"E"})]
)
def test_messages_match_a_table_of_all_pairs(second, twins):
    last = [f"{head} -> 0 1 [boundary=0.5] | 1 2 [boundary=0.75]" for head in "CDE"]
    first = ["S -> A B [boundary=2] | B A [boundary=3]", "A -> C D [boundary=1] | D C [boundary=2]"]
    grammar = Grammar.from_text("\n".join([*first, second, *last]))
    rng = np.random.default_rng(0)
    for layer in make_layers(np.zeros((2, 50, 3)), grammar, np.zeros((2, 50))):

        def term(a, b):
            p, q = grammar.productions[a // 2], grammar.productions[b // 2]
            if p == q:
                return p.boundary * (a != b)
            return INFINITY if p.head == q.head and p.head not in twins else 0

        steps = layer.level.steps.ravel()
        table = np.array([[term(a, b) for b in steps] for a in steps])
        sender = rng.integers(6, size=(len(steps), 50)).astype(float)  # with many ties
        expected = (sender[:, None] + table[..., None]).min(axis=0)
        found = layer.message(sender.reshape(-1, 2, 1, 50), layer.prices[0])
        np.testing.assert_allclose(found.reshape(-1, 50), expected - expected.min(axis=0))


@pytest.mark.parametrize(("height", "shape"), [(0, (1, 7)), (0, (7, 1)), (1, (1, 1)), (2, (1, 1))])
@pytest.mark.parametrize("seed", range(4))
def test_belief_propagation_is_exact_on_chains(height, shape, seed):
    grammar = small(height, seed)
    costs, image = random_problem(np.random.default_rng(seed), shape, 4)
    answer = belief_propagation(costs, grammar, image)
    assert answer.status == "converged"
    found = judge(answer.steps, costs, grammar, image).energy
    assert found == pytest.approx(best_energy(grammar, costs, image))


@pytest.mark.parametrize("seed", range(4))
def test_belief_propagation_passes_evidence_between_levels(seed):
    # The lower level has no boundaries, so the MRF is a tree: a chain with a leaf at each pixel.
    grammar = Grammar.from_text(
        "S -> A B [boundary=1.5, cost=0]\n"
        "A -> 0 1 [boundary=0, cost=0.2]\nB -> 2 3 [boundary=0, cost=0]"
    )
    costs, image = random_problem(np.random.default_rng(seed), (1, 6), 4)
    found = judge(belief_propagation(costs, grammar, image).steps, costs, grammar, image)
    assert found.energy == pytest.approx(best_energy(grammar, costs, image))
