import json
import pickle

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from sklearn_sspn.io import MaskFormat, read_image

pytestmark = pytest.mark.filterwarnings("error")

LABELS = np.array([[0, 0, 1], [2, 2, 1]])
BLACK, BLUE, GREEN, RED = (0, 0, 0), (0, 0, 200), (0, 200, 0), (200, 0, 0)
RGB = np.array([BLUE, GREEN, RED])


def check(path, expected, form, **options):
    """Assert what is read, and that a stored format writes a file that looks the same."""
    found = MaskFormat.from_files(path, **options)
    labels = found.read(path)
    assert labels.dtype.kind == "i"
    assert_array_equal(labels, expected)
    assert (found.form, found.suffix) == (form, path.suffix)
    restored = MaskFormat.from_dict(json.loads(json.dumps(found.to_dict())))
    assert len({found, restored, pickle.loads(pickle.dumps(found))}) == 1
    copy = path.with_stem("copy")
    restored.write(copy, labels)
    assert_array_equal(restored.read(copy), labels)
    assert_array_equal(read_image(copy), read_image(path), strict=True)
    return found


@pytest.mark.parametrize("suffix", [".png", ".gif", ".bmp", ".tif"])
def test_palette_gives_indices(save, suffix):
    indices = np.array([[0, 9, 255]])
    palette = np.random.default_rng(0).integers(0, 256, (256, 3))
    palette[9] = RED
    path = save("a" + suffix, indices, palette, optimize=False)
    assert check(path, indices, "palette").colors[9] == "#c80000"
    for ignore in 255, [tuple(palette[255])]:
        assert list(check(path, [[0, 9, -1]], "palette", ignore=ignore).colors) == [0, 9]


def test_indices_that_share_a_colour_stay_apart(save):
    check(save("a.png", LABELS, [RED, RED, BLUE]), LABELS, "palette")


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_rgb(save, suffix):
    path = save("a" + suffix, RGB[LABELS])
    assert check(path, LABELS, "colors").colors == {0: "#0000c8", 1: "#00c800", 2: "#c80000"}
    found = check(path, LABELS - 1, "colors", ignore=["#0000C8", "black"])
    assert "ignore=('#0000c8', '#000000')" in repr(found)


@pytest.mark.parametrize("with_rgb", [False, True])
def test_one_class_per_colour_whatever_the_index_order(save, with_rgb):
    paths = [save("a.png", LABELS, RGB), save("b.png", 2 - LABELS, RGB[::-1])]
    paths += [save("c.png", RGB[LABELS])] * with_rgb
    found = MaskFormat.from_files(paths)
    assert found.form == "colors"
    for path in paths:
        assert_array_equal(found.read(path), LABELS)


def test_palettes_of_different_lengths_and_plain_indices_agree(save):
    paths = [save("a.png", LABELS, RGB), save("b.png", [[1]], RGB[:2]), save("c.png", [[2, 0]])]
    found = MaskFormat.from_files(paths)
    assert [found.read(path).tolist() for path in paths] == [LABELS.tolist(), [[1]], [[2, 0]]]


def test_black_and_white_saved_in_many_ways(save):
    bits = LABELS == 1
    paths = [
        save("a.png", bits),
        save("b.png", bits * 255),
        save("c.png", bits * 1, [0] * 3 + [255] * 3),
    ]
    found = MaskFormat.from_files([*paths, save("d.png", np.zeros((2, 3, 3), int))])
    for path in paths:
        assert_array_equal(found.read(path), bits * 1)
    found = MaskFormat.from_files(paths[:2])
    for path in paths:
        assert_array_equal(found.read(path), bits * 255)


@pytest.mark.parametrize(
    ("name", "array", "expected"),
    [
        ("a.png", (LABELS == 1) * 255, (LABELS == 1) * 255),
        ("a.png", LABELS == 1, (LABELS == 1) * 255),
        ("a.bmp", LABELS, LABELS),
        ("a.png", np.zeros((2, 3, 3), int), LABELS * 0),
        ("a.png", np.dstack([LABELS * 100] * 3 + [LABELS * 0 + 255]), LABELS * 100),
        ("a.png", np.uint16(LABELS * 1001), LABELS * 1001),
        ("a.tif", np.uint16(LABELS * 1001), LABELS * 1001),
        ("a.tif", np.float32(LABELS), LABELS),
    ],
)
def test_values(save, name, array, expected):
    assert check(save(name, array), expected, "values").colors == {}


@pytest.mark.parametrize("array", [LABELS == 1, LABELS - 1, LABELS * 2.0, LABELS * 2**40])
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    check(tmp_path / "a.npy", array, "values")
    np.save(tmp_path / "a.npy", array[..., None])
    assert_array_equal(MaskFormat().read(tmp_path / "a.npy"), array)


def test_volume(tmp_path):
    volume = np.uint8([LABELS] * 3)
    tifffile.imwrite(tmp_path / "a.tif", volume, photometric="minisblack")
    check(tmp_path / "a.tif", volume, "values")


