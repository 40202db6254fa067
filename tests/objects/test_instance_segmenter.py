import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline

from benchmarks import shapes
from sklearn_sspn import SSPNInstanceSegmenter
from sklearn_sspn._estimator import _stages
from sklearn_sspn._tiling import _crops
from sklearn_sspn.features import PerImageTransformer
from sklearn_sspn.io import load_model, save_model
from sklearn_sspn.measure import object_table
from sklearn_sspn.metrics import mean_iou, object_f1, panoptic_quality_scorer

FLAT = {"shape": (56, 64), "spacing": (1, 1), "radius": 7, "count": 14}
X, y = shapes.collection(shapes.ellipsoids, 3, 0, **FLAT)
X_new, y_new = shapes.collection(shapes.ellipsoids, 3, 1, **FLAT)
JOINED = object_f1(y_new, [ids > 0 for ids in y_new])


def quick(**options):
    """Return a segmenter that sees only brightness, and so parts objects by their shape."""
    defaults = {"features": "raw", "classifier": GaussianNB(), "fit_weights": False}
    return SSPNInstanceSegmenter(**defaults | {"random_state": 0} | options)


@pytest.fixture(scope="module")
def model():
    return SSPNInstanceSegmenter(augment=False, normalize=None, random_state=0).fit(X, y)


def test_touching_objects_are_parted(model):
    assert JOINED < 0.6
    assert model.score(X_new, y_new) == object_f1(y_new, model.predict(X_new)) > 0.9
    assert model.grammar_.productions[0].each > 0
    assert model.predict(np.stack(X_new)).shape == (3, 56, 64)
    assert model.predict([np.full((1, 9), 0.1) + np.arange(9) / 10])[0].shape == (1, 9)


def test_the_parse_holds_the_objects_and_its_energy_is_true(model):
    (parse,), (found,) = model.parse(X_new[:1]), model.predict(X_new[:1])
    assert_array_equal(parse.instances, found)
    assert found.max() > ndimage.label(found)[1]
    (probabilities,), scene, one = model.predict_proba(X_new[:1]), *model.grammar_.productions
    costs = -np.log(probabilities.clip(1e-6)) + [0, one.cost]
    energy = np.where(found > 0, costs[..., 1], costs[..., 0]).sum() + scene.each * found.max()
    energy += scene.cost * found.size
    parser = model._predictor().parser(costs, X_new[0][..., None], None)
    around = np.pad(found, 1)
    following = around[2:, 1:-1], around[1:-1, 2:], around[2:, 2:], around[2:, :-2]
    outline = parser.problem.contrast[np.array(following) != found].sum()
    assert parse.energy == pytest.approx(energy + scene.boundary * outline, rel=1e-4)


def test_saving_and_pickling_change_nothing(model, tmp_path):
    save_model(model, tmp_path / "a.sspn")
    for copy in load_model(tmp_path / "a.sspn"), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params()
        assert_array_equal(copy.predict(np.stack(X_new)), model.predict(np.stack(X_new)))


@pytest.mark.parametrize("method", ["pixel", "superpixel"])
def test_other_methods_part_objects_too(model, method):
    copy = pickle.loads(pickle.dumps(model)).set_params(method=method)
    copy.superpixels = lambda image: np.arange(image[..., 0].size).reshape(image.shape[:-1]) // 2
    assert copy.score(X_new[:1], y_new[:1]) > 0.8


@pytest.mark.filterwarnings("error")
def test_objects_keep_one_id_across_windows(model):
    image = np.ma.masked_array(np.block([X_new, X_new[::-1]]))
    image[:70, 120:] = np.ma.masked
    whole = model.predict([image])[0].filled(0)
    out = model.predict_into(image, np.full(whole.shape, 999, np.uint16), window=(48, 80))
    assert len(np.intersect1d(whole[47], whole[48])) > 3
    assert_array_equal(np.unique(out), np.arange(out.max() + 1))
    assert object_f1([whole], [out], iou_threshold=0.9) > 0.97
    with pytest.raises(ValueError, match="out is float64"):
        model.predict_into(image, np.zeros(whole.shape))


def test_an_image_without_objects(model):
    empty = np.random.default_rng(0).normal(0.1, 0.06, (30, 30))
    with pytest.warns(UserWarning, match="range"):
        assert not model.predict([empty])[0].any()


def test_a_binary_mask_gives_its_connected_regions():
    regions = [ndimage.label(ids, np.ones((3, 3)))[0] for ids in y]
    binary = [255 * (ids > 0).astype(np.uint8) for ids in y]
    first, second = (quick().fit(X, masks) for masks in (regions, binary))
    assert_array_equal(first.predict(np.stack(X_new)), second.predict(np.stack(X_new)))
    assert second.score(X, binary) == first.score(X, regions)


def test_partly_labelled_images_and_groups():
    masks = [np.where(np.arange(64) < 40, 1000 * ids, 255) for ids in y[:2]] + [0 * y[2] + 255]
    model = quick(ignore_label=255).fit(X, masks, groups=["a", "b", "b"])
    assert model.score(X_new, y_new) > 0.75


def test_huge_images_are_cropped_around_their_labels(monkeypatch):
    monkeypatch.setattr(_crops, "_HUGE", 10_000)
    monkeypatch.setitem(_crops._MARGINS, 2, (8,))
    shapes_seen, real = [], _stages.fit_classifier

    def fit_classifier(task, data):
        shapes_seen.extend(image.shape for image in data.images)
        return real(task, data)

    monkeypatch.setattr(_stages, "fit_classifier", fit_classifier)
    images = [np.pad(image, (0, 300), "reflect") for image in X]
    model = quick().fit(images, [np.pad(ids, (0, 300), constant_values=-1) for ids in y])
    assert np.max(shapes_seen) < 100
    assert model.score(X_new, y_new) > 0.75


