import subprocess
import sys

import numpy as np
import pytest

from sklearn_sspn import Grammar, GrammarError, infer_sspn
from sklearn_sspn._utils import image_threads
from sklearn_sspn.inference import _graph, _pyramid, _search
from sklearn_sspn.inference._internal import Problem, measure_contrast, parse_image
from tests.oracle import best_energy, random_grammar, random_problem, tree_energy

METHODS = ["pixel", "superpixel", "multiscale"]
POTTS = "S -> 0 1 2 [boundary=1]"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(24))
def test_energy_is_that_of_a_valid_tree_and_never_rises(method, seed, monkeypatch):
    monkeypatch.setattr(_search, "_SEARCHED_CELLS", 0)  # or these images have one level only
    rng = np.random.default_rng(seed)
    shape, spacing = [((23, 31), None), ((6, 11, 9), (3, 1, 1)), ((1, 600), (1, 2))][seed % 3]
    grammar = random_grammar(rng, 4, height=3, repeat=0.5 * (seed % 2))
    costs, image = random_problem(rng, shape, 4, smooth=1.5)
    parse = infer_sspn(costs, grammar, image=image, method=method, spacing=spacing)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image, spacing), rel=1e-9)
    assert (np.diff(parse.energy_history) <= 0).all()
    assert parse.energy_history[-1] == parse.energy


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(10))
def test_init_never_gets_worse(method, seed):
    rng = np.random.default_rng(100 + seed)
    grammar = random_grammar(rng, 4, height=3, repeat=0.5 * (seed % 2))
    costs, image = random_problem(rng, (21, 30), 4, smooth=1)
    good = infer_sspn(costs, grammar, image=image, method="pixel")
    poor = infer_sspn(-costs, grammar, method="superpixel")
    for init in (good, poor):
        before = tree_energy(init, costs, image)
        parse = infer_sspn(costs, grammar, image=image, method=method, init=init)
        assert parse.energy_history[0] == pytest.approx(before)
        assert tree_energy(parse, costs, image) <= before + 1e-8


def test_init_follows_reordered_and_reweighted_productions():
    costs, _ = random_problem(np.random.default_rng(0), (9, 9), 3, smooth=1)
    init = infer_sspn(costs, "S -> 0 A [boundary=0]\nA -> 1 | 2")
    parse = infer_sspn(costs, "S -> 0 A [boundary=0]\nA -> 2 | 1", init=init)
    assert parse.energy_history == pytest.approx([init.energy])
    with pytest.raises(ValueError, match="same productions"):
        infer_sspn(costs, POTTS, init=init)
    with pytest.raises(ValueError, match=r"\(9, 9\).*\(8, 9\)"):
        infer_sspn(costs[1:], POTTS, init=init)
    with pytest.raises(TypeError, match="must be a Parse"):
        infer_sspn(costs, POTTS, init=init.labels)


@pytest.mark.parametrize("seed", range(20))
def test_eight_pixels_are_parsed_exactly(seed):
    rng = np.random.default_rng(seed)
    grammar = random_grammar(rng, 3, widest=2)
    costs, image = random_problem(rng, (2, 4), 3)
    energy = infer_sspn(costs, grammar, image=image).energy
    assert energy == pytest.approx(best_energy(grammar, costs, image))


def test_gap_to_the_best_parse_is_small():
    # Nine pixels are past the exact chart. Gaps are shares of the best parse's excess over each
    # pixel's cheapest class, which does not depend on the costs' offset.
    gaps = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        grammar = random_grammar(rng, 4, widest=2)
        costs, image = random_problem(rng, (3, 3), 4)
        best = best_energy(grammar, costs, image)
        found = infer_sspn(costs, grammar, image=image, method="pixel").energy
        gaps.append((found - best) / (best - costs.min(axis=-1).sum() + 0.2 * 9))
    assert min(gaps) > -1e-9
    assert np.mean(gaps) < 0.005
    assert max(gaps) < 0.1


def test_multiscale_is_close_to_pixel_also_across_tiles(monkeypatch):
    monkeypatch.setattr(_graph, "_SLAB", 900)
    costs, image = random_problem(np.random.default_rng(0), (70, 83), 3, smooth=4)
    costs -= costs.min(axis=-1, keepdims=True)
    parse = infer_sspn(costs, "S -> 0 1 2 [boundary=3]", image=image)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image))
    assert (
        parse.energy < 1.02 * infer_sspn(costs, parse.grammar, image=image, method="pixel").energy
    )
    coarse = infer_sspn(costs, parse.grammar, image=image, method="superpixel")
    assert coarse.energy == pytest.approx(tree_energy(coarse, costs, image))


