"""The controls for a whole model: fit it, save it, open one, and apply it to a folder."""

import shutil
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QFileDialog, QProgressBar, QWidget

from sklearn_sspn._batch import error_text
from sklearn_sspn._napari._controls import Relay, Text, button, column, row, text_box
from sklearn_sspn._napari._process import Process
from sklearn_sspn._napari._session import Session
from sklearn_sspn._utils import atomic_write

_MODELS = "Models (*.sspn)"


class ModelTab(QWidget):
    """The third tab. It runs one task at a time, in a process that Cancel ends."""

    shown_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.session: Session | None = None
        self.path: Path | None = None
        self.class_names: list[str] = []
        self._has_objects = False
        self._relay: Relay | None = None  # of the task that runs
        self._process: Process | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="sspn-", ignore_cleanup_errors=True)
        self._numbers = count()
        self._outputs: dict[tuple[Path, Path], Path] = {}

        self.network = QCheckBox("Learn shapes with a U-Net, in some minutes")
        if find_spec("torch") is None:
            self.network.setEnabled(False)
            self.network.setToolTip("This needs the extra 'deep'.")
        self.fit = button("Fit a model", self._fit)
        self.open = button("Open a model…", self._open)
        self.progress = QProgressBar(textVisible=False)
        self.cancel = button("Cancel", self._cancel)
        self._step, self._running = Text(), row(self.progress, self.cancel, stretch=0)
        self.scores, self.error = Text(), Text(is_error=True)
        self.shown = QCheckBox("Show this model's result, to correct it")
        self.shown.toggled.connect(lambda *_: self.shown_changed.emit())
        self.save = button("Save the model…", self._save)
        self.apply = button("Apply to a folder…", self._apply)
        self.notes = text_box(130, readOnly=True)
        column(
            self,
            Text(
                "A model learns from the strokes on all images, more thoroughly than the preview."
            ),
            self.network,
            row(self.fit, self.open),
            *(self._step, self._running, self.scores, self.shown),
            row(self.save, self.apply),
            *(self.error, self.notes),
            margin=6,
        )
        self.notes.hide()
        self.display()

    @property
    def is_busy(self) -> bool:
        """Whether a task runs."""
        return self._relay is not None

    def display(self) -> None:
        """Offer what can be done now."""
        has_model = self.path is not None
        self.fit.setEnabled(self.session is not None and not self.is_busy)
        self.open.setEnabled(not self.is_busy)
        self.save.setEnabled(has_model)
        self.apply.setEnabled(has_model and not self.is_busy)
        self._running.setVisible(self.is_busy)
        is_painted = self.session is not None and not self.session.store.settings.instances
        can_show = has_model and is_painted and not self._has_objects
        self.shown.setVisible(can_show)
        self.shown.setChecked(self.shown.isChecked() and can_show)

    def stop(self) -> None:
        """End any task."""
        if self._relay is not None:
            self._relay.is_open = False
        if self._process is not None:
            self._process.stop()
        self._relay = self._process = None

    def _begin(self, step: str) -> Callable[..., None]:
        self._relay = Relay(self)
        self.error.say("")
        self.notes.clear()
        self.notes.hide()
        self.on_progress(step, 0, None)
        self.display()
        return self._relay.send

    def _fit(self) -> None:
        assert self.session is not None
        send, path = self._begin("Starting"), self._new_file()
        arguments = self.session.store.snapshot(), path, self.network.isChecked()
        self.session.when_saved(lambda: send("due", "fit_model", *arguments))

    def _open(self) -> None:
        name = QFileDialog.getOpenFileName(self, "Open a model", self._folder(), _MODELS)[0]
        if name:
            self._begin("Opening the model")("due", "open_model", Path(name))

    def _save(self) -> None:
        from sklearn_sspn._persist import is_model_file  # slow to import

        assert self.path is not None
        start = str(Path(self._folder(), "model.sspn"))
        if not (name := QFileDialog.getSaveFileName(self, "Save the model", start, _MODELS)[0]):
            return
        path = Path(name if Path(name).suffix else f"{name}.sspn")
        # The dialog has asked before replacing a file, but only one of the very name it was given.
        if path.exists() and not (path == Path(name) and is_model_file(path)):
            self.error.say(f"{path} exists. Choose another name.")
            return
        try:
            with atomic_write(path) as temporary:
                shutil.copyfile(self.path, temporary)
        except (OSError, ValueError) as error:
            self.error.say(error_text(error))
        else:
            self.error.say("")
            self.on_note(f"Saved as {path}.")

    def _apply(self) -> None:
        assert self.path is not None
        if not (
            name := QFileDialog.getExistingDirectory(self, "Images to segment", self._folder())
        ):
            return
        folder = Path(name)
        # Earlier results stay. Only this model's own are continued, as after Cancel.
        outputs = (folder / f"predictions{f'_{n}' * (n > 1)}" for n in count(1))
        output = next(path for path in outputs if not path.exists())
        output = self._outputs.setdefault((self.path, folder), output)
        self._begin("Starting")("due", "apply_model", self.path, folder, output)

    def _cancel(self) -> None:
        self.on_ended(0)
        self.on_note("Cancelled.")

    def _new_file(self) -> Path:
        return Path(self._scratch.name, f"{next(self._numbers)}.sspn")

    def _folder(self) -> str:
        return "" if self.session is None else str(self.session.store.folder)

    def on_due(self, function: str, *arguments: Any) -> None:
        """Start a task."""
        assert self._relay is not None
        self._process = Process(self._relay.send, function, *arguments)

    def on_progress(self, step: str, n_done: int, total: int | None) -> None:
        """Show how far the task is."""
        self._step.say(f"{step}…")
        self.progress.setRange(0, total or 0)
        self.progress.setValue(n_done)

    def on_model(self, path: Path, class_names: list[str], has_objects: bool, scores: str) -> None:
        """Take a model that was fitted or opened."""
        self.shown.setChecked(False)
        self.path, self.class_names, self._has_objects = path, class_names, has_objects
        self.scores.say(scores)

    def on_note(self, text: str) -> None:
        """Add a line to the notes."""
        self.notes.insertPlainText(f"{text}\n")
        self.notes.show()
        self.notes.ensureCursorVisible()

    def on_error(self, text: str) -> None:
        """Show why the task failed."""
        self.error.say(text)

    def on_ended(self, status: int) -> None:
        """Be ready for the next task."""
        if status:
            self.error.say("The work was ended from outside, perhaps for lack of memory.")
        self.stop()
        self._step.say("")
        self.display()
