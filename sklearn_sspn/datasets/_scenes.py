"""Synthetic labelled scenes that follow a grammar."""

from collections.abc import Iterable
from itertools import count
from numbers import Integral, Real
from typing import Literal, TypeAlias, overload

import numpy as np
from sklearn.utils import check_random_state

from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.datasets._scene_layout import LayoutSampler
from sklearn_sspn.datasets._scene_paint import choose_looks, paint
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import as_grammar, did_you_mean, name_list, name_or_label

_FARM = """
Scene  -> sky Ground
Ground -> grass Herd | water boat
Herd   -> cow | sheep
"""

_Groups: TypeAlias = Iterable[Iterable[str | int]] | None
_Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None


@overload
def make_scenes(
    n_scenes: int = ...,
    *,
    grammar: Grammar | str | None = ...,
    shape: Shape = ...,
    noise: float = ...,
    look_alike: _Groups = ...,
    return_class_names: Literal[False] = ...,
    random_state: _Seed = ...,
) -> tuple[Array, Array]: ...


@overload
def make_scenes(
    n_scenes: int = ...,
    *,
    grammar: Grammar | str | None = ...,
    shape: Shape = ...,
    noise: float = ...,
    look_alike: _Groups = ...,
    return_class_names: Literal[True],
    random_state: _Seed = ...,
) -> tuple[Array, Array, dict[int, str]]: ...


def make_scenes(
    n_scenes: int = 20,
    *,
    grammar: Grammar | str | None = None,
    shape: Shape = (96, 128),
    noise: float = 0.12,
    look_alike: _Groups = None,
    return_class_names: bool = False,
    random_state: _Seed = None,
) -> tuple[Array, Array] | tuple[Array, Array, dict[int, str]]:
    """Sample synthetic images and their masks from a grammar.

    Each node picks one of its productions, all equally likely, and divides its region into smooth
    random shapes. Each class is painted with a tinted photograph of a texture, under uneven light
    and noise. A class's look does not depend on ``random_state``, so two calls give a training set
    and a test set.

    Parameters
    ----------
    n_scenes : int, default=20
        The number of scenes.
    grammar : Grammar or str, optional
        The grammar, or its text. Its hard rules are followed, and its weights are not used.
        The default is a farm::

            Scene  -> sky Ground
            Ground -> grass Herd | water boat
            Herd   -> cow | sheep

    shape : tuple of int, default=(96, 128)
        The size of a scene: (height, width), or (depth, height, width) for volumes.
    noise : float, default=0.12
        The standard deviation of the colour noise, from 0 to 1 of the full range. It is part grain
        and part blotches, which filters do not average away.
    look_alike : list of lists of terminals, optional
        Groups of classes to paint nearly alike, such as ``[("boat", "cow")]``. Only their context
        tells them apart reliably.
    return_class_names : bool, default=False
        Whether to return the names of the labels too.
    random_state : int, RandomState or Generator, optional
        Pass an int for the same scenes on every call.

    Returns
    -------
    X : ndarray of shape (n_scenes, *shape, 3), dtype uint8
        The RGB images.
    y : ndarray of shape (n_scenes, *shape), dtype int64
        The masks. An integer terminal is its own label. Named terminals take the remaining labels
        0, 1, ... in order of first appearance.
    class_names : dict
        The name of each named terminal, by label. Only with ``return_class_names=True``.

    Notes
    -----
    Where a production divides the whole scene, its first constituent lies above a horizon.
    Elsewhere the first is the background of the others. A repeated constituent gives up to six
    separate blobs, each with its own production, in which every constituent lies inside the one
    before it. Under a low ``most`` they are larger. If all of a body is repeated, its instances
    touch and fill the region.
    Under a ``layout``, each constituent gets one wavy layer or one shell.
    A region of less than 0.2% of the scene goes whole to its first constituent.

    The textures are the ``brick``, ``grass`` and ``gravel`` of ``skimage.data``.

    Examples
    --------
    >>> from sklearn_sspn.datasets import make_scenes
    >>> X, y = make_scenes(4, random_state=0)
    >>> X.shape, y.shape
    ((4, 96, 128, 3), (4, 96, 128))
    >>> cells = '''
    ...     Slide -> 0 Cell+
    ...     Cell -> cytoplasm nucleus
    ... '''
    >>> X, y, names = make_scenes(2, grammar=cells, return_class_names=True, random_state=0)
    >>> names
    {1: 'cytoplasm', 2: 'nucleus'}
    """
    _check_numbers(n_scenes, shape, noise)
    grammar = as_grammar(_FARM if grammar is None else grammar)
    terminals = [name_or_label(terminal) for terminal in grammar.terminals]
    labels = _assign_labels(terminals)
    looks = choose_looks(len(terminals), _group_positions(look_alike, terminals))
    if not isinstance(random_state, np.random.Generator):
        random_state = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    sampler = LayoutSampler(grammar, tuple(shape), random_state)

    X = np.empty((n_scenes, *shape, 3), dtype=np.uint8)
    y = np.empty((n_scenes, *shape), dtype=np.int64)
    for index in range(n_scenes):
        layout = sampler.sample()
        X[index] = paint(layout, looks, float(noise), random_state)
        y[index] = labels[layout]
    if not return_class_names:
        return X, y
    pairs = zip(labels.tolist(), terminals, strict=True)
    return X, y, {label: name for label, name in pairs if isinstance(name, str)}


def _check_numbers(n_scenes: object, shape: object, noise: object) -> None:
    if not _is_count(n_scenes):
        raise ValueError(f"n_scenes must be an integer that is at least 1, got {n_scenes!r}.")
    if not (
        isinstance(shape, tuple | list) and len(shape) in (2, 3) and all(map(_is_count, shape))
    ):
        raise ValueError(
            "shape must be (height, width) or (depth, height, width) in positive integers, "
            f"without the channels, got {shape!r}."
        )
    if not isinstance(noise, Real) or not 0 <= float(noise) <= 1:
        raise ValueError(f"noise must be a number from 0 to 1, the full range, got {noise!r}.")


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _assign_labels(terminals: list[str | int]) -> Array:
    taken = {terminal for terminal in terminals if isinstance(terminal, int)}
    if max(taken, default=0) >= 2**63:
        raise ValueError(f"The label {max(taken)} does not fit in int64 masks. Use a smaller one.")
    free = (label for label in count() if label not in taken)
    return np.array([t if isinstance(t, int) else next(free) for t in terminals], dtype=np.int64)


def _group_positions(look_alike: _Groups, terminals: list[str | int]) -> list[list[int]]:
    if look_alike is None:
        return []
    usage = (
        "look_alike must be a list of groups of two or more terminals, "
        f"such as [('boat', 'cow')], got {look_alike!r}."
    )
    if not isinstance(look_alike, Iterable):
        raise ValueError(usage)
    groups, seen = [], set()
    for group in look_alike:
        is_group = isinstance(group, Iterable) and not isinstance(group, str)
        members = [name_or_label(member) for member in group] if is_group else []
        if len(members) < 2:
            raise ValueError(usage)
        for member in members:
            if member not in terminals:
                raise ValueError(
                    f"look_alike names {member!r}, which is not a terminal of the grammar."
                    f"{did_you_mean(str(member), map(str, terminals))} "
                    f"The terminals are {name_list([repr(terminal) for terminal in terminals])}."
                )
            if member in seen:
                raise ValueError(f"look_alike names {member!r} twice. Put it in one group, once.")
            seen.add(member)
        # Sorted, so that the looks do not depend on the order in which a set iterates.
        groups.append(sorted(map(terminals.index, members)))
    return groups
