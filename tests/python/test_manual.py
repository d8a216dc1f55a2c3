"""The manual is well formed, its code runs as written, and its commands print what it shows."""

import re
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from support import MILRUN, ROOT, run, run_python

DEMO = ROOT / "examples/digits"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
LONGEST_CELL = 120
# Digits within a name, as in var_592 or fp16, are not a number.
NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:\.\d+)?(?:e[+-]\d+)?)")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def tolerance(number, before, after):
    """How far a number that the manual shows may be from the printed one, given the text around it.

    Between the AVX-512, AVX2 and SSE4 kernels, the manual's accuracies differ by up to 0.2 dB, and its largest errors
    by up to 14%. No other number was seen to move, but the last digit of any float might.
    """
    if after.startswith(" dB"):
        return 0.5
    if re.fullmatch(r"\S+ dB \S+ ", before) and after.count(" ") == 1:  # An output's row: accuracy, peak, error, name.
        return 0.25 * float(number)
    if number.lstrip("-").isdigit():
        return 1 if len(number) > 5 else 0  # With six digits it is a float, such as a peak, and not a count.
    return max(10.0 ** Decimal(number).as_tuple().exponent, 0.002 * abs(float(number)))


def is_same_line(shown, printed):
    ours, theirs = (NUMBER.split(" ".join(line.split())) for line in (shown, printed))
    return ours[::2] == theirs[::2] and all(
        abs(Decimal(ours[i]) - Decimal(theirs[i]))
        <= 1.0001 * tolerance(ours[i], "".join(ours[:i]), "".join(ours[i + 1 :]))
        for i in range(1, len(ours), 2)
    )


def is_same_output(shown, printed):
    """Compares two lists of lines. A shown line "..." stands for any number of printed ones."""
    if not shown:
        return not printed
    if shown[0] == "...":
        return any(is_same_output(shown[1:], printed[skipped:]) for skipped in range(len(printed) + 1))
    return bool(printed) and is_same_line(shown[0], printed[0]) and is_same_output(shown[1:], printed[1:])


def run_console_blocks(page, folder):
    """Runs each `$ command` of a page, and compares its output if the page shows any."""
    env = {"PATH": f"{MILRUN.parent}:{Path(sys.executable).parent}:/usr/bin:/bin"}
    examples = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    assert examples
    for example in examples:
        command, *shown = example.splitlines()
        status = 3 if shown and shown[0].startswith("fault:") else 0
        printed = run("sh", "-c", command, cwd=folder, env=env, status=status)
        assert not shown or is_same_output(shown, printed.splitlines()), f"$ {command}\n{printed}"


@pytest.mark.parametrize(
    ("shown", "printed", "is_same"),
    [
        ("sport\t0.9747", "sport\t0.9746", True),
        ("sport\t0.9747", "sport\t0.9647", False),
        ("politics 0.0057", "politics 0.0058", True),
        ("politics 0.0057", "politics 0.0059", False),
        ("53.8 dB  20.6  0.0433  logits", "54.0 dB 20.6 0.0373 logits", True),
        ("53.8 dB  20.6  0.0433  logits", "52.8 dB 20.6 0.0433 logits", False),
        ("53.8 dB  20.6  0.0433  logits", "53.8 dB 21.6 0.0433 logits", False),
        ("53.8 dB  20.6  0.0433  logits", "53.8 dB 20.6 0.0866 logits", False),
        ("reaches 469775", "reaches 469776", True),
        ("none 5.83e+08", "none 5.83e+07", False),
        ("min 0 max 0", "min 0 max 0.001", False),
        ("To keep 176 ops", "To keep 177 ops", False),
        ("pow 'var_592'", "pow 'var_593'", False),
        ("a\n...\nd", "a\nb\nc\nd", True),
        ("a\nd", "a\nb\nd", False),
        ("...\nd\n...\na", "a\nd", False),
    ],
)
def test_shown_output_is_compared_number_by_number(shown, printed, is_same):
    assert is_same_output(shown.splitlines(), printed.splitlines()) == is_same


def test_no_table_cell_is_a_paragraph():
    cells = [
        (page.name, re.sub(r"\]\([^)]*\)|[`*[]", "", cell).strip())
        for page in PAGES
        for row in re.findall(r"^ *\|(.*)\|$", prose(page), re.MULTILINE)
        for cell in re.split(r"(?<!\\)\|", row)
    ]
    assert cells
    assert [(name, cell) for name, cell in cells if len(cell) > LONGEST_CELL] == []


def test_each_benchmark_has_its_section_and_all_are_from_one_machine():
    sections = [found for page in PAGES for found in re.findall(r"^<!-- (\w+): (.*) -->$", prose(page), re.MULTILINE)]
    sources = "".join(source.read_text() for source in ROOT.glob("bench/*.py"))
    assert sorted(name for name, _ in sections) == sorted(re.findall(r'write_section\(\s*"(\w+)"', sources))
    assert len({machine for _, machine in sections}) == 1


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_page_on_extending_names_files_and_identifiers_that_exist():
    names = set(re.findall(r"`([^`]+)`", prose(ROOT / "docs/extending.md")))
    paths = {name for name in names if "/" in name}
    identifiers = {word for name in names if re.fullmatch(r"[\w:]+", name) for word in name.split("::")}
    sources = [*ROOT.glob("src/**/*.h"), *ROOT.glob("src/**/*.cpp"), *filter(Path.is_file, map(ROOT.joinpath, paths))]
    words = {word for source in sources for word in re.findall(r"\w+", source.read_text())}
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert identifiers - words == set()


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name})" not in readme] == []


def test_the_kernel_op_and_pass_of_contributing_compile(tmp_path):
    page = (ROOT / "CONTRIBUTING.md").read_text()
    files = dict(re.findall(r"^```cpp\n// src/(\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    assert [Path(name).parts[0] for name in files] == ["kernels", "kernels", "ops", "passes"]
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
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
    run_console_blocks("fp16-faults.md", tmp_path)


@pytest.mark.trained
def test_text_page(converted):
    *_, folder = (converted(name) for name in ("sentiment", "inference", "minilm", "flan-t5-greedy"))
    (code,) = blocks("text.md", "python")
    assert run_python(code, cwd=folder.parent).splitlines() == re.findall(r"^print.*  # (.*)", code, re.MULTILINE) != []
    run_console_blocks("text.md", folder.parent)


@pytest.mark.trained
def test_the_first_example_of_the_readme(converted, tmp_path):
    for name, target in {"build": MILRUN.parent, ".cache/models": converted("smollm2").parent}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(target)
    run_console_blocks("../README.md", tmp_path)
