"""Each job that the window is for, on images whose right answer is known."""

import os
import signal
import subprocess
import sys
import textwrap
from importlib.resources import files

import nibabel
import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from sklearn_sspn.io import load_folder, load_model, read_image

ROWS, COLUMNS = np.indices((80, 100))
CENTRES = [(20, 20), (20, 70), (58, 30), (58, 75)]
DISCS = np.select([np.hypot(ROWS - y, COLUMNS - x) < 11 for y, x in CENTRES], [1, 2, 3, 4])
TRUTH = (DISCS > 0) + 1  # as the layers number the classes


def noisy(levels, seed=0):
    return (levels + np.random.default_rng(seed).normal(40, 4, levels.shape)).astype(np.uint8)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cells").mkdir()
    for seed, name in enumerate(["<b>a&.png" if os.name == "posix" else "a.png", "b.png"]):
        Image.fromarray(noisy(150 * (DISCS > 0), seed)).save(tmp_path / "cells" / name)
    return tmp_path / "cells"


def paint_both(user, tools=(0, 1)):
    user.stroke(tools[0], (39, 5), (39, 95))
    user.stroke(tools[0], (4, 35), (20, 35), (35, 28))
    user.stroke(tools[1], (20, 13), (20, 27))
    user.stroke(tools[1], (51, 75), (65, 75))


def is_right(result):
    return (result == TRUTH).mean() > 0.95


def test_paint_undo_pause_and_find_doubt(user, folder):
    Image.fromarray(noisy(75 * (DISCS > 0) + 75 * (DISCS == 1))).save(folder / "b.png")
    user.open(folder)
    paint_both(user)
    assert is_right(first := user.result())

    user.click(user.paint.add)
    user.type(user.paint.names[2], "<i>dead</i>")
    user.stroke(2, (58, 25), (58, 35))
    assert (user.result()[DISCS == 3] == 3).sum() > (user.strokes == 3).sum() > 0
    user.click(user.paint.undo)
    assert is_right(user.result())
    assert user.result().max() == 2

    user.type(user.paint.names[0], "<i>dead</i>")
    assert user.widget.error.text() == "There is a class called <i>dead</i> already."
    assert user.paint.names[0].text() == "background"
    assert {label.textFormat() for label in user.widget.findChildren(QLabel)} == {
        Qt.TextFormat.PlainText
    }

    user.click(user.paint.live)
    user.stroke(2, (58, 25), (58, 35))
    user.wait(lambda: load_strokes(folder).max() == 2)
    assert "paused" in user.widget.hint.text()
    assert user.widget.canvas.result.data.max() == first.max()
    user.click(user.paint.live)
    user.wait(lambda: user.widget.is_current)
    assert user.result().max() == 3

    user.click(user.paint.doubt)
    user.result()
    doubt = user.widget.canvas.doubt
    assert doubt.visible
    assert doubt.data[user.strokes > 0].max() == 0 < doubt.data.max()

    user.viewer.scene.camera.center = (900, 900)
    user.click(user.paint.here)
    user.wait(lambda: user.widget.canvas.has_ring)
    (point,) = user.viewer.layers["paint here"].data.astype(int)
    assert user.strokes[tuple(point)] == 0
    np.testing.assert_allclose(user.viewer.scene.camera.center[-2:], point)
    user.widget.canvas.hide_ring()
    user.click(user.paint.anywhere)  # only the other image has grey discs
    user.wait(lambda: user.widget.canvas and user.widget.canvas.has_ring)
    assert user.widget.images.currentText() == "b.png"


def load_strokes(folder):
    paths = sorted(folder.glob("sspn_strokes/classes/[!.]*"))
    return read_image(paths[0]) if paths else np.array([-1])


