import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from sklearn_sspn.io import MaskFormat

pytestmark = pytest.mark.filterwarnings("error")

GREYS = np.uint8([0, 128, 255])
COLORS = np.uint8([(0, 0, 0), (0, 128, 0), (220, 20, 60)])


def scene(scale=1):
    """A grey-level band and a disc, which touch only the background."""
    y, x = np.mgrid[: 60 * scale, : 90 * scale] / scale
    return (x < 20) + 2 * (np.hypot(y - 30, x - 55) < 21)


def snapped(path, **options):
    with pytest.warns(UserWarning, match=f"snapped.*{path.name}"):
        found = MaskFormat.from_files(path, **options)
    with pytest.warns(UserWarning, match="snapped"):
        return found, found.read(path)


@pytest.mark.parametrize("quality", [60, 95])
@pytest.mark.parametrize("again_as_png", [False, True])
@pytest.mark.parametrize(("table", "labels"), [(GREYS, GREYS), (COLORS, np.arange(3))])
def test_jpeg(save, table, labels, quality, again_as_png):
    path = save("a.jpg", table[scene(2)], quality=quality)
    if again_as_png:
        with Image.open(path) as image:
            path = save("a.png", image)
    found, result = snapped(path)
    assert found.suffix == ".png"
    assert len(np.unique(result)) == 3
    assert np.mean(np.unique(result, return_inverse=True)[1] == scene(2)) > 0.995
    assert np.abs(np.unique(result) - labels).max() <= 2


def test_jpeg_takes_exact_colours_from_png_and_ignore(save):
    paths = [save("a.jpg", COLORS[scene()]), save("b.png", COLORS[None, :2])]
    with pytest.warns(UserWarning, match=r"1 mask\(s\).*a.jpg"):
        found = MaskFormat.from_files(paths, ignore="#dc143c")
    assert found.colors == {0: "#000000", 1: "#008000"}


@pytest.mark.parametrize("table", [GREYS, COLORS])
def test_soft_edges_leave_no_halo(save, table):
    path = save("a.png", Image.fromarray(table[scene(4)]).reduce(4))
    _, result = snapped(path)
    classes = np.unique(result)
    assert len(classes) == 3
    assert not (result[:, 22:] == classes[1]).any()
    assert np.mean(result == classes[scene()]) > 0.99


def test_soft_alpha(save):
    alpha = np.array(Image.fromarray(np.uint8(scene(4) == 2) * 255).reduce(4))
    _, result = snapped(save("a.png", np.dstack([alpha * 0] * 3 + [alpha])))
    assert_array_equal(result, alpha > 127)


def test_strays_go_but_small_classes_stay(save):
    clean = (scene() == 2) * 255
    clean[2:4, 2:4], clean[55, 5:30] = 100, 60
    dirty = clean.copy()
    dirty[30, 55], dirty[10, 3], dirty[40, 3] = 254, 1, 170
    path = save("a.png", dirty)
    assert_array_equal(snapped(path)[1], clean)
    assert_array_equal(MaskFormat.from_files(path, snap=False).read(path), dirty)
    assert_array_equal(snapped(path, ignore=255)[1], np.where(clean == 255, -1, clean))


def genuine():
    one_pixel = scene()
    one_pixel[0, 0] = 3
    yield one_pixel
    outlined = np.pad(np.pad(np.full((20, 20), 255), 1, constant_values=128), 9)
    yield outlined
    yield np.arange(250).reshape(10, 25).repeat(2, axis=0).repeat(2, axis=1)
    yield np.tile(np.r_[[0] * 9, 32, 64, 96, 128, [255] * 9], (20, 1))
    clicks = np.full((20, 20), 255)
    clicks[3, 3], clicks[9, 9] = 0, 1
    yield clicks
    yield np.arange(600, dtype=np.uint16).reshape(20, 30)


@pytest.mark.parametrize("labels", list(genuine()))
def test_genuine_labels_are_left_alone(save, labels):
    path = save("a.png", labels)
    assert_array_equal(MaskFormat.from_files(path).read(path), labels)


def unusable():
    rng = np.random.default_rng(0)
    yield "a.jpg", scene()
    yield "a.jpg", scene(2) * 12 + 100
    yield "a.jpg", rng.integers(0, 256, (40, 40, 3))
    yield "a.jpg", np.tile(np.arange(250), (40, 1))
    yield "a.png", rng.integers(0, 256, (40, 40))
    yield "a.png", rng.integers(0, 256, (240, 240, 3))
    yield "a.png", np.hstack([GREYS[scene()], rng.integers(0, 256, (60, 90))])
    yield "a.png", Image.fromarray(np.uint8([0, 1, 255])[scene(8)]).reduce(8)


@pytest.mark.parametrize(("name", "array"), list(unusable()))
def test_refused_by_name(save, name, array):
    with pytest.raises(ValueError, match=f"Cannot find the classes in .*{name}"):
        MaskFormat.from_files(save(name, array))


def test_an_absent_void_value_does_not_turn_clicks_into_strays(save):
    clicks = np.zeros((20, 20), int)
    clicks[3, 3], clicks[9, 9] = 1, 2
    path = save("a.png", clicks)
    assert_array_equal(MaskFormat.from_files(path, ignore=255).read(path), clicks)


@pytest.mark.parametrize("with_strays", [False, True])
def test_a_colour_for_each_of_many_objects(save, with_strays):
    numbers = np.arange(150 * 150).reshape(150, 150)
    colors = np.dstack([numbers // 150, numbers % 150, numbers % 7 * 30]).repeat(5, 0).repeat(5, 1)
    if with_strays:
        colors[::5, ::5, 2] = 255
        with pytest.raises(ValueError, match="a.png.*scattered"):
            MaskFormat.from_files(save("a.png", colors))
    else:
        path = save("a.png", colors)
        assert_array_equal(MaskFormat.from_files(path).read(path)[::5, ::5], numbers)


@pytest.mark.parametrize("ignore", [None, 255])
def test_thin_plain_numbers_stay_beside_a_border(save, ignore):
    mask = np.zeros((64, 64), int)
    mask[20, 10:50], mask[30, 10:50], mask[40:60:4, 10:60:4], mask[:, :4] = 1, 2, 3, 255
    path = save("a.png", mask)
    found = MaskFormat.from_files(path, ignore=ignore).read(path)
    assert (found == np.where(mask == ignore, -1, mask)).all()


def test_a_snapped_value_is_named(save):
    mask = np.zeros((64, 64), int)
    mask[:, :20], mask[40:60:4, 30:60:4] = 255, 77
    with pytest.warns(UserWarning, match=r"values \(77\) were snapped"):
        MaskFormat.from_files(save("a.png", mask))
