"""Sets as labelling tools and public benchmarks lay them out."""

import json

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pycocotools import mask as runs

from sklearn_sspn.io import MaskFormat, load_folder, load_images
from tests.io.test_tiff import gdal, ome_in_parts

pytestmark = pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")

LABELS = np.array([[0, 0, 1, 1, 2, 2]] * 4)
COLORS = np.array([[0, 0, 0], [240, 40, 80], [40, 180, 240]], np.uint8)
GREY = {"photometric": "minisblack"}


def named(data, i=0):
    """Return the class names along a mask's first row."""
    return [data.mask_format.class_names.get(label) for label in data.masks[i][0].tolist()]


@pytest.mark.parametrize(
    ("image", "mask", "options"),
    [
        ("leftImg8bit/x/{}_leftImg8bit.png", "gtFine/x/{}_gtFine_labelIds.png", {}),
        ("{}_sat.jpg", "{}_mask.png", {}),
        ("images/{}_training.png", "masks/{}_manual1.png", {}),
        ("images/{}.png", "masks/{}_cells.png", {}),
        ("{}_ch00.png", "{}_cls.png", {"mask_suffix": "_cls.png"}),
        ("{}.ome.tif", "{}_cp_masks.png", {}),
    ],
)
def test_endings_on_both_names(tmp_path, save, image, mask, options):
    for label, name in enumerate(["a_1", "a_2", "b"]):
        save(image.format(name))
        save(mask.format(name), np.full((4, 6), label))
    assert [mask[0, 0] for mask in load_folder(tmp_path, **options).masks] == [0, 1, 2]


def test_images_with_several_endings_need_the_option(tmp_path, save):
    for name in ["a_rgb", "a_depth", "a_mask", "b_rgb", "b_depth", "b_mask"]:
        save(f"{name}.png")
    with pytest.raises(ValueError, match="several images.*image_suffix"):
        load_folder(tmp_path)
    assert load_folder(tmp_path, image_suffix="_rgb.png").names == ("a_rgb.png", "b_rgb.png")


def test_unlike_names_are_not_paired_by_their_starts(tmp_path, save):
    save("images/patient_anna.png")
    save("masks/patient_bob.png")
    with pytest.raises(ValueError, match="no image with a mask"):
        load_folder(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{0}.png", "masks/{0}-{1}-0.png"),
        ("images/{0}.png", "masks/{1}/{0}.png"),
        ("images/{0}.png", "{1}_masks/{0}_mask.png"),
        ("images/{0}.png", "masks/{0}/{1}.png"),
        ("{0}/image.png", "{0}/masks/{1}.png"),
        ("{0}.jpg", "{0}_{1}_mask.png"),
    ],
)
def test_one_file_per_class(tmp_path, save, image, mask):
    for name, classes in ("p", {"Leaf": 1, "stem": 2}), ("p_2", {"stem": 2}):
        save(image.format(name))
        for kind, label in classes.items():
            save(mask.format(name, kind), (label == LABELS) * 255)
    data = load_folder(tmp_path)
    assert data.mask_format.class_names == {0: "background", 1: "Leaf", 2: "stem"}
    assert_array_equal(list(data.masks), [LABELS, LABELS * (LABELS == 2)])
    assert (load_folder(tmp_path, ignore="Leaf").masks[0] == -1).sum() == 8


def test_overlaps_are_reported_and_bury_nothing(tmp_path, save):
    save("images/p.png")
    save("masks/p_cell.png", (LABELS > 0) * 255)
    save("masks/p_a_nucleus.png", (LABELS == 2) * 1)
    with pytest.warns(UserWarning, match="overlaps there: 8 in"):
        assert named(load_folder(tmp_path))[1::2] == ["background", "cell", "a_nucleus"]
    save("masks/p_cell.png", LABELS)
    with pytest.raises(ValueError, match="p_cell.png has 3 values.*mask_suffix"):
        load_folder(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["x/images/x.png", f"x/masks/{'ab' * 32}.png", f"x/masks/{'cd' * 32}.png"],
        ["images/x.png", "masks/x_1.png", "masks/x_2.png"],
        ["x.png", "x_mask.png", "x_mask_1.png"],
    ],
)
def test_one_file_per_object(tmp_path, save, names):
    for label, name in enumerate(names):
        save(name, (label == LABELS) * 255)
    with pytest.warns(UserWarning, match="one object"):
        assert_array_equal(load_folder(tmp_path).masks[0], LABELS > 0)
    with pytest.warns(UserWarning, match="one object"):
        assert_array_equal(load_folder(tmp_path, instances=True).masks[0], LABELS)


