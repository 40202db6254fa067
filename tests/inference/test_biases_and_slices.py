import numpy as np
import pytest

from sklearn_sspn import Grammar, infer_sspn
from tests.oracle import (
    best_energy,
    random_grammar,
    random_problem,
    tree_energy,
    with_biases_and_slices,
)


@pytest.mark.parametrize("method", ["pixel", "superpixel", "multiscale"])
@pytest.mark.parametrize("seed", range(12))
def test_no_rule_is_broken_and_the_energy_is_true(method, seed):
    rng = np.random.default_rng(seed)
    grammar = random_grammar(rng, 4, height=2 + seed % 4 // 2, repeat=0.5 * (seed % 2), hard=0.8)
    grammar = with_biases_and_slices(rng, grammar)
    costs, image = random_problem(rng, [(5, 12, 11), (23, 31)][seed % 3 // 2], 4, smooth=1.5)
    parse = infer_sspn(costs, grammar, image=image, method=method)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image), rel=1e-9)
    assert Grammar.from_text(str(grammar)) == grammar


@pytest.mark.parametrize("seed", range(16))
def test_the_best_tree_of_a_tiny_image_is_found(seed):
    rng = np.random.default_rng(seed)
    grammar = with_biases_and_slices(rng, random_grammar(rng, 3, widest=2, hard=0.8))
    costs, image = random_problem(rng, (2, 3), 3)
    found = infer_sspn(costs, grammar, image=image).energy
    assert found == pytest.approx(best_energy(grammar, costs, image))


@pytest.mark.parametrize("axis", range(3))
def test_a_nest_within_slices_lets_the_wall_jump_between_them(axis):
    rows, columns = np.indices((30, 40))
    distances = [np.hypot(rows - 15, columns - x) for x in (12, 18, 24)]
    truth = np.stack([(d < 9) + 1 * (d < 7) for d in distances], axis)
    costs = 3.0 * (1 - np.eye(3))[truth]
    text = "S -> 0 Heart [boundary=0.1]\nHeart -> 1 2 [layout=nested{}]"
    assert (infer_sspn(costs, text.format(f", axis={axis}")).labels == truth).all()
    assert (infer_sspn(costs, text.format("")).labels != truth).any()
    assert (infer_sspn(costs, text.format(f", axis={axis - 1}")).labels != truth).any()


def test_a_bias_is_paid_by_each_pixel_of_its_constituent():
    parse = infer_sspn([[[0, 1], [0, 3]]], "S -> 0 1 [boundary=0, bias=1.5 -0.5]")
    assert (parse.labels.tolist(), parse.energy) == ([[1, 0]], 2.0)
