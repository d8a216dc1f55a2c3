#!/usr/bin/env python3
"""Runs clang-tidy on the C++ files of a configured build, or on those at or below the given paths.

The standard headers cost clang-tidy as much as nine of the project's files, so files are joined into a few units, and
Highway code is read for one instruction set. Findings still name each file and line.
"""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("include", "src", "tests", "python", "bench", "examples")
FILES_PER_UNIT = 48
ONE_TARGET = ["-DHWY_COMPILE_ONLY_STATIC", *(["-march=haswell", "-maes"] if platform.machine() == "x86_64" else [])]

NAMESPACE = re.compile(r"namespace ([\w:]+) \{")
ANONYMOUS_NAMESPACE = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
# clang-format indents nothing in a namespace, so a definition starts its line. A member's name has "::" before it.
DEFINITION = re.compile(
    r"(?!namespace|using namespace|using enum|template)[\w\[][^(=;{]*? (\w+)(?:[(\[;]| =| ?\{| : | final)"
)
COMPILER_ERROR = re.compile(r"^(\S+?):\d+:\d+: error: .*(?= \[clang-diagnostic-)", re.MULTILINE)


def sources_of(compiled: Path) -> list[Path]:
    """The project's own, also where CMake has joined several."""
    names = re.findall(r'#include "(.*)"', compiled.read_text()) if compiled.parent.name == "Unity" else [compiled]
    files = [Path(name).resolve() for name in names]
    return [file for file in files if any(file.is_relative_to(ROOT / folder) for folder in FOLDERS)]


def read_build(build: Path) -> tuple[list[Path], list[str]]:
    """The sources, and flags that serve them all."""
    files: set[Path] = set()
    flags: dict[str, None] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if sources := sources_of(Path(entry["file"])):
            files.update(sources)
            words = shlex.split(entry["command"].replace(" -isystem ", " -isystem"))
            flags.update((word, None) for word in words if word.startswith(("-D", "-I", "-isystem", "-std")))
    return sorted(files), [*ONE_TARGET, *flags, "-w", "-ferror-limit=0"]


def names_in(file: Path) -> dict[str, str]:
    """What the file seems to define, each with a text that another file must share in order to define it too."""
    names = {}
    namespace = ""
    for line in file.read_text().splitlines():
        if opened := NAMESPACE.match(line):
            namespace = opened[1]
        elif line == f"}}  // namespace {namespace}":
            namespace = ""
        elif re.match(r"using namespace \w+;", line):
            names[f"{namespace}::*"] = line
        elif defined := DEFINITION.match(line):
            names[f"{namespace}::{defined[1]}"] = line if line.startswith("using ") else str(file)
    return names


def private_clashes(files: list[Path]) -> list[str]:
    """The names that one file defines in an anonymous namespace, and another file defines too."""
    names = {file: names_in(file) for file in files}
    clashes = []
    for file in files:
        private = "".join(ANONYMOUS_NAMESPACE.findall(file.read_text()))
        defined = {found[1] for line in private.splitlines() if (found := DEFINITION.match(line))}
        for name, text in names[file].items():
            if name.rpartition("::")[2] in defined:
                others = [other for other in files if names[other].get(name, text) != text]
                clashes += [f"{name} in {min(file, other)} and {max(file, other)}" for other in others]
    return sorted(set(clashes))


def units_of(files: list[Path]) -> list[list[Path]]:
    """Groups in which no names clash. Neighbours stay together where they can, as they share headers."""
    units: list[tuple[list[Path], dict[str, str]]] = []
    for file in files:
        names = names_in(file)
        for members, taken in units:
            if len(members) < FILES_PER_UNIT and all(taken.get(name, text) == text for name, text in names.items()):
                members.append(file)
                taken.update(names)
                break
        else:
            units.append(([file], names))
    return [members for members, _ in units]


def tidy(files: list[Path], flags: list[str]) -> bool:
    own_files = f"^{re.escape(str(ROOT))}/({'|'.join(FOLDERS)})/"
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--header-filter={own_files}"]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{file}"\n' for file in files)
        unit.flush()
        result = subprocess.run(["clang-tidy-19", unit.name, *options, "--", *flags], capture_output=True, text=True)
    if len(files) > 1 and (errors := list(COMPILER_ERROR.finditer(result.stdout))):
        # Most likely two names clash after all. An error of a file's own shows again once it is alone.
        print(f"note: these files do not compile as one, which costs time: {errors[0][0]}", flush=True)
        blamed = {error[1] for error in errors}
        apart = [file for file in files if str(file) in blamed]
        if not 0 < len(apart) < len(files):
            apart = files[: len(files) // 2]
        return tidy(apart, flags) & tidy([file for file in files if file not in apart], flags)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="source files or folders (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the configured build folder")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    files, flags = read_build(args.build)
    files = [file for file in files if any(file.is_relative_to(path.resolve()) for path in args.paths or [ROOT])]
    if not files:
        parser.error(f"{args.build} compiles no file there")
    with ThreadPoolExecutor(args.jobs) as pool:
        clean = all(list(pool.map(lambda unit: tidy(unit, flags), units_of(files))))
    print(f"clang-tidy: {len(files)} files, {'clean' if clean else 'with findings'}")
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
