"""Images and masks that are read from files when they are needed."""

import numpy as np
import pytest
from PIL import Image
from sklearn.model_selection import cross_val_predict

from sklearn_sspn.io import MaskFormat, load_folder, load_images, load_model, save_model
from tests.features.painting import COLOURS, RAGGED, assert_same, quick, scenes

pytestmark = pytest.mark.filterwarnings("error")
X, Y = scenes(RAGGED[:4], noise=40)
Y = [mask.astype(np.uint8) for mask in Y]


def save(arrays, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{i}.png" for i in range(len(arrays))]
    for array, path in zip(arrays, paths, strict=True):
        Image.fromarray(array).save(path)
    return paths


@pytest.fixture
def paths(tmp_path):
    return save(X, tmp_path / "images"), save(Y, tmp_path / "masks")


class Column:
    """The part of a pandas Series that matters: its own index is not the position."""

    iloc = None

    def __init__(self, items):
        self.to_numpy = lambda: np.array(items, object)


@pytest.mark.parametrize(
    "form", [list, Column, lambda p: tuple(map(str, p)), lambda p: np.array(p, str)]
)
def test_paths_equal_arrays(paths, form):
    images, masks = map(form, paths)
    model, plain = (quick(fit_weights=True).fit(*data) for data in ((images, masks), (X, Y)))
    assert_same(model.predict(images), plain.predict(X))
    assert model.score(images, masks) == plain.score(X, Y)


def test_lazy_files_equal_arrays(paths, tmp_path):
    files = load_folder(tmp_path)
    masks = list(files.masks)
    model = quick(features="filters").fit(files.images, files.masks)
    expected = quick(features="filters").fit(X, masks).predict(X)
    assert_same(model.predict(load_images(tmp_path / "images")), expected)
    assert_same(
        cross_val_predict(quick(), files.images, files.masks, cv=2),
        cross_val_predict(quick(), X, masks, cv=2),
    )


def test_relative_paths_reach_workers_that_started_elsewhere(paths, tmp_path, monkeypatch):
    model = quick().fit(X, Y).set_params(n_jobs=2)
    expected = model.predict(X)
    monkeypatch.chdir(tmp_path / "images")
    assert_same(model.predict([path.name for path in paths[0]]), expected)


@pytest.mark.parametrize("form", [list, load_images])
def test_errors_name_the_file(paths, form):
    model = quick().fit(X, Y)
    Image.fromarray(X[2][..., 0]).save(paths[0][2])
    with pytest.raises(ValueError, match=r"Image 2 \(.*2\.png\) has 1 channel"):
        model.predict(form(paths[0]))
    paths[0][1].write_bytes(paths[0][1].read_bytes()[:200])
    with pytest.raises((ValueError, OSError), match=r"1\.png"):
        quick().fit(form(paths[0]), Y)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.png"):
        quick().fit([tmp_path / "gone.png"], Y[:1])


def test_paths_of_palette_masks_are_not_read_as_volumes(paths):
    for mask, path in zip(Y, paths[1], strict=True):
        picture = Image.fromarray(mask)
        picture.putpalette(COLOURS.ravel().tolist())
        picture.save(path)
    with pytest.raises(ValueError, match=r"0\.png\) holds colours.*load_folder"):
        quick().fit(*paths)


def test_fit_drops_a_loaded_mask_format(tmp_path):
    save_model(quick().fit(X, Y), tmp_path / "a.sspn", mask_format=MaskFormat())
    model = load_model(tmp_path / "a.sspn")
    assert model.mask_format_ == MaskFormat()
    save_model(model.fit(X, Y), tmp_path / "b.sspn")
    assert load_model(tmp_path / "b.sspn").mask_format_ is None


def test_predictions_pass_for_neither_images_nor_true_masks(paths, tmp_path):
    output = tmp_path / "images" / "predicted"
    (output / ".sspn").mkdir(parents=True)
    for kind in "masks", "overlays", "parses":
        save(Y, output / kind)
    (tmp_path / "link").symlink_to(output / "overlays")
    assert list(load_images(tmp_path / "images").paths) == paths[0]
    assert list(load_folder(tmp_path).masks.paths) == paths[1]
    # Named outright, they are read.
    assert (
        load_folder(tmp_path / "images", output / "masks").masks.paths[0] == output / "masks/0.png"
    )
    extra = save(X[:1], output / "more")
    assert list(load_images(tmp_path / "images").paths) == paths[0] + extra
