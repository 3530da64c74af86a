"""What the log and the weights say without a model being run: overfitting, divergence, an adapter of zeros."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from engines import readers
from engines.errors import UserError
from engines.readers.checkpoint import Headers, Peft
from stepscope.catalog.registry.schema import Entry
from stepscope.curves import Log, locate
from stepscope.features.findings.finding import Finding, Kind
from stepscope.features.findings.significance import Series
from stepscope.service import Service

RISE, LONE_RISE = (
    0.02,
    0.1,
)  # of the lowest validation loss: over several measurements, and at a single last one
NOISE = 3  # times the usual move against the trend
WINDOW = 20  # logged points that a spike must stand out from
SPIKE = 1.0  # nats, at least


def _placed(kind: Kind, summary: str, log: Log, entries: list[Entry], x: float, **counts: float) -> Finding:
    """At the first checkpoint from there on."""
    later = (e for e in entries if (place := locate(log, e.step, e.tokens_seen)) and place.x >= x)
    entry = next(later, entries[-1])
    return Finding(kind=kind, summary=summary, model=entry.id, step=entry.step, counts=counts)


def _where(log: Log, x: float) -> str:
    is_steps = not log.x_counts and log.series[0].x_axis == "step"
    return f"step {x:,.10g}" if is_steps else f"{x:,.10g} {log.x_counts or 'tokens'}"


def _overfit(log: Log, entries: list[Entry]) -> Iterator[Finding]:
    if not log.validation_loss or len((known := log.validation_loss.without_gaps)[0]) < 2:
        return
    (x, y), low = known, int(known[1].argmin())
    if not len(after := y[low + 1 :]):
        return
    moves = np.diff(y)
    against = np.concatenate([moves[:low][moves[:low] > 0], -moves[low:][moves[low:] < 0]])
    noise = NOISE * float(np.median(against)) if len(against) else 0.0
    needed = max(noise, (RISE if len(after) > 1 else LONE_RISE) * abs(y[low]))
    if min(np.median(after[len(after) // 2 :]), y[-1]) - y[low] <= needed:
        return
    steps, losses = log.main_loss.without_gaps if log.main_loss else known
    then, now = (np.median(losses[steps <= at][-3:]) if steps[0] <= at else np.inf for at in (x[low], x[-1]))
    if log.main_loss is not log.validation_loss and now > then + SPIKE:  # both rose, which is divergence
        return
    summary = (
        f"Its validation loss was lowest at {_where(log, x[low])}, and rose after it, from {y[low]:.3f} to "
        f"{y[-1]:.3f}: it began to fit its training text more closely than text that it had not seen."
    )
    first = x[low + 1 :][after - y[low] > needed][0]
    yield _placed(
        "overfit", summary, log, entries, first, lowest=y[low], last=y[-1], lowest_at=x[low], needed=needed
    )


def _diverged(log: Log, entries: list[Entry]) -> Iterator[Finding]:
    if not (loss := log.main_loss):
        return
    if len(gaps := loss.x[np.isnan(loss.y)]) and (len(gaps) > 2 or np.isnan(loss.y[-1])):
        summary = f"Its loss was not a number at {len(gaps):,} of {len(loss.x):,} points, from {_where(log, gaps[0])}."
        yield _placed("diverged", summary, log, entries, gaps[0], gaps=len(gaps), of=len(loss.x))
        return
    x, y = loss.without_gaps
    if len(y) < 5:
        return
    # Each point from the fifth on, beside the window before it.
    earlier = sliding_window_view(np.pad(y, (WINDOW, 0), "edge")[:-1], WINDOW)
    suspects = np.flatnonzero(y > earlier[:, -3:].min(axis=1) + SPIKE)
    for at in suspects[suspects > 3][:10_000].tolist():
        window = y[max(0, at - WINDOW) : at]
        usual, jitter = float(np.median(window[-5:])), float(np.abs(np.diff(window)).mean())
        if y[at] > usual + max(SPIKE, 6 * jitter, 0.5 * abs(usual)):
            has_passed = bool(np.median(y[-3:]) < usual + SPIKE / 2)
            ending = "and later came back down" if has_passed else "and never came back down"
            summary = (
                f"Its loss jumped from about {usual:.2f} to {y[at]:.2f} at {_where(log, x[at])}, {ending}."
            )
            finding = _placed("diverged", summary, log, entries, x[at], before=usual, after=y[at])
            yield finding.model_copy(update={"has_passed": has_passed})
            return


def read_logs(series: Series) -> list[Finding]:
    findings = []
    for run, stage in dict.fromkeys((entry.run, entry.stage) for entry in series.entries):
        entries = [entry for entry in series.entries if (entry.run, entry.stage) == (run, stage)]
        with suppress(UserError):  # the curve tells of a log that cannot be read
            if log := series.prober.service.log(run, stage):
                findings += [*_diverged(log, entries), *_overfit(log, entries)]
    return findings


def _own_headers(service: Service, entry: Entry) -> Headers | None:
    spec = service.catalog.local_spec(entry)
    return readers.headers(replace(spec, base=None, deeper=())) if spec and not spec.loader else None


def not_numbers(service: Service, entry: Entry, *, adapters_only: bool) -> int:
    """How many of its tensors hold NaN or infinity."""
    with suppress(UserError):
        headers = _own_headers(service, entry)
        if headers and (isinstance(headers.architecture, Peft) or not adapters_only):
            tensors = headers.tensors.values()
            return sum(not all(np.isfinite(block.read()).all() for block in one.blocks()) for one in tensors)
    return 0


def is_zero_adapter(service: Service, entry: Entry) -> bool:
    """PEFT starts one of each pair at zero. Other starts also change the base, so zeros would not mean this."""
    headers = _own_headers(service, entry)
    if not (headers and isinstance(headers.architecture, Peft)):
        return False
    if headers.architecture.config.get("init_lora_weights", True) not in (True, "gaussian"):
        return False
    starts = [t for name, t in headers.tensors.items() if ".lora_B" in name or ".lora_embedding_A" in name]
    is_all_lora = all(
        ".lora_A" in name or ".lora_B" in name or ".lora_embedding_" in name for name in headers.tensors
    )
    return is_all_lora and not any(tensor.read().any() for tensor in starts)


def no_effect(series: Series) -> list[Finding]:
    """Of its last checkpoint: an early one may have been saved during a warm-up."""
    service, last = series.prober.service, len(series.entries) - 1
    if not (last in series.seen and is_zero_adapter(service, series.entries[last])):
        return []
    first = series.entries[next(at for at in series.seen if is_zero_adapter(service, series.entries[at]))]
    summary = (
        "This adapter changes nothing: every lora_B is still zero, so it is its base under another name."
    )
    details = ["Check that its parameters reached the optimizer, and that the learning rate was above zero."]
    return [Finding(kind="no_effect", summary=summary, model=first.id, step=first.step, details=details)]


def broken_weights(series: Series, broken: dict[int, int]) -> list[Finding]:
    """`broken` counts the tensors of each checkpoint that has any."""
    if not broken:
        return []
    at = min(broken)
    before = max((other for other in series.seen if other < at), default=at)
    series.wanted |= {(before + at) // 2} - {before, at}
    summary = f"Training broke it: {series.at(at)}, {broken[at]:,} of its tensors hold NaN or infinity."
    entry = series.entries[at]
    return [
        Finding(
            kind="diverged", summary=summary, model=entry.id, step=entry.step, counts={"tensors": broken[at]}
        )
    ]
