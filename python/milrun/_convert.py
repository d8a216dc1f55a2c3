from __future__ import annotations

from . import _native
from ._model import PathLike, _encode_path


def convert(source: PathLike, destination: PathLike, *, overwrite: bool = False) -> None:
    """Writes a model as a .mlpackage or a .mlmodelc, whichever `destination` ends in.

    `source` is anything that `Model` opens. The result appears whole or not at all. `overwrite` lets it replace a model
    that is at the destination; nothing else is ever replaced.
    """
    _native.convert(_encode_path(source), _encode_path(destination), bool(overwrite))
