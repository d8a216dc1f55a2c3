"""Turns NumPy-style indices into the regions that the runtime takes."""

from __future__ import annotations

import operator
from types import EllipsisType
from typing import Any, SupportsIndex

from ._errors import InputError

_Item = slice | SupportsIndex | EllipsisType
Index = _Item | tuple[_Item, ...]
Region = tuple[str, int, int, int]
"""A name, an axis, and where the range along it begins and ends."""

_END = 2**63 - 1


def to_regions(name: str, indices: Index | list[Index]) -> list[Region]:
    return [_to_region(name, index) for index in (indices if isinstance(indices, list) else [indices])]


def _to_region(name: str, index: Index) -> Region:
    items = index if isinstance(index, tuple) else (index,)
    dots = [position for position, item in enumerate(items) if item is ...]
    ranges = [
        (position - len(items) if dots and position > dots[0] else position, *_to_range(name, item))
        for position, item in enumerate(items)
        if item is not ...
    ]
    ranges = [entry for entry in ranges if entry[1:] != (0, _END)]
    if len(ranges) > 1 or len(dots) > 1:
        raise InputError(f"unread: the index of '{name}' must narrow one axis at most; give a list to name several")
    axis, begin, end = ranges[0] if ranges else (0, 0, _END)
    return name, axis, begin, end


def _to_range(name: str, item: Any) -> tuple[int, int]:
    if not isinstance(item, slice):
        position = _to_integer(name, item)
        return position, _END if position in (-1, _END) else position + 1
    if item.step not in (None, 1):
        raise InputError(f"unread: the slice of '{name}' has a step of {item.step}; expected 1")
    return (
        0 if item.start is None else _to_integer(name, item.start),
        _END if item.stop is None else _to_integer(name, item.stop),
    )


def _to_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"unread: '{name}' must be indexed by slices, integers or ..., not {type(value).__name__}")
    return max(-_END, min(operator.index(value), _END))
