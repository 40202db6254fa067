"""Images as users bring them."""

import pickle

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

from sklearn_sspn import GrammarError, SSPNSegmenter, infer_sspn
from sklearn_sspn._data import _spec
from sklearn_sspn._utils import _memory
from sklearn_sspn.features import FilterFeatures, PerImageTransformer
from sklearn_sspn.inference import _cut
from sklearn_sspn.metrics import pixel_accuracy
from tests.features.painting import (
    RAGGED,
    SAME_HEIGHT,
    assert_same,
    given,
    guesses,
    paint,
    quick,
    scenes,
)

pytestmark = pytest.mark.filterwarnings("error")
X, Y = scenes(4, noise=25)


@pytest.fixture(scope="module")
def default():
    return SSPNSegmenter(random_state=0).fit(X[:3], Y[:3])


def with_alpha(images, value=255):
    return np.concatenate([images, np.full_like(images[..., :1], value)], axis=-1)


@pytest.mark.parametrize("shapes", [RAGGED, SAME_HEIGHT], ids=["ragged", "same height"])
def test_images_of_different_sizes(shapes):
    images, masks = scenes(shapes)
    model = quick(features="filters", fit_weights="auto").fit(images, masks)
    assert [mask.shape for mask in model.predict(images)] == shapes
    assert model.score(images, masks) > 0.9
    assert cross_val_score(quick(), images, masks, cv=3, error_score="raise").min() > 0.99


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (X[0], Y[0], r"\(24, 32, 3\).*\(24, 32\).*wrap it"),
        (X[0, ..., 0], Y[0], r"\(24, 32\).*\(24, 32\).*wrap it"),
        ([X[0]], Y[0], r"1 items.*\(24, 32\).*wrap"),
        (X[0], [Y[0]], r"\(24, 32, 3\).*has 1.*wrap"),
        (X[:2], [Y[0], Y[1].T], r"Image 1 .*\(24, 32, 3\).*\(32, 24\).*Transpose"),
        (X[:2], [Y[0], Y[1, :20]], r"Image 1 .*\(24, 32, 3\).*\(20, 32\)"),
        (np.moveaxis(X, -1, 1), Y, r"\(3, 24, 32\).*\(24, 32\).*channel_axis"),
        (X[:, None], Y, r"\(1, 24, 32, 3\).*\(24, 32\)"),
        (X, Y[:3], "4 items.*3"),
        ([X[0], X[1, ..., 0]], Y[:2], "Image 0 has 3 channels, but image 1 has 1"),
        ([X[0], X[1, :0]], [Y[0], Y[1, :0]], "Image 1 .*non-empty"),
        (X.astype(complex), Y, "complex128.*real"),
        (iter(X), Y, "must be a list"),
        ("photos", Y, "load_folder"),
        (Image.fromarray(X[0]), Y[0], "Wrap a single"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misshapen_input(images, masks, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(images, masks)


def test_misshapen_input_after_fitting(default):
    with pytest.raises(ValueError, match=r"\(24, 32, 3\).*wrap it"):
        default.predict(X[0])
    with pytest.raises(ValueError, match=r"\(32, 24\).*\(24, 32\)"):
        default.score([X[0]], [Y[0].T])
    grey = quick().fit(X[..., 0], Y)
    for single in X[0, ..., 0], X[0], X[0, ..., :1]:
        with pytest.raises(ValueError, match="wrap it"):
            grey.predict(single)


def memory_mapped(array, folder):
    np.save(path := folder / f"{array.ndim}.npy", array)
    return np.load(path, mmap_mode="r")


FORMS = {
    "reversed strides": lambda a, _: np.flip(np.flip(a).copy()),
    "Fortran order": lambda a, _: np.asfortranarray(a),
    "memory map": memory_mapped,
    "big-endian integers": lambda a, _: a.astype(">u2"),
    "big-endian floats": lambda a, _: a.astype(">f4"),
    "float16": lambda a, _: a.astype(np.float16),
    "floats up to 255": lambda a, _: a.astype(float),
    "objects": lambda a, _: a.astype(object),
    "nested lists": lambda a, _: a.tolist(),
    "Pillow": lambda a, _: tuple(Image.fromarray(item.astype(np.uint8)) for item in a),
}


@pytest.fixture(scope="module", params=["filters", "raw"])
def plain(request):
    return quick(features=request.param).fit(X, Y)


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_array_does_not_matter(form, plain, tmp_path):
    images, masks = FORMS[form](X.copy(), tmp_path), FORMS[form](Y.copy(), tmp_path)
    model = quick(features=plain.features).fit(images, masks)
    # Copies of a float64 image are exposed in float64, and so round differently.
    is_wide = plain.features == "filters" and form in (
        "floats up to 255",
        "objects",
        "nested lists",
    )
    found, wanted = model.predict_proba(images[:1])[0], plain.predict_proba(X[:1])[0]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 if is_wide else 0)
    parse, expected = model.parse(images[:1])[0], plain.parse(X[:1])[0]
    np.testing.assert_array_equal(parse.labels, expected.labels)
    assert parse.energy == pytest.approx(expected.energy, rel=1e-6)
    np.testing.assert_array_equal(images, X)
    np.testing.assert_array_equal(masks, Y)


def test_inputs_are_never_changed():
    def careless(image):
        image *= 1
        image[0, 0] = 1 / 3
        return image

    images = guesses(Y).astype(np.float32)
    before = images.copy()
    for model in given(fit_weights=True), quick(features=careless, boundary_features=careless):
        model.fit(images, Y).predict(images)
        model.predict_proba(images[:1])[...] = 0
    np.testing.assert_array_equal(images, before)


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_pillow_images_give_their_colours(default, mode):
    image = Image.fromarray(X[3]).convert(mode)
    assert_same(default.predict([image]), default.predict([np.array(image.convert("RGB"))]))


def test_another_range_is_the_same_or_named(default):
    for same in X.astype(float), X.astype(np.uint16):
        assert_same(default.predict(same), default.predict(X))
    for other, top in (X.astype(np.uint16) * 257, r"6\.\d+e\+04"), (X / 255, "1 "):
        with pytest.warns(UserWarning, match=f"Image 0 .*range .* to {top}.*255") as caught:
            default.predict(other)
        assert len(caught) == 1


def test_a_dark_training_image_does_not_hide_another_range():
    images = X.copy()
    images[0] //= 200
    model = quick().fit(images, Y)
    model.predict(images)
    with pytest.warns(UserWarning, match="range"):
        model.predict(X[1:] / X[1:].max(axis=(1, 2, 3), keepdims=True))


def test_a_network_given_as_features_is_warned_of_another_range():
    model = given(features=lambda image: np.eye(3)[image[..., ::-1].argmax(axis=-1)]).fit(X, Y)
    with pytest.warns(UserWarning, match="range"):
        model.predict(X / 255)


@pytest.mark.parametrize(
    "images",
    [
        X.astype(np.uint16) * 16,
        X * 1e-9,
        X * 1e12 + 1e15,
        X.astype(np.int16) * 8 - 1000,
        -1.0 - X,
        X * [1e-3, 1, 1e4] + [273, 0, 0],
    ],
    ids=["12-bit", "tiny", "huge", "Hounsfield", "negative", "mixed units"],
)
def test_units_do_not_matter(default, images):
    model = SSPNSegmenter(default.grammar_, random_state=0).fit(images[:3], Y[:3])
    assert model.score(images[3:], Y[3:]) >= default.score(X[3:], Y[3:]) - 0.01 > 0.9


@pytest.mark.parametrize("features", ["filters", "raw"])
@pytest.mark.parametrize(("n_channels", "telling"), [(1, 0), (2, 1), (4, 3), (13, 0), (13, 12)])
def test_every_channel_is_used(n_channels, telling, features):
    colours = np.full((3, n_channels), 128)
    colours[:, telling] = 30, 220, 128
    images = paint(Y, colours=colours)
    model = quick(features=features, classifier=LogisticRegression()).fit(images[:3], Y[:3])
    assert model.score(images[3:], Y[3:]) > 0.92


def test_grey_with_or_without_an_axis():
    model = quick(features="filters").fit(X[..., :1], Y)
    assert_same(model.predict(X[..., 0]), model.predict(X[..., :1]))


def test_boolean_images():
    assert quick().fit(Y == 2, Y // 2).score(Y == 2, Y // 2) == 1


def test_opaque_alpha_is_dropped(default):
    assert_same(default.predict(with_alpha(X)), default.predict(X))
    plain = quick().fit(X, Y).predict(X)
    assert_same(quick().fit([with_alpha(X[0]), *X[1:]], Y).predict(X), plain)
    assert_same(quick().fit(with_alpha(X), Y).predict(X), plain)
    assert_same(quick().fit(X / 255, Y).predict(with_alpha(X / 255, 1)), plain)


@pytest.mark.parametrize(
    ("images", "count"),
    [(with_alpha(X, 128), 4), (X[..., 0], 1), (list(X[..., 0]), 1), (X[..., :2], 2)],
    ids=["translucent", "grey stack", "grey list", "two"],
)
def test_other_channel_counts_are_refused(default, images, count):
    with pytest.raises(ValueError, match=f"{count} channel.* 3"):
        default.predict(images)


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((24, 32, 3)),
        np.full((24, 32), 7, np.uint8),
        X[0] * [1, 0, 1],
        X[0, :1, :1],
        X[0, :1, :9],
        X[0, :9, :1, 0],
        np.random.default_rng(0).random((2, 32, 32)),
    ],
    ids=["black", "constant", "constant channel", "1x1", "1x9", "9x1", "2x32x32"],
)
def test_degenerate_images(image):
    shape = image.shape[:-1] if image.shape[-1] == 3 else image.shape
    mask = (np.arange(np.prod(shape)) >= np.prod(shape) / 2).reshape(shape).astype(int)
    assert np.isfinite(FilterFeatures().fit_transform([image], [mask])[0]).all()
    model = SSPNSegmenter(random_state=0, max_pixels=100).fit([image], [mask])
    np.testing.assert_allclose(model.predict_proba([image])[0].sum(axis=-1), 1, atol=1e-5)
    assert model.predict([image])[0].shape == shape


