"""Shapes with known answers, on pixels with unequal sides, and scikit-image as a second opinion."""

import sys

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, special
from skimage import measure

from sklearn_sspn.measure import class_areas, object_table, track_objects


def ellipsoid(radii, spacing, margin=3):
    axes = [
        np.arange(-r - margin, r + margin, s) + 0.013 for r, s in zip(radii, spacing, strict=True)
    ]
    return (
        sum((x / r) ** 2 for x, r in zip(np.meshgrid(*axes, indexing="ij"), radii, strict=True)) < 1
    )


@pytest.mark.parametrize("spacing", [(1, 1), (2, 0.5), (3, 0.5, 1)])
def test_columns_agree_with_scikit_image(spacing):
    rng, shape = np.random.default_rng(0), (14, 30, 31)[-len(spacing) :]
    ids = measure.label(rng.integers(0, 3, shape) * (rng.random(shape) < 0.9), connectivity=1)
    image = rng.normal(1e6, 1, (*shape, 2))
    names = "area centroid equivalent_diameter_area axis_major_length axis_minor_length "
    names += "intensity_mean intensity_max intensity_std "
    names += "eccentricity orientation " * (len(shape) == 2)
    names += "perimeter perimeter_crofton" * (spacing == (1, 1))
    table = object_table(ids, image, spacing=spacing)
    expected = measure.regionprops_table(ids, image, names.split(), spacing=spacing)
    for name, column in expected.items():
        if name == "orientation":  # which rounding decides for round objects, and at a right angle
            long = expected["eccentricity"] > 1e-3
            assert_allclose(np.sin(table[name] - column)[long], 0, atol=1e-6)
        else:
            assert_allclose(table[name], column, atol=1e-5, rtol=1e-9, err_msg=name)
    assert_allclose(table["intensity_sum-1"], ndimage.sum(image[..., 1], ids, table["label"]))


@pytest.mark.parametrize("spacing", [(0.5, 0.2), (0.2, 0.6)])
def test_a_disc_and_an_ellipse(spacing):
    disc = object_table(ellipsoid((15, 15), spacing), spacing=spacing, feret=True)
    assert_allclose(disc["perimeter_crofton"], 30 * np.pi, rtol=0.01)
    assert_allclose([disc["circularity"], disc["aspect_ratio"]], 1, rtol=0.01)
    assert_allclose(disc["feret_diameter_max"], 30, rtol=0.02)
    oval = object_table(ellipsoid((10, 20), spacing), spacing=spacing, feret=True)
    outline = 4 * 20 * special.ellipe(1 - (10 / 20) ** 2)
    assert_allclose(oval["circularity"], 4 * np.pi * np.pi * 200 / outline**2, rtol=0.04)
    assert_allclose(oval["aspect_ratio"], 2, rtol=0.01)
    assert_allclose(oval["feret_diameter_max"], 40, rtol=0.02)


def test_a_ball_and_a_spheroid():
    spacing = (1, 0.4, 0.3)
    ball = object_table(ellipsoid((10, 10, 10), spacing), spacing=spacing, feret=True)
    assert_allclose(ball["volume"], 4000 / 3 * np.pi, rtol=0.01)
    assert_allclose(ball["surface_area"], 400 * np.pi, rtol=0.01)
    assert_allclose(ball["feret_diameter_max"], 20, rtol=0.05)
    egg, e = object_table(ellipsoid((7, 14, 7), spacing), spacing=spacing), 0.75**0.5
    assert_allclose(egg["surface_area"], 2 * np.pi * 49 * (1 + 2 * np.arcsin(e) / e), rtol=0.02)
    assert_allclose(egg["aspect_ratio"], 2, rtol=0.02)


def test_a_flat_box_on_thick_slices():
    table = object_table(np.ones((4, 300, 300), bool), spacing=(1, 0.1, 0.1))
    assert_allclose(table["surface_area"], 2 * 30 * 30 + 4 * 30 * 4, rtol=0.12)


def test_single_pixels_and_lines():
    table = object_table([[1, 0, 2, 2, 2]], spacing=(3, 2), feret=True)
    assert_allclose(table["feret_diameter_max"], [3, 6])
    assert np.isnan(table["aspect_ratio"]).all()
    assert table["circularity"][0] == 1


