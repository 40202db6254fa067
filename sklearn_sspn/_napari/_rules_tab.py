"""The controls for rules: menus that write the grammar, and its text, which can be typed too."""

from dataclasses import replace
from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QListWidget, QWidget

from sklearn_sspn._batch import error_text
from sklearn_sspn._napari._controls import Text, button, column, menu, text_box
from sklearn_sspn._napari._store import PaintSettings
from sklearn_sspn.grammar import Grammar, GrammarError
from sklearn_sspn.grammar._internal import resolve_terminals
from sklearn_sspn.interactive._internal import grammar_from_rules

# Each choice's kind of rule, and the axis of an order.
_RELATIONS = {
    "lies inside": ("inside", None),
    "lies above": ("order", -2),
    "lies left of": ("order", -1),
    "occurs only once": ("one", None),
}
_TYPING_PAUSE_MS = 700


def with_grammar(settings: PaintSettings) -> PaintSettings:
    """Write the grammar of the menus' rules anew, for the present classes and their names."""
    names, rules = settings.classes, []
    for kind, labels, axis in settings.rules:
        named = [names[label] for label in labels]
        rules.append((kind, named, axis) if kind == "order" else (kind, *named))
    return replace(settings, grammar=grammar_from_rules(names, rules)) if rules else settings


def _added(rules: list[list[Any]], kind: str, labels: list[int], axis: Any) -> list[list[Any]]:
    """Add a rule. An order that starts where another ends makes one with it."""
    kept = []
    for rule in rules:
        is_alike = kind == "order" and (rule[0], rule[2]) == (kind, axis)
        if is_alike and rule[1][-1] == labels[0]:
            labels = rule[1] + labels[1:]
        elif is_alike and rule[1][0] == labels[-1]:
            labels = labels + rule[1][1:]
        elif rule != [kind, labels, axis]:
            kept.append(rule)
    return [*kept, [kind, labels, axis]]


class RulesTab(QWidget):
    """The second tab. `changed` gives settings whose grammar is sound."""

    changed = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._settings = PaintSettings()
        self.first, self.relation, self.second = menu(), menu(*_RELATIONS), menu()
        self.relation.currentTextChanged.connect(
            lambda text: self.second.setVisible(_RELATIONS[text][0] != "one")
        )
        self.add = button("Add this rule", self._add)
        self.rules = QListWidget(maximumHeight=80, wordWrap=True)
        self.remove = button("Remove the rule", self._remove)
        self.text = text_box(120, placeholderText="No rules")
        self.text.setLineWrapMode(self.text.LineWrapMode.NoWrap)
        self._pause = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._pause.timeout.connect(self._read_text)
        self.text.textChanged.connect(self._pause.start)
        self.error = Text(is_error=True)
        self._typed = Text()
        sentence = self.first, self.relation, self.second
        self._menus = column(QWidget(), *sentence, self.add, self.rules, self.remove)
        column(
            self,
            Text("If you like, say what is always true of your images."),
            self._menus,
            self._typed,
            Text("The rules as a grammar, which you can edit:"),
            self.text,
            self.error,
            margin=6,
        )

    def display(self, settings: PaintSettings) -> None:
        """Show the rules."""
        names, is_new = settings.classes, settings.grammar != self._settings.grammar
        self._settings = settings
        for choice, default in (self.first, 1), (self.second, 0):
            chosen = choice.currentIndex() if choice.count() else default
            choice.clear()
            choice.addItems(names)
            choice.setCurrentIndex(min(chosen, len(names) - 1))
        self.rules.clear()
        for kind, labels, axis in settings.rules:
            words = next(text for text, rule in _RELATIONS.items() if rule == (kind, axis))
            subject, *others = (names[label] for label in labels)
            self.rules.addItem(f"{subject} {words} {f', which {words} '.join(others)}".strip())
        self.rules.setCurrentRow(self.rules.count() - 1)
        self.remove.setEnabled(bool(settings.rules))
        is_typed = bool(settings.grammar and not settings.rules)
        self._menus.setVisible(not is_typed)
        self._typed.say("Clear the text to get the menus back." * is_typed)
        if is_new and settings.grammar != self.text.toPlainText().strip():
            self.text.setPlainText(settings.grammar)
            self._pause.stop()

    def _add(self) -> None:
        kind, axis = _RELATIONS[self.relation.currentText()]
        labels = [self.first.currentIndex(), self.second.currentIndex()][: 1 + (kind != "one")]
        self._use(_added(self._settings.rules, kind, labels, axis))

    def _remove(self) -> None:
        self._use([r for i, r in enumerate(self._settings.rules) if i != self.rules.currentRow()])

    def _use(self, rules: list[list[Any]]) -> None:
        try:
            settings = with_grammar(replace(self._settings, rules=rules, grammar=""))
        except ValueError as error:
            self.error.say(error_text(error))
        else:
            self.error.say("")
            self.changed.emit(settings)

    def _read_text(self) -> None:
        text, names = self.text.toPlainText(), dict(enumerate(self._settings.classes))
        try:
            if text.strip():
                resolve_terminals(Grammar.from_text(text), list(names), names)
        except GrammarError as error:
            self.error.say(f"{error_text(error)} The earlier rules still hold.")
            return
        self.error.say("")
        if text.strip() != self._settings.grammar.strip():
            self.changed.emit(replace(self._settings, grammar=text.strip(), rules=[]))
