"""What each folder of src may know, as docs/architecture.md lays down."""

import graphlib
import re
from pathlib import PurePosixPath

import pytest

from support import ROOT

SOURCES = ROOT / "src"
PAGE = (ROOT / "docs/architecture.md").read_text()
ROWS = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", PAGE.split("\n## Layers\n")[1].split("\n## ")[0], re.MULTILINE)
ORDER = [folder for folder, _ in ROWS]
LIBRARY = ORDER[: ORDER.index("tasks")]


def code_of(folders):
    """Each line of code without its comment, with its file and number."""
    for folder in folders:
        for file in sorted(set((SOURCES / folder).rglob("*.*")) - set(SOURCES.rglob("*.spv"))):
            for number, line in enumerate(file.read_text().splitlines(), 1):
                yield file, number, re.sub(r"(^|\s)//.*", "", line)


def found_in(folders, pattern, flags=0):
    return [
        f"{file.relative_to(ROOT)}:{number}: {line}"
        for file, number, line in code_of(folders)
        if re.search(pattern, line, flags)
    ]


def files_with(pattern):
    return {line.split(":")[0] for line in found_in(ORDER, pattern)}


def op_names():
    sources = "".join(file.read_text() for file in (SOURCES / "ops").rglob("*.cpp"))
    definitions = re.findall(r'\bname = [^;,]*|>\("\w+", k[A-Z]', sources)
    return {name for definition in definitions for name in re.findall(r'"(\w+)"', definition)}


def test_the_table_has_every_folder():
    assert sorted(ORDER) == sorted(folder.name for folder in SOURCES.iterdir())


@pytest.mark.parametrize(("folder", "listed"), ROWS, ids=ORDER)
def test_a_folder_includes_only_those_listed_which_are_above_it(folder, listed):
    allowed = re.findall(r"`(\w+)`", listed)
    assert set(allowed) <= set(ORDER[: ORDER.index(folder)])
    assert (
        found_in(
            [folder], rf'^#include (?:"(?!(?:{"|".join([*allowed, folder, "milrun"])})/).*/|<(?:{"|".join(ORDER)})/)'
        )
        == []
    )


def test_no_folders_or_subfolders_include_each_other():
    includes = {}
    for file, _, line in code_of(ORDER):
        if included := re.match(r'#include "(.*/.*)"', line):
            own, other = str(file.parent.relative_to(SOURCES)), str(PurePosixPath(included[1]).parent)
            includes.setdefault(own, set()).update({other} - {own})
    assert "ops" in includes["ops/fused"]
    graphlib.TopologicalSorter(includes).prepare()  # Its CycleError lists the folders.


def test_only_ops_passes_importers_exporters_and_backends_tell_an_op_by_its_name():
    names = op_names() - {"cond", "while_loop"}
    assert {"add", "cast", "conv_transpose", "fused_linear", "reduce_sum", "softmax"} <= names
    below_tasks = [
        folder for folder in LIBRARY if folder not in ("ops", "passes", "importers", "exporters", "backends")
    ]
    others = [*below_tasks, "cli"]
    # A name that is compared with, or a part of one that is searched for in, an op's kind.
    assert found_in(others, rf'kind\W*[!=]= "({"|".join(names)})"|\bkind\.(starts_with|ends_with|find)\(') == []
    assert found_in(others, r"\bis_one_of\(") == found_in(
        others, r'is_one_of\(\S+, \{"cond", "while_loop"\}|bool is_one_of'
    )
    assert found_in(["runtime"], rf'"({"|".join(names)})"') == []


def test_kernels_the_ir_ops_and_passes_know_nothing_of_files():
    files = r"<(filesystem|fstream|fcntl\.h)>|core/(mapped_file|staged_\w+)\.h|\bfopen\("
    assert found_in(["kernels", "ir", "ops", "passes"], files) == []


def test_the_library_recognises_no_model_and_no_tensor():
    models = r"whisper|parakeet|qwen|(?<![a-z])(modern)?bert|byt5|silero|conformer|llama"
    tensors = r'"(input_ids|attention_mask|mel)"'
    assert found_in(LIBRARY, f"{models}|{tensors}", re.IGNORECASE) == []


def test_the_library_needs_nothing_for_audio_images_text_or_networks():
    images = "png|jpeg|webp|tiff|gif|libheif|lcms|stb"
    others = "boost|curl|openssl|sndfile|soxr|kiss|mpg123|pcre2|utf8proc|CLI"
    assert found_in(LIBRARY, f"#include <({images}|{others})") == []


@pytest.mark.parametrize("library", ["boost", "CLI", "nlohmann"])
def test_a_library_that_is_slow_to_compile_stays_in_one_file(library):
    assert len(files_with(f"#include <{library}/")) == 1
