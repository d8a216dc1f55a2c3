"""A folder of src includes only from those above it in the table of docs/architecture.md."""

import re

from support import ROOT

# Pipelines and fronts use the public API, and what else is listed here.
OUTSIDERS = {"c_api": {"core"}, "tasks": {"core"}, "server": {"core", "tasks"}}


def test_includes_go_one_way():
    order = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert sorted(order) == sorted(folder.name for folder in (ROOT / "src").iterdir())
    for position, folder in enumerate(order):
        allowed = OUTSIDERS.get(folder, set(order[:position])) | {folder, "milrun"}
        for file in (ROOT / "src" / folder).rglob("*.*"):
            included = set(re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE))
            assert included <= allowed, file
