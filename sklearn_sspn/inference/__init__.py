"""InferSSPN: parse class costs with an image grammar. Works on bare arrays."""

from ._infer import infer_sspn
from ._parse import Node, Parse

__all__ = ["Node", "Parse", "infer_sspn"]
