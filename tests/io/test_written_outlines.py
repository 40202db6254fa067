"""Outlines are read by other libraries and by our own readers, and must give back every pixel."""

import json
import zipfile

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from skimage.measure import label

from sklearn_sspn._formats import NpyFile
from sklearn_sspn.io import _outlines, load_folder, write_geojson, write_imagej_rois

rasterio, roifile = pytest.importorskip("rasterio"), pytest.importorskip("roifile")
pyogrio, shapely = pytest.importorskip("pyogrio"), pytest.importorskip("shapely")
features = pytest.importorskip("rasterio.features")
WRITERS = {".geojson": write_geojson, ".zip": write_imagej_rois}
each_format = pytest.mark.parametrize("suffix", WRITERS)
NAMES = {0: "ground", 1: '=HYPERLINK("../x") <b>&amp; \\u0041', 2: "noyau é 细胞 \U0001f9eb"}


def awkward(seed=0):
    """Rings within rings, single pixels, corners that touch, and objects in pieces at the edges."""
    ids = np.random.default_rng(seed).choice([0, 0, 7, 7, 7, 4_000_000_000, 9], (21, 30))
    ids[3:12, 3:12], ids[5:10, 5:10], ids[6:9, 6:9], ids[7, 7], ids[0, 0] = 1, 0, 1, 2, 3
    return ids.astype(np.uint32)


def burned(path, shape):
    if path.suffix == ".zip":
        rings = (roi.coordinates(multi=True) for roi in roifile.roiread(path))
        shapes = [{"type": "Polygon", "coordinates": [r.tolist() for r in own]} for own in rings]
        ids = [int(roi.name.split("-")[1]) for roi in roifile.roiread(path)]
    else:
        found = json.loads(path.read_text())["features"]
        shapes, ids = [f["geometry"] for f in found], [f["properties"]["object_id"] for f in found]
        assert all(shapely.geometry.shape(one).is_valid for one in shapes)
    return features.rasterize(zip(shapes, ids, strict=True), shape, dtype="uint32")


def assert_same_objects(first, second):
    pairs = np.unique([first.ravel(), second.ravel()], axis=1)
    assert pairs.shape[1] == len(np.unique(first)) == len(np.unique(second))
    assert_array_equal(first > 0, second > 0)


@each_format
@pytest.mark.parametrize("seed", range(3))
def test_objects_come_back_pixel_for_pixel(suffix, seed, tmp_path):
    for ids in awkward(seed), label(awkward(seed), connectivity=1):
        WRITERS[suffix](tmp_path / f"a{suffix}", objects=ids)
        assert_array_equal(burned(tmp_path / f"a{suffix}", ids.shape), ids)


@each_format
def test_windows_change_nothing(suffix, tmp_path, monkeypatch):
    ids = np.kron(awkward(), np.ones((20, 20), np.uint32))
    WRITERS[suffix](tmp_path / "whole", objects=ids, labels=ids % 3)
    np.save(tmp_path / "ids.npy", ids)
    monkeypatch.setattr(_outlines, "_PIXELS_PER_READ", 256**2)
    WRITERS[suffix](tmp_path / "windows", objects=NpyFile(tmp_path / "ids.npy"), labels=ids % 3)
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "windows").read_bytes()


def test_selections_beyond_sixteen_bits(tmp_path):
    ids = np.zeros((2, 70_000), np.uint8)
    ids[0, 5:9], ids[0, 40_000:40_003], ids[:, 69_990:] = 1, 2, 3
    write_imagej_rois(tmp_path / "a.zip", objects=ids)
    assert_array_equal(burned(tmp_path / "a.zip", ids.shape), ids)


@each_format
def test_classes_are_read_back_with_their_names_as_text(suffix, tmp_path):
    labels = awkward().astype(int) % 3
    tifffile.imwrite(tmp_path / "a.tif", labels.astype(np.uint8))
    WRITERS[suffix](tmp_path / f"a{suffix}", labels=labels, class_names=NAMES, background=0)
    data = load_folder(tmp_path)
    assert_array_equal(data.masks[0], labels)
    assert data.mask_format.class_names == NAMES | {0: "background"}
    if suffix == ".zip":
        assert not set("".join(zipfile.ZipFile(tmp_path / "a.zip").namelist())) & set('=/\\"<')


