"""Channels are found by name, and images of another pixel size are resampled."""

import warnings

import numpy as np
import pytest
import tifffile

from sklearn_sspn import SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn.inspection import uncertainty
from sklearn_sspn.io import load_model, save_model

NAMES = ["DAPI", "GFP", "RFP"]
QUICK = {"fit_weights": False, "augment": False, "max_pixels": 3000, "random_state": 0}


def squares(seed):
    """Return a mask of two squares with even corners."""
    mask = np.zeros((32, 40), np.uint8)
    for left, top in zip((4, 24), np.random.default_rng(seed).integers(2, 9, 2), strict=True):
        mask[2 * top : 2 * top + 10, left : left + 10] = 1
    return mask


def stains(seed):
    """Only the first channel shows the mask. The others show other squares."""
    means = np.stack([squares(seed + 100 * k) for k in range(3)], axis=-1) * 150 + 40
    return np.random.default_rng(seed).poisson(means).astype(np.uint16)


def write(path, image, names=None, size=None):
    metadata = {"axes": "CYX" if image.ndim == 3 else "YX"}
    if names:
        metadata["Channel"] = {"Name": names}
    if size:
        metadata |= {"PhysicalSizeX": size, "PhysicalSizeY": size}
    planes = np.moveaxis(image, -1, 0) if image.ndim == 3 else image
    path = f"{path}.ome.tif"
    tifffile.imwrite(path, planes, photometric="minisblack", metadata=metadata)
    return path


