"""The tables and the chart of docs/performance.md."""

import re
import statistics
from pathlib import Path

from bench.measure import PEERS, Figures

DOCS = Path(__file__).resolve().parents[1] / "docs"
GENERATION = "generation"
HEADINGS = [
    "Model",
    "milrun, ms",
    "ONNX Runtime, ms",
    "OpenVINO, ms",
    "Speed-up (range)",
    "Share of fp32 limit",
    "Peak MB: milrun / peers",
    "Load ms: milrun / peers",
    "First call, ms",
]


def speedup(figures: Figures) -> float:
    return float(statistics.median(figures["speedups"]))


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def row_of(name: str, result: Figures) -> list[str]:
    ours = result["milrun"]
    engines = [ours, *(result.get(engine) for engine in PEERS)]
    share = result["gflop"] / ours["median_ms"] * 1000 / result["limits"]["gflop_per_s"]
    return [
        name,
        *(number(engine["median_ms"]) if engine else "cannot read it" for engine in engines),
        f"**{speedup(ours):.2f}×** ({ours['speedups'][0]:.2f}–{ours['speedups'][-1]:.2f})",  # noqa: RUF001
        f"{share:.0%}",
        *(" / ".join(f"{engine[key]:.0f}" for engine in engines if engine) for key in ("peak_rss_mb", "load_ms")),
        number(ours["first_call_ms"]),
    ]


def table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def modes_table(results: dict[str, Figures]) -> str:
    def with_accuracy(figures: Figures) -> str:
        accuracy = f", {figures['snr_db']:.0f} dB" if figures.get("snr_db") else ""
        return f"{speedup(figures):.2f}{accuracy}"

    rows = []
    for name, result in results.items():
        int8 = (
            f"{with_accuracy(result['int8'])} (its {result['onnxruntime int8']['snr_db']:.0f})"
            if "int8" in result
            else ""
        )
        if hidden := result.get("int8", {}).get("hidden_snr_db"):
            int8 += f"; hidden states {hidden:.0f} dB (its {result['onnxruntime int8']['hidden_snr_db']:.0f})"
        rows.append([name, *(with_accuracy(result[mode]) for mode in ("milrun", "fp32", "one thread")), int8])
    headings = ["Model", "`auto` over faster peer", "`fp32` over faster peer", "Two threads over one"]
    return table([*headings, "`int8` over ONNX Runtime's int8"], rows)


def machine_text(results: dict[str, Figures], generation: Figures) -> str:
    cpu = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    limits = {key: [result["limits"][key] for result in results.values()] for key in ("gflop_per_s", "gb_per_s")}
    spans = {key: f"{min(values):.0f} to {max(values):.0f}" for key, values in limits.items()}
    first = next(iter(results.values()))
    return (
        f"{cpu.get('model name')} (family {cpu.get('cpu family')}, model {cpu.get('model')}), "
        f"{first['milrun']['isa']}, two threads.\n"
        f"ONNX Runtime {first['onnxruntime']['version']}, OpenVINO {first['openvino']['version']}.\n"
        f"Limits, measured after each model: {spans['gflop_per_s']} GFLOP/s in fp32, "
        f"{spans['gb_per_s']} GB/s from memory.\n\n"
        f"SmolLM2-135M with int4 blocks takes {number(generation['median_ms'])} ms a token. It reads "
        f"{generation['gigabytes'] * 1000:.0f} MB of weights in that time, "
        f"which is {generation['share']:.0%} of the memory limit."
    )


def chart(results: dict[str, Figures]) -> str:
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


def write_docs(results: dict[str, Figures]) -> None:
    generation = results.pop(GENERATION)
    page = (DOCS / "performance.md").read_text()
    for marker, text in {
        "speed": table(HEADINGS, [row_of(name, result) for name, result in results.items()]),
        "machine": machine_text(results, generation),
        "modes": modes_table(results),
    }.items():
        before, _, after = re.split(f"<!-- /?{marker} -->", page)
        page = f"{before}<!-- {marker} -->\n{text}\n<!-- /{marker} -->{after}"
    (DOCS / "performance.md").write_text(page)
    (DOCS / "performance.svg").write_text(chart(results))
