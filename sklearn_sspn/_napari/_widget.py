"""The plugin's widget, which ties the tabs, the layers and the session together."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QFileDialog, QMenu, QPushButton, QScrollArea, QTabWidget, QWidget

from sklearn_sspn._batch import error_text
from sklearn_sspn._formats import read_raster
from sklearn_sspn._napari._canvas import ViewerLayers
from sklearn_sspn._napari._controls import Relay, Text, button, column, menu, row
from sklearn_sspn._napari._model_tab import ModelTab
from sklearn_sspn._napari._paint_tab import PaintTab
from sklearn_sspn._napari._rules_tab import RulesTab, with_grammar
from sklearn_sspn._napari._session import MARK, Page, Request, Session
from sklearn_sspn._napari._store import MOST_OBJECTS, PaintSettings, Store, check_objects
from sklearn_sspn._utils import Array, Window
from sklearn_sspn.interactive._internal import edit_objects, strokes_shape
from sklearn_sspn.io._internal import STROKES

# What to say if an edit finds nothing to do.
_EDITS = {
    "split": "Nothing was split. Draw the line right across an object.",
    "join": "Nothing was joined. Draw a line that touches both parts.",
    "delete": "Nothing was deleted. Click on an object.",
}
_IN_THE_RING = "Paint what you see inside the red ring."
_MOVING_PAUSE_MS = 120
_MOST_ACCEPTED_PIXELS = 2**24  # napari remembers each one's place, for Undo


def dock(viewer: Any, store: Store) -> "PaintWidget":
    """Add the widget to a viewer, with a store's first image."""
    widget = PaintWidget(viewer)
    viewer.window.add_dock_widget(widget, name="Paint and segment")
    widget.use(store)
    return widget


