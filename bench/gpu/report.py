"""The benchmark's table."""

from collections.abc import Mapping

from bench.gpu.measure import Result
from bench.page import number, table, times
from bench.results import Figures

GOALS_MS = {"parakeet-lut2": 5}
ABSENT = "-"
HEADINGS = [
    *("Program", "milrun", "PyTorch eager", "CUDA graph", "Speed against eager", "Against the graph"),
    *("milrun's device memory", "PyTorch's", "milrun's accuracy (required)", "PyTorch's", "Floor", "Goals"),
]


def speedup(ours: Figures, theirs: Figures) -> float | None:
    return theirs["median_ms"] / ours["median_ms"] if "median_ms" in ours and "median_ms" in theirs else None


def floor(result: Result) -> str:
    """milrun must be as fast as eager PyTorch, in less device memory."""
    if result.failures:
        return "check failed"
    ratio = speedup(result.milrun, result.eager)
    ours, theirs = (side.get("device_memory_mb") for side in (result.milrun, result.eager))
    if ratio is None or not ours or not theirs:
        return "not judged"
    misses = [what for what, is_missed in (("slower", ratio < 1), ("no less memory", ours >= theirs)) if is_missed]
    return f"missed: {', '.join(misses)}" if misses else "holds"


def goals(name: str, result: Result) -> str:
    is_met = {}
    if name in GOALS_MS and result.milrun:
        is_met[f"{GOALS_MS[name]} ms"] = result.milrun["median_ms"] <= GOALS_MS[name]
    if (ratio := speedup(result.milrun, result.graph)) is not None:
        is_met["graph"] = ratio >= 1
    return ", ".join(f"{goal} {'met' if met else 'missed'}" for goal, met in is_met.items()) or ABSENT


def row(name: str, result: Result) -> list[str]:
    def cell(figures: Figures, figure: str, unit: str) -> str:
        return f"{number(figures[figure])} {unit}" if figures.get(figure) else ABSENT

    ratios = [speedup(result.milrun, theirs) for theirs in (result.eager, result.graph)]
    return [
        name,
        *(cell(side, "median_ms", "ms") for side in (result.milrun, result.eager)),
        "capture failed" if result.graph_error else cell(result.graph, "median_ms", "ms"),
        *(ABSENT if ratio is None else times(ratio) for ratio in ratios),
        *(cell(side, "device_memory_mb", "MB") for side in (result.milrun, result.eager)),
        "{snr_db:.1f} dB ({required_db:.1f})".format(**result.calls[0]) if result.calls else ABSENT,
        f"{result.eager['snr_db']:.1f} dB" if result.eager else ABSENT,
        floor(result),
        goals(name, result),
    ]


def report(hardware: str, results: Mapping[str, Result]) -> str:
    notes = [f"note: {name}: {result.graph_error}" for name, result in results.items() if result.graph_error]
    errors = [f"error: {name}: {failure}" for name, result in results.items() for failure in result.failures]
    return "\n\n".join([hardware, table(HEADINGS, [row(*entry) for entry in results.items()]), *notes, *errors])
