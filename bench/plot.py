"""Draws the plots of docs/benchmarks.md from its tables, so that each figure is written down once."""

import re
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

DOCS = Path(__file__).resolve().parents[1] / "docs"
MET, MISSED, OTHER = "#1b9e77", "#d95f02", "#9aa3b0"


def rows_of(text: str) -> Iterator[dict[str, str]]:
    """Yields each row of each Markdown table, as a dict by column heading."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        headings, _, *rows = (
            [cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()
        )
        yield from (dict(zip(headings, row, strict=True)) for row in rows)


def number_in(cell: str) -> float:
    return float(re.findall(r"\d[\d,.]*", cell)[0].replace(",", ""))


def draw_bars(names: list[str], values: list[float], colours: list[str], left: float = 0) -> Axes:
    axes = plt.figure(figsize=(9, 0.9 + 0.24 * len(names)), layout="constrained").add_subplot()
    axes.barh(
        range(len(names)), [value - left for value in values], left=left, color=colours, tick_label=names
    )
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def draw_training(rows: list[dict[str, str]]) -> None:
    seconds_by_method = {row["Way"]: number_in(row["Time (s)"]) for row in rows if "Way" in row}
    axes = draw_bars(
        list(seconds_by_method),
        list(seconds_by_method.values()),
        [MET if method == "Feedline" else OTHER for method in seconds_by_method],
    )
    for row, seconds in enumerate(seconds_by_method.values()):
        axes.text(seconds, row, f" {seconds:g} s", va="center")
    axes.set_xlabel("Two epochs of a ViT, from a cold cache (s)")
    plt.savefig(DOCS / "training.svg", metadata={"Date": None, "Creator": None})


def draw_targets(rows: list[dict[str, str]]) -> None:
    names, margins = [], []
    for row in rows:
        if row.get("Target"):
            names.append(row["Measure"].replace("`", ""))
            ratio = number_in(row["Result"]) / number_in(row["Target"])
            margins.append(ratio if row["Target"].startswith("≥") else 1 / ratio)
    axes = draw_bars(names, margins, [MET if margin >= 1 else MISSED for margin in margins], left=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times better than its target")
    plt.savefig(DOCS / "targets.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "feedline", "font.size": 9})
    found = list(rows_of((DOCS / "benchmarks.md").read_text()))
    draw_training(found)
    draw_targets(found)
