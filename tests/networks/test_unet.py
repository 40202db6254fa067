"""The U-Net under both estimators. Trainings are tiny, and mostly download nothing."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sklearn_sspn import SSPNInstanceSegmenter, SSPNSegmenter, inspection, metrics
from sklearn_sspn._pixel_model import ClassModel
from sklearn_sspn._utils import watching
from sklearn_sspn.features import DeepFeatures
from sklearn_sspn.io import load_model, save_model
from sklearn_sspn.networks import UNet, _crops, _model, _unet
from sklearn_sspn.networks._layers import initial_weights
from sklearn_sspn.networks._model import Mixture
from sklearn_sspn.networks._training import Muon, activation_penalty
from tests.pixel_model.test_classifiers import blobs, noisy

pytestmark = pytest.mark.deep

Y = blobs(8, (24, 32))
X = noisy(Y, 0.8)


@pytest.fixture(autouse=True, scope="module")
def _small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_crops, "_MOST_CROPS", 2)
        yield


def segmenter(n_steps=4, kind=SSPNSegmenter, **options):
    """Raw values are quick, and leave all that lies around a pixel to the network."""
    options = {"features": "raw", "fit_weights": False, "random_state": 0} | options
    return kind("flat", classifier=UNet(None, n_steps=n_steps), **options)


def likeliest(model, images):
    return [model.classes_[p.argmax(axis=-1)] for p in model.predict_proba(images)]


def with_share(model, share):
    copy = clone(model)
    vars(copy).update(vars(model))
    mixture = replace(model._image_model.classifier, share=share)
    copy._image_model = replace(model._image_model, classifier=mixture)
    return copy


@pytest.fixture(scope="module")
def model():
    return segmenter(80).fit(X[:6], Y[:6])


def test_it_learns_what_single_pixels_cannot_show(model):
    alone = metrics.pixel_accuracy(Y[6:], likeliest(with_share(model, 0), X[6:]))
    assert metrics.pixel_accuracy(Y[6:], likeliest(model, X[6:])) > max(alone + 0.05, 0.85)
    assert model.classifier_.n_steps_ == 80
    assert not hasattr(model.classifier, "share_")


def test_held_out_images_can_raise_the_share(monkeypatch):
    monkeypatch.setattr(_unet, "_USUAL_SHARES", (0.1, 0.1))
    assert segmenter(80).fit(X[:6], Y[:6]).classifier_.share_ > 0.5


@pytest.mark.parametrize(("features", "share"), [("raw", 0.7), (DeepFeatures(), 0.4)])
def test_the_share_is_the_usual_one_if_held_out_images_say_nothing(monkeypatch, features, share):
    monkeypatch.setattr(_unet, "_errors", lambda *_: np.ones(len(_unet._SHARES)))
    fitted = segmenter(features=features, augment=False).fit(X[:3], Y[:3])
    assert fitted.classifier_.share_ == share


def test_an_untrained_network_gets_little_weight():
    clear = noisy(Y, 0.05)
    fitted = segmenter().fit(clear[:6], Y[:6])
    assert fitted.classifier_.share_ < 0.05
    assert metrics.pixel_accuracy(Y[6:], likeliest(fitted, clear[6:])) > 0.99


def test_the_probabilities_are_the_weighted_geometric_mean(model):
    first, second, mixed = (with_share(model, s).predict_proba(X[6:]) for s in (0, 1, 0.3))
    mean = first.clip(1e-6) ** 0.7 * second.clip(1e-6) ** 0.3
    np.testing.assert_allclose(mixed, mean / mean.sum(axis=-1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("n_images", [1, 6])
def test_the_labels_that_are_scored_never_reach_the_network_that_is_scored(monkeypatch, n_images):
    """One image is held out by windows. Flipping those labels must change only the last network."""
    found, fit = [], UNet.fit_pixel_model
    images, masks = noisy(y := blobs(n_images, (48, 48)), 0.5), y.copy()

    def spy(self, task, data):
        found.append((data.pieces, *fit(self, task, data)))
        return found[-1][1:]

    monkeypatch.setattr(UNet, "fit_pixel_model", spy)
    # The classes' sizes, and whether position helps, are taken from all the labels.
    monkeypatch.setattr(_unet, "_SIZE_POWER", 0)
    monkeypatch.setattr(
        _unet, "initial_weights", lambda *_: initial_weights(None, 1, 1, np.ones(2), 0)
    )
    monkeypatch.setattr(ClassModel, "for_shape", lambda self, shape: self)
    monkeypatch.setattr(_crops.Cropper, "centres", lambda _, n, rng: every_patch(n, n_images))
    validation = segmenter(7, augment=False).fit(images, masks).validation_
    held = [piece for piece in found[0][0] if piece.fold == 0]
    assert set(validation.images.tolist()) == {piece.image for piece in held}
    for piece in held:
        masks[piece.image][piece.window] ^= 1
    monkeypatch.setattr("sklearn_sspn._estimator._stages.make_pieces", lambda *_: found[0][0])
    segmenter(7, augment=False).fit(images, masks)
    last, first = (
        [m.network.weights["head.weight"] for m in models]
        for models in ([f[1] for f in found], [f[2].models[0] for f in found])
    )
    np.testing.assert_array_equal(*first)
    assert not np.array_equal(*last)


def every_patch(n_steps, n_patches):
    return np.array([[[i, 24, 24] for i in range(n_patches)]] * n_steps)


def test_more_is_held_out_if_that_is_needed_to_show_every_class():
    masks = Y[:6].copy()
    masks[0, :6, :6], masks[1, :6, :6] = 2, 3
    validation = segmenter().fit(X[:6], masks).validation_
    assert {0, 1} <= set(validation.images.tolist())
    assert len(validation.images) == 4


def test_a_seeded_fit_repeats_and_leaves_torch_alone():
    import torch

    state = torch.get_rng_state()
    with torch.no_grad():
        fits = [segmenter(random_state=seed).fit(X[:4], Y[:4]) for seed in (0, 0, 1)]
    first, again, other = (with_share(fit, 1).predict_proba(X[6:]) for fit in fits)
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_pretrained_model_is_saved_whole_and_without_pickles(tmp_path, monkeypatch):
    import zipfile

    fitted = segmenter(features="filters", augment=False).set_params(classifier=UNet(n_steps=4))
    fitted = with_share(fitted.fit(X[:3], Y[:3]), 0.5)
    save_model(fitted, tmp_path / "m.sspn")
    names = zipfile.ZipFile(tmp_path / "m.sspn").namelist()
    assert all(name.endswith((".npy", ".json")) for name in names)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    loaded = load_model(tmp_path / "m.sspn")
    np.testing.assert_array_equal(loaded.predict_proba(X[6:]), fitted.predict_proba(X[6:]))
    assert vars(loaded.classifier_) == vars(fitted.classifier_)
    assert vars(loaded.classifier) == vars(fitted.classifier)


def test_the_encoder_computes_what_a_resnet_of_transformers_does():
    import torch
    from transformers import ResNetConfig, ResNetModel

    from sklearn_sspn.networks._layers import forward, load_encoder

    weights = initial_weights(load_encoder(UNet().encoder), 1, 3, np.ones(2), 0)
    tensors = {name: torch.tensor(x) for name, x in weights.items()}
    config = ResNetConfig(layer_type="basic", hidden_sizes=[64, 128, 256], depths=[2, 2, 2])
    resnet = ResNetModel(config).eval()
    pairs = {"embedder.embedder": ("conv1", "bn1")}
    for stage, block in np.ndindex(3, 2):
        theirs, ours = f"encoder.stages.{stage}.layers.{block}", f"layer{stage + 1}.{block}"
        pairs[f"{theirs}.shortcut"] = f"{ours}.downsample.0", f"{ours}.downsample.1"
        for i in (1, 2):
            pairs[f"{theirs}.layer.{i - 1}"] = f"{ours}.conv{i}", f"{ours}.bn{i}"
    for name, tensor in resnet.state_dict().items():
        layer, kind, part = name.rsplit(".", 2)
        if tensor.ndim:
            own = tensors[f"{pairs[layer][kind == 'normalization']}.{part}"]
            tensor.copy_(own.permute(0, 3, 1, 2) if own.ndim == 4 else own)
    pixels = torch.tensor(noisy(np.zeros((1, 3, 32, 48)), 1), dtype=torch.float32)
    with torch.no_grad():
        found = forward(tensors, pixels, torch.zeros(1, 2, 2, 3)).activations[-1]
        np.testing.assert_allclose(found, resnet(pixels).last_hidden_state, atol=1e-3)


def test_windows_and_tiles_agree_with_the_whole(model, monkeypatch):
    image = noisy(blobs(1, (70, 330))[0], 0.8)
    whole, probabilities = model.predict([image])[0], model.predict_proba(image[None])
    assert (model.predict_into(image, np.empty_like(whole), window=64) == whole).mean() > 0.999
    monkeypatch.setattr(_model, "_TILE", 150**2)
    np.testing.assert_allclose(model.predict_proba(image[None]), probabilities, atol=0.01)
    threads = with_share(model, model.classifier_.share_).set_params(n_jobs=2)
    np.testing.assert_array_equal(*(m.predict_proba(image[None]) for m in (threads, model)))


def test_large_things_in_large_images_are_learned_at_a_smaller_scale(monkeypatch):
    monkeypatch.setattr(_crops, "_LEAST_SIDE", 32)
    y = ndimage.zoom(blobs(4, (25, 27)), (1, 5, 5), order=0)
    images = noisy(y, 1.5)
    fitted = segmenter(60).fit(images[:3], y[:3])
    assert fitted._image_model.classifier.network.input.shrink == 2
    assert metrics.pixel_accuracy(y[3:], likeliest(fitted, images[3:])) > 0.85
    is_line = (np.arange(y.shape[1]) % 20 == 0)[:, None]
    for thin in np.where(is_line, 2, y), np.where(is_line, y, -1):
        assert segmenter().fit(images, thin)._image_model.classifier.network.input.shrink == 1


@pytest.mark.parametrize("mask", [[[3]], [[0, 1, 1]], [[-1, 0], [-1, -1]]])
def test_hardly_any_data(mask):
    images = noisy(masks := np.array([mask]), 0.01)
    found = segmenter().fit(images, masks).predict_proba(images)
    np.testing.assert_allclose(found.sum(axis=-1), 1, atol=1e-5)


def test_strokes_many_channels_and_no_data():
    strokes = np.full_like(Y, -1)
    strokes[:, ::5] = Y[:, ::5]
    images = np.stack([X, 0 * X + 7, *(1000 * noisy(Y, 2, seed) for seed in (1, 2, 3))], axis=-1)
    images[:, :6, :9] = np.nan
    fitted = segmenter(60, nodata=np.nan).fit(images[:6], strokes[:6])
    found = with_share(fitted, 1).predict_proba(images[6:])
    assert found.mask[:, :6, :9].all()
    assert (found[:, 6:].argmax(axis=-1) == Y[6:, 6:]).mean() > 0.8
    hidden = np.ma.masked_array(np.nan_to_num(images[6:], nan=1e6), np.isnan(images[6:]))
    np.testing.assert_array_equal(with_share(fitted, 1).predict_proba(hidden), found)


@pytest.mark.parametrize("axis", [0, 2])
def test_a_volume_is_read_with_its_neighbouring_slices(axis):
    """The labels are those of the slices on either side, so a slice's own values tell nothing."""
    values = blobs(32, (16, 16)).reshape(4, 8, 16, 16)
    y = values[:, [0, *range(7)]] | values[:, [*range(1, 8), 7]]
    images, y = (np.moveaxis(x, 1, axis + 1) for x in (noisy(values, 0.1), y))
    spacing = np.where(np.arange(3) == axis, 5.0, 1.0)
    fitted = segmenter(100, spacing=spacing, channel_axis=None).fit(images[:3], y[:3])
    assert metrics.pixel_accuracy(y[3:], likeliest(fitted, images[3:])) > 0.88
    large = np.tile(images[3], np.where(np.arange(3) == axis, 5, 1))
    whole = fitted.predict([large])[0]
    assert (fitted.predict_into(large, np.empty_like(whole), window=16) == whole).mean() > 0.999


