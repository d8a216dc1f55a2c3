"""The bar chart of docs/performance.md."""

LEFT, ROW, LONGEST_BAR, WIDTH = 170, 18, 460, 690


def bar_chart(groups: dict[str, dict[str, float]]) -> str:
    """SVG with a bar for each speed-up, under the heading of its group. A bar below 1 is red."""
    unit = LONGEST_BAR / max(1, *(ratio for bars in groups.values() for ratio in bars.values()))
    parts = ['<text x="10" y="20" font-weight="bold">Speed-up over the faster of ONNX Runtime and OpenVINO</text>']
    y = 26
    for heading, bars in groups.items():
        parts.append(f'<text x="10" y="{y + 20}" font-style="italic">{heading}</text>')
        y += ROW + 8
        for name, ratio in bars.items():
            colour = "#2f6f9f" if ratio >= 1 else "#c0392b"
            parts.append(f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{name}</text>')
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{ratio * unit:.0f}" height="14" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + max(ratio, 1) * unit + 6:.0f}" y="{y + 12}">{ratio:.2f}</text>')
            y += ROW
    parts.append(f'<path d="M{LEFT + unit:.0f} 48V{y}" stroke="black" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{LEFT + unit:.0f}" y="{y + 14}" text-anchor="middle">as fast</text>')
    size = f'width="{WIDTH}" height="{y + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
