"""The scripts and rules of the build itself."""

import os
import shutil
import subprocess
from collections import defaultdict

import pytest

from scripts.tidy import private_clashes
from support import ROOT, run


def test_private_names_are_unique_in_their_folder():
    """The build compiles a folder's files as one. Two such functions could become overloads, with no error."""
    folders = defaultdict(list)
    for file in [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("python/src/*.cpp")]:
        uses_highway = "HWY_TARGET_INCLUDE" in file.read_text()
        if not (uses_highway and file.parent.name == "matmul"):  # cmake/Unity.cmake leaves those apart.
            folders[file.parent, uses_highway].append(file)
    clashes = [
        clash for (folder, _), files in folders.items() for clash in private_clashes([*files, *folder.glob("*.h")])
    ]
    assert not clashes, "\n".join(["rename one of each pair:", *clashes])


def test_what_counts_as_a_clash(tmp_path):
    public = "int size(Shape shape) {\n}\n"
    private = f"namespace {{\n{public}}}  // namespace\n"
    for name, text in {"a": private, "b": public, "c": public}.items():
        (tmp_path / name).write_text(f"namespace milrun {{\n{text}}}  // namespace milrun\n")
    assert private_clashes([tmp_path / "b", tmp_path / "c"]) == []
    assert private_clashes([tmp_path / "a", tmp_path / "b"]) == [f"milrun::size in {tmp_path}/a and {tmp_path}/b"]


PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
include_directories(SYSTEM system)
include({ROOT}/cmake/Precompile.cmake)
milrun_add_precompiled_headers(headers HEADERS library.h)
"""


@pytest.mark.skipif(not shutil.which("clang++-19"), reason="headers are precompiled only with Clang")
def test_headers_are_precompiled_again_only_after_an_upgrade(tmp_path):
    def install(text):
        """The file of a package is older than any build."""
        (tmp_path / "system/library.h").write_text(text)
        os.utime(tmp_path / "system/library.h", (1e9, 1e9))

    def precompiles():
        run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", env={"CXX": "clang++-19"})
        return "cmake_pch" in run("cmake", "--build", tmp_path / "build", "--target", "headers")

    (tmp_path / "system").mkdir()
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    install("int first();")
    assert [precompiles(), precompiles()] == [True, False]
    install("int second();")
    assert [precompiles(), precompiles()] == [True, False]


MOCKS = {
    "id": "echo 0",
    "dpkg": "echo amd64",
    "apt-get": 'echo "apt-get $*"',
    "dpkg-query": """case $4 in
        native) echo amd64 installed ;;
        foreign | foreign:arm64) echo arm64 installed ;;
        both) echo arm64 installed; echo amd64 installed ;;
        portable) echo all installed ;;
        removed) echo amd64 config-files ;;
        *) exit 1 ;;
    esac""",
}


@pytest.mark.parametrize(
    ("wanted", "installed"),
    [("native both portable foreign:arm64", None), ("native foreign removed absent", "foreign removed absent")],
)
def test_only_the_packages_that_this_architecture_lacks_are_installed(tmp_path, wanted, installed):
    for name, script in MOCKS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    printed = subprocess.check_output(
        [ROOT / "scripts/install_packages.sh", *wanted.split()], env=environment, text=True
    )
    expected = ["apt-get update -qq", f"apt-get install -qq -y --no-install-recommends {installed}"]
    assert printed.splitlines() == (expected if installed else [])
