"""Components for the values that parameters hold, where JSON has no form for them."""

import os
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from joblib import Memory
from joblib.memory import FileSystemStoreBackend
from sklearn.pipeline import Pipeline

from sklearn_sspn._persist._schema import Component, Fields
from sklearn_sspn.grammar import Grammar


def _ends(span: slice | range) -> Fields:
    return {"ends": [span.start, span.stop, span.step]}


def _items(items: Any) -> Fields:
    return {"items": list(items)}


def _write_memory(memory: Memory) -> Fields:
    store = memory.store_backend
    if store is not None and type(store) is not FileSystemStoreBackend:
        raise ValueError("its memory is not a local folder. Call set_params(memory=None) first")
    options = {"compress": memory.compress, "mmap_mode": memory.mmap_mode}
    return {"location": memory.location, "folder": store and store.location, **options}


def _read_memory(location: Any, folder: str | None, compress: Any, mmap_mode: Any) -> Memory:
    # Given a location, Memory writes there at once, and opening a file must write nothing.
    memory = Memory(None, compress=compress, mmap_mode=mmap_mode, verbose=0)
    if folder is not None:
        memory.location, memory.store_backend = location, FileSystemStoreBackend()
        options = {"compress": compress, "mmap_mode": mmap_mode, "verbose": 0}
        vars(memory.store_backend).update(location=folder, **options)
    return memory


def _write_pipeline(pipeline: Pipeline) -> Fields:
    names = ("steps", "memory", "verbose", "transform_input")
    return {name: getattr(pipeline, name) for name in names}


def _read_random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


COMPONENTS = [
    Component("tuple", tuple, _items, {1: lambda items: tuple(items)}),
    Component("set", set, _items, {1: lambda items: set(items)}),
    Component("dict", dict, lambda d: _items(map(list, d.items())), {1: lambda items: dict(items)}),
    Component("float", float, lambda x: {"text": repr(x)}, {1: lambda text: float(text)}),
    Component("objects", np.ndarray, _items, {1: lambda items: np.array(items, object)}),
    Component("slice", slice, _ends, {1: lambda ends: slice(*ends)}),
    Component("range", range, _ends, {1: lambda ends: range(*ends)}),
    Component("path", PurePath, lambda p: {"text": os.fspath(p)}, {1: lambda text: Path(text)}),
    Component("memory", Memory, _write_memory, {1: _read_memory}),
    Component("pipeline", Pipeline, _write_pipeline, {1: Pipeline}),
    Component(
        "random_state",
        np.random.RandomState,
        lambda generator: {"state": generator.get_state()},
        {1: _read_random_state},
    ),
    Component("grammar", Grammar, lambda grammar: {"text": str(grammar)}, {1: Grammar.from_text}),
]
