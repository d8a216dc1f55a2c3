"""The tables and sentences that `make bench` writes into the manual."""

import math
import statistics
import textwrap
from collections.abc import Iterable

from bench.chart import bar_chart
from bench.engines import (
    BASELINE,
    FASTER_WHISPER,
    FP32,
    FP32_PEERS,
    INT8,
    LARGE,
    LLAMA,
    MEDIUM,
    MILRUN,
    ONE_THREAD,
    ONNX_RUNTIME,
    OPENVINO,
    PEERS,
    QUANTIZED_PEERS,
    WHISPERS,
)
from bench.page import PERFORMANCE, ROOT, machine, number, table, times, write_section
from bench.results import Figures, Race, Results, fastest, median, ratios, speedup
from scripts.wide.models import MODELS

Races = dict[str, Race]

ALL_PEERS = [*PEERS, *QUANTIZED_PEERS]
# The cases that the README shows, and its names for them.
HEADLINES = {
    "parakeet-lut2": "Parakeet 0.6B encoder, 2-bit",
    "qwen3-asr-decoder": "Qwen3-ASR decoder, 8-bit",
    "modernbert-nli": "ModernBERT-large, fp16",
    "MiniLM": "MiniLM, fp16",
    "ResNet-18": "ResNet-18, fp16",
}


def decibels(snr: float) -> str:
    return "reference" if snr == math.inf else f"{snr:.0f} dB"


def cell(race: Race, engine: str, absent: str = "cannot load") -> str:
    return f"{number(median(race[engine]))} ms, {decibels(race[engine]['snr_db'])}" if engine in race else absent


def lead(race: Race) -> float:
    return speedup(race, MILRUN, PEERS)


def lead_with_range(race: Race, engine: str, peers: Iterable[str]) -> str:
    each = ratios(race, engine, peers)
    return f"**{times(statistics.median(each))}** ({min(each):.2f} to {max(each):.2f})"


def progress_text(name: str, result: Figures) -> str:
    if name in WHISPERS:
        return whisper_table({name: result})
    if name == "generation":
        return generation_table(result)
    if name == "bandwidth":
        return bandwidth_text(result)
    cells = [f"{engine} {cell(result, engine)}" for engine, figures in result.items() if figures["rounds"]]
    return f"{name}: {'; '.join(cells)}" + (f"; {times(lead(result))}" if ONNX_RUNTIME in result else "")


def race_cells(race: Race) -> list[str]:
    return [*(cell(race, engine) for engine in (MILRUN, *PEERS)), lead_with_range(race, MILRUN, PEERS)]


def reference_table(races: Races) -> str:
    rows = [[name, race[MILRUN]["weights"], *race_cells(race)] for name, race in races.items()]
    return table(["Model", "Weights", MILRUN, *PEERS, "Speed-up (range)"], rows)


def thirds(wide: Races) -> dict[str, Races]:
    held_out = {name: race for name, race in wide.items() if MODELS[name].held_out}
    return {"Tuned": {name: race for name, race in wide.items() if name not in held_out}, "Held out": held_out}


def mean_lead(races: Races) -> float:
    return statistics.geometric_mean(map(lead, races.values()))


def median_accuracies(races: Races) -> list[str]:
    """Of milrun, and of whichever peer is the faster on each model."""
    pairs = [(race[MILRUN]["snr_db"], race[fastest(race, PEERS)]["snr_db"]) for race in races.values()]
    return [decibels(statistics.median(side)) for side in zip(*pairs, strict=True)]


def wide_tables(wide: Races) -> str:
    summary = []
    for title, races in (thirds(wide) | {"All": wide}).items():
        least, worst = min((lead(race), name) for name, race in races.items())
        mean, accuracies = f"**{times(mean_lead(races))}**", " / ".join(median_accuracies(races))
        summary.append([title, str(len(races)), mean, f"{times(least)}, {worst}", accuracies])
    tables = [table(["Models", "Count", "Geometric mean", "Worst", "Median accuracy, milrun / faster peer"], summary)]
    for title, races in thirds(wide).items():
        rows = []
        for name, race in races.items():
            model = MODELS[name]
            weights = "Trained" if model.trained else "Stand-in"
            rows.append([name, model.kind, model.compression, weights, *race_cells(race)])
        tables.append(table([title, "Kind", "Compression", "Weights", MILRUN, *PEERS, "Speed-up (range)"], rows))
    return "\n\n".join(tables)


