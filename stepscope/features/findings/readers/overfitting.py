"""Whether the validation loss rose again after its lowest point, by more than its noise."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stepscope.curves import Log
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.logs import finding_at, logs_of, where
from stepscope.features.findings.reading import Kind, Reader, Reading
from stepscope.features.findings.series import ReviewedStage, Series
from stepscope.features.findings.significance import deviations_for
from stepscope.features.findings.validation import FEW, noise_of

OVERFIT = Kind("overfit", "Overfitting", "watch", rank=90)
LEAST_RISE = 0.02  # of the lowest validation loss
TRAINING_RISE = 1.0  # nats. If the training loss rose by so much too, the run diverged.


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    for stage, log in logs_of(reading, series, OVERFIT):
        if not log.validation_loss or len(log.validation_loss.without_gaps[0]) < 2:
            reading.gaps[OVERFIT.name] = "its log has fewer than two validation losses"
            continue
        finding = _rise(stage, log, chance / len(series.stages))
        if finding:
            reading.findings.append(finding)
    return reading


def _rise(stage: ReviewedStage, log: Log, chance: float) -> Finding | None:
    assert log.validation_loss
    x, losses = log.validation_loss.without_gaps
    lowest = int(losses.argmin())
    after = losses[lowest + 1 :]
    if not len(after):
        return None

    # Compare the lowest stretch with the later half of what follows. Any stretch might have been lowest by luck.
    width = max(1, len(losses) // FEW)
    floor = float(sliding_window_view(losses, width).mean(axis=1).min())
    late = after[len(after) // 2 :]
    spread = noise_of(losses) * math.sqrt(1 / width + 1 / len(late))
    needed = max(deviations_for(chance / len(losses)) * spread, LEAST_RISE * abs(floor))
    if min(late.mean(), losses[-width:].mean()) - floor <= needed or _training_rose(log, x[lowest], x[-1]):
        return None

    summary = (
        f"Its validation loss was lowest at {where(log, x[lowest])}, and rose after it, from {losses[lowest]:.3f} "
        f"to {losses[-1]:.3f}: it began to fit its training text more closely than text that it had not seen."
    )
    first = x[lowest + 1 :][after - floor > needed][0]
    counts = {"lowest": losses[lowest], "last": losses[-1], "lowest_at": x[lowest], "needed": needed}
    return finding_at(OVERFIT, summary, stage, log, first, **counts)


def _training_rose(log: Log, start: float, end: float) -> bool:
    if not log.main_loss or log.main_loss is log.validation_loss:
        return False
    x, losses = log.main_loss.without_gaps
    then, now = losses[x <= start][-3:], losses[x <= end][-3:]
    return len(then) > 0 and bool(np.median(now) > np.median(then) + TRAINING_RISE)


READER = Reader(read, (OVERFIT,), weight=2, needs="nothing")