@pytest.mark.parametrize("n", [2, 3, 4, 5])
@pytest.mark.parametrize("form", ["imagej", "ome", "pages", "npy", "samples"])
def test_one_channel_per_class(tmp_path, save, n, form):
    save("a.jpg")
    labels = np.arange(24).reshape(4, 6) % (n + 1)
    planes = np.stack([labels == k for k in range(1, n + 1)], dtype="u1")
    if form == "npy":
        np.save(tmp_path / "a.npy", np.moveaxis(planes, 0, -1))
    elif form == "samples":
        kind = {"photometric": "rgb"} if n == 4 else GREY | {"planarconfig": "contig"}
        tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(planes, 0, -1) * 255, **kind)
    else:
        told = {} if form == "pages" else {form: True, "metadata": {"axes": "CYX"}}
        tifffile.imwrite(tmp_path / "a.tif", planes * 255, **GREY, **told)
    assert_array_equal(load_folder(tmp_path).masks[0], labels)


def test_labelme_exports_that_number_each_image_by_itself(tmp_path, save):
    for name, classes in ("a", "moss rock"), ("b", "rock"), ("c", "ant rock"):
        save(f"{name}_json/img.png")
        save(f"{name}_json/label_viz.png")
        save(f"{name}_json/label.png", LABELS.clip(0, len(classes.split())), COLORS)
        lines = "\n".join(["_background_", *classes.split()])
        (tmp_path / f"{name}_json/label_names.txt").write_text(lines)
    data = load_folder(tmp_path)
    assert [mask[0, ::2].tolist() for mask in data.masks] == [[0, 2, 3], [0, 3, 3], [0, 1, 3]]
    assert named(data)[::2] == ["_background_", "moss", "rock"]
    assert load_folder(tmp_path / "b_json", mask_format=data.mask_format).masks[0].max() == 3


@pytest.mark.parametrize(
    ("name", "text", "forms"),
    [
        ("labelmap.txt", "# label:color\nsoil:0,0,0::\nfern:240,40,80::\npond:40,180,240::", "rpg"),
        ("label_colors.txt", "0 0 0 soil\n240 40 80 fern\n40 180 240 pond\n", "rp"),
        ("masks/_classes.csv", "Pixel Value, Class\r\n0, soil\r\n2, pond\r\n1, fern", "pg"),
        ("masks/_classes.CSV", "Class;Pixel Value;note\nsoil;0;x\nfern;1.0;\npond;2;y", "g"),
        ("class_names.txt", "\ufeff__ignore__\nsoil\nfern\npond\n", "pg"),
    ],
)
def test_lists_of_names(tmp_path, save, name, text, forms):
    save("images/a.png")
    for form in forms:
        save("masks/a.png", *{"r": [COLORS[LABELS]], "p": [LABELS, COLORS], "g": [LABELS]}[form])
        (tmp_path / name).write_text(text, encoding="utf-8")
        assert named(load_folder(tmp_path))[::2] == ["soil", "fern", "pond"]
        assert named(load_folder(tmp_path, ignore="fern"))[::2] == ["soil", None, "pond"]


def test_what_matches_no_label_is_named(tmp_path, save):
    save("images/a.png")
    save("masks/a.png", (LABELS > 0) * 255)
    with pytest.warns(UserWarning, match="No mask holds 25,"):
        load_folder(tmp_path, ignore=25)
    (tmp_path / "class_names.txt").write_text("background\ncell\n")
    with pytest.warns(UserWarning, match="'cell' match no label"):
        load_folder(tmp_path)
    (tmp_path / "masks/_classes.csv").write_text("Pixel Value, Class\nfern\n")
    with pytest.warns(UserWarning, match="_classes.csv: line 2.*not used"):
        load_folder(tmp_path)


