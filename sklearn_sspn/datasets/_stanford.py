"""The Stanford Background data set."""

import gzip
import hashlib
import http.client
import re
import shutil
import tarfile
import tempfile
import time
import urllib.request
import zlib
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError, URLError

from sklearn.datasets import get_data_home
from sklearn.utils import Bunch

from sklearn_sspn._utils import StrPath, listing
from sklearn_sspn.io import MaskFormat
from sklearn_sspn.io._internal import File, MaskSource, load_pairs

_URL = "http://dags.stanford.edu/data/iccv09Data.tar.gz"
_CLASSES = ("sky", "tree", "road", "grass", "water", "building", "mountain", "foreground")
_CREDIT = (
    "Stanford Background data set: Gould, Fulton and Koller, ICCV 2009. "
    "Labelled by workers on Amazon Mechanical Turk."
)
_MEMBER = r"images/\w[\w-]*\.jpg|labels/\w[\w-]*\.regions\.txt"
_MAX_BYTES = 2**31  # far above the real size, packed or not
_MAX_SECONDS = 3600
_PAUSES = (1, 3, 9)  # seconds before each further attempt


def fetch_stanford_background(
    source: StrPath | None = None,
    *,
    data_home: StrPath | None = None,
    url: str = _URL,
    download_if_missing: bool = True,
    timeout: float = 30.0,
) -> Bunch:
    """Load the Stanford Background data set: outdoor scenes in eight classes.

    The data are from Gould, Fulton and Koller (ICCV 2009), and were labelled by workers on
    Amazon Mechanical Turk. No checksum of the archive is known, so a download is checked only
    for being whole and well formed.

    Parameters
    ----------
    source : str or path-like, default=None
        A local copy: ``iccv09Data.tar.gz``, the folder ``iccv09Data``, or the folder above it.
        By default the archive is downloaded, once.
    data_home : str or path-like, default=None
        Where archives are unpacked and kept. By default, scikit-learn's data folder.
    url : str, default="http://dags.stanford.edu/data/iccv09Data.tar.gz"
        Where to download the archive from, by HTTP or HTTPS.
    download_if_missing : bool, default=True
        If False, raise an OSError where a download would be needed.
    timeout : float, default=30.0
        The seconds to wait for a silent server. A download that fails for a passing reason is
        tried up to four times, and given up after an hour.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        images, masks, names, mask_format
            As from :func:`~sklearn_sspn.io.load_folder`. Labels are 0 to 7, and void is -1.
        class_names : dict
            Each label's name.
        credit : str
            Who made the data.
    """
    if source is None:
        folder = _cache(data_home, url)
        if not folder.is_dir():
            if not download_if_missing:
                raise OSError(f"The data are not in {folder}, and download_if_missing is False.")
            _install(url, folder, timeout)
    elif Path(source).is_dir():
        folder = Path(source).absolute()
        if (folder / "iccv09Data").is_dir():
            folder /= "iccv09Data"
    else:
        with open(source, "rb") as file:
            folder = _cache(data_home, hashlib.file_digest(file, "sha256").hexdigest())
        if not folder.is_dir():
            _install(Path(source), folder, timeout)
    names = dict(enumerate(_CLASSES))
    state = {"form": "values", "suffix": ".txt", "storage": "int32", "class_names": names}
    pairs = {image: MaskSource(mask.path) for image, mask in _pairs(folder, folder).items()}
    data = load_pairs(pairs, MaskFormat.from_dict(state), None, False, folder)
    return Bunch(**data, class_names=names, credit=_CREDIT)


def _cache(data_home: StrPath | None, origin: str) -> Path:
    key = hashlib.sha256(origin.encode()).hexdigest()[:12]
    return Path(get_data_home(data_home)).absolute() / f"stanford_background-{key}"


def _pairs(folder: Path, origin: str | Path) -> dict[File, File]:
    def file(path: Path) -> File:
        return File(path, path.relative_to(folder).as_posix())

    pairs = {
        file(image): file(folder / "labels" / f"{image.stem}.regions.txt")
        for image in sorted(folder.glob("images/[!.]*.jpg"))
    }
    missing = [mask.name for mask in pairs.values() if not mask.path.is_file()]
    if missing or not pairs:
        raise ValueError(
            f"{origin} lacks {listing(missing) or 'images/*.jpg'}, so it is not a whole copy of "
            "iccv09Data. Folders in another layout are read by sklearn_sspn.io.load_folder."
        )
    return pairs


def _install(origin: str | Path, folder: Path, timeout: float) -> None:
    """Unpack a URL or a file beside `folder`, and rename it only once it is whole."""
    with tempfile.TemporaryDirectory(prefix=".", suffix=".part", dir=folder.parent) as scratch:
        archive, unpacked = origin, Path(scratch, "data")
        if isinstance(archive, str):
            archive = _download(archive, Path(scratch, "archive"), timeout)
        try:
            _unpack(archive, unpacked)
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(
                f"{origin} is not a whole tar.gz archive ({error}). Get another copy."
            ) from error
        _pairs(unpacked, origin)
        try:
            unpacked.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process was quicker
                raise


def _download(url: str, path: Path, timeout: float) -> Path:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(f"url must be HTTP or HTTPS, not {url!r}. Give a local copy as `source`.")
    deadline = time.monotonic() + _MAX_SECONDS
    pauses = list(_PAUSES)
    while True:
        try:
            return _fetch(url, path, timeout, deadline)
        except (OSError, http.client.HTTPException) as error:
            if not (pauses and _may_pass(error)):
                raise OSError(
                    f"Cannot download {url}: {error}. Try again, or give a local copy as `source`."
                ) from error
        time.sleep(pauses.pop(0))


def _may_pass(error: Exception) -> bool:
    """Tell a fault of the network or a busy server from a wrong address or a full disk."""
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    return isinstance(error, URLError | ConnectionError | TimeoutError | http.client.HTTPException)


def _fetch(url: str, path: Path, timeout: float, deadline: float) -> Path:
    with urllib.request.urlopen(url, timeout=timeout) as response, path.open("wb") as file:
        while chunk := response.read1(2**20):
            file.write(chunk)
            if file.tell() > _MAX_BYTES or time.monotonic() > deadline:
                raise OSError("it is far too large or too slow")
        if response.length:
            raise ConnectionError(f"it broke off {response.length} bytes before the end")
    return path


def _unpack(archive: Path, folder: Path) -> None:
    """Copy out the images and masks. No path, link or permission in the archive is followed."""
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
        total = 0
        for member in tar:
            total += member.size
            if total > _MAX_BYTES:
                raise tarfile.TarError("it unpacks to far more than the data set")
            parts = PurePosixPath(member.name).parts
            name = "/".join(parts[-2:])
            if not member.isfile() or ".." in parts or not re.fullmatch(_MEMBER, name):
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if content := tar.extractfile(member):
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
        while stream.read(2**20):  # gzip compares its checksum only at the very end
            pass
