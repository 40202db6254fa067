"""Data sets that describe themselves, and exports that are only partly labelled."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_sspn.io import load_folder, load_images

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MASK = np.arange(24).reshape(4, 6) % 3


def test_nnunet(tmp_path, save):
    for case in "a_001", "a_002":
        save(f"imagesTr/{case}_0000.png", MASK + 10)
        save(f"imagesTr/{case}_0001.png", MASK + 20)
        save(f"labelsTr/{case}.png", MASK)
    labels = {"background": 0, "all": [1, 3], "cell": 1, "ignore": 2}
    described = {"channel_names": {"1": "actin", "0": "dapi"}, "labels": labels}
    (tmp_path / "dataset.json").write_text(json.dumps(described))
    for given in [tmp_path], [tmp_path / "imagesTr", tmp_path / "labelsTr"]:
        data = load_folder(*given)
        assert len(data.names) == 2
        assert_array_equal(data.images[1], MASK[..., None] + [10, 20])
        assert_array_equal(data.masks[1], np.where(MASK == 2, -1, MASK))
        assert data.mask_format.class_names == {0: "background", 1: "cell"}
    assert [image.shape for image in load_images(tmp_path / "imagesTr")] == [(4, 6, 2)] * 2
    (tmp_path / "dataset.json").write_text(json.dumps(described)[:-9])
    with pytest.raises(ValueError, match=r"dataset\.json"):
        load_folder(tmp_path)


def test_decathlon(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    mask = np.stack([MASK] * 5).astype("u1")
    image = np.stack([mask, mask + 9], axis=-1)
    for folder, array in ("imagesTr", image), ("labelsTr", mask), ("imagesTs", image):
        (tmp_path / folder).mkdir()
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), tmp_path / folder / "b_1.nii.gz")
    labels = {"0": "background", "1": "edema", "2": "core"}
    described = {"modality": {"0": "T1", "1": "T2"}, "labels": labels}
    (tmp_path / "dataset.json").write_text(json.dumps(described))
    with pytest.warns(UserWarning, match="without a mask: imagesTs"):
        data = load_folder(tmp_path)
    assert data.names == ("imagesTr/b_1.nii.gz",)
    assert_array_equal(data.images[0], data.masks[0][..., None] + [0, 9])
    assert data.mask_format.class_names == {0: "background", 1: "edema", 2: "core"}


def test_ome_zarr_labels(tmp_path):
    zarr = pytest.importorskip("zarr")

    def write(name, array, **attributes):
        scales = [{"axes": [{"name": "y"}, {"name": "x"}], "datasets": [{"path": "0"}]}]
        zarr.open_group(str(tmp_path / name), mode="a").attrs.update(
            multiscales=scales, **attributes
        )
        zarr.save_array(str(tmp_path / name / "0"), array)

    write("a.zarr", MASK + 50)
    zarr.open_group(str(tmp_path / "a.zarr/labels"), mode="a")
    names = [{"label-value": 1, "class": "wall"}, {"label-value": 2, "class": "lumen"}]
    write("a.zarr/labels/tissue", MASK, **{"image-label": {"properties": names}})
    for given in tmp_path, tmp_path / "a.zarr":
        data = load_folder(given)
        assert_array_equal([data.images[0], data.masks[0]], [MASK + 50, MASK])
        assert data.mask_format.class_names == {1: "wall", 2: "lumen"}
    write("a.zarr/labels/cells", 5 * MASK)
    with pytest.raises(ValueError, match=r"cells, tissue.*mask_suffix"):
        load_folder(tmp_path)
    assert_array_equal(
        load_folder(tmp_path, mask_suffix="cells", instances=True).masks[0], 5 * MASK
    )
    assert load_folder(tmp_path, mask_suffix="cells", instances=True).labels is None


def test_ilastik_labels(tmp_path, save):
    h5py = pytest.importorskip("h5py")
    save("a.png")
    with h5py.File(tmp_path / "a_Labels.h5", "w") as file:
        file["exported_data"] = MASK[..., None].astype("u1")
        file["exported_data"].attrs["axistags"] = json.dumps({"axes": [{"key": k} for k in "yxc"]})
    assert_array_equal(load_folder(tmp_path, ignore=0).masks[0], np.where(MASK, MASK, -1))


@pytest.mark.parametrize(
    ("crowds", "members"), [((1, 1), {}), ((0, 1), {"attributes": {"occluded": False}})]
)
def test_brush_masks_and_unlabelled_images_in_coco(tmp_path, save, crowds, members):
    pytest.importorskip("pycocotools")
    save("a.png")
    save("b.png")
    images = [{"id": n, "file_name": f"{n}.png", "height": 4, "width": 6} for n in "ab"]
    annotations = [
        {"image_id": "a", "category_id": 1, "iscrowd": crowd, **members}
        | {"segmentation": {"size": [4, 6], "counts": [4 * k, 4, 20 - 4 * k]}}
        for k, crowd in enumerate(crowds)
    ]
    document = {"images": images, "annotations": annotations}
    document["categories"] = [{"id": 1, "name": "log"}]
    (tmp_path / "export.json").write_text(json.dumps(document))
    with pytest.warns(UserWarning, match=r"1 image\(s\) have no annotation.*b\.png"):
        data = load_folder(tmp_path, instances=True)
    assert [mask[0].tolist() for mask in data.masks] == [[1, 2, 0, 0, 0, 0], [-1] * 6]


@pytest.mark.parametrize("slices", ["case", "case/scan"])
def test_a_mask_among_or_beside_dicom_slices(tmp_path, slices):
    pydicom = pytest.importorskip("pydicom")
    nibabel = pytest.importorskip("nibabel")
    (tmp_path / slices).mkdir(parents=True)
    for k in range(3):
        plane = pydicom.Dataset()
        plane.SOPClassUID, plane.SeriesInstanceUID = pydicom.uid.MRImageStorage, "1.2.3"
        plane.ImageOrientationPatient, plane.PixelSpacing = [1, 0, 0, 0, 1, 0], [1, 1]
        plane.ImagePositionPatient = [0, 0, k]
        plane.set_pixel_data((MASK + k).astype("u2"), "MONOCHROME2", 16)
        plane.save_as(tmp_path / slices / f"{k}.dcm", enforce_file_format=True)
    mask = (MASK.T[..., None] + np.arange(3)).astype("u1")
    nibabel.save(nibabel.Nifti1Image(mask, np.diag([-1, -1, 1, 1])), tmp_path / "case/mask.nii.gz")
    data = load_folder(tmp_path)
    assert_array_equal(list(data.images), list(data.masks))
