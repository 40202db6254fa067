"""Type aliases shared by the whole package."""

import os
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
StrPath: TypeAlias = str | os.PathLike[str]
