import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import perimeter_crofton

from sklearn_sspn import Grammar, infer_sspn
from sklearn_sspn._utils import image_threads
from sklearn_sspn.inference import _graph, _search
from sklearn_sspn.inference._graph import directions
from sklearn_sspn.inference._input import direction_weights
from tests.oracle import best_energy, pixel_pairs, random_grammar, random_problem, tree_energy

METHODS = ["pixel", "superpixel", "multiscale"]
AXIAL, DIAGONAL = math.pi / 8, math.pi / 8 / math.sqrt(2)
SQUARE = {(1, 0): AXIAL, (0, 1): AXIAL, (1, 1): DIAGONAL, (1, -1): DIAGONAL}


def weights_of(spacing):
    offsets = map(tuple, directions(len(spacing), 2).tolist())
    return dict(zip(offsets, direction_weights(spacing, 2), strict=True))


def plain_grammar(rng, **options):
    """Draw a grammar in which no symbol stands twice in one body."""
    while True:
        grammar = random_grammar(rng, 4, **options)
        if all(len(set(p.body)) == len(p.body) for p in grammar.productions):
            return grammar


def pinned(labels):
    return 1e3 * (1 - np.eye(labels.max() + 1))[labels.astype(int)]


@pytest.mark.parametrize("spacing", [(1, 1), (2, 1), (1, 1, 1), (5, 1, 1), (1, 2, 3)])
def test_each_direction_is_weighted_by_the_angles_that_are_nearest_to_it(spacing):
    n, weights = len(spacing), weights_of(spacing)
    expected = [x for x in itertools.product((0, 1, -1), repeat=n) if 0 < np.abs(x).sum() <= 2]
    assert {*weights, *(tuple(-np.array(x)) for x in weights)} == set(expected)
    steps = np.array(list(weights)) * spacing
    lengths = np.linalg.norm(steps, axis=1)
    lines = np.random.default_rng(0).normal(size=(1_000_000, n))
    shares = np.bincount(np.abs(lines @ steps.T / lengths).argmax(axis=1)) / len(lines)
    crofton = shares / lengths * (math.pi / 2 if n == 2 else 2)
    np.testing.assert_allclose(list(weights.values()), crofton, atol=0.003)


@pytest.mark.parametrize("spacing", [(1, 1), (1, 2), (1, 1, 1), (2, 1, 1)])
def test_a_ball_costs_its_surface(spacing):
    n, radius = len(spacing), 24
    axes = np.ix_(*(np.arange(-30, 31, step) for step in spacing))
    costs = pinned(sum(axis**2 for axis in axes) < radius**2 + 1)
    surface = 2 * math.pi * radius if n == 2 else 4 * math.pi * radius**2
    sides, both = (
        infer_sspn(costs, "S -> 0 1 [boundary=1]", spacing=spacing, connectivity=c).energy
        for c in (1, 2)
    )
    assert both == pytest.approx(surface / math.prod(spacing), rel=0.02)
    assert sides > 1.25 * both


@pytest.mark.parametrize("degrees", range(0, 46, 5))
def test_a_line_costs_its_length_whichever_way_it_runs(degrees):
    rows, columns = np.indices((300, 200))
    labels = rows > 50 + columns * math.tan(math.radians(degrees))
    energy = infer_sspn(pinned(labels), "S -> 0 1 [boundary=1]", connectivity=2).energy
    assert energy == pytest.approx(200 / math.cos(math.radians(degrees)), rel=0.06)


def test_noisy_discs_come_out_round():
    rng, errors = np.random.default_rng(0), {1: [], 2: []}
    distance = np.hypot(*np.indices((80, 80)) - 39.5)
    for radius, (connectivity, found) in itertools.product(range(15, 30), errors.items()):
        odds = np.tanh((radius - distance) / 2) + rng.normal(0, 0.5, distance.shape)
        costs = np.dstack([odds, -odds])
        labels = infer_sspn(costs, "S -> 0 1 [boundary=5]", connectivity=connectivity).labels
        found.append(np.ptp(distance[labels > ndimage.binary_erosion(labels)]))
        if connectivity == 2:
            assert perimeter_crofton(labels) == pytest.approx(2 * math.pi * radius, rel=0.04)
    assert np.mean(errors[2]) < 0.9 * np.mean(errors[1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(24))
def test_the_energy_is_true_under_every_rule(method, seed, monkeypatch):
    monkeypatch.setattr(_search, "_SEARCHED_CELLS", 0)
    rng = np.random.default_rng(seed)
    sizes = [
        ((23, 31), (1, 1)),
        ((6, 11, 9), (3, 1, 1)),
        ((300, 2), (1, 2)),
        ((24, 1, 25), (1, 1, 1)),
    ]
    shape, spacing = sizes[seed % 4]
    grammar = plain_grammar(
        rng, height=2 + seed % 2, repeat=0.5 * (seed % 3), hard=0.6 * (seed > 7)
    )
    costs, image = random_problem(rng, shape, 4, smooth=1.5)
    has_count = any(p.most for p in grammar.productions)
    valid = rng.random(shape) > 0.05 if seed % 5 < 2 and not has_count else None
    options = {"image": image, "spacing": spacing, "valid": valid}
    parse = infer_sspn(costs, grammar, method=method, connectivity=2, **options)
    true = tree_energy(parse, costs, weights=weights_of(spacing), **options)
    assert parse.energy == pytest.approx(true, rel=1e-9)
    assert (np.diff(parse.energy_history) <= 0).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(6))
