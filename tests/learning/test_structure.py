import re

import numpy as np
import pytest
from scipy import ndimage

from sklearn_sspn import Grammar, infer_sspn
from sklearn_sspn.grammar import Repeated
from sklearn_sspn.learning import fit_weights, learn_grammar
from sklearn_sspn.learning._held_out import Evaluator
from sklearn_sspn.learning._structure import Branch, write_grammar
from sklearn_sspn.metrics import mean_iou

NAMES = {0: "slide", 1: "red rim", 2: "red core", 3: "blue rim", 4: "blue core"}


def cells(rng, n_images, side):
    """Draw side x side cells of two kinds, with costs that confuse the kinds in patches."""
    cell = np.pad(np.pad(np.full((6, 6), 2), 4, constant_values=1), 3)
    kinds = rng.integers(2, size=(n_images, side, side))
    masks = np.tile(cell, (side, side)) + 2 * np.kron(kinds, cell[None] > 0)
    part = np.array([0, 1, 2, 1, 2])
    costs = 4.0 * (part[masks][..., None] != part) + 0.5 * (masks[..., None] != np.arange(5))
    noise = ndimage.gaussian_filter(rng.normal(size=costs.shape), (0, 1.5, 1.5, 0))
    return np.float32(costs + 0.8 * noise / noise.std()), masks


def yields(grammar, body):
    """Return the class names below a body."""
    found = set()
    for item in body:
        item = item.symbol if isinstance(item, Repeated) else item
        below = grammar.productions_of(item) if item in grammar.nonterminals else None
        found |= set().union(*(yields(grammar, p.body) for p in below)) if below else {item}
    return found