def test_class_weights_and_classes_that_no_mask_has():
    options = {"classes": [1, 5, 0], "augment": False}
    plain, weighted = (
        with_share(segmenter(class_weight=weight, **options).fit(X[:3], Y[:3]), 0.5).predict_proba(
            X
        )
        for weight in (None, {1: 4.0})
    )
    assert not plain[..., 1].any()
    odds = [p[..., 0] / p[..., 2] for p in (plain, weighted)]
    np.testing.assert_allclose(odds[1], 4 * odds[0], rtol=1e-3)


def test_touching_objects(tmp_path):
    rng, (rows, columns), ids = np.random.default_rng(0), np.indices((32, 40)), []
    for _ in range(7):
        centres = np.array([(10, 10), (11, 22), (24, 31)]) + rng.integers(-2, 3, 2)
        ids.append(
            np.select([np.hypot(rows - y, columns - x) < 6.5 for y, x in centres], [1, 2, 3])
        )
    images = noisy(np.array(ids) > 0, 0.3)
    fitted = segmenter(80, SSPNInstanceSegmenter, fit_weights="auto")
    fitted.fit(images[:5], ids[:5], spurious=[None] * 5)
    save_model(fitted, tmp_path / "m.sspn")
    assert metrics.object_f1(ids[5:], load_model(tmp_path / "m.sspn").predict(images[5:])) == 1


