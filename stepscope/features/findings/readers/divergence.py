"""Whether training went wrong: weights or a loss that are not numbers, a loss of zero, a spike, or a lasting rise."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stepscope.curves import Log
from stepscope.curves.names import metric_of
from stepscope.curves.series import Floats
from stepscope.features.findings.finding import Finding, listed
from stepscope.features.findings.logs import finding_at, logs_of, where
from stepscope.features.findings.reading import Kind, Reader, Reading
from stepscope.features.findings.series import ReviewedStage, Series
from stepscope.features.findings.significance import deviations_for

DIVERGED = Kind("diverged", "Training went wrong", "bad", rank=10)
FEWEST = 5  # logged losses, in which a spike or a rise can be told
WINDOW = 9  # points before a spike, whose median is the usual loss
EPISODE = 20  # points after a spike, which belong to it
SPIKE = 1.0  # nats, at least; and half of the usual loss
NEAR_ZERO = 0.02  # from where a loss may well be rounded to 0
OFFSET = 0.1  # added before taking logarithms, so that a loss near zero does not swing wildly


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    _broken_weights(reading, series)
    for stage, log in logs_of(reading, series, DIVERGED):
        if not log.main_loss:
            reading.gaps[DIVERGED.name] = "its log has no loss"
            continue
        each = chance / len(series.stages) / 2
        finding = _not_numbers(stage, log) or _zeros(stage, log) or _broken_gradients(stage, log)
        if not finding and len(log.main_loss.without_gaps[0]) < FEWEST:
            reading.gaps[DIVERGED.name] = f"its log has fewer than {FEWEST} losses"
        elif not finding:
            # What lasts matters more than what passed; of two that last, the spike is the more exactly dated.
            candidates = [one for one in (_spike(stage, log, each), _rise(stage, log, each)) if one]
            finding = min(candidates, key=lambda one: one.has_passed, default=None)
        if finding:
            reading.findings.append(finding)
    return reading


def _broken_weights(reading: Reading, series: Series) -> None:
    broken = next((one for one in series.checkpoints if one.weights.broken_tensors), None)
    if not broken:
        return
    sound = [one for one in series.checkpoints[: series.checkpoints.index(broken)] if one.has_replies]
    if sound:
        reading.to_look_at += series.halfway(sound[-1], broken)
    tensors, entry = broken.weights.broken_tensors, broken.entry
    summary = f"Training broke it: {series.at(broken)}, {tensors:,} of its tensors hold NaN or infinity."
    finding = Finding(
        kind=DIVERGED.name, summary=summary, model=entry.id, step=entry.step, counts={"tensors": tensors}
    )
    reading.findings.append(finding)


def _start_of_final(is_so: NDArray[np.bool_]) -> int:
    """Give the position from which a condition holds to the end: the length, if it does not hold there."""
    others = np.flatnonzero(~is_so)
    return int(others[-1]) + 1 if len(others) else 0


def _not_numbers(stage: ReviewedStage, log: Log) -> Finding | None:
    assert log.main_loss
    x, is_missing = log.main_loss.x, np.isnan(log.main_loss.y)
    gaps = x[is_missing]
    if len(gaps) <= 2 and not is_missing[-1]:  # a scaler skips a step or two while it settles
        return None
    summary = f"Its loss was not a number at {len(gaps):,} of {len(x):,} points, from {where(log, gaps[0])}."
    finding = finding_at(DIVERGED, summary, stage, log, gaps[0], gaps=len(gaps), of=len(x), from_step=gaps[0])
    finding.has_passed = not is_missing[-3:].any()
    return finding


def _missing_from(log: Log, start: float) -> list[str]:
    """Name the gradient norm and the validation loss, if they are not numbers from that place on."""
    names = []
    for series in log.series:
        later = series.y[series.x >= start]
        if not len(later) or not np.isnan(later).all():
            continue
        if metric_of(series) == "gradient norm":
            names.append("gradient norm")
        elif series is log.validation_loss:
            names.append("validation loss")
    return sorted(names)


def _zeros(stage: ReviewedStage, log: Log) -> Finding | None:
    """Find a loss that drops to exactly 0, which is how transformers' Trainer logs one that is not a number."""
    assert log.main_loss
    x, losses = log.main_loss.without_gaps
    start = _start_of_final(losses == 0)
    if start == len(losses):
        return None
    missing = _missing_from(log, x[start])
    usual = float(np.median(losses[max(0, start - 3) : start])) if start else 0.0
    has_dropped = start == 0 or usual > NEAR_ZERO
    if not missing and not (has_dropped and len(losses) - start >= 3):
        return None
    if start:
        summary = f"Its loss fell from about {losses[start - 1]:.3g} to exactly 0 at {where(log, x[start])}"
    else:
        summary = f"Its loss was exactly 0 at {where(log, x[start])}"
    summary += " and stayed there"
    if len(missing) == 1:
        summary += f", while its {missing[0]} was not a number"
    elif missing:
        summary += f", while its {listed(missing)} were not numbers"
    return finding_at(
        DIVERGED, f"{summary}.", stage, log, x[start], before=usual, after=0, from_step=x[start]
    )


