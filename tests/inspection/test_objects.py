from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from sklearn_sspn._estimator import _stages
from sklearn_sspn.inspection import explain, review_masks, suggest_regions, uncertainty
from sklearn_sspn.plot import SegmentationDisplay, ValidationDisplay
from tests.objects.test_instance_segmenter import X, quick, y

# The discs are drawn without noise.
pytestmark = pytest.mark.filterwarnings("ignore:.*another exposure")

ROWS, COLUMNS = np.indices((40, 64))
LEVELS = np.mean(X[0][y[0] == 0]), np.mean(X[0][y[0] > 0])


def discs(*columns):
    inside = np.any([np.hypot(ROWS - 20, COLUMNS - x) < 7 for x in columns], axis=0)
    return np.take(LEVELS, inside.astype(int))


@pytest.fixture(scope="module", params=["shared zones", "own zones"])
def model(request):
    return quick().fit(X, y, labels=None if "shared" in request.param else [m > 0 for m in y])


def test_a_pair_is_most_doubtful_where_it_begins_to_be_split(model):
    images = [discs(20, 20 + apart) for apart in range(18)]
    first_split = [ids.max() for ids in model.predict(images)].index(2)
    doubts = np.array([doubt[20, 20] for doubt in uncertainty(model, images)])
    assert abs(doubts.argmax() - first_split) <= 1
    assert doubts.max() > 0.15
    assert doubts[[0, -1]].max() < 0.02


def test_images_without_objects_or_data(model):
    image = np.ma.masked_array(discs(20, 29), COLUMNS > 50)
    empty, partial = uncertainty(model, [discs(999), image])
    assert empty.max() < 0.05
    assert np.array_equal(partial.mask, image.mask)


def test_labelled_objects_are_not_suggested_again(model):
    masks = [np.where(np.arange(64) < 40, ids, -1) for ids in y]
    regions = suggest_regions(model, X, 3, size=12, y=masks)
    assert len(regions) == 3
    assert all((masks[region.image][region.window] < 0).any() for region in regions)


def test_the_display_paints_every_object_and_outlines_each(model):
    image = discs(20, 33)
    (ids,) = model.predict([image])
    assert ids.max() == 2
    ax = Figure().subplots()
    shown = SegmentationDisplay.from_estimator(model, image, ax=ax, alpha=1)
    assert len(np.unique(np.asarray(shown.im_.get_array())[ids > 0], axis=0)) == 1
    length = sum(np.abs(b - a).sum() for a, b in shown.outlines_.get_segments())
    assert length == sum(np.count_nonzero(np.diff(ids, axis=axis)) for axis in (0, 1))
    with pytest.raises(ValueError, match="instances has shape"):
        SegmentationDisplay.from_predictions(image, ids > 0, instances=ids[1:], ax=ax)


def test_what_needs_classes_says_so(model):
    with pytest.raises(TypeError, match="is for classes"):
        review_masks(model, X, y)
    with pytest.raises(TypeError, match="is for classes"):
        explain(model, X[0], (0, 0), X, y)
    with pytest.raises(TypeError, match="Print them"):
        ValidationDisplay.from_estimator(model)


def test_a_single_split_scores_only_the_part_that_was_held_out(monkeypatch):
    image, ids = np.hstack(X), np.hstack([m + 100 * i * (m > 0) for i, m in enumerate(y)])
    n_objects, real = len(np.unique(ids)) - 1, _stages.fit_classifier
    assert quick().fit([image], [ids]).validation_.counts["true"].sum() == n_objects

    def fit_one_fold(task, data):
        model, held_out = real(task, data)
        return model, replace(held_out, models=held_out.models[:1])

    monkeypatch.setattr(_stages, "fit_classifier", fit_one_fold)
    assert 0 < quick().fit([image], [ids]).validation_.counts["true"].sum() < n_objects
