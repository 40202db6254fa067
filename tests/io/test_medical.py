import json
import pickle
import sys
from itertools import permutations, product
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RTStructureSetStorage
from scipy.spatial.transform import Rotation

from sklearn_sspn._formats import LazyImage, read_header
from sklearn_sspn.io import MaskFormat, load_folder, load_images, read_image

# Slices, rows and columns, as they must be read; and where they lie, a little obliquely.
VOLUME = np.arange(4 * 5 * 6, dtype="i2").reshape(4, 5, 6)
LABELS = (VOLUME % 7 % 3).astype("u1")
AFFINE = np.eye(4)
AFFINE[:3, :3] = Rotation.from_rotvec([0.2, 0.1, 0.3]).as_matrix() @ np.diag([-0.7, -0.9, 3])
AFFINE[:3, 3] = 11, -22, 33
LPS = np.diag([-1, -1, 1, 1])
TURNS = [np.transpose([p, f]) for p in permutations(range(3)) for f in product((1, -1), repeat=3)]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nifti(path, array, turn=TURNS[0], affine=AFFINE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(array.T, affine).as_reoriented(turn)
    image.to_filename(path)
    return image


def dataset(pixels, **fields):
    data = pydicom.Dataset()
    data.set_pixel_data(pixels, "MONOCHROME2", 16)
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.update({"SOPClassUID": CTImageStorage, "PatientName": "Secret"} | fields)
    return data


def geometry(k):
    affine = LPS @ AFFINE
    directions = affine[:3, :2] / [0.7, 0.9]
    return {
        "ImagePositionPatient": (affine @ [0, 0, k, 1])[:3].round(5).tolist(),
        "ImageOrientationPatient": directions.T.ravel().round(7).tolist(),
        "PixelSpacing": [0.9, 0.7],
    }


def dicom(folder, volume, number=1, name="{}.dcm", **fields):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for k, shuffled in enumerate([2, 0, 3, 1]):
        fields |= {"SeriesInstanceUID": f"1.{number}", "SeriesNumber": number}
        data = dataset(volume[k], InstanceNumber=shuffled, **geometry(k), **fields)
        data.save_as(Path(folder, name.format(shuffled)), enforce_file_format=True)


def test_every_orientation_is_read_alike_and_written_back_as_it_was():
    for turn in TURNS:
        nifti("a.nii", VOLUME, turn)
        assert_array_equal(read_image("a.nii"), VOLUME)
        assert_array_equal(LazyImage("a.nii")[1:, ::3, 1:5:2], VOLUME[1:, ::3, 1:5:2])
        metadata = read_header("a.nii").metadata
        assert_allclose(metadata.pixel_size(3).spacing, (3, 0.9, 0.7), 1e-6)
        assert_allclose(metadata.affine, AFFINE, atol=1e-4)
        MaskFormat().write("m.nii.gz", LABELS, image="a.nii")
        written, expected = nib.load("m.nii.gz"), nifti("truth.nii", LABELS, turn)
        assert_array_equal(written.dataobj, expected.dataobj)
        assert_array_equal(written.affine, nib.load("a.nii").affine)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr"])
@pytest.mark.parametrize(("space", "signs"), [("left-posterior-superior", LPS), ("RAS", np.eye(4))])
def test_nrrd(name, space, signs):
    turned = nifti("a.nii", VOLUME, TURNS[29])
    affine = signs @ turned.affine
    header = {"space": space, "space directions": affine[:3, :3].T, "space origin": affine[:3, 3]}
    nrrd.write(name, np.asarray(turned.dataobj), header | {"patient": "Secret"})
    assert_array_equal(read_image(name), VOLUME)
    MaskFormat().write("m.nrrd", VOLUME, image=name)
    array, written = nrrd.read("m.nrrd")
    assert_array_equal(array, turned.dataobj)
    assert_allclose(written["space directions"], header["space directions"])
    assert_allclose(written["space origin"], header["space origin"])
    assert "patient" not in written


def test_nrrd_channels_and_plain_spacings():
    header = {"kinds": ["list", *["domain"] * 3], "spacings": [np.nan, 1, 2, 3]}
    nrrd.write("a.nrrd", np.stack([VOLUME.T, -VOLUME.T]), header)
    assert_array_equal(read_image("a.nrrd"), np.stack([VOLUME, -VOLUME], -1))
    assert read_header("a.nrrd").metadata.pixel_size(3).spacing == (3, 2, 1)


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 1), (6, 5, 1, 3), (6, 5, 4, 2)])
def test_slices_and_time_series_keep_their_shape(shape):
    array = np.arange(np.prod(shape), dtype="u1").reshape(shape)
    nib.Nifti1Image(array, AFFINE).to_filename("a.nii")
    assert_array_equal(read_image("a.nii"), array.T.squeeze())
    assert ("T" in read_header("a.nii").metadata.axes) == (len(shape) == 4)
    MaskFormat().write("m.nii", read_image("a.nii"), image="a.nii")
    assert_array_equal(nib.load("m.nii").dataobj, array, strict=True)


