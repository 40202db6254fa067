"""The folder that ``sspn predict`` writes, and its records of where each result came from.

An image's record lists its result files before they are written, and their digests afterwards. So
after a kill at any moment, a rerun can tell what is finished, what is its own to replace, and
what is somebody else's.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sklearn_sspn._utils import StrPath, atomic_write
from sklearn_sspn.io._internal import KINDS, RECORDS


def digest(path: StrPath) -> str:
    """Hash a file's contents, which unlike its date survive copying and show every edit."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Record:
    """Where one image's results came from.

    Attributes
    ----------
    run : str
        Identifies the model and the options.
    source, image : str
        The image's path and digest.
    files : dict
        The digest of each result, by its path in the folder; None while it is being written.
    """

    run: str
    source: str
    image: str
    files: Mapping[str, str | None]


@dataclass(frozen=True)
class Results:
    """A folder of results, as one `run` sees it."""

    folder: Path
    run: str
    overwrite: bool

    def claim(self) -> None:
        """Mark the folder as ours, unless other files are where the results would go."""
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"{self.folder} is a file. Give a folder as --output.")
        if not (self.folder / RECORDS).is_dir():
            for path in (self.folder / kind for kind in KINDS):
                if path.exists() and (not path.is_dir() or any(path.iterdir())):
                    raise ValueError(
                        f"{path} holds files that sspn did not write. Choose another --output."
                    )
        (self.folder / RECORDS).mkdir(parents=True, exist_ok=True)

    def of_other_runs(self) -> Iterator[str]:
        """Yield the stems of the results that are left from another model or other options."""
        root = self.folder / RECORDS
        for path in root.rglob("*.json"):
            stem = path.relative_to(root).as_posix().removesuffix(".json")
            if (record := self.read(stem)) and record.run != self.run and self.existing(record):
                yield stem

    def read(self, stem: str) -> Record | None:
        """Return an image's record, if it has a sound one."""
        try:
            record = Record(**json.loads(self._record_path(stem).read_bytes()))
            # These files may be deleted, so a record speaks only for its own image's results.
            own = {f"{kind}/{stem}" for kind in KINDS}
            listed = {os.path.splitext(name)[0] for name, _ in record.files.items()}
            return record if listed <= own else None
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            return None

    def existing(self, record: Record | None) -> dict[str, str | None]:
        """Return the part of a record's files that is still there."""
        files = {} if record is None else record.files
        return {name: value for name, value in files.items() if (self.folder / name).exists()}

    def check(self, old: Record | None, new: Record) -> bool:
        """Tell whether `new`'s files are finished. Raise if they are not ours to write."""
        ours = self.existing(old)
        for name in {**new.files, **ours}:
            path = self.folder / name
            if path.is_symlink() or (path.exists() and name not in ours):
                raise ValueError(f"{path} is in the way, and sspn did not write it. Move it.")
        if old is None or not ours:
            return False
        edited = [n for n, value in ours.items() if value and value != digest(self.folder / n)]
        if edited and not self.overwrite:
            raise ValueError(
                f"{self.folder / edited[0]} has changed since sspn wrote it. Move it, or pass "
                "--overwrite."
            )
        if old.source != new.source and old.image != new.image and not self.overwrite:
            raise ValueError(
                f"its results would replace those of {old.source}. Choose another --output, or "
                "pass --overwrite."
            )
        return _is_same(old, new) and not edited and all(ours.get(name) for name in new.files)

    def write(
        self, stem: str, old: Record | None, new: Record, writers: list[Callable[[Path], None]]
    ) -> None:
        """Write `new`'s files, each with its writer, and remove `old`'s that are out of date."""
        others = {n: value for n, value in self.existing(old).items() if n not in new.files}
        is_same = old is not None and _is_same(old, new)
        kept = {name: value for name, value in others.items() if is_same and value}
        self._store(stem, replace(new, files=dict.fromkeys([*others, *new.files]) | kept))
        for name in others.keys() - kept.keys():
            (self.folder / name).unlink()
        for name, writer in zip(new.files, writers, strict=True):
            writer(self.folder / name)
        files = {name: digest(self.folder / name) for name in new.files}
        self._store(stem, replace(new, files=kept | files))

    def _store(self, stem: str, record: Record) -> None:
        with atomic_write(self._record_path(stem)) as temporary:
            temporary.write_text(json.dumps(asdict(record)), encoding="ascii")

    def _record_path(self, stem: str) -> Path:
        return self.folder / RECORDS / f"{stem}.json"


def _is_same(old: Record, new: Record) -> bool:
    return (old.run, old.image) == (new.run, new.image)
