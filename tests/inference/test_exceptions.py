import pickle
from dataclasses import replace

import numpy as np
import pytest

from sklearn_sspn import Grammar, infer_sspn
from sklearn_sspn.grammar import GrammarError
from sklearn_sspn.inference._internal import Price, Problem, measure_contrast, overruled_in
from tests.oracle import energy_with_exceptions, random_grammar, random_problem, tree_energy

ROWS, COLUMNS = np.indices((40, 60))
METHODS = ["pixel", "superpixel", "multiscale"]


def disc(y, x, radius):
    return 1 * (np.hypot(ROWS - y, COLUMNS - x) < radius)


LEFT, RIGHT = disc(20, 15, 10), disc(20, 45, 6)
SQUARE = (abs(ROWS - 20) < 7) & (abs(COLUMNS - 45) < 7)
# A grammar, a true mask whose right object breaks its rule, and the name of that rule.
BREACHES = {
    "most": ("S -> 0 1+ 2+ [boundary=0.5, most=1{}]", LEFT + RIGHT, "most=1 of 'S -> 0 1+ 2+'"),
    "each": ("S -> 0 1+ 2 [boundary=0.5, each=700{}]", LEFT + RIGHT, "each=700 of 'S -> 0 1+ 2'"),
    "one": ("S -> 0 K [boundary=0.5{}]\nK -> 1 | 2", LEFT + 2 * RIGHT, "K is just one of"),
    "root": ("S -> 0 1 [boundary=0.5{}] | 0 2", LEFT + 2 * RIGHT, "S is just one of"),
    "nest": ("S -> 0 1 2 [boundary=0.5, layout=nested{}]", LEFT + 2 * SQUARE, "layout=nested of"),
    "stack": ("S -> 0 1 2 [boundary=0.5, layout=stacked{}]", (ROWS > 33) + 2 * RIGHT, "=stacked"),
}
each_breach = pytest.mark.parametrize(("text", "truth", "rule"), BREACHES.values(), ids=BREACHES)


def costs_of(truth, nats=5.0):
    return nats * (1 - np.eye(3))[truth]


def problem_of(costs, known=None):
    return Problem(costs, measure_contrast(None, costs.shape[:-1], None), known=known)


def parse_of(problem, text, **options):
    return problem.parse(Grammar.from_text(text), np.arange(3), None, **options)


@each_breach
def test_a_rule_gives_way_to_a_sure_region_only_if_it_has_a_price(text, truth, rule):
    priced = text.format(", exception=20, margin=2")
    assert (infer_sspn(costs_of(truth), priced).labels == truth).all()
    for costs, grammar in [(costs_of(truth), text.format("")), (costs_of(truth, 1.9), priced)]:
        parse = infer_sspn(costs, grammar)
        assert (parse.labels != truth)[RIGHT > 0].any() or (parse.labels != truth).sum() > 20
        assert not parse.overruled.any()


def test_an_exception_is_an_instance_and_survives_pickling_and_a_new_start():
    costs, text = costs_of(LEFT + RIGHT), BREACHES["most"][0].format(", exception=20")
    parse = pickle.loads(pickle.dumps(infer_sspn(costs, text)))
    assert (parse.instances == LEFT + 2 * RIGHT).all()
    assert infer_sspn(costs, text, init=parse).energy == pytest.approx(parse.energy)


def test_an_object_that_missing_data_cut_in_two_is_kept():
    valid, text = COLUMNS != 17, BREACHES["most"][0].format(", exception=20, margin=2")
    assert (infer_sspn(costs_of(LEFT), text, valid=valid).labels == LEFT)[valid].all()


@pytest.mark.parametrize("method", METHODS)
def test_only_exceptions_break_rules_and_the_energy_is_true(method):
    n_with_exceptions = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        first, *others = random_grammar(rng, 4, repeat=0.5 * (seed % 2), hard=0.7).productions
        if any(len(set(p.body)) < len(p.body) for p in (first, *others)):
            continue
        grammar = Grammar([replace(first, exception=3.0, margin=0.3), *others])
        costs, image = random_problem(rng, [(23, 31), (6, 11, 9)][seed % 4 // 2], 4, smooth=1.5)
        parse = infer_sspn(costs, grammar, image=image, method=method)
        if parse._exceptions is None:
            assert parse.energy == pytest.approx(tree_energy(parse, costs, image))
            continue
        n_with_exceptions += 1
        marked = np.zeros(costs.shape[:-1], bool)
        marked.put(parse._exceptions, True)
        assert parse.energy == pytest.approx(energy_with_exceptions(parse, marked, costs, image))
        assert parse.energy < parse.energy_history[-2]
    assert n_with_exceptions >= 5


def test_the_price_stands_on_the_first_production():
    with pytest.raises(GrammarError, match=r"line 2.*Move it to the first production"):
        Grammar.from_text("S -> 0 A\nA -> 1+ [most=1, exception=5]")


@each_breach
def test_what_is_overruled_is_marked_and_the_rule_is_named(text, truth, rule):
    problem = problem_of(costs_of(truth))
    parse = parse_of(problem, text.format(""))
    problem.mark_overruled(parse, Price(20, 2))
    assert parse.overruled.any()
    assert (parse.labels != truth)[parse.overruled].all()
    assert rule in overruled_in(parse).reason
    assert parse.overruled[overruled_in(parse).place]


def test_smoothing_is_not_blamed_on_a_rule():
    problem = problem_of(costs_of(LEFT + RIGHT))
    parse = parse_of(problem, "S -> 0 1+ 2 [boundary=15, most=1]")
    problem.mark_overruled(parse, Price(20, 2))
    assert (parse.overruled == RIGHT).all()
    assert overruled_in(parse).reason is None


@pytest.mark.parametrize("method", METHODS)
def test_known_pixels_keep_their_labels_and_the_rest_is_arranged_around_them(method):
    known = np.full(ROWS.shape, -1)
    known[20, 10:20], known[3, 3] = 2, 1
    options = {"segments": ROWS // 2 * 99 + COLUMNS // 2} if method == "superpixel" else {}
    text = "S -> 0 1 2 [boundary=9, cost=0, layout=nested]"
    parse = parse_of(problem_of(costs_of(0 * LEFT), known), text, method=method, **options)
    assert (parse.labels == known)[known >= 0].all()
    assert parse.energy == pytest.approx(tree_energy(parse, costs_of(0 * LEFT)))


@pytest.mark.parametrize("name", sorted(BREACHES.keys() - {"each"}))
def test_known_pixels_defeat_a_rule_with_a_price_and_contradict_one_without(name):
    text, truth, rule = BREACHES[name]
    problem = problem_of(costs_of(0 * truth), known=truth)
    assert (parse_of(problem, text.format(", exception=1e12, margin=9")).labels == truth).all()
    with pytest.raises(ValueError, match=r"known label \d at \(\d+, \d+\) contradicts") as caught:
        parse_of(problem, text.format(""))
    assert rule in str(caught.value)
