"""Memory, tiles, parallel work, compiling, atomic writes, messages and types."""

from sklearn_sspn._utils._arrays import Array, Shape, StrPath, Window, neighbours, padded, tiles
from sklearn_sspn._utils._compile import code_version, kernel
from sklearn_sspn._utils._files import atomic_write, decode_text, scratch_folder
from sklearn_sspn._utils._memory import (
    available_memory,
    require_memory,
    warm_allocator,
    without_collecting,
)
from sklearn_sspn._utils._messages import Message, Option, listing, printable, table
from sklearn_sspn._utils._parallel import (
    Progress,
    Workers,
    image_threads,
    report_progress,
    threaded,
    watching,
)
from sklearn_sspn._utils._pipeline import unwrap
