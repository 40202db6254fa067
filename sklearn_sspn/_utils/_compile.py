"""Compile loops with Numba, and fingerprint the source so that no cache serves stale code."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from sklearn_sspn._utils._memory import without_collecting

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function, which then runs without the GIL."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}

    def decorate(function: Function) -> Function:
        return cast(Function, _Kernel(function, options))

    return decorate


class _Kernel:
    """A function for which Numba is neither imported nor run until it is called."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, options

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)

    def __reduce__(self) -> str:
        return str(self._function.__name__)

    @cached_property
    def compiled(self) -> Any:
        """The version that Python calls."""
        with without_collecting():
            from sklearn_sspn._utils._numba import cached_function

            function = self._function
            with suppress(OSError):  # there is no source, and so no cache
                # Numba watches a function's own file only, but files its cache under this name.
                fingerprint = _fingerprint(function.__globals__, self._options)
                function.__qualname__ = f"{function.__name__}_{fingerprint}"
            # If threads get here together, they all take the first one's.
            return vars(self).setdefault("compiled", cached_function(function, self._options))

    @cached_property
    def _numba_type_(self) -> Any:
        """What Numba takes this for inside another kernel: a version that Python cannot call."""
        from numba import njit, typeof

        self._inner = njit(no_cpython_wrapper=True, **self._options)(self._function)
        return typeof(self._inner)  # which does not keep it alive


def _fingerprint(namespace: dict[str, Any], options: dict[str, Any]) -> str:
    """Hash all that a module's kernels may be made of, so that an upgrade cannot run stale code."""
    from numba import config

    settings = {key: sorted(v) if isinstance(v, set) else v for key, v in options.items()}
    digest = hashlib.sha256(repr((settings, config.BOUNDSCHECK)).encode())
    digest.update(Path(__file__).with_name("_numba.py").read_bytes())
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
    is_compiled = isinstance(value, _Kernel) or (
        type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__")
    )
    return cast(dict[str, Any], value.__wrapped__.__globals__) if is_compiled else {}


@cache
def code_version() -> str:
    """Return a digest of the source. Installs from git differ in that, and not in their version."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
