"""Feed the log and registry readers damaged and inflated files. Each must be read, or refused in one line.

Run from the project's root: python -m benchmarks.logs_fuzz [SECONDS] [SEED]
A file that crashes a reader, or takes too long or too much memory, is saved, and the exit status is 1.
"""

import gzip
import json
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NoReturn

from benchmarks.logs import FORMATS
from engines.errors import UserError
from stepscope.catalog import dump_registry, load_registry, shipped_registry
from stepscope.curves import downsample, locate, read_log, smooth, to_json

MAX_SECONDS = 3.0  # of CPU, for a file of at most INFLATED bytes
MAX_MEMORY = 1_500_000_000
INFLATED = 400_000

PIECES = [
    *(bytes([byte]) for byte in b"{}[]()\"',;:.|=#&*!<>-+%/\\ \t\r\n\0e019"),
    *"NaN inf null true 1e999 -1e308 1e-999 99999999999999999999999 ٣ ² é \u2028 \x85 \ufeff".encode().split(
        b" "
    ),
    *b"step loss val_loss epoch value tag run tokens_seen train_loss __MIN << ~ --- \x1b[ \xff \\ud800".split(),
]
WRITTEN = [
    "run,tag,step,value\n" + "".join(f"{run},train/loss,{n},{9 / n}\n" for run in "ab" for n in range(1, 6)),
    "Losses\n\nStep;Loss;LR\n" + "".join(f"{n}.000;{n},25;6,0E-4\n" for n in range(1, 6)),
    "Wall time,Step,Value\n1.7e9,1,3.5\n1.8e9,2,3.25\n",
    "epoch step loss\n0 1 3.5\n0 2 3.1\n1 1 2.9\n1 2 2.8\n",
    "step 00001/21400 (0.00%) | loss: 10.8 | lrm: 1.00\nStep 00002 | Validation bpb: 3.3\nvalidation loss: 4.5\n"
    * 2,
    "".join(f" {n}%|# | {n}/100 [00:01<00:09]\r{{'loss': 2.5, 'epoch': 0.0{n}}}\n" for n in range(1, 6)),
    '{"step": [1, 2, 3], "loss": [3.5, NaN, 2.5], "config": {"lr": 0.1}}',
    '[{"step": 1, "split": "val", "m": {"loss": "3.5"}}, {"step": 2, "split": "train", "m": {"loss": 3}}]',
    '{"x_axis": "tokens_seen", "total_steps": 9, "total_tokens": 90, "curve": [[0, 9.5], [90, 2]], '
    '"val_curve": [[0, 9]], "checkpoints": [{"step": 3, "tokens_seen": 30, "loss": 4, "file": "a.pt"}]}',
]
REGISTRY = b"""version: 1
ram: 1.5GB
idle_timeout: 15m
runs:
  - &first {id: r, log: "http://127.0.0.1/a.csv", source: hf://a/b@c/d, n_head: 12, lr: 6e-4, tokenizer: gpt2}
  - {<<: *first, id: s, loader: "m.py:f", template: "{{ a }}", opt_in: true, expert_cache: 400MB}
  - id: t
    probes:
      rank: levels[at]
    checkpoints: [~/x, {id: u, source: "http://127.0.0.1:1/v1", remote: openai, api_key_env: K, probes: ~}]
"""


def mutated(data: bytes, draw: random.Random) -> bytes:
    for _ in range(draw.randint(1, 4)):
        at, other = draw.randint(0, len(data)), draw.randint(0, len(data))
        pieces = b"".join(draw.choices(PIECES, k=draw.randint(1, 3)))
        piece = draw.choice([b"", pieces, pieces, data[other : other + draw.randint(1, 60)]])
        if piece and draw.random() < 0.01:  # a long run of anything finds what is quadratic
            count = max(INFLATED - len(data), 0) // len(piece) // draw.choice([1, 1, 100])
            numbered = draw.random() < 0.3
            piece = b"".join(b"%s%d" % (piece, n) for n in range(count // 6)) if numbered else piece * count
        data = data[:at] + piece + data[at + draw.choice([0, 0, 1, 5]) :]
    return data


def try_log(path: Path) -> None:
    log = read_log(path)
    json.dumps(to_json(log), allow_nan=False)
    for series in log.series:
        assert len(series.x) == len(series.y) > 0
        assert (series.x[1:] > series.x[:-1]).all()
    downsample(log.series[0].x, smooth(log.series[0].y, 0.9), 4, log_x=True)
    for step, tokens in ((2, None), (None, 20)):
        place = locate(log, step, tokens)
        if place:
            json.dumps(vars(place), allow_nan=False)


def try_registry(path: Path) -> None:
    registry = load_registry(path)
    dumped = dump_registry(registry).encode()
    if len(dumped) < INFLATED:
        path.write_bytes(dumped)
        try:
            assert load_registry(path).model_dump() == registry.model_dump()
        except UserError as error:
            raise AssertionError(error) from None


def too_slow(*_: object) -> NoReturn:
    raise AssertionError(f"over {MAX_SECONDS} s")


def main(seconds: str = "60", seed: str = "0") -> None:
    logs = [write([9 / n for n in range(1, 13)]) for write, _ in FORMATS.values()] + [
        t.encode() for t in WRITTEN
    ]
    seeds = [(try_log, data) for data in (*logs, gzip.compress(logs[3]))]
    seeds += [
        (try_registry, data) for data in (REGISTRY, REGISTRY, REGISTRY, shipped_registry().read_bytes())
    ]
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    signal.signal(signal.SIGVTALRM, too_slow)
    draw, folder = random.Random(int(seed)), Path(tempfile.mkdtemp(prefix="fuzz-"))
    outcomes: Counter[str] = Counter()
    findings: set[tuple[str, int | None]] = set()
    while time.process_time() < float(seconds):
        attempt, data = draw.choice(seeds)
        data = mutated(data, draw)
        (folder / "loss").write_bytes(data)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS)
            try:
                attempt(folder / "loss")
                outcomes["read"] += 1
            except UserError as error:
                assert "\n" not in str(error)
                assert len(str(error)) < 1000, str(error)[:200]
                outcomes["refused"] += 1
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except Exception as error:
            outcomes["failed"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "/stepscope/" in frame.filename]
            frame = (ours or frames)[-1]
            place = (frame.filename, frame.lineno)
            if place not in findings:
                findings.add(place)
                saved = folder / str(len(findings))
                saved.write_bytes(data)
                print(f"{saved}: {Path(frame.filename).name}:{frame.lineno} {error!r:.200}", flush=True)
    print(dict(outcomes))
    sys.exit(bool(findings))


if __name__ == "__main__":
    main(*sys.argv[1:])
