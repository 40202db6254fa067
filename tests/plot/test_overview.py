import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ImageDraw
from scipy import ndimage

from sklearn_sspn._formats import Header, Metadata
from sklearn_sspn.plot import _overview
from sklearn_sspn.plot._internal import Overview

NAMES = {0: "slide", 1: "$\\cell<b>\n", 5: "speck", 7: "absent"}
# The two colours at half strength, over black.
RED, BLUE = (128, 0, 0), (0, 0, 128)


@pytest.fixture
def draw(monkeypatch):
    """Return a picture, and the texts that were written on it."""
    texts, real = [], ImageDraw.ImageDraw.text

    def text(self, place, text, **style):
        texts.append(text)
        real(self, place, text, **style)

    def draw(image, labels, spacing=(1, 1), unit="pixel", ids=None, **facts):
        def read(place, window):
            return image[place + window]

        texts.clear()
        header, colors = Header(labels.shape, Metadata(), **facts), {1: "red", 5: "blue"}
        overview = Overview(read, header, labels, ids, NAMES, colors, [0], spacing, unit, True)
        return np.array(overview.draw()), list(filter(None, texts))

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", text)
    return draw


def boxes(picture, color):
    """Return the height and width of each patch of a colour, from left to right."""
    found = ndimage.find_objects(ndimage.label((picture == color).all(axis=-1))[0])
    found.sort(key=lambda box: box[1].start)
    return [tuple(span.stop - span.start for span in box) for box in found]


def test_a_flat_image_keeps_its_pixels_above_a_legend_and_a_true_scale_bar(draw):
    image = np.random.default_rng(0).integers(1, 255, (200, 300), np.uint8)
    labels = np.zeros(image.shape, int)
    labels[:50], labels[50] = 1, -1
    picture, texts = draw(image, labels, (0.25, 0.25), "µm")
    assert_array_equal(picture[51:200, :300], image[51:, :, None].repeat(3, axis=2))
    assert np.abs(picture[:50, :300] - (image[:50, :, None] + [255, 0, 0]) / 2).max() <= 0.5
    assert not picture[50, :300].any()
    assert texts == ["20 µm", "slide (not tinted)", "$\\cell<b>\\n", "no data"]
    assert max(width for _, width in boxes(picture[200:], (0, 0, 0))) == 20 / 0.25
    assert len(boxes(picture[200:], (255, 0, 0))) == 1


def test_a_volume_is_cut_through_its_objects_in_true_proportions(draw, monkeypatch):
    labels = np.zeros((16, 128, 96), np.int8)
    labels[1:5, 10:26, 70:86] = 1  # a cube, at this spacing
    labels[2, 12, 72] = 5
    picture, texts = draw(np.zeros(labels.shape, np.uint8), labels, (2, 0.5, 0.5), "mm")
    assert texts[:4] == ["slice 2", "row 12", "column 72", "20 mm"]
    assert boxes(picture, RED) == [(32, 32)] * 3
    assert boxes(picture, BLUE) == [(2, 2), (8, 2), (8, 2)]
    monkeypatch.setattr(_overview, "_PIXELS_PER_READ", 900)
    in_tiles, _ = draw(np.zeros(labels.shape, np.uint8), labels, (2, 0.5, 0.5), "mm")
    assert_array_equal(in_tiles, picture)


def test_frames_run_from_first_to_last_and_share_their_brightness(draw):
    image = np.arange(11.0)[:, None, None] * np.ones((256, 256)) + 100
    picture, texts = draw(image, np.zeros(image.shape, int))
    assert texts[:7] == [*(f"frame {i}" for i in range(0, 11, 2)), "50 pixels"]
    for level in 51, 102, 153, 204:
        assert (256, 256) in boxes(picture, (level,) * 3)
    _, texts = draw(image.reshape(11, 4, 64, 256), np.zeros((11, 4, 64, 256), int), (1, 1, 1))
    assert texts[:9:4] == ["frame 0, slice 2", "frame 5, row 32", "frame 10, column 128"]


@pytest.mark.parametrize(
    ("n", "names", "colors", "caption"),
    [
        (2, ("DAPI", "GFP"), [(0, 255, 0), (255, 0, 255)], "magenta: channel GFP"),
        (4, ("Blue", "Green", "Red", "NIR"), [(0, 0, 255), (0, 255, 0), (255, 0, 0), 0], None),
        (6, (), np.repeat(128 * np.eye(3)[::-1], 2, axis=0), "red: channels 4 to 5"),
    ],
)
def test_channels_of_unlike_ranges_all_show(draw, n, names, colors, caption):
    image = np.eye(n).repeat(256, axis=0)[None].repeat(8, axis=0) * 10.0 ** np.arange(n)
    labels = np.zeros(image.shape[:2], int)
    picture, texts = draw(image, labels, has_channels=True, channel_names=names)
    for k, color in enumerate(colors):
        assert_array_equal(picture[0, 256 * k], color)
    assert caption is None or caption in texts


@pytest.mark.parametrize("n_channels", [1, 3, 5])
@pytest.mark.parametrize("spacing", [(1, 1), (1e6, 1e-3)])
def test_an_image_without_data_and_absurd_proportions(draw, n_channels, spacing):
    picture, texts = draw(np.full((2, 3, n_channels), np.nan), np.full((2, 3), -1), spacing)
    assert "no data" in texts
    assert not picture[0, 0].any()
    assert max(picture.shape) < 2300


def test_a_dim_image_is_brightened(draw):
    image = np.repeat(np.uint8([10, 40]), 128)[None].repeat(8, axis=0)
    picture, _ = draw(image, np.zeros(image.shape, int))
    assert picture[0, [0, 255], 0].tolist() == [60, 240]


def test_classes_on_a_composite_are_outlined_in_their_colours(draw):
    labels = np.zeros((20, 256), int)
    labels[5:15, 10:30] = 1
    picture, _ = draw(np.zeros((20, 256, 2)), labels)
    assert boxes(picture[:20], (255, 0, 0)) == [(10, 20)]
    assert boxes(picture[:20], (51, 0, 0)) == [(8, 18)]
    assert boxes(picture[:20, 256:], RED) == [(10, 20)]


def test_objects_of_several_classes_on_a_composite_are_also_shown_on_grey(draw):
    labels = np.zeros((20, 256), int)
    labels[5:15, 10:30], labels[5:15, 40:50] = 1, 5
    picture, _ = draw(np.zeros((20, 256, 2)), labels, ids=labels)
    assert boxes(picture[:20, 256:], RED) == [(10, 20)]
    assert boxes(picture[:20, 256:], BLUE) == [(10, 10)]
