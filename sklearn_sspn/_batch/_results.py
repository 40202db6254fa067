"""A folder of results, and its records of where each result came from.

Results are written under hidden names. Their digests go into the image's record, beside those of
the files that they replace, and only then do they take their places. So after a failure or a kill
at any moment, a rerun can tell what is finished, what is its own to replace, and what was edited.

Last come ``objects.csv`` and ``areas.csv``. They are made anew from each image's own measurements,
so no resumed run can repeat or lose a row.
"""

import csv
import hashlib
import json
import math
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock, Timeout

from sklearn_sspn._formats import cached_by_file, image_files, split_series, split_suffix
from sklearn_sspn._utils import StrPath, atomic_write
from sklearn_sspn.io._internal import KINDS, RECORDS

_MAX_NAME_BYTES = 255
_TABLES = {"objects": "objects.csv", "areas": "areas.csv"}


def file_name(folder: str, stem: str, suffix: str) -> str:
    """Name an image's result or record. A name that no file system could hold is shortened."""
    within, slash, name = stem.rpartition("/")
    if len(os.fsencode(name + suffix)) > _MAX_NAME_BYTES:
        name = f"{name[:50]}-{_short_hash(name)}"
    return f"{folder}/{within}{slash}{name}{suffix}"


def suffix_of(path: StrPath) -> str:
    """Return a file's extension, which may be a double one, in the case that it is written in."""
    return Path(path).name.removeprefix(split_suffix(path)[0])


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def digest(path: StrPath) -> str:
    """Hash a file's contents, which unlike its date survive copying and show every edit."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def image_digest(path: StrPath) -> str:
    """Hash all the files that an image is stored in."""
    files = image_files(path)
    file, series = split_series(path)
    if series and files == [file]:
        return _shared_digest(file)
    if len(files) == 1:
        return digest(files[0])
    return _short_hash("".join(f"{os.path.relpath(file, path)}{digest(file)}" for file in files))


_shared_digest = cached_by_file(digest)  # for a file that holds many images


@dataclass(frozen=True)
class ResultRecord:
    """Where one image's results came from.

    Attributes
    ----------
    run : str
        Identifies the model and the options.
    source, image : str
        The image's path and digest.
    files : dict
        The digest of each result, by its path in the folder; None if it is not known.
    stem : str
        The image's path within the inputs, without its extension.
    replaced : dict
        The digests of the earlier results that may not have been replaced yet.
    variants : dict
        What a result holds, for those where the `run` does not decide that.
    overruled : str
        The warning about a region that was overruled, if there was one.
    """

    run: str
    source: str
    image: str
    files: Mapping[str, str | None]
    stem: str = ""
    replaced: Mapping[str, str] = field(default_factory=dict)
    variants: Mapping[str, str] = field(default_factory=dict)
    overruled: str = ""


@dataclass(frozen=True)
class ResultsFolder:
    """A folder of results, as one `run` sees it."""

    folder: Path
    run: str
    overwrite: bool

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder, unless other files are in the way, or another model is at work in it.

        Commands with the same model and options may share it. The system releases the locks of a
        process that is killed.
        """
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"{self.folder} is a file. Give a folder as --output.")
        if not (self.folder / RECORDS).is_dir():
            for path in (self.folder / kind for kind in KINDS):
                if path.exists() and (not path.is_dir() or any(path.iterdir())):
                    raise ValueError(
                        f"{path} holds files that sspn did not write. Choose another --output."
                    )
        (self.folder / RECORDS).mkdir(parents=True, exist_ok=True)
        prefix = f"{_short_hash(self.run)}-"
        marker = self.folder / RECORDS / f"{prefix}{secrets.token_hex(8)}.running"
        with ExitStack() as stack:
            with self.lock():
                for path in marker.parent.glob("*.running"):
                    if not _is_held(path):
                        path.unlink(missing_ok=True)
                    elif not path.name.startswith(prefix):
                        raise ValueError(
                            f"Another sspn is writing to {self.folder}, with another model or "
                            "other options. Choose another --output, or wait until it ends."
                        )
                stack.callback(marker.unlink, missing_ok=True)
                stack.enter_context(FileLock(marker))
            yield

    def records(self) -> Iterator[ResultRecord]:
        """Yield the sound records of all images."""
        root = self.folder / RECORDS
        for path in root.rglob("*.json"):
            if record := self.read(path.relative_to(root).as_posix().removesuffix(".json")):
                yield record

    def of_other_runs(self) -> Iterator[str]:
        """Yield the stems of the results that are left from another model or other options."""
        for record in self.records():
            if record.run != self.run and self.existing(record):
                yield record.stem

    def read(self, stem: str) -> ResultRecord | None:
        """Return an image's record, if it has a sound one."""
        path = self._record_path(stem)
        try:
            record = ResultRecord(**{"stem": stem} | json.loads(path.read_bytes()))
            # These files may be deleted, so a record speaks only for its own image's results.
            is_sound = self._record_path(record.stem) == path and all(
                name in (file_name(kind, record.stem, suffix_of(name)) for kind in KINDS)
                for name in {**record.files, **record.replaced}
            )
            return record if is_sound else None
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            return None

    def existing(self, record: ResultRecord | None) -> list[str]:
        """Return those of a record's files that are still there."""
        names = {} if record is None else {**record.files, **record.replaced}
        return [name for name in names if (self.folder / name).exists()]

    def is_finished(self, old: ResultRecord | None, new: ResultRecord) -> bool:
        """Tell whether `new`'s files are finished. Raise if they are not ours to write."""
        present = self._replaceable(old, new)
        return old is not None and _current(old, new, present).keys() >= new.files.keys()

    def write(self, new: ResultRecord, writers: list[Callable[[Path], None]]) -> None:
        """Write `new`'s files, each with its writer, and remove those that are out of date."""
        with ExitStack() as stack:
            files = {}
            for name, writer in zip(new.files, writers, strict=True):
                path = self.folder / name
                writer(hidden := stack.enter_context(atomic_write(path, suffix_of(path))))
                files[name] = digest(hidden)
            with self.lock():
                old = self.read(new.stem)  # the prediction has left time for an edit
                present = self._replaceable(old, new)
                kept = _current(old, new, present) if old else {}
                variants = {n: v for n, v in old.variants.items() if n in kept} if old else {}
                new = replace(new, files=kept | files, variants={**variants, **new.variants})
                self._store(replace(new, replaced=present))
            for name in present.keys() - new.files.keys():
                (self.folder / name).unlink(missing_ok=True)
        if present:
            self._store(new)

    def _replaceable(self, old: ResultRecord | None, new: ResultRecord) -> dict[str, str]:
        """Return the digests of an image's results as they are now, if they may be replaced."""
        ours = self.existing(old)
        for name in [*new.files, *ours]:
            path = self.folder / name
            if path.is_symlink() or (path.exists() and name not in ours):
                raise ValueError(f"{path} is in the way, and sspn did not write it. Move it.")
        present = {name: digest(self.folder / name) for name in ours}
        if old is None or not present or self.overwrite:
            return present
        for name, value in present.items():
            if value not in (old.files.get(name), old.replaced.get(name)):
                raise ValueError(
                    f"{self.folder / name} has changed since sspn wrote it. Move it, or pass "
                    "--overwrite."
                )
        if old.source != new.source and old.image != new.image:
            raise ValueError(
                f"its results would replace those of {old.source}. Choose another --output, or "
                "pass --overwrite."
            )
        return present

    def lock(self) -> FileLock:
        """Return the lock under which commands that share the folder take turns."""
        return FileLock(self.folder / RECORDS / "lock")

    def _store(self, record: ResultRecord) -> None:
        with atomic_write(self._record_path(record.stem)) as temporary:
            temporary.write_text(json.dumps(asdict(record)), encoding="ascii")

    def _record_path(self, stem: str) -> Path:
        return self.folder / file_name(RECORDS, stem, ".json")


