"""A folder's images, and the strokes and settings that are kept beside them.

In memory, strokes are as napari paints them: 0 is unpainted, and any other value is one more than
the label. In files they are as ``fit`` takes them, with -1 for unpainted.
"""

import hashlib
import json
import os
import re
import warnings
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from sklearn_sspn._formats import (
    Metadata,
    class_name,
    folder_format,
    naming_errors,
    read_header,
    read_raster,
    split_series,
    write_map,
    write_tiff,
)
from sklearn_sspn._utils import Array, Shape, atomic_write
from sklearn_sspn.io import load_images
from sklearn_sspn.io._internal import SETTINGS, STROKES, load_set, read_settings, strokes_file

MOST_CLASSES, MOST_OBJECTS = 250, 65_000
_MOST_UNTILED_PIXELS = 2**24  # plain ImageJ opens no tiles, but those need little memory


@dataclass(frozen=True)
class PaintSettings:
    """What the user has said about a folder, apart from the strokes.

    Attributes
    ----------
    classes : list of str
        The names of the labels from 0 on.
    grammar : str
        The grammar's text, or nothing.
    rules : list
        The menus' choices that gave this text, with labels in place of names. There are none if
        the text was typed.
    instances : bool
        Whether objects are being painted. Their strokes are kept apart from those of classes.
    """

    classes: list[str] = field(default_factory=lambda: ["background", "object"])
    grammar: str = ""
    rules: list[list[Any]] = field(default_factory=list)
    instances: bool = False

    def named(self, label: int, text: str) -> Self:
        """Rename a class, or add one."""
        if not text.strip():
            raise ValueError("A class needs a name.")
        classes = [*self.classes[:label], class_name(text), *self.classes[label + 1 :]]
        if len(set(classes)) < len(classes):
            raise ValueError(f"There is a class called {classes[label]} already.")
        if len(classes) > MOST_CLASSES:
            raise ValueError(f"At most {MOST_CLASSES} classes can be painted.")
        return replace(self, classes=classes)


