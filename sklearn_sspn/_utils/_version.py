"""Tell one state of this package's code from another, for caches."""

import functools
import hashlib
from pathlib import Path


@functools.cache
def code_version() -> str:
    """Return a digest of the source. Installs from git differ in that, and not in their version."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
