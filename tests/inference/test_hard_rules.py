import json

import numpy as np
import pytest
from scipy import ndimage

from sklearn_sspn import Grammar, infer_sspn
from sklearn_sspn.inference import _moves, _search
from tests.oracle import best_energy, pixel_pairs, random_grammar, random_problem, tree_energy

METHODS = ["pixel", "superpixel", "multiscale"]
CELL = "S -> 0 Cell+ [boundary=1]\nCell -> 1 2 [boundary=1, layout=nested]"


def costs_of(labels, strength=3.0, n_classes=3):
    return strength * (1 - np.eye(n_classes))[labels]


def rings(shape, centre, *radii):
    distance = np.linalg.norm(np.indices(shape).T - centre, axis=-1).T
    return sum((distance < radius).astype(int) for radius in radii)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(24))
def test_no_rule_is_broken_and_the_energy_is_true(method, seed, monkeypatch):
    monkeypatch.setattr(_search, "_SEARCHED_CELLS", 0)  # or these images have one level only
    rng = np.random.default_rng(seed)
    shape = [(23, 31), (6, 11, 9), (26, 21)][seed % 3]
    grammar = random_grammar(rng, 4, height=2 + seed % 4 // 2, repeat=0.5 * (seed % 2), hard=0.7)
    costs, image = random_problem(rng, shape, 4, smooth=1.5)
    parse = infer_sspn(costs, grammar, image=image, method=method)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image), rel=1e-9)

    other = np.roll(costs, 2, axis=1)
    again = infer_sspn(other, grammar, image=image, method=method, init=parse)
    assert again.energy == pytest.approx(tree_energy(again, other, image), rel=1e-9)
    assert again.energy <= tree_energy(parse, other, image) + 1e-8


def best_chain(costs, image, production):
    """Find the least energy of one nest or stack of classes, column by column."""
    height, width, n_classes = costs.shape
    columns = np.indices([n_classes] * height).reshape(height, -1).T
    u, v, contrast = pixel_pairs((height, width), image)
    down = production.boundary * contrast[v - u == width].reshape(height - 1, width)
    across = production.boundary * contrast[v - u == 1].reshape(height, width - 1)
    steps, sideways = np.diff(columns, axis=1), columns[:, None] - columns
    if production.layout == "nested":
        allowed, fits = (abs(steps) <= 1).all(axis=1), (abs(sideways) <= 1).all(axis=2)
    else:
        allowed, fits = (steps >= 0).all(axis=1), True
    best = np.zeros(len(columns))
    for x in range(width):
        if x:
            best = np.where(fits, best + (sideways != 0) @ across[:, x - 1], np.inf).min(axis=1)
        own = costs[np.arange(height), x, columns].sum(axis=1) + (steps != 0) @ down[:, x]
        best = np.where(allowed, best + own, np.inf)
    return best.min()


def chain_gaps(text, shape, n_seeds):
    grammar, gaps = Grammar.from_text(text), []
    for seed in range(n_seeds):
        rng = np.random.default_rng(seed)
        costs, image = random_problem(rng, shape, len(grammar.terminals))
        best = best_chain(costs, image, grammar.productions[0])
        found = infer_sspn(costs, grammar, image=image, method="pixel").energy
        gaps.append((found - best) / (best - costs.min(axis=-1).sum()))
    return np.array(gaps)


@pytest.mark.parametrize(
    ("body", "layout", "shape"),
    [
        ("0 1 2", "nested", (4, 9)),
        ("0 1 2 3", "nested", (3, 9)),
        ("0 1", "stacked", (5, 9)),
        ("0 1 2", "stacked", (5, 6)),
        ("0 1 2 3", "stacked", (4, 9)),
    ],
)
def test_a_single_chain_is_parsed_exactly(body, layout, shape, monkeypatch):
    if layout == "nested" or body == "0 1":  # one cut solves these, at any size
        monkeypatch.setattr(_moves, "_MAX_ENTRIES", 0)
    gaps = chain_gaps(f"S -> {body} [boundary=1.5, layout={layout}]", shape, 20)
    assert np.abs(gaps).max() < 1e-9


def test_cuts_alone_come_close_to_the_best_stack(monkeypatch):
    monkeypatch.setattr(_moves, "_MAX_ENTRIES", 0)
    # A jump over a missing layer pays one boundary and not two, which no single cut can express.
    gaps = chain_gaps("S -> 0 1 2 3 [boundary=1.5, layout=stacked]", (4, 12), 30)
    assert gaps.min() > -1e-9
    assert gaps.mean() < 0.01
    assert gaps.max() < 0.05


@pytest.mark.parametrize(("shape", "mean", "worst"), [((2, 4), 1e-9, 1e-9), ((3, 3), 0.02, 0.15)])
def test_gap_to_the_best_parse_of_random_layouts(shape, mean, worst):
    gaps = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        grammar = random_grammar(rng, 4, widest=2, hard=0.8)
        costs, image = random_problem(rng, shape, 4)
        best = best_energy(grammar, costs, image)
        found = infer_sspn(costs, grammar, image=image, method="pixel").energy
        gaps.append((found - best) / (best - costs.min(axis=-1).sum() + 0.2 * 9))
    assert min(gaps) > -1e-9
    assert np.mean(gaps) < mean
    assert max(gaps) < worst