def test_inspections(model):
    (doubt,) = inspection.uncertainty(model, X[6:7], random_state=0)
    is_wrong = model.predict(X[6:7])[0] != Y[6]
    assert doubt[is_wrong].mean() > 2 * doubt[~is_wrong].mean()
    explanation = inspection.explain(model, X[6], (9, 9), X[:3], Y[:3], n_masks=8, random_state=0)
    assert explanation.label == model.predict(X[6:7])[0, 9, 9]
    assert all(Y[p.image][p.point] == explanation.label for p in explanation.examples)


def test_progress_is_reported_and_can_cancel():
    seen = []

    def watch(step, n_done, total):
        if step == "Training the U-Net":
            seen.append((n_done, total))
            if n_done == 2:
                raise KeyboardInterrupt

    with watching(watch), pytest.raises(KeyboardInterrupt):
        segmenter(10).fit(X[:3], Y[:3])
    assert seen == [(0, 5), (1, 5), (2, 5)]


def test_a_search_trains_once_for_each_network_and_set_of_marks(tmp_path):
    steps = []
    grid = {"classifier__n_steps": [4, 5], "boundary_factor": [0.5, 2]}
    cached = segmenter(memory=tmp_path)
    search = GridSearchCV(cached, grid, cv=[([0, 1, 2], [3])], refit=False, error_score="raise")
    with watching(lambda step, n, _: steps.append(step) if n == 0 else None):
        search.fit(X[:4], Y[:4])
        assert steps.count("Training the U-Net") == 2
        for marks in (X[:3] > 2.5, X[:3] > 2.5, X[:3] > 2):
            cached.fit(X[:3], Y[:3], spurious=marks)
    assert steps.count("Training the U-Net") == 4