@pytest.mark.parametrize("method", ["multiscale", "pixel", "superpixel"])
def test_degenerate_images_after_ordinary_ones(default, method):
    model = pickle.loads(pickle.dumps(default)).set_params(method=method)
    images = [X[0, :1, :1], X[0, :1, :9], np.full((5, 5, 3), 200), np.zeros((5, 5, 3))]
    with pytest.warns(UserWarning, match="another exposure"):
        masks, probabilities = model.predict(images), model.predict_proba(images)
    assert [mask.shape for mask in masks] == [(1, 1), (1, 9), (5, 5), (5, 5)]
    assert all(np.isfinite(p).all() for p in probabilities)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_stop_before_any_cut(default, value, monkeypatch):
    images, probabilities = X.astype(float), guesses(Y)
    model = given().fit(probabilities, Y)
    monkeypatch.setattr(_cut, "maxflow", None)
    images[1, 3, 4, 0] = probabilities[1, 3, 4, 0] = value
    with pytest.raises(ValueError, match="Image 1 holds NaN or infinity"):
        SSPNSegmenter().fit(images, Y)
    with pytest.raises(ValueError, match="Image 0 holds NaN or infinity"):
        default.predict(images[1:])
    with pytest.raises(ValueError, match="Image 0 holds NaN or infinity"):
        model.predict(probabilities[1:])


