"""Installs what `make dist` made, and the checkout by its git URL, each in a clean environment."""

import re
import sys
import tarfile

import pytest

from scripts.dist import find_python
from support import DOUBLE, ROOT, run, write_program

pytestmark = pytest.mark.dist

WHEELS = sorted((ROOT / "dist").glob("*.whl"))
CLEAN = {"PYTHONPATH": ""}
SYSTEM_LIBRARIES = re.compile(r"ld-linux.*|lib(c|m|gcc_s|stdc\+\+)\.so\.\d+")


def install(python, requirement, folder, *options, status=0):
    run(python, "-m", "venv", "--without-pip", folder / "env")
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    return run(*pip, "install", "--no-compile", *options, requirement, env=CLEAN, status=status, timeout=3600)


def check_installed(folder):
    def installed(program, *arguments):
        return run(folder / "env/bin" / program, *arguments, cwd=folder, env=CLEAN)

    model = write_program(folder, DOUBLE)
    code = "import milrun; print(milrun.Model('model.mil').predict({'x': [[1, 2, 3]] * 2})['y'][1])"
    assert installed("python", "-c", code) == "[2. 4. 6.]\n"
    installed("milrun", "run", model, "--random-inputs", "-o", "out")
    assert (folder / "out/y.npy").exists()
    hooked = installed("milrun", "exec", "--", "env/bin/python", "-c", "import sys; print(sys.meta_path)")
    assert "_PatchOnImport" in hooked
    code = "from importlib.metadata import *; print(entry_points(group='pytest11').names, *files('milrun'))"
    assert re.search(r"\{'milrun'\}.*_native\.pyi.*py\.typed", installed("python", "-c", code))


def test_there_are_wheels_and_a_source_package():
    assert WHEELS, "run 'make dist' first"
    (source,) = (ROOT / "dist").glob("*.tar.gz")
    with tarfile.open(source) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names >= set(run("git", "ls-files", "CMakeLists.txt", "cmake", "include", "python", "src", cwd=ROOT).split())


@pytest.mark.parametrize("wheel", WHEELS, ids=lambda wheel: wheel.name)
def test_wheel(wheel, tmp_path):
    minor = re.search(r"-cp3(\d+)-\w+-manylinux_", wheel.name)[1]
    install(find_python(f"3.{minor}"), wheel, tmp_path)
    check_installed(tmp_path)

    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for binary in [*packages.glob("milrun/_native*.so"), packages / "_milrun/bin/milrun"]:
        libraries = dict(re.findall(r"(\S+) => (.+)", run("ldd", binary)))
        assert "libc.so.6" in libraries
        outside = [name for name, path in libraries.items() if not path.startswith(str(packages))]
        assert [name for name in outside if not SYSTEM_LIBRARIES.fullmatch(name)] == []


def test_a_source_install_names_what_it_lacks(tmp_path):
    hidden = [f"--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "hwy")]
    assert "apt-get install libfmt-dev libhwy-dev" in install(sys.executable, ROOT, tmp_path, *hidden, status=1)


@pytest.mark.large
def test_git_url(tmp_path):
    install(sys.executable, f"git+{ROOT.as_uri()}", tmp_path)
    check_installed(tmp_path)