def test_the_patches_that_are_held_are_bounded_and_keep_a_rare_class(monkeypatch):
    held, hold = [], _crops.hold_patches
    monkeypatch.setattr(_crops, "_HELD_BYTES", 100_000)
    monkeypatch.setattr(_unet, "hold_patches", lambda *a: held.extend(hold(*a)) or held)
    y = blobs(60, (24, 32))
    y[37, :4, :4] = 2
    segmenter().fit(noisy(y, 0.5), y)
    assert 80_000 < sum(patch.nbytes for patch in held) <= 100_000
    assert any((patch.labels[..., 0] == 2).any() for patch in held)


@pytest.mark.parametrize("shape", [(8, 3, 3, 5), (12, 1, 1, 4)])
def test_muon_steps_along_the_singular_vectors_of_the_gradient(shape):
    import torch

    gradient = np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 5, shape[-1])
    kernel = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    kernel.grad = torch.tensor(1e3 * gradient)
    Muon([kernel]).step(0.5)
    left, _, right = np.linalg.svd(gradient.reshape(shape[0], -1), full_matrices=False)
    step = left.T @ kernel.detach().flatten(1).numpy() @ right.T
    np.testing.assert_allclose(step, np.diag(step.diagonal()), atol=1e-9)
    np.testing.assert_allclose(step.diagonal(), -0.5, rtol=0.35)
    assert kernel.grad is None