def test_the_energy_is_true_between_objects(method, seed):
    rng, shape = np.random.default_rng(seed), [(23, 31), (6, 11, 9)][seed % 2]
    grammar = "S -> 0 C+ [boundary=1, cost=0, each=1]\nC -> 1 2 [boundary=0.3] | 3"
    costs, image = random_problem(rng, shape, 4, smooth=1.5)
    objects = 1 + random_problem(rng, shape, 6, smooth=2)[0].argmin(axis=-1)
    options = {"image": image, "objects": objects}
    parse = infer_sspn(costs, grammar, method=method, connectivity=2, **options)
    true = tree_energy(parse, costs, weights=weights_of((1,) * len(shape)), **options)
    assert parse.energy == pytest.approx(true)


@pytest.mark.parametrize("shape", [(150, 20), (50, 7, 8)])
@pytest.mark.parametrize(
    "text", ["S -> 0 1 2 [boundary=1]", "S -> 0 1 2 [boundary=1, layout=nested]"]
)
def test_diagonals_cross_the_seams_between_slabs(shape, text, monkeypatch):
    monkeypatch.setattr(_graph, "_SLAB", 500)
    rng = np.random.default_rng(0)
    costs, image = random_problem(rng, shape, 3, smooth=2)
    options = {"image": image, "valid": rng.random(shape) > 0.02}
    with image_threads(2):
        parse = infer_sspn(costs, text, connectivity=2, **options)
    true = tree_energy(parse, costs, weights=weights_of((1,) * len(shape)), **options)
    assert parse.energy == pytest.approx(true)


@pytest.mark.parametrize("seed", range(12))
def test_eight_pixels_are_parsed_exactly(seed):
    rng = np.random.default_rng(seed)
    grammar = random_grammar(rng, 3, widest=2, hard=0.5 * (seed % 2))
    costs, image = random_problem(rng, (2, 4), 3)
    energy = infer_sspn(costs, grammar, image=image, connectivity=2).energy
    assert energy == pytest.approx(best_energy(grammar, costs, image, SQUARE))


def test_a_corner_joins_no_instances_and_breaks_no_nest():
    parse = infer_sspn(
        pinned(np.eye(2, dtype=int)), "S -> 0 1+ [boundary=1, each=5]", connectivity=2
    )
    assert parse.instances.tolist() == [[1, 0], [0, 2]]
    assert parse.energy == pytest.approx(10 + 4 * AXIAL)
    labels = np.array([[0, 1], [1, 2]])
    parse = infer_sspn(pinned(labels), "S -> 0 1 2 [boundary=1, layout=nested]", connectivity=2)
    assert (parse.labels == labels).all()
    assert parse.energy == pytest.approx(4 * AXIAL + DIAGONAL)


@pytest.mark.parametrize("seed", range(6))
def test_exceptions_pay_for_their_diagonals(seed):
    costs, image = random_problem(np.random.default_rng(seed), (23, 31), 3, smooth=1)
    [nest] = Grammar.from_text("S -> 0 1 2 [boundary=0.4, layout=nested]").productions
    grammar = Grammar([replace(nest, exception=0.5, margin=0.1)])
    parse = infer_sspn(costs, grammar, image=image, connectivity=2)
    marked, labels = np.zeros((23, 31), bool), parse.labels.ravel()
    marked.put(parse._exceptions, True)
    energy = np.take_along_axis(costs, parse.labels[..., None], -1).sum()
    energy += 0.5 * ndimage.label(marked, np.ones((3, 3)))[1] + 0.1 * marked.sum()
    for diagonal in (False, True):
        u, v, contrast = pixel_pairs(marked.shape, image, weights=SQUARE, diagonal=diagonal)
        energy += 0.4 * contrast[labels[u] != labels[v]].sum()
    assert parse.energy == pytest.approx(energy)


@pytest.mark.parametrize("connectivity", [0, 3, 8, "auto", 2.0, None])
def test_another_connectivity_is_refused(connectivity):
    with pytest.raises(ValueError, match="connectivity must be 1"):
        infer_sspn(np.zeros((2, 2, 2)), "S -> 0 1", connectivity=connectivity)
