from __future__ import annotations

from . import _native
from ._arguments import PathLike, encode_path


def convert(source: PathLike, destination: PathLike, *, overwrite: bool = False) -> None:
    """Writes a model as a .mlpackage or a .mlmodelc, whichever `destination` ends in.

    `source` is anything that `Model` opens. The result appears whole or not at all. `overwrite` lets it replace a model
    that is at the destination; nothing else is ever replaced.
    """
    _native.convert(encode_path(source), encode_path(destination), bool(overwrite))
