"""No library writes ND2, CZI or LIF, so these stand in for what the readers give."""

import json
import sys
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from types import SimpleNamespace as Thing
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_array_equal

from sklearn_sspn._formats import LazyImage, read_header
from sklearn_sspn.io import MaskFormat, load_folder, load_images, read_image

GRID = np.arange(3 * 2 * 4 * 5 * 6, dtype="u2").reshape(3, 2, 4, 5, 6)
PLANES = GRID[0, 0, :3]
MASKS = (PLANES % 7 % 3).astype("u1")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stand_in(monkeypatch):
    def stand_in(library, opener, name, file):
        monkeypatch.setitem(sys.modules, library, Thing(**{opener: lambda _: nullcontext(file)}))
        Path(name).touch()

    return stand_in


def test_nd2_positions_are_images_and_are_read_by_planes(stand_in):
    read, volume = [], Thing(axesCalibrated=(True, True, False))
    timing = Thing(periodMs=0, periodDiff=Thing(avg=500))
    file = Thing(
        sizes=dict(zip("TPCYX", GRID.shape, strict=True)),
        experiment=[
            Thing(type="TimeLoop", parameters=timing),
            Thing(type="XYPosLoop", parameters=Thing(points=[Thing(name=n) for n in ("A/1", "B")])),
        ],
        metadata=Thing(channels=[Thing(channel=Thing(name=n), volume=volume) for n in "abcd"]),
        voxel_size=lambda: (0.25, 0.5, 1.0),
        read_frame=lambda i: read.append(i) or GRID.reshape(6, 4, 5, 6)[i],
    )
    stand_in("nd2", "ND2File", "a.nd2", file)
    images = load_images(".")
    assert (images.names, read) == (("a.nd2::A_1", "a.nd2::B"), [])
    assert_array_equal(images[1], np.moveaxis(GRID[:, 1], 1, -1))
    lazy = LazyImage("a.nd2::B")
    read.clear()
    assert_array_equal(lazy[2, 1:3, :, 0], GRID[2, 1, 0, 1:3])
    assert (read, lazy.is_windowed) == ([5], True)
    assert lazy.header.channel_names == tuple("abcd")
    assert lazy.header.metadata.pixel_size(2) == ((0.5, 0.25), "µm")
    MaskFormat().write("m.tif", MASKS, image="a.nd2::B")
    assert read_header("m.tif").metadata.extras["TimeIncrement"] == 0.5
    with pytest.raises(ValueError, match="2 positions.*a.nd2::A_1"):
        read_image("a.nd2")


def test_czi_scenes_mosaics_and_pyramids(stand_in):
    def tile(scene, channel, top, left, pixels, zoom=1):
        stored = (1, 1, *pixels.shape, 1)
        return Thing(
            axes="SCYX0",
            start=(scene, channel, top, left, 0),
            stored_shape=stored,
            shape=(1, 1, *np.multiply(pixels.shape, zoom), 1),
            pyramid_type=zoom > 1,
            compression=0,
            dtype="<u2",
            data_segment=lambda: Thing(data=lambda: pixels.reshape(stored)),
        )

    tiles = [
        tile(s, c, 100 * s - 9 + top, left, GRID[s, c, 0, top : top + 3, left : left + 3])
        for s, c, (top, left) in product((0, 1), (0, 1), [(0, 0), (0, 3), (2, 0)])
    ]
    text = """<Doc><Information><Image><Dimensions>
        <Channels><Channel Name="DAPI"/><Channel Name="GFP"/></Channels>
        <S><Scenes><Scene Index="0" Name="P1"/><Scene Index="1" Name="P2"/></Scenes></S>
        </Dimensions></Image></Information><Scaling><Items>
        <Distance Id="X"><Value>2e-7</Value></Distance>
        <Distance Id="Y"><Value>3e-7</Value></Distance></Items></Scaling></Doc>"""
    tiles.append(tile(1, 0, 91, 0, np.ones((3, 3)), zoom=2))
    file = Thing(metadata=lambda: text, filtered_subblock_directory=tiles)
    stand_in("czifile", "CziFile", "a.czi", file)
    assert load_images(".").names == ("a.czi::P1", "a.czi::P2")
    expected = np.moveaxis(GRID[1, :, 0], 0, -1).astype(int)
    expected[3:, 3:] = -1
    lazy = LazyImage("a.czi::P2")
    for key in np.s_[...], np.s_[1::2, 2:]:
        assert_array_equal(lazy[key].astype(int).filled(-1), expected[key])
    assert lazy.header.channel_names == ("DAPI", "GFP")
    assert lazy.header.metadata.pixel_size(2) == ((0.3, 0.2), "µm")