def int8_table(races: Races) -> str:
    def over_equals(race: Race) -> str:
        equals = [peer for peer in ALL_PEERS if peer in race and race[peer]["snr_db"] >= race[INT8]["snr_db"]]
        return lead_with_range(race, INT8, equals)

    large = [races[name] for name in LARGE]
    rows = [[engine, *(cell(race, engine, "") for race in large)] for engine in (INT8, *ALL_PEERS)]
    rows.append(["Speed-up over the fastest", *(lead_with_range(race, INT8, ALL_PEERS) for race in large)])
    rows.append(["Over the fastest that is as accurate", *map(over_equals, large)])
    return table(["Engine", *LARGE], rows)


def first_call(engine: Figures) -> str:
    ratio = statistics.median(turn["first_call_ms"] / turn["median_ms"] for turn in engine["rounds"])
    return f"{number(median(engine, 'first_call_ms'))} ms ({times(ratio)})"


def memory_table(races: Races) -> str:
    rows = []
    for name, race in races.items():
        engines = [race[engine] for engine in (MILRUN, *PEERS) if engine in race]
        cells = [" / ".join(f"{median(engine, key):.0f}" for engine in engines) for key in ("peak_rss_mb", "load_ms")]
        rows.append([name, *cells, first_call(race[MILRUN])])
    return table(["Model", "Peak memory, MB", "Load, ms", "milrun's first call (over a later one)"], rows)


def modes_table(races: Races) -> str:
    rows = []
    for name in MEDIUM:
        race = races[name]
        speedups = [speedup(race, FP32, FP32_PEERS), speedup(race, MILRUN, [ONE_THREAD])]
        rows.append([name, cell(race, FP32), cell(race, fastest(race, FP32_PEERS)), *map(times, speedups)])
    return table(["Model", FP32, "The faster peer in fp32", "Speed-up", "Two threads over one"], rows)


def accuracy_table(races: Races) -> str:
    rows = [
        [name, *(decibels(race[engine]["snr_db"]) for engine in (MILRUN, FP32, INT8, OPENVINO))]
        for name, race in races.items()
        if race[MILRUN]["weights"] == "Stand-in"
    ]
    return table(["Program", "`auto`", "`fp32`", "`int8`", "OpenVINO as it comes"], rows)


def turbo_table(race: Race) -> str:
    rows = [
        [name, cell(race, name), first_call(engine), f"{median(engine, 'peak_rss_mb'):.0f} MB"]
        for name, engine in race.items()
    ]
    text = table(["Build", "A window of 30 s", "First call (over a later one)", "Peak memory"], rows)
    return text + (f"\n\nThe speed-up is {lead_with_range(race, MILRUN, [BASELINE])}." if BASELINE in race else "")


def whisper_table(bundles: dict[str, Races]) -> str:
    engines, rows = (MILRUN, INT8, FASTER_WHISPER), []
    for bundle, clips in bundles.items():
        for clip, race in clips.items():
            cells = [f"{median(race[name]) / 1000:.2f} s, {race[name]['edits']}" for name in engines]
            speedups = [times(speedup(race, name, [FASTER_WHISPER])) for name in (MILRUN, INT8)]
            rows.append([bundle, clip, *cells, " / ".join(speedups)])
    text = table(["Model", "Audio", *engines, "Speed-up, default / `int8`"], rows)
    return f"{text}\n\nThe peer is faster-whisper {race[FASTER_WHISPER]['version']}."


def generation_table(forms: dict[str, Races]) -> str:
    def rate(race: Race, engine: str) -> str:
        return f"{number(1000 / median(race[engine]))} ({speedup(race, engine, [LLAMA]):.2f})"

    rows = [
        [form, engine, rate(phases["prefill"], engine), rate(phases["decoding"], engine)]
        for form, phases in forms.items()
        for engine in (MILRUN, INT8, LLAMA)
    ]
    return table(["Weights", "Engine", "Prefill, tokens/s", "Decoding, tokens/s"], rows)


def machine_text(race: Race, bandwidth: Figures) -> str:
    ours, onnx_runtime, openvino = (race[engine]["rounds"][0] for engine in (MILRUN, *PEERS))
    return (
        f"- The machine: {machine()}. milrun uses its {ours['isa']} kernels.\n"
        f"- Its fp32 peak is {bandwidth['gflop_per_s']:.0f} GFLOP/s, "
        f"and its memory bandwidth {bandwidth['gb_per_s']:.0f} GB/s.\n"
        f"- The peers are ONNX Runtime {onnx_runtime['version']} and OpenVINO {openvino['version']}, "
        f"which chooses {openvino['precision']} here."
    )


