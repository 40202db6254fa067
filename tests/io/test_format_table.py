import gzip
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_sspn._formats import (
    FORMATS,
    Format,
    Header,
    LazyImage,
    MaskPiece,
    Metadata,
    paint,
    read_header,
    read_raster,
)
from sklearn_sspn._formats._header import Stored
from sklearn_sspn.io import load_folder, load_images, read_image

GRID = np.arange(24, dtype="u2").reshape(2, 3, 4)


@pytest.fixture
def add_format():
    before = list(FORMATS)
    yield lambda *fields, **options: FORMATS.append(Format(*fields, **options))
    FORMATS[:] = before


def stored(array):
    return Stored(Header(array.shape, Metadata("ZYX")), "ZYX", array.__getitem__)


@contextmanager
def open_packed(path, as_mask, series):
    with gzip.open(path) as file:
        yield stored(np.load(file))


def write_packed(path, raster):
    with gzip.open(path, "wb") as file:
        np.save(file, raster.array)


def test_a_row_with_a_double_suffix_is_paired_read_and_written(tmp_path, add_format):
    add_format("packed", (".npy.gz",), open_packed, write_packed, ("uint16",), ("volumes",))
    for name, array in ("a.1.NPY.GZ", GRID), ("a.1_mask.npy.gz", GRID % 2):
        with gzip.open(tmp_path / name, "wb") as file:
            np.save(file, array)
    data = load_folder(tmp_path)
    assert (data.names, data.mask_format.suffix) == (("a.1.NPY.GZ",), ".npy.gz")
    assert_array_equal(data.images[0], GRID)
    data.mask_format.write(tmp_path / "b.npy.gz", data.masks[0])
    assert_array_equal(read_image(tmp_path / "b.npy.gz"), GRID % 2)


def test_a_folder_can_be_an_image(tmp_path, add_format):
    @contextmanager
    def open_slices(path, as_mask, series):
        yield stored(np.stack([np.load(path / f"{i}.npy") for i in range(2)]))

    add_format("slices", (), open_slices, is_folder=lambda path: (path / "0.npy").exists())
    (tmp_path / "scan").mkdir()
    for i, plane in enumerate(GRID):
        np.save(tmp_path / "scan" / f"{i}.npy", plane)
    (image,) = load_images(tmp_path)
    assert_array_equal(image, GRID)


def test_shapes_are_drawn_on_their_image(tmp_path, add_format):
    def draw(path, canvas):
        pieces = [MaskPiece(7, np.array([1, 2]))]
        return paint(canvas.header.shape, pieces, {0: "_background_", 7: "dot"})

    add_format("dots", (".dots",), draw=draw, is_image=False)
    tifffile.imwrite(tmp_path / "a.tif", GRID[0, :1])
    (tmp_path / "a.dots").touch()
    data = load_folder(tmp_path)
    assert data.masks[0].tolist() == [[0, 7, 7, 0]]
    assert data.mask_format.class_names[7] == "dot"


def test_a_missing_library_names_its_extra(tmp_path, add_format):
    def open_scan(path, as_mask, series):
        raise ModuleNotFoundError

    add_format("scan", (".scan",), open_scan, extra="medical")
    (tmp_path / "a.scan").touch()
    with pytest.raises(ImportError, match=r"a.scan.*'medical': pip install nibabel"):
        read_image(tmp_path / "a.scan")


@pytest.mark.parametrize(
    ("dialect", "entries"),
    [("ome", {"Channel": {"Name": ["DAPI", "GFP"]}}), ("imagej", {"Labels": ["DAPI", "GFP"]})],
)
def test_channel_names(tmp_path, dialect, entries):
    options = {dialect: True, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", GRID, metadata={"axes": "CYX"} | entries, **options)
    tifffile.imwrite(tmp_path / "b.tif", GRID, metadata={"axes": "CYX"}, **options)
    assert read_header(tmp_path / "a.tif").channel_names == ("DAPI", "GFP")
    assert read_header(tmp_path / "b.tif").channel_names == ()


def test_each_series_can_be_read_with_its_own_pixel_size(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        for size, plane in enumerate(GRID, 1):
            sizes = {"PhysicalSizeX": size, "PhysicalSizeY": size}
            tiff.write(plane, metadata={"Name": f"well {size}"} | sizes)
    assert read_header(path).series == ("well 1", "well 2")
    assert read_header(f"{path}::well 2").metadata.pixel_size(2).spacing == (2, 2)
    assert_array_equal(read_raster(f"{path}::well 2").array, GRID[1])
    assert_array_equal(LazyImage(f"{path}::well 2")[1:], GRID[1, 1:])


@pytest.mark.parametrize("kind", ["Area", "Point"])
@pytest.mark.parametrize("matrix", [(10, 0, 5e5, 0, -20, 4e6), (6, 16, 5e5, 8, -12, 4e6)])
def test_a_geotiff_lies_where_gdal_puts_it(tmp_path, matrix, kind):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(*matrix), "dtype": "uint16"}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 4, 3, 2, **place) as file:
        file.write(GRID)
        file.update_tags(AREA_OR_POINT=kind)
        file.descriptions = ("red", "infrared")
    header = read_header(tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as file:
        assert_allclose(np.dot(header.metadata.affine, [3, 1, 0, 1])[:2], file.xy(1, 3), 1e-12)
    assert header.channel_names == ("red", "infrared")


def test_an_ome_zarr_has_its_place_and_channel_names(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr")
    group.create_array("0", data=GRID)
    axes = [{"name": "c"}, *({"name": name, "unit": "micrometer"} for name in "yx")]
    steps = [{"scale": [1, 2, 3]}, {"translation": [0, 10, 20]}]
    level = {"path": "0", "coordinateTransformations": steps}
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [level]}]
    group.attrs["omero"] = {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}
    header = read_header(tmp_path / "a.zarr")
    assert_allclose(np.dot(header.metadata.affine, [3, 1, 0, 1])[:2], [29, 12])
    assert header.channel_names == ("DAPI", "GFP")