def test_lif_images_and_tiles(stand_in):
    def image(path, dims, array):
        text = '<E><Data><Image><ImageDescription><Channels><C LUTName="Red"/><C LUTName="Blue"/>'
        return Thing(
            path=path,
            is_flim=False,
            sizes=dict(zip(dims, array.shape, strict=True)),
            dims=tuple(dims),
            shape=array.shape,
            coords={axis: np.arange(2) * 1e-6 * step for step, axis in enumerate("XYZ", 1)},
            frame=lambda **at: array[tuple(at[axis] for axis in dims[:-2])],
            xml_element=ElementTree.XML(text + "</Channels></ImageDescription></Image></Data></E>"),
        )

    file = Thing(images=[image("scan", "MCZYX", GRID), image("day/sweep", "λYX", PLANES)])
    stand_in("liffile", "LifFile", "a.lif", file)
    images = load_images(".")
    assert [name[7:] for name in images.names] == ["scan_1", "scan_2", "scan_3", "day_sweep"]
    assert_array_equal(images[2], np.moveaxis(GRID[2], 0, -1))
    assert_array_equal(images[3], np.moveaxis(PLANES, 0, -1))
    header = read_header(images.paths[0])
    assert header.channel_names == ("Red", "Blue")
    assert header.metadata.pixel_size(3).spacing == (3, 2, 1)


def test_hdf5_with_ilastiks_axes():
    with h5py.File("a.h5", "w") as file:
        file["volume/data"] = GRID[:1].transpose(0, 4, 3, 2, 1)
        file["volume/data"].attrs["axistags"] = json.dumps({"axes": [{"key": k} for k in "txyzc"]})
    assert_array_equal(read_image("a.h5"), np.moveaxis(GRID[0], 0, -1))


def test_an_hdf5_file_that_holds_its_labels():
    with h5py.File("a.h5", "w") as file:
        file["raw"], file["label"] = PLANES, MASKS
        file["raw"].attrs["element_size_um"] = 3, 2, 1
    data = load_folder(".")
    assert data.names == ("a.h5::raw",)
    assert_array_equal(data.masks[0], MASKS)
    assert read_header("a.h5::raw").metadata.pixel_size(3).spacing == (3, 2, 1)


def wells(path, planes, names="ABC"):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for name, plane in zip(names, planes, strict=True):
            tiff.write(plane, metadata={"Name": name})


@pytest.mark.parametrize("kind", ["stack", "series", "files"])
def test_the_masks_of_wells(kind):
    wells("plate.ome.tif", PLANES)
    if kind == "stack":
        tifffile.imwrite("plate_mask.tif", MASKS, photometric="minisblack")
    elif kind == "series":
        wells("plate_mask.ome.tif", MASKS[::-1], "CBA")
    else:
        for name, mask in zip("ABC", MASKS, strict=True):
            tifffile.imwrite(f"plate_{name}_mask.tif", mask)
    data = load_folder(".")
    assert data.names == tuple(f"plate.ome.tif::{name}" for name in "ABC")
    assert_array_equal(list(data.images), PLANES)
    assert_array_equal(list(data.masks), MASKS)


def test_one_mask_for_several_wells_is_refused():
    wells("plate.ome.tif", PLANES)
    tifffile.imwrite("plate_mask.tif", MASKS[0])
    with pytest.raises(ValueError, match="3 positions.*plate_A_mask.tif"):
        load_folder(".")


@pytest.mark.parametrize("axes", ["ZTYX", "XYZT", "TYXZ"])
def test_any_declared_order_is_read_as_time_then_depth(axes):
    stored = GRID[0].transpose(["TZYX".index(axis) for axis in axes])
    zarr.create_array("a.zarr", data=stored, dimension_names=list(axes.lower()))
    np.save("a_mask.npy", stored % 2)
    assert_array_equal(LazyImage("a.zarr")[1, 1:, ::2], GRID[0, 1, 1:, ::2])
    data = load_folder(".")
    assert_array_equal(list(data.images), GRID[0])
    assert_array_equal(list(data.masks), GRID[0] % 2)


def test_a_plate_whose_axes_are_known_by_type_and_have_no_unit():
    plate = zarr.open_group("a.zarr")
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}, {"path": "B/2"}]}
    axes = [{"name": "ch", "type": "channel"}, *({"name": n, "type": "space"} for n in "kji")]
    level = {"path": "0", "coordinateTransformations": [{"scale": [1, 4, 2, 1]}]}
    for well, array in zip(("A/1", "B/2"), GRID, strict=False):
        plate.create_array(f"{well}/0/0", data=array)
        plate[well].attrs["well"] = {"images": [{"path": "0"}]}
        plate[f"{well}/0"].attrs["multiscales"] = [{"axes": axes, "datasets": [level]}]
    images = load_images(".")
    assert images.names == ("a.zarr::A_1_0", "a.zarr::B_2_0")
    assert_array_equal(images[1], np.moveaxis(GRID[1], 0, -1))
    MaskFormat().write("m.tif", GRID[0, 0], image=images.paths[0])
    assert read_header("m.tif").metadata.pixel_size(3) == ((4, 2, 1), "unit")


