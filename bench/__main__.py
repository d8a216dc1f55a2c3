"""Races milrun against other engines, and rewrites those figures in the manual."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench import language, transcription
from bench.bandwidth import measure_bandwidth
from bench.cases import Case, converted, reference_set
from bench.engines import WHISPERS
from bench.measure import race_peers, race_turbo
from bench.report import progress_text, write_docs
from bench.results import Race, load, save
from scripts.wide.models import MODELS

# Where a turn takes seconds, there are no more rounds than this.
LONG_ROUNDS = 3


def parts_of(args: argparse.Namespace) -> dict[str, dict[str, Callable[[], Any]]]:
    """The measurements of each part, by name."""
    program, long_rounds = args.build / "milrun", min(args.rounds, LONG_ROUNDS)

    def race(name: str, make_case: Callable[[], Case]) -> Race:
        return race_peers(program, name, make_case(), args.rounds)

    return {
        "reference": {name: partial(race, name, make) for name, make in reference_set(args.cases, args.models).items()},
        "wide": {name: partial(race, name, partial(converted, args.models / "wide" / name)) for name in MODELS},
        "turbo": {"turbo": partial(race_turbo, program, args.baseline, args.models, long_rounds)},
        "speech": {name: partial(transcription.race, args.models, name, long_rounds) for name in WHISPERS},
        "bandwidth": {"bandwidth": partial(measure_bandwidth, args.build, args.models / "smollm2-int4", long_rounds)},
        "generation": {"generation": partial(language.race, args.llama, args.models, args.rounds)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cases", type=Path, default=Path(".cache/cases"), help="where the reference cases are kept")
    parser.add_argument("--models", type=Path, default=Path(".cache/models"), help="the folder of `make models`")
    parser.add_argument("--baseline", type=Path, metavar="MILRUN", help="an older command, for the part `turbo`")
    parser.add_argument("--llama", type=Path, metavar="DIR", help="llama.cpp's programs, for the part `generation`")
    parser.add_argument(
        "--only",
        nargs="*",
        metavar="NAME",
        help="measure these again, and keep the other results. A name is a model's, or that of a part: "
        "reference, wide, turbo, speech, bandwidth or generation",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dry-run", action="store_true", help="only print the figures")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    parts = parts_of(args)
    measurements = {name: measure for part in parts.values() for name, measure in part.items()}
    chosen = args.only if args.only is not None else [part for part in parts if args.llama or part != "generation"]
    names = [name for choice in chosen for name in parts.get(choice, [choice])]
    if unknown := [name for name in names if name not in measurements]:
        parser.error(f"there is no case {', '.join(unknown)}; the cases are {', '.join(measurements)}")
    if "generation" in names and not args.llama:
        parser.error("the part `generation` needs --llama")

    results = {} if args.only is None else load(args.build)
    for name in names:
        start = time.perf_counter()
        results[name] = measurements[name]()
        print(f"{progress_text(name, results[name])} (in {time.perf_counter() - start:.0f} s)", flush=True)
        if not args.dry_run:
            save(args.build, results)
    if not args.dry_run:
        write_docs(results, list(parts["reference"]))


if __name__ == "__main__":
    main()