def test_step_through_a_folder_and_come_back(user, folder):
    Image.fromarray(np.uint8(DISCS == 2)).save(folder / "b_mask.png")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    user.open(folder)
    user.type(user.paint.names[1], "cell")
    paint_both(user)
    painted = user.strokes.copy()
    user.click(user.widget.next)
    user.see_image()
    user.click(user.paint.undo)  # which must not reach back to the other image
    user.widget.canvas.strokes.redo()
    assert not user.strokes.any()
    assert is_right(user.result())
    np.testing.assert_array_equal(user.viewer.layers["b.png"].data, read_image(folder / "b.png"))

    user.open(folder)
    assert [line.text() for line in user.paint.names] == ["background", "cell"]
    np.testing.assert_array_equal(user.strokes, painted)
    assert is_right(user.result())
    with pytest.warns(UserWarning, match="without a mask|other mask"):
        data = load_folder(folder)
    np.testing.assert_array_equal(data.masks[0], painted.astype(int) - 1)
    assert data.mask_format.class_names == {0: "background", 1: "cell"}

    user.widget.masks.actions()[0].trigger()
    user.see_image()
    user.click(user.widget.next)
    user.see_image()
    np.testing.assert_array_equal(user.strokes, 3 * (DISCS == 2))
    assert {path: path.read_bytes() for path in before} == before


def test_rules_from_menus_and_from_text(user, folder):
    user.open(folder)
    user.stroke(0, (39, 5), (39, 95))
    user.stroke(1, (20, 13), (20, 27))
    assert is_right(user.result())
    rules = user.widget.rules
    user.widget.tabs.setCurrentIndex(1)

    def add(relation, first="object", second="background"):
        for menu, text in (rules.first, first), (rules.relation, relation), (rules.second, second):
            user.choose(menu, text)
        user.click(rules.add)

    add("occurs only once")
    assert "most=1" in rules.text.toPlainText()
    assert ((user.result() == 2) == (DISCS == 1)).mean() > 0.97
    user.click(rules.remove)
    assert is_right(user.result())

    add("lies above")
    assert rules.rules.item(0).text() == "object lies above background"
    assert (np.diff(user.result().astype(int), axis=0) <= 0).all()
    user.stroke(1, (58, 25), (58, 35))  # below some background, against the rule
    user.wait(user.widget.error.text)
    user.widget.tabs.setCurrentIndex(1)
    user.click(rules.remove)
    user.wait(lambda: not user.widget.error.text())

    add("lies inside", second="object")
    assert rules.error.text()
    add("lies inside")
    assert "nested" in rules.text.toPlainText()
    assert is_right(user.result())

    rules.text.setPlainText("Scene -> background objekt")
    user.wait(rules.error.text)
    assert "line 1, column 21" in rules.error.text()
    assert "nested" in user.widget.session.store.settings.grammar
    rules.text.setPlainText("Scene -> background object+ [most=2]")
    user.wait(lambda: not rules.error.text())
    assert set(np.unique(DISCS[user.result() == 2])) - {0} == {1, 3}


def test_count_split_join_and_delete_objects(user, folder):
    user.open(folder)
    user.choose(user.paint.kind, "separate, counted objects")
    user.see_image()
    paint_both(user, ("background", "object"))

    def count():
        n_objects = len(np.unique(user.result())) - 1
        assert user.widget.hint.text().startswith(f"{n_objects} object")
        return n_objects

    assert count() == 4
    user.stroke("split", (6, 70), (34, 70))
    user.wait(lambda: count() == 5)
    assert 0 != user.result()[20, 64] != user.result()[20, 76] != 0
    user.stroke("join", (20, 64), (20, 76))
    user.wait(lambda: count() == 4)
    assert user.result()[20, 64] == user.result()[20, 76] != 0
    user.stroke("delete", (58, 30))
    user.wait(lambda: user.result()[58, 30] == 0)
    user.click(user.paint.undo)
    user.wait(lambda: user.result()[58, 30] != 0)
    assert count() == 4

    user.click(user.paint.accept)
    user.result()
    user.widget.tabs.setCurrentIndex(2)
    user.click(user.model.fit)
    user.finish_task()
    assert "held-out" in user.model.scores.text()
    assert load_model(user.model.path).predict([folder / "b.png"])[0].max() == 4


