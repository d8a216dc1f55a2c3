"""The measurements, which the build folder keeps so that one case can be measured again alone."""

import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Figures = dict[str, Any]
# For each engine, its accuracy and a list "rounds" with the figures of each of its turns.
Race = dict[str, Figures]
Results = dict[str, Any]


def load(build: Path) -> Results:
    file = build / "bench.json"
    return dict(json.loads(file.read_text())) if file.exists() else {}


def save(build: Path, results: Results) -> None:
    (build / "bench.json").write_text(json.dumps(results))


def median(engine: Figures, figure: str = "median_ms") -> float:
    return float(statistics.median(turn[figure] for turn in engine["rounds"]))


def fastest(race: Race, peers: Iterable[str]) -> str:
    """Chosen by the medians. The best of each round would favour the side with more engines."""
    return min((peer for peer in peers if peer in race), key=lambda peer: median(race[peer]))


def ratios(race: Race, engine: str, peers: Iterable[str]) -> list[float]:
    """How many times as fast as the fastest of `peers` the engine was, in each round."""
    turns = zip(race[fastest(race, peers)]["rounds"], race[engine]["rounds"], strict=True)
    return [theirs["median_ms"] / ours["median_ms"] for theirs, ours in turns]


def speedup(race: Race, engine: str, peers: Iterable[str]) -> float:
    return statistics.median(ratios(race, engine, peers))