def bandwidth_text(bandwidth: Figures) -> str:
    return (
        f"A decode step of the int4 model reads {bandwidth['gigabytes'] * 1000:.0f} MB of weights, "
        f"at {bandwidth['share']:.0%} of the machine's memory bandwidth."
    )


def headline_table(reference: Races, wide: Races) -> str:
    rows = []
    for name, title in HEADLINES.items():
        race = reference[name]
        sides = race[MILRUN], race[fastest(race, PEERS)]
        leaner = min(median(race[peer], "peak_rss_mb") for peer in PEERS)
        memory = f"{median(race[MILRUN], 'peak_rss_mb'):.0f} MB / {leaner:.0f} MB"
        accuracies = " / ".join(decibels(side["snr_db"]) for side in sides)
        rows.append([title, race[MILRUN]["weights"], times(lead(race)), accuracies, memory])
    for title, races in thirds(wide).items():
        name = f"{len(races)} more models, {title.lower()}"
        rows.append([name, "Mostly stand-in", times(mean_lead(races)), " / ".join(median_accuracies(races)), ""])
    return table(["Model", "Weights", "Speed-up", "Accuracy, milrun / peer", "Peak memory, milrun / leaner peer"], rows)


def all_speedups(results: Results, races: Races) -> dict[str, float]:
    """Every race against another engine, under the words that a sentence would use for it."""
    found = {name: lead(race) for name, race in races.items()}
    for name in races.keys() & LARGE:
        found[f"{name} in `int8` against quantized peers"] = speedup(races[name], INT8, ALL_PEERS)
    for name in races.keys() & MEDIUM:
        found[f"{name} with both sides in fp32"] = speedup(races[name], FP32, FP32_PEERS)
    for bundle in results.keys() & WHISPERS:
        for engine, mode in ((MILRUN, "the default precision"), (INT8, "`int8`")):
            worst = min(speedup(race, engine, [FASTER_WHISPER]) for race in results[bundle].values())
            found[f"{bundle} in {mode} against faster-whisper's int8"] = worst
    for form, phases in results.get("generation", {}).items():
        for phase, race in phases.items():
            found[f"{form} {phase} against llama.cpp"] = speedup(race, MILRUN, [LLAMA])
    return found


def behind_text(results: Results, races: Races) -> str:
    ranked = sorted((ratio, name) for name, ratio in all_speedups(results, races).items())
    if lost := [f"{name} ({times(ratio)})" for ratio, name in ranked if round(ratio, 2) < 1]:
        text = f"milrun is slower than the fastest peer in {len(lost)} of {len(ranked)} races: {', '.join(lost)}."
    else:
        text = f"milrun lost none of the {len(ranked)} races. The closest was {ranked[0][1]} ({times(ranked[0][0])})."
    coarser = [
        name for name, race in races.items() if race[MILRUN]["snr_db"] < race[fastest(race, PEERS)]["snr_db"] - 1
    ]
    if coarser:
        text += f" It is less accurate than the faster peer on {', '.join(coarser)}."
    return textwrap.fill(text, 120, break_on_hyphens=False)


def write_docs(results: Results, reference_names: Iterable[str]) -> None:
    """Writes each section whose measurements are all there."""

    def complete(names: Iterable[str]) -> Results:
        chosen = {name: results.get(name) for name in names}
        return chosen if all(chosen.values()) else {}

    reference, wide = complete(reference_names), complete(MODELS)
    if reference:
        write_section("speed", reference_table(reference))
        write_section("int8", int8_table(reference))
        write_section("memory", memory_table(reference))
        write_section("modes", modes_table(reference))
        write_section("accuracy", accuracy_table(reference), ROOT / "docs/verification.md")
    if wide:
        write_section("wide", wide_tables(wide))
    if "turbo" in results:
        write_section("turbo", turbo_table(results["turbo"]))
    if bundles := complete(WHISPERS):
        write_section("whisper", whisper_table(bundles))
    if "generation" in results:
        write_section("generation", generation_table(results["generation"]))
    if "bandwidth" in results:
        write_section("bandwidth", bandwidth_text(results["bandwidth"]))
    if reference and "bandwidth" in results:
        write_section("machine", machine_text(reference[LARGE[0]], results["bandwidth"]))
    if reference and wide:
        summary = f"{headline_table(reference, wide)}\n\n{behind_text(results, reference | wide)}"
        write_section("headlines", summary, ROOT / "README.md")
        groups = {"The reference set": reference} | {f"The wide set, {k.lower()}": v for k, v in thirds(wide).items()}
        bars = {title: {name: lead(race) for name, race in races.items()} for title, races in groups.items()}
        PERFORMANCE.with_suffix(".svg").write_text(bar_chart(bars))
