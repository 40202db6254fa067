"""The held-out scores of objects, the kinds of error, and fits to crops of huge images."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

from sklearn_sspn._objects import Comparison
from sklearn_sspn._tiling import Crops, _crops
from sklearn_sspn.io import load_model, save_model
from tests.objects.test_instance_segmenter import X, X_new, quick, y, y_new


def row(text):
    return np.array([[{".": 0, "?": -1}[c] if c in ".?" else int(c) for c in text]])


@pytest.mark.parametrize(
    ("truth", "found", "expected"),
    [
        ("111.222", "22..111", {}),
        ("11.....", "....111", {"missed": [1], "false": [1]}),
        ("1111...", "...1111", {"missed": [1], "false": [1]}),
        ("1111122", "3333333", {"merged": [3]}),
        ("2222222", "1111133", {"split": [2]}),
        ("1112222", "1111222", {}),
        ("11.????", "11..222", {}),
        (".......", ".......", {}),
    ],
)
def test_errors_worked_by_hand(truth, found, expected):
    errors = Comparison.of(row(truth), row(found)).errors()._asdict()
    assert {kind: numbers.tolist() for kind, numbers in errors.items() if len(numbers)} == expected


def test_scores_are_printed_and_saved(tmp_path):
    model = quick().fit(X, y)
    found = model.validation_
    assert (found.images.tolist(), found.held_out) == ([0, 1, 2], "images")
    assert found.counts["true"].tolist() == [len(np.unique(ids)) - 1 for ids in y]
    assert found.f1 == pytest.approx(model.score(X_new, y_new), abs=0.15)
    assert f"{found.f1:.1%}" in str(found)
    assert "tuned on these images" in str(found)
    save_model(model, tmp_path / "model.sspn")
    assert str(load_model(tmp_path / "model.sspn").validation_) == str(found)
    fixtures = Path(__file__).parents[1] / "persist" / "fixtures"
    assert load_model(fixtures / "version_2_objects.sspn").validation_ is None


def test_a_classifier_that_learns_by_heart_scores_badly():
    noise = list(np.random.default_rng(0).random((3, *y[0].shape)))
    model = quick(classifier=KNeighborsClassifier(1)).fit(noise, y)
    assert model.validation_.f1 < 0.2 < 0.5 < model.score(noise, y)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(_crops, "_HUGE", 10_000)
    monkeypatch.setitem(_crops._CELL, 2, 2500)
    monkeypatch.setitem(_crops._MARGINS, 2, (8,))


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("has_labels", [False, True])
def test_only_the_labelled_parts_of_huge_images_are_read(has_labels):
    class Watched:
        shape, ndim = (356, 364), 2

        def __init__(self, image):
            self.image, self.was_read = np.pad(image, (0, 300)), np.zeros(self.shape, bool)

        def __getitem__(self, key):
            self.was_read[key] = True
            return self.image[key]

    images = [Watched(image) for image in X]
    masks = [np.pad(ids, (0, 300), constant_values=-1) for ids in y]
    labels = [np.where(ids > 0, 7, ids) for ids in masks] if has_labels else None
    model = quick().fit(images, masks, labels=labels)
    assert all(image.was_read.mean() < 0.06 for image in images)
    assert model.classes_.tolist() == [0, 7 if has_labels else 1]
    assert model.validation_.images.tolist() == [0, 1, 2]
    assert model.score(X_new, y_new) > 0.75


@pytest.mark.usefixtures("small_limits")
def test_crops_hold_what_either_mask_labels():
    places = np.arange(200 * 200).reshape(200, 200)
    ids, labels = np.full((2, 200, 200), -1)
    ids[10:70, 10:20], labels[15:20, 5:30], labels[150:160, 150:160] = 3, 1, 2
    crops = Crops.cut([places], [ids], None, -1, [labels], has_ids=True)
    for whole, parts in (ids, crops.masks), (labels, crops.labels):
        pasted = np.full_like(whole, -1)
        for where, part in zip(crops.images, parts, strict=True):
            pasted.flat[where[~part.mask]] = part.compressed()
        assert_array_equal(pasted, whole)


@pytest.mark.usefixtures("small_limits")
def test_many_objects_do_not_lift_the_budget(monkeypatch):
    monkeypatch.setattr(_crops, "_BUDGET", 20_000)
    ids = np.kron(np.arange(1600).reshape(40, 40), np.ones((10, 10), int))
    crops = Crops.cut([ids], [ids], None, -1, has_ids=True)
    assert 10_000 < sum(image.size for image in crops.images) < 25_000