@each_format
@pytest.mark.parametrize("axes", ["ZYX", "TYX", "ZCYX", "TZYX"])
def test_stacks_are_outlined_slice_by_slice(suffix, axes, tmp_path):
    ids = np.stack([awkward(seed) for seed in range(6)])
    ids = ids.reshape(2, 3, 21, 30) if axes == "TZYX" else ids
    image = np.zeros((6, 2, 21, 30) if "C" in axes else ids.shape, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", image, imagej=True, metadata={"axes": axes})
    WRITERS[suffix](tmp_path / f"a{suffix}", objects=ids, image=tmp_path / "a.tif")
    masks = load_folder(tmp_path, instances=True).masks
    for found, true in zip(masks, ids if "T" in axes else [ids], strict=True):
        assert_same_objects(found, true)


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "+proj=laea +lat_0=40 +lon_0=7"])
def test_a_gis_puts_the_outlines_on_their_pixels(crs, tmp_path):
    from rasterio.warp import transform_geom

    ids = awkward()
    grid = (1e-4, 0, 15, 0, -2e-4, 60) if "4326" in crs else (10, 2, 5e5, 1, -20, 1e6)
    grid = rasterio.Affine(*grid)
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 30, 21, 1, crs, grid, "uint8") as file:
        file.write(np.ones((1, 21, 30), np.uint8))
    write_geojson(tmp_path / "a.geojson", objects=ids, image=tmp_path / "a.tif")
    meta, _, shapes, columns = pyogrio.raw.read(tmp_path / "a.geojson")
    assert meta["crs"] == (crs if "EPSG" in crs else "EPSG:4326")
    assert list(meta["fields"]) == ["class", "object_id"]
    moved = [transform_geom(meta["crs"], crs, shape) for shape in shapely.from_wkb(shapes)]
    pairs = zip(moved, columns[1].tolist(), strict=True)
    assert_array_equal(features.rasterize(pairs, ids.shape, transform=grid, dtype="uint32"), ids)
    assert_same_objects(load_folder(tmp_path, instances=True).masks[0].clip(0), ids)


def test_a_scans_outlines_lie_as_its_file_does(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    ids = np.zeros((4, 5, 6), np.uint8)
    ids[1, 2:4, 5] = 3
    nibabel.Nifti1Image(ids, np.diag([1, 1, -1, 1])[[2, 0, 1, 3]] * 1.0).to_filename(
        tmp_path / "a.nii"
    )
    write_imagej_rois(tmp_path / "a.zip", objects=tmp_path / "a.nii")
    (roi,) = roifile.roiread(tmp_path / "a.zip")
    assert (roi.left, roi.right, roi.top, roi.bottom, roi.position) == (1, 2, 2, 4, 6)


@pytest.mark.parametrize(("n_frame_axes", "names"), [(0, ["a"]), (1, ["a", "b"])])
def test_objects_of_two_slices_stay_apart_in_a_plane_across_them(n_frame_axes, names, tmp_path):
    nibabel = pytest.importorskip("nibabel")
    ids, scan = np.zeros((4, 4, 4), np.uint8), tmp_path / "a.nii"
    nibabel.Nifti1Image(ids, np.eye(4)[[2, 1, 0, 3]]).to_filename(scan)
    ids[:2, 1, 1] = 1

    def name_of(place):
        return {1: "abcd"[place[0] * n_frame_axes]}

    _outlines.Outliner(ids, True, name_of, scan, {}, n_frame_axes).write_geojson(
        tmp_path / "a.json"
    )
    found = [f["properties"] for f in json.loads((tmp_path / "a.json").read_text())["features"]]
    assert [(f["class"], f["object_id"]) for f in found] == [(name, 1) for name in names]


def test_an_object_has_its_commonest_class_in_qupaths_form(tmp_path):
    path, names = tmp_path / "a.geojson", {0: "Background", 1: "a", 2: "b"}
    write_geojson(path, objects=[[5, 5, 5, 0, 6]], labels=[[1, 2, 2, 0, 0]], class_names=names)
    first, second = (f["properties"] for f in json.loads(path.read_text())["features"])
    assert (first["objectType"], first["name"], second["class"]) == ("detection", "5", "object")
    assert first["classification"] == {"name": "b"}
    write_geojson(path, objects=np.array([[True, False, True]]))
    assert len(json.loads(path.read_text())["features"]) == 2
    write_geojson(path, objects=[[0, -1]])
    assert json.loads(path.read_text())["features"] == []


def test_bad_input_is_refused_and_writes_nothing(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((3, 4), np.uint8))
    for options, message in [
        ({}, "nothing to outline"),
        ({"labels": [1, 2]}, "2 to 4 axes"),
        ({"objects": [[0.5]]}, "whole numbers"),
        ({"objects": [["a"]]}, "positive id"),
        ({"objects": [[1]], "labels": [[1, 2]]}, "classes of the same image"),
        ({"labels": [[1]], "image": tmp_path / "a.tif"}, r"has shape \(3, 4\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_geojson(tmp_path / "a.geojson", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


@pytest.mark.parametrize("background", ["slide", 0, ["slide"], [0, "absent"]])
def test_the_background_is_given_by_label_or_by_name(tmp_path, background):
    path, names = tmp_path / "a.geojson", {0: "slide", 1: "cell"}
    write_geojson(path, labels=[[0, 1]], class_names=names, background=background)
    assert [f["properties"]["class"] for f in json.loads(path.read_text())["features"]] == ["cell"]
