import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

from sklearn_sspn.plot import overlay

RAMP = np.arange(256).reshape(16, 16)


def shown(image):
    return overlay(image, np.full(np.shape(image)[:2], -1))


def painted(labels, **options):
    return overlay(np.zeros((1, len(labels)), np.uint8), [labels], alpha=1, **options)[0].tolist()


def test_blend_over_several_blocks_leaves_void_and_inputs_alone():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (700, 500, 3), np.uint8)
    labels = rng.choice([4, 255], (700, 500))
    image.flags.writeable = labels.flags.writeable = False
    result = overlay(image, labels, classes=[4], colors={4: (200, 100, 0)}, alpha=0.25)
    expected = np.where(labels[..., None] == 4, 0.75 * image + [50, 25, 0], image)
    assert result.dtype == np.uint8
    np.testing.assert_allclose(result, expected, atol=0.501)


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ("red", [255, 0, 0]),
        ("#102030", [16, 32, 48]),
        ((0, 0.2, 1), [0, 51, 255]),
        ([16, 32, 48], [16, 32, 48]),
        (np.array([1, 0, 0], np.uint8), [1, 0, 0]),
        ((255, 0, 0, 51), [51, 0, 0]),
        ("none", [0, 0, 0]),
    ],
)
def test_forms_of_colour(color, expected):
    assert painted([5], colors={5: color}) == [expected]


def test_a_class_keeps_its_colour_when_others_are_absent():
    assert painted([9], classes=[2, 5, 9]) == painted([2, 5, 9])[2:]


def test_a_hundred_classes_differ_visibly():
    assert pdist(rgb2lab(np.array(painted(list(range(100))), np.uint8))).min() > 12


def test_a_default_colour_gives_way_to_a_chosen_one():
    first, _, third = painted([0, 1, 2])
    changed = painted([0, 1, 2], colors={1: first})
    assert changed[1:] == [first, third]
    assert changed[0] not in (first, third)


@pytest.mark.parametrize(
    "labels", [["a", "b"], [False, True], [3.0, 1001.0], np.array(["a", "b"], object)]
)
def test_kinds_of_label(labels):
    assert painted(labels) == painted([0, 1])


@pytest.mark.parametrize(
    "image",
    [
        RAMP.astype(np.uint8),
        RAMP / 255,
        RAMP / 25500,
        (RAMP * 16).astype(">u2"),
        (RAMP - 128).astype(np.int8),
        RAMP.astype(np.float16),
        (RAMP - 127.5) * 1e306,
        np.dstack([RAMP, RAMP, RAMP, 0 * RAMP]).astype(np.uint8),
        np.dstack([RAMP, 0 * RAMP + 255]).astype(np.uint8),
        RAMP[..., None] * 10.0 ** np.arange(13),
    ],
)
def test_any_type_and_range_shows_the_same_ramp(image):
    np.testing.assert_allclose(shown(image), np.dstack([RAMP] * 3), atol=1)


def test_degenerate_images():
    assert shown([[np.nan, 2, 4, np.inf, -np.inf]])[0, :, 0].tolist() == [0, 0, 255, 255, 0]
    assert shown([[True, False]])[0, :, 0].tolist() == [255, 0]
    assert shown([[7.0]]).tolist() == shown([[np.nan]]).tolist() == [[[128] * 3]]


def test_a_hot_pixel_does_not_darken_the_rest():
    image = np.tile(RAMP, (2, 2))
    image[0, 0] = 60_000
    assert abs(shown(image).mean() - 128) < 3


def test_a_file_and_a_palette_image(tmp_path):
    image = Image.new("RGB", (3, 2), (255, 0, 51))
    image.save(tmp_path / "a.png")
    for given in tmp_path / "a.png", image.convert("P"):
        np.testing.assert_array_equal(overlay(given, np.zeros((2, 3)), alpha=0), image)


def test_memory_is_little_more_than_the_result():
    image = np.broadcast_to(np.arange(3000.0)[:, None], (2000, 3000, 3))
    labels = np.broadcast_to(np.arange(3000) // 500, (2000, 3000))
    painted([0])
    tracemalloc.start()
    result = overlay(image, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 32e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 2}, "alpha must"),
        ({"alpha": np.nan}, "alpha must"),
        ({"labels": np.zeros((6, 5))}, r"\(5, 6\).*\(6, 5\)"),
        ({"labels": np.zeros((2, 5, 6))}, "one slice"),
        ({"labels": np.zeros((5, 6, 3))}, "looks like colours"),
        ({"labels": "mask.png"}, "label of each pixel"),
        ({"labels": np.full((5, 6), 0.5)}, "whole numbers"),
        ({"image": np.zeros((5, 6), complex)}, "real numbers"),
        ({"classes": [1, 1]}, "each label once"),
        ({"classes": 3}, "each label once"),
        ({"classes": range(1001)}, "limit is 1,000"),
        ({"colors": {0: "blurple"}}, r"colors\[0\]"),
        ({"colors": {0: (300, 0, 0)}}, r"colors\[0\]"),
        ({"colors": ["red"]}, "must be a dict"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        overlay(**{"image": np.zeros((5, 6)), "labels": np.zeros((5, 6), int)} | options)


def test_matplotlib_is_imported_late():
    code = "import sys, sklearn_sspn.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