@pytest.mark.parametrize("dtype", ["i2", "u1"])
def test_labels_that_were_stored_with_a_slope_are_whole(dtype):
    nifti("a.nii", VOLUME)
    nib.Nifti1Image(LABELS.T.astype(float), AFFINE, dtype=dtype).to_filename("a_mask.nii")
    assert (nib.load("a_mask.nii").get_fdata() % 1).any()
    assert_array_equal(load_folder(".").masks[0], LABELS)


def test_a_mask_in_another_orientation_is_aligned():
    nifti("a.nii", VOLUME, TURNS[13])
    nifti("a_mask.nii.gz", LABELS, TURNS[42])
    assert_array_equal(load_folder(".").masks[0], LABELS)


def test_a_cropped_mask_is_aligned():
    nifti("a.nii", VOLUME, TURNS[13])
    nib.Nifti1Image(LABELS.T, AFFINE).slicer[2:5, 1:, :3].to_filename("a_mask.nii")
    expected = np.zeros_like(LABELS)
    expected[:3, 1:, 2:5] = LABELS[:3, 1:, 2:5]
    with pytest.warns(UserWarning, match="aligned by their coordinates"):
        masks = load_folder(".").masks
    assert_array_equal(pickle.loads(pickle.dumps(masks))[0], expected)


@pytest.mark.parametrize("change", [np.diag([2, 2, 1, 1]), np.eye(4) + np.eye(4, k=3)])
def test_a_mask_that_lies_elsewhere_is_refused(change):
    nifti("a.nii", VOLUME)
    nifti("a_mask.nii", LABELS, affine=AFFINE @ change)
    with pytest.raises(ValueError, match="coordinates of the mask .*a_mask.nii differ"):
        load_folder(".")


def test_a_mask_without_coordinates_lies_as_its_image_is_stored():
    nifti("a.nii", VOLUME, TURNS[29])
    MaskFormat().write("a_mask.tif", LABELS, image="a.nii")
    stored = np.asarray(nifti(".truth.nii", LABELS, TURNS[29]).dataobj).T
    assert_array_equal(tifffile.imread("a_mask.tif"), stored)
    with pytest.warns(UserWarning, match="no coordinates"):
        assert_array_equal(load_folder(".").masks[0], LABELS)


def test_a_mask_is_not_turned_if_its_image_has_no_coordinates():
    tifffile.imwrite("a.tif", VOLUME, photometric="minisblack")
    nifti("a_mask.nii", LABELS, affine=np.eye(4))
    assert_array_equal(load_folder(".").masks[0], LABELS)


@pytest.mark.parametrize("name", ["{}.dcm", "IM{}", "1.2.840.{}"])
def test_a_dicom_series_is_sorted_by_position_and_rescaled(name):
    dicom("images/case.1", VOLUME, name=name, RescaleSlope=2, RescaleIntercept=-1024)
    nifti("masks/case.1.nii.gz", LABELS, TURNS[7])
    data = load_folder(".")
    assert data.names == ("images/case.1",)
    assert_array_equal(data.images[0], 2 * VOLUME - 1024)
    assert_array_equal(data.masks[0], LABELS)
    metadata = read_header("images/case.1").metadata
    assert_allclose(metadata.pixel_size(3).spacing, (3, 0.9, 0.7), 1e-5)
    assert_allclose(metadata.affine, AFFINE, atol=1e-4)
    for given in "images/case.1", list(Path("images/case.1").iterdir()):
        assert load_images(given).names == ("case.1",)