def test_transparent_is_one_class_whatever_lies_under_it(save):
    path = save("a.png", [[(9, 9, 9, 0), (70, 0, 3, 0), (*BLACK, 255), (*RED, 255)]])
    found = MaskFormat.from_files(path)
    assert found.read(path).tolist() == [[0, 0, 1, 2]]
    assert found.colors[0] == "none"
    path = save("a.png", [[(*BLACK, 0), (*RED, 255)]])
    check(path, [[-1, 0]], "colors", ignore="transparent")


def test_grey_void_by_colour(save):
    check(save("a.png", LABELS * 100), [[-1, -1, 100], [200, 200, 100]], "values", ignore="black")


def test_listed_class_names(save, tmp_path):
    (tmp_path / "class_names.txt").write_text("__ignore__\nsea\nship\nblur\n")
    path = save("SegmentationClass/a.png", LABELS, RGB)
    found = check(path, [[0, 0, 1], [-1, -1, 1]], "palette", ignore="blur")
    assert found.class_names == {0: "sea", 1: "ship"}
    assert MaskFormat.from_files(save("other/a.png")).class_names == {}


def test_a_format_cannot_be_changed(save):
    found = MaskFormat.from_files(save("a.png", RGB[LABELS]))
    found.colors.clear()
    assert len(found.colors) == 3
    with pytest.raises(AttributeError):
        found.suffix = ".jpg"


def test_labels_that_outgrow_8_bits_are_kept(tmp_path):
    MaskFormat().write(tmp_path / "a.png", [[0, 1001]])
    with Image.open(tmp_path / "a.png") as image:
        assert np.array(image).tolist() == [[0, 1001]]


@pytest.mark.parametrize(
    ("form", "name", "labels", "message"),
    [
        ("values", "a.jpg", LABELS, "without loss"),
        ("values", "a.png", [[-1]], "ignore"),
        ("values", "a.png", [[70000]], "do not fit"),
        ("values", "a.png", [[0.5]], "whole numbers"),
        ("values", "a.png", [["sky"]], "whole numbers"),
        ("values", "a.npy", [[1e30]], "too large"),
        ("values", "a.png", [1, 2], "shape"),
        ("values", "a.png", [LABELS], "volume"),
        ("palette", "a.png", [[256]], "label 256"),
        ("palette", "a.png", [[-1]], "void"),
        ("colors", "a.png", [[1]], "label 1"),
    ],
)
def test_what_cannot_be_written(tmp_path, form, name, labels, message):
    with pytest.raises(ValueError, match=message):
        MaskFormat.from_dict({"form": form, "colors": {0: "red"}}).write(tmp_path / name, labels)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_read(save, tmp_path):
    colored = save("a.png", RGB[LABELS])
    with pytest.raises(ValueError, match=r"b.png.*#010203"):
        MaskFormat.from_files(colored).read(save("b.png", [[(1, 2, 3)]]))
    with pytest.raises(ValueError, match="a.png.*cannot be matched"):
        MaskFormat().read(colored)
    with pytest.raises(ValueError, match="Give the colour"):
        MaskFormat.from_files(colored, ignore=255)
    for bad in "blakc", [(1, 2)], 1.5, [(1, 2, 300)]:
        with pytest.raises(ValueError, match="ignore holds"):
            MaskFormat.from_files(colored, ignore=bad)
    tifffile.imwrite(tmp_path / "c.tif", np.uint16(RGB[LABELS]), photometric="rgb")
    with pytest.raises(ValueError, match="c.tif.*3 channels of uint16"):
        MaskFormat.from_files(tmp_path / "c.tif")
    with pytest.raises(ValueError, match="no mask files"):
        MaskFormat.from_files([])


@pytest.mark.parametrize(
    "change",
    [
        {"form": "new"},
        {"extra": 1},
        {"suffix": "/../x"},
        {"storage": "O"},
        {"colors": []},
        {"colors": {"-2": "red"}},
    ],
)
def test_bad_dict(change):
    with pytest.raises(ValueError, match="Not a mask format"):
        MaskFormat.from_dict(MaskFormat().to_dict() | change)


def test_a_palette_format_reads_rgb_and_other_orders(save):
    found = MaskFormat.from_files(save("a.png", LABELS, RGB))
    assert_array_equal(found.read(save("b.png", RGB[LABELS])), LABELS)
    assert_array_equal(found.read(save("c.png", 2 - LABELS, RGB[::-1])), LABELS)


def test_a_plain_format_reads_palette_indices(save):
    assert_array_equal(MaskFormat().read(save("a.png", LABELS, RGB)), LABELS)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("labels", [LABELS, np.stack([LABELS] * 5)])
def test_a_last_axis_of_length_one(tmp_path, labels, dtype):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, labels[..., None].astype(dtype), photometric="minisblack")
    assert_array_equal(MaskFormat().read(path), labels)
    MaskFormat().write(path, labels[..., None])
    assert_array_equal(read_image(path), labels)
