"""What ``interactive`` offers the rest of the package, beside its public names."""

from sklearn_sspn.interactive._layout import strokes_shape
from sklearn_sspn.interactive._objects import edit_objects
from sklearn_sspn.interactive._rules import grammar_from_rules
