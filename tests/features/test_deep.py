"""Tests marked deep need the extra, and download the backbone. Run them with ``-m deep``."""

import pickle
import sys

import numpy as np
import pytest
from skimage import data
from sklearn.linear_model import LogisticRegression

from sklearn_sspn._data import ImageSpec
from sklearn_sspn._utils import image_threads
from sklearn_sspn.features import DeepFeatures, FilterFeatures, _deep
from sklearn_sspn.features._internal import Extractor, Maps
from sklearn_sspn.io import load_model, save_model
from tests.features.painting import assert_same, paint, quick, scenes, use_backbone
from tests.features.test_frames import check_windows
from tests.features.test_gaps import blobs, fitted

X, Y = scenes(3)
WIDTH = 2 * 384


def test_the_missing_extra_is_named(monkeypatch):
    _deep.load_backbone.cache_clear()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="needs torch and transformers.*'deep' extra"):
        DeepFeatures().fit(X)


@pytest.mark.parametrize("options", [{"zoom": 0}, {"zoom": "2"}, {"tile_size": 14}], ids=str)
def test_bad_parameters(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        DeepFeatures(**options).fit(X)


@pytest.mark.parametrize("side", [1, 4, 9, 40])
def test_tiles_give_each_patch_once(side):
    for n in range(1, 60):
        covered = 0
        for span in _deep.spans(10 * n, n, side, 3, 14, slice(0, 10 * n)):
            assert span.target.start == covered
            assert len(range(span.n_patches)[span.kept]) == span.target.stop - covered
            assert span.pixels.start + span.box[0] + 10 * span.kept.start == 10 * covered
            covered = span.target.stop
        assert covered == n


@pytest.fixture
def colour_backbone(monkeypatch):
    use_backbone(monkeypatch, 1)


@pytest.mark.usefixtures("colour_backbone")
@pytest.mark.parametrize("n_channels", [1, 3])
@pytest.mark.parametrize("as_volume", [False, True])
def test_the_backbone_sees_each_slice_in_place_from_black_to_white(n_channels, as_volume):
    unit = np.eye(3)[Y][..., :n_channels]
    images, masks = (unit[None], Y[None]) if as_volume else (unit, Y)
    found = DeepFeatures(zoom=1, filters=False).fit_transform(images * 4000 - 1000, masks)
    np.testing.assert_allclose(found, np.tile(images * np.ones(3), 2), atol=1e-5)


@pytest.mark.usefixtures("colour_backbone")
@pytest.mark.parametrize("n_channels", [1, 3])
def test_an_opaque_alpha_leaves_the_colours_true(n_channels):
    plain, deep = X[..., :n_channels], DeepFeatures(filters=False)
    opaque = np.concatenate([plain, np.full_like(X[..., :1], 255)], axis=-1)
    np.testing.assert_allclose(deep.fit_transform(opaque), deep.fit_transform(plain), atol=1e-3)


@pytest.mark.parametrize("zoom", [0.6, 2.3])
@pytest.mark.parametrize("shape", [(30, 1301, 3), (301, 290, 1), (2, 1301, 9, 1)])
def test_windows_and_gaps(shape, zoom, monkeypatch):
    # As with attention, each token depends on all of its tile.
    use_backbone(monkeypatch, 14, lambda tokens: 10 * (tokens - tokens.mean()))
    image, valid = np.random.default_rng(0).random(shape), blobs(shape[:-1])
    zoom = zoom if max(shape) > 1000 else 2 + zoom
    extractor = fitted(DeepFeatures(zoom=zoom, tile_size=128, filters=False), image)
    expected = extractor.stack(image, valid)
    image[~valid] = np.nan
    with image_threads(2):
        assert_same(extractor.stack(image, valid), expected)
    check_windows(extractor, image, valid, summarised=True, atol=5e-3)


@pytest.mark.usefixtures("colour_backbone")
@pytest.mark.parametrize("layers", [[], [12], [-13], 3, [1.5], "last"], ids=str)
def test_bad_layers(layers):
    with pytest.raises(ValueError, match="layers must be .* from -12 to 11"):
        DeepFeatures(layers=layers).fit(X)


@pytest.mark.usefixtures("colour_backbone")
def test_the_backbone_sees_the_principal_components_of_many_channels():
    images = paint(Y // 2, noise=3, colours=np.array([[50] * 13, [200] * 13]))
    found = DeepFeatures(zoom=1, filters=False).fit_transform(images)
    assert np.corrcoef(found[..., 0].ravel(), Y.ravel() // 2)[0, 1] > 0.99


@pytest.mark.usefixtures("colour_backbone")
@pytest.mark.parametrize("form", ["filters", DeepFeatures(), DeepFeatures(filters=False), np.sqrt])
def test_the_maps_are_the_quick_layers_and_then_the_slow_ones(form):
    extractor = Extractor.fit(form, "features", X, Y, ImageSpec.survey(X, Y, -1), None)
    quick_maps = extractor.filters.maps(X[0]) if extractor.filters else Maps(Y[0].shape, ())
    assert set(quick_maps.kinds) <= {"narrow", "near", "far"}
    joined = quick_maps.joined(*pickle.loads(pickle.dumps(extractor.slow_layers(X[0]))))
    assert_same(joined.apply(np.copy), extractor.maps(X[0]).apply(np.copy))


@pytest.mark.deep
def test_tokens_are_the_networks_own():
    import torch
    from transformers import AutoModel

    image = np.random.default_rng(0).integers(2, size=(42, 70, 3)).astype(np.float32)
    [found] = DeepFeatures(zoom=1, layers=[-1], filters=False).fit_transform([image])
    pixels = torch.tensor((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    with torch.no_grad():
        output = AutoModel.from_pretrained("facebook/dinov2-small")(pixels.permute(2, 0, 1)[None])
    tokens = output.last_hidden_state[0, 1:].reshape(3, 5, -1).numpy()
    # A patch's centre lies between pixels, so only the corners are not interpolated.
    corners = np.ix_([0, -1], [0, -1])
    np.testing.assert_allclose(found[corners], tokens[corners], atol=0.02)


@pytest.mark.deep
def test_a_folder_equals_the_hub_and_the_filters_come_first(tmp_path):
    from_hub = DeepFeatures().fit_transform(X)
    _deep.load_backbone("facebook/dinov2-small", None, "cpu").network.save_pretrained(tmp_path)
    assert_same(DeepFeatures(tmp_path).fit_transform(X), from_hub)
    assert_same(from_hub[..., :-WIDTH], FilterFeatures().fit_transform(X))


@pytest.mark.deep
def test_tiles_agree_roughly_with_the_whole():
    image = data.astronaut()[:448:2, :504:2]
    whole, tiled = (
        DeepFeatures(zoom=1, tile_size=size, filters=False).fit_transform([image])[0][7::14, 7::14]
        for size in (560, 182)
    )
    whole, tiled = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (whole, tiled))
    similarity = (whole * tiled).sum(axis=-1).mean()
    assert 0.7 < similarity < 0.999
    for axis in 0, 1:
        assert similarity > (whole * np.roll(tiled, 1, axis)).sum(axis=-1).mean()


@pytest.mark.deep
@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (X[..., 0], Y),
        (X[..., :2], Y),
        (paint(Y, colours=np.arange(39).reshape(3, 13) * 5), Y),
        (X[None, ..., 0], Y[None]),
        (X[:, :1, :1], Y[:, :1, :1]),
        (X * 0, Y),
    ],
    ids=["grey", "2 channels", "13 channels", "volume", "1x1", "black"],
)
def test_other_kinds_of_image(images, masks):
    features = DeepFeatures(filters=False).fit_transform(images, masks)
    assert features.shape == (*masks.shape, WIDTH)
    assert np.isfinite(features).all()


@pytest.mark.deep
def test_grey_is_equal_channels_and_a_volume_is_its_slices():
    grey = np.where(Y == 2, 255, X[..., 0] * (Y == 1))
    deep = DeepFeatures(filters=False)
    expected = deep.fit_transform(grey)
    np.testing.assert_allclose(deep.fit_transform(np.stack([grey] * 3, -1)), expected, atol=0.02)
    np.testing.assert_allclose(deep.fit_transform(grey[None], Y[None])[0], expected, atol=0.02)


@pytest.mark.deep
@pytest.mark.parametrize("device", ["abacus", "cuda:99", None])
def test_a_bad_device(device):
    with pytest.raises(ValueError, match=f"device={device!r} cannot be used"):
        DeepFeatures(device=device).fit(X)


@pytest.mark.deep
@pytest.mark.filterwarnings("ignore:.*ImageNet")
def test_a_bad_model(tmp_path):
    from transformers import BertConfig, BertModel

    for folder in tmp_path / "absent", tmp_path:
        with pytest.raises(ValueError, match="could not be loaded.*save_pretrained"):
            DeepFeatures(folder).fit(X)
    config = BertConfig(vocab_size=4, hidden_size=12, num_hidden_layers=1, intermediate_size=4)
    BertModel(config).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="not a vision transformer"):
        DeepFeatures(tmp_path).fit(X)


@pytest.mark.deep
def test_through_the_segmenter_and_a_file(tmp_path):
    images, masks = scenes(6)
    features = DeepFeatures(zoom=4, filters=False)
    model = quick(features=features, classifier=LogisticRegression(max_iter=1000), fit_weights=True)
    model.fit(images[:4], masks[:4])
    chance = np.bincount(masks[4:].ravel()).max() / masks[4:].size
    assert model.score(images[4:], masks[4:]) > chance + 0.3
    expected = model.predict_proba(images[4:])
    save_model(model, tmp_path / "deep.sspn")
    assert (tmp_path / "deep.sspn").stat().st_size < 10**6
    _deep.load_backbone.cache_clear()
    for copy in load_model(tmp_path / "deep.sspn"), pickle.loads(pickle.dumps(model)):
        assert_same(copy.predict_proba(images[4:]), expected)
