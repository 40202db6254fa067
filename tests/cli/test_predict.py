import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sklearn_sspn._batch import FileOutcome, FileRunner, PredictOptions, SavedModel, predict_folder
from sklearn_sspn._cli import main
from sklearn_sspn._utils import Workers
from sklearn_sspn.features import PerImageTransformer
from sklearn_sspn.io import read_image, save_model
from sklearn_sspn.plot import overlay

PREDICT = "predict model.sspn farm/images -o out"


def contents(files):
    return {name.split("/", 1)[1]: data for name, (data, *_) in files.items()}


def changed(before, after):
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


def halved(image):
    return image / 2


@pytest.mark.parametrize("jobs", [1, 2])
def test_masks_overlays_and_parses(farm, sspn, jobs):
    assert "4 predicted." in sspn(f"{PREDICT} --parses --jobs {jobs}").err
    colors = dict(enumerate(farm.colors[:3].tolist()))
    for name, image, parse in zip("abcd", farm.X, farm.model.parse(farm.X), strict=True):
        np.testing.assert_array_equal(
            read_image(f"out/masks/{name}.png"), farm.colors[parse.labels]
        )
        expected = overlay(image, parse.labels, colors=colors)
        # So small an image is enlarged 11 times.
        picture = read_image(f"out/overlays/{name}.png")[:220:11, :264:11]
        np.testing.assert_array_equal(picture, expected)
        assert Path(f"out/parses/{name}.json").read_text() == parse.to_json()


