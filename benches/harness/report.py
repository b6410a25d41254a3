"""Samples, and the Markdown that shows them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from .subjects import Bridge, Subject

NONE = "–"


class Samples:
    """For each subject and figure, one value per repeat."""

    def __init__(self) -> None:
        self._values: defaultdict[tuple[Subject, str], list[float]] = defaultdict(list)

    def add(self, subject: Subject, **figures: float) -> None:
        for figure, value in figures.items():
            self._values[subject, figure].append(value)

    def of(self, subject: Subject, figure: str) -> list[float]:
        return self._values[subject, figure]

    def cells(self, subject: Subject, *figures: str) -> list[str]:
        return [spread(self.of(subject, figure)) for figure in figures]

    def over(self, peer: Subject, subject: Subject, figure: str) -> list[float]:
        return ratios(self.of(subject, figure), self.of(peer, figure))


def ratios(values: Sequence[float], bases: Sequence[float]) -> list[float]:
    """Repeat by repeat, since neighbours in time share their noise."""
    return [value / base for value, base in zip(values, bases, strict=True)] if bases else []


def verdict(subject: Subject, *limits: tuple[Sequence[float], float]) -> str:
    """Whether each median is within its limit. Only the bridge has targets."""
    if not isinstance(subject, Bridge) or not all(values for values, _ in limits):
        return NONE
    return "met" if all(median(values) <= limit for values, limit in limits) else "**missed**"


def spread(values: Sequence[float]) -> str:
    if not values:
        return NONE
    low, middle, high = number(min(values)), number(median(values)), number(max(values))
    return middle if low == high else f"{middle} ({low}–{high})"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def heading(title: str, target: str | None = None) -> None:
    print(f"### {title}\n")
    if target:
        print(f"Target: {target}.\n")


def table(columns: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    for cells in (columns, ["---"] * len(columns), *lines):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def subject_table(columns: Sequence[str], lines: Mapping[Subject, Sequence[str]]) -> None:
    table(["Subject", *columns], ([subject.name, *cells] for subject, cells in lines.items()))