class PaintWidget(QWidget):
    """Paint strokes, and see the segmentation that they teach."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        # napari hands plugins a proxy, through which a layer would not be itself.
        self.viewer = viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.session: Session | None = None
        self.canvas: ViewerLayers | None = None
        self._spare: ViewerLayers | None = None  # between two images
        self.is_current = False  # whether the result is that of the strokes and the view
        self._relay = Relay(self)
        self._shown_by: Any = None
        self._asked: Window | None = None
        self._target: Any = None  # the pixel to go to, once its image is open
        self._brush_size, self._is_ready = 5, False
        self._last_id = 1  # among the strokes of objects
        # What to do with the result of a window, as soon as that is up to date.
        self._waiting: list[tuple[Window, Callable[[Window, Array], None]]] = []
        self._build()
        self._moving = QTimer(self, singleShot=True, interval=_MOVING_PAUSE_MS)
        self._moving.timeout.connect(self._follow_view)
        self._stroke_ended = QTimer(self, singleShot=True, interval=0)
        self._stroke_ended.timeout.connect(self._take_stroke)
        camera, dims = viewer.scene.camera.events, viewer.dims.events
        for event in camera.center, camera.zoom, dims.point, dims.order, dims.ndisplay:
            event.connect(self._moved)
        viewer.layers.events.removed.connect(self._layer_removed)
        if self._chosen_layers():
            QTimer.singleShot(0, self.open_layer)

    def _build(self) -> None:
        self.paint, self.rules, self.model = paint, _, _ = PaintTab(), RulesTab(), ModelTab()
        self.tabs = QTabWidget()
        for title, tab in ("1. Paint", paint), ("2. Rules", self.rules), ("3. Model", self.model):
            area = QScrollArea(widgetResizable=True, frameShape=QScrollArea.Shape.NoFrame)
            area.setWidget(tab)
            self.tabs.addTab(area, title)
        self.sources = QMenu(self)
        self.sources.addAction("A folder of images…", self._choose_folder)
        self.sources.addAction("The selected image layer", self.open_layer)
        self.masks = self.sources.addMenu("This folder's masks")
        self.masks.addAction("They are strokes: 0 is unpainted", partial(self._add_masks, True))
        self.masks.addAction("They are full masks: 0 is a class", partial(self._add_masks, False))
        opener = QPushButton("Open")
        opener.setMenu(self.sources)
        self.images = menu()
        self.images.activated.connect(self.go_to)
        self.back = button("<", lambda: self.go_to(self.images.currentIndex() - 1))
        self.next = button(">", lambda: self.go_to(self.images.currentIndex() + 1))
        self.hint = Text("Open a folder of images, or an image layer.")
        self.note, self.error, self.unsaved = Text(), Text(is_error=True), Text(is_error=True)
        top = row(opener, self.back, self.images, self.next, stretch=2)
        column(self, top, self.hint, self.tabs, self.error, self.unsaved, self.note, margin=4)
        self.hint.setMinimumHeight(
            2 * self.fontMetrics().lineSpacing() + 4
        )  # so that nothing jumps
        self.layout().setStretchFactor(self.tabs, 1)
        self.setMinimumWidth(340)

        paint.kind.activated.connect(lambda i: self._change(instances=bool(i)))
        paint.named.connect(self._name)
        paint.tool_chosen.connect(self._take_tool)
        paint.undo.clicked.connect(lambda *_: self.canvas and self.canvas.strokes.undo())
        paint.live.toggled.connect(lambda *_: self._ask())
        paint.doubt.toggled.connect(lambda *_: self._ask())
        paint.here.clicked.connect(lambda *_: self._suggest(self.images.currentIndex()))
        paint.anywhere.clicked.connect(lambda *_: self._suggest(None))
        paint.accept.clicked.connect(lambda *_: self._accept_shown())
        paint.accept_all.clicked.connect(lambda *_: self._accept_all())
        self.rules.changed.connect(lambda new: self._change(grammar=new.grammar, rules=new.rules))
        self.model.shown_changed.connect(self._use_model)
        self._display()

    def _display(self) -> None:
        settings = PaintSettings() if self.session is None else self.session.store.settings
        self.paint.display(settings)
        self.rules.display(settings)
        self.model.display()
        for widget in self.paint, self.rules, self.images, self.masks:
            widget.setEnabled(self.session is not None)
        self.tabs.setTabEnabled(1, not settings.instances)
        self.back.setEnabled(self.images.currentIndex() > 0)
        self.next.setEnabled(self.images.currentIndex() < self.images.count() - 1)

    # Folders and images

    def use(self, store: Store, shown_by: Any = None) -> None:
        """Work on a store. If a layer of the user's shows its one image, that is `shown_by`."""
        self.shut_down()
        self._relay, self._shown_by = Relay(self), shown_by
        self.session = self.model.session = Session(store, self._relay.send)
        # However the widget or Python ends, strokes are written first.
        self._close = weakref.finalize(self, self.session.close)
        self.destroyed.connect(self._close)
        self.images.addItems(store.names)
        note = f"Strokes are saved as you paint, in {store.folder / STROKES}."
        masks = " The folder has masks too. To go on from those, choose them under Open."
        self.note.say(note + masks * store.has_masks)
        self.go_to(0)

    def shut_down(self) -> None:
        """Save everything, end all work, and take the layers away."""
        self.model.stop()
        if self.session is not None:
            self._leave()
            self._drop_layers()
            self._relay.is_open = False
            self._close()
            self.session = self.model.session = None
            self.images.clear()

    def event(self, event: QEvent) -> bool:
        """Shut down when napari takes the widget away, or else paint would go unsaved."""
        is_orphan = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if is_orphan or event.type() == QEvent.Type.Close:
            self.shut_down()
        return bool(super().event(event))

    def open_layer(self) -> None:
        """Paint on the selected image layer. Several of one shape are taken as channels."""
        if not (layers := self._chosen_layers()):
            self.error.say("Select an image layer first.")
            return
        self._open_store(partial(_store_of, layers), layers[0])

    def _chosen_layers(self) -> list[Any]:
        layers = [layer for layer in self.viewer.layers if isinstance(layer, Image)]
        if canvas := self.canvas or self._spare:
            layers = [layer for layer in layers if not canvas.owns(layer)]
        chosen = [layer for layer in layers if layer in self.viewer.layers.selection] or layers[-1:]
        return [layer for layer in chosen if layer.data.shape == chosen[0].data.shape]

    def _choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "A folder of images"):
            self._open_store(partial(Store.open, Path(name)), None)

    def _open_store(self, open_store: Callable[[], Store], shown_by: Any) -> None:
        self.shut_down()
        self._display()
        self.hint.say("Opening…")
        self._relay.is_open = False
        self._relay = relay = Relay(self)

        def attempt() -> None:
            try:
                relay.send("store", open_store(), shown_by)
            except Exception as error:
                relay.send("unopened", error_text(error))

        threading.Thread(target=attempt, daemon=True).start()

    def on_store(self, store: Store, shown_by: Any) -> None:
        """Take a store that has been opened."""
        self.use(store, shown_by)

    def go_to(self, i: int) -> None:
        """Open one of the images."""
        assert self.session is not None
        self._leave()
        self.images.setCurrentIndex(i)
        self._display()
        self.error.say("")
        self.hint.say("Opening the image…")
        self.session.open(i)

    def _leave(self) -> None:
        canvas, self.canvas, self._waiting, self._asked = self.canvas, None, [], None
        self._set_current(False)
        if canvas is not None and self.session is not None:
            self._brush_size = canvas.strokes.brush_size
            self.session.keep(canvas.page)
            canvas.unload()
            self._spare = canvas

    def _drop_layers(self) -> None:
        if (spare := self._spare) is not None:
            self._spare = None
            spare.close()

    def on_opened(self, page: Page) -> None:
        """Show an image that has been read, unless another has been chosen since."""
        assert self.session is not None
        wanted = self.images.currentIndex(), self.session.store.settings.instances
        if (page.index, page.instances) != wanted or self.canvas is not None:
            return
        if (canvas := self._spare) is None or not canvas.suits(page):
            # A volume's slider makes napari draw while layers are half added, which can crash it.
            main_window = self.viewer.window.main_menu.window()
            main_window.setUpdatesEnabled(False)
            try:
                self._drop_layers()
                canvas = ViewerLayers(self.viewer, page, self._shown_by)
            finally:
                main_window.setUpdatesEnabled(True)
            strokes = canvas.strokes
            strokes.brush_size = self._brush_size
            strokes.events.paint.connect(self._painted)
            strokes.events.set_data.connect(self._refreshed)
            strokes.events.selected_label.connect(self._label_chosen)
            strokes.mouse_drag_callbacks.insert(0, self._pressed)
        canvas.load(page, self.images.currentText())
        self.canvas, self._spare = canvas, None
        self._last_id = max(page.last_id, 1)
        self._take_tool()
        if self._target is not None:
            self.canvas.point_at(self._target)
        self._target = None
        self._ask()

    def on_unopened(self, problem: str) -> None:
        """Say why an image or a folder cannot be opened."""
        self._drop_layers()
        self.hint.say("")
        self.error.say(problem)

    def _layer_removed(self, event: Any) -> None:
        if self.canvas and self.session and event.value is self.canvas.strokes:
            self.session.keep(self.canvas.page)
            QTimer.singleShot(0, self, self._lost_strokes)

    def _lost_strokes(self) -> None:
        self._leave()
        self._drop_layers()
        self.hint.say("The strokes are saved. Choose the image above to see them again.")

    def _add_masks(self, zero_is_unpainted: bool) -> None:
        assert self.session is not None
        self._leave()
        self.setEnabled(False)
        self.hint.say("Reading the masks…")
        self.session.add_masks(zero_is_unpainted)

    def on_added(self, problem: str) -> None:
        """Show the strokes that masks have been added to."""
        self.setEnabled(True)
        self._change()
        self.go_to(self.images.currentIndex())
        self.note.say(problem or "The masks are copied into the strokes, and stay as they were.")

    def on_saved(self, problem: str) -> None:
        """Warn for as long as strokes cannot be saved."""
        self.unsaved.say(problem and f"Not saved! {problem} The next stroke will try again.")

    # Settings

    def _change(self, **changes: Any) -> None:
        assert self.session is not None
        old = self.session.store.settings
        new = with_grammar(replace(old, **changes))
        self.session.change(new)
        self._display()
        if new.instances != old.instances:
            self.go_to(self.images.currentIndex())
        self._ask()

    def _name(self, label: int, text: str) -> None:
        assert self.session is not None
        try:
            self._change(classes=self.session.store.settings.named(label, text).classes)
        except ValueError as error:
            self._display()
            self.error.say(error_text(error))

    def _use_model(self) -> None:
        if self.session is None:
            return
        if not self.model.shown.isChecked():
            self.session.use_model(None, [])
        else:
            store, is_blank = self.session.store, self.canvas and not self.canvas.page.kept.any()
            try:
                settings, labels = store.with_classes(self.model.class_names, bool(is_blank))
            except ValueError as error:
                self.model.shown.setChecked(False)
                self.model.error.say(error_text(error))
                return
            self.session.use_model(self.model.path, labels)
            self._change(classes=settings.classes)
        self._ask()

    # Painting

    def _take_tool(self) -> None:
        if self.canvas is None:
            return
        strokes, tool = self.canvas.strokes, self.paint.tool
        self.viewer.layers.selection.active = strokes
        strokes.mode = "erase" if tool == "erase" else "paint"
        if tool != "erase":
            values = {"background": 1, "object": self._new_id(), **dict.fromkeys(_EDITS, MARK)}
            strokes.selected_label = tool + 1 if isinstance(tool, int) else values[tool]

    def _new_id(self) -> int:
        return min(self._last_id + 1, MOST_OBJECTS)

    def _label_chosen(self) -> None:
        """Follow napari's own choice of a label, as far as there is such a class."""
        if self.canvas and self.session and not self.canvas.page.instances:
            strokes, n_classes = self.canvas.strokes, len(self.session.store.settings.classes)
            if strokes.selected_label > n_classes:
                strokes.selected_label = n_classes
            self.paint.tools.get(strokes.selected_label - 1, self.paint.tools["erase"]).setChecked(
                True
            )

    def _pressed(self, strokes: Any, event: Any) -> None:
        """Start a new object, or go on with the one whose stroke is under the mouse."""
        if self.paint.tool == "object" and strokes.mode in ("paint", "fill", "polygon"):
            value = strokes.get_value(event.position, world=True) or 0
            strokes.selected_label = int(value) if 1 < value < MARK else self._new_id()
            self._last_id = max(self._last_id, strokes.selected_label)

    def _painted(self) -> None:
        self._set_current(False)
        self._stroke_ended.start()  # napari may announce a change before it makes it

    def _refreshed(self) -> None:
        """Look for changes. An undo says no more than this, and so does a move to another slice."""
        if self.canvas and self.session:
            self.session.keep(self.canvas.page)

    def on_changed(self) -> None:
        """Follow a change that no result has been asked for."""
        self._ask()

    def _take_stroke(self) -> None:
        """Follow a stroke. One that only points at objects is taken back, and edits those."""
        if self.canvas is None:
            return
        self.canvas.hide_ring()
        if self.paint.tool in _EDITS:
            window = self.canvas.view()
            if (mark := self.canvas.page.strokes[window] == MARK).any():
                self.canvas.strokes.undo()
                self._waiting.append((window, partial(self._edit, mark, str(self.paint.tool))))
        self._ask()

    def _edit(self, mark: Array, action: str, window: Window, objects: Array) -> None:
        assert self.canvas is not None
        old = self.canvas.page.kept[window].astype(np.int32) - 1
        new = edit_objects(old, objects, mark, action, self._last_id)
        self.note.say(_EDITS[action] if np.array_equal(new, old) else "")
        self._write(window, new + 1)

    def _accept_shown(self) -> None:
        if self.canvas and self.canvas.window:
            self._accept(self.canvas.window, self.canvas.labels)

    def _accept_all(self) -> None:
        if self.canvas is not None:
            shape = self.canvas.page.strokes.shape
            self._waiting.append((tuple(slice(0, n) for n in shape), self._accept))
            self._ask()

    def _accept(self, window: Window, labels: Array) -> None:
        assert self.canvas is not None
        old = self.canvas.page.strokes[window]
        self._write(window, np.where(old > 0, old, labels + 1))

    def _write(self, window: Window, values: Array) -> None:
        assert self.canvas is not None
        try:
            check_objects(values)
        except ValueError as error:
            self.error.say(error_text(error))
            return
        self._last_id = max(self._last_id, int(values.max()))
        self.canvas.write(window, values)

    # Results

    def _moved(self) -> None:
        self._moving.start()

    def _follow_view(self) -> None:
        if self.canvas is not None and self.canvas.view() != self._asked:
            self._ask()

    def _ask(self) -> None:
        """Ask for the result, unless updates are paused."""
        self._set_current(False)
        if self.canvas is None or self.session is None:
            return
        with_doubt = self.paint.doubt.isChecked()
        self.canvas.doubt.visible = with_doubt and not self.model.shown.isChecked()
        self._asked = self._next_window()
        self.session.ask(self.canvas.page, self._asked, with_doubt)
        if self._asked is None:
            self.hint.say("Updates are paused. Your strokes are still saved.")
        elif not self._is_ready:
            self.hint.say("Getting ready, which is slow the first time. You can paint already.")

    def _next_window(self) -> Window | None:
        assert self.canvas is not None
        if self._waiting:
            return self._waiting[0][0]
        return self.canvas.view() if self.paint.live.isChecked() else None

    def on_result(self, request: Request, result: Any, problem: str) -> None:
        """Show a result. If there is a problem instead, the last result stays."""
        canvas = self.canvas
        if canvas is None or self.session is None:
            return
        if (request.index, request.instances) != (canvas.page.index, canvas.page.instances):
            return
        self.error.say(problem)
        if problem:
            self._waiting.clear()
            self.hint.say("")
            return
        canvas.show(request.window, *result)
        if request.number != self.session.n_requests or self._stroke_ended.isActive():
            return
        if self._waiting and self._waiting[0][0] == request.window:
            self._waiting.pop(0)[1](request.window, result[0])
            self._ask()
        else:
            self._set_current(True)
            advice = _advice(canvas.page, result[0], self.model.shown.isChecked())
            self.hint.say(_IN_THE_RING if canvas.has_ring else advice)

    def _set_current(self, is_current: bool) -> None:
        self.is_current = is_current
        self.paint.accept.setEnabled(is_current)
        if is_current and self.canvas is not None:
            size, n_shown = self.canvas.page.strokes.size, self.canvas.labels.size
            self.paint.accept_all.setVisible(n_shown < size <= _MOST_ACCEPTED_PIXELS)

    def _suggest(self, i: int | None) -> None:
        if self.session is not None:
            self.hint.say("Looking for the best place…")
            self.session.suggest(i)

    def on_suggestion(self, _: None, place: Any, problem: str) -> None:
        """Go to the place that is most worth labelling."""
        self.error.say(problem)
        self.hint.say("" if problem else _IN_THE_RING)
        if problem:
            return
        if self.canvas is not None and self.canvas.page.index == place[0]:
            self.canvas.point_at(place[1])
        else:
            self.go_to(place[0])
            self._target = place[1]

    def on_starting(self) -> None:
        """Say that results will take a while."""
        self._is_ready = False

    def on_ready(self) -> None:
        """Note that results come quickly from now on."""
        self._is_ready = True

    def on_note(self, text: str) -> None:
        """Show a warning."""
        self.note.say(text)

    def on_error(self, text: str) -> None:
        """Show an error."""
        self.error.say(text)

    def on_ended(self, status: int) -> None:
        """Say that the process that learns has gone."""
        self.hint.say("Learning has stopped, perhaps for lack of memory. A stroke restarts it.")