def test_object_masks_beside_class_masks(tmp_path, save):
    save("JPEGImages/a.jpg")
    save("SegmentationClass/a.png", (LABELS > 0) * 7)
    save("SegmentationObject/a.png", COLORS[LABELS])
    save("SegmentationClassVisualization/a.jpg")
    assert load_folder(tmp_path).masks[0].max() == 7
    data = load_folder(tmp_path, instances=True)
    assert (data.masks[0][0, ::2].tolist(), data.labels[0].max()) == ([0, 2, 1], 7)
    with pytest.warns(UserWarning, match="look like masks"):
        assert load_images(tmp_path).names == ("JPEGImages/a.jpg",)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_ids_are_never_snapped(tmp_path, save, dtype):
    ids = np.zeros((40, 40), dtype)
    ids[:20], ids[22::2, ::2] = 200, np.arange(180).reshape(9, 20)
    save("a.jpg", np.zeros((40, 40), int))
    save("a.png", ids)
    data = load_folder(tmp_path, instances=True, ignore=200)
    assert_array_equal(data.masks[0], np.where(ids == 200, -1, ids.astype(int)))
    assert data.labels is None
    again = MaskFormat.from_dict(data.mask_format.to_dict())
    assert_array_equal(load_folder(tmp_path, mask_format=again).masks[0], data.masks[0])


def coco(path, annotations, **changes):
    images = [{"id": 7, "file_name": "x\\a.jpg", "height": 4, "width": 6}]
    categories = [{"id": 0, "name": "all"}, {"id": 3, "name": "cow"}, {"id": 5, "name": "hen"}]
    annotations = [{"image_id": 7, "category_id": 3} | own for own in annotations]
    document = {"images": images, "categories": categories, "annotations": annotations} | changes
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def test_coco_polygons_run_lengths_and_crowds(tmp_path, save):
    save("photos/a.jpg")
    packed = runs.encode(np.asfortranarray(np.arange(24).reshape(4, 6) % 6 == 3, "u1"))
    annotations = [
        {"segmentation": [[0, 0, 1, 0, 1, 4, 0, 4], [2, 0, 3, 3]]},
        {"segmentation": {"size": [4, 6], "counts": [4, 4, 16]}},
        {"segmentation": packed | {"counts": packed["counts"].decode()}, "category_id": 5},
        {"segmentation": {"size": [4, 6], "counts": [20, 4]}, "iscrowd": 1},
    ]
    path = coco(tmp_path / "annotations/instances_train.json", annotations)
    for given in [tmp_path], [tmp_path / "photos", path]:
        with pytest.warns(UserWarning, match="1 annotation.* crowds"):
            data, objects = load_folder(*given), load_folder(*given, instances=True)
        assert data.masks[0].tolist() == [[3, 3, 0, 5, 0, -1]] * 4
        assert data.mask_format.class_names == {0: "background", 3: "cow", 5: "hen"}
        assert objects.masks[0].tolist() == [[1, 2, 0, 3, 0, -1]] * 4
        assert_array_equal(objects.labels[0], data.masks[0])


@pytest.mark.parametrize(
    ("folder", "name"), [("annotations/val", "annotations/val"), ("ids", "ids"), ("masks", "all")]
)
def test_coco_panoptic(tmp_path, save, folder, name):
    save("train/a.jpg")
    save(f"{folder}/a.png", [[[k, 1, 0] for k in range(5)] + [[0, 0, 0]]] * 4)
    segments = [{"id": 256 + k, "category_id": c} for k, c in enumerate([1, 1, 2, 1, 1])]
    segments[4]["iscrowd"] = 1
    categories = [{"id": 1, "name": "cow", "isthing": 1}, {"id": 2, "name": "sky", "isthing": 0}]
    annotation = {"file_name": "a.png", "segments_info": segments}
    coco(tmp_path / f"{name}.json", [annotation], categories=categories)
    with pytest.warns(UserWarning, match="1 annotation.* crowds"):
        data = load_folder(tmp_path, instances=True)
    assert data.masks[0][0].tolist() == [1, 2, 0, 4, -1, -1]
    assert data.labels[0][0].tolist() == [1, 1, 2, 1, -1, -1]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"bbox": [0, 0, 2, 2]}, "only a box"),
        ({"segmentation": [[0, 0, 1e12, 0, 3, 3]]}, "polygon"),
        ({"segmentation": {"size": [4, 6], "counts": [4, 400]}}, "run lengths"),
        ({"segmentation": {"size": [4, 6], "counts": "44"}}, "run lengths"),
        ({"segmentation": {"size": [6, 4], "counts": [24]}}, "run lengths"),
        ({"segmentation": {"size": [4, 6]}}, "lacks 'counts'"),
        ({"category_id": 9}, "category 9"),
    ],
)
def test_malformed_coco(tmp_path, save, annotation, message):
    save("a.jpg")
    coco(tmp_path / "_annotations.coco.json", [annotation])
    with pytest.raises(ValueError, match=f"coco.json.*{message}"):
        load_folder(tmp_path)


