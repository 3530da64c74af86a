"""Take turns between contenders, and print medians with their spread."""

import statistics
import time
from collections.abc import Callable, Mapping

Samples = dict[str, list[float]]


def in_turns(contenders: Mapping[str, Callable[[], float]], rounds: int, *, warm_up: bool = True) -> Samples:
    """Measure each contender once in each round. Every other round runs backwards, so that drift favours nobody."""
    samples: Samples = {name: [] for name in contenders}
    discarded = 1 if warm_up else 0
    for number in range(discarded + rounds):
        for name in reversed(list(contenders)) if number % 2 else contenders:
            time.sleep(0.05)  # for the last contender's threads to stop spinning
            samples[name].append(contenders[name]())
    return {name: values[discarded:] for name, values in samples.items()}


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def show(samples: Samples, unit: str) -> None:
    for name, values in samples.items():
        print(f"  {name}, {unit}: {spread(values)}", flush=True)


def judge(what: str, values: list[float], *, least: float | None = None, most: float | None = None) -> None:
    median = statistics.median(values)
    holds = (least is None or median >= least) and (most is None or median <= most)
    target = f"at least {least:g}" if least is not None else f"at most {most:g}"
    print(f"* {what}: {spread(values)}; target {target}: {'holds' if holds else 'FALLS SHORT'}", flush=True)


def ratios(samples: Samples, ours: str, theirs: str) -> list[float]:
    """Divide one contender's samples by another's, round by round."""
    return [a / b for a, b in zip(samples[ours], samples[theirs], strict=True)]