@dataclass
class Store:
    """The images under `folder`, and their strokes. Nothing is written outside `STROKES`."""

    folder: Path
    paths: list[Path]
    names: list[str]
    settings: PaintSettings = field(default_factory=PaintSettings)
    has_masks: bool = False  # other than strokes
    _lock: BaseFileLock | None = None

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open a folder or one image, and keep other windows from writing there until `close`."""
        path = Path(os.path.abspath(path))
        with warnings.catch_warnings(record=True, action="always") as caught:
            images = load_images(path)
        folder = path if path.is_dir() and not folder_format(path) else split_series(path)[0].parent
        # A part of a painted folder keeps the strokes that it has there.
        stores = [cls(f, list(images.paths), list(images.names)) for f in (folder, *folder.parents)]
        around = (store for store in stores if (store.folder / STROKES).is_dir())
        store = next((s for s in around if s.painted(False) or s.painted(True)), stores[0])
        folder = store.folder
        store.has_masks = any("look like masks" in str(warning.message) for warning in caught)
        if (file := folder / STROKES / SETTINGS).exists():
            with naming_errors(file):
                store.settings = PaintSettings(**read_settings(file))
        try:
            store._lock = FileLock(folder / STROKES / ".lock", timeout=0, thread_local=False)
            store._lock.acquire()
        except Timeout:
            raise ValueError(f"{folder} is being painted in another window. Close that.") from None
        except OSError as error:
            raise ValueError(
                f"Strokes cannot be saved in {folder} ({error.strerror}). Copy the images to a "
                "folder of your own."
            ) from error
        return store

    @classmethod
    def of_array(cls, image: Array, name: str, has_channels: bool) -> Self:
        """Open an image that has no file, by writing one in the user's home folder."""
        image = np.ascontiguousarray(image)
        # The same pixels lead back to the same strokes.
        digest = hashlib.sha256(image.data.cast("B")).hexdigest()[:8]
        stem = re.sub(r"\W+", "_", name)[:40]
        path = Path.home() / "sspn_images" / f"{stem}_{digest}" / "image.ome.tif"
        if not path.exists():
            image = image.astype(np.uint8) if image.dtype == bool else image
            image = image.astype(float) if image.dtype.itemsize == 8 else image  # OME has no int64
            metadata = Metadata("TZYX"[has_channels - image.ndim :], dialect="ome")
            is_rgb = has_channels and image.shape[-1] == 3 and image.dtype == np.uint8
            write_tiff(path, image, metadata, channels="rgb" if is_rgb else "bands" * has_channels)
        return cls.open(path.parent)

    def close(self) -> None:
        """Let another window have the folder."""
        if self._lock is not None:
            self._lock.release()

    def snapshot(self) -> Self:
        """Return a copy that another process can be given."""
        return replace(self, _lock=None)

    def file(self, i: int, instances: bool) -> Path:
        """Return the mask of an image, which exists if the image has strokes."""
        return strokes_file(self.folder, self.paths[i], instances)

    def read(self, i: int, shape: Shape, instances: bool, n_classes: int = MOST_CLASSES) -> Array:
        """Return an image's strokes. A file that makes no sense is an error, and so is kept."""
        dtype, path = np.uint16 if instances else np.uint8, self.file(i, instances)
        if not path.exists():
            return np.zeros(shape, dtype)
        labels = read_raster(path, as_mask=True).array
        if labels.shape != shape:
            raise ValueError(
                f"The strokes in {path} have shape {labels.shape}, but their image has {shape}. "
                "Move that file away to paint anew."
            )
        most = MOST_OBJECTS if instances else n_classes - 1
        if labels.dtype.kind not in "iu" or labels.min() < -1 or labels.max() > most:
            raise ValueError(
                f"The strokes in {path} are not labels from -1 to {most}. Add the missing classes, "
                "or move that file away to paint anew."
            )
        strokes: Array = labels.astype(dtype)
        strokes += 1  # -1 has wrapped round
        return strokes

    def write(self, i: int, strokes: Array, instances: bool) -> None:
        """Save an image's strokes, so that the file is either the old one or the new one."""
        if not strokes.any():
            self.file(i, instances).unlink(missing_ok=True)
            return
        metadata = read_header(self.paths[i]).metadata
        suffix = metadata.grid.get("suffix", ".tif")
        path = strokes_file(self.folder, self.paths[i], instances, suffix)
        labels = np.subtract(strokes, 1, dtype=np.int32 if instances else np.int16)
        write_map(path, labels, metadata, tiled=labels.size > _MOST_UNTILED_PIXELS)

    def write_settings(self) -> None:
        """Save the settings."""
        with atomic_write(self.folder / STROKES / SETTINGS) as path:
            text = json.dumps(asdict(self.settings), indent=1, ensure_ascii=False)
            path.write_text(text, encoding="utf-8")

    def with_classes(
        self, names: list[str], is_blank: bool = True
    ) -> tuple[PaintSettings, list[int]]:
        """Return settings that have these classes too, and their labels.

        They replace the default classes if the open image `is_blank`, and no other has strokes.
        """
        settings, names = self.settings, [class_name(name) for name in names]
        if is_blank and settings == PaintSettings() and not self.painted(False):
            settings = PaintSettings(classes=[])
        for name in names:
            if name not in settings.classes:
                settings = settings.named(len(settings.classes), name)
        return settings, [settings.classes.index(name) for name in names]

    def painted(self, instances: bool) -> list[int]:
        """List the images that have strokes."""
        return [i for i in range(len(self.paths)) if self.file(i, instances).exists()]

    def add_masks(self, zero_is_unpainted: bool) -> None:
        """Copy the folder's other masks into the strokes, wherever nothing is painted."""
        instances = self.settings.instances
        options = None, None, None, 0 if zero_is_unpainted else None, None, None, instances, None
        with warnings.catch_warnings(action="ignore"):
            data = load_set(self.folder, *options, frames=False, strokes=False)
        masks = {
            self.paths.index(path): j
            for j, path in enumerate(data.images.paths)
            if path in self.paths
        }
        found = np.unique(
            np.concatenate([[-1], *(np.unique(data.masks[j]) for j in masks.values())])
        )
        if not instances:
            names = [data.mask_format.class_names.get(k, f"class {k}") for k in found[1:].tolist()]
            self.settings, labels = self.with_classes(names)
            self.write_settings()
            values = np.add([-1, *labels], 1)
        for i, j in masks.items():
            mask = data.masks[j]
            strokes = self.read(i, mask.shape, instances)
            if instances:
                ids, numbers = np.unique(mask, return_inverse=True)
                fresh = max(int(strokes.max()), 1) + np.cumsum(ids > 0)
                new = np.where(ids > 0, fresh, ids + 1)[numbers].reshape(mask.shape)
                check_objects(new)
            else:
                new = values[np.searchsorted(found, mask)]
            self.write(i, np.where(strokes > 0, strokes, new.astype(strokes.dtype)), instances)


def check_objects(strokes: Array) -> None:
    """Refuse more objects than strokes can hold."""
    if np.max(strokes, initial=0) > MOST_OBJECTS:
        raise ValueError(f"At most {MOST_OBJECTS:,} objects can be painted on one image.")
