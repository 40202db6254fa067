"""Time the napari window: from the end of a stroke to its picture, and the longest stall.

    xvfb-run -a -s "-screen 0 1280x900x24" python -m benchmarks.window

The view is 512x512 pixels of an image of that size, of a 100-megapixel image, and of a volume.
These are times by the clock, so the machine should be idle. Without a graphics card, most of a
stall is napari drawing, so the same strokes are also timed without the plugin.
"""

import argparse
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
import tifffile
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from skimage import data

from sklearn_sspn._napari._store import Store
from sklearn_sspn._napari._widget import dock

CASES = {"512x512": (512, 512), "100 megapixels": (10_000, 10_000), "volume": (64, 512, 512)}
LEFT = Qt.MouseButton.LeftButton


def pause(seconds):
    """Let the window work. Unlike ``QTest.qWait``, this lets other threads work too."""
    loop = QEventLoop()
    QTimer.singleShot(round(1000 * seconds), loop.quit)
    loop.exec()


def wait(condition, seconds=300):
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            raise TimeoutError(f"Still not so after {seconds} s: {condition}")
        pause(0.002)


def click(widget):
    assert widget.isVisible()
    assert widget.isEnabled()
    QTest.mouseClick(widget, LEFT, pos=QPoint(8, widget.height() // 2))


def drag(viewer, layer, *points):
    """Drag the mouse through some (row, column) of a layer's slice."""
    surface, camera = viewer.window._qt_viewer.canvas.native, viewer.scene.camera
    places = []
    for point in points:
        world = layer.data_to_world((0,) * (layer.ndim - 2) + tuple(point))[-2:]
        y, x = np.subtract(world, camera.center[-2:]) * camera.zoom
        places.append(QPoint(round(x + surface.width() / 2), round(y + surface.height() / 2)))
    QTest.mousePress(surface, LEFT, pos=places[0])
    for place in places[1:]:
        pause(0.02)  # napari drops moves that come sooner
        QTest.mouseMove(surface, place)
    pause(0.02)
    QTest.mouseRelease(surface, LEFT, pos=places[-1])


class Stalls:
    """The longest time for which the window has answered no event."""

    def __init__(self):
        self.timer = QTimer(interval=2)
        self.timer.timeout.connect(self.tick)
        self.timer.start()
        self.longest, self.last = 0.0, time.perf_counter()

    def tick(self):
        now = time.perf_counter()
        self.longest, self.last = max(self.longest, now - self.last), now

    def take(self):
        self.tick()
        longest, self.longest = self.longest, 0.0
        return longest


def measure(shape, folder, n_strokes):
    tile = data.camera()
    image = np.tile(tile, (*shape[:-2], *(-(-n // 512) for n in shape[-2:])))
    tifffile.imwrite(folder / "a.tif", image[..., : shape[-2], : shape[-1]], tile=(256, 256))
    corner = shape[-1] // 1024 * 512
    viewer = napari.Viewer()
    viewer.window.resize(1280, 900)
    pause(1)
    stalls, widget = Stalls(), dock(viewer, Store.open(folder))
    stalls.take()
    wait(lambda: widget.canvas)
    pause(0.5)
    # The view then has the area of 512x512 pixels, though the canvas is not square.
    width, height = (surface := viewer.window._qt_viewer.canvas.native).width(), surface.height()
    viewer.scene.camera.zoom = np.sqrt(width * height) / 512
    viewer.scene.camera.center = (corner + 255.5,) * 2
    wait(lambda: widget.is_current and widget.canvas.window == widget.canvas.view())
    figures = {"opening": stalls.take()}

    rng, strokes = np.random.default_rng(0), widget.canvas.strokes
    starts, delays = rng.integers(70, 410, (n_strokes + 2, 2)), []
    for i, (y, x) in enumerate(starts):
        click(widget.paint.tools[int(tile[y, x : x + 30].mean() < 100) if i > 1 else i])
        drag(viewer, strokes, corner + np.array([y, x]), corner + np.array([y, x + 30]))
        start = time.perf_counter()
        wait(lambda: widget.is_current)
        QApplication.processEvents()  # which draws
        delays.append(time.perf_counter() - start)
        pause(0.5)
        if i == 1:
            figures["first"] = delays[-1]
    figures |= {"median": np.median(delays[2:]), "slowest": max(delays[2:])}
    figures |= {"painting": stalls.take(), "pixels": widget.canvas.labels.size}

    picture = viewer.layers[0]
    widget.shut_down()
    viewer.layers.append(picture)
    strokes = viewer.add_labels(np.zeros(shape, np.uint8))
    strokes.mode, strokes.brush_size = "paint", 5
    viewer.scene.camera.zoom = np.sqrt(width * height) / 512
    viewer.scene.camera.center = (corner + 255.5,) * 2
    pause(1)
    stalls.take()
    for y, x in starts[:4] + corner + 9:
        drag(viewer, strokes, (y, x), (y, x + 30))
        pause(0.2)
    figures["napari"] = stalls.take()
    viewer.close()
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=" or ".join(CASES))
    parser.add_argument("--strokes", type=int, default=10)
    options = parser.parse_args()
    print(f"{'':26}{'stroke to picture (s)':>27}{'longest stall (s)':>36}")
    columns = "first", "median", "slowest", "opening", "painting", "napari"
    print(f"{'':16}{'pixels':>10}" + "".join(f"{title:>10}" for title in columns))
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(CASES[name], Path(folder), options.strokes)
        cells = "".join(f"{figures[title]:10.3f}" for title in columns)
        print(f"{name:16}{figures['pixels']:10,}{cells}", flush=True)


if __name__ == "__main__":
    main()