@pytest.mark.parametrize("seed", range(6))
def test_slabs_keep_the_energy_true_and_threads_change_nothing(monkeypatch, seed):
    monkeypatch.setattr(_graph, "_SLAB", 500)
    monkeypatch.setattr(_pyramid, "_LARGE_IMAGE", 1000 if seed % 3 else 10**9)
    rng = np.random.default_rng(seed)
    shape = [(150, 20), (50, 7, 8)][seed // 3]
    grammar = random_grammar(rng, 4, repeat=0.5 * (seed % 2), hard=0.5 * (seed % 3))
    costs, image = random_problem(rng, shape, 4, smooth=2)
    valid = rng.random(shape) > 0.02
    parse = infer_sspn(costs, grammar, image=image, valid=valid)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image, valid=valid))
    with image_threads(3):
        shared = infer_sspn(costs, grammar, image=image, valid=valid)
    np.testing.assert_array_equal(shared.labels, parse.labels)
    assert shared.energy_history == parse.energy_history


def test_a_prepared_problem_gives_the_same_parses():
    costs, image = random_problem(np.random.default_rng(0), (50, 60), 3, smooth=2)
    contrast, labels = measure_contrast(image, (50, 60), None), np.arange(3)
    problem = Problem(costs, contrast)
    for text in [POTTS, "S -> 0 2", "S -> 0 1 2 [boundary=9]", "S -> 0 1 2 [layout=nested]", POTTS]:
        grammar = Grammar.from_text(text)
        alone = parse_image(costs, contrast, grammar, labels, None)
        assert problem.parse(grammar, labels, None).energy_history == alone.energy_history


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
@pytest.mark.parametrize("text", [POTTS, "S -> 0 A [boundary=1]\nA -> 1 | 2", "S -> 0 1"])
def test_one_huge_cost_leaves_distant_pixels_alone(method, text):
    costs, image = random_problem(np.random.default_rng(0), (50, 60), 3, smooth=2)
    labels = infer_sspn(costs, text, image=image, method=method).labels
    costs[0, 0, 2 if text == "S -> 0 1" else labels[0, 0]] = -1e15
    assert (infer_sspn(costs, text, image=image, method=method).labels != labels).mean() < 0.005


def test_probabilities_given_as_costs_draw_a_warning(recwarn):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), (40, 40))
    infer_sspn(-np.log(probabilities), POTTS)
    assert not recwarn.list
    with pytest.warns(UserWarning, match=r"-np.log\(probabilities\)"):
        infer_sspn(probabilities.astype(np.float16), POTTS)


def test_a_node_uses_one_production_but_two_nodes_may_differ():
    costs = 5.0 * (1 - np.eye(2))[[[0, 0, 0, 1, 1]]]
    assert infer_sspn(costs, "S -> A\nA -> 0 | 1").labels.tolist() == [[0] * 5]
    assert infer_sspn(costs, "S -> A A\nA -> 0 | 1").labels.tolist() == [[0, 0, 0, 1, 1]]


def test_no_boundary_gives_the_cheapest_class_among_a_hundred():
    costs = np.random.default_rng(0).random((30, 40, 100))
    grammar = f"S -> {' '.join(map(str, range(100)))} [boundary=0]"
    np.testing.assert_array_equal(infer_sspn(costs, grammar).labels, costs.argmin(axis=-1))


def test_a_tall_grammar_is_not_unrolled():
    lines = [f"N{i} -> N{i + 1} N{i + 1} [boundary=1]" for i in range(40)]
    costs, _ = random_problem(np.random.default_rng(0), (30, 30), 2, smooth=3)
    parse = infer_sspn(costs, "\n".join([*lines, "N40 -> 0 | 1"]))
    assert parse.energy == pytest.approx(infer_sspn(costs, "S -> 0 1").energy, rel=0.01)


def test_a_thin_line_with_strong_evidence_survives_coarsening():
    truth = np.eye(120, dtype=int)
    parse = infer_sspn(9.0 * (1 - np.eye(2))[truth], "S -> 0 1 [boundary=2]")
    np.testing.assert_array_equal(parse.labels, truth)


def test_classes_and_names_label_the_columns():
    costs = 5.0 * (1 - np.eye(3))[[[2, 0, 1]]]
    parse = infer_sspn(costs, "S -> sky 7 0", classes=[7, 0, 1001], class_names={1001: "sky"})
    assert parse.labels.tolist() == [[1001, 7, 0]]
    with pytest.raises(GrammarError, match="skie"):
        infer_sspn(costs, "S -> skie 0", class_names={1: "sky"})


