"""What a component of a saved model is: a kind, a version, and functions to and from its fields."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Fields = dict[str, Any]


class Component(NamedTuple):
    """How the objects of one type are stored.

    Attributes
    ----------
    write : callable
        Gives an object's fields for the newest version: settings, arrays and other components.
    read : dict
        For each version ever released, a function that takes its fields as keywords.
    """

    kind: str
    type: type
    write: Callable[[Any], Fields]
    read: Mapping[int, Callable[..., Any]]


def named(value: Any, names: str) -> Fields:
    """Return the attributes that `names` lists, separated by spaces."""
    return {name: getattr(value, name) for name in names.split()}
