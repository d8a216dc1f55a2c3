"""Makes the source package and, from one finished build, the .deb, the tarball and a wheel for each Python version.

auditwheel bundles the shared libraries, and tags each wheel with the oldest glibc that has all the symbols it uses.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def find_python(version: str) -> str:
    """An interpreter of that version: on PATH, or installed by pyenv or uv."""
    name = f"python{version}"
    managers = [
        Path(os.environ.get("PYENV_ROOT", "~/.pyenv")) / "versions",
        Path(os.environ.get("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python")),
    ]
    managed = [str(path) for folder in managers for path in sorted(folder.expanduser().glob(f"*/bin/{name}"))]
    for candidate in filter(None, [shutil.which(name), *managed]):
        # pyenv puts a stand-in for each version on PATH, which fails unless that version is selected.
        if subprocess.run([candidate, "-c", "import venv"], capture_output=True).returncode == 0:
            return candidate
    sys.exit(f"error: there is no Python {version}; install it, as with 'uv python install {version}'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("versions", nargs="+", metavar="VERSION", help="3.12 gives the wheel for the stable ABI")
    args = parser.parse_args()

    pythons = [find_python(version) for version in args.versions]
    dist = ROOT / "dist"
    shutil.rmtree(dist, ignore_errors=True)
    tools = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}  # for patchelf

    def run(module: str, *arguments: object) -> None:
        subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True, env=tools, cwd=ROOT)

    dist.mkdir()
    run("build", "--sdist", "--outdir", dist, ROOT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cpack", "--config", args.build / "CPackConfig.cmake", "-B", folder], check=True)
        for package in Path(folder).glob("milrun*"):
            shutil.move(package, dist)
    setting = f"-Ccmake.define.MILRUN_PREBUILT={args.build.resolve()}"
    for python in pythons:
        with tempfile.TemporaryDirectory() as folder:
            run("pip", "--python", python, "wheel", "--quiet", "--no-deps", setting, "--wheel-dir", folder, ROOT)
            run("scripts.repair_wheel", "repair", "--strip", "--wheel-dir", dist, *Path(folder).glob("*.whl"))
    print(*sorted(dist.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
