"""A real napari, and someone who works it with the mouse. Run these with ``tox -e napari``."""

import napari
import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog

from benchmarks.window import click, drag, pause, wait
from sklearn_sspn._napari._store import Store
from sklearn_sspn._napari._widget import dock


class User:
    click, wait = staticmethod(click), staticmethod(wait)

    def __init__(self, monkeypatch):
        self.monkeypatch, self.widget = monkeypatch, None
        self.viewer = napari.Viewer()
        self.viewer.window.resize(1280, 900)

    def open(self, folder):
        if self.widget is not None:
            self.viewer.window.remove_dock_widget(self.widget)
        self.take(dock(self.viewer, Store.open(folder)))

    def take(self, widget):
        self.widget, self.paint, self.model = widget, widget.paint, widget.model
        self.see_image()

    def see_image(self):
        wait(lambda: self.widget.canvas or self.widget.error.text())
        pause(0.1)

    def stroke(self, tool, *points):
        self.widget.tabs.setCurrentIndex(0)
        click(self.paint.tools[tool])
        drag(self.viewer, self.widget.canvas.strokes, *points)
        pause(0.01)

    def type(self, line, text):
        line.selectAll()
        QTest.keyClicks(line, text)
        QTest.keyClick(line, Qt.Key.Key_Return)

    def choose(self, menu, text):
        index = menu.findText(text)
        assert index >= 0
        menu.setCurrentIndex(index)
        menu.activated.emit(index)

    def answer(self, button, path):
        """Press a button, and choose a path in the dialog that it opens."""
        self.monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))
        for name in "getOpenFileName", "getSaveFileName":
            self.monkeypatch.setattr(QFileDialog, name, lambda *_: (str(path), ""))
        click(button)

    def finish_task(self):
        wait(lambda: not self.model.is_busy)
        assert self.model.error.text() == ""

    @property
    def strokes(self):
        return self.widget.canvas.strokes.data

    def result(self):
        """Wait for the result to be up to date, and return what its layer holds."""
        widget = self.widget

        def is_settled():
            canvas = widget.canvas
            is_kept = canvas and np.array_equal(canvas.page.kept, canvas.page.strokes)
            return is_kept and widget.is_current and canvas.window == canvas.view()

        while True:
            wait(lambda: is_settled() or widget.error.text())
            assert widget.error.text() == ""
            # Word of a change may still be on its way.
            done = []
            widget.session.when_saved(lambda done=done: done.append(True))
            wait(done.copy)
            pause(0.01)
            if is_settled():
                return widget.canvas.result.data.copy()


@pytest.fixture
def user(qtbot, tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    user = User(monkeypatch)
    yield user
    if user.widget is not None:
        user.widget.shut_down()
    user.viewer.close()