@pytest.mark.parametrize("superpixels", ["slic", "felzenszwalb", "own", "function"])
def test_superpixels_get_one_class_each(superpixels):
    truth = np.kron([[0, 1], [2, 0]], np.ones((16, 16), int))
    costs = (1 - np.eye(3))[truth] + np.random.default_rng(0).random((32, 32, 3)) * 2
    options = {"own": truth * 10 - 5, "function": lambda image: image[..., 0]}
    parse = infer_sspn(
        costs,
        "S -> 0 1 2 [boundary=0]",
        image=truth,
        method="superpixel",
        superpixels=options.get(superpixels, superpixels),
    )
    assert (parse.labels == truth).mean() > 0.97 > (costs.argmin(axis=-1) == truth).mean()


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
def test_infinite_costs_forbid_classes(method):
    costs, image = random_problem(np.random.default_rng(0), (30, 30), 3, smooth=2)
    costs[::7, ::5, :2] = costs[3::7, ::5, 1:] = np.inf
    parse = infer_sspn(costs, "S -> 0 1 2 [boundary=20]", image=image, method=method)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image))
    assert np.isfinite(parse.energy)
    with pytest.raises(ValueError, match="No finite parse was found"):
        infer_sspn(costs, "S -> 0 1 | 1 2", method=method)


@pytest.mark.parametrize("method", ["pixel", "multiscale"])
@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 520), (520, 1), (1, 1, 1), (1, 23, 23), (23, 1, 23), (23, 23, 1)]
)
@pytest.mark.parametrize("rule", ["cost=0", "layout=nested", "layout=stacked", "most=2"])
def test_thin_read_only_images_with_infinite_costs(rule, shape, method):
    rng = np.random.default_rng(shape)
    costs, image = rng.random((*shape, 4)).cumsum(axis=0) % 3, rng.random(shape)
    costs[..., 1:][rng.random((*shape, 3)) < 0.1] = np.inf
    costs.flags.writeable = image.flags.writeable = False
    text = f"S -> 0 A [boundary=1]\nA -> 1 2 3+ [boundary=1, {rule}]"
    parse = infer_sspn(costs, text, image=image, method=method)
    assert np.isfinite(parse.energy)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image))


def test_cells_without_a_common_allowed_class_are_split():
    costs = np.zeros((30, 30, 3))
    costs[..., 1:] = 1
    costs[::2, :, 1] = costs[1::2, :, 2] = np.inf
    assert infer_sspn(costs, "S -> 1 2").labels[:2, 0].tolist() == [2, 1]


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.float16),
        lambda a: a.astype(np.int16),
        lambda a: a.tolist(),
    ],
)
def test_layout_and_type_do_not_matter(convert):
    costs, image = random_problem(np.random.default_rng(0), (26, 30), 3, smooth=2)
    costs, image = np.round(4 * costs), np.round(100 * image)
    costs.flags.writeable = image.flags.writeable = False
    parse = infer_sspn(convert(costs), POTTS, image=convert(image))
    assert parse.energy == pytest.approx(infer_sspn(costs, POTTS, image=image).energy)


@pytest.mark.parametrize("scale", [1e-200, 255, 1e200])
def test_contrast_does_not_depend_on_the_scale_of_the_image(scale):
    costs, image = random_problem(np.random.default_rng(0), (9, 9), 3)
    parse = infer_sspn(costs, POTTS, image=image * scale)
    assert parse.energy == pytest.approx(tree_energy(parse, costs, image))


COSTS = np.zeros((2, 3, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"costs": COSTS[0]}, r"shape \(3, 3\)"),
        ({"costs": COSTS[:0]}, r"shape \(0, 3, 3\)"),
        ({"costs": COSTS + np.nan}, "hold nan at index"),
        ({"costs": COSTS - np.inf}, "hold -inf"),
        ({"costs": COSTS + np.inf}, "every class is forbidden"),
        ({"image": np.zeros((3, 2))}, r"\(3, 2\).*\(2, 3\)"),
        ({"image": np.full((2, 3), np.nan)}, "NaN or infinity"),
        ({"spacing": (1, 0)}, "2 positive numbers"),
        ({"spacing": (1, 1, 1)}, "2 positive numbers"),
        ({"classes": [0, 1, 1]}, "3 different labels"),
        ({"method": "fast"}, "multiscale"),
        ({"method": "superpixel", "superpixels": "watershed"}, "felzenszwalb"),
        ({"method": "superpixel", "superpixels": np.zeros((3, 2), int)}, r"\(3, 2\).*\(2, 3\)"),
        ({"method": "superpixel", "superpixels": "felzenszwalb", "costs": COSTS[None]}, "2-D"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        infer_sspn(**{"costs": COSTS, "grammar": POTTS} | arguments)


def test_an_image_too_large_for_memory_is_refused():
    costs = np.broadcast_to(np.zeros(3), (10**6, 10**6, 3))
    with pytest.raises(MemoryError, match="smaller image"):
        infer_sspn(costs, Grammar.from_text(POTTS))


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_the_interpreter_survives_a_limit_on_its_memory():
    script = """
import resource, numpy as np, psutil
from sklearn_sspn import infer_sspn
limit = psutil.Process().memory_info().vms + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    infer_sspn(np.random.rand(1500, 1500, 2), "S -> 0 1", method="pixel")
except MemoryError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"method='multiscale'" in result.stdout
