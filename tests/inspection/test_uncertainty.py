import itertools

import numpy as np
import pytest
import tifffile

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.inspection import suggest_regions, uncertainty
from tests.inspection.conftest import quick, squares


def given(grammar, *rows):
    """Return a passthrough model, and an image of bands with these probabilities."""
    image = np.repeat(np.array(rows, np.float32), 12, axis=0)[:, None].repeat(30, axis=1)
    model = quick(grammar, classifier="passthrough", classes=list(range(len(rows[0]))))
    return model.fit([image], [np.zeros(image.shape[:2], int)]), image


def test_a_rule_settles_the_classifiers_doubt():
    rows = [0.999, 0.0005, 0.0004, 0.0001], [0.0001, 0.0001, 0.5, 0.4998]
    free, image = given("S -> 0 1 2 3 [boundary=1]", *rows)
    ruled, _ = given("S -> 0 2 [boundary=1]\nS -> 1 3 [boundary=1]", *rows)
    assert uncertainty(free, [image])[0][18:].mean() > 0.3
    assert uncertainty(ruled, [image])[0][18:].max() < 0.1


def test_a_close_alternative_makes_a_sure_classifier_doubtful():
    rows = [0.989, 0.001, 0.01], [0.001, 0.988, 0.011]
    free, image = given("S -> 0 1 2 [boundary=1]", *rows)
    ruled, _ = given("S -> 0 2 [boundary=1]\nS -> 1 2 [boundary=1]", *rows)
    assert uncertainty(free, [image])[0][:6].max() < 0.01
    found = uncertainty(ruled, [image])[0]
    assert found.mean() > 0.4
    # Also the band that kept its class loses it in about half of the parses.
    assert min(found[:6].mean(), found[-6:].mean()) > 0.005


def test_every_kind_of_model_gets_maps_and_windows(case):
    model, X, y = case
    maps, labels = uncertainty(model, X[:2]), model.predict(X[:2])
    for found, own in zip(maps, labels, strict=True):
        assert (found.shape, found.dtype) == (own.shape, np.float32)
        np.testing.assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(own))
        assert 0 <= found.min() <= found.mean() < 0.2
        assert found.max() <= 1
    np.testing.assert_array_equal(uncertainty(model, X[1:2])[0], maps[1])

    regions = suggest_regions(model, X[:2], 5, size=8)
    covered = np.zeros((2, *y[0].shape), int)
    for region in regions:
        covered[region.image][region.window] += 1
        there = np.ma.filled(maps[region.image], 0)[region.window]
        assert region.uncertainty == pytest.approx(there.mean(), rel=1e-4)
    assert (covered.sum(), covered.max()) == (5 * 64, 1)


def test_suggestions_are_doubtful_varied_and_unlabelled():
    model, image = given("flat", *[[0.998, 0.001, 0.001]] * 4)
    X = np.array([image] * 3)
    X[0, 2:10, 2:10] = X[0, 20:28, 2:10] = X[0, 36:44, 20:28] = [0.5, 0.5, 0]
    X[1, 30:38, 10:18] = [0.6, 0, 0.4]
    first, second = suggest_regions(model, X, 2, size=10)
    assert {first.image, second.image} == {0, 1}
    assert min(first.uncertainty, second.uncertainty) > 0.05

    y = np.full(X.shape[:-1], -1)
    y[0] = 0
    regions = suggest_regions(model, X, 1000, size=(20, 99), y=y)
    assert regions[0].image == 1
    assert {region.image for region in regions} == {1, 2}
    assert all(y[0][region.window].shape == (20, 30) for region in regions)
    for a, b in itertools.combinations(regions, 2):
        assert a.image != b.image or abs(a.window[0].start - b.window[0].start) >= 20
    assert suggest_regions(model, X, y=np.zeros_like(y)) == []


def test_an_image_without_any_data():
    X, y = squares(2)
    model, empty = quick(nodata=np.nan).fit(X, y), np.full_like(X[:1], np.nan)
    assert uncertainty(model, empty).mask.all()
    assert suggest_regions(model, empty) == []


def test_bad_arguments():
    X, y = squares(2)
    model = quick().fit(X, y)
    for call, text in [
        (lambda: uncertainty(SSPNSegmenter(), X), "not fitted"),
        (lambda: uncertainty(model.classifier_, X), "Expected a fitted SSPNSegmenter"),
        (lambda: uncertainty(model, X[0]), "wrap it in a list"),
        (lambda: uncertainty(model, X, n_parses=0), "n_parses must be"),
        (lambda: suggest_regions(model, X, 2.5), "n must be"),
        (lambda: suggest_regions(model, X, size=(4, 4, 4)), "each of 2 axes"),
        (lambda: suggest_regions(model, X, y=y[:, 1:]), "its own mask"),
    ]:
        with pytest.raises((ValueError, TypeError), match=text):
            call()


def test_a_file_of_several_frames_gets_maps_but_no_regions(tmp_path):
    X, y = squares(3)
    X, path = X[..., 0], tmp_path / "film.tif"
    tifffile.imwrite(path, X, imagej=True, metadata={"axes": "TYX"})
    model = quick().fit(X, y)
    np.testing.assert_array_equal(uncertainty(model, [path])[0], uncertainty(model, X))
    with pytest.raises(ValueError, match="3 frames"):
        suggest_regions(model, [path])