@pytest.mark.parametrize("side", [1, 2])
def test_kinds_of_cell_are_found_and_help_on_new_images(side):
    rng = np.random.default_rng(0)
    grammar = learn_grammar(*cells(rng, 24 // side, side), class_names=NAMES)
    assert Grammar.from_text(str(grammar)) == grammar
    choices = [h for h in grammar.nonterminals if len(grammar.productions_of(h)) > 1]
    assert [yields(grammar, p.body) for p in grammar.productions_of(*choices)] == [
        {"red rim", "red core"},
        {"blue rim", "blue core"},
    ]
    costs, masks = cells(rng, 10, side)
    parses = [infer_sspn(c, grammar, class_names=NAMES) for c in costs]
    assert mean_iou(masks, [p.labels for p in parses]) > mean_iou(masks, costs.argmin(-1)) + 0.2
    assert {p.instances.max() for p in parses} in ([{4}] if side == 2 else [{0}, {1}])


def test_a_choice_of_many_kinds_is_named_after_the_first():
    kinds = ["neutrophil", "lymphocyte", "monocyte"]
    names = dict(enumerate(f"{kind} {part}" for kind in kinds for part in ("rim", "core")))
    one = Branch("one", tuple(Branch("all", (k, k + 1)) for k in (0, 2, 4)))
    grammar = write_grammar(Branch("all", (6, one)), list(range(7)), names)
    assert grammar.nonterminals[1] == "NeutrophilOrOther"


def test_a_structure_that_parses_worse_is_not_adopted():
    # A third of each image is wrong with great confidence, and would take the rest with it.
    masks = np.repeat([0, 1], 6)[:, None, None] * np.ones((12, 24, 24), int)
    costs = 1.0 * (masks[..., None] != np.arange(2))
    costs[:, :8] = 30 * (1 - costs[:, :8])
    assert len(learn_grammar(costs, masks).productions_of("Scene")) == 1


def test_a_hierarchy_is_learned_where_one_boundary_cannot_serve():
    # Classes 1 and 2 interleave finely and are clear; the outline against 0 is long and noisy.
    rng = np.random.default_rng(0)
    masks = np.zeros((12, 24, 24), int)
    masks[:, :, 12:] = 1 + np.arange(24)[:, None] // 2 % 2
    masks[::2] = masks[::2, :, ::-1]
    costs = 0.8 * (masks[..., None] != np.arange(3))
    noise = ndimage.gaussian_filter(rng.normal(size=masks.shape), (0, 1, 1))
    costs[..., 0] += noise / noise.std()
    grammar = learn_grammar(costs, masks)
    (inner,) = grammar.productions_of("Class1And2")
    assert yields(grammar, inner.body) == {1, 2}
    assert inner.boundary < grammar.productions[0].boundary


def test_a_rule_that_leaves_no_finite_parse_is_not_adopted():
    masks = np.repeat([0, 1], 6)[:, None, None] * np.ones((12, 6, 6), int)
    costs = 1.0 * (masks[..., None] != np.arange(2))
    costs[:, 0, 0, 0] = costs[:, 0, 1, 1] = np.inf
    assert len(learn_grammar(costs, masks).productions_of("Scene")) == 1


def with_decoys(masks, inner):
    """Return clear costs, but for a patch in a corner that looks more like the class `inner`."""
    costs = 2.0 * (masks[..., None] != np.arange(masks.max() + 1))
    costs[:, 1:6, 1:6, inner] = -5
    return costs.astype(np.float32)


def rules_of(grammar):
    return [(p.body, p.layout, p.most) for p in grammar.productions if p.has_boundary]


def test_an_enclosure_and_a_count_are_learned_and_named():
    mask = np.pad(np.pad(np.full((5, 5), 2), 2, constant_values=1), (12, 3))
    masks, names = np.array([mask] * 5), dict(enumerate(["body", "muscle", "cavity"]))
    costs = with_decoys(masks, inner=1)
    grammar = learn_grammar(costs, masks, class_names=names)
    assert [rule[1:] for rule in rules_of(grammar)] == [(None, 1), ("nested", None)]
    assert grammar.nonterminals[1] == "MuscleWithCavity"
    assert "cavity lies inside muscle" in str(grammar)
    np.testing.assert_array_equal(infer_sspn(costs[0], grammar, class_names=names).labels, mask)


def test_an_enclosure_is_kept_if_it_only_needs_less_smoothing(monkeypatch):
    evaluate = Evaluator.evaluate

    def fragile(self, grammar, contrast):
        """Find nothing under a nest, unless the smoothing is weaker than at the start."""
        is_nested = any(p.layout for p in grammar.productions)
        if is_nested and grammar.productions[0].boundary * contrast.strength > 1:
            grammar = Grammar.from_text("Scene -> 0")
        return evaluate(self, grammar, contrast)

    monkeypatch.setattr(Evaluator, "evaluate", fragile)
    masks = np.array([np.pad(np.pad(np.full((5, 5), 2), 2, constant_values=1), (12, 3))] * 5)
    grammar = learn_grammar(9.0 * (masks[..., None] != np.arange(3)), masks)
    assert "nested" in [p.layout for p in grammar.productions]


def test_a_film_is_learned_with_its_background_twice():
    masks = np.zeros((4, 30, 12), int)
    masks[:, 14:16] = 1
    costs = np.float32(3) * (masks[..., None] != np.arange(2))
    costs[:, 2:4, :, 1] = -2  # a band that smoothing cannot tell from the film
    costs[:, 4:14, :, 1] = 9
    grammar = learn_grammar(costs, masks, objective="accuracy")
    [((above, _, below), layout, _)] = rules_of(grammar)
    assert (above, layout) == (below, "stacked")
    np.testing.assert_array_equal(infer_sspn(costs[0], grammar).labels, masks[0])


def test_a_comment_gives_the_size_that_each_erases():
    # Thin rods rule out smoothing, so it takes a least size to remove the specks.
    rng = np.random.default_rng(0)
    masks = np.zeros((8, 40, 40), int)
    for mask in masks:
        mask[2:38, 2 : 4 * rng.integers(2, 7) : 4] = 1
    looks = masks.copy()
    looks[:, 4:6, 30:32] = looks[:, 20:22, 34:36] = 1
    grammar = learn_grammar(2.0 * (looks[..., None] != np.arange(2)), masks)
    size = int(re.search(r"under about (\d+) pixels", grammar.productions[0].comment)[1])
    assert size == pytest.approx(grammar.productions[0].each / 2, abs=0.5)
    assert 2 <= size < 36
    np.testing.assert_array_equal(
        infer_sspn(2.0 * (looks[0, ..., None] != np.arange(2)), grammar).labels, masks[0]
    )


def test_scribbles_show_no_rules_but_fit_written_ones():
    masks = np.array([np.pad(np.pad(np.full((5, 5), 2), 3, constant_values=1), (12, 3))] * 5)
    strokes = np.where(ndimage.morphological_gradient(masks, (1, 3, 3)) == 0, masks, -1)
    strokes[:, :, :12] = strokes[:, 8:12] = -1
    costs = with_decoys(masks, inner=2)
    assert [rule[1:] for rule in rules_of(learn_grammar(costs, strokes))] == [(None, None)]
    grammar = fit_weights(costs, strokes, "S -> 0 Heart+ [most=1]\nHeart -> 1 2 [layout=nested]")
    np.testing.assert_array_equal(infer_sspn(costs[0], grammar).labels, masks[0])
