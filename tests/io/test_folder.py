import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_sspn.io import load_folder, load_images

pytestmark = pytest.mark.filterwarnings("error")

BLUE, GREEN, RED = (0, 0, 200), (0, 200, 0), (200, 0, 0)


@pytest.mark.parametrize(
    "pairs",
    [
        {"a.JPG": "a.png", "a1.jpg": "A1.PNG", "001.bmp": "001.png", "t.tif": "t.png"},
        {"a.JPG": "a_mask.png", "a2.png": "a2-Label.png", "b.jpg": "b_color_mask.png"},
        {"im1.png": "anno1.png", "img2d.tif": "mask2d.tif", "image.tif": "labels.tif"},
        {"T 1/images/a.jpg": "T 1/masks/a.png", "T 2/images/a.jpg": "T 2/masks/a.png"},
        {"images/x/a.png": "labels/x/a.png", "images/y/a.png": "labels/y/a_gt.png"},
        {"train_images/1.jpg": "train_masks/1.jpg.png", "val_images/1.jpg": "val_masks/1.png"},
        {"JPEGImages/a.jpg": "SegmentationClass/a.png", "b.jpg": "masks/b.png"},
        {"images/face.jpg": "masks/face.png", "images/face_mask.jpg": "masks/face_mask.png"},
        {"caf\u00e9.jpg": "cafe\u0301.png", "a.1.jpg": "a.1.png", "a.2.jpg": "a.2.png"},
    ],
)
def test_paired_by_name(tmp_path, save, pairs):
    for label, (image, mask) in enumerate(pairs.items()):
        save(image)
        save(mask, np.full((4, 6), label))
    for clutter in ".DS_Store", "Thumbs.db", "._a.png", "types.csv", "README.txt":
        (tmp_path / clutter).write_text("clutter")
    save("__MACOSX/z.png")
    data = load_folder(tmp_path)
    assert dict(zip(data.names, data.masks.names, strict=True)) == pairs
    assert [mask[0, 0] for mask in data.masks] == [list(pairs).index(n) for n in data.names]
    with pytest.warns(UserWarning, match=f"Left out {len(pairs)} file"):
        assert load_images(tmp_path).paths == data.images.paths


@pytest.mark.parametrize("masks", ["truth", "photos/truth"])
def test_two_folders_and_unpaired_files(tmp_path, save, masks):
    lone_image, lone_mask = save("photos/a.png"), save(f"{masks}/c.png")
    save("photos/b.png")
    save(f"{masks}/b.png")
    with pytest.warns(UserWarning, match="Left out 1") as caught:
        data = load_folder(tmp_path / "photos", tmp_path / masks, mask_suffix=".png")
    assert [str(w.message).split()[-1] for w in caught] == ["a.png.", "c.png."]
    assert caught[0].filename == __file__
    assert data.names == ("b.png",)
    assert (data.unpaired_images, data.unpaired_masks) == ((lone_image,), (lone_mask,))


def test_ambiguity_is_refused(tmp_path, save):
    for name in "a.jpg", "a.png", "a_mask.png":
        save(f"one/{name}")
    with pytest.raises(ValueError, match="several"):
        load_folder(tmp_path / "one")
    for name in "images/a.jpg", "masks/a.png", "masks/a_mask.png":
        save(f"two/{name}")
    with pytest.raises(ValueError, match="several masks: masks/a.png, masks/a_mask.png"):
        load_folder(tmp_path / "two")
    data = load_folder(tmp_path / "two", mask_suffix="_mask.png")
    assert data.masks.names == ("masks/a_mask.png",)


def test_unknown_ending(tmp_path, save):
    save("a.png")
    save("a_cells.png")
    with pytest.raises(ValueError, match="no image with a mask.*mask_suffix"):
        load_folder(tmp_path)
    assert load_folder(tmp_path, tmp_path, mask_suffix="_cells.png").names == ("a.png",)


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_links_are_followed_but_not_in_circles(tmp_path, save):
    save("store/a.png")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/linked").symlink_to(tmp_path / "store")
    (tmp_path / "store/back").symlink_to(tmp_path / "set")
    assert load_images(tmp_path / "set").names == ("linked/a.png",)


