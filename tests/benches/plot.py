"""Draws docs/lateness.svg from the rows of docs/performance.md that give lateness at a load."""

import math
import re
from pathlib import Path

docs = Path(__file__).parents[2] / "docs"
rows = re.findall(
    r"^\| (Quoron|ratchjob) \| ([\d,]+) \|.*?\|.*?\| ([\d,.]+) ms \|", (docs / "performance.md").read_text(), re.M
)


def x_of(load):
    return 70 + 260 * (math.log10(load) - 3)


def y_of(millis):
    return 280 - 62 * math.log10(millis)


def text(x, y, words, anchor="middle", colour="#333"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


parts = ['<rect width="640" height="330" fill="white"/>', text(330, 322, "runs due each second")]
for millis, label in [(1, "1 ms"), (10, "10 ms"), (100, "100 ms"), (1000, "1 s"), (10_000, "10 s")]:
    parts += [f'<path d="M70 {y_of(millis):.0f}H590" stroke="#ddd"/>', text(62, y_of(millis) + 4, label, "end")]
parts += [text(x_of(load), 300, f"{load:,}") for load in (1000, 10_000, 100_000)]
for system, colour in [("Quoron", "#2f4fd0"), ("ratchjob", "#b35900")]:
    figures = [[float(it.replace(",", "")) for it in row[1:]] for row in rows if row[0] == system]
    points = [(x_of(load), y_of(millis)) for load, millis in figures]
    line = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
    parts += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" fill="{colour}"/>' for x, y in points]
    parts.append(text(points[0][0] + 8, points[0][1] + 18, f"{system}, p99 lateness", "start", colour))
head = '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="330" font-family="sans-serif" font-size="13">'
(docs / "lateness.svg").write_text("\n".join([head, *parts, "</svg>\n"]))
