"""The controls for painting: what to find, the classes or tools, and what to show."""

from functools import partial

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QButtonGroup, QCheckBox, QLineEdit, QPushButton, QRadioButton, QWidget

from sklearn_sspn._napari._canvas import color_of
from sklearn_sspn._napari._controls import Text, button, column, menu, row
from sklearn_sspn._napari._store import PaintSettings

_OBJECT_TOOLS = {
    "background": "Background: paint where there is nothing",
    "object": "Object: paint one stroke in each",
    "split": "Split: draw a line across an object",
    "join": "Join: draw from one part to the other",
    "delete": "Delete: click on an object",
}


class PaintTab(QWidget):
    """The first tab. A tool is a class's label, a key of `_OBJECT_TOOLS`, or "erase"."""

    tool_chosen = Signal()
    named = Signal(int, str)

    def __init__(self) -> None:
        super().__init__()
        self.kind = menu("regions of each class", "separate, counted objects")
        self.tools: dict[int | str, QRadioButton] = {}
        self.names: list[QLineEdit] = []
        self._group = QButtonGroup(self)
        self._group.buttonClicked.connect(lambda *_: self.tool_chosen.emit())
        self._classes = column(QWidget())
        self._objects = column(QWidget(), *map(self._tool, _OBJECT_TOOLS, _OBJECT_TOOLS.values()))
        self.add = button("Add a class", self._add)
        self.undo = QPushButton("Undo")
        self.live = QCheckBox("Update the result as I paint")
        self.live.setChecked(True)
        self.doubt = QCheckBox("Show where it is unsure, in pink")
        self.here = QPushButton("In this image")
        self.anywhere = QPushButton("In any image")
        self.accept = QPushButton("Accept", toolTip="Turn the result that is shown into paint")
        self.accept_all = QPushButton("Accept all", toolTip="Also what is out of view")
        self.accept_all.hide()
        column(
            self,
            row(Text("Find"), self.kind, stretch=1),
            self._classes,
            self._objects,
            row(self._tool("erase", "Eraser"), self.add, self.undo, stretch=0),
            self.live,
            self.doubt,
            Text("Go where a stroke would help most:"),
            row(self.here, self.anywhere),
            Text("When the result is right, keep it as a full mask:"),
            row(self.accept, self.accept_all),
            margin=6,
        )

    @property
    def tool(self) -> int | str:
        """The tool that is chosen."""
        return next(tool for tool, choice in self.tools.items() if choice.isChecked())

    def display(self, settings: PaintSettings) -> None:
        """Show the classes, or the tools for objects."""
        for label in range(len(self.names), len(settings.classes)):
            swatch, name = Text(" "), QLineEdit()
            swatch.setFixedWidth(18)
            swatch.setStyleSheet(f"background: {color_of(label)}")
            name.editingFinished.connect(partial(self._rename, label))
            self.names.append(name)
            line = row(self._tool(label, ""), swatch, name, stretch=2)
            self._classes.layout().insertWidget(label, line)
        for label, name in enumerate(self.names):
            name.parent().setVisible(label < len(settings.classes))
            name.setText("".join(settings.classes[label : label + 1]))
        self._settings = settings
        self.kind.setCurrentIndex(int(settings.instances))
        self._objects.setVisible(settings.instances)
        for widget in self._classes, self.add:
            widget.setVisible(not settings.instances)
        offered = [
            *(_OBJECT_TOOLS if settings.instances else range(len(settings.classes))),
            "erase",
        ]
        if not any(self.tools[tool].isChecked() for tool in offered):
            self.tools[offered[0]].setChecked(True)

    def _tool(self, tool: int | str, text: str) -> QRadioButton:
        self.tools[tool] = choice = QRadioButton(text)
        self._group.addButton(choice)
        return choice

    def _rename(self, label: int) -> None:
        if [text := self.names[label].text()] != self._settings.classes[label : label + 1]:
            self.named.emit(label, text)

    def _add(self) -> None:
        label = number = len(self._settings.classes)
        while (name := f"class {number + 1}") in self._settings.classes:
            number += 1
        self.named.emit(label, name)
        if label < len(self._settings.classes):
            self.tools[label].click()
            self.names[label].setFocus()
            self.names[label].selectAll()
