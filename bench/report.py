"""The tables and the chart that `make bench` writes into the manual."""

import statistics

from bench.measure import PEERS, Figures
from bench.page import PERFORMANCE, ROOT, machine, number, table, times, write_section

GENERATION = "generation"
# The cases that the README shows, and its names for them.
HEADLINES = {
    "parakeet-lut2": "Parakeet 0.6B encoder, 2-bit",
    "qwen3-asr-decoder": "Qwen3-ASR decoder, 8-bit",
    "modernbert-nli": "ModernBERT-large, fp16",
    "MiniLM": "MiniLM, fp16",
    "ResNet-18": "ResNet-18, fp16",
}

Results = dict[str, Figures]


def speedup(figures: Figures) -> float:
    return float(statistics.median(figures["speedups"]))


def of_each_engine(result: Figures, figure: str) -> list[str]:
    return [number(result[engine][figure]) if engine in result else "cannot load" for engine in ("milrun", *PEERS)]


def speed_row(name: str, result: Figures) -> list[str]:
    ours = result["milrun"]
    share = result["gflop"] / ours["median_ms"] * 1000 / result["limits"]["gflop_per_s"]
    return [
        name,
        result["weights"],
        *of_each_engine(result, "median_ms"),
        f"**{times(speedup(ours))}** ({ours['speedups'][0]:.2f} to {ours['speedups'][-1]:.2f})",
        f"{share:.0%}",
    ]


def speed_table(results: Results) -> str:
    headings = ["Model", "Weights", "milrun, ms", "ONNX Runtime, ms", "OpenVINO, ms", "Speed-up (range)"]
    rows = [speed_row(name, result) for name, result in results.items()]
    counts = [len(result["milrun"]["speedups"]) for result in results.values()]
    rounds = " to ".join(map(str, sorted({min(counts), max(counts)})))
    return f"{table([*headings, 'Share of fp32 peak'], rows)}\n\nEach model was timed for {rounds} rounds."


def memory_row(name: str, result: Figures) -> list[str]:
    engines = [result[engine] for engine in ("milrun", *PEERS) if engine in result]
    cells = [" / ".join(f"{engine[figure]:.0f}" for engine in engines) for figure in ("peak_rss_mb", "load_ms")]
    return [name, *cells, number(result["milrun"]["first_call_ms"])]


def memory_table(results: Results) -> str:
    headings = ["Model", "Peak memory, MB", "Load, ms", "milrun's first call, ms"]
    return table(headings, [memory_row(name, result) for name, result in results.items()])


def modes_table(results: Results) -> str:
    headings = ["Model", "`fp32` over the faster peer", "`int8` over ONNX Runtime's int8", "Two threads over one"]
    rows = [
        [name, *(times(speedup(result[mode])) if mode in result else "" for mode in ("fp32", "int8", "one thread"))]
        for name, result in results.items()
    ]
    return table(headings, rows)


def accuracy_table(results: Results) -> str:
    def row(name: str, result: Figures, figure: str) -> list[str]:
        values = (result.get(engine, {}).get(figure) for engine in ("milrun", "fp32", "int8", "onnxruntime int8"))
        return [name, *("" if value is None else f"{value:.0f} dB" for value in values)]

    rows = []
    for name, result in results.items():
        rows += [row(name, result, "snr_db"), row(f"{name}, hidden states", result, "hidden_snr_db")]
    return table(
        ["Program", "`auto`", "`fp32`", "`int8`", "ONNX Runtime's int8"], [row for row in rows if any(row[1:])]
    )


def headline_table(results: Results) -> str:
    rows = []
    for name, title in HEADLINES.items():
        result = results[name]
        leaner = min(result[engine]["peak_rss_mb"] for engine in PEERS)
        memory = [f"{megabytes:.0f} MB" for megabytes in (result["milrun"]["peak_rss_mb"], leaner)]
        rows.append([title, result["weights"], times(speedup(result["milrun"])), *memory])
    return table(["Model", "Weights", "Speed-up", "Peak memory", "Peak memory of the leaner peer"], rows)


def machine_text(results: Results) -> str:
    def span(limit: str) -> str:
        values = [result["limits"][limit] for result in results.values()]
        return f"{min(values):.0f} to {max(values):.0f}"

    first = next(iter(results.values()))
    return (
        f"- The machine: {machine()}. milrun uses its {first['milrun']['isa']} kernels.\n"
        f"- Measured after each model's run, the fp32 peak was {span('gflop_per_s')} GFLOP/s, "
        f"and the memory bandwidth {span('gb_per_s')} GB/s.\n"
        f"- The peers are ONNX Runtime {first['onnxruntime']['version']} and OpenVINO {first['openvino']['version']}."
    )


def bandwidth_text(generation: Figures) -> str:
    return (
        f"A decode step of the int4 model reads {generation['gigabytes'] * 1000:.0f} MB of weights, "
        f"at {generation['share']:.0%} of the machine's memory bandwidth."
    )


def chart(results: Results) -> str:
    left, row, unit = 190, 24, 440 / max(speedup(result["milrun"]) for result in results.values())
    bottom = 40 + row * len(results)
    parts = ['<text x="10" y="20" font-weight="bold">Speed-up over the faster of ONNX Runtime and OpenVINO</text>']
    for index, (name, result) in enumerate(results.items()):
        y, ratio = 34 + row * index, speedup(result["milrun"])
        parts.append(f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{ratio * unit:.0f}" height="18" fill="#2f6f9f"/>')
        parts.append(f'<text x="{left + ratio * unit + 6:.0f}" y="{y + 14}">{ratio:.2f}</text>')
    parts.append(f'<path d="M{left + unit:.0f} 30V{bottom}" stroke="#c0392b" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{left + unit:.0f}" y="{bottom + 14}" text-anchor="middle">as fast</text>')
    size = f'width="690" height="{bottom + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def write_docs(results: Results, generation: Figures) -> None:
    write_section("machine", machine_text(results))
    write_section("speed", speed_table(results))
    write_section("memory", memory_table(results))
    write_section("modes", modes_table(results))
    write_section("bandwidth", bandwidth_text(generation))
    write_section("accuracy", accuracy_table(results), ROOT / "docs/verification.md")
    write_section("headlines", headline_table(results), ROOT / "README.md")
    PERFORMANCE.with_suffix(".svg").write_text(chart(results))