def fit(folder, estimator=SSPNSegmenter, grammar="flat", **parameters):
    X = [write(folder / str(i), stains(i), NAMES, 1.0) for i in range(3)]
    return estimator(grammar, **QUICK | parameters).fit(X, [squares(i) for i in range(3)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stains")
    save_model(fit(folder, channels=["DAPI"]), folder / "model.sspn")
    return load_model(folder / "model.sspn")


def zoomed(array, factor=2):
    return array.repeat(factor, axis=0).repeat(factor, axis=1)


@pytest.mark.parametrize("channels", [["DAPI"], "DAPI", [0], 0, [-3]])
def test_chosen_channels_are_all_that_is_learned_from(tmp_path, channels):
    alone = SSPNSegmenter("flat", **QUICK)
    alone.fit([stains(i)[..., 0] for i in range(3)], [squares(i) for i in range(3)])
    expected = alone.predict_proba([stains(7)[..., 0]])[0]
    chosen = fit(tmp_path, channels=channels)
    for image in (
        stains(7),
        stains(7)[..., 0],
        write(tmp_path / "a", stains(7)[..., ::-1], NAMES[::-1]),
    ):
        np.testing.assert_array_equal(chosen.predict_proba([image])[0], expected)


def test_all_channels_are_found_by_name_in_fit_and_in_windows(tmp_path):
    model = fit(tmp_path)
    expected = model.predict([stains(7)])[0]
    shuffled = np.dstack([stains(8)[..., :1], stains(7)[..., [2, 0, 1]]])
    path = write(tmp_path / "a", shuffled, ["Cy5", "RFP", "DAPI", "GFP"])
    np.testing.assert_array_equal(model.predict([path])[0], expected)
    np.testing.assert_array_equal(model.predict_into(path, np.zeros_like(expected)), expected)

    X = [write(tmp_path / "b", stains(0), NAMES)]
    X += [write(tmp_path / f"c{i}", stains(i)[..., ::-1], NAMES[::-1]) for i in (1, 2)]
    mixed = SSPNSegmenter("flat", **QUICK).fit(X, [squares(i) for i in range(3)])
    np.testing.assert_array_equal(*(m.predict_proba([stains(7)])[0] for m in (mixed, model)))


def test_a_missing_channel_is_named(tmp_path, model):
    with pytest.raises(ValueError, match="'Hoechst', 'GFP', 'RFP', but the model needs 'DAPI'"):
        model.predict([write(tmp_path / "a", stains(7), ["Hoechst", "GFP", "RFP"])])
    with pytest.raises(ValueError, match=r"2 channel\(s\) without names.*at \[0\] of 3"):
        model.predict([stains(7)[..., :2]])
    with pytest.warns(UserWarning, match="'a', 'b', 'c' is taken for 'DAPI', 'GFP', 'RFP'"):
        fit(tmp_path).predict([write(tmp_path / "a", stains(7), list("abc"))])


@pytest.mark.parametrize(
    ("channels", "message"),
    [(["dapi"], "has the channels 'DAPI'"), ([3], "0 to 2"), ([], "once"), ([0, "DAPI"], "once")],
)
def test_bad_channels_are_refused(tmp_path, channels, message):
    with pytest.raises(ValueError, match=message):
        fit(tmp_path, channels=channels)


def test_half_the_pixel_size_gives_the_same_result_on_the_finer_grid(tmp_path, model):
    path = write(tmp_path / "a", zoomed(stains(7)), NAMES, 0.5)
    with warnings.catch_warnings(action="error"):
        labels, probabilities = model.predict([path])[0], model.predict_proba([path])[0]
        assert uncertainty(model, [path])[0].shape == (64, 80)
    np.testing.assert_array_equal(labels, zoomed(model.predict([stains(7)])[0]))
    assert model.parse([path])[0].root.size == 64 * 80
    np.testing.assert_allclose(probabilities.sum(axis=-1), 1, atol=1e-5)
    assert (probabilities.argmax(axis=-1) == zoomed(squares(7))).mean() > 0.98


def test_without_resampling_the_size_is_warned_of(tmp_path, model):
    with pytest.warns(UserWarning, match="pixel size of 0.5 x 0.5"):
        fit(tmp_path, resample=False).predict([write(tmp_path / "a", stains(7), NAMES, 0.5)])
    with pytest.warns(UserWarning, match="pixel size of 1000 x 1000"):
        model.predict([write(tmp_path / "a", stains(7), NAMES, 1000)])


def test_training_images_are_brought_to_the_commonest_size(tmp_path, model):
    X = [write(tmp_path / str(i), stains(i), NAMES, 1.0) for i in range(2)]
    X.append(write(tmp_path / "fine", zoomed(stains(2)), NAMES, 0.5))
    mixed = SSPNSegmenter("flat", channels=["DAPI"], **QUICK)
    mixed.fit(X, [squares(0), squares(1), zoomed(squares(2))])
    np.testing.assert_array_equal(*(m.predict_proba([stains(7)])[0] for m in (mixed, model)))


def test_objects_and_gaps_come_back_on_the_images_grid(tmp_path):
    model = fit(tmp_path, SSPNInstanceSegmenter, channels=["DAPI"], nodata=0)
    image = zoomed(stains(7), 3)
    image[:, :4] = 0
    ids = model.predict([write(tmp_path / "a", image, NAMES, 1 / 3)])[0]
    np.testing.assert_array_equal(ids.mask, image[..., 0] == 0)
    assert ids.max() == 2
    assert ((ids > 0) == zoomed(squares(7), 3)).mean() > 0.98


def test_a_nest_still_holds_on_a_coarser_grid(tmp_path):
    """The wall is one pixel thick at the model's size, so most of it is lost on the way back."""
    mask = np.zeros((36, 36), int)
    mask[8:28, 8:28], mask[9:27, 9:27] = 1, 2
    sure = np.where(np.eye(3, dtype=bool)[mask], 0.98, 0.01).astype(np.float32)
    model = SSPNSegmenter("S -> 0 1 2 [layout=nested]", classifier="passthrough", fit_weights=False)
    model.fit([write(tmp_path / "a", sure, size=1.0)], [mask])
    labels = model.predict([write(tmp_path / "b", sure[1::3, 1::3], size=3.0)])[0]
    assert labels.shape == (12, 12)
    assert (labels == 2).sum() >= 16
    assert max(np.abs(np.diff(labels, axis=axis)).max() for axis in (0, 1)) == 1