def _current(old: ResultRecord, new: ResultRecord, present: dict[str, str]) -> dict[str, str]:
    """Return those of the `present` results that `new`'s run would give again."""
    is_same = (old.run, old.image) == (new.run, new.image)
    changed = {name for name, variant in new.variants.items() if variant != old.variants.get(name)}
    return {
        name: value
        for name, value in present.items()
        if is_same and value == old.files.get(name) and name not in changed
    }


def _is_held(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def has_tables(results: ResultsFolder) -> bool:
    """Tell whether an earlier run wrote tables in the folder."""
    return _ledger(results).exists()


def check_tables(results: ResultsFolder) -> None:
    """Refuse to replace a table that sspn did not write, or that has been edited."""
    known = _ledger(results).read_text("ascii").split() if has_tables(results) else []
    for path in (results.folder / name for name in _TABLES.values()):
        if path.is_symlink() or (path.exists() and not (known and path.is_file())):
            raise ValueError(f"{path} is in the way, and sspn did not write it. Move it.")
        if path.exists() and not results.overwrite and digest(path) not in known:
            raise ValueError(
                f"{path} has changed since sspn wrote it. Move it, or pass --overwrite."
            )


def write_tables(results: ResultsFolder) -> int:
    """Gather the measurements of this run's images, and return how many objects there are."""
    with results.lock():
        check_tables(results)
        files = []
        for record in sorted(results.records(), key=lambda record: record.stem):
            name = file_name("measurements", record.stem, ".json")
            path, is_ours = results.folder / name, record.run == results.run
            if is_ours and path.is_file() and digest(path) == record.files.get(name):
                files.append((_image_name(record), path))
        counts = {kind: _write_table(results, kind, files) for kind in _TABLES}
    return counts["objects"]


def _image_name(record: ResultRecord) -> str:
    """Return the image's path within the inputs."""
    return (PurePosixPath(record.stem).parent / Path(record.source).name).as_posix()


def _write_table(results: ResultsFolder, kind: str, files: list[tuple[str, Path]]) -> int:
    # Images differ in their columns if only some are stacks.
    names = dict.fromkeys(key for _, table in _read_tables(kind, files) for key in table)
    columns = ["image", *sorted(names, key=lambda name: name != "frame")]
    n_rows = 0
    with atomic_write(results.folder / _TABLES[kind]) as hidden:
        # Excel needs the byte order mark to read UTF-8.
        with hidden.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writerow({name: _cell(name) for name in columns})
            for image, table in _read_tables(kind, files):
                for values in zip(*table.values(), strict=True):
                    row = {"image": image, **dict(zip(table, values, strict=True))}
                    writer.writerow({key: _cell(value) for key, value in row.items()})
                    n_rows += 1
        # The old digests stay on record, in case this run is killed before it replaces the table.
        present = [results.folder / name for name in _TABLES.values()]
        with atomic_write(_ledger(results)) as ledger:
            digests = [digest(path) for path in (*present, hidden) if path.exists()]
            ledger.write_text("\n".join(digests), "ascii")
    return n_rows


def _read_tables(kind: str, files: list[tuple[str, Path]]) -> Iterator[tuple[str, dict[str, Any]]]:
    for image, path in files:
        for frame in json.loads(path.read_bytes()):
            yield image, frame[kind]


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.10g}" if math.isfinite(value) else ""
    # A spreadsheet would run text that starts as a formula does.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _ledger(results: ResultsFolder) -> Path:
    return results.folder / RECORDS / "tables.sha256"