@pytest.mark.parametrize("suffix", [".lsm", ".qptiff", ".ndpi", ".svs"])
def test_tiffs_by_other_names(suffix):
    text = "Aperio Image Library\n6x5|MPP = 0.25" if suffix == ".svs" else None
    tifffile.imwrite(f"a{suffix}", PLANES[0], description=text, metadata=None)
    assert_array_equal(list(load_images(".")), PLANES[:1])
    assert read_header(f"a{suffix}").metadata.sizes.get("X") == (text and 0.25)


def test_a_tiff_beside_an_instruments_file_is_its_export_if_it_has_a_mask():
    Path("a.czi").touch()
    tifffile.imwrite("a.tif", PLANES[0])
    tifffile.imwrite("a_mask.tif", MASKS[0])
    with pytest.warns(UserWarning, match="Left out a.czi"):
        assert load_folder(".").names == ("a.tif",)


def test_files_that_are_not_read_are_named():
    for name in "a.oib", "README.md":
        Path(name).touch()
    for load in load_images, load_folder:
        with pytest.warns(UserWarning, match="a.oib"), pytest.raises(ValueError, match="a.oib as"):
            load(".")
    tifffile.imwrite("b.tif", PLANES[0])
    with pytest.warns(UserWarning, match="1 file.*not read: a.oib.*OME-TIFF"):
        assert load_images(".").names == ("b.tif",)


def geotiff(path, bands, left=0, **options):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 10 * left, 0, -10, 500)}
    with rasterio.open(
        path, "w", "GTiff", *bands.shape[::-1], dtype=bands.dtype, **place, **options
    ) as f:
        f.write(bands)


@pytest.mark.parametrize("n_bands", [1, 2])
@pytest.mark.parametrize(
    ("mark", "options"),
    [
        (float(np.finfo("f4").min), {"SPARSE_OK": True}),
        (np.nan, {"compress": "lerc"}),
        (np.nan, {"compress": "lerc_deflate", "interleave": "band"}),
    ],
)
def test_gaps_are_as_gdal_reads_them(mark, options, n_bands):
    bands = np.full((n_bands, 40, 40), 7, "f4")
    bands[:, :19, :17] = mark
    geotiff("a.tif", bands, nodata=mark, tiled=True, blockxsize=16, blockysize=16, **options)
    with rasterio.open("a.tif") as file:
        gaps = file.read_masks(1) == 0
    for key in np.s_[...], np.s_[5:30, 3:]:
        assert_array_equal(np.atleast_3d(LazyImage("a.tif")[key].mask)[..., 0], gaps[key])


def test_a_mask_of_part_of_a_map_is_aligned():
    geotiff("a.tif", PLANES[:1])
    geotiff("a_mask.tif", MASKS[:1, :, 2:], left=2)
    with pytest.warns(UserWarning, match="aligned.*unlabelled"):
        mask = load_folder(".").masks[0]
    assert_array_equal(mask, np.where(np.arange(6) < 2, -1, MASKS[0].astype(int)))


def test_twelve_bit_pgm_keeps_its_numbers():
    Path("a.pgm").write_bytes(b"P5 4096 1 4095\n" + np.arange(4096, dtype=">u2").tobytes())
    assert_array_equal(read_image("a.pgm")[0], np.arange(4096))


def test_a_unit_outside_ascii_is_kept():
    text = "ImageJ=1.53t\nunit=µm\n".encode()
    tifffile.imwrite("a.tif", PLANES[0], description=text, metadata=None, resolution=(2, 2))
    MaskFormat().write("m.tif", MASKS[0], image="a.tif")
    assert read_header("m.tif").metadata.pixel_size(2) == ((0.5, 0.5), "µm")


@pytest.mark.parametrize(
    ("unit", "seconds"), [("day", 172800), ("microsecond", 2e-6), (None, None)]
)
def test_the_time_step_of_an_ome_zarr_image(tmp_path, unit, seconds):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.create_array("0", data=np.zeros((3, 8, 8), np.uint8))
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 1, 1]}]}
    group.attrs["multiscales"] = [
        {"axes": [{"name": "t", "unit": unit}, "y", "x"], "datasets": [level]}
    ]
    assert read_header(tmp_path / "a.zarr").metadata.seconds_per_frame == seconds
