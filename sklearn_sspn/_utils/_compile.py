"""Compile loops with Numba: at their first call, and once per machine where a cache can be kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function, which then runs without the GIL.

    The cache does not notice a change in a function called from another file, so a kernel calls
    only kernels of its own file.
    """
    from numba import njit

    options = {"nogil": True, "error_model": "numpy", **options}

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, njit(cache=True, **options)(function))
        except RuntimeError:  # neither the installation nor the user's cache folder is writable
            return cast(Function, njit(**options)(function))

    return decorate
