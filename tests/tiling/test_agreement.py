"""Windows see what the whole image sees, and give its labels."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._formats import masked
from sklearn_sspn._pixel_model import ClassModel, Context, Position
from sklearn_sspn._tiling import SlicedImage, Tiling
from sklearn_sspn._tiling._passes import Passes, TiledImage, survey
from sklearn_sspn._utils import Workers
from sklearn_sspn.features import FilterFeatures
from tests.features.painting import random_network
from tests.tiling.painting import in_windows, parser, patches, probabilities


def uneven(labels):
    """Paint an image whose brightness and noise grow along its longest axis."""
    ramp = np.indices(labels.shape)[np.argmax(labels.shape)] / max(labels.shape)
    noise = np.random.default_rng(0).normal(size=labels.shape)
    return (labels + 2 * ramp + (0.1 + ramp) * noise).astype(np.float32)


def with_everything(image, labels):
    """Return a predictor that normalises, and uses position and the context of the whole."""
    n, small = labels.ndim, (slice(40),) * labels.ndim
    options = {"classifier": GaussianNB(), "augment": False, "fit_weights": False}
    model = SSPNSegmenter("flat", features=FilterFeatures(scale=0.5), normalize="image", **options)
    predictor = model.fit([image[small]], [labels[small]])._predictor()
    maps = predictor.image_model.features.maps(image[small][..., None])
    maps = maps.joined(Position.plain().layer(maps))
    context = Context.around(random_network(maps.n_features), np.full(n, 0.5), whole=True)
    network = random_network(maps.n_features + context.layer(maps).n_features)
    classifier = ClassModel(network, Position.plain(), context)
    image_model = replace(predictor.image_model, classifier=classifier)
    return replace(predictor, image_model=image_model, classes=np.arange(3))


def costs_of(tiled, job):
    return tiled.problem(job, job.window)[0]


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize(
    ("shape", "window", "is_summarised"),
    [((601, 70), (208, 48), False), ((9, 401, 21), (16, 64, 32), True)],
)
def test_windows_have_the_costs_of_the_whole(shape, window, is_summarised, has_gaps, tmp_path):
    labels = patches(shape, 3)
    image = uneven(labels)
    predictor = with_everything(image, labels)
    valid = patches(shape, 4, width=12) > 0 if has_gaps else np.ones(shape, bool)
    model, image = predictor.image_model, masked(image, valid)
    whole = model.spec.read_valid([image], 0)
    expected = model.classifier.costs(predictor.prepare([image], "").maps, 3)

    source, tiling = SlicedImage.of(image, len(shape), -1), Tiling.make(predictor, shape, window)
    found = survey(model, source, tiling, Workers())
    np.testing.assert_allclose(found.beta, model.contrast.beta(*whole), rtol=0.03)
    passes = Passes(TiledImage(predictor, "", tiling, found), source, Workers(), tmp_path)
    assert (tmp_path / "summary0.npy").exists() == is_summarised
    for own, costs in zip(tiling.windows, passes.map(costs_of, tiling.windows, ""), strict=True):
        np.testing.assert_allclose(costs[valid[own]], expected[own][valid[own]], atol=2e-3)


@pytest.mark.parametrize("connectivity", [1, 2])
@pytest.mark.parametrize(
    ("shape", "window", "spacing"),
    [((150, 330), 80, None), ((20, 70, 40), 32, None), ((40, 70, 40), 16, (5, 1, 1))],
)
def test_labels_agree_with_the_whole(shape, window, spacing, connectivity):
    options = {"spacing": spacing, "connectivity": connectivity}
    model = parser("Scene -> 0 1 2 [boundary=1]", 3, len(shape), **options)
    image = probabilities(patches(shape, 3), 3, certainty=4)
    whole = model.predict([image])[0]
    assert (in_windows(model, image, window=window) == whole).mean() >= 0.999
    assert (in_windows(model, image, window=None) == whole).all()


def test_contrast_has_the_scale_of_the_whole():
    # By its own scale, the faint edge on the left would be a sharp one, and an outline free there.
    image = np.zeros((30, 400, 3), np.float32)
    image[..., :2] = 0.6, 0.4
    image[10:20, 10:20] = 0.4, 0.6, 0.01
    image[:, 300:, 2] = np.random.default_rng(0).random((30, 100))
    options = {"features": slice(0, 2), "boundary_features": slice(2, 3), "fit_weights": False}
    model = SSPNSegmenter("Scene -> 0 1 [boundary=5]", classifier="passthrough", **options)
    model.fit([image], [image[..., :2].argmax(axis=-1)])
    assert model.predict([image[:, :128]])[0].any()
    assert not in_windows(model, image).any()


@pytest.mark.parametrize(("dtype", "void"), [(np.int8, -1), (np.uint8, 255), (float, -1)])
def test_pixels_without_data(dtype, void):
    model = parser("Scene -> 0 1 [boundary=1]", 2, nodata=np.nan)
    image = probabilities(patches((40, 300), 2), 2)
    image[:, 50:200] = image[5:9, 250:] = np.nan
    whole = model.predict([image])[0]
    assert (whole.mask == np.isnan(image[..., 0])).all()
    out = model.predict_into(image, np.ma.zeros(whole.shape, dtype), window=64)
    assert (out.mask == whole.mask).all()
    assert (out.data[whole.mask] == void).all()
    assert (out == whole).mean() >= 0.999
    assert (in_windows(model, np.full_like(image, np.nan)) == -1).all()
    with pytest.raises(ValueError, match="no value left"):
        model.predict_into(image, np.zeros(whole.shape, bool))


def test_another_exposure_is_named_once():
    labels = patches((40, 200), 2)
    options = {"classifier": GaussianNB(), "normalize": None, "fit_weights": False}
    model = SSPNSegmenter("flat", features="raw", **options).fit([uneven(labels)], [labels])
    with pytest.warns(UserWarning, match="Scale it") as caught:
        in_windows(model, 255 * uneven(labels), labels.shape)
    assert len(caught) == 1
