"""Short summaries of objects, as text and as HTML for notebooks."""

from __future__ import annotations

import html
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any

Row = Sequence[str]
Summary = tuple[str, Sequence[Row]]
"""A title, and rows of three cells: a heading or "", a name, and a value."""

_LONGEST_CELL = 120
_LONGEST_NAME = 40
_CELL_STYLE = "text-align:left;vertical-align:top;padding:2px 12px 2px 0"


def clipped(text: str, most: int = _LONGEST_CELL) -> str:
    """One line, without characters that would steer a terminal."""
    line = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[: most + 1])
    return line if len(line) <= most else line[: most - 3] + "..."


def _quoted(item: object) -> str:
    return repr(clipped(item, 22) if isinstance(item, str) else item)


def first_few(items: Collection[Any], most: int = 4, show: Callable[[Any], str] = _quoted) -> str:
    shown = ", ".join(map(show, islice(items, most)))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def section(heading: str, items: Collection[Any], show: Callable[[Any], tuple[str, str]], most: int = 8) -> list[Row]:
    """A row for each of the first items, of which `show` gives the name and the value."""
    rows = [show(item) for item in islice(items, most if len(items) <= most else most - 1)]
    if len(items) > len(rows):
        rows.append(("...", f"{len(items) - len(rows):,} more"))
    return [("" if index else heading, _ending(name), value) for index, (name, value) in enumerate(rows)]


def _ending(name: str) -> str:
    """Long names, such as the keys of metadata, differ at their ends."""
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


class Summarized:
    """Displays as its `_summary`. A dataclass that derives from it needs `repr=False`."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, rows = self._summary()
        cells = [[clipped(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n  ".join([clipped(title, 2 * _LONGEST_CELL), *lines])

    def _repr_html_(self) -> str:
        title, rows = self._summary()
        body = "".join(
            f'<tr><th style="{_CELL_STYLE}">{heading}</th><td style="{_CELL_STYLE}">{name}</td>'
            f'<td style="{_CELL_STYLE}">{value}</td></tr>'
            for heading, name, value in ([html.escape(clipped(cell)) for cell in row] for row in rows)
        )
        # The classes keep Jupyter from reading the text between two dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(clipped(title, 2 * _LONGEST_CELL))}</b>'
            f'<table style="margin-left:0;table-layout:auto">{body}</table></div>'
        )
