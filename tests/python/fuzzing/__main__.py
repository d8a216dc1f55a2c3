"""Runs the fuzz targets until each has had its CPU time. It goes on after a finding, and resumes an earlier run."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TARGETS = ["run", "weights", "protobuf", "mil", "description", "tokenizer", "template", "requests", "arrays"]
TARGETS += ["images", "audio", "lists", "networks", "stages", "compiled", "tables", "photos"]
ENVIRONMENT = {"UBSAN_OPTIONS": "print_stacktrace=1", "ASAN_OPTIONS": "quarantine_size_mb=32:malloc_context_size=8"}
# The fuzzer has its own alarm for hangs, which counts CPU time.
OPTIONS = [
    "-timeout=0",
    "-report_slow_units=1000000",
    "-malloc_limit_mb=256",
    "-max_len=16384",
    "-mutate_depth=1",
    "-entropic=0",
    "-print_final_stats=1",
]


def write_seeds(target, folder):
    from . import audio_seeds, image_seeds, model_seeds, older_seeds, other_seeds, photo_seeds

    modules = model_seeds, image_seeds, audio_seeds, older_seeds, other_seeds, photo_seeds
    make = next(getattr(module, target) for module in modules if hasattr(module, target))
    with tempfile.TemporaryDirectory() as scratch:
        seeds = list(make(Path(scratch)))
    (folder / "seeds").mkdir(parents=True)
    words = Counter()
    for number, files in enumerate(seeds):
        parts = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
        packed = b"\n".join(b"-- %s --\n%s" % (name.encode(), data) for name, data in parts.items())
        (folder / "seeds" / str(number)).write_bytes(packed)
        words.update(re.findall(rb"[A-Za-z][\w-]{2,40}", packed))
    (folder / "dictionary").write_bytes(b"".join(b'"%s"\n' % word for word, _ in words.most_common(1000)))


def cause_of(report):
    """The sanitizer's verdict, and the innermost line of the project's."""
    verdict = re.search(r"runtime error: [a-z -]*|SUMMARY: (\w+: )?[a-z -]*", report)
    place = re.search(r"^ +#\d+ .*?/((?:src|tests)/[\w/]+\.cpp:\d+)", report, re.MULTILINE)
    return re.sub(r"[^\w.]+", "-", f"{place[1] if place else ''} {verdict[0] if verdict else ''}").strip("-")


def keep_findings(log, folder):
    """The shortest input of each cause, with its report."""
    start = 0
    marks = list(re.finditer(r"(Input|Test unit) written to (\S+)", log))
    for mark, following in zip(marks, [*marks[1:], None], strict=False):
        if mark[1] == "Input":
            report = log[mark.end() : following.start() if following else None].partition("SUMMARY")[0]
            start = mark.end() + len(report) + 1
        else:
            report = re.sub(r"(?m)^(#\d+\t|\t).*\n", "", log[start : mark.start()])
        found, kept = Path(mark[2]), folder / "findings" / cause_of(report)
        if found.exists() and (not kept.exists() or found.stat().st_size < kept.stat().st_size):
            kept.write_bytes(found.read_bytes())
            Path(f"{kept}.log").write_text(report)
        # Or else every later round would stop at it.
        for earlier in (folder / "corpus").glob(found.name.rpartition("-")[2]):
            earlier.unlink()


def totals_of(folder):
    path = folder / "totals.json"
    return json.loads(path.read_text()) if path.exists() else {"seconds": 0, "runs": 0, "edges": 0}


def run_round(program, target, folder, seconds):
    shutil.rmtree(folder / "reports", ignore_errors=True)
    for name in "corpus", "findings", "reports":
        (folder / name).mkdir(exist_ok=True)
    command = [program, f"--target={target}", f"--seeds={folder}/seeds", f"--reports={folder}/reports", *OPTIONS]
    command += [f"-dict={folder}/dictionary", f"-artifact_prefix={folder}/reports/", f"--seconds={seconds}"]
    with (folder / "log").open("w") as file:
        process = subprocess.Popen(
            [*command, folder / "corpus", folder / "seeds"], stdout=file, stderr=file, env=os.environ | ENVIRONMENT
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
    for left in Path("/dev/shm").glob(f"milrun-fuzz-{process.pid}-*"):
        shutil.rmtree(left)
    log = (folder / "log").read_text(errors="replace")
    keep_findings(log, folder)
    if "INITED" not in log and not any((folder / "corpus").iterdir()):
        sys.exit(f"error: the seeds of '{target}' fail; see {folder}/log")
    if process.returncode != 0 and "written to" not in log:
        (folder / "findings" / "without-input.log").write_text(log)
    totals = totals_of(folder)
    totals["seconds"] += usage.ru_utime + usage.ru_stime
    totals["runs"] += max(map(int, re.findall(r"(?m)(?:^#|executed_units: )(\d+)", log)), default=0)
    totals["edges"] = max([0, *map(int, re.findall(r" cov: (\d+)", log))]) or totals["edges"]
    (folder / "totals.json").write_text(json.dumps(totals))


def fuzz(program, target, folder, minutes):
    if not (folder / "seeds").exists():
        write_seeds(target, folder)
    while (left := minutes * 60 - totals_of(folder)["seconds"]) > 0:
        run_round(program, target, folder, int(left) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzzing", description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of a build with MILRUN_FUZZ")
    parser.add_argument("targets", nargs="*", default=TARGETS, help=f"of {', '.join(TARGETS)}")
    parser.add_argument("--minutes", type=float, default=0, help="of CPU time for each, earlier runs included")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    program, root = arguments.build / "tests/fuzz/milrun_fuzz", arguments.build / "fuzzing"
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(lambda target: fuzz(program, target, root / target, arguments.minutes), arguments.targets))

    print("| Target | CPU minutes | Executions | Edges covered |\n| --- | --- | --- | --- |")
    for target in arguments.targets:
        totals = totals_of(root / target)
        print(f"| `{target}` | {totals['seconds'] / 60:.1f} | {totals['runs']:,} | {totals['edges']:,} |")
    findings = [
        log.with_suffix("") for name in arguments.targets for log in sorted(root.glob(f"{name}/findings/*.log"))
    ]
    for finding in findings:
        print(f"finding: {finding}")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
