"""What ``sspn label`` saves, and all else about it that needs no napari."""

import subprocess
import sys
from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
from PIL import Image

from sklearn_sspn._cli import main
from sklearn_sspn._napari._store import PaintSettings, Store
from sklearn_sspn.io import load_folder, load_images, load_model, read_image

QUICK = ["--features", "raw", "--no-augment", "--max-pixels", "500", "--no-fit-weights"]


def halves(*shape):
    """Return an image whose right half is bright, and a dab of paint in each half."""
    image = np.random.default_rng(0).integers(0, 40, shape).astype(np.uint8)
    image[..., shape[-1] // 2 :] += 150
    strokes = np.zeros(shape, np.uint8)
    first = (0,) * (len(shape) - 2)
    strokes[(*first, slice(2, 14), slice(1, 4))] = 1
    strokes[(*first, slice(3, 15), slice(-4, -1))] = 2
    return image, strokes


def paint(folder, strokes, i=0, **settings):
    store = Store.open(folder)
    store.settings = PaintSettings(**settings)
    store.write_settings()
    store.write(i, strokes, store.settings.instances)
    store.close()
    return store


def ome(axes):
    return lambda path, image: tifffile.imwrite(path, image, ome=True, metadata={"axes": axes})


def nifti(path, image):
    nibabel.Nifti1Image(image.T, np.diag([1.0, -1.0, -2.0, 1.0])).to_filename(path)


def slicer(path, image):
    header = {"space": "RAS", "space directions": np.diag([1.0, 1.0, 3.0])}
    nrrd.write(str(path), image.T, header)


def picture(path, image):
    Image.fromarray(image).convert("RGB").save(path)


@pytest.mark.parametrize(
    ("name", "shape", "write"),
    [
        ("a.png", (16, 20), picture),
        ("day 1/images/well/a.jpg", (16, 20), picture),
        ("a.tif", (6, 16, 20), tifffile.imwrite),
        ("a.ome.tif", (6, 16, 20), ome("ZYX")),
        ("a.ome.tif", (2, 16, 20), ome("TYX")),
        ("a.ome.tif", (2, 5, 16, 20), ome("TZYX")),
        ("a.nii.gz", (6, 16, 20), nifti),
        ("a.nrrd", (6, 16, 20), slicer),
    ],
)
def test_strokes_come_back_and_are_masks(tmp_path, name, shape, write):
    image, strokes = halves(*shape)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    write(tmp_path / name, image)
    before = (tmp_path / name).read_bytes()
    names = ["#1 <b>dark</b>", "__ignore me__"]
    paint(tmp_path, strokes, classes=names)

    store = Store.open(tmp_path)
    assert (store.names, store.settings.classes) == ([name], names)
    np.testing.assert_array_equal(store.read(0, shape, False), strokes)
    store.close()
    data = load_folder(tmp_path)
    np.testing.assert_array_equal(np.reshape(list(data.masks), shape), strokes.astype(int) - 1)
    assert data.mask_format.class_names == dict(enumerate(names))
    assert (tmp_path / name).read_bytes() == before


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cells").mkdir()
    for name in "ab":
        Image.fromarray(halves(16, 20)[0]).save(tmp_path / "cells" / f"{name}.png")
    return tmp_path / "cells"


def test_fit_takes_the_names_and_rules_though_few_images_are_painted(folder):
    grammar = "Scene -> dark bright unpainted [layout=stacked, axis=-1]"
    paint(folder, halves(16, 20)[1], 1, classes=["dark", "bright", "unpainted"], grammar=grammar)
    assert main(["fit", "cells", *QUICK]) == 0
    model = load_model("model.sspn")
    assert model.grammar_.productions[0].layout == "stacked"
    assert (model.predict([read_image(folder / "a.png")])[0] == (np.arange(20) >= 10)).all()
    assert main(["fit", "cells", "--grammar", "flat", "--overwrite", *QUICK]) == 0
    assert load_model("model.sspn").grammar_.productions[0].layout is None


def test_fit_takes_a_series_in_which_one_moment_is_painted(tmp_path):
    image, strokes = halves(3, 16, 20)
    ome("TYX")(tmp_path / "a.ome.tif", image)
    paint(tmp_path, strokes)
    assert main(["fit", str(tmp_path), "-o", str(tmp_path / "m.sspn"), *QUICK]) == 0
    assert (load_model(tmp_path / "m.sspn").predict([image[2]])[0] == (np.arange(20) >= 10)).all()


def test_objects_are_kept_apart_from_classes(folder):
    classes = halves(16, 20)[1]
    objects = classes.astype(np.uint16)
    objects[9:][objects[9:] == 2] = 40_000
    paint(folder, objects, instances=True)
    with pytest.raises(ValueError, match="Only objects are painted.*instances=True"):
        load_folder(folder)
    paint(folder, classes, 1)
    with pytest.warns(UserWarning, match="without a mask"):
        ids, labels = load_folder(folder, instances=True), load_folder(folder)
    assert (ids.names, labels.names) == (("a.png",), ("b.png",))
    assert np.unique(ids.masks[0]).tolist() == [-1, 0, 1, 39_999]


def test_fit_takes_strokes_of_objects(tmp_path):
    rows, columns = np.indices((40, 60))
    discs = np.hypot(rows % 20 - 10, columns % 20 - 10) < 6
    image = (150 * discs + halves(40, 120)[0][:, :60]).astype(np.uint8)
    Image.fromarray(image).save(tmp_path / "a.png")
    strokes = ((rows % 20 < 2) | (columns % 20 < 3)).astype(np.uint16)
    for number, (y, x) in enumerate([(10, 10), (10, 50), (30, 30), (30, 50)], 2):
        strokes[y - 1 : y + 2, x - 4 : x + 5] = number
    paint(tmp_path, strokes, instances=True)
    assert main(["fit", str(tmp_path), "--instances", "-o", str(tmp_path / "m.sspn"), *QUICK]) == 0
    assert load_model(tmp_path / "m.sspn").predict([image])[0].max() == 6


def test_three_classes_are_not_taken_for_objects(folder):
    paint(folder, halves(16, 20)[1], classes=["a", "b", "c"])
    with pytest.raises(ValueError, match="Only classes are painted"):
        load_folder(folder, instances=True)


def test_other_masks_are_left_alone_until_they_are_added(folder):
    mask = np.zeros((16, 20), np.uint8)
    mask[0], mask[2] = 3, 7
    Image.fromarray(mask).save(folder / "a_mask.png")
    before, strokes = (folder / "a_mask.png").read_bytes(), halves(16, 20)[1]
    store = paint(folder, strokes)
    assert store.has_masks
    with pytest.warns(UserWarning, match="strokes in sspn_strokes are used.*a_mask.png|without"):
        assert load_folder(folder).masks[0].max() == 1
    with pytest.warns(UserWarning, match="without a mask"):
        assert load_folder(folder, mask_suffix="_mask.png").masks[0].max() == 7

    store.add_masks(zero_is_unpainted=True)
    assert store.settings.classes == ["background", "object", "class 3", "class 7"]
    expected = np.where(strokes, strokes, np.select([mask == 3, mask == 7], [3, 4]))
    np.testing.assert_array_equal(store.read(0, mask.shape, False), expected)
    store.settings = replace(store.settings, instances=True)
    store.add_masks(zero_is_unpainted=False)
    expected = np.select([mask == 3, mask == 7], [2, 3], 1)
    np.testing.assert_array_equal(store.read(0, mask.shape, True), expected)
    assert (folder / "a_mask.png").read_bytes() == before


def test_strokes_are_no_images_and_go_when_erased(folder, recwarn):
    store = paint(folder, halves(16, 20)[1])
    assert load_images(folder).names == ("a.png", "b.png")
    assert not recwarn.list
    store.write(0, np.zeros((16, 20), np.uint8), False)
    assert not store.file(0, False).exists()


def test_one_image_of_a_painted_folder_has_its_strokes(folder):
    paint(folder.parent, strokes := halves(16, 20)[1], 1)
    store = Store.open(folder / "b.png")
    np.testing.assert_array_equal(store.read(0, (16, 20), False), strokes)
    store.close()
    unpainted = Store.open(folder / "a.png")
    assert unpainted.folder == folder
    unpainted.close()


def test_strokes_that_do_not_fit_are_refused(folder):
    store = paint(folder, halves(16, 20)[1])
    with pytest.raises(ValueError, match="Move that file away"):
        store.read(0, (16, 21), False)
    with pytest.raises(ValueError, match="not labels from -1 to 0"):
        store.read(0, (16, 20), False, n_classes=1)


def test_one_window_at_a_time_paints_a_folder(folder):
    first = Store.open(folder)
    with pytest.raises(ValueError, match="another window"):
        Store.open(folder)
    first.close()
    Store.open(folder).close()


def test_a_folder_without_masks_points_to_painting(folder, capsys):
    assert main(["fit", "cells"]) == 1
    assert "`sspn label cells`" in capsys.readouterr().err


def test_without_napari_the_command_names_the_extra(folder, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "napari", None)
    assert main(["label", "cells"]) == 1
    assert "needs the extra 'napari': pip install" in capsys.readouterr().err


def test_only_the_window_imports_qt():
    script = """
import importlib, pkgutil, sys, sklearn_sspn
for module in pkgutil.iter_modules(sklearn_sspn.__path__, "sklearn_sspn."):
    if not module.name.endswith(("__main__", "networks")):
        importlib.import_module(module.name)
import sklearn_sspn._cli._label, sklearn_sspn._napari._session
print([name for name in sys.modules if name.startswith(("napari", "qtpy", "PyQt", "PySide"))])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
