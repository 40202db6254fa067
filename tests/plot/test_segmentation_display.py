import io
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_sspn.plot import SegmentationDisplay, overlay


def draw(labels, **options):
    return SegmentationDisplay.from_predictions(np.zeros(np.shape(labels)), labels, **options)


def legend(display):
    return [text.get_text() for text in display.legend_.get_texts()]


def test_picture_and_legend_agree_with_overlay(stripes):
    image, labels = stripes[0][0], stripes[1][0]
    display = SegmentationDisplay(image, labels, classes=[1, 3, 7, 20], ignore_label=7)
    assert display.plot(alpha=1) is display
    expected = overlay(image, np.where(labels == 7, -1, labels), classes=[1, 3, 7, 20], alpha=1)
    np.testing.assert_array_equal(display.im_.get_array(), expected)
    assert legend(display) == ["3", "20"]
    swatches = [patch.get_facecolor()[:3] for patch in display.legend_.get_patches()]
    np.testing.assert_allclose(np.multiply(swatches, 255), expected[0, [0, -1]])


def test_named_classes_keep_their_colours_when_absent():
    options = {"class_names": {-1: "void", 0: "a", 1: "b"}, "alpha": 1}
    alone = draw([[1]], **options).im_.get_array()
    np.testing.assert_array_equal(alone[0, 0], draw([[0, 1]], alpha=1).im_.get_array()[0, 1])


def test_outlines_follow_pixel_edges():
    segments = draw([[0, 0, 1], [1, 1, 1]]).outlines_.get_segments()
    assert [s.tolist() for s in segments] == [[[-0.5, 0.5], [1.5, 0.5]], [[1.5, -0.5], [1.5, 0.5]]]


def test_what_is_left_out():
    bare = draw([[0, 1]], outlines=False, legend=False)
    assert (bare.outlines_, bare.legend_, draw([[-1]]).legend_) == (None, None, None)
    assert draw(np.random.default_rng(0).integers(0, 2, (400, 400))).outlines_ is None


def test_a_large_image_is_thinned_but_keeps_its_coordinates():
    display = draw(np.tile(np.arange(6000) // 3000, (4, 1)))
    assert display.im_.get_array().shape == (4, 2000, 3)
    assert display.ax_.get_xlim() == (-0.5, 5999.5)
    assert display.outlines_.get_segments()[0][:, 0].tolist() == [2999.5, 2999.5]


def test_names_stay_text():
    names = ["$x$", "_hidden", "<b>", r"$\nonsense{$", "two\nlines", "a" * 99 + "z"]
    display = draw([range(6)], class_names=dict(enumerate(names)))
    assert legend(display) == [*names[:4], r"two\nlines", "a" * 18 + "…" + "a" * 8 + "z"]
    with plt.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(svg := io.StringIO(), format="svg")
    assert ">$x$<" in svg.getvalue()
    assert ">&lt;b&gt;<" in svg.getvalue()


@pytest.mark.parametrize("layout", [None, "constrained"])
@pytest.mark.parametrize("n_classes", [3, 100])
def test_the_legend_is_neither_clipped_nor_on_a_neighbour(layout, n_classes):
    figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout=layout)
    labels = np.arange(100).reshape(10, 10) % n_classes
    names = {i: f"a long name {i}" for i in range(n_classes)}
    displays = [draw(labels, class_names=names, ax=ax) for ax in axes]
    figure.canvas.draw()
    for display in displays:
        box = display.legend_.get_window_extent()
        assert figure.bbox.count_contains(box.corners()) == 4
        assert not any(box.overlaps(ax.get_window_extent()) for ax in axes)
    *named, last = legend(displays[0])
    assert last == (f"and {100 - len(named)} more" if n_classes == 100 else names[2])


def test_volumes():
    labels = np.arange(5).reshape(5, 1, 1) * np.ones((6, 7), int)
    middle = draw(labels, spacing=(9, 2, 1))
    assert (legend(middle), middle.ax_.get_xlabel()) == (["2"], "slice 2")
    assert middle.ax_.get_aspect() == 2
    last = draw(labels, slice_index=-1)
    assert legend(last) == ["4"]
    assert (middle.im_.get_array() != last.im_.get_array()).any()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 2), {"slice_index": 0}, "for volumes"),
        ((2, 2, 2), {"slice_index": 2}, "from 0 to 1"),
        ((2, 2), {"spacing": (1, 0)}, "2 positive numbers"),
        ((2, 2), {"class_names": ["a"]}, "must be a dict"),
    ],
)
def test_bad_input_opens_no_figure(shape, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(np.zeros(shape), **options)
    assert not plt.get_fignums()


def test_estimator_with_a_path_and_mask_colours(segmenter, stripes, tmp_path):
    X, y = stripes
    Image.fromarray(X[0]).save(tmp_path / "a.png")
    segmenter.fit(X, y).mask_format_ = SimpleNamespace(colors={3: "#ff00ff"}, class_names={})
    display = SegmentationDisplay.from_estimator(segmenter, tmp_path / "a.png")
    assert legend(display) == ["red", "green", "blue"]
    np.testing.assert_array_equal(
        display.im_.get_array(), overlay(X[0], y[0], colors={3: "#ff00ff"})
    )
    renamed = SegmentationDisplay.from_estimator(segmenter, X[0], class_names={7: "seven"})
    assert legend(renamed) == ["3", "seven", "20"]


def test_estimator_with_channels_first(segmenter, stripes):
    X, y = stripes
    first = np.moveaxis(X, -1, 1)
    segmenter.set_params(channel_axis=0).fit(first, y)
    display = SegmentationDisplay.from_estimator(segmenter, first[0])
    np.testing.assert_array_equal(display.im_.get_array(), overlay(X[0], y[0]))


def test_search_over_a_pipeline_shows_the_given_image(segmenter, stripes):
    X, y = stripes
    pipeline = make_pipeline(FunctionTransformer(lambda X: 255 - X), "passthrough", segmenter)
    search = GridSearchCV(pipeline, {"sspnsegmenter__boundary_factor": [1]}, cv=2).fit(X, y)
    display = SegmentationDisplay.from_estimator(search, X[0])
    np.testing.assert_array_equal(display.im_.get_array(), overlay(X[0], y[0]))


def test_a_pipeline_that_resizes_shows_its_own_image(segmenter, stripes):
    X, y = stripes
    pipeline = make_pipeline(FunctionTransformer(lambda X: X[:, ::2]), segmenter).fit(X, y[:, ::2])
    display = SegmentationDisplay.from_estimator(pipeline, X[0])
    np.testing.assert_array_equal(display.im_.get_array(), overlay(X[0, ::2], y[0, ::2]))


def test_wrong_estimators(segmenter, stripes):
    with pytest.raises(NotFittedError):
        SegmentationDisplay.from_estimator(segmenter, stripes[0][0])
    with pytest.raises(TypeError, match="got LogisticRegression"):
        SegmentationDisplay.from_estimator(LogisticRegression().fit([[0], [1]], [0, 1]), [[0]])