def _broken_gradients(stage: ReviewedStage, log: Log) -> Finding | None:
    for series in log.series:
        start = _start_of_final(np.isnan(series.y))
        if metric_of(series) == "gradient norm" and len(series.y) - start >= 3:
            x = series.x[start]
            summary = (
                f"Its gradient norm was not a number from {where(log, x)} on, so it learnt nothing more."
            )
            return finding_at(DIVERGED, summary, stage, log, x, gaps=len(series.y) - start, from_step=x)
    return None


def _medians_before(values: Floats, width: int) -> Floats:
    """Give for each point the median of those just before it. `width` is odd."""
    from scipy.ndimage import median_filter

    up_to_each = median_filter(values, size=width, origin=width // 2, mode="nearest")
    return np.concatenate([values[:1], up_to_each[:-1]])


def _logarithm(losses: Floats) -> Floats:
    return np.log(np.maximum(losses, 0) + OFFSET)


def _spike(stage: ReviewedStage, log: Log, chance: float) -> Finding | None:
    assert log.main_loss
    x, losses = log.main_loss.without_gaps
    usual = _medians_before(losses, WINDOW)
    heights = _logarithm(losses) - _logarithm(usual)
    suspects = np.flatnonzero(losses > usual + np.maximum(SPIKE, np.abs(usual) / 2))
    suspects = suspects[suspects >= FEWEST - 1]
    if not len(suspects):
        return None
    highest = int(suspects[heights[suspects].argmax()])
    start = int(suspects[suspects > highest - EPISODE][0])
    # Against a median of neighbours on both sides, a falling loss does not hide its noise.
    others = np.delete(_swings(_logarithm(losses)), slice(start, highest + 1))
    if _chance_of_outlier(float(heights[highest]), others) > chance:
        return None
    has_passed = bool(np.median(losses[-3:]) < usual[start] + SPIKE / 2) and highest < len(losses) - 1
    ending = "and later came back down" if has_passed else "and never came back down"
    jump = f"from about {usual[start]:.2f} to {losses[start]:.2f}"
    summary = f"Its loss jumped {jump} at {where(log, x[start])}, {ending}."
    counts = {"before": usual[start], "after": losses[start], "from_step": x[start]}
    finding = finding_at(DIVERGED, summary, stage, log, x[start], **counts)
    finding.has_passed = has_passed
    return finding


def _swings(values: Floats) -> Floats:
    """Give how far each point lies from the median of its neighbours."""
    from scipy.ndimage import median_filter

    neighbours = np.ones(WINDOW, dtype=bool)
    neighbours[WINDOW // 2] = False
    return np.abs(values - median_filter(values, footprint=neighbours, mode="mirror"))


def _chance_of_outlier(height: float, others: Floats) -> float:
    """Give the chance that noise like the log's own reaches this height anywhere in it.

    The largest swings are taken to thin out exponentially, which on a logarithmic scale allows for heavy tails. The
    formula allows for the rate of that being estimated from few of them.
    """
    count = min(len(others) - 1, max(12, round(math.sqrt(len(others)))))
    if count < 2:
        return 1.0
    *largest, threshold = np.sort(others)[::-1][: count + 1]
    total_excess = float(np.sum(np.array(largest) - threshold))
    if height <= threshold:
        return 1.0
    return count * (total_excess / (total_excess + height - threshold)) ** count


def _rise(stage: ReviewedStage, log: Log, chance: float) -> Finding | None:
    """Find a stretch whose median lies far above that of an earlier one, however slowly the loss got there."""
    assert log.main_loss
    x, losses = log.main_loss.without_gaps
    width = min(200, max(2, len(losses) // 8))
    starts = [*range(0, len(losses) - width, width), len(losses) - width]
    medians = np.array([np.median(losses[start : start + width]) for start in starts])
    lows = np.minimum.accumulate(medians)
    if log.main_loss is log.validation_loss:  # below where it began, a rising validation loss is overfitting
        lows = np.maximum(lows, medians[0])

    # The noise is taken from second differences, which a slope does not enter. A median strays 1.25 times a mean.
    noise = float(np.abs(np.diff(_logarithm(losses), n=2)).mean()) * math.sqrt(math.pi / 2 / 6)
    spread = 1.25 * noise * math.sqrt(2 / width) * (1 + 6 / len(losses))
    is_clear = _logarithm(medians) - _logarithm(lows) > deviations_for(chance / len(starts) ** 2) * spread
    is_large = medians - lows > np.clip(np.abs(lows) / 2, SPIKE / 2, 2 * SPIKE)
    risen = np.flatnonzero(is_clear & is_large)
    if not len(risen):
        return None
    first, top = int(risen[0]), int(risen[medians[risen].argmax()])
    low = int(medians[: first + 1].argmin())
    has_passed = bool(medians[-1] < medians[low] + (medians[first] - medians[low]) / 2)
    ending = "and later came back down" if has_passed else "and never came back down"
    summary = (
        f"Its loss climbed from about {medians[low]:.2f} near {where(log, x[starts[low] + width // 2])} to about "
        f"{medians[top]:.2f} near {where(log, x[starts[top] + width // 2])}, {ending}."
    )
    began = x[starts[first]]
    finding = finding_at(
        DIVERGED, summary, stage, log, began, before=medians[low], after=medians[top], from_step=began
    )
    finding.has_passed = has_passed
    return finding


READER = Reader(read, (DIVERGED,), weight=2, needs="nothing")
