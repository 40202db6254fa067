"""Warnings about masks that may not mean what they are taken for."""

import warnings

import numpy as np
import pytest

from sklearn_sspn._data import Labels
from tests.test_inputs_labels import doubts, squares


def test_strokes_are_told_from_thin_structures_by_the_edges_in_the_image():
    lines = np.zeros((40, 60), int)
    lines[5, 5:40], lines[8:38, 50] = 1, 2
    noise = np.random.default_rng(0).normal(size=(40, 60, 1))
    for mask in lines, lines.clip(max=1):
        assert "ignore_label=0" in doubts([mask], [noise])
        assert not doubts([mask], [noise + 2 * (mask > 0)[..., None]])
    assert "paint some background" in doubts([lines.clip(max=1)], [noise])
    assert not doubts([np.pad(np.ones((4, 40), int), ((18, 18), (10, 10)))], [noise])  # an organ


def test_a_pair_of_faint_organs_is_not_taken_for_dabs():
    z, y, x = np.ogrid[:20, :30, :60]
    left, right = ((z - 10) ** 2 + (y - 15) ** 2 + (x - centre) ** 2 < 64 for centre in (15, 45))
    assert not doubts([left + 2 * right], [np.random.default_rng(0).normal(size=(20, 30, 60, 1))])


IDS = squares(range(1, 7))


@pytest.mark.parametrize(
    ("masks", "doubt"),
    [
        ([IDS, squares([1]), squares([])], ""),
        ([np.pad(np.arange(1600).reshape(40, 40), 1)], ""),
        ([IDS > 0, IDS > 0], ""),
        ([IDS + 1], "The id 1 fills"),
        ([255 * (IDS == 0)], "The id 255 fills"),
        ([np.where(IDS, IDS, -1)], "No pixel is labelled as background"),
        ([IDS, 255 * (IDS > 0)], "In 1 mask(s), separate regions share one id"),
    ],
)
def test_masks_of_objects(masks, doubt):
    with warnings.catch_warnings(record=True, action="always") as caught:
        Labels(masks, -1, are_ids=True).warn_of_object_doubts()
    assert [str(w.message)[: len(doubt)] for w in caught] == ([doubt] if doubt else [])
