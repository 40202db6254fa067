import numpy as np
import pytest
from scipy import ndimage

from sklearn_sspn import Grammar, infer_sspn
from sklearn_sspn.grammar import Repeated
from sklearn_sspn.learning import learn_grammar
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
    return costs + 0.8 * noise / noise.std(), masks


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
    assert {p.instances.max() for p in parses} == {4 if side == 2 else 0}


def test_a_structure_that_parses_worse_is_not_adopted():
    # A third of each image is wrong with great confidence, and would take the rest with it.
    masks = np.repeat([0, 1], 6)[:, None, None] * np.ones((12, 12, 12), int)
    costs = 1.0 * (masks[..., None] != np.arange(2))
    costs[:, :4] = 30 * (1 - costs[:, :4])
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