def test_nan_in_costs_stops_before_any_cut(monkeypatch):
    model = quick().fit(X, Y)
    monkeypatch.setattr(GaussianNB, "predict_proba", lambda _, rows: rows * np.nan)
    monkeypatch.setattr(_cut, "maxflow", None)
    with pytest.raises(ValueError, match="Image 0: The classifier gave NaN"):
        model.predict(X)


def test_probabilities_with_exact_zeros():
    certain = np.eye(3)[Y]
    assert_same(given("auto", fit_weights="auto").fit(certain, Y).predict(certain), Y)
    # A zero is only very unlikely, so even a grammar that contradicts it has a parse.
    with pytest.warns(UserWarning, match="overruled by the rule"):
        [parse] = given("S -> 0 1 | 0 2").fit(certain, Y).parse(certain[:1])
    assert np.isfinite(parse.energy)
    assert len(np.unique(parse.labels)) == 2


def test_infinite_costs_forbid_classes():
    model = given().fit(np.eye(3)[Y], Y)
    with np.errstate(divide="ignore"):
        costs = -np.log(model.predict_proba(np.eye(3)[Y[:1]])[0])
    np.testing.assert_array_equal(infer_sspn(costs, model.grammar_).labels, Y[0])
    with pytest.raises(ValueError, match="No finite parse"):
        infer_sspn(costs, "S -> 0 1 | 0 2")


