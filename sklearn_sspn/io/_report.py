"""Errors and warnings about many files at once."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

from sklearn_sspn._utils import Message, Option, listing

IGNORE_OPTION = Option("`ignore`", "--ignore")
MASKS_OPTION = Option("`masks`", "the second argument")
SUFFIX_OPTION = Option("`mask_suffix`", "--mask-suffix")
IMAGE_SUFFIX_OPTION = Option("`image_suffix`", "--image-suffix")
FORMAT_OPTION = Option("`mask_format`", "the model")
NO_SNAP_OPTION = Option("snap=False", "--no-snap")

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_files(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Apply `function` to all items, so that one error can name every bad file."""
    results, problems = [], []
    for item in items:
        try:
            results.append(function(item))
        except ValueError as error:
            problems.append(Message(error))
    if len(problems) > 1:
        raise refusal(f"{len(problems)} files cannot be used:\n", listing(problems, "\n"))
    if problems:
        raise ValueError(problems[0])
    return results


def refusal(*parts: object) -> ValueError:
    """Return an error whose message is made of text and options."""
    return ValueError(Message(*parts))


def warn(*parts: object) -> None:
    """Warn at the line that called into this subpackage."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(Message(*parts), UserWarning, stacklevel=level)
