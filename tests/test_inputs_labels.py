"""Labels and grammars as users bring them."""

import warnings

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from sklearn_sspn import GrammarError, SSPNSegmenter
from sklearn_sspn._data import Labels
from sklearn_sspn.metrics import mean_iou
from tests.features.painting import FARM, NAMES, agreement, assert_same, paint, quick, scenes

pytestmark = pytest.mark.filterwarnings("error")
X, Y = scenes(4)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([3, 7, 1001]),
        np.array([1001, -5, 0], np.int16),
        np.array([0, 255, 255], np.uint8),
        np.array([False, True, True]),
        np.array(["sky", "long grass", "gränge"]),
        np.array([0.0, 2.0, 5.0], np.float32),
    ],
    ids=str,
)
def test_labels_come_back_as_given(labels):
    model = quick("auto", fit_weights="auto").fit(X[:3], labels[Y[:3]])
    np.testing.assert_array_equal(model.classes_, np.unique(labels), strict=True)
    predicted = model.predict(X[3:])
    assert predicted.dtype == labels.dtype
    assert model.score(X[3:], labels[Y[3:]]) == agreement(predicted, labels[Y[3:]]) > 0.98


@pytest.mark.parametrize("dtype", [object, "S", "T"])
def test_other_kinds_of_string(dtype):
    y = np.array(["c", "a", "b"])[Y]
    assert agreement(quick().fit(X, y.astype(dtype)).predict(X), y) > 0.99


