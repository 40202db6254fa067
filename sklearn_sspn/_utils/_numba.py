"""Spare Numba the work that our kernels do not need, when it compiles them and when it loads them.

Numba has no options for this, so these shortcuts use its private parts. They are taken only with
the version that they were tested with. Any other works without them, and starts more slowly.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from sklearn_sspn._utils._memory import without_collecting

_TESTED = (0, 68)


def cached_function(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Return a function that Numba compiles at its first call, or loads from its cache."""
    is_tested = numba.version_info.short == _TESTED
    if is_tested:
        options = {**options, "pipeline_class": _Compiler}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no source, or no writable folder for a cache
        return numba.njit(**options)(function)
    if store := getattr(compiled, "_cache", None):
        store.save_overload = partial(_if_writable, store.save_overload)
        if is_tested:
            store.load_overload = partial(_load, store)
    return compiled


def _if_writable(save: Callable[..., None], *arguments: Any) -> None:
    """Go on if the cache cannot be written, as on a full disk."""
    with suppress(OSError):
        save(*arguments)


def _load(store: Any, signature: Any, context: Any) -> Any:
    """Load machine code, without first importing all that Numba needs to compile."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    with store._guard_against_spurious_io_errors():
        return store._load_overload(signature, context)


class _Compiler(Compiler):
    """Compiles a kernel, and all that it calls, into a `_Library` each, under Numba's lock."""

    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        usual = codegen._library_class
        codegen._library_class = _Library
        try:
            with without_collecting():
                return super().compile_extra(function)
        finally:
            codegen._library_class = usual


class _Library(JITCodeLibrary):
    """The code of one function, to which Numba adds a wrapper if Python may call it."""

    _has_wrapper = False

    def add_ir_module(self, module: Any) -> None:
        # A wrapper only unpacks arguments, but is often longer than the kernel itself.
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):
                self._has_wrapper = True
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        if not self._has_wrapper:
            super()._optimize_functions(module)

    def _optimize_final_module(self) -> None:
        if self._has_wrapper:
            super()._optimize_final_module()
            return
        # Each caller takes a copy, which is optimised with it. The original never runs, and with
        # this linkage it is not turned into machine code.
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
