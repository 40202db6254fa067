"""Compile loops with Numba, and fingerprint the source so that no cache serves stale code."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function, which then runs without the GIL."""
    from numba import njit

    options = {"nogil": True, "error_model": "numpy", **options}

    def decorate(function: Function) -> Function:
        try:
            # Numba watches a function's own file only, but it files its cache under this name.
            function.__qualname__ += "_" + _fingerprint(function.__globals__, options)
            compiled = njit(cache=True, **options)(function)
        except (OSError, RuntimeError):  # there is no source, or no writable folder for a cache
            return cast(Function, njit(**options)(function))
        # Numba has no option to go on when its cache cannot be written, as on a full disk.
        if store := getattr(compiled, "_cache", None):
            store.save_overload = partial(_if_writable, store.save_overload)
        return cast(Function, compiled)

    return decorate


def _if_writable(save: Callable[..., None], *arguments: Any) -> None:
    with suppress(OSError):
        save(*arguments)


def _fingerprint(namespace: dict[str, Any], options: dict[str, Any]) -> str:
    """Hash all that a module's kernels may be made of, so that an upgrade cannot run stale code."""
    from numba import config

    settings = {key: sorted(v) if isinstance(v, set) else v for key, v in options.items()}
    digest = hashlib.sha256(repr((settings, config.BOUNDSCHECK)).encode())
    package, modules = namespace["__name__"].partition(".")[0], [namespace]
    for module in modules:
        digest.update(Path(module["__file__"]).read_bytes())
        for value in module.values():
            if _is_constant(value):
                digest.update(
                    value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
                )
            elif isinstance(value, type) and issubclass(value, tuple):
                digest.update(repr(getattr(value, "_fields", ())).encode())
            elif (home := _home(value)).get("__name__", "").partition(".")[0] == package:
                modules += [home] * all(home is not known for known in modules)
    return digest.hexdigest()[:8]


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, Number) or (isinstance(value, np.ndarray) and value.dtype != object)


def _home(value: Any) -> dict[str, Any]:
    """Return the globals of a module, or of a kernel or an intrinsic, which wrap a function."""
    if isinstance(value, ModuleType):
        return vars(value)
    is_compiled = type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__")
    return cast(dict[str, Any], value.__wrapped__.__globals__) if is_compiled else {}


@cache
def code_version() -> str:
    """Return a digest of the source. Installs from git differ in that, and not in their version."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