def test_a_border_of_255_looks_like_void():
    y = np.broadcast_to(np.arange(32, dtype=np.uint8) // 4, Y.shape).copy()
    y[:, [0, -1]] = 255
    with pytest.warns(UserWarning, match="255 looks like void.*ignore_label=255"):
        assert 255 in quick().fit(X, y).classes_
    assert quick(ignore_label=255).fit(X, y).classes_.tolist() == list(range(8))
    assert 255 in quick(classes=[*range(8), 255]).fit(X, y).classes_


@pytest.mark.parametrize(
    "ignore", [[8, 9], (8, 9), {8, 9}, range(8, 10), np.array([8, 9])], ids=repr
)
def test_several_ignored_labels(ignore):
    y = Y.copy()
    y[:, :3], y[:, -3:] = 8, 9
    model = quick(ignore_label=ignore).fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize(
    ("labels", "ignore"),
    [([0, 1, np.nan], np.nan), (["a", "b", ""], ""), (["a", "b", "-1"], -1), ([1, 2, 0], 0)],
)
def test_other_marks_of_void(labels, ignore):
    y = np.array(labels)[Y]
    model = quick(ignore_label=ignore).fit(X, y)
    assert model.classes_.tolist() == labels[:2]
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("n_images", [1, 3])
def test_scribbles_with_the_defaults(n_images):
    y = np.full_like(Y, -1)
    y[:, 1, 4:28], y[:, 14], y[:, 22, 4:28] = Y[:, 1, 4:28], Y[:, 14], Y[:, 22, 4:28]
    model = SSPNSegmenter(random_state=0).fit(X[:n_images], y[:n_images])
    assert model.score(X[:n_images], Y[:n_images]) > 0.85


def test_one_labelled_pixel_per_class():
    y = np.full_like(Y[:1], -1)
    for label in range(3):
        pixels = np.argwhere(Y[0] == label)
        y[0][tuple(pixels[len(pixels) // 2])] = label
    assert SSPNSegmenter(features="raw", random_state=0).fit(X[:1], y).score(X, Y) > 0.9


def test_a_single_image_with_the_defaults():
    assert SSPNSegmenter(random_state=0).fit([X[0]], [Y[0]]).score(X[1:], Y[1:]) > 0.85


@pytest.mark.parametrize("blank", [0, 3])
def test_an_image_without_labels(blank):
    y = Y.copy()
    y[blank] = -1
    assert quick("auto", fit_weights="auto").fit(X, y).score(X, Y) > 0.99


@pytest.mark.parametrize(
    ("grammar", "names"), [("S -> 0 L\nL -> 1 2", None), ("S -> sky L\nL -> grass barn", NAMES)]
)
def test_a_class_in_the_grammar_but_not_in_this_fold(grammar, names):
    model = quick(grammar, class_names=names, fit_weights="auto")
    with pytest.warns(UserWarning, match=r"classes \[2\], but no mask"):
        model.fit(X, np.where(Y == 2, -1, Y))
    assert model.classes_.tolist() == [0, 1, 2]
    assert not model.predict_proba(X)[..., 2].any()
    assert agreement(model.predict(X)[Y != 2], Y[Y != 2]) > 0.99


def test_a_class_in_the_test_masks_only_is_wrong():
    model = quick().fit(X, Y)
    assert model.score(X, np.where(Y == 2, 9, Y)) == pytest.approx((Y != 2).mean(), abs=0.005)


def test_a_class_that_the_grammar_cannot_produce():
    with pytest.raises(GrammarError, match=r"cannot produce the class 2 \('barn'\)"):
        quick("Scene -> sky grass", class_names=NAMES).fit(X, Y)
    with pytest.raises(GrammarError, match="cannot produce the class 2"):
        quick("Scene -> 0 1", classes=[0, 1, 2]).fit(X, Y)


@pytest.mark.parametrize(
    "model",
    [SSPNSegmenter(), quick(fit_weights=True), quick("S -> 7")],
    ids=["auto", "flat", "text"],
)
def test_one_class_only(model):
    model.fit(X[:2], np.where(Y[:2] == 0, 7, -1))
    assert (model.predict(X) == 7).all()
    np.testing.assert_array_equal(model.predict_proba(X), np.ones((*Y.shape, 1)))


@pytest.mark.parametrize(
    ("images", "y", "message"),
    [
        (X, np.full_like(Y, -1), "No pixel is labelled.*ignore_label=-1"),
        ([], [], "X is empty"),
        (X[:0], Y[:0], "X is empty"),
        (X, None, "requires y"),
        (X, Y + 0.5, "Mask 0 holds 0.5.*nearest"),
        (X, np.where(Y == 2, np.nan, Y), "Mask 0 holds nan"),
        (X, Y.astype(complex), "Mask 0 is complex128"),
        (X, [*Y[:3], Y[3].astype(str)], "strings and others numbers"),
        (X, np.arange(Y.size).reshape(Y.shape), "3,072 labels.*limit is 1,000"),
        (X, [Image.fromarray(paint(mask, 0)) for mask in Y], "Mask 0 holds colours.*load_folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_masks(images, y, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(images, y)


def test_colour_masks_are_not_silently_volumes():
    coloured = paint(Y, noise=0)
    with pytest.warns(UserWarning, match="taken as volumes.*channel_axis=None"):
        quick().fit(X, coloured)
    assert quick(channel_axis=None).fit(X, coloured).predict(X).shape == X.shape


@pytest.mark.parametrize(
    ("text", "line", "columns", "message"),
    [
        ("Scene -> sky Land\nLand -> grass barn | Land sky", 2, [22], "(?i)recurs"),
        ("Scene -> sky grass barn\nSea -> sky grass", 2, [1], "Sea"),
        ("Scene -> sky Land\nLand -> grass bran", 2, [15], "Did you mean 'barn'"),
        ("Scene -> sky Land [boundary=1]\nLand -> grass barn [boundary=5]", 2, range(20, 32), "5"),
        ("Scene -> sky grass barn [boundary=-1]", 1, range(25, 37), "-1"),
    ],
    ids=["recursive", "unreachable", "misspelt", "growing", "negative"],
)
def test_faulty_grammars_point_at_the_fault(text, line, columns, message):
    with pytest.raises(GrammarError, match=message) as caught:
        quick(text, class_names=NAMES).fit(X, Y)
    assert caught.value.line == line
    assert caught.value.column in columns
    assert f"line {line}, column {caught.value.column}" in str(caught.value)


def test_grammar_text_from_any_editor():
    text = (
        '\ufeffSzene\t→ 空 Gelände [boundary=3]\r\nGelände →\t"long grass" étable [boundary=2]\r\n'
    )
    model = quick(text, class_names={0: "空", 1: "long grass", 2: "étable"}).fit(X, Y)
    assert model.grammar_.nonterminals == ("Szene", "Gelände")
    assert_same(model.predict(X), quick(FARM).fit(X, Y).predict(X))


@pytest.mark.parametrize("images", [X, X[..., :1], X[..., 0]], ids=["colour", "one", "none"])
def test_masks_with_a_last_axis_of_length_one(images):
    plain, model = quick().fit(images, Y), quick().fit(images, Y[..., None])
    predicted = model.predict(images)
    assert_same(predicted, plain.predict(images))
    assert model.score(images, list(Y[..., None])) == plain.score(images, Y)
    expected = mean_iou(Y, predicted)
    assert mean_iou(Y[..., None], predicted) == mean_iou(Y, predicted[..., None]) == expected


def doubts(masks, images=None):
    with warnings.catch_warnings(record=True, action="always") as caught:
        Labels(masks, -1).warn_of_doubts(images and images.__getitem__)
    return " ".join(str(warning.message) for warning in caught)


def squares(ids, side=6):
    """Return a square of each id, on a ground of 0."""
    grid = np.zeros(25, int)
    grid[: len(ids)] = ids
    return np.kron(grid.reshape(5, 5), np.pad(np.ones((side, side), int), 3))


def test_scribbles_on_a_ground_of_zero_are_doubted():
    strokes = np.zeros((40, 60), int)
    strokes[5:8, 5:40], strokes[15:38, 50:53] = 1, 2
    volume = np.pad(strokes[None], ((3, 3), (0, 0), (0, 0)))
    assert "ignore_label=0" in doubts([strokes])
    assert "ignore_label=0" in doubts([volume])
    assert not doubts([np.where(strokes == 0, -1, strokes)])
    assert not doubts([strokes == 1])  # a crack


def test_whole_masks_of_small_structures_are_not_doubted():
    z, y, x = np.ogrid[:20, :30, :60]
    balls = [(z - 10) ** 2 + (y - 15) ** 2 + (x - centre) ** 2 < 64 for centre in (15, 45)]
    assert not doubts([balls[0] + 2 * balls[1]])
    # The two parts of this organ touch, though they are thin and as grey as all around them.
    organ = np.zeros((40, 60), int)
    organ[10:14, 5:30], organ[10:14, 30:55] = 1, 2
    assert not doubts([organ], [np.random.default_rng(0).normal(size=(40, 60, 1))])
    slices = np.pad(np.ones((8, 6, 6), int) + (np.arange(8) > 3)[:, None, None], 6)
    assert not doubts([slices], [np.random.default_rng(0).normal(size=(*slices.shape, 1))])


def test_dabs_are_told_from_objects_by_their_colour():
    mask, noise = squares([1, 2]), np.random.default_rng(0).normal(size=(60, 60, 1))
    assert "ignore_label=0" in doubts([mask], [noise + 9 * (mask == 2)[..., None]])
    assert not doubts([mask], [noise + 9 * mask[..., None]])


@pytest.mark.parametrize(
    ("ids", "is_doubted"),
    [
        ([range(1, 17)], True),
        ([range(1, 3), range(1, 7), range(1, 5)], True),
        ([range(10, 14), range(20, 24)], True),
        ([range(1, 5)] * 3, False),
        ([[*range(1, 13)] * 2], False),
    ],
)
def test_one_id_per_object_is_doubted(ids, is_doubted):
    assert ("SSPNInstanceSegmenter" in doubts([squares(own) for own in ids])) == is_doubted


@pytest.mark.parametrize("labels", [[0, 3, 1, 2], [0, 1000, 0, 1000], [200, 0, 100, 0]])
@pytest.mark.parametrize("zoom", [0.9, 1.5, 3])
def test_masks_that_were_resized_smoothly_are_doubted(labels, zoom):
    mask = np.kron(np.reshape(labels * 4, (4, 4)), np.ones((13, 13), "u2"))
    assert "nearest-neighbour" in doubts([ndimage.zoom(mask, zoom, order=1)])
    assert not doubts([ndimage.zoom(mask, zoom, order=0)])


def test_a_layer_that_is_thin_in_places_is_not_doubted():
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96, 96)), 3)
    assert not doubts([np.digitize(field, np.quantile(field, [1 / 3, 2 / 3]))])
