"""The code in the manual runs as written."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support import MILRUN, ROOT, run, run_python

DEMO = ROOT / "examples/digits"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name})" not in readme] == []


def test_the_kernel_op_and_pass_of_contributing_compile(tmp_path):
    page = (ROOT / "CONTRIBUTING.md").read_text()
    files = dict(re.findall(r"^```cpp\n// src/(\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    assert [Path(name).parts[0] for name in files] == ["kernels", "ops", "passes"]
    for name, code in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(code)
    (tmp_path / "all.cpp").write_text("".join(f'#include "{name}"\n' for name in files))
    folders = [f"-I{folder}" for folder in (tmp_path, ROOT / "src", ROOT / "include")]
    run("c++", "-std=c++20", "-fsyntax-only", "-DHWY_COMPILE_ONLY_SCALAR", *folders, tmp_path / "all.cpp")
    for macro, name in re.findall(r"`(MILRUN_\w+\().*?` in `(\S+)`", page):
        assert macro in (ROOT / name).read_text()


@pytest.mark.torch
def test_parity_page(tmp_path):
    for block in blocks("parity.md", "python"):
        if name := re.match(r"# (\S+\.py)\n", block):
            (tmp_path / name[1]).write_text(block)
    (commands,) = blocks("parity.md", "sh")
    env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "_milrun.pytest_plugin",
    }
    assert run("sh", "-ec", commands, cwd=tmp_path, env=env).count("milrun served 4 predictions") == 1


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    model = tmp_path_factory.mktemp("demo") / "digits.mlmodelc"
    run(sys.executable, DEMO / "train.py", model)
    return model


def test_the_demo_reads_every_drawing(digits):
    printed = run(sys.executable, DEMO / "read.py", MILRUN, digits, DEMO / "drawings.txt")
    assert "".join(re.findall(r"(\d) \(\d+%\)", printed)) == "0123456789"


def test_the_readme_example(digits, tmp_path):
    (tmp_path / "build").mkdir()
    for path in (MILRUN, digits):
        (tmp_path / "build" / path.name).symlink_to(path)
    (commands,) = (block for block in blocks("../README.md", "sh") if block.startswith("build/"))
    assert "probabilities  fp16 [1, 10]  " in run("sh", "-ec", commands, cwd=tmp_path)


def test_python_page(digits):
    (code,) = blocks("python.md", "python")
    assert run_python(code, cwd=digits.parent).splitlines() == re.findall(r"^print.*  # (.*)", code, re.MULTILINE) != []


@pytest.mark.trained
def test_fp16_page(tmp_path):
    (script,) = blocks("fp16-faults.md", "python")
    (tmp_path / "convert.py").write_text(script)
    env = {"PATH": f"{MILRUN.parent}:{Path(sys.executable).parent}:/usr/bin:/bin"}

    def words(text):
        """The last digits of a figure can differ between CPUs."""
        return " ".join(re.sub(r"\b\d[\d.e+-]*", "N", text).split())

    for step in re.split(r"^\$ ", "".join(blocks("fp16-faults.md", "console")), flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines()
        status = 3 if shown and shown[0].startswith("fault:") else 0
        printed = words(run("sh", "-c", command, cwd=tmp_path, env=env, status=status))
        assert [line for line in shown if line != "..." and words(line) not in printed] == []


@pytest.mark.trained
def test_text_page(converted):
    *_, folder = (converted(name) for name in ("sentiment", "inference", "minilm", "flan-t5-greedy"))
    (code,) = blocks("text.md", "python")
    assert run_python(code, cwd=folder.parent).splitlines() == re.findall(r"^print.*  # (.*)", code, re.MULTILINE) != []
    for block in blocks("text.md", "console"):
        for command, shown in re.findall(r"^\$ milrun (.*)\n(.*)", block, re.MULTILINE):
            printed = run(MILRUN, *shlex.split(command), cwd=folder.parent)
            assert re.sub(r"\.\d+", "", printed) == re.sub(r"\.\d+", "", shown) + "\n"
