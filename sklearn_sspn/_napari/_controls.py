"""Small pieces of the window. Names and errors come from users, so no label reads them as HTML."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPlainTextEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)


class Text(QLabel):
    """Plain text that wraps, and takes no room while it is empty."""

    def __init__(self, text: str = "", is_error: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setMinimumWidth(1)  # or a long path would widen the window
        if is_error:
            self.setStyleSheet("color: white; background: #a32a2a; padding: 4px")
        self.setText(text)
        if not text:
            self.hide()

    def say(self, text: str) -> None:
        """Replace the text."""
        self.setText(text if len(text) < 700 else text[:700] + "…")
        self.setVisible(bool(text))


class Relay(QObject):
    """Hands messages from any thread to the methods ``on_<kind>`` of a widget, in its thread."""

    _message = Signal(object)

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        self.is_open = True
        self._message.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def send(self, *message: Any) -> None:
        """Pass a message on, unless the widget is gone."""
        with suppress(RuntimeError):
            self._message.emit(message)

    def _deliver(self, message: tuple[Any, ...]) -> None:
        if self.is_open:
            getattr(self.parent(), f"on_{message[0]}")(*message[1:])


def button(text: str, action: Callable[[], None]) -> QPushButton:
    """Return a button."""
    made = QPushButton(text)
    made.clicked.connect(lambda *_: action())
    return made


def menu(*items: str) -> QComboBox:
    """Return a menu whose width does not follow its longest item."""
    made = QComboBox()
    made.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    made.setMinimumContentsLength(6)
    made.addItems(items)
    return made


def text_box(height: int, **properties: Any) -> QPlainTextEdit:
    """Return a box of plain text, with the frame that napari's style does not give it."""
    made = QPlainTextEdit(maximumHeight=height, **properties)
    made.setStyleSheet("QPlainTextEdit { border: 1px solid gray }")
    return made


def row(*widgets: QWidget, stretch: int | None = None) -> QWidget:
    """Put widgets side by side. The one at `stretch` takes the spare room."""
    made = QWidget()
    layout = QHBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    for i, widget in enumerate(widgets):
        layout.addWidget(widget, int(i == stretch))
    return made


def column(parent: QWidget, *widgets: QWidget, margin: int = 0) -> QWidget:
    """Fill `parent` with widgets from the top."""
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(6)
    for widget in widgets:
        layout.addWidget(widget)
    if margin:  # a whole page, whose spare room goes to the bottom
        layout.addStretch()
    return parent
