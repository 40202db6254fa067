import matplotlib.pyplot as plt
import numpy as np
import pytest

from sklearn_sspn.inspection import explain, review_masks, suggest_regions, uncertainty
from sklearn_sspn.plot import (
    ExplanationDisplay,
    MaskReviewDisplay,
    UncertaintyDisplay,
    ValidationDisplay,
)
from tests.inspection.conftest import quick, squares

# As mathematics, this would fail to draw.
NAMES = {0: "ground", 1: r"$\red$", 2: "blue"}


@pytest.fixture(autouse=True)
def _headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_validation_shows_each_class_or_the_worst():
    X, y = squares(3)
    y[0, :, :8] = 2
    model = quick(fit_weights="auto", class_names=NAMES).fit(X, y)
    display, found = ValidationDisplay.from_estimator(model), model.validation_
    display.figure_.canvas.draw()
    for bars, scores in zip(display.bars_, (found.classifier, found.grammar), strict=True):
        np.testing.assert_allclose(bars.datavalues, 100 * scores.iou)
    np.testing.assert_allclose(np.diag(display.im_.get_array()), 100 * found.grammar.recall)
    (name,) = display.plot(max_classes=1).axes_[0].get_yticklabels()
    assert name.get_text() == NAMES[found.grammar.iou.argmin()]
    with pytest.raises(ValueError, match="no held-out scores"):
        ValidationDisplay.from_estimator(quick().fit(X, y))


def test_uncertainty_and_windows_of_every_kind_of_model(case):
    model, X, _ = case
    (region,) = suggest_regions(model, X[:1], 1, size=(1, 6, 9)[-np.ndim(case[2][0]) :])
    display = UncertaintyDisplay.from_estimator(model, X[0], windows=[region.window])
    *depth, rows, columns = region.window
    expected = np.ma.filled(uncertainty(model, X[:1])[0], 0)[tuple(s.start for s in depth)]
    np.testing.assert_allclose(display.im_.get_array(), expected)
    (frame,) = display.frames_
    assert frame.get_bbox().bounds == (columns.start - 0.5, rows.start - 0.5, 9, 6)


def test_explanations_of_every_kind_of_model(case):
    model, X, y = case
    point = (1, 12, 7)[-np.ndim(y[0]) :]
    found = explain(model, X[0], point, X, y, n_masks=4, radius=4)
    display = ExplanationDisplay(found, class_names=NAMES).plot()
    display.figure_.canvas.draw()
    np.testing.assert_allclose(display.im_.get_array(), found.saliency[point[:-2]])
    assert display.axes_["saliency"].get_xlim() == display.axes_["image"].get_xlim() == (2.5, 11.5)
    patch, ax = found.counterexamples[1], display.axes_["counterexample 1"]
    assert ax.get_title().endswith(f"in image {patch.image}")
    assert ax.lines[0].get_xydata().tolist() == [list(patch.point[:-3:-1])]


def test_the_suspect_mask_comes_first_at_its_worst_slice():
    X, y = squares(6, (3, 24, 32))
    y[4, 2] = np.array([0, 2, 1])[y[4, 2]]
    review = review_masks(quick().fit(X, y), X, y)
    display = MaskReviewDisplay(review, X, y, class_names=NAMES).plot(images=2)
    display.figure_.canvas.draw()
    assert (display.images_[0], display.axes_.shape) == (4, (2, 3))
    np.testing.assert_allclose(display.axes_[0, 2].images[1].get_array(), review.disagreement[4, 2])
    for call, text in [
        (lambda: display.plot(images=[6]), "from 0 to 5"),
        (lambda: display.plot(images=0), "at least 1"),
        (lambda: MaskReviewDisplay(review, X[1:], y[1:]).plot(), "is of 6 masks"),
        (lambda: UncertaintyDisplay(X[0], X).plot(), "map of one image"),
        (lambda: UncertaintyDisplay(X[0], y[0], windows=[(1, 2)]).plot(), "3 slices"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
