import json

import numpy as np
import pytest

from sklearn_sspn import infer_sspn
from sklearn_sspn.inference._internal import measure_beta, measure_contrast
from tests.oracle import random_grammar, random_problem, tree_energy

METHODS = ["pixel", "superpixel", "multiscale"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(6))
def test_pixels_without_data_count_for_nothing_whatever_they_hold(method, seed):
    rng = np.random.default_rng(seed)
    shape = [(23, 31), (6, 11, 9), (30, 20)][seed % 3]
    grammar = random_grammar(rng, 4, repeat=0.5 * (seed % 2), hard=0.4)
    costs, image = random_problem(rng, shape, 4, smooth=1.5)
    valid = random_problem(rng, shape, 1, smooth=1)[0][..., 0] > -2
    parse = infer_sspn(costs, grammar, image=image, valid=valid, method=method)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image, valid=valid))

    for junk in (np.nan, -9999):
        costs[~valid] = image[~valid] = junk
        masked = np.ma.masked_where(np.isnan(image) | (image == -9999), image)
        other = infer_sspn(costs, grammar, image=masked, method=method)
        assert other.energy == parse.energy
        np.testing.assert_array_equal(other.labels.data, parse.labels.data)
    again = infer_sspn(costs, grammar, image=image, valid=valid, method=method, init=parse)
    assert again.energy <= parse.energy + 1e-9


def test_they_are_in_no_node_and_no_map():
    costs = np.ma.masked_invalid([[[9, 0], [np.nan, 0], [9, 0], [0, 9]]])
    parse = infer_sspn(costs, "S -> 0 1+ [each=1]")
    assert parse.labels.tolist() == [[1, None, 1, 0]]
    assert parse.valid.tolist() == parse.root.mask.tolist() == [[True, False, True, True]]
    assert parse.instances.tolist() == [[1, 0, 2, 0]]
    assert parse.symbols(0).tolist() == [["S", None, "S", "S"]]
    children = json.loads(parse.to_json())["root"]["children"]
    assert [child["runs"] for child in children] == [[[3, 1]], [[0, 1]], [[2, 1]]]
    assert parse.energy == 3
    with pytest.raises(ValueError, match="init has no data"):
        infer_sspn(costs.filled(0), parse.grammar, init=parse)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("grammar", ["S -> 0 1", "S -> 0 1+"])
def test_an_image_without_any_data_has_an_empty_parse(method, grammar):
    parse = infer_sspn(np.ma.masked_all((30, 30, 2)), grammar, method=method)
    assert (parse.energy, parse.root.size, parse.root.children) == (0, 0, ())
    assert parse.labels.mask.all()
    assert not parse.instances.any()
    assert json.loads(parse.to_json())["root"]["children"] == []
    assert "energy 0" in str(parse)


def test_valid_must_be_booleans_of_the_right_shape():
    with pytest.raises(ValueError, match=r"booleans of shape \(2, 2\)"):
        infer_sspn(np.zeros((2, 2, 2)), "S -> 0 1", valid=np.ones((2, 2)))


@pytest.mark.parametrize("spacing", [None, (3, 1)])
@pytest.mark.parametrize("scale", [1, 1e-20])
def test_a_window_has_the_contrast_of_the_whole_under_its_beta(spacing, scale):
    image = scale * np.random.default_rng(0).random((20, 30, 5)) * np.arange(30)[:, None]
    beta = measure_beta(image, (20, 30), spacing)
    window = measure_contrast(image[:9, :9], (9, 9), spacing, beta=beta)
    whole = measure_contrast(image, (20, 30), spacing)
    np.testing.assert_allclose(window[:, :8, :8], whole[:, :8, :8], rtol=1e-5)


def test_beta_is_half_the_mean_square_between_pixels_with_data():
    image, valid = np.array([[0, 2, 99, 1, 5]]), np.array([[1, 1, 0, 1, 1]], bool)
    assert measure_beta(image, (1, 5), None, valid=valid) == (5, 5)