def test_alone_in_a_batch_or_pickled(default):
    copy = pickle.loads(pickle.dumps(default))
    for method in "predict", "predict_proba":
        batch = getattr(default, method)(X)
        assert_same([getattr(default, method)([image])[0] for image in X], batch)
        with pytest.warns(UserWarning, match="another exposure"):
            assert_same(getattr(default, method)([X[0] // 2, X[2]])[1:], batch[2:3])
        assert_same(getattr(copy, method)(X), batch)


def test_any_number_of_jobs(default):
    model = SSPNSegmenter(random_state=0, n_jobs=2).fit(X[:3], Y[:3])
    assert model.grammar_ == default.grammar_
    assert_same(model.predict_proba(X), default.predict_proba(X))
    assert_same(model.predict(X), default.predict(X))


@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_an_absurd_image_is_refused_before_any_pass(default, dtype, monkeypatch):
    image = np.broadcast_to(dtype(1), (10**6, 10**6, 3))
    mask = np.broadcast_to(np.uint8(1), image.shape[:2])
    monkeypatch.setattr(_spec, "_channels_last", None)  # the first to look at the values
    for call in (
        lambda: SSPNSegmenter().fit([image], [mask]),
        lambda: default.predict([image]),
        lambda: default.predict_proba(image[None]),
        lambda: FilterFeatures().fit([image]),
        lambda: PerImageTransformer(np.sqrt).transform([image]),
        lambda: pixel_accuracy([mask], [mask]),
    ):
        with pytest.raises(MemoryError, match=r"1000000, 1000000.* GB.*smaller image, or split"):
            call()


def test_an_image_that_fits_but_whose_work_does_not(default, monkeypatch):
    monkeypatch.setattr(_memory, "available_memory", lambda: 20 * 2**20)
    with pytest.raises(MemoryError, match="Image 1: .*GB.*split it"):
        default.predict([X[0], np.tile(X[0], (40, 30, 1))])
    with pytest.raises(MemoryError, match="fewer images at a time"):
        default.predict_proba(np.broadcast_to(X[0], (10**6, *X[0].shape)))


def test_a_grammar_past_the_limits():
    with pytest.raises(ValueError, match="1e12"):
        quick("S -> 0 1 2 [boundary=1e13]").fit(X, Y)
    with pytest.raises(ValueError, match="limit is 1e12.*smaller factor"):
        quick(boundary_factor=1e13).fit(X, Y).predict(X)
    deep = "\n".join(f"N{i} -> N{i + 1} 0 | N{i + 1} 1" for i in range(100)) + "\nN100 -> 2"
    with pytest.raises(GrammarError, match="64"):
        quick(deep).fit(X, Y)


def test_faint_differences_between_many_bands_are_not_magnified():
    # Thirteen bands follow one brightness, so any other direction is haze or noise.
    rng = np.random.default_rng(0)
    images = 60.0 * np.repeat(Y[..., None], 13, axis=-1) + rng.normal(size=(*Y.shape, 13))
    components = FilterFeatures().fit(images, Y).components_
    brightness, haze = np.ones(13) / 13**0.5, (np.eye(13)[0] - np.eye(13)[9]) / 2**0.5
    assert np.linalg.norm(components @ haze) < 3 * np.linalg.norm(components @ brightness)
