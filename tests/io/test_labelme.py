import base64
import json
import ntpath
import os
from pathlib import PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_sspn._formats import _labelme
from sklearn_sspn.io import MaskFormat, load_folder


def shape(label, kind, *points):
    return {"label": label, "shape_type": kind, "points": points}


def write(path, *shapes, **changes):
    document = {"shapes": shapes, "imageHeight": 4, "imageWidth": 6} | changes
    path.write_text(json.dumps(document))
    return path


def test_shapes_names_and_writing_back(tmp_path, save):
    image = save("a.jpg")
    write(
        tmp_path / "a.json",
        shape("sky", "rectangle", (5, 1), (0, 0)),
        shape("cow ", None, (1, 1), (2, 1), (2, 2), (1, 2)),
        shape("__ignore__", "rectangle", (5, 3), (9, 9)),
    )
    data = load_folder(tmp_path)
    expected = [[2] * 6, [2, 1, 1, 2, 2, 2], [0, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, -1]]
    assert data.masks[0].tolist() == expected
    assert data.mask_format.class_names == {0: "_background_", 1: "cow", 2: "sky"}
    assert load_folder(tmp_path, ignore="cow").masks[0][1].tolist() == [1, -1, -1, 1, 1, 1]

    labels = np.random.default_rng(0).integers(-1, 3, (4, 6))
    data.mask_format.write(tmp_path / "a.json", labels, image=image)
    assert_array_equal(data.masks[0], labels)
    assert json.loads((tmp_path / "a.json").read_text())["imagePath"] == "a.jpg"

    write(tmp_path / "a.json", shape("ant", "rectangle", (0, 0), (9, 9)))
    with pytest.raises(ValueError, match="a.json holds 'ant'"):
        data.masks[0]
    with pytest.warns(UserWarning, match="'ant'"):
        assert (load_folder(tmp_path, mask_format=data.mask_format).masks[0] == 3).all()


@pytest.mark.parametrize(
    ("drawn", "area"),
    [
        (shape("a", "circle", (50, 50), (62, 66)), np.pi * 20.5**2),
        (shape("a", "point", (50, 50)), np.pi * 5.5**2),
        (shape("a", "line", (10, 50), (89, 50)), 800),
        (shape("a", "polygon", (0, 0), (80, 0), (0, 80)), 81 * 82 / 2),
    ],
)
def test_areas(tmp_path, drawn, area):
    path = write(tmp_path / "a.json", drawn, imageHeight=100, imageWidth="100")
    assert MaskFormat.from_files(path).read(path).sum() == pytest.approx(area, rel=0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shapes": None}, "not a LabelMe file"),
        ({"imageWidth": None}, "imageWidth"),
        ({"imageWidth": 10**9}, "too large"),
        ({"shapes": [shape("", "point", (1, 1))]}, "label"),
        ({"shapes": [shape("a\0", "point", (1, 1))]}, "control"),
        ({"shapes": [shape("a", "blob", (1, 1))]}, "blob"),
        ({"shapes": [shape("a", "point", (1, None))]}, "points"),
        ({"shapes": [shape("a", "circle", (1, 1))]}, "shape 1.*1 points"),
    ],
)
def test_malformed(tmp_path, changes, message):
    with pytest.raises(ValueError, match=f"a.json.*{message}"):
        MaskFormat.from_files(write(tmp_path / "a.json", **changes))


@pytest.mark.parametrize(("text", "message"), [("{", "JSON"), ('{"a": 1, "a": 2}', "twice")])
def test_bad_json(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        MaskFormat.from_files(tmp_path / "a.json")


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_the_image_is_found_through_a_linked_folder(tmp_path, save):
    image = save("photos/a.jpg")
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "out").symlink_to("far/away")
    path = tmp_path / "out/masks/a.json"
    MaskFormat.from_files(write(tmp_path / "a.json")).write(path, [[0]], image=image)
    assert (path.parent / json.loads(path.read_text())["imagePath"]).samefile(image)


@pytest.mark.parametrize(("drive", "expected"), [("C", "../in/a.jpg"), ("D", "D:/in/a.jpg")])
def test_the_image_is_found_on_any_drive(monkeypatch, drive, expected):
    monkeypatch.setattr(_labelme, "os", SimpleNamespace(path=ntpath))
    assert (
        _labelme._image_path(rf"{drive}:\in\a.jpg", PureWindowsPath(r"C:\out\a.json")) == expected
    )


def test_what_labelme_opens_is_drawn(tmp_path, save):
    image = save("a.png")
    bits = base64.b64encode(save(".bits.png", np.ones((2, 2), int)).read_bytes()).decode()
    shapes = [
        shape("a", "polygon", (0, 0), (3, 0)),
        shape("a", "mask", (0.6, 1.7), (1.6, 2.7)) | {"mask": bits},
        shape("a", "mask", (4, 2), (4, 3)) | {"mask": bits},
    ]
    expected = [[1, 1, 1, 1, 0, 0], [0] * 6, [0, 1, 1, 0, 1, 0], [0, 1, 1, 0, 1, 0]]
    data = base64.b64encode(image.read_bytes()).decode()
    for told in {"imagePath": "..\\photos\\a.png"}, {"imageData": data}:
        write(tmp_path / "a.json", *shapes, imageHeight=None, **told)
        assert load_folder(tmp_path).masks[0].tolist() == expected


def test_shapes_and_groups_are_objects(tmp_path, save):
    save("a.png")
    boxes = [shape(name, "rectangle", (x, 0), (x, 9)) for x, name in enumerate("aabbb")]
    write(tmp_path / "a.json", *boxes[:3], *(box | {"group_id": 1} for box in boxes[3:]))
    data = load_folder(tmp_path, instances=True)
    assert data.masks[0][0].tolist() == [1, 2, 3, 4, 4, 0]
    assert data.labels[0][0].tolist() == [1, 1, 2, 2, 2, 0]
