import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

from sklearn_sspn import infer_sspn
from sklearn_sspn.measure import class_areas, object_table


@pytest.fixture
def ids():
    ids = np.zeros((8, 10), np.uint32)
    ids[1:3, 2:8], ids[5:8, 1:4] = 4_000_000_000, 7
    return ids


def test_rectangles_in_physical_units(ids):
    image = np.stack([*np.indices(ids.shape)])
    table = object_table(ids, image, spacing=(2, 0.5), channel_axis=0)
    assert table["label"].tolist() == [7, 4_000_000_000]
    assert_allclose(table["area"], [9, 12])
    assert_allclose([table["centroid-0"], table["centroid-1"]], [[12, 3], [1, 2.25]])
    assert_allclose([table["intensity_mean-0"], table["intensity_mean-1"]], [[6, 1.5], [2, 4.5]])
    # n points a step apart have a variance of step**2 * (n**2 - 1) / 12.
    assert_allclose(table["axis_major_length"], [4 * 2 * (8 / 12) ** 0.5, 4 * 2 * (3 / 12) ** 0.5])
    assert_allclose(table["equivalent_diameter_area"], np.sqrt(4 / np.pi * np.array([9, 12])))
    assert table["touches_edge"].tolist() == [True, False]
    assert np.isnan(table["perimeter"]).all()
    assert_allclose(object_table(ids, spacing=(3, 3))["perimeter"], [3 * 8, 3 * 12])


def test_boxes_in_an_anisotropic_volume():
    ids = np.zeros((5, 8, 8), int)
    ids[1:3, 1:4, 2:7], ids[4, 5:7, 5:7], ids[3, 6, 1] = 1, 2, 3
    table = object_table(ids, spacing=(4, 0.5, 0.5))
    assert_allclose(table["area"], [30, 4, 1])
    assert_allclose(table["centroid-0"], [6, 16, 12])
    assert_allclose(table["equivalent_diameter_area"][0], (6 * 30 / np.pi) ** (1 / 3))
    assert_allclose(table["axis_major_length"][0], (20 * 4) ** 0.5)
    assert table["touches_edge"].tolist() == [False, True, False]


def test_a_file_gives_the_pixel_size(ids, tmp_path):
    path = tmp_path / "a.tif"
    pixels = (ids > 0).astype(np.uint8)
    tifffile.imwrite(path, pixels, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    assert_allclose(object_table(ids, path)["area"], [9 / 16, 12 / 16])
    assert_allclose(object_table(path)["area"], [12 / 16, 9 / 16])
    assert_allclose(object_table(ids, path, spacing=(1, 1))["area"], [9, 12])
    assert_allclose(class_areas(path)["area"], [59 / 16, 21 / 16])


def test_a_parse_gives_kinds_and_parts():
    labels = np.zeros((7, 12), int)
    labels[1:6, 1:6], labels[2:5, 2:4], labels[2:4, 8:10] = 1, 2, 3
    names = dict(enumerate(["slide", "cytoplasm", "nucleus", "dust"]))
    text = "Scene -> slide Thing+ [boundary=0.1]\nThing -> Cell | dust\nCell -> cytoplasm nucleus"
    parse = infer_sspn(9.0 * (labels[..., None] != np.arange(4)), text, class_names=names)
    table = object_table(parse, spacing=(2, 1))
    assert table["class"].tolist() == ["Cell", "dust"]
    assert_allclose([table["area-cytoplasm"], table["area-nucleus"]], [[38, 0], [12, 0]])
    assert "area-slide" not in table
    assert class_areas(parse)["class"].tolist() == list(names.values())
    plain = object_table(labels > 0, labels=labels, class_names=names)
    assert plain["class"].tolist() == ["cytoplasm", "dust"]
    with pytest.raises(ValueError, match="repeats nothing"):
        object_table(infer_sspn(np.ones((2, 2, 2)) * [0, 3], "Scene -> 0 1"))


def test_no_data_is_an_edge_and_no_area(ids):
    hidden = np.zeros(ids.shape, bool)
    hidden[:, 7:] = True
    table = object_table(np.ma.masked_array(ids, hidden))
    assert table["area"].tolist() == [9, 10]
    assert table["touches_edge"].all()
    areas = class_areas(np.ma.masked_array(np.minimum(ids, 1), hidden), classes=[0, 1, 2])
    assert_allclose(areas["fraction"], [37 / 56, 19 / 56, 0])


def test_an_empty_image_has_the_same_columns(ids):
    full, empty = (object_table(own, ids, labels=ids > 0) for own in (ids, 0 * ids))
    assert list(full) == list(empty)
    assert {len(column) for column in empty.values()} == {0}


def test_arrays_of_other_shapes_are_refused(ids):
    for options in ({"image": ids.T}, {"labels": ids.T}):
        with pytest.raises(ValueError, match=r"\(10, 8\), but the objects have shape \(8, 10\)"):
            object_table(ids, **options)


def test_a_parse_of_a_volume_one_voxel_wide_is_measured_as_a_volume():
    mask = np.zeros((6, 7, 1), int)
    mask[1:3, 2:5] = 1
    parse = infer_sspn(9.0 * (1 - np.eye(2))[mask], "S -> 0 1+")
    assert object_table(parse, spacing=(1, 2, 5))["area"].tolist() == [60]
    assert class_areas(parse, spacing=(1, 2, 5))["area"].tolist() == [360, 60]