@pytest.mark.parametrize(("shape", "radius"), [((90, 110), 25), ((24, 26, 30), 8)])
def test_a_wall_one_pixel_thick_survives_coarsening(shape, radius):
    core = rings(shape, np.array(shape) / 2, radius) > 0
    truth = core + 1 * ndimage.binary_dilation(core)
    parse = infer_sspn(costs_of(truth, 9.0), CELL)
    np.testing.assert_array_equal(parse.labels, truth)


@pytest.mark.parametrize(("n_walls", "shape"), [(1, (90, 110)), (3, (90, 110)), (1, (24, 26, 30))])
def test_walls_that_the_costs_do_not_show_are_built_thin(n_walls, shape):
    core = rings(shape, np.array(shape) / 2, min(shape) / 3) > 0
    costs = costs_of(core * (n_walls + 1), 3.0, n_walls + 2)
    text = f"S -> {' '.join(map(str, range(n_walls + 2)))} [boundary=0.5, layout=nested]"
    parse, exact = infer_sspn(costs, text), infer_sspn(costs, text, method="pixel")
    assert (parse.labels == n_walls + 1).sum() > 0.6 * core.sum()
    assert parse.energy < 1.02 * exact.energy


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
def test_a_leak_is_closed_and_one_heart_is_kept(method):
    truth = rings((80, 100), (40, 35), 22, 16)
    noisy = truth + rings((80, 100), (40, 82), 9, 6)
    costs = costs_of(noisy) + np.random.default_rng(0).random((80, 100, 3))
    costs[37:43, 50:58] = [1, 2, 1]
    text = "S -> 0 Left+ [boundary=1, most=1]\nLeft -> 1 2 [boundary=1, layout=nested]"
    parse = infer_sspn(costs, text, method=method)
    assert parse.instances.max() == 1
    assert (parse.labels == truth).mean() > 0.99
    assert not (ndimage.binary_dilation(parse.labels == 2) & (parse.labels == 0)).any()


def test_the_edge_of_the_image_and_missing_data_may_touch_a_core():
    labels = np.array([[2, 1, 0, 0, 1, 2, 0, 0]])
    valid = np.arange(8)[None] != 6
    assert infer_sspn(costs_of(labels, 9), CELL, valid=valid).labels.tolist() == [
        [2, 1, 0, 0, 1, 2, None, 0]
    ]


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
@pytest.mark.parametrize(("axis", "ndim"), [(0, 2), (-1, 2), (0, 3), (-2, 3)])
def test_a_class_stands_on_both_sides_of_a_film(method, axis, ndim):
    rows, columns = np.indices((48, 64))
    film = abs(rows - 22 - 6 * np.sin(columns / 7)) < 2.5
    noisy = film | (rings((48, 64), (42, 30), 3) > 0)
    film, noisy = (
        np.moveaxis(np.dstack([a] * 3) if ndim == 3 else a, 0, axis) for a in (film, noisy)
    )
    text = f"S -> Above 1 Below [boundary=0.5, layout=stacked, axis={axis}]\nAbove -> 0\nBelow -> 0"
    parse = infer_sspn(costs_of(1 * noisy), text, method=method)
    np.testing.assert_array_equal(parse.labels, film)
    assert [child.symbol for child in parse.root.children] == ["Above", 1, "Below"]


@pytest.mark.parametrize("method", METHODS)
def test_alternatives_that_differ_only_in_their_order_are_told_apart(method):
    labels = np.kron([[1], [0]], np.ones((16, 32), int))
    parse = infer_sspn(
        costs_of(labels), "S -> 0 1 [layout=stacked] | 1 0 [layout=stacked]", method=method
    )
    np.testing.assert_array_equal(parse.labels, labels)
    assert "1 0 [layout=stacked]" in json.loads(parse.to_json())["root"]["production"]


def test_most_counts_within_each_node_and_for_each_constituent():
    labels = np.kron([[1, 2, 2, 1, 2, 1, 0, 1, 2, 1, 0, 3, 0, 3, 3]], np.ones((6, 6), int))
    text = "S -> 0 Cell+ 3+ [boundary=0.1, most={}]\nCell -> 1 2+ [boundary=0.1, most=1]"
    found = infer_sspn(costs_of(labels, n_classes=4), text.format(2)).labels[0, ::6]
    assert found.tolist() == [1, 2, 2, 1, 1, 1, 0, 1, 2, 1, 0, 3, 0, 3, 3]
    found = infer_sspn(costs_of(labels, n_classes=4), text.format(1)).labels[0, ::6]
    assert found[:6].tolist() == [1, 2, 2, 1, 1, 1]
    assert found[-4:].tolist() == [0, 0, 3, 3]