@pytest.mark.parametrize(("dtype", "mark"), [("u1", 0), ("u1", 255), ("i2", -9999), ("f4", np.nan)])
def test_no_data_in_a_mask_is_void(tmp_path, save, dtype, mark):
    save("a.jpg")
    tags = [(42113, "s", 0, str(mark), True)]
    tifffile.imwrite(
        tmp_path / "a.tif", np.where(LABELS, LABELS, mark).astype(dtype), extratags=tags
    )
    assert_array_equal(load_folder(tmp_path).masks[0], np.where(LABELS, LABELS, -1))


def test_the_alpha_of_a_geotiff_mask_is_void(tmp_path, save):
    save("a.jpg")
    gdal(tmp_path / "a.tif", np.array([LABELS, (LABELS != 1) * 255], "u1"), alpha="yes")
    assert_array_equal(load_folder(tmp_path).masks[0], np.where(LABELS == 1, -1, LABELS))


def test_masks_with_unlike_display_settings_agree(tmp_path, save):
    lut = np.random.default_rng(0).integers(0, 2**16, (2, 3, 256), "u2")
    displays = [GREY, {"photometric": "miniswhite"}, {"colormap": lut[0]}, {"colormap": lut[1]}]
    for i, display in enumerate(displays):
        save(f"{i}.jpg")
        tifffile.imwrite(tmp_path / f"{i}.tif", LABELS.astype("u1"), imagej=True, **display)
    assert_array_equal(list(load_folder(tmp_path).masks), [LABELS] * 4)


def test_a_time_series_is_a_set_of_frames(tmp_path):
    movie = np.arange(5, dtype="u1")[:, None, None] + np.zeros((4, 6), "u1")
    for axes, n_images in ("TYX", 5), ("ZYX", 1):
        tifffile.imwrite(tmp_path / "a.tif", movie + 9, imagej=True, metadata={"axes": axes})
        tifffile.imwrite(tmp_path / "a_mask.tif", movie)
        data = load_folder(tmp_path)
        assert len(data.images) == n_images
        assert_array_equal(np.squeeze(list(data.masks)), movie)
        assert_array_equal(np.squeeze(list(data.images)), movie + 9)
    tifffile.imwrite(tmp_path / "a_mask.tif", movie[0])
    with pytest.warns(UserWarning, match="declare slices or time.*channel_axis=0"):
        load_folder(tmp_path)


def test_slices_that_were_saved_as_colour_are_doubted(tmp_path):
    stack, as_colour = (
        np.stack([LABELS] * 3).astype("u1"),
        {"photometric": "rgb", "planarconfig": 2},
    )
    tifffile.imwrite(tmp_path / "a.tif", stack, **as_colour)
    tifffile.imwrite(tmp_path / "a_mask.tif", stack, **as_colour)
    with pytest.warns(UserWarning, match="a_mask.tif is read as colours.*slices"):
        load_folder(tmp_path)
    tifffile.imwrite(tmp_path / "a_mask.tif", stack, **GREY)
    with pytest.raises(ValueError, match="a.tif is read as channels.*slices"):
        load_folder(tmp_path)


def test_an_ome_tiff_in_several_files_is_one_image(tmp_path):
    ome_in_parts(tmp_path, volume := np.stack([LABELS] * 5).astype("u1"))
    assert load_images(tmp_path).names == ("s0.ome.tif",)
    tifffile.imwrite(tmp_path / "s1_mask.tif", volume)
    assert [image.shape for image in load_folder(tmp_path).images] == [volume.shape]


def test_a_pickle_is_refused_with_what_to_export(tmp_path, save):
    save("a.tif")
    np.save(tmp_path / "a_seg.npy", {"masks": LABELS})
    with pytest.raises(ValueError, match="a_seg.npy.*export the masks as PNG or TIFF"):
        load_folder(tmp_path)