def test_bad_arguments(tmp_path, save):
    with pytest.raises(ValueError, match="no images"):
        load_images(tmp_path)
    for load in load_folder, load_images:
        with pytest.raises(FileNotFoundError, match="nowhere"):
            load(tmp_path / "nowhere")
    with pytest.raises(ValueError, match="is a file"):
        load_folder(save("a.png"))
    with pytest.raises(TypeError, match="MaskFormat"):
        load_folder(tmp_path, mask_format="palette")


def test_paths_are_taken_as_given(tmp_path, save):
    paths = [save("y/a.png"), save("x/a.jpg"), save("x/a_mask.png")]
    assert load_images(paths).names == ("y/a.png", "x/a.jpg", "x/a_mask.png")
    save("y/mask_1.jpg")
    assert load_images(str(tmp_path / "y")).names == ("a.png", "mask_1.jpg")


def test_damaged_files_are_named(tmp_path, save):
    for name in "abc":
        save(f"{name}.jpg")
        save(f"{name}.png")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:100])
    with pytest.raises(ValueError, match="b.jpg"):
        load_folder(tmp_path)
    images = load_images(sorted(tmp_path.glob("*.jpg")))
    with pytest.raises(ValueError, match="b.jpg"):
        images[1]
    assert images[2].shape == (4, 6)
    save("b.jpg")
    for name in "ac":
        (tmp_path / f"{name}.png").write_bytes(b"")
    with pytest.raises(ValueError, match=r"(?s)2 files.*a.png.*c.png"):
        load_folder(tmp_path)


@pytest.mark.parametrize("palette", [False, True])
def test_a_test_set_keeps_the_labels(tmp_path, save, palette):
    for part, colors in ("train", [GREEN, RED]), ("test", [RED, BLUE]):
        save(f"{part}/a.jpg", [[0, 0]])
        save(f"{part}/a.png", *(([[0, 1]], colors) if palette else ([colors],)))
    train = load_folder(tmp_path / "train")
    with pytest.warns(UserWarning, match=r"new labels: #0000c8 \(2\)"):
        test = load_folder(tmp_path / "test", mask_format=train.mask_format)
    assert (train.masks[0].tolist(), test.masks[0].tolist()) == ([[0, 1]], [[1, 2]])
    assert len(train.mask_format.colors) == 2
    test = load_folder(tmp_path / "test", mask_format=train.mask_format, ignore=[BLUE])
    assert test.masks[0].tolist() == [[1, -1]]
    save("train/a.png", [[BLUE, BLUE]])
    with pytest.raises(ValueError, match="a.png holds #0000c8"):
        train.masks[0]


def test_masks_follow_exif_rotation(tmp_path, save):
    stored = np.zeros((16, 24), int)
    stored[:8, :8] = 255
    save("half.jpg", stored, orientation=3)
    save("half.png", stored)
    with pytest.warns(UserWarning, match="check that they do: half.jpg"):
        assert_array_equal(load_folder(tmp_path).masks[0], stored)
    save("quarter.jpg", stored, orientation=6)
    save("quarter.png", stored)
    with pytest.warns(UserWarning, match="Turned 2 mask"):
        data = load_folder(tmp_path)
    for image, mask in zip(data.images, data.masks, strict=True):
        assert_array_equal(image > 127, mask == 255)
    save("half.png", np.rot90(stored, 2))
    save("quarter.png", np.rot90(stored, -1))
    data = load_folder(tmp_path)
    for image, mask in zip(data.images, data.masks, strict=True):
        assert_array_equal(image > 127, mask == 255)


def test_sizes_must_agree(tmp_path, save):
    save("a.jpg")
    save("a.png", np.zeros((6, 4), int))
    with pytest.raises(ValueError, match=r"a.png has shape \(6, 4\).*a.jpg has shape \(4, 6\)"):
        load_folder(tmp_path)
    (tmp_path / "a.jpg").unlink()
    (tmp_path / "a.png").rename(tmp_path / "a_mask.png")
    for shape in (6, 4, 13), (13, 6, 4):
        np.save(tmp_path / "a.npy", np.zeros(shape))
        assert load_folder(tmp_path).images[0].shape == shape
