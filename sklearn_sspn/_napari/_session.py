"""What goes on behind the window: reading images, saving strokes, and asking for results.

Every method but `Session.close` returns at once. Answers come as messages, from other threads.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._batch import error_text
from sklearn_sspn._formats import Header, read_raster
from sklearn_sspn._napari._process import Process
from sklearn_sspn._napari._store import PaintSettings, Store
from sklearn_sspn._utils import Array, Window
from sklearn_sspn.interactive._internal import strokes_shape

MARK = 2**16 - 1  # is painted while the user points at objects, and is never kept
_SLAB_PIXELS = 2**20


@dataclass(eq=False)
class Page:
    """An open image. napari paints on `strokes`. Its copy `kept` is what is saved and learned."""

    index: int
    instances: bool
    header: Header
    image: Array
    strokes: Array
    kept: Array
    last_id: int  # the highest value among the strokes, when they were read


@dataclass(frozen=True)
class Request:
    """Which result was asked for. Later requests have higher numbers."""

    number: int
    index: int
    instances: bool
    window: Window


class Session:
    """The work on one store.

    `receive` gets the messages of `follow_strokes`, and also "starting", "changed",
    ``("opened", page)``, ``("unopened", text)``, ``("saved", text)`` and ``("added", text)``. A
    text says what failed.
    """

    def __init__(self, store: Store, receive: Callable[..., None]) -> None:
        self.store, self._receive = store, receive
        self.n_requests = 0
        # One thread each, so that things happen in order, and a slow disk delays no result.
        self._thread, self._saver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._unsaved: dict[tuple[int, bool], Page] = {}
        self._lock = threading.Lock()
        self._model: tuple[Path | None, list[int]] = None, []
        self._learner: Process | None = None
        self._has_settings = False
        self._page: Page | None = None  # the latest that was asked about

    def open(self, i: int) -> None:
        """Read an image and its strokes."""
        self._later(self._open, i, self.store.settings.instances)

    def keep(self, page: Page) -> None:
        """Save and learn whatever has changed in a page's strokes."""
        self._later(lambda: self._keep(page) and self._receive("changed"))

    def ask(self, page: Page, window: Window | None, with_doubt: bool) -> None:
        """Keep the strokes, and ask for a window's result in place of any that is not yet done."""
        self.n_requests, self._page = self.n_requests + 1, page
        self._later(self._ask, page, self.n_requests, window, with_doubt)

    def suggest(self, i: int | None) -> None:
        """Ask where to paint, in one image or in any."""
        self._later(self._send, "suggestion", None, i)

    def change(self, settings: PaintSettings) -> None:
        """Take new settings."""
        if settings.instances != self.store.settings.instances:
            self._later(self._stop)
        self.store.settings, self._has_settings = settings, False
        self._saver.submit(self._save)
        self._later(self._send, "settings", settings)

    def use_model(self, path: Path | None, labels: list[int]) -> None:
        """Take results from a saved model whose classes have these labels, or from the strokes."""
        self._model = path, labels
        self._later(self._send, "model", path, labels)

    def add_masks(self, zero_is_unpainted: bool) -> None:
        """Copy the folder's other masks into the strokes. No page may be open."""
        self._later(self._add_masks, zero_is_unpainted)

    def when_saved(self, function: Callable[[], None]) -> None:
        """Call a function, in another thread, once all strokes so far have been written."""
        self._later(lambda: self._saver.submit(function))

    def close(self) -> None:
        """Wait until all is saved, and end the work."""
        self._thread.shutdown()
        self._saver.shutdown()
        if self._page is not None:  # a window may close before it reports the last stroke
            self._take_changes(self._page)
        if self._unsaved:
            self._save()
        self._stop()
        self.store.close()

    def _later(self, function: Callable[..., Any], *arguments: Any) -> None:
        def attempt() -> None:
            try:
                function(*arguments)
            except Exception as error:
                self._receive("error", error_text(error))

        self._thread.submit(attempt)

    def _open(self, i: int, instances: bool) -> None:
        self._start()
        self._wait_for_saving()
        try:
            if (page := self._unsaved.get((i, instances))) is None:
                path = self.store.paths[i]
                raster = read_raster(path)
                shape, n_classes = strokes_shape(path), len(self.store.settings.classes)
                strokes = self.store.read(i, shape, instances, n_classes)
                image = np.asarray(raster.image())
                page = Page(i, instances, raster.header, image, strokes, strokes, 0)
            page = replace(page, strokes=page.kept.copy(), last_id=int(page.kept.max()))
        except Exception as error:
            self._receive("unopened", error_text(error))
        else:
            self._receive("opened", page)

    def _keep(self, page: Page) -> bool:
        if (box := self._take_changes(page)) is not None:
            self._saver.submit(self._save)
            self._send("strokes", page.index, box, page.kept[box].copy())
        return box is not None

    def _take_changes(self, page: Page) -> Window | None:
        """Bring `kept` up to date, and return where it changed. napari does not say after Undo."""
        if (box := _changed_box(page.strokes, page.kept)) is None:
            return None
        values = page.strokes[box].copy()
        if page.instances:
            values = np.where(values == MARK, page.kept[box], values)
            if np.array_equal(values, page.kept[box]):
                return None
        page.kept[box] = values
        with self._lock:
            # A new object each time tells `_save` that what it has just written is out of date.
            self._unsaved[page.index, page.instances] = replace(page)
        return box

    def _ask(self, page: Page, number: int, window: Window | None, with_doubt: bool) -> None:
        self._keep(page)
        if window is not None and number == self.n_requests:
            self._start()
            request, strokes = (
                Request(number, page.index, page.instances, window),
                page.kept[window],
            )
            self._send("result", request, page.index, window, strokes.copy(), with_doubt)

    def _save(self) -> None:
        """Write what is unsaved. Whatever fails is tried again with the next change."""
        try:
            if not self._has_settings:
                self._has_settings = True
                self.store.write_settings()
            for key, page in list(self._unsaved.items()):
                self.store.write(page.index, page.kept, page.instances)
                with self._lock:
                    if self._unsaved[key] is page:
                        del self._unsaved[key]
        except Exception as error:
            self._has_settings = False
            self._receive("saved", error_text(error))
        else:
            self._receive("saved", "")

    def _wait_for_saving(self) -> None:
        self._saver.submit(lambda: None).result()

    def _add_masks(self, zero_is_unpainted: bool) -> None:
        self._stop()
        self._wait_for_saving()
        try:
            self.store.add_masks(zero_is_unpainted)
        except Exception as error:
            self._receive("added", error_text(error))
        else:
            self._receive("added", "")

    def _start(self) -> None:
        """Start the learner, unless it runs. It reads the strokes so far from their files."""
        if self._learner is None:
            self._wait_for_saving()
            self._learner = Process(self._from_learner, "follow_strokes", self.store.snapshot())
            self._send("model", *self._model)
            for page in list(self._unsaved.values()):
                if page.instances == self.store.settings.instances:
                    self._send("strokes", page.index, None, page.kept.copy())
            self._receive("starting")

    def _stop(self) -> None:
        if (learner := self._learner) is not None:
            self._learner = None
            learner.stop()

    def _send(self, *message: Any) -> None:
        if (learner := self._learner) is not None:
            learner.send(*message)

    def _from_learner(self, kind: str, *arguments: Any) -> None:
        if kind == "ended":
            self._learner = None
        self._receive(kind, *arguments)


def _changed_box(new: Array, old: Array) -> Window | None:
    """Return the box around the pixels that differ. Going by slabs needs little memory."""
    step = max(1, _SLAB_PIXELS // new[0].size)
    hits = [np.zeros(n, bool) for n in new.shape]
    for start in range(0, len(new), step):
        rows = slice(start, start + step)
        if (differs := new[rows] != old[rows]).any():
            for axis, hit in enumerate(hits):
                others = tuple(a for a in range(new.ndim) if a != axis)
                hit[rows if axis == 0 else slice(None)] |= differs.any(axis=others)
    found = [np.flatnonzero(hit) for hit in hits]
    return tuple(slice(int(at[0]), int(at[-1]) + 1) for at in found) if len(found[0]) else None
