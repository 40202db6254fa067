"""What the masks alone suggest, before any validation."""

import numpy as np
import pytest

from sklearn_sspn.learning._masks import MaskStatistics, MaskSummary
from sklearn_sspn.learning._structure import (
    Branch,
    propose_counts,
    propose_enclosure,
    propose_exclusions,
    propose_hierarchy,
    propose_objects,
    propose_order,
    write_grammar,
)


def read(masks, n_classes):
    return MaskStatistics(
        {i: MaskSummary.of(np.atleast_2d(m), n_classes) for i, m in enumerate(masks)}
    )


def proposed(propose, masks, tree=None):
    n_classes = max(np.max(mask) for mask in masks) + 1
    proposal = propose(tree or side_by_side(*range(n_classes)), read(masks, n_classes))
    return proposal and proposal.tree


def side_by_side(*children):
    return Branch("all", children)


def nested(*children):
    return Branch("all", children, "nested")


def rings(*classes, margin=12):
    """Draw squares within squares, the outermost first."""
    mask = np.full((4, 4), classes[-1])
    for k in classes[-2::-1]:
        mask = np.pad(mask, 3, constant_values=k)
    return np.pad(mask, margin)


def bands(*classes):
    return np.repeat(classes, 10)[:, None] * np.ones(40, int)


def test_exclusions_nest():
    herd = side_by_side(1, Branch("one", (2, 3)))
    expected = side_by_side(0, Branch("one", (herd, side_by_side(4, 5))))
    assert proposed(propose_exclusions, [[0, 1, 2], [0, 1, 3], [0, 4, 5]] * 5) == expected


def test_exclusions_that_form_a_chain_list_the_scenes():
    tree = proposed(propose_exclusions, [[0, 1], [1, 2], [2, 3]] * 5)
    assert tree == Branch("one", tuple(side_by_side(k, k + 1) for k in range(3)))


def test_classes_that_merely_have_not_met_do_not_exclude_each_other():
    assert proposed(propose_exclusions, [[0, 1], [0, 2], [0, 1], [0, 2]]) is None
    assert proposed(propose_exclusions, [[0, 1, 2]] * 6 + [[0, k] for k in range(3, 9)]) is None


def test_bands_are_neither_objects_nor_nested():
    masks = [bands(0, 0, 1, 2, 3)] * 9
    assert proposed(propose_objects, masks) is None
    assert proposed(propose_enclosure, masks) is None


def test_enclosures_form_chains_and_branches():
    assert proposed(propose_enclosure, [rings(1, 2, 3)] * 4) == side_by_side(0, nested(1, 2, 3))
    both = np.pad(np.hstack([rings(1, 2, margin=0), rings(1, 3, margin=0)]), 12)
    assert proposed(propose_enclosure, [both] * 4) == side_by_side(0, nested(1, side_by_side(2, 3)))


@pytest.mark.parametrize(("n_leaks", "is_nested"), [(1, True), (6, False)])
def test_an_enclosure_allows_for_a_few_slips(n_leaks, is_nested):
    masks = np.array([rings(1, 2)] * 8)
    masks[:n_leaks, 16, 12:15] = 0
    assert (proposed(propose_enclosure, masks) is not None) == is_nested


def test_too_few_masks_show_no_rule():
    for propose, mask in [(propose_enclosure, rings(1, 2)), (propose_order, bands(0, 1, 2))]:
        assert proposed(propose, [mask] * 3) is None
    assert proposed(propose_counts, [rings(1)] * 3) is None


def test_order_is_read_along_any_axis():
    mask = bands(2, 0, 1)
    assert proposed(propose_order, [mask] * 4) == Branch("all", (2, 0, 1), "stacked")
    assert proposed(propose_order, [mask.T] * 4) == Branch("all", (2, 0, 1), "stacked", -1)
    volume = mask[:, None] * np.ones((1, 5, 1), int)
    assert proposed(propose_order, [volume] * 4) == Branch("all", (2, 0, 1), "stacked", -3)
    assert proposed(propose_order, [mask, mask[::-1]] * 4) is None


def test_a_film_has_the_background_on_both_sides_but_an_island_does_not():
    mask = bands(0, 1, 0)
    mask[13:16, 20] = 2
    assert proposed(propose_order, [mask] * 4) == Branch(
        "all", (0, side_by_side(1, 2), 0), "stacked"
    )
    assert proposed(propose_order, [rings(1)] * 4) is None
    assert proposed(propose_order, [bands(0, 1, 0, 1, 0)] * 4) is None


def test_counts_are_of_whole_objects_without_specks():
    masks = np.array([np.hstack([rings(1, 2), rings(3, 3), rings(3, 3)])] * 5)
    masks[0, 0, 0] = 3
    tree = proposed(propose_counts, masks, side_by_side(0, nested(1, 2), 3))
    assert tree == side_by_side(
        0, Branch("many", (nested(1, 2),), most=1), Branch("many", (3,), most=2)
    )
    names = dict(enumerate(["air", "muscle", "cavity", "lung"]))
    assert str(write_grammar(tree, [0, 1, 2, 3], names)).splitlines()[:6] == [
        "#: At most one connected piece of MuscleWithCavity.",
        "Scene            -> Air MuscleWithCavity+ Lungs [most=1]",
        "#: Enclosure: cavity lies inside muscle.",
        "MuscleWithCavity -> Muscle Cavity               [layout=nested]",
        "#: At most 2 connected pieces of lung.",
        "Lungs            -> Lung+                       [most=2]",
    ]


def test_a_count_that_varies_is_no_rule():
    assert proposed(propose_counts, [np.hstack([rings(1)] * n) for n in (1, 1, 2, 1, 3, 1)]) is None


def test_classes_that_interleave_finely_are_grouped():
    mask = np.zeros((60, 60), int)
    mask[:, 30:] = 1 + np.arange(60)[:, None] // 2 % 2
    assert proposed(propose_hierarchy, [mask] * 4) == side_by_side(0, side_by_side(1, 2))


def test_contacts_leave_out_what_is_unlabelled():
    masks = read([[[0, 1, 0], [0, -1, 2]]], 3)
    assert masks.areas.tolist() == [[3, 1, 1]]
    assert masks.contacts.tolist() == [[0, 2, 1], [2, 0, 0], [1, 0, 0]]
    assert [masks.count(classes)[0] for classes in ([0], [0, 1], [0, 2])] == [2, 1, 2]
