import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from sklearn_sspn._data import ImageSpec, Labels, class_numbers, load_labels
from sklearn_sspn.io import read_image

IMAGE = np.random.default_rng(0).integers(1, 250, (6, 8, 3), "u1")
VALID = np.add.outer(range(6), range(8)) > 3
MASK = np.tile([0, 1], (6, 4))


def read(image, nodata=None):
    spec = ImageSpec.survey([image], [MASK], -1, nodata)
    return spec, *spec.read_valid([image], 0)


@pytest.mark.parametrize("value", [0, -9999, np.nan, np.inf, -3.4028234663852886e38])
@pytest.mark.parametrize("way", ["option", "masked", "tag"])
def test_nothing_depends_on_what_marks_no_data(tmp_path, value, way):
    image = np.where(VALID[..., None], IMAGE.astype("f4"), value)
    if way == "masked":
        image = np.ma.masked_array(image, np.dstack([~VALID] * 3))
    if way == "tag":
        tags = [(42113, "s", 0, f"{value:.8g}", True)]
        tifffile.imwrite(tmp_path / "a.tif", image, photometric="rgb", extratags=tags)
        image = tmp_path / "a.tif"
    spec, found, valid = read(image, value if way == "option" else None)
    assert_array_equal(valid, VALID)
    assert_array_equal(found[VALID], IMAGE[VALID])
    assert (found[~VALID] == IMAGE[VALID].mean(axis=0).astype("f4")).all()
    assert spec.peaks == (IMAGE[VALID].max(),) * 2


def test_a_brightness_marks_no_data_only_in_all_channels():
    image = IMAGE.astype("i2")
    image[0, :4] = [[0, 0, 0], [255, 0, 0], [5, -9999, 5], [255, 0, 255]]
    for nodata, column in (0, 0), (-9999, 2), ((255, 0, 255), 3):
        assert np.argwhere(~read(image, nodata)[2]).tolist() == [[0, column]]
    assert read(image, 7777)[2] is None
    with pytest.raises(ValueError, match="Image 0: nodata has 2 values.*3 channel"):
        read(image, (1, 2))


def test_undeclared_nan_names_the_option():
    with pytest.raises(ValueError, match="NaN.*pass nodata=np.nan"):
        read(np.where(VALID, 1, np.nan))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", None])
def test_transparency_is_no_data_and_leaves_the_colours(tmp_path, name):
    alpha = VALID * np.uint8(255)
    alpha[0, 4] = 90  # a soft rim
    given = Image.fromarray(np.dstack([IMAGE, alpha]))
    if name:
        given.save(tmp_path / name, lossless=True)
    image, valid = read(IMAGE)[0].read_valid([tmp_path / name if name else given], 0)
    assert_array_equal(valid, VALID)
    assert_array_equal(image[VALID], IMAGE[VALID])


def test_a_transparent_palette_entry(tmp_path):
    picture = Image.fromarray(VALID.astype("u1"))
    picture.putpalette([1, 2, 3, 4, 5, 6])
    picture.save(tmp_path / "a.png", transparency=0)
    assert_array_equal(read_image(tmp_path / "a.png").mask[..., 0], ~VALID)


def test_a_fourth_band_that_is_only_called_alpha_hides_nothing(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.dstack([IMAGE, IMAGE[..., 0] * VALID]), photometric="rgb"
    )
    spec, _, valid = read(tmp_path / "a.tif")
    assert (spec.n_channels, valid) == (4, None)


def test_masks_are_void_without_data_of_their_own_or_in_their_image(tmp_path):
    tags = [(42113, "s", 0, "9", True)]
    tifffile.imwrite(tmp_path / "a.tif", np.where(VALID, MASK, 9).astype("u1"), extratags=tags)
    images = [IMAGE * VALID[..., None]]
    over_data = read(images[0], 0)[0].void_without_data(images, [np.where(VALID, MASK, 5)])
    for masks in [tmp_path / "a.tif"], [np.ma.masked_array(MASK, ~VALID)], over_data[:1]:
        assert Labels(masks, -1).found.tolist() == [0, 1]
        assert_array_equal(class_numbers(load_labels(masks, 0), [0, 1]), np.where(VALID, MASK, -1))
