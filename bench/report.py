"""One row of the benchmark table, and how the table is printed."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Result:
    target: str
    work: str
    unit: str
    ours: float
    peers: dict[str, float | str | None] = field(default_factory=dict)
    goal: float = 0
    higher_is_better: bool = False
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """How many times better than the best peer that ran."""
        ran = [figure for figure in self.peers.values() if not isinstance(figure, str | None)]
        if not ran:
            return None
        return self.ours / max(ran) if self.higher_is_better else min(ran) / self.ours


def figure(value: float | str | None) -> str:
    if isinstance(value, str | None):
        return value or "missing"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


HEADER = "| | Work | Tickplant | Peers | Ratio | Goal | Note |\n|---|---|---|---|---|---|---|"


def row(result: Result) -> str:
    """A line of Markdown, ready for docs/performance.md."""
    ratio = result.ratio
    goal = f"{result.goal:g}x" if result.goal else ""
    if goal and ratio is not None and ratio < result.goal:
        goal += " **missed**"
    cells = [
        result.target,
        result.work,
        f"{figure(result.ours)} {result.unit}",
        "; ".join(f"{name} {figure(value)}" for name, value in result.peers.items()),
        "" if ratio is None else f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x",
        goal,
        result.note,
    ]
    return f"| {' | '.join(cells)} |"