def _advice(page: Page, labels: Array, is_saved_model: bool) -> str:
    """Say what a result holds, or what to do next."""
    if is_saved_model:
        return "This is the model's result. Paint over its mistakes."
    if page.instances and (n := len(np.unique(labels[labels > 0]))):
        where = "" if labels.size == page.strokes.size else " in view"
        return f"{n:,} object{'s' * (n != 1)}{where}. Correct what is wrong."
    if page.instances:
        return "Paint some background, and one stroke in each of a few objects."
    if labels.min() == labels.max():
        return "Choose each class in turn, and paint a stroke of it on the image."
    return "Paint over what is wrong, until the result is right."


def _store_of(layers: list[Any]) -> Store:
    """Open a layer's own file if that holds the same pixels, and otherwise a copy of the layer."""
    first = layers[0]
    arrays = [np.asarray(layer.data[0] if layer.multiscale else layer.data) for layer in layers]
    image = arrays[0] if first.rgb or len(layers) == 1 else np.stack(arrays, axis=-1)
    if first.ndim > 4:
        raise ValueError(f"{first.name} has {first.ndim} axes. Split it into its channels first.")
    if (path := first.source.path) and Path(path).exists():
        is_same = False
        with suppress(ValueError, ImportError):
            is_same = np.array_equal(read_raster(path).image(), image)
        if is_same and len(strokes_shape(path)) == first.ndim:
            return Store.open(Path(path))
    return Store.of_array(image, first.name, image.ndim > first.ndim)
