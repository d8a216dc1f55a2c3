"""The code of docs/compression.md runs as written, and its commands print what it shows."""

import re
import sys
from pathlib import Path

import pytest

from support import MILRUN, run
from test_manual import blocks, is_same_output


def without_times(text):
    return re.sub(r"\S+ ms", "TIME", text).splitlines()


@pytest.mark.torch
def test_compression_page(tmp_path):
    scripts = {re.match(r"# (\S+)", block)[1]: block for block in blocks("compression.md", "python")}
    for name, script in scripts.items():
        (tmp_path / name).write_text(script)
    env = {"PATH": f"{MILRUN.parent}:{Path(sys.executable).parent}:/usr/bin:/bin"}
    reports = {}
    for example in re.split(r"^\$ ", "".join(blocks("compression.md", "console")), flags=re.MULTILINE)[1:]:
        command, shown = example.split("\n", 1)
        status = 3 if "failed:" in shown else 0
        printed = reports[status] = run("sh", "-c", command, cwd=tmp_path, env=env, status=status)
        assert not shown or is_same_output(without_times(shown), without_times(printed)), f"$ {command}\n{printed}"
    (config,) = re.findall(r"^config = .*?^\)", reports[3], re.MULTILINE | re.DOTALL)
    assert config in scripts["spare.py"]
    assert "Accuracy against size" in (tmp_path / "sizes.html").read_text()
