"""Writes measured figures into the manual.

A benchmark owns the text between two comments of a page: `<!-- NAME: MACHINE -->` and `<!-- /NAME -->`. The first
records where the figures were measured, so that a test can tell when the manual mixes machines.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PERFORMANCE = ROOT / "docs/performance.md"


def machine() -> str:
    cpu = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = f"{cpu.get('model name')} (family {cpu.get('cpu family')}, model {cpu.get('model')})"
    return f"{name}, {len(os.sched_getaffinity(0))} CPUs"


def number(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def write_section(name: str, text: str, page: Path = PERFORMANCE) -> None:
    pattern = re.compile(f"<!-- {name}: .*?<!-- /{name} -->", re.DOTALL)
    section = f"<!-- {name}: {machine()} -->\n{text}\n<!-- /{name} -->"
    contents, count = pattern.subn(lambda _: section, page.read_text())
    if count != 1:
        raise SystemExit(f"error: {page} has {count} sections named {name!r}; expected one")
    page.write_text(contents)