def test_correct_and_accept_a_volume(user, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    volume = noisy(np.repeat(150 * (DISCS > 0)[None], 5, axis=0))
    nibabel.Nifti1Image(volume.T, np.diag([-1.0, -1.0, 3.0, 1.0])).to_filename(folder / "a.nii.gz")
    user.open(folder)
    paint_both(user)
    user.stroke(0, (58, 25), (58, 35))
    (shown,) = user.result()
    assert (shown[user.strokes[2] > 0] == user.strokes[2][user.strokes[2] > 0]).all()
    user.click(user.paint.accept)
    np.testing.assert_array_equal(user.strokes[2], shown)
    assert not user.strokes[[0, 1, 3, 4]].any()

    user.viewer.dims.set_current_step(0, 4)
    assert user.result()[0, 20, 20] == 2
    assert user.widget.canvas.result.data_to_world((0, 0, 0))[0] == user.viewer.dims.point[0] == 12
    user.click(user.paint.accept_all)
    user.wait(lambda: user.strokes.all())
    painted = user.strokes.copy()
    np.testing.assert_array_equal(painted[2], shown)

    # This replaces the layers of a volume that is being drawn.
    user.choose(user.paint.kind, "separate, counted objects")
    user.see_image()
    assert not user.strokes.any()
    user.widget.shut_down()
    np.testing.assert_array_equal(load_folder(folder).masks[0], painted - 1)


def test_fit_cancel_save_open_and_apply(user, folder, tmp_path):
    user.open(folder)
    user.type(user.paint.names[1], "cell")
    paint_both(user)
    user.widget.tabs.setCurrentIndex(2)
    model = user.model
    user.click(model.fit)
    user.wait(lambda: model._process)
    user.click(model.cancel)
    assert (model.is_busy, model.path) == (False, None)

    steps = []
    model.progress.valueChanged.connect(steps.append)
    user.click(model.fit)
    user.finish_task()
    assert max(steps) > 0
    assert "held-out" in model.scores.text()
    assert "cell: " in model.scores.text()

    user.answer(model.save, folder / "b.png")
    assert "exists" in model.error.text()
    user.answer(model.save, tmp_path / "mine")
    assert is_right(load_model(tmp_path / "mine.sspn").predict([folder / "b.png"])[0] + 1)

    (other := tmp_path / "other" / "predictions").mkdir(parents=True)
    Image.fromarray(noisy(150 * (DISCS > 0), 5)).save(other.parent / "c.png")
    user.open(other.parent)
    user.widget.tabs.setCurrentIndex(2)
    user.answer((model := user.model).open, tmp_path / "mine.sspn")
    user.finish_task()
    user.answer(model.apply, other.parent)
    user.finish_task()
    assert is_right(read_image(other.parent / "predictions_2" / "masks" / "c.tif") + 1)

    user.click(model.shown)
    assert [line.text() for line in user.paint.names] == ["background", "cell"]
    assert is_right(user.result())
    user.stroke(0, (58, 25), (58, 35))
    assert user.result()[58, 30] == 1


def test_the_plugins_menu_takes_an_open_layer(user, tmp_path):
    image = noisy(150 * (DISCS > 0))
    layer = user.viewer.add_image(image, scale=(0.5, 0.5), translate=(30, -7), name="my cells")
    dock, widget = user.viewer.window.add_plugin_dock_widget("sklearn-sspn", "Paint and segment")
    user.take(widget)
    paint_both(user)
    assert is_right(user.result())
    np.testing.assert_allclose(widget.canvas.result.extent.world, layer.extent.world)
    painted = user.strokes.copy()
    user.viewer.window.remove_dock_widget(dock)
    assert list(user.viewer.layers) == [layer]
    data = load_folder(tmp_path / "sspn_images")
    np.testing.assert_array_equal(data.images[0], image)
    np.testing.assert_array_equal(data.masks[0], painted.astype(int) - 1)


def test_a_large_image_is_predicted_where_it_is_seen(user, tmp_path):
    Image.fromarray(noisy(np.tile(150 * (DISCS > 0), (10, 10)))).save(tmp_path / "a.png")
    user.open(tmp_path / "a.png")
    camera = user.viewer.scene.camera
    camera.zoom, camera.center = 5, (40, 50)
    paint_both(user)
    camera.center = (440, 550)
    result, window = user.result(), user.widget.canvas.window
    assert result.size < 200**2
    assert all(part.start < at < part.stop for part, at in zip(window, (440, 550), strict=True))
    assert (result == np.tile(TRUTH, (10, 10))[window]).mean() > 0.9


def test_images_of_other_sizes_and_channels(user, tmp_path):
    shapes = {"a": (30, 40), "b": (50, 20), "c": (30, 40, 3), "d": (30, 40, 2), "e": (8, 4200)}
    for name, shape in shapes.items():
        np.save(tmp_path / f"{name}.npy", noisy(np.zeros(shape)))
    user.open(tmp_path)
    for i, shape in enumerate(shapes.values()):
        user.widget.go_to(i)
        user.see_image()
        images = user.viewer.layers[:-3]
        assert len(images) == (2 if shape[2:] == (2,) else 1)
        assert user.strokes.shape == images[0].data.shape[:2] == shape[:2]


def test_strokes_outlast_a_failing_disk_and_a_killed_learner(user, folder):
    user.open(folder)
    (blocked := folder / "sspn_strokes" / "classes").touch()
    paint_both(user)
    user.wait(user.widget.unsaved.text)
    painted = user.strokes.copy()
    for step in user.widget.next, user.widget.back:
        user.click(step)
        user.see_image()
    np.testing.assert_array_equal(user.strokes, painted)
    user.widget.session._learner._process.kill()
    user.wait(lambda: "has stopped" in user.widget.hint.text())
    blocked.unlink()
    user.stroke(0, (75, 5), (75, 20))
    assert is_right(user.result())
    assert user.widget.unsaved.text() == ""
    np.testing.assert_array_equal(load_strokes(folder), user.strokes.astype(int) - 1)


@pytest.mark.parametrize("ending", ["close", "crash"])
def test_the_command_keeps_strokes_however_it_ends(folder, ending):
    script = """
        import glob, os, signal, sys, napari
        from qtpy.QtCore import QTimer
        from benchmarks.window import drag, wait
        from sklearn_sspn._cli import main

        def paint():
            viewer = napari.current_viewer()
            wait(lambda: "strokes" in viewer.layers)
            drag(viewer, viewer.layers["strokes"], (40, 10), (40, 90))
            if sys.argv[2] == "crash":
                wait(lambda: glob.glob(f"{sys.argv[1]}/sspn_strokes/classes/*"))
                os.kill(os.getpid(), signal.SIGKILL)
            viewer.window._qt_window.close()

        def run(run=napari.run):
            QTimer.singleShot(0, paint)
            run()

        napari.run = run
        sys.exit(main(["label", sys.argv[1]]))
    """
    command = [sys.executable, "-c", textwrap.dedent(script), str(folder), ending]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == (-signal.SIGKILL if ending == "crash" else 0), done.stderr
    assert "Traceback" not in done.stderr
    assert (load_strokes(folder)[40, 20:80] == 0).all()


def test_the_manifest_passes_naparis_check():
    command = [sys.executable, "-m", "npe2", "validate", "--imports"]
    done = subprocess.run([*command, files("sklearn_sspn") / "napari.yaml"], capture_output=True)
    assert b"valid!" in done.stdout, done
    assert done.returncode == 0
