import pickle

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from sklearn_sspn._data import pixel_size
from sklearn_sspn._formats import LazyImage, NpyFile, read_header, read_raster, write_tiff
from sklearn_sspn.io import read_image

GREY = {"photometric": "minisblack"}
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -20, 4e6)}


def noise(shape, dtype="u1"):
    return (np.random.default_rng(0).random(shape) * 120 + 1).astype(dtype)


def gdal(path, bands, mask=None, overviews=(), **options):
    count, height, width = bands.shape
    size = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    with rasterio.open(path, "w", "GTiff", **size, **PLACE | options) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
        file.build_overviews(overviews)
    return path


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits", "lzma"])
@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4", "f8"])
def test_big_endian_files_give_their_values(tmp_path, compression, dtype):
    array = noise((5, 7), dtype)
    tifffile.imwrite(tmp_path / "a.tif", array, byteorder=">", compression=compression)
    assert_array_equal(read_image(tmp_path / "a.tif"), array, strict=True)


@pytest.mark.parametrize("bits", [2, 3, 4, 12])
def test_packed_bits_are_not_stretched(tmp_path, bits):
    array = noise((1, 5, 7), "u2" if bits > 8 else "u1") % min(2**bits, 100)
    assert_array_equal(
        read_image(gdal(tmp_path / "a.tif", array, nbits=bits, compress="lzw")), array[0]
    )


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("mode", ["YCbCr", "LAB", "CMYK"])
def test_colour_spaces_become_rgb(tmp_path, mode, compression):
    rgb = noise((8, 8, 3)) + 60
    Image.fromarray(rgb).convert(mode).save(tmp_path / "a.tif", compression=compression)
    assert_allclose(read_image(tmp_path / "a.tif"), rgb.astype(int), atol=4)


@pytest.mark.parametrize("options", [{}, {"compress": "jpeg", "photometric": "ycbcr"}])
def test_an_internal_mask_hides_pixels_and_overviews_are_skipped(tmp_path, options):
    bands, valid = np.full((3, 40, 50), [[[200]], [[90]], [[30]]], "u1"), noise((40, 50)) > 30
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    path = gdal(tmp_path / "a.tif", bands, valid, (2, 4), **tiles, **options)
    for image, window in (read_image(path), ...), (LazyImage(path)[7:33, 20:], np.s_[7:33, 20:]):
        assert_array_equal(~image.mask[..., 0], valid[window])
        assert_allclose(image.data, np.moveaxis(bands, 0, -1)[window].astype(int), atol=3)


def test_display_settings_change_pictures_but_not_masks_or_measurements(tmp_path):
    path, array = tmp_path / "a.tif", noise((5, 7))
    lut = np.tile(np.arange(256, dtype="u2")[::-1] * 257, (3, 1))
    for display in {"photometric": "miniswhite"}, {"colormap": lut}:
        tifffile.imwrite(path, array, **display)
        assert_array_equal(np.atleast_3d(read_image(path))[..., 0], 255 - array)
        assert_array_equal(read_raster(path, as_mask=True).array, array)
        tifffile.imwrite(path, array, imagej=True, **display)
        assert_array_equal(read_image(path), array, strict=True)


@pytest.mark.parametrize("maximum", [3, 200, 1000])
def test_a_pgm_mask_is_not_stretched_to_its_maximum(tmp_path, maximum):
    values = np.arange(maximum + 1).astype(">u2" if maximum > 255 else "u1")
    (tmp_path / "a.pgm").write_bytes(b"P5 %d 1 %d " % (len(values), maximum) + values.tobytes())
    assert_array_equal(read_raster(tmp_path / "a.pgm", as_mask=True).array[0], values)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("n", [3, 4])
def test_slices_that_were_saved_as_colour(tmp_path, n):
    path, stack = tmp_path / "a.tif", noise((n, 6, 7))
    as_colour = {"photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite(path, stack, **as_colour)
    with pytest.warns(UserWarning, match=f"{n} planes.*slices.*minisblack"):
        read_image(path)
    tifffile.imwrite(path, stack, metadata={"axes": "ZYX"}, **as_colour)
    assert_array_equal(read_image(path), stack, strict=True)


def ome_in_parts(folder, volume, companion=False):
    """Write a slice a file, as a microscope does."""
    depth, height, width = volume.shape
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="s{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(depth)
    )
    image = (
        f'<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeC="1" '
        f'SizeT="1" SizeX="{width}" SizeY="{height}" SizeZ="{depth}">{planes}</Pixels></Image>'
    )
    text = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
    text += 'UUID="urn:uuid:{}">{}</OME>'
    if companion:
        (folder / "s.companion.ome").write_text(text.format("main", image))
        image = '<BinaryOnly MetadataFile="s.companion.ome" UUID="urn:uuid:main"/>'
    for z, plane in enumerate(volume):
        path = folder / f"s{z}.ome.tif"
        tifffile.imwrite(path, plane, description=text.format(z, image), metadata=None)