def test_no_data_holds_no_object_and_changes_no_other():
    hidden = np.zeros((56, 64), bool)
    hidden[:20, 40:] = True
    model = quick(nodata=np.nan).fit([np.where(hidden, np.nan, x) for x in X], y)
    images = [np.where(hidden, np.nan, X_new[0]), np.ma.masked_array(X_new[0], hidden)]
    first, second, nothing = model.predict([*images, np.nan * X_new[0]])
    assert_array_equal(first.mask, hidden)
    assert_array_equal(first.data, second.data)
    assert not first.data[hidden].any()
    assert nothing.mask.all()
    assert model.score(images[:1], y_new[:1]) > 0.75
    assert np.isnan(model.predict_proba(images)[0].data[hidden]).all()


def test_an_anisotropic_volume():
    options = {"shape": (8, 40, 40), "radius": 8, "count": 10}
    volumes, ids = shapes.collection(shapes.ellipsoids, 2, 0, **options)
    model = quick(spacing=(4, 1, 1)).fit(volumes[:1], ids[:1])
    assert object_f1(ids[1:], [ids[1] > 0]) < 0.6
    assert model.score(volumes[1:], ids[1:]) > 0.85
    out = model.predict_into(volumes[1], 0 * ids[1], window=(8, 16, 32))
    assert object_f1(model.predict(volumes[1:]), [out]) == 1


def with_nuclei(images, masks):
    """Give each object a core, which is red in odd objects and blue in even ones."""
    for image, ids in zip(images, masks, strict=True):
        core = sum(ndimage.binary_erosion(ids == k, iterations=3) for k in range(1, 15)) > 0
        labels = np.where(ids > 0, 1 + core + 2 * (ids % 2), 0)
        yield np.dstack([image, core, ids % 2]) + 0.1 * np.roll(image, 9)[..., None], labels


def test_labels_give_kinds_and_parts(tmp_path):
    (images, labels), (new, truth) = (
        zip(*with_nuclei(*pair), strict=True) for pair in ((X, y), (X_new, y_new))
    )
    names = dict(enumerate(["slide", "blue rim", "blue core", "red rim", "red core"]))
    model = quick(class_names=names, fit_weights="auto").fit(images, y, labels=labels)
    assert str(model.grammar_).count("layout=nested") == 2
    save_model(model, tmp_path / "a.sspn")
    parses = load_model(tmp_path / "a.sspn").parse(new)
    assert object_f1(y_new, [parse.instances for parse in parses]) > 0.9
    assert mean_iou(truth, [parse.labels for parse in parses]) > 0.85
    table = object_table(parses[0])
    assert set(table["class"]) == {"Blue", "Red"}
    is_red = table["class"] == "Red"
    assert_array_equal(table["area-red rim"] + table["area-red core"], table["area"] * is_red)
    with pytest.raises(ValueError, match="cannot part objects in windows"):
        model.predict_into(new[0], 0 * y[0], window=32)


def test_written_weights_stay_and_probabilities_pass_through():
    chances = [np.dstack([0.8 - x.clip(0, 0.8), x.clip(0, 0.8)]) / 0.8 for x in X]
    text = "Field -> background Nucleus+ [boundary=0.5, each=3]\nNucleus -> object [cost=-0.25]"
    model = quick(grammar=text, classifier="passthrough", fit_weights="auto").fit(chances, y)
    field, nucleus = model.grammar_.productions
    assert (field.boundary, field.each, nucleus.cost) == (0.5, 3, -0.25)
    assert model.score(chances, y) > 0.75


def test_a_search_over_a_pipeline_with_labels_fits_once_per_fold(tmp_path, monkeypatch):
    calls, real = [], _stages.fit_classifier
    monkeypatch.setattr(_stages, "fit_classifier", lambda *a: calls.append(1) or real(*a))
    steps = [("abs", PerImageTransformer(np.abs)), ("objects", quick(memory=tmp_path))]
    grid = {"objects__boundary_factor": [1e4, 1]}
    folds = [([0, 1], [2])]
    search = GridSearchCV(Pipeline(steps), grid, scoring=panoptic_quality_scorer, cv=folds)
    search.fit(X, y, objects__labels=[np.where(ids > 0, "cell", "slide") for ids in y])
    assert search.best_params_ == {"objects__boundary_factor": 1}
    assert len(calls) == 2 * 2
    assert search.best_estimator_[-1].classes_.tolist() == ["cell", "slide"]


def test_objects_that_fill_the_image():
    images, ids = shapes.collection(shapes.grains, 1, 0, shape=(48, 48), count=4)
    model = clone(quick(classifier=LogisticRegression())).fit(images, ids)
    assert model.predict(images)[0].min() == 1


@pytest.mark.parametrize(
    ("options", "masks", "labels", "message"),
    [
        ({}, [0 * ids for ids in y], None, "no object"),
        ({}, [ids - 2 for ids in y], None, "holds -2"),
        ({}, y, y[:2], "y has 3 items .* but labels has 2"),
        ({}, y, [ids.T > 0 for ids in y], r"Class mask 0 has shape \(64, 56\)"),
        ({}, y, [0 * ids for ids in y], "do not tell the objects from the background"),
        ({"grammar": "Scene -> background object"}, y, None, "with a plus"),
        ({"grammar": "Scene -> background nucleus+"}, y, None, "nucleus"),
    ],
)
def test_bad_input_is_named(options, masks, labels, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(X, masks, labels=labels)
