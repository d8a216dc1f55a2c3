"""Checks milrun's results on a GPU, and then times it beside PyTorch in fp16.

The exit status is 1 if a check fails. A missed floor or goal shows only in the table.
"""

import argparse
import json
import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from bench.gpu.cases import NAMES, Case, affordable_jobs, is_made, make_case
from bench.gpu.command import CommandError, Milrun
from bench.gpu.measure import Peer, Result, check_milrun, time_milrun, time_peer
from bench.gpu.report import floor, report, row
from bench.page import ROOT, machine

# One process that hangs must leave time for the others. A trial on a software device needs far longer.
CUDA_TIMEOUT = 180


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    add = parser.add_argument
    add("--milrun", default="build", help="the command, by its path or name, or a build folder (default: build)")
    add("--shared", type=Path, default=ROOT.parent / "shared", help="the reference material, to make missing cases")
    add("--cases", type=Path, default=Path(".cache/cases"), help="where the cases are kept")
    add("--device", default="gpu", help="milrun's: gpu (the default), vulkan:N or cpu")
    add("--torch-device", default="cuda", help="PyTorch's: cuda (the default), cuda:N or cpu")
    add("--torch-dtype", default="float16", choices=["float16", "float32"], help="float32 is for a trial on a CPU")
    add("--only", nargs="+", default=NAMES, choices=NAMES, metavar="NAME", help=f"some of {', '.join(NAMES)}")
    add("--seconds", type=float, default=2, help="how long to time each side (default: 2); 0 times one call")
    add("--jobs", type=int, default=affordable_jobs(), help="cases to make or check at once (default: what fits)")
    add("--timeout", type=float, help=f"seconds for one process (default: {CUDA_TIMEOUT} with CUDA, or else no limit)")
    add("--json", type=Path, metavar="FILE", help="also write every figure there")
    args = parser.parse_args(words)

    if args.jobs < 1 or not 0 <= args.seconds < math.inf:
        parser.error("--jobs must be at least 1, and --seconds at least 0")
    if not (command := shutil.which(f"{args.milrun}/milrun") or shutil.which(args.milrun)):
        parser.error(f"--milrun: '{args.milrun}' is neither a command nor a folder with one; build it with make")
    args.milrun, args.shared, args.cases = (Path(path).absolute() for path in (command, args.shared, args.cases))
    args.missing = [name for name in NAMES if name in args.only and not is_made(args.cases / name)]
    if args.missing and not (args.shared / "reference").is_dir():
        parser.error(f"--shared: {args.shared} lacks the reference material, which {', '.join(args.missing)} needs")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    return args


def progress(text: str) -> None:
    sys.stderr.write(f"{text}\n")


def main(words: Sequence[str] | None = None) -> int:
    args = parse_arguments(words)
    timeout = args.timeout or (CUDA_TIMEOUT if args.torch_device.startswith("cuda") else None)
    milrun, peer = Milrun(args.milrun, args.device, timeout), Peer(args.torch_device, args.torch_dtype, timeout)
    results = {name: Result() for name in NAMES if name in args.only}
    phase_seconds: dict[str, float] = {}

    @contextmanager
    def phase(title: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        phase_seconds[title] = time.perf_counter() - start
        progress(f"{title}: {phase_seconds[title]:.0f} s")

    def for_each(names: Sequence[str], verb: str, work: Callable[[str], None], jobs: int = 1) -> None:
        """One case's failure does not cost the others their figures."""

        def attempt(name: str) -> None:
            start = time.perf_counter()
            try:
                work(name)
            except CommandError as error:
                results[name].failures.append(str(error))
            verdict = ", with a failure" if results[name].failures else ""
            progress(f"  {verb} {name} in {time.perf_counter() - start:.0f} s{verdict}")

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(attempt, names))

    def time_both(name: str) -> None:
        try:
            time_milrun(milrun, cases[name], results[name], args.seconds)
        except CommandError as error:
            results[name].failures.append(str(error))
        time_peer(peer, cases[name], results[name], args.seconds)
        # A run that is cut short still leaves these.
        progress(f"  {' | '.join(row(name, results[name]))}")

    with phase("In all"):
        with phase("Opening the devices"):
            try:
                hardware = f"{milrun.describe()}, and {peer.output().strip()}. The host is {machine()}."
            except CommandError as error:
                progress(f"error: {error}")
                return 1
            progress(f"  {args.milrun}: {hardware}")
        with phase("Making the cases"):
            # The two small cases end in seconds, and need no cores of their own.
            threads = max(1, len(os.sched_getaffinity(0)) // max(1, min(args.jobs, len(args.missing), len(NAMES) - 2)))
            for_each(
                args.missing,
                "made",
                lambda name: make_case(args.cases / name, args.shared, args.milrun, threads),
                args.jobs,
            )
        cases = {name: Case.load(args.cases / name) for name, result in results.items() if not result.failures}
        with phase("Checking milrun"):
            for_each(list(cases), "checked", lambda name: check_milrun(milrun, cases[name], results[name]), args.jobs)
        with phase("Timing"):
            for_each(list(cases), "timed", time_both)

    print(report(hardware, results))
    if args.json:
        programs = {name: asdict(result) | {"floor": floor(result)} for name, result in results.items()}
        figures = {"hardware": hardware, "phase_seconds": phase_seconds, "programs": programs}
        args.json.write_text(json.dumps(figures, indent=2) + "\n")
    return int(any(result.failures for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