def test_a_folder_of_several_series_and_other_dicom_files():
    dicom("study", VOLUME, 2, "a{}")
    dicom("study", -VOLUME, 10, "b{}")
    dataset(VOLUME[0]).save_as("study/xray.dcm", enforce_file_format=True)
    outlines = dataset(VOLUME[0], SOPClassUID=RTStructureSetStorage)
    del outlines.Rows
    outlines.save_as("study/outlines.dcm", enforce_file_format=True)
    Path("study/a0").unlink()
    with pytest.warns(UserWarning, match="not read: outlines.dcm"):
        images = load_images("study")
    assert images.names == ("study::series2", "study::series10", "study/xray.dcm")
    with pytest.raises(ValueError, match="series2.*missing between a2 and a3"):
        images[0]
    assert_array_equal(images[1], -VOLUME)
    assert_array_equal(images[2], VOLUME[0])


def test_slices_that_have_masks_of_their_own_are_flat_images():
    dicom("images/case", VOLUME)
    for k, name in enumerate([2, 0, 3, 1]):
        MaskFormat().write(f"masks/case/{name}.png", LABELS[k])
    data = load_folder(".")
    assert_array_equal(list(data.images), VOLUME[[1, 3, 0, 2]])
    assert_array_equal(list(data.masks), LABELS[[1, 3, 0, 2]])


def test_slices_at_one_position_are_moments():
    dicom("cine", VOLUME + 1, name="a{}", TriggerTime=40)
    dicom("cine", VOLUME, name="b{}", TriggerTime=0)
    assert_array_equal(read_image("cine"), [VOLUME, VOLUME + 1])
    assert read_header("cine").metadata.axes == "TZYX"


def test_dicom_that_is_deflated_and_starts_as_a_tiff():
    data = dataset(VOLUME[0])
    data.preamble = b"II*\0".ljust(128)
    data.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    data.save_as("slice", enforce_file_format=True)
    assert_array_equal(read_image("slice"), VOLUME[0])


def test_multi_frame_dicom():
    def group(**sequences):
        owner = pydicom.Dataset()
        for keyword, fields in sequences.items():
            setattr(owner, keyword, [item := pydicom.Dataset()])
            item.update(fields)
        return owner

    order, shared = [3, 1, 0, 2], geometry(0)
    del shared["ImagePositionPatient"]
    data = dataset(VOLUME[order])
    data.SharedFunctionalGroupsSequence = [group(PixelMeasuresSequence=shared)]
    data.PerFrameFunctionalGroupsSequence = [
        group(
            PlanePositionSequence={"ImagePositionPatient": geometry(k)["ImagePositionPatient"]},
            PixelValueTransformationSequence={"RescaleSlope": 0.5, "RescaleIntercept": k},
        )
        for k in order
    ]
    data.save_as("a.dcm", enforce_file_format=True)
    assert_array_equal(read_image("a.dcm"), VOLUME / 2 + np.arange(4)[:, None, None])
    dataset(VOLUME, FrameTime=40).save_as("film.dcm", enforce_file_format=True)
    metadata = read_header("film.dcm").metadata
    assert (metadata.axes, metadata.extras["TimeIncrement"]) == ("TYX", 0.04)


@pytest.mark.parametrize("length", [0, 200, -10])
def test_a_damaged_slice_is_named(length):
    dicom("case", VOLUME)
    Path("case/1.dcm").write_bytes(Path("case/1.dcm").read_bytes()[:length])
    with pytest.raises(ValueError, match="1.dcm .*damaged"):
        read_image("case")


def test_a_series_without_its_extra_is_named_once(monkeypatch):
    dicom("case", VOLUME)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    images = load_images(".")
    assert images.names == ("case",)
    with pytest.raises(ImportError, match="case is a DICOM.*pip install .*pydicom"):
        images[0]


@pytest.mark.parametrize("is_one_file", [False, True])
def test_the_channels_of_a_data_set_that_describes_itself(is_one_file):
    told = {"channel_names": {"0": "T1", "1": "T2"}, "labels": {"background": 0, "a": 1, "b": 2}}
    Path("dataset.json").write_text(json.dumps(told))
    if is_one_file:
        nifti("imagesTr/c.nii.gz", np.stack([VOLUME, -VOLUME]), TURNS[9])
    else:
        nifti("imagesTr/c_0000.nii.gz", VOLUME, TURNS[9])
        nifti("imagesTr/c_0001.nii.gz", -VOLUME, TURNS[20])
    nifti("labelsTr/c.nii.gz", LABELS, TURNS[9])
    for images in load_folder(".").images, load_images("imagesTr"):
        (image,) = images
        assert_array_equal(image, np.stack([VOLUME, -VOLUME], -1))
        assert read_header(images.paths[0]).channel_names == ("T1", "T2")
