from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

from ._arguments import encode_path
from ._locate import locate

_Native = TypeVar("_Native")


class Task:
    """What the classes of the tasks share."""

    def _open(self, kind: Callable[[bytes, dict[str, Any]], _Native], arguments: dict[str, Any]) -> _Native:
        """`arguments` are the constructor's `locals()`."""
        self._path, function = locate(arguments["model"], arguments.get("function"))
        return kind(encode_path(self._path), arguments | {"function": function})

    def __repr__(self) -> str:
        return f"milrun.{type(self).__name__}({os.fspath(self._path)!r})"
