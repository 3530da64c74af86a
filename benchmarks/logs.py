"""Time to read a log of 100,000 and of a million points in each main format, beside a general parser.

Run from the project's root: python -m benchmarks.logs [FORMAT...]
The peer only parses: it does not find the step, give roles, or look for resumed runs.
"""

import json
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from google_crc32c import value as checksum
from numpy.typing import NDArray
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

from stepscope.catalog import Entry
from stepscope.curves import Log, LogSeries, read_log

SMALL, LARGE = 100_000, 1_000_000
Losses = list[float]


def lines(header: str, line: str) -> Callable[[Losses], bytes]:
    def write(losses: Losses) -> bytes:
        rows = (line.format(step=step, loss=loss, lr=6e-4 / (step + 1)) for step, loss in enumerate(losses))
        return (header + "".join(rows)).encode()

    return write


def stats(losses: Losses) -> bytes:
    return json.dumps({"x_axis": "step", "curve": list(enumerate(losses))}).encode()


def trainer_state(losses: Losses) -> bytes:
    history = [
        {
            "epoch": step / 7919,
            "grad_norm": loss / 3,
            "learning_rate": 6e-4 / (step + 1),
            "loss": loss,
            "step": step,
        }
        for step, loss in enumerate(losses)
    ]
    return json.dumps({"log_history": history}, indent=2).encode()


def events(losses: Losses) -> bytes:
    """Write an event file. It is framed here, since TensorBoard's writer computes its checksums in pure Python."""

    def with_checksum(data: bytes) -> bytes:
        crc = checksum(data)
        return data + (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")

    records = []
    for step, loss in enumerate(losses):
        event = Event(wall_time=1.7e9 + step, step=step)
        event.summary.value.add(tag="train/loss", simple_value=loss)
        payload = event.SerializeToString()
        records += [with_checksum(len(payload).to_bytes(8, "little")), with_checksum(payload)]
    return b"".join(records)


PEERS: dict[str, Callable[[Path], object]] = {
    "json.loads": lambda path: json.loads(path.read_bytes()),
    "pandas.read_json": lambda path: pd.read_json(path, lines=True, precise_float=True),
    "pandas.read_csv": lambda path: pd.read_csv(path),
    "pandas.read_table": lambda path: pd.read_table(path, sep=" ", header=None),
    "TensorBoard's loader": lambda path: deque(LegacyEventFileLoader(str(path)).Load(), maxlen=1),
}
FORMATS = {
    "stats": (stats, "json.loads"),
    "trainer_state": (trainer_state, "json.loads"),
    "jsonl": (
        lines("", '{{"current_steps": {step}, "loss": {loss}, "lr": {lr}, "elapsed_time": "0:00:32"}}\n'),
        "pandas.read_json",
    ),
    "csv": (lines("epoch,step,train_loss,lr,val_loss\n", "0,{step},{loss},{lr},\n"), "pandas.read_csv"),
    "wandb": (
        lines('"Step","a - loss","a - loss__MIN","a - loss__MAX"\n', '"{step}","{loss}","{loss}","{loss}"\n'),
        "pandas.read_csv",
    ),
    "build_nanogpt": (lines("", "{step} train {loss:.6f}\n"), "pandas.read_table"),
    "llmc": (lines("", "s:{step} trl:{loss:.4f} lr:{lr:.6f} norm:0.27\n"), "pandas.read_table"),
    "console": (lines("", "iter {step}: loss {loss:.4f}, time 31.25ms, mfu 3.15%\n"), "pandas.read_table"),
    "events": (events, "TensorBoard's loader"),
}


def timed(work: Callable[[], object], repeats: int = 1) -> tuple[float, float]:
    """Return the least CPU time and the least wall time, in seconds."""
    runs = []
    for _ in range(repeats):
        cpu, wall = time.process_time(), time.perf_counter()
        work()
        runs.append((time.process_time() - cpu, time.perf_counter() - wall))
    return min(cpu for cpu, _ in runs), min(wall for _, wall in runs)


def row(name: str, path: Path, losses: Losses) -> str:
    write, peer = FORMATS[name]
    peer_size = SMALL if name == "events" else LARGE  # TensorBoard's loader is too slow to wait for
    cpu = {}
    for size in (SMALL, LARGE):
        path.write_bytes(write(losses[:size]))
        np.testing.assert_allclose(read_log(path).series[0].y, losses[:size], atol=1e-4)
        cpu[size], wall = timed(partial(read_log, path), 3 if size == SMALL else 1)
        if size == peer_size:
            ratio = cpu[size] / timed(partial(PEERS[peer], path))[0]
    return (
        f"| {name} | {path.stat().st_size / 1e6:.0f} | {cpu[SMALL]:.2f} | {cpu[LARGE]:.2f} | {wall:.2f} "
        f"| {cpu[LARGE] / cpu[SMALL]:.1f}× | {peer} | {ratio:.2f} |"
    )


def drawing(losses: NDArray[np.float64]) -> float:
    from stepscope.components import curve
    from stepscope.curves import locate

    entries = [Entry(id=str(n), label="", source="", run="", step=n * 6000) for n in range(150)]

    def draw() -> None:
        series = LogSeries("loss", "train_loss", "step", np.arange(LARGE, dtype=np.float64), losses)
        log = Log("csv", (series,))
        places = [(entry, locate(log, entry.step, None)) for entry in entries]
        markers = [curve.Marker(entry, place.x, place.y) for entry, place in places if place]
        assert curve.chart([curve.Plot("", log, markers=markers)], [], curve.CurveOptions(smoothing=0.99))

    return timed(draw)[0]


def main() -> None:
    steps = np.arange(LARGE)
    losses = 3 + 8 / np.sqrt(steps + 1) + np.random.default_rng(0).normal(0, 0.05, LARGE)
    print("| format | MB, 1M | CPU s, 100k | CPU s, 1M | wall s, 1M | growth | peer | CPU ÷ peer's |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or FORMATS:
            print(row(name, Path(folder) / "log", losses.tolist()), flush=True)
    print(
        f"\nThe page's plot of a million points, smoothed, with 150 checkpoints: {drawing(losses) * 1000:.0f} ms"
    )


if __name__ == "__main__":
    main()