def test_a_ring_is_shared_out_and_leaves_out_objects_and_no_data():
    ids, image = np.zeros((5, 9), int), np.arange(45.0).reshape(5, 9) ** 2
    ids[2, 2], ids[2, 5] = 1, 2
    hidden = np.ma.masked_array(ids, image == 25**2)
    table = object_table(hidden, image, spacing=(2, 1), ring=2)
    rings = [[18, 19, 21, 11, 29], [22, 24, 14, 32]]
    assert_allclose(table["ring_intensity_mean"], [np.mean(np.square(ring)) for ring in rings])
    for ring in (0.5, np.nan, "2"):
        with pytest.raises(ValueError, match="at least a pixel's side, 1"):
            object_table(ids, image, spacing=(2, 1), ring=ring)
    with pytest.raises(ValueError, match="needs the image"):
        object_table(ids, ring=2)


def test_columns_carry_the_names_of_channels(tmp_path):
    ids, image = [[0, 1, 1], [0, 0, 0]], np.full((2, 2, 3), 9, np.uint8)
    image[:, 0, 1:] = [[1, 3], [10, 50]]
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "488"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", image, photometric="minisblack", metadata=metadata)
    table = object_table(ids, tmp_path / "a.ome.tif")
    expected = {"mean-0": 2, "mean-1": 30, "mean-DAPI": 2, "sum-488": 60, "max-DAPI": 3}
    assert {key: table[f"intensity_{key}"][0] for key in expected} == expected
    swapped = object_table(ids, image, channel_axis=0, channel_names=["1", "0"])
    assert (swapped["intensity_mean-0"], swapped["intensity_std-1-0"]) == (2, 20)
    with pytest.raises(ValueError, match="1 names, but the image has 2"):
        object_table(ids, image, channel_axis=0, channel_names=["a"])


def test_a_scan_gives_the_scanners_coordinates(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    ids, affine = np.zeros((5, 6, 7), np.uint8), np.diag([1.0, -2, 3, 1])
    ids[1, 2:4, 5], affine[:3, 3] = 1, (10, 20, 30)
    nibabel.Nifti1Image(ids, affine).to_filename(tmp_path / "a.nii")
    table = object_table(tmp_path / "a.nii")
    assert_allclose([table[f"centroid_{axis}"][0] for axis in "xyz"], [11, 15, 45])
    assert class_areas(tmp_path / "a.nii")["volume"][1] == table["volume"][0] == 12


MAPS = {
    "UTM": ("EPSG:32633", 300_000, 6_600_000, 10),
    "far outside a UTM zone": ("EPSG:25833", -300_000, 6_600_000, 10),
    "Web Mercator": ("EPSG:3857", 1_000_000, 8_399_738, 10),
    "a continent in Web Mercator": ("EPSG:3857", 0, 12_000_000, 100_000),
    "degrees": ("EPSG:4326", 15, -60, 1e-4),
    "degrees from the pole": ("EPSG:4326", 0, 90, 1.5),
    "feet": ("EPSG:2263", 1_000_000, 200_000, 3),
    "sinusoidal": ("ESRI:54008", 5_000_000, 5_000_000, 500),
}


def write_map(path, ids, crs, west, north, side):
    rasterio = pytest.importorskip("rasterio")
    transform = rasterio.Affine(side, 0, west, 0, -side, north)
    with rasterio.open(path, "w", "GTiff", *ids.shape[::-1], 1, crs, transform, "uint8") as file:
        file.write(ids, 1)


@pytest.mark.parametrize("name", MAPS)
def test_areas_on_a_map_are_geodesic(name, tmp_path):
    pyproj = pytest.importorskip("pyproj")
    ids, boxes = np.zeros((60, 50), np.uint8), [(0, 55, 3, 20), (57, 58, 40, 41)]
    for k, (top, bottom, left, right) in enumerate(boxes, 1):
        ids[top:bottom, left:right] = k
    _, west, north, side = MAPS[name]
    write_map(tmp_path / "a.tif", ids, *MAPS[name])
    table, areas = object_table(tmp_path / "a.tif"), class_areas(tmp_path / "a.tif")
    to_degrees = pyproj.Transformer.from_crs(MAPS[name][0], "EPSG:4326", always_xy=True)
    for k, (top, bottom, left, right) in enumerate(boxes):
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        ring = np.linspace(corners, np.roll(corners, -1, 0), 100, axis=1).reshape(-1, 2)
        degrees = to_degrees.transform(*((west, north) + ring * (side, -side)).T)
        area = abs(pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*degrees)[0])
        area /= 0.3048**2 if name == "feet" else 1
        assert_allclose([table["area"][k], areas["area"][k + 1]], area, rtol=0.005)
        middle = (west, north) + corners.mean(axis=0) * (side, -side)
        assert_allclose([table["centroid_x"][k], table["centroid_y"][k]], middle, rtol=1e-12)


