import csv
import sys
from contextlib import redirect_stdout
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from sklearn_sspn import Grammar
from sklearn_sspn._cli import main

QUICK = "--grammar flat --features raw --no-fit-weights --no-augment --max-pixels 500"
MASK = np.zeros((12, 14, 6), "u1")
MASK[2:6, 3:9, 1:4] = 1
IMAGE = (20 + 100 * MASK + np.random.default_rng(0).integers(0, 9, MASK.shape)).astype("u1")
AFFINE = np.array([[0, 0, 2, 5], [-1, 0, 0, 6], [0, 1, 0, 7], [0, 0, 0, 1.0]])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "train", "new":
        Path(folder).mkdir()


@pytest.fixture
def flat_model(sspn):
    tifffile.imwrite("train/a.tif", IMAGE[..., 2])
    tifffile.imwrite("train/a_mask.tif", MASK[..., 2])
    sspn(f"fit train {QUICK}")


def nifti(path, array):
    image = nib.Nifti1Image(array, AFFINE)
    image.header["descrip"] = "Secret"
    image.to_filename(path)


def rows():
    with open("predictions/objects.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_results_lie_on_the_grid_of_each_volume(sspn):
    nifti("train/a.nii.gz", IMAGE)
    nifti("train/a_mask.nii.gz", MASK)
    sspn(f"fit train {QUICK}")
    nifti("new/a.nii", IMAGE)
    nrrd.write("new/b.nrrd", IMAGE, {"space": "RAS", "space directions": AFFINE[:3, :3].T})
    tifffile.imwrite("new/time.tif", IMAGE.T, imagej=True, metadata={"axes": "TYX"})
    assert "time series" in sspn("predict model.sspn new --objects --probabilities", 1).err
    for kind in "masks", "objects", "probabilities":
        result = nib.load(f"predictions/{kind}/a.nii")
        assert_allclose(result.affine, AFFINE)
        for array in result.get_fdata(), nrrd.read(f"predictions/{kind}/b.nrrd")[0]:
            assert_array_equal(array.argmax(-1) if array.ndim == 4 else array, MASK)
    assert [(row["area"], row["unit"]) for row in rows()] == [("144", "mm")] * 2
    assert not any(b"Secret" in f.read_bytes() for f in Path("predictions").rglob("*.[ncj]*"))
    assert "2 already done" in sspn("predict model.sspn new --objects", 1).err


def test_rules_for_the_probabilities_of_nnunet(sspn):
    doubt = np.where(MASK.T, 0.9, 0.1).astype("f4")
    np.savez_compressed("new/case.npz", probabilities=[1 - doubt, doubt])
    Path("new/case.pkl").write_text("not to be opened")
    nifti("new/case.nii.gz", 0 * MASK)
    nifti("train/case.nii.gz", MASK)
    assert "taken for probabilities" in sspn("fit new train --grammar flat --no-fit-weights").err
    assert "warning" not in sspn("predict model.sspn new").err
    result = nib.load("predictions/masks/case.nii.gz")
    assert_array_equal(result.dataobj, MASK)
    assert_allclose(result.affine, AFFINE)
    assert "no image with a mask" in sspn("fit new -o other.sspn", 1).err


def test_probabilities_along_the_fourth_axis_of_a_nifti_file(sspn):
    doubt = np.where(MASK, 0.9, 0.1).astype("f4")
    nifti("new/a.nii", np.stack([1 - doubt, doubt], -1))
    nifti("train/a.nii", MASK)
    said = sspn(f"fit new train {QUICK} --probabilities --channel-axis 0").err
    assert "taken for probabilities" in said
    sspn("predict model.sspn new")
    assert_array_equal(nib.load("predictions/masks/a.nii").dataobj, MASK)


@pytest.mark.parametrize("option", ["", "--window 64"])
def test_each_well_gets_its_results(sspn, flat_model, option):
    with tifffile.TiffWriter("new/plate.ome.tif") as tiff:
        for name, plane in ("A1", IMAGE[..., 2]), ("B2", IMAGE[:9, ::-1, 2]):
            tiff.write(plane, metadata={"Name": name})
    sspn(f"predict model.sspn new --objects {option}")
    assert_array_equal(tifffile.imread("predictions/masks/plate_B2.tif"), MASK[:9, ::-1, 2])
    assert [row["image"] for row in rows()] == ["plate.ome.tif::A1", "plate.ome.tif::B2"]
    assert "2 image(s)" in sspn("score model.sspn new predictions/masks").out


@pytest.mark.parametrize(("channel", "option"), [("DAPI", ""), ("1", "--window 64"), ("488", "")])
def test_one_channel_is_learned_from_and_all_are_measured(sspn, channel, option):
    def write(path, channels):
        told = {"axes": "CYX", "Channel": {"Name": list(channels)}}
        tifffile.imwrite(path, np.stack(list(channels.values())), metadata=told)

    stain, other = IMAGE[..., 2], np.full((12, 14), 7, "u1")
    name = "488" if channel == "488" else "DAPI"
    write("train/a.ome.tif", {"GFP": other, name: stain})
    tifffile.imwrite("train/a_mask.tif", MASK[..., 2])
    assert f"(GFP, {name})" in sspn(f"fit train {QUICK} --channels {channel}").err
    write("new/a.ome.tif", {name: stain, "RFP": other})
    sspn(f"predict model.sspn new --objects {option}")
    (row,) = rows()
    assert (row["area"], row["intensity_mean-1"]) == ("24", "7")


def test_resampling_can_be_switched_off(sspn):
    nifti("train/a.nii", IMAGE)
    nifti("train/a_mask.nii", MASK)
    sspn(f"fit train {QUICK}")
    nib.Nifti1Image(IMAGE.repeat(2, 0), AFFINE * [0.5, 1, 1, 1]).to_filename("new/a.nii")
    assert "pixel size" not in sspn("predict model.sspn new").err
    assert_array_equal(nib.load("predictions/masks/a.nii").dataobj, MASK.repeat(2, 0))
    assert "other options" in sspn("predict model.sspn new --no-resample", 1).err
    assert "pixel size" in sspn("predict model.sspn new --no-resample --overwrite").err


def test_damaged_files_and_missing_extras_are_named(sspn, flat_model, monkeypatch):
    suffixes = ["nii", "nii.gz", "nrrd", "dcm", "nd2", "czi", "lif", "h5", "npz", "lsm"]
    names = [f"{i}.{suffix}" for i, suffix in enumerate(suffixes)]
    for name in names:
        Path("new", name).write_bytes(b"damaged" * 99)
    tifffile.imwrite("new/z.tif", IMAGE[..., 2])
    said = sspn("predict model.sspn new", 1).err
    assert all(f"Cannot read {Path('new', name).resolve()}: " in said for name in names)
    assert "1 predicted, 10 failed" in said
    monkeypatch.setitem(sys.modules, "nd2", None)
    said = sspn("predict model.sspn new", 1).err
    assert "4.nd2 is a ND2 file, which needs the extra 'microscopy': pip install nd2" in said
    assert "1 already done" in said


def test_a_background_that_is_not_the_first_class_is_doubted(sspn, flat_model):
    assert "warning" not in sspn("predict model.sspn train/a.tif --objects -o a").err
    tifffile.imwrite("train/a_mask.tif", 2 - MASK[..., 2])
    sspn(f"fit train {QUICK} --overwrite")
    assert "pass --background 2" in sspn("predict model.sspn train/a.tif --objects -o b").err
    assert "warning" not in sspn("predict model.sspn train/a.tif --objects --background 2").err


def test_a_redirected_grammar_is_utf8_under_any_code_page(flat_model, monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    with open("grammar.txt", "w", encoding="cp1252") as file, redirect_stdout(file):
        assert main(f"fit train {QUICK} --overwrite --class-names Zellkörper 核".split()) == 0
    assert {"Zellkörper", "核"} <= set(Grammar.from_file("grammar.txt").terminals)


def test_probabilities_are_drawn_in_grey_beneath_the_result(sspn):
    mask = np.zeros((256, 256), np.uint8)
    mask[:50, :50] = 1
    doubt = np.where(mask, 0.9, np.linspace(0.1, 0.4, 256))
    np.save("new/a.npy", np.dstack([1 - doubt, doubt]))
    np.save("train/a.npy", mask)
    sspn(f"fit new train {QUICK} --probabilities")
    sspn("predict model.sspn new")
    untinted = np.array(Image.open("predictions/overlays/a.png"))[60:256, :256]
    assert untinted.std() > 10
    assert not np.ptp(untinted, axis=-1).any()
