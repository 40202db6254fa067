import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from sklearn_sspn._objects import (
    CUES,
    GAP,
    BasinGraph,
    Merger,
    TrainingGraph,
    distance_transform,
    zones,
)
from sklearn_sspn.learning._internal import ObjectComposition


@pytest.mark.parametrize("spacing", [(1, 1), (0.5, 2), (4, 1, 1)])
def test_depths_are_those_of_scipy_for_each_object(spacing):
    noise = np.random.default_rng(0).normal(size=(9, 17, 23)[-len(spacing) :])
    ids = np.digitize(ndimage.gaussian_filter(noise, 2), [-0.03, 0.0, 0.04])
    expected = sum(ndimage.distance_transform_edt(ids == k, spacing) for k in (1, 2, 3))
    assert_allclose(distance_transform(ids, spacing), expected / min(spacing), rtol=1e-5)


def test_zones_deepen_inwards_and_mark_gaps():
    row = np.array([[0] + [1] * 9 + [2] * 7 + [0, -1]])
    assert zones(row, (1, 1)).tolist() == [
        [0, 2, 3, 4, 4, 5, 4, 4, 1, 1, 1, 1, 4, 5, 4, 3, 2, 0, -1]
    ]


def test_an_object_ends_at_unlabelled_pixels_only_if_it_was_painted_alone():
    ids = np.zeros((20, 20), np.int32)
    ids[4:16, 4:16] = 1
    whole = zones(ids, (1, 1))
    assert GAP not in whole
    assert (zones(np.where(ids, ids, -1), (1, 1)) == np.where(ids, whole, -1)).all()
    ids[:, 10:] = -1
    assert (zones(ids, (1, 1))[:, :10] == whole[:, :10]).all()


def dumbbells(as_two):
    rows, columns = np.indices((30, 50))
    near = np.array([np.hypot(rows - 15, columns - x) for x in (15.2, 33.2)])
    inside = near.min(axis=0) < 10
    flat = np.full(inside.shape, 0.5)
    cut = BasinGraph.of(inside.astype(int), flat, 0 * flat, (1, 1))
    return *cut, inside * (1 + as_two * near.argmin(axis=0))


def test_merging_keeps_sizes_and_the_cues_are_as_worked_by_hand():
    graph, basins, truth = dumbbells(True)
    halves = graph.merged(TrainingGraph.of(graph, basins, truth, 1).owners - 1)
    assert halves.sizes.sum() == (truth > 0).sum()
    (cues,) = (dict(zip(CUES, row, strict=True)) for row in halves.cues(halves.sizes.min()))
    # The waist of discs of radius 10 that are 18 apart has a radius of 4.4, or 5 whole pixels.
    assert cues["waist"] / 4 == pytest.approx(1 - 5 / 10, abs=0.05)
    assert cues["smaller"] == cues["dip"] == cues["gap"] == 0
    assert cues["rounder"] > 0.5


@pytest.mark.parametrize("as_two", [True, False])
def test_the_masks_decide_whether_a_waist_parts_objects(as_two):
    graph, basins, truth = dumbbells(as_two)
    merger = Merger.fit([TrainingGraph.of(graph, basins, truth, 1.0)] * 20, 300.0)
    assert merger.groups(graph).max() == as_two


def cells(*nuclei):
    ids, labels = np.zeros((2, 12, 12 * len(nuclei)), int)
    for i, (wall, core, left) in enumerate(nuclei):
        ids[1:11, 12 * i + 1 : 12 * i + 11], labels[1:11, 12 * i + 1 : 12 * i + 11] = i + 1, wall
        labels[4:8, 12 * i + left : 12 * i + left + 4] = core
    return ObjectComposition.of(ids, labels, 5)


def test_kinds_and_nesting_are_read_from_the_masks():
    names = dict(enumerate(["slide", "big_wall", "big_core", "small_wall", "small_core"]))
    composition = cells((1, 2, 4), (1, 1, 4)) + cells((3, 4, 1))
    lines = [str(p) for p in composition.grammar(range(5), names, False).productions]
    assert lines[:3] == ["Scene -> slide Object+", "Object -> Big", "Object -> Small"]
    assert "Big -> BigWall BigCore [layout=nested]" in lines
    assert "Small -> SmallWall SmallCore" in lines
    flat = composition.grammar(range(5), names, True)
    assert str(flat.productions[1]) == "Object -> BigWall BigCore SmallWall SmallCore"
