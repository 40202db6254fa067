"""The warning that a parse has overruled a region of which the classifier was sure."""

from collections.abc import Mapping
from typing import Any

from sklearn_sspn._utils import Array, Message, Option
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference._internal import Overruled


class OverruledWarning(UserWarning):
    """An image has a region that is larger and surer than any that validation rightly overruled."""


def describe_overruled(
    found: Overruled, name: str, grammar: Grammar, classes: Array, names: Mapping[Any, str] | None
) -> OverruledWarning:
    """Say where a region was lost in the image called `name`, why, and what to change."""
    label = classes.item(found.column)
    others = f" ({found.n_regions} regions were overruled)" if found.n_regions > 1 else ""
    remedy: list[Any] = [
        "lower ",
        Option("boundary_factor", "--boundary-factor"),
        ", or add this image to the training set.",
    ]
    if found.reason is not None:
        is_priced = grammar.productions[0].exception is not None
        remedy = [
            "lower 'exception' or 'margin' in the grammar, or " * is_priced,
            "take that rule out of the grammar's text, and fit again with that text as ",
            Option("grammar", "--grammar"),
            ".",
        ]
    return OverruledWarning(
        Message(
            f"{name}: the classifier is sure that {found.size:,} pixels at {found.place} are "
            f"{(names or {}).get(label, f'class {label}')}, but they were overruled by "
            f"{found.reason or 'the smoothing and the class biases'}{others}. If that region is "
            "real, ",
            *remedy,
        )
    )
