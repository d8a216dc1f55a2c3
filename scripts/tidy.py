#!/usr/bin/env python3
"""Runs clang-tidy on the C++ files of a configured build, or on those at or below the given paths.

Nearly all of clang-tidy's time goes on the standard headers, so files that share their flags are joined into a few
units, and Highway code is read for one instruction set. Findings still name each file and line.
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
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FILES_PER_UNIT = 24
ONE_TARGET = ["-DHWY_COMPILE_ONLY_STATIC", *(["-march=haswell", "-maes"] if platform.machine() == "x86_64" else [])]

# A precompiled header holds only for the flags that it was made with.
PRECOMPILED = re.compile(r" -Xclang -include(-pch)? -Xclang (\"[^\"]*\"|\S+)")

Flags = tuple[str, ...]


def batches(build: Path, paths: list[Path]) -> Iterator[tuple[Flags, list[Path]]]:
    by_flags: dict[Flags, list[Path]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"]).resolve()
        if any(file.is_relative_to(path) for path in paths):
            words = shlex.split(PRECOMPILED.sub("", entry["command"]))
            by_flags[(*ONE_TARGET, *words[1 : words.index("-o")], "-w")].append(file)
    for flags, files in sorted(by_flags.items(), key=lambda group: -len(group[1])):
        for start in range(0, len(files), FILES_PER_UNIT):
            yield flags, files[start : start + FILES_PER_UNIT]


def run_on_unit(command: list[str], files: list[Path], flags: Flags) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{file}"\n' for file in files)
        unit.flush()
        return subprocess.run([*command[:1], unit.name, *command[1:], *flags], capture_output=True, text=True)


def joinable(files: list[Path], flags: Flags) -> list[Path]:
    """Some of the files, at least one, whose private names do not clash."""
    while len(files) > 1:
        result = run_on_unit(["clang++-19", "-fsyntax-only", "-ferror-limit=0"], files, flags)
        if result.returncode == 0:
            break
        blamed = set(re.findall(r"^(\S+?):\d+:\d+: error", result.stderr, re.MULTILINE))
        kept = [file for file in files if str(file) not in blamed]
        files = kept if 0 < len(kept) < len(files) else files[: len(files) // 2]
    return files


def tidy(flags: Flags, files: list[Path]) -> bool:
    own_files = f"^{re.escape(str(ROOT))}/(include|src|tests|python|bench|examples)/"
    command = [
        "clang-tidy-19",
        "--quiet",
        f"--config-file={ROOT / '.clang-tidy'}",
        f"--header-filter={own_files}",
        "--",
    ]
    clean = True
    while files:
        unit = joinable(files, flags)
        result = run_on_unit(command, unit, flags)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
            clean = False
        files = [file for file in files if file not in unit]
    return clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="source files or folders (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the configured build folder")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    paths = args.paths or [ROOT / folder for folder in ("src", "tests", "python", "bench", "examples")]
    work = list(batches(args.build, [path.resolve() for path in paths]))
    if not work:
        parser.error(f"{args.build} compiles no file there")
    with ThreadPoolExecutor(args.jobs) as pool:
        clean = all(list(pool.map(lambda batch: tidy(*batch), work)))
    print(f"clang-tidy: {sum(len(files) for _, files in work)} files, {'clean' if clean else 'with findings'}")
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