@pytest.mark.parametrize("companion", [False, True])
def test_an_ome_tiff_in_several_files(tmp_path, companion):
    ome_in_parts(tmp_path, volume := noise((3, 6, 7)), companion)
    assert_array_equal(read_image(tmp_path / "s1.ome.tif"), volume)
    assert_array_equal(LazyImage(tmp_path / "s0.ome.tif")[1:, 2:5], volume[1:, 2:5])
    (tmp_path / "s2.ome.tif").unlink()
    with pytest.raises(ValueError, match="s0.ome.tif.*s2.ome.tif is missing"):
        read_image(tmp_path / "s0.ome.tif")


def test_pixel_sizes(tmp_path):
    paths, volume = [tmp_path / f"{i}.tif" for i in range(5)], noise((5, 6, 7))
    told = {"axes": "ZYX", "unit": "micron", "spacing": 3}
    tifffile.imwrite(paths[0], volume, imagej=True, resolution=(2, 4), metadata=told)
    told = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3000}
    tifffile.imwrite(paths[1], volume, ome=True, metadata=told | {"PhysicalSizeZUnit": "nm"})
    gdal(paths[2], volume)
    gdal(paths[3], volume, transform=rasterio.Affine(6, 16, 5e5, 8, -12, 4e6))
    tifffile.imwrite(paths[4], volume[0], resolution=(72, 72))
    for i in 0, 1:
        assert pixel_size(paths, i, 3) == ((3, 0.25, 0.5), "µm")
        assert pixel_size(paths, i, 2) == ((0.25, 0.5), "µm")
    assert pixel_size(paths, 2, 2) == pixel_size(paths, 3, 2) == ((20, 10), "m")
    assert pixel_size(paths, 2, 3) is pixel_size(paths, 4, 2) is pixel_size([volume], 0, 3) is None


def random_keys(shape):
    rng = np.random.default_rng(0)
    yield from (..., -1, np.s_[..., 1], np.s_[:0])
    for _ in range(12):
        starts, steps = rng.integers(0, shape), rng.choice([1, 1, 2, 19], len(shape))
        yield tuple(map(slice, starts, rng.integers(starts, shape) + 1, steps))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((40, 50), {"byteorder": ">"}),
        ((40, 50), {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
        ((40, 50, 3), {"tile": (16, 32), "compression": "zlib"}),
        ((40, 50, 3), {"tile": (16, 16), "compression": "jpeg"}),
        ((5, 40, 50), {"tile": (16, 16), "planarconfig": "separate", **GREY}),
        ((5, 40, 50), {"tile": (16, 16), "compression": "zstd"}),
        ((5, 40, 50), {"tile": (2, 16, 16), "volumetric": True}),
        ((2, 5, 2, 20, 30), {"imagej": True, "truncate": True}),
        ((5, 2, 20, 30), {"ome": True, "compression": "zlib", "metadata": {"axes": "ZCYX"}}),
        ((40, 50), {"extratags": [(274, "H", 1, 6, True)]}),
    ],
)
def test_windows_of_a_tiff_are_those_of_the_whole(tmp_path, shape, options):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(shape), **options)
    whole, lazy = read_image(path), pickle.loads(pickle.dumps(LazyImage(path)))
    assert (lazy.shape, lazy.dtype) == (whole.shape, whole.dtype)
    assert lazy.is_windowed == options.keys().isdisjoint(["volumetric", "extratags"])
    for key in random_keys(whole.shape):
        assert_array_equal(lazy[key], whole[key], strict=True)


def test_a_window_decodes_only_its_own_tiles(tmp_path):
    path, array = tmp_path / "a.tif", noise((64, 64))
    tifffile.imwrite(path, array, tile=(16, 16), compression="zlib")
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    assert_array_equal(LazyImage(path)[:48], array[:48])
    with pytest.raises(ValueError, match="a.tif"):
        LazyImage(path)[48:]