COUNTED = [
    "S -> 0 1+ L+ [boundary=0.5, most=1]\nL -> 2 3 [boundary=0.5, layout=nested]",
    "S -> 0 1+ 2+ 3+ [boundary=0.5, most=1]",
    "S -> 1+ 2+ 3+ [boundary=0.5, most=1]",
    "S -> 0 1+ 2 [boundary=0.5, most=1, layout=nested]",
    "S -> 0 1+ 2+ 3+ [boundary=0.5, most=2, layout=nested]",
    "S -> 0+ 1+ 2+ [boundary=0.5, most=1, layout=nested]",
    "S -> 0 1+ 2+ 3 [boundary=0.5, most=1, layout=stacked]",
    """S -> 0 A+ B [boundary=0.5, most=1]
       A -> 1 2+ [boundary=0.5, most=1, layout=nested]
       B -> 3+ [boundary=0.5, most=1]""",
]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("text", COUNTED)
def test_counts_are_met_without_the_last_resort(text, method, monkeypatch):
    monkeypatch.setattr(_search, "_uniform_parses", lambda *_: [])
    shape, smooth = ((14, 16), 1.2) if method == "pixel" else ((24, 28), 2)
    for seed in range(3):
        costs, image = random_problem(np.random.default_rng(seed), shape, 4, smooth)
        parse = infer_sspn(costs, text, image=image, method=method)
        assert parse.energy == pytest.approx(tree_energy(parse, costs, image))


@pytest.mark.parametrize("text", COUNTED)
def test_finite_costs_have_a_parse_even_if_no_count_can_be_mended(text, monkeypatch):
    monkeypatch.setattr(_search, "merge_instances", lambda graph, parse: parse)
    costs, image = random_problem(np.random.default_rng(0), (24, 28), 4, smooth=1.5)
    parse = infer_sspn(costs, text, image=image)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image))


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
def test_a_surplus_object_does_not_become_another_that_is_counted(method):
    truth = rings((40, 90), (20, 12), 9) + 2 * rings((40, 90), (20, 45), 12)
    costs = costs_of(truth)
    costs[rings((40, 90), (20, 78), 5) > 0] = [3, 1, 0]
    parse = infer_sspn(costs, "S -> 0 1+ 2+ [boundary=0.2, most=1]", method=method)
    np.testing.assert_array_equal(parse.labels, truth)


def test_surplus_objects_take_only_the_room_that_another_constituent_has(monkeypatch):
    # One merging must do, without the sweeps that could mend its result.
    monkeypatch.setattr(_search, "sweep", lambda graph, parse, schedule: parse)
    spots = np.kron([[0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0]], np.ones((4, 4), int))
    costs = np.array([[0, 9, 9], [9, 0, 9], [9, 9, 0], [9, 9, 0], [5, 1, 0], [3, 1, 0]])[spots]
    parse = infer_sspn(costs, "S -> 0 1+ 2+ [boundary=0.1, most=2]")
    assert parse.labels[0, 4::8].tolist() == [1, 2, 2, 1, 0]


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
def test_a_surplus_wall_goes_with_its_core(method):
    # The second wall is the larger, but the first has more to lose with its core.
    truth = rings((40, 80), (20, 20), 16, 14)
    costs = costs_of(truth + rings((40, 80), (20, 60), 11, 3))
    parse = infer_sspn(costs, "S -> 0 1+ 2 [boundary=0.2, most=1, layout=nested]", method=method)
    np.testing.assert_array_equal(parse.labels, truth)


@pytest.mark.parametrize("method", METHODS)
def test_an_init_that_breaks_the_rules_is_mended(method):
    costs, image = random_problem(np.random.default_rng(0), (30, 30), 3, smooth=2)
    init = infer_sspn(costs, "S -> 0 Cell+\nCell -> 1 2")
    text = "S -> 0 Cell+ [boundary=1, most=1]\nCell -> 1 2 [boundary=1, layout=nested]"
    parse = infer_sspn(costs, text, image=image, init=init, method=method)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image))


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
@pytest.mark.parametrize("pin", [np.inf, 1e15])
def test_a_pinned_core_gets_its_wall(method, pin):
    costs = costs_of(np.zeros((30, 30), int))
    costs[15, 15, :2] = pin
    labels = infer_sspn(costs, CELL, method=method).labels
    assert labels[14:17, 14:17].tolist() == [[0, 1, 0], [1, 2, 1], [0, 1, 0]]
    assert np.count_nonzero(labels) == 5


def test_what_cannot_be_meant_is_refused():
    with pytest.raises(ValueError, match=r"axis 2, but the image has 2 spatial axes.*-2 to 1"):
        infer_sspn(np.zeros((3, 3, 2)), "S -> 0 1 [layout=stacked, axis=2]")
    with pytest.raises(ValueError, match="breaks a hard rule"):
        infer_sspn([[[np.inf, 0]], [[0, np.inf]]], "S -> 0 1 [layout=stacked]")