def test_on_a_dask_cluster(farm, sspn, snapshot, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path / "dask",
    ) as cluster:
        sspn(f"{PREDICT} --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks >= 4
    sspn("predict model.sspn farm/images -o here")
    assert contents(snapshot("out")) == contents(snapshot("here"))


def test_a_pipeline_with_text_labels_and_code_of_its_own(farm, sspn, refused):
    labels = np.array(["sky", "grass", "cow", "void"])[farm.y]
    last = clone(farm.model).set_params(ignore_label="void", classes=["sky", "grass", "cow"])
    model = make_pipeline(PerImageTransformer(halved), None, last).fit(farm.X, labels)
    save_model(model, "model.sspn")
    refused(PREDICT, "halved. If you know that code and where the file came from, pass each name")
    printed = sspn(f"{PREDICT} --trust {halved.__module__}.halved")
    assert "0 for sky, 1 for grass, 2 for cow" in printed.err
    names = last.classes_[read_image("out/masks/a.png")]
    np.testing.assert_array_equal(names, model.predict(farm.X)[0])


def test_a_rerun_does_only_what_is_missing_or_out_of_date(farm, sspn, snapshot):
    sspn(PREDICT)
    before = snapshot("out")
    assert "4 already done" in sspn(PREDICT).err
    assert snapshot("out") == before

    Path("out/masks/a.png").unlink()
    shutil.copy("farm/images/c.png", "farm/images/e.png")
    status = os.stat("farm/images/b.png")
    shutil.copy("farm/images/d.png", "farm/images/b.png")
    os.utime("farm/images/b.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "1 predicted, 2 predicted again, 2 already done" in sspn(PREDICT).err
    after = snapshot("out")
    assert {Path(name).stem for name in changed(before, after)} == set("abe")
    assert after["out/masks/b.png"][0] == before["out/masks/d.png"][0]

    sspn(f"{PREDICT} --parses --no-overlays")
    assert len(snapshot("out")) == 15
    Path("farm/images").rename("moved")
    assert "5 already done" in sspn("predict model.sspn moved -o out --parses").err


def test_results_of_another_model_or_options_are_not_kept_silently(farm, sspn, refused, snapshot):
    sspn(PREDICT)
    refused(f"{PREDICT} --boundary-factor 1000", "4 result(s) from another model or other options")
    refused(f"{PREDICT} --method pixel", "other options")
    other = clone(farm.model).fit(farm.X, farm.y == 0)
    save_model(other, "model.sspn")
    refused(PREDICT, "another model")
    some = "farm/images/a.png farm/images/b.png"
    printed = sspn(f"predict model.sspn {some} -o out --overwrite --no-overlays")
    assert "warning: 2 result(s)" in printed.err
    assert "not given: c, d." in printed.err
    assert "2 predicted again, 2 already done" in sspn(f"{PREDICT} --overwrite --no-overlays").err
    assert sorted(snapshot("out")) == [f"out/masks/{name}.png" for name in "abcd"]
    np.testing.assert_array_equal(read_image("out/masks/d.png"), other.predict(farm.X)[3])


def test_edited_and_foreign_files_are_not_replaced(farm, sspn, snapshot):
    sspn(PREDICT)
    original = Path("out/masks/a.png").read_bytes()
    shutil.copy("farm/masks/a.png", "out/masks/a.png")
    shutil.copy("farm/images/a.png", "farm/images/e.png")
    Path("out/masks/e.png").write_text("mine")
    Path("out/masks/b.png").unlink()
    Path("out/masks/b.png").symlink_to(Path("farm/masks/b.png").absolute())
    # A record has no say over other files.
    record = json.loads(Path("out/.sspn/c.json").read_text())
    record["files"]["../farm/masks/c.png"] = None
    Path("out/.sspn/c.json").write_text(json.dumps(record))
    Path("out/.sspn/d.json").write_text("[")
    before = snapshot()
    printed = sspn(PREDICT, status=1)
    assert "a.png has changed since" in printed.err
    assert printed.err.count("is in the way") == 4
    assert snapshot() == before
    sspn(f"{PREDICT} --overwrite", status=1)
    assert changed(before, snapshot()) == {"out/masks/a.png", "out/overlays/a.png"}
    assert Path("out/masks/a.png").read_bytes() == original


@pytest.mark.parametrize("jobs", [1, 2])
def test_bad_files_are_named_and_the_rest_are_finished(farm, sspn, snapshot, jobs):
    path = Path("farm/images/b.png")
    path.write_bytes(path.read_bytes()[:400])
    Image.new("L", (5, 5)).save("farm/images/a_grey.png")
    Path("farm/images/a_link.png").symlink_to("nowhere")
    np.save("farm/images/e.npy", farm.X[0] / 255)
    lines = sspn(f"{PREDICT} --jobs {jobs}", status=1).err.splitlines()
    expected = ["a_grey.png has 1 channel", "a_link.png: No such", "b.png", "e.npy has values"]
    for line, text in zip(lines, [*expected, "4 predicted, 3 failed"], strict=True):
        assert text in line
    assert [line.split()[1] for line in lines[:4]] == ["error:"] * 3 + ["warning:"]
    assert {Path(name).stem for name in snapshot("out")} == set("acde")
    Path("farm/images/c.png").write_bytes(b"")
    assert "Its earlier results are out of date" in sspn(PREDICT, status=1).err


def test_inputs_are_never_overwritten(farm, sspn, refused):
    refused("predict model.sspn farm/images -o farm --overwrite", "files that sspn did not write")
    refused("predict model.sspn farm/images -o farm/images", "is a folder of inputs")
    refused("predict model.sspn farm/images -o model.sspn", "is a file")
    Path("alias").symlink_to("farm/images")
    refused("predict model.sspn farm/images -o alias", "is a folder of inputs")
    sspn(PREDICT)
    refused("predict model.sspn out/overlays -o out --overwrite", "would replace the input")
    Path("links").mkdir()
    Path("links/a.png").symlink_to("../out/overlays/a.png")
    refused("predict model.sspn links -o out --overwrite", "would replace the input")
    shutil.rmtree("out/overlays")
    Path("out/overlays").symlink_to("../alias")
    refused(f"{PREDICT} --overwrite", "would replace the input")


def test_results_within_the_inputs_are_not_taken_for_inputs(farm, sspn):
    for folder, outcome in ("one", "predicted"), ("one", "already done"), ("two", "predicted"):
        printed = sspn(f"predict model.sspn farm/images -o farm/images/{folder}")
        assert printed.err.startswith(f"4 image(s): 4 {outcome}.")
    assert "Left out 4 file(s)" in sspn("predict model.sspn farm -o out").err
    assert Path("out/masks/images/a.png").exists()


def test_two_inputs_never_share_a_result(farm, sspn, refused):
    Path("other").mkdir()
    refused("predict model.sspn other", "Found no images")
    refused("predict model.sspn nowhere", "no file or folder")
    Image.fromarray(farm.X[1]).save("farm/images/A.bmp")
    refused("predict model.sspn farm/images/a.png farm/images/A.bmp", "the same result files")
    sspn("predict model.sspn farm/images/a.png farm/images/a.png")
    shutil.copy("farm/images/b.png", "other/a.png")
    assert "would replace those of" in sspn("predict model.sspn other", status=1).err
    sspn("predict model.sspn farm/images/a.png other -o both")
    assert Path("both/masks/farm/images/a.png").exists()
    assert Path("both/masks/other/a.png").exists()


@pytest.mark.parametrize("n_writes", range(1, 9))
def test_stopping_before_any_write_loses_nothing(farm, sspn, snapshot, monkeypatch, n_writes):
    sspn("predict model.sspn farm/images -o expected --boundary-factor 1000")
    sspn(f"{PREDICT} --parses")
    line, replace, calls = f"{PREDICT} --boundary-factor 1000 --overwrite", os.replace, []

    def stop(*paths):
        calls.append(paths)
        if len(calls) == n_writes:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", stop)
    sspn(line, status=130)
    sspn(line)
    assert contents(snapshot("out")) == contents(snapshot("expected"))


# The process kills itself in the middle of its sixth picture, the third image's overlay.
KILLED_BATCH = """
import os, signal, sys
from PIL import Image
from sklearn_sspn._cli import main

save, saved = Image.Image.save, []

def save_half(picture, path, *arguments, **options):
    save(picture, path, *arguments, **options)
    saved.append(path)
    if len(saved) == 6:
        os.truncate(path, os.path.getsize(path) // 2)
        os.kill(os.getpid(), signal.SIGKILL)

Image.Image.save = save_half
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_batch_leaves_only_whole_files_and_is_resumed(farm, sspn, snapshot):
    sspn("predict model.sspn farm/images -o expected")
    expected = contents(snapshot("expected"))
    command = [sys.executable, "-c", KILLED_BATCH, *PREDICT.split()]
    assert subprocess.run(command, timeout=300).returncode == -9
    left = snapshot("out")
    assert len(left) == 4
    assert contents(left).items() <= expected.items()
    assert "2 predicted, 2 already done" in sspn(PREDICT).err
    assert contents(snapshot("out")) == expected
    assert {Path(name).stem for name in changed(left, snapshot("out"))} == set("cd")


def edit(path):
    Image.new("RGB", (24, 20), "red").save(path)
    return Path(path).read_bytes()


@pytest.mark.parametrize("n_writes", range(1, 7))
@pytest.mark.parametrize("earlier", ["", "--boundary-factor 1000"])
def test_an_edit_survives_whichever_write_failed(farm, sspn, monkeypatch, n_writes, earlier):
    line, replace, calls = "predict model.sspn farm/images/a.png -o out", os.replace, []
    if earlier:
        sspn(f"{line} {earlier}")

    def full_disk(*paths):
        calls.append(paths)
        if len(calls) >= n_writes:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full_disk)
        failed = main([*line.split(), "--overwrite"])
    assert failed == (len(calls) >= n_writes)
    Path("out/masks").mkdir(exist_ok=True)
    edited = edit("out/masks/a.png")
    sspn(line, status=1)
    assert Path("out/masks/a.png").read_bytes() == edited


def test_an_edit_during_the_prediction_survives(farm, sspn, monkeypatch):
    sspn(f"{PREDICT} --no-overlays")
    edits = []

    def overlay_slowly(*arguments, **options):
        edits.append(edit("out/masks/a.png"))
        return overlay(*arguments, **options)

    monkeypatch.setattr("sklearn_sspn.plot._overview.overlay", overlay_slowly)
    assert "a.png has changed since" in sspn(PREDICT, status=1).err
    assert Path("out/masks/a.png").read_bytes() == edits[0]


def test_a_folder_is_shared_only_with_the_same_model(farm, sspn, monkeypatch):
    second = "predict model.sspn farm/images/b.png -o out --no-overlays"
    printed = []

    def overlay_slowly(*arguments, **options):
        printed.append(sspn(f"{second} --method pixel --overwrite", status=1).err)
        printed.append(sspn(second).err)
        return overlay(*arguments, **options)

    monkeypatch.setattr("sklearn_sspn.plot._overview.overlay", overlay_slowly)
    sspn("predict model.sspn farm/images/a.png -o out")
    assert "Another sspn is writing to" in printed[0]
    assert "1 predicted" in printed[1]
    sspn(f"{second} --method pixel --overwrite")


@pytest.mark.skipif(sys.platform == "win32", reason="whole paths are shorter there")
@pytest.mark.parametrize("stem", ["x" * 250, "é" * 125])
def test_names_as_long_as_can_be(farm, sspn, refused, stem):
    Path("long").mkdir()
    for last in "ab":
        shutil.copy(f"farm/images/{last}.png", f"long/{stem}{last}.png")
    line = "predict model.sspn long -o out --parses"
    assert "2 predicted" in sspn(line).err
    assert Path(f"out/masks/{stem}a.png").exists()
    assert len(list(Path("out/parses").iterdir())) == 2
    assert "2 already done" in sspn(line).err
    refused(f"{line} --method pixel", "2 result(s) from another model")
    assert "warning" not in sspn(f"{line} --method pixel --overwrite").err


def test_a_files_name_is_not_reworded(farm, sspn):
    Path("farm/images/snap=False `ignore`.png").write_text("damaged")
    assert "snap=False `ignore`.png" in sspn(PREDICT, status=1).err


def test_a_folder_is_predicted_without_the_command(farm, sspn, capsys):
    Path("farm/images/e.png").write_bytes(b"no picture")
    notes, errors = [], []
    outcomes = predict_folder(
        SavedModel(Path("model.sspn")),
        [Path("farm/images")],
        Path("out"),
        PredictOptions(objects=True),
        FileRunner(Workers(), notes.append, errors.append),
    )
    assert tuple(capsys.readouterr()) == ("", "")
    assert list(outcomes.values()) == [FileOutcome.NEW] * 4 + [FileOutcome.FAILED]
    assert [note.split()[0] for note in notes] == ["No", "objects.csv"]
    assert ["e.png" in error for error in errors] == [True]
    printed = sspn("predict model.sspn farm/images -o out --objects", status=1)
    assert "4 already done, 1 failed" in printed.err
