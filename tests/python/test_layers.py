"""What each folder of src may know, as docs/architecture.md lays down."""

import re

import pytest

from support import ROOT

SOURCES = ROOT / "src"
ROWS = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
ORDER = [folder for folder, _ in ROWS]
LIBRARY = ORDER[: ORDER.index("tasks")]


def found_in(folders, pattern, flags=0):
    """The lines of code that match, without their comments."""
    return [
        f"{file.relative_to(ROOT)}:{number}: {line}"
        for folder in folders
        for file in sorted((SOURCES / folder).rglob("*.*"))
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if re.search(pattern, re.sub(r"(^|\s)//.*", "", line), flags)
    ]


def test_the_table_has_every_folder():
    assert sorted(ORDER) == sorted(folder.name for folder in SOURCES.iterdir())


@pytest.mark.parametrize(("folder", "listed"), ROWS, ids=ORDER)
def test_a_folder_includes_only_those_listed_which_are_above_it(folder, listed):
    allowed = re.findall(r"`(\w+)`", listed)
    assert set(allowed) <= set(ORDER[: ORDER.index(folder)])
    assert (
        found_in([folder], rf'^#include (?:"(?!(?:{"|".join([*allowed, folder, "milrun"])})/)|<(?:{"|".join(ORDER)})/)')
        == []
    )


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


def test_one_file_includes_boost():
    assert {line.split(":")[0] for line in found_in(ORDER, "#include <boost")} == {"src/server/wire.cpp"}