def crops_of(planes, classes, *, is_upright=False, n_crops=200):
    labels = np.stack([classes, 0 * classes, 0 * classes], axis=-1).astype(np.int16)
    shape = np.array(classes.shape)
    patch = _crops.TrainingPatch(planes[..., None], [], labels, None, None, np.zeros(2), shape)
    cropper = _crops.Cropper([patch], 32, 1, np.ones(2), True, is_upright, False)
    batch = cropper.batch([[0, *shape // 2]] * n_crops, np.random.default_rng(0))
    return batch.pixels[:, 0].numpy(), batch.classes.numpy()


def test_labels_are_deformed_with_their_pixels_and_missing_data_stay_blank():
    classes = (np.indices((64, 64)) // 8).sum(axis=0) % 2
    planes = np.float32(2 * classes - 1)
    planes[:, 36:], classes[:, 36:] = 0, -1
    for pixels, labels in zip(*crops_of(planes, classes), strict=True):
        assert np.corrcoef(pixels[labels >= 0], labels[labels >= 0])[0, 1] > 0.85
        assert not pixels[ndimage.binary_erosion(labels < 0, np.ones((5, 5)))].any()


@pytest.mark.parametrize(("is_upright", "expected"), [(True, 1), (False, 0.5 + 0.5 / 4)])
def test_half_of_the_crops_stay_upright_even_if_images_may_be_turned(is_upright, expected):
    classes = np.indices((96, 96))[0]
    _, rows = crops_of(np.float32(classes), classes, is_upright=is_upright)
    down, across = (np.diff(rows, axis=axis).mean(axis=(1, 2)) for axis in (1, 2))
    assert np.mean(down > np.abs(across)) == pytest.approx(expected, abs=0.08)


def test_a_rare_class_is_not_suppressed_by_the_first_steps():
    y = Y.copy()
    y[:, 10, 14:17] = 2
    images = noisy(y, 0.1)
    fitted = with_share(segmenter(16, augment=False).fit(images[:6], y[:6]), 1)
    assert (np.array(likeliest(fitted, images[6:]))[y[6:] == 2] == 2).mean() > 0.3


def test_the_penalty_by_hand():
    import torch

    marks = torch.zeros(1, 1, 4, 4)
    marks[..., 0, 0] = 1
    # The mark is widened to 2x2: four pixels of two channels, and one whole cell of three.
    layers = [torch.full((1, 2, 4, 4), 0.5), torch.full((1, 3, 2, 2), 2.0)]
    assert activation_penalty(layers, marks) == (4 * 2 * 0.5 + 3 * 2.0) / 2
    assert activation_penalty(layers, 0 * marks) == 0


def test_marks_are_silenced_in_the_network_and_hidden_from_the_other_classifier():
    import torch

    from sklearn_sspn.networks._layers import forward

    marks = (Y == 1) & (noisy(0 * Y, 1, 5) > 1)
    images, activity, leaning = np.where(marks, 5, X), [], []
    for spurious in (None, marks[:6]):
        fitted = segmenter(60).fit(images[:6], Y[:6], spurious=spurious)
        network = fitted._image_model.classifier.network
        planes = network.input.planes(images[7, ..., None], None, 0, (slice(0, 32), slice(0, 32)))
        pixels = _model._resized(torch.tensor(planes).permute(2, 0, 1)[None], 2, 1)
        tensors = {name: torch.tensor(x) for name, x in network.weights.items()}
        stem = forward(tensors, pixels, torch.zeros(1, 2, 4, 4)).activations[1][0].sum(0)
        activity.append(stem[:24][marks[7]].mean())
        leaning.append(fitted._image_model.classifier.classifier.estimator.mean[0])
    with pytest.raises(ValueError, match="mask 0 covers all"):
        segmenter().fit(X[:2], Y[:2], spurious=np.ones_like(Y[:2]))
    assert activity[1] < 0.5 * activity[0]
    assert leaning[1] < leaning[0] - 0.1


def test_marks_that_give_the_objects_away_are_not_learned():
    marks = np.array(
        [ndimage.binary_dilation(y, iterations=2) & ~ndimage.binary_dilation(y) for y in Y]
    )
    misleading = np.where(np.roll(marks, 7, axis=2), 4, X)
    scores = []
    for spurious in (None, marks[:6]):
        fitted = segmenter(100).fit(np.where(marks, 4, X)[:6], Y[:6], spurious=spurious)
        found = (likeliest(with_share(fitted, 1), images[6:]) for images in (X, misleading))
        scores.append([metrics.mean_iou(Y[6:], labels) for labels in found])
    assert (np.subtract(scores[1], scores[0]) > 0.05).all()


def test_no_plane_of_a_volume_keeps_a_mark(monkeypatch):
    held, hold = [], _crops.hold_patches
    monkeypatch.setattr(_unet, "hold_patches", lambda *a: held.extend(hold(*a)) or held)
    y = blobs(12, (16, 16)).reshape(3, 4, 16, 16)
    marks = np.zeros(y.shape, bool)
    marks[:, 1, 3:5, 6:9] = True
    model = segmenter(spacing=(5, 1, 1), channel_axis=None)
    model.fit(np.where(marks, 9, noisy(y, 0.1)), y, spurious=marks)
    assert [len(patch.marks) for patch in held] == [6, 6, 6, 0] * 3
    assert max(patch.planes.max() for patch in held) < held[0].marks.max()


def test_a_model_from_a_graphics_card_predicts_without_one(model):
    copy, mixture = with_share(model, 1), model._image_model.classifier
    elsewhere = Mixture(replace(mixture.network, device="cuda:99"), mixture.classifier, 1)
    expected = copy.predict_proba(X[6:])
    copy._image_model = replace(copy._image_model, classifier=elsewhere)
    with pytest.warns(UserWarning, match="the CPU predicts"):
        np.testing.assert_array_equal(copy.predict_proba(X[6:]), expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_steps": 0}, "n_steps must be"),
        ({"n_steps": 2.5}, "n_steps must be"),
        ({"device": "abacus"}, "device='abacus' cannot be used"),
        ({"encoder": 3}, "encoder must be"),
        ({"encoder": "."}, "could not be loaded"),
        ({"encoder": "text"}, "could not be loaded"),
        ({"encoder": "other"}, "not a plain ResNet"),
    ],
)
def test_bad_parameters(parameters, message, tmp_path, monkeypatch):
    from safetensors.numpy import save_file

    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("no weights")
    save_file({"conv1.weight": np.zeros(3)}, "other")
    with pytest.raises(ValueError, match=message):
        SSPNSegmenter(classifier=UNet(**parameters)).fit(X, Y)
