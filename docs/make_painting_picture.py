"""Take the screenshot in ``painting.rst``. Run it from the project's root, with the napari extra.

xvfb-run -a -s "-screen 0 1280x900x24" python -m docs.make_painting_picture
"""

import tempfile
from pathlib import Path

import napari
from PIL import Image
from skimage import data

from benchmarks.window import click, drag, pause, wait
from sklearn_sspn._napari._store import PaintSettings, Store
from sklearn_sspn._napari._widget import dock

# Model-labelled, as (row, column).
STROKES = {
    "background": [
        [(10, 10), (12, 200), (8, 370)],
        [(90, 10), (90, 190), (92, 370)],
        [(35, 128), (70, 128)],
        [(35, 302), (70, 302)],
        [(160, 15), (225, 10), (228, 140), (290, 145)],
    ],
    "object": [
        [(45, 32), (62, 56)],
        [(35, 320), (55, 350)],
        [(115, 195), (134, 215)],
        [(175, 330), (198, 362)],
        [(255, 100), (275, 126)],
        [(252, 230), (275, 258)],
    ],
}

with tempfile.TemporaryDirectory() as folder:
    Image.fromarray(data.coins()).save(Path(folder, "coins.png"))
    viewer = napari.Viewer()
    viewer.window.resize(1150, 660)
    store = Store.open(Path(folder))
    store.settings = PaintSettings(instances=True)
    widget = dock(viewer, store)
    wait(lambda: widget.canvas)
    pause(0.5)
    viewer.reset_view()
    for tool, lines in STROKES.items():
        click(widget.paint.tools[tool])
        for points in lines:
            drag(viewer, widget.canvas.strokes, *points)
    wait(lambda: widget.is_current)
    widget.note.say("")  # which names the temporary folder
    pause(0.5)
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3)
    picture.save(Path(__file__).parent / "images" / "painting.png", optimize=True)
    widget.shut_down()
    viewer.close()
