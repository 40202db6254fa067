"""Errors and warnings about many files at once."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

from sklearn_sspn._utils import listing

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_files(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Apply `function` to all items, so that one error can name every bad file."""
    results, problems = [], []
    for item in items:
        try:
            results.append(function(item))
        except ValueError as error:
            problems.append(str(error))
    if len(problems) > 1:
        raise ValueError(f"{len(problems)} files cannot be used:\n" + listing(problems, "\n"))
    if problems:
        raise ValueError(problems[0])
    return results


def warn(message: str) -> None:
    """Warn at the line that called into this subpackage."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
