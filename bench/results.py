"""Collects measurements, compares them with their targets, and prints both as tables."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

BASELINE = "baseline"


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def check_equal(found: object, expected: object, label: str) -> None:
    if found != expected:
        raise SystemExit(f"{label} gave wrong bytes")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Prints a Markdown table. The first row is the header."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    print()
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print(
            "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |",
            flush=True,
        )


class Results:
    """Samples by measure (what was measured) and label (the tool or method that was measured)."""

    def __init__(self) -> None:
        self._samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._targets = [["Measure", "Measured", "Target", "Met"]]

    def add(self, measure: str, label: str, value: float) -> None:
        self._samples[measure][label].append(value)
        print(f"  {measure}, {label}: {_format_number(value)}", flush=True)

    def median(self, measure: str, label: str = "Feedline") -> float | None:
        samples = self._samples.get(measure, {}).get(label)
        return statistics.median(samples) if samples else None

    def maximum(self, measure: str) -> float:
        """The largest of Feedline's samples."""
        return max(self._samples[measure]["Feedline"])

    def ratio(self, numerator: tuple[str, str], denominator: tuple[str, str]) -> float | None:
        """The ratio of two medians, each named by its measure and label. None if either has no samples."""
        dividend, divisor = self.median(*numerator), self.median(*denominator)
        return dividend / divisor if dividend is not None and divisor else None

    def ratio_to(self, measure: str, other: str) -> float | None:
        """Feedline's median, divided by that of the label `other`."""
        return self.ratio((measure, "Feedline"), (measure, other))

    def add_ratio(self, name: str, numerator: str, denominator: str) -> float | None:
        """Adds the ratio of two measures as a measure, for each label that has both. Returns Feedline's."""
        for label in list(self._samples[numerator]):
            if (ratio := self.ratio((numerator, label), (denominator, label))) is not None:
                self.add(name, label, ratio)
        return self.median(name)

    def add_target(self, name: str, value: float | None, *, at_least: float = 0, at_most: float = 0) -> None:
        if value is not None:
            met = value >= at_least if at_least else value <= at_most
            wanted = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
            self._targets.append([name, _format_number(value), wanted, "yes" if met else "NO"])

    def print(self) -> None:
        names = list(dict.fromkeys(label for samples in self._samples.values() for label in samples))
        rows = [
            [measure, *(_format_number(self.median(measure, label)) for label in names)]
            for measure in self._samples
        ]
        if BASELINE in names:
            names.append(f"Feedline / {BASELINE}")
            for row in rows:
                row.append(_format_number(self.ratio_to(row[0], BASELINE)))
        if rows:
            print_table([["Median", *names], *rows])
        if len(self._targets) > 1:
            print_table(self._targets)


def _format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
