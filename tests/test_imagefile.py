import os
import struct
import warnings
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from sklearn_sspn._formats import read_header, read_image


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


def deep_png(path, array):
    """Write a 16-bit PNG by the specification, with each byte relative to the one above it."""

    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = array.shape
    rows = array.astype(">u2").view(np.uint8).reshape(height, -1)
    rows = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows.tobytes()))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.jpg", {}), ("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})],
)
def test_orientation_is_that_of_a_viewer(tmp_path, orientation, name, options):
    path, stored = tmp_path / name, Image.fromarray(noise((4, 6, 3)))
    exif = Image.Exif()
    exif[274] = orientation
    stored.save(path, exif=exif, **options)
    if name == "a.jpg":
        with Image.open(path) as image:
            stored = Image.fromarray(np.array(image))
    stored.getexif()[274] = orientation
    expected = np.array(ImageOps.exif_transpose(stored))
    assert_array_equal(read_image(path), expected)
    assert read_header(path).shape == expected.shape[:2]


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk(tmp_path, name):
    Image.new("CMYK", (8, 5), (0, 255, 255, 0)).save(tmp_path / name)
    assert_allclose(read_image(tmp_path / name), np.full((5, 8, 3), [255, 0, 0]), atol=3)


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp", "a.tif"])
def test_palette_and_bilevel(tmp_path, name):
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([10, 20, 30, 200, 100, 0])
    image.save(tmp_path / name)
    assert read_image(tmp_path / name).tolist() == [[[10, 20, 30], [200, 100, 0]]]
    Image.fromarray(np.array([[False, True]])).save(tmp_path / name)
    assert np.atleast_3d(read_image(tmp_path / name))[..., 0].tolist() == [[0, 255]]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_16_bits(tmp_path, channels):
    array = noise((5, 7, channels), np.uint16)
    deep_png(tmp_path / "a.png", array)
    assert_array_equal(read_image(tmp_path / "a.png"), array.squeeze(), strict=True)


def test_pnm_is_never_cut_to_8_bits(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 1 1 65535 \x01\x02")
    assert_array_equal(read_image(tmp_path / "a.pgm"), np.uint16([[258]]), strict=True)
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 65535 " + bytes(6))
    with pytest.raises(ValueError, match="16-bit colour"):
        read_image(tmp_path / "a.ppm")


@pytest.mark.filterwarnings("ignore:.*is read as channels")
@pytest.mark.parametrize(
    ("shape", "options", "order"),
    [
        ((6, 7, 3), {"photometric": "rgb"}, (0, 1, 2)),
        ((3, 6, 7), {"photometric": "rgb", "planarconfig": "separate"}, (1, 2, 0)),
        ((13, 6, 7), {"photometric": "minisblack", "planarconfig": "separate"}, (1, 2, 0)),
        ((5, 6, 7), {"compression": "zlib", "byteorder": ">"}, (0, 1, 2)),
        ((5, 6, 7), {"bigtiff": True}, (0, 1, 2)),
        ((5, 2, 6, 7), {"imagej": True, "metadata": {"axes": "ZCYX"}}, (0, 2, 3, 1)),
        ((2, 6, 7), {"ome": True, "metadata": {"axes": "CYX"}}, (1, 2, 0)),
    ],
)
def test_tiff_channels_come_last(tmp_path, shape, options, order):
    array = noise(shape, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", array, **options)
    assert_array_equal(read_image(tmp_path / "a.tif"), array.transpose(order), strict=True)


def test_tiff_written_page_by_page(tmp_path):
    path, array = tmp_path / "a.tif", noise((5, 6, 7))
    for page in array:
        tifffile.imwrite(path, page, append=True)
    tifffile.imwrite(path, array[0, :2, :2], append=True, subfiletype=1)
    assert_array_equal(read_image(path), array)
    tifffile.imwrite(path, array[0, :3], append=True)
    with pytest.raises(ValueError, match="unlike images"):
        read_image(path)


def test_tiff_where_zero_is_white(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.uint8([[0, 200]]), photometric="miniswhite")
    assert read_image(path).tolist() == [[255, 55]]
    tifffile.imwrite(path, np.array([[False, True]]), photometric="miniswhite", metadata=None)
    assert read_image(path).tolist() == [[255, 0]]
    tifffile.imwrite(path, np.array([[False, True]]))
    assert read_image(path).tolist() == [[0, 255]]


@pytest.mark.parametrize("array", [noise((2, 6, 7), np.uint16), noise((2, 6, 7, 3))])
def test_lzw_tiff(tmp_path, array):
    first, second = map(Image.fromarray, array)
    first.save(tmp_path / "a.tif", compression="tiff_lzw", save_all=True, append_images=[second])
    assert_array_equal(read_image(tmp_path / "a.tif"), array, strict=True)


def test_npy(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, noise((3, 4, 13)))
    assert_array_equal(read_image(path), noise((3, 4, 13)), strict=True)
    for bad in np.array([[{}]]), np.array([["a"]]), np.arange(3):
        np.save(path, bad)
        with pytest.raises(ValueError, match="a.npy"):
            read_image(path)


def test_24_megapixels_without_a_warning(tmp_path):
    Image.new("L", (6000, 4000)).save(tmp_path / "a.jpg")
    with warnings.catch_warnings(action="error"):
        assert read_image(tmp_path / "a.jpg").shape == (4000, 6000)


def test_too_large(tmp_path, monkeypatch):
    Image.new("L", (60, 40)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ValueError, match="too large"):
        read_image(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["jpg", "png", "bmp", "npy", "tif", "imagej", "pages", "lzw"])
def test_truncated_files_are_named(tmp_path, kind):
    path, array = tmp_path / f"cut.{kind}", noise((6, 40, 50))
    if kind == "npy":
        np.save(path, array)
    elif kind in ("tif", "imagej"):
        tifffile.imwrite(path, array, imagej=kind == "imagej")
    elif kind in ("pages", "lzw"):
        first, *rest = map(Image.fromarray, array)
        compression = "tiff_lzw" if kind == "lzw" else None
        first.save(path, "TIFF", save_all=True, append_images=rest, compression=compression)
    else:
        Image.fromarray(array[0]).save(path)
    whole = path.read_bytes()
    for size in np.linspace(0, 0.9 * len(whole), 30, dtype=int):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"cut.{kind}"):
            read_image(path)


def test_what_is_not_an_image(tmp_path):
    with pytest.raises(FileNotFoundError, match="a.png"):
        read_image(tmp_path / "a.png")
    with pytest.raises(ValueError, match="not a file"):
        read_image(tmp_path)
    first, second = map(Image.fromarray, noise((2, 4, 4)))
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    with pytest.raises(ValueError, match="animation"):
        read_image(os.fspath(tmp_path / "a.gif"))


def test_tiff_without_pixels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise((6, 7)), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        tiff.pages.first.tags["ImageWidth"].overwrite(0)
    with pytest.raises(ValueError, match="a.tif"):
        read_image(tmp_path / "a.tif")
