"""A research model's own gauges: a small plot for each, with a line for each pane's reply."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

from markupsafe import Markup

from engines.events import Token
from stepscope.components.markup import macros
from stepscope.components.wording import digits

WIDTH, HEIGHT = 300, 60  # of a plot, as in its viewBox
FEWEST = 32  # tokens across a plot; it doubles as a reply grows, so that the line seldom shifts
EXCERPT = 24  # characters before the token that is pointed at


@dataclass(frozen=True)
class ProbeLine:
    letter: str
    tokens: Sequence[Token]  # those that carried readings
    resting: Mapping[str, Any]  # what to show while no token is pointed at

    def before(self, index: int) -> str:
        return "".join(token.text for token in self.tokens[max(0, index - EXCERPT) : index])[-EXCERPT:]


def shown(value: Any) -> str:
    if value is None:
        return "not available"
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value))
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).lower() if isinstance(value, bool) else str(value)
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.1e}"
    return f"{value:,.0f}" if value == int(value) else digits(value, 3)


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def _plot(name: str, lines: Sequence[ProbeLine], span: int, at: int | None) -> dict[str, Any]:
    series = {
        line.letter: [(t.probes or {}).get(name) for t in line.tokens]
        for line in lines
        if name in line.resting
    }
    numbers = [float(value) for values in series.values() for value in values if _is_number(value)]
    low, high = min(numbers, default=0), max(numbers, default=0)

    def path(values: list[Any]) -> str:
        """Trace the readings. One holds for the width of its token, and one that is missing leaves a gap."""
        steps = []
        for index, value in enumerate(values):
            if _is_number(value):
                y = 4 + (HEIGHT - 8) * (high - value) / (high - low) if high > low else HEIGHT / 2
                start = "V" if index and _is_number(values[index - 1]) else f"M{WIDTH * index / span:.1f} "
                steps.append(f"{start}{y:.1f}H{WIDTH * (index + 1) / span:.1f}")
        return "".join(steps)

    def reading(line: ProbeLine) -> str:
        values = series[line.letter]
        if at is None:
            return shown(line.resting[name])
        return shown(values[at]) if at < len(values) else "–"

    drawn = [
        (line.letter, path(series[line.letter]), reading(line)) for line in lines if line.letter in series
    ]
    return {
        "name": name,
        "lines": drawn,
        "ends": [shown(end) for end in dict.fromkeys((high, low))] if numbers else [],
    }


def draw(lines: Sequence[ProbeLine], at: int | None) -> Markup:
    longest = max(len(line.tokens) for line in lines)
    at = None if at is None or not longest else max(0, min(at, longest - 1))
    span = FEWEST * 2 ** max(0, math.ceil(math.log2(max(longest, 1) / FEWEST)))
    names = dict.fromkeys(name for line in lines for name in line.resting)
    return macros("compare/page.html").probes(
        [_plot(name, lines, span, at) for name in names], lines, span, longest, at
    )