def test_a_window_of_a_sparse_file_has_no_data_where_tiles_are_left_out(tmp_path):
    tiles = iter([np.ones((16, 16), "i2"), None])
    options = {"tile": (16, 16), "compression": "zlib", "extratags": [(42113, "s", 0, "-9", True)]}
    tifffile.imwrite(path := tmp_path / "a.tif", tiles, shape=(16, 32), dtype="i2", **options)
    assert LazyImage(path)[3, 14:18].tolist() == [1, 1, None, None]


def test_alpha_is_judged_on_the_whole_image(tmp_path):
    rgba = noise((64, 64, 4))
    rgba[..., 3] = 255 * (np.arange(64) >= 20)
    tifffile.imwrite(path := tmp_path / "a.tif", rgba, tile=(16, 16), photometric="rgb")
    assert LazyImage(path)[:16, :16].mask.all()


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_and_ome_zarr(tmp_path, version):
    array, group = (
        noise((1, 2, 5, 20, 30)),
        zarr.open_group(tmp_path / "a.zarr", zarr_format=version),
    )
    group.create_array("0", data=array, chunks=(1, 1, 2, 8, 8))
    axes = [{"name": "t"}, {"name": "c"}, *({"name": n, "unit": "micrometer"} for n in "zyx")]
    level = {"path": "0", "coordinateTransformations": [{"scale": [1, 1, 3, 0.5, 0.5]}]}
    told = {"multiscales": [{"axes": axes, "datasets": [level]}]}
    group.attrs.update(told if version == 2 else {"ome": told})
    assert_array_equal(read_image(tmp_path / "a.zarr" / "0"), array)
    lazy, whole = LazyImage(tmp_path / "a.zarr"), np.moveaxis(array[0], 0, -1)
    for key in random_keys(whole.shape):
        assert_array_equal(lazy[key], whole[key], strict=True)
    assert read_header(tmp_path / "a.zarr").metadata.pixel_size(3) == ((3, 0.5, 0.5), "µm")


def test_an_npy_file_is_written_and_read_by_slices(tmp_path):
    NpyFile.create(tmp_path / "a.npy", (4, 5), "i2")[1:3, 2] = 7
    assert LazyImage(tmp_path / "a.npy")[:, 2].tolist() == [0, 7, 7, 0]


@pytest.mark.parametrize("dtype", ["u1", "f4", "i4"])
@pytest.mark.parametrize("n_bands", [0, 1, 3])
@pytest.mark.parametrize("dialect", ["imagej", "ome", None])
def test_a_result_is_streamed_with_its_images_axes_and_pixel_size(
    tmp_path, dialect, n_bands, dtype
):
    told = {"axes": "ZYX", "unit": "um", "spacing": 3, "Plane": {"PositionX": [7.0] * 2}}
    told |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3}
    kind = {dialect: True} if dialect else {}
    tifffile.imwrite(tmp_path / "a.tif", noise((2, 5, 5)), resolution=(2, 2), metadata=told, **kind)
    metadata = read_header(tmp_path / "a.tif").metadata
    result, sizes = noise((2, 300, 270, n_bands) if n_bands else (2, 300, 270), dtype), []

    class Rows:
        shape, dtype = result.shape, result.dtype

        def __getitem__(self, key):
            sizes.append(result[key].size)
            return result[key]

    for name in "bc":
        write_tiff(tmp_path / f"{name}.tif", Rows(), metadata, channels="bands" if n_bands else "")
    assert max(sizes) < result.size / 2
    assert (tmp_path / "b.tif").read_bytes() == (tmp_path / "c.tif").read_bytes()
    assert_array_equal(read_image(tmp_path / "b.tif").squeeze(), result.squeeze(), strict=True)
    found = read_header(tmp_path / "b.tif").metadata
    assert (found.axes, found.pixel_size(3)) == ("ZYX", ((3, 0.5, 0.5), "µm") if dialect else None)
    assert found.extras.get("Plane") == ({"PositionX": 7} if dialect == "ome" else None)


def test_bands_and_a_coordinate_system_without_a_code_are_kept(tmp_path):
    crs = rasterio.CRS.from_proj4("+proj=laea +lat_0=12 +lon_0=34 +datum=WGS84 +units=ft")
    metadata = read_header(gdal(tmp_path / "a.tif", noise((1, 6, 7)), crs=crs)).metadata
    assert metadata.unit == "ft"
    write_tiff(tmp_path / "b.tif", bands := noise((6, 7, 3), "f4"), metadata, channels="bands")
    with rasterio.open(tmp_path / "a.tif") as image, rasterio.open(tmp_path / "b.tif") as result:
        assert (result.crs, result.transform) == (image.crs, image.transform)
        assert_array_equal(result.read(), np.moveaxis(bands, -1, 0))
