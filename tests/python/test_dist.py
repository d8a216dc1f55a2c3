"""Installs what `make dist` made, and the checkout itself, each in a clean environment."""

import json
import re
import sys
import tarfile

import pytest

from gpus import lavapipe_environment
from scripts.dist import find_python
from support import DOUBLE, ROOT, run, write_program
from test_install import BUILD, too_new_for_a_wheel

pytestmark = pytest.mark.dist

WHEELS = sorted((ROOT / "dist").glob("*.whl"))
VERSION = re.search(r"project\(milrun VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
CLEAN = {"PYTHONPATH": ""}
SYSTEM_LIBRARIES = re.compile(r"ld-linux.*|lib(c|m|resolv|gcc_s|stdc\+\+)\.so\.\d+")


def install(python, requirement, folder, *options, status=0):
    run(python, "-m", "venv", "--without-pip", folder / "env")
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    return run(*pip, "install", "--no-compile", *options, requirement, env=CLEAN, status=status, timeout=3600)


def check_installed(folder):
    def installed(program, *arguments):
        return run(folder / "env/bin" / program, *arguments, cwd=folder, env=CLEAN | lavapipe_environment())

    model = write_program(folder, DOUBLE)
    for device in ("cpu", "vulkan:0"):
        code = f"import milrun; model = milrun.Model('model.mil', device='{device}')"
        code += "; print(model.predict({'x': [[1, 2, 3]] * 2})['y'][1])"
        assert installed("python", "-c", code) == "[2. 4. 6.]\n"
        installed("milrun", "run", model, "--random-inputs", "--device", device, "-o", device)
        assert (folder / device / "y.npy").exists()
    hooked = installed("milrun", "exec", "--", "env/bin/python", "-c", "import sys; print(sys.meta_path)")
    assert "_PatchOnImport" in hooked
    code = "from importlib.metadata import *; print(entry_points(group='pytest11').names, *files('milrun'))"
    assert re.search(r"\{'milrun'\}.*_native\.pyi.*py\.typed", installed("python", "-c", code))


def check_self_contained(binaries, folder, notices):
    """Only the C and C++ runtimes are loaded from outside the folder, and each bundled library has its notice."""
    bundled = set()
    for binary in binaries:
        libraries = dict(re.findall(r"(\S+) => (.+)", run("ldd", binary)))
        assert "libc.so.6" in libraries
        inside = {name for name, path in libraries.items() if path.startswith(str(folder))}
        assert [name for name in libraries.keys() - inside if not SYSTEM_LIBRARIES.fullmatch(name)] == []
        bundled |= inside
    packages = [path.parent.name for path in notices.glob("*/copyright") if path.stat().st_size > 0]
    # After `make test-aarch64`, a bare name may stand for two packages.
    installed = run("dpkg-query", "--show", "--showformat=${binary:Package} ", *packages).split()
    covered = run("dpkg-query", "--listfiles", *installed)
    assert bundled
    # auditwheel adds a hash to each name.
    assert [name for name in bundled if "/" + re.sub(r"-[0-9a-f]{8}\b", "", name) not in covered] == []
    assert (notices / "common-licenses/LGPL-2.1").exists()
    sources = (notices / "sources.txt").read_text()
    assert "libsndfile=" in sources
    assert not re.search("jbigkit|x265", sources), "these are under the GPL"


def test_there_are_wheels_and_a_source_package():
    assert WHEELS, "run 'make dist' first"
    source = ROOT / f"dist/milrun-{VERSION}.tar.gz"
    with tarfile.open(source) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names >= set(run("git", "ls-files", "CMakeLists.txt", "cmake", "include", "python", "src", cwd=ROOT).split())


@pytest.mark.parametrize("wheel", WHEELS, ids=lambda wheel: wheel.name)
def test_wheel(wheel, tmp_path):
    minor = re.search(r"-cp3(\d+)-\w+-manylinux_", wheel.name)[1]
    install(find_python(f"3.{minor}"), wheel, tmp_path)
    check_installed(tmp_path)

    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (notices,) = packages.glob("milrun-*.dist-info/licenses")
    check_self_contained([*packages.glob("milrun/_native*.so"), packages / "_milrun/bin/milrun"], packages, notices)
    binaries = [*packages.glob("milrun*/*.so*"), packages / "_milrun/bin/milrun"]
    assert [binary.name for binary in binaries if too_new_for_a_wheel(binary)] == []


def test_tarball(tmp_path):
    (tarball,) = (ROOT / "dist").glob(f"milrun-{VERSION}-linux-*.tar.gz")
    run("tar", "--extract", "--strip-components=1", "--file", tarball, "--directory", tmp_path)
    binaries = [tmp_path / "bin/milrun", *tmp_path.rglob("libmilrun.so.*.*")]
    assert len(binaries) == 2
    check_self_contained(binaries, tmp_path, tmp_path / "share/doc/milrun/licenses/bundled")
    command = [tmp_path / "bin/milrun", "run", write_program(tmp_path, DOUBLE), "--random-inputs"]
    assert run(*command) == run(*command, "--device", "vulkan:0", env=lavapipe_environment())


def test_deb():
    (deb,) = (ROOT / "dist").glob(f"milrun_{VERSION}_*.deb")
    assert re.search(r"libc6.*libsndfile1", run("dpkg-deb", "--field", deb, "Depends"))
    assert "libheif1, libtiff6" in run("dpkg-deb", "--field", deb, "Depends")
    assert "vulkan" not in run("dpkg-deb", "--field", deb, "Depends")
    assert "libvulkan1" in run("dpkg-deb", "--field", deb, "Suggests")
    contents = run("dpkg-deb", "--contents", deb)
    for path in ("bin/milrun", "lib/libmilrun.so.0", "lib/pkgconfig/milrun.pc", "share/doc/milrun/copyright"):
        assert f" ./usr/{path}" in contents
    assert "/lib/milrun/" not in contents


def test_a_checkout_installs_from_the_finished_build(tmp_path):
    install(sys.executable, ROOT, tmp_path, f"--config-settings=cmake.define.MILRUN_PREBUILT={BUILD}")
    check_installed(tmp_path)


def test_a_checkout_would_compile_what_the_finished_build_did(tmp_path):
    """This takes the path of a plain `pip install .`, but builds a target that compiles nothing."""
    settings = [f"build-dir={tmp_path}/build", "build.targets=list_install_components", "install.components=none"]
    install(sys.executable, ROOT, tmp_path, *(f"--config-settings={setting}" for setting in settings))

    def commands(build):
        entries = json.loads((build / "compile_commands.json").read_text())
        words = [entry["command"].replace(str(build), "").split()[1:] for entry in entries]
        return {tuple(word for word in command if word != "-Werror") for command in words if f"-I{ROOT}/src" in command}

    wheel = commands(tmp_path / "build")
    product = {command for command in wheel if not any("milrun_python" in word for word in command)}
    assert any("milrun_cli" in word for command in product for word in command)
    assert product < wheel
    assert product <= commands(BUILD)


def test_a_source_install_names_what_it_lacks(tmp_path):
    hidden = [f"--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "hwy")]
    assert "apt-get install libfmt-dev libhwy-dev" in install(sys.executable, ROOT, tmp_path, *hidden, status=1)


@pytest.mark.large
def test_git_url(tmp_path):
    install(sys.executable, f"git+{ROOT.as_uri()}", tmp_path)
    check_installed(tmp_path)