@pytest.mark.parametrize("name", ["Web Mercator", "degrees", "sinusoidal"])
def test_a_disc_on_the_ground_is_round(name, tmp_path):
    pyproj = pytest.importorskip("pyproj")
    crs, west, north, side = MAPS[name]
    rows, columns = np.indices((121, 121)) + 0.5
    to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    points = to_degrees.transform(west + side * columns, north - side * rows)
    centre = (np.full(rows.shape, degrees[60, 60]) for degrees in points)
    metres = pyproj.Geod(ellps="WGS84").inv(*points, *centre)[2]
    radius = 0.9 * min(metres[0].min(), metres[:, 0].min())
    write_map(tmp_path / "a.tif", (metres < radius).astype(np.uint8), *MAPS[name])
    table = object_table(tmp_path / "a.tif", feret=True)
    for key in ("axis_major_length", "axis_minor_length", "feret_diameter_max"):
        assert_allclose(table[key], 2 * radius, rtol=0.025)
    assert_allclose(table["perimeter_crofton"], 2 * np.pi * radius, rtol=0.01)


def test_common_maps_need_no_extra_and_others_say_so(tmp_path, monkeypatch):
    areas = {}
    for name, grid in MAPS.items():
        write_map(tmp_path / f"{name}.tif", np.ones((4, 4), np.uint8), *grid)
        areas[name] = object_table(tmp_path / f"{name}.tif")["area"]
    monkeypatch.setitem(sys.modules, "rasterio", None)
    for name in ("UTM", "Web Mercator", "degrees"):
        assert object_table(tmp_path / f"{name}.tif")["area"] == areas[name]
    with pytest.warns(UserWarning, match="pip install rasterio"):
        object_table(tmp_path / "sinusoidal.tif")


def test_ids_follow_the_best_overlap_and_divisions_get_one_new_id():
    frames = [[[5, 5, 5, 5, 5, 0, 9]], [[2, 2, 1, 1, 1, 0, 0]], [[0, 7, 7, 7, 7, 0, 3]]]
    expected = [[[1, 1, 1, 1, 1, 0, 2]], [[3, 3, 1, 1, 1, 0, 0]], [[0, 1, 1, 1, 1, 0, 4]]]
    assert_array_equal(track_objects(frames), expected)
    assert track_objects([np.ones((1, 11), int), np.eye(1, 11, dtype=int)]).max() == 2  # IoU 1/11
    assert_array_equal(track_objects([[[1, 0]], [[0, 0]], [[1, 0]]])[:, 0, 0], [1, 0, 2])
    with pytest.raises(ValueError, match=r"Frame 1 has shape \(2, 1\)"):
        track_objects([[[1, 0]], [[1], [0]]])


def test_a_film_in_a_file_is_tracked_and_not_quietly_measured_as_a_volume(tmp_path):
    path, film = tmp_path / "film.tif", np.array([[[1, 1, 0, 2]], [[0, 2, 0, 1]]], np.uint8)
    tifffile.imwrite(path, film.repeat(2, axis=1), imagej=True, metadata={"axes": "TYX"})
    assert_array_equal(track_objects(path)[:, 0], [[1, 1, 0, 2], [0, 1, 0, 2]])
    for function in object_table, class_areas:
        with pytest.warns(UserWarning, match="is a time series"):
            function(path)


@pytest.mark.parametrize("function", [object_table, class_areas])
def test_class_names_must_be_a_dict(function):
    with pytest.raises(TypeError, match="dict from label to name"):
        function([[0, 1]], class_names=["ground", "cell"])
