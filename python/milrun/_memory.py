from __future__ import annotations

import operator

from . import _native
from ._errors import InputError


def set_max_memory(size: int | str | None) -> None:
    """Limits what this process's tensors, states and working buffers take together, in bytes or such as "512M" or "4G".

    What would pass the limit raises `Error`. None restores the default, which is what the machine, the cgroup and the
    address-space limit allow.
    """
    if size is None:
        _native.set_max_memory(0)
    elif isinstance(size, str):
        _native.set_max_memory(_native.parse_size(size.encode(errors="backslashreplace").decode()))
    elif 0 < operator.index(size) < 2**63:
        _native.set_max_memory(operator.index(size))
    else:
        raise InputError(f"the size is {size}; expected a positive number of bytes, or None for the default")


def max_memory() -> int:
    """The limit that is in force, in bytes."""
    return _native.max_memory()
