"""Finding the log, limits, and files that are cut short or are no log at all."""

import gzip
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepscope.curves import MAX_BYTES, LogError, choose_log, read_log

LINES = {
    "build-nanogpt": ("", "{step} train {loss:.6f}\n"),
    "llm.c": ("", "s:{step} trl:{loss:.4f} lr:0.000528 norm:0.27\n"),
    "nanoGPT": ("", "iter {step}: loss {loss:.4f}, time 31.25ms, mfu 3.15%\n"),
    "CSV": ("step,loss\n", "{step},{loss}\n"),
    "sparse CSV": ("epoch,step,loss,val_loss\r\n", "0,{step},{loss},\r\n"),
    "quoted CSV": ('"Step","a - loss","a - loss__MIN"\n', '"{step}","{loss}","{loss}"\n'),
    "JSON Lines": ("", '{{"step": {step}, "loss": {loss}}}\n'),
}


def sample(kind, count=12):
    header, line = LINES[kind]
    return header + "".join(
        line.format(step=100 + step, loss=10 + 1 / (step + 3) / 7) for step in range(count)
    )


@pytest.mark.parametrize("kind", LINES)
def test_a_last_line_cut_anywhere_never_gives_a_wrong_point(read, curves, kind):
    text = sample(kind)
    whole = next(iter(curves(read(text)).values()))[1]
    assert len(whole) == 12
    assert next(iter(curves(read(text.rstrip())).values()))[1] == whole
    for end in range(len(sample(kind, 11)), len(text)):
        points = next(iter(curves(read(text[:end])).values()))[1]
        assert points[:11] == whole[:11]
        # In a column of 15 decimals, nothing shows that the fifteenth is missing.
        assert points[11:] in ([], [pytest.approx(whole[11], abs=1e-12)])


@pytest.mark.long
@pytest.mark.parametrize("kind", LINES)
def test_long_logs_lose_nothing_between_blocks(read, kind):
    assert read(sample(kind, 30_000)).series[0].x.tolist() == list(range(100, 30_100))


@pytest.mark.long
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400)
@given(
    text=st.sampled_from(
        [*(sample(kind, 3) for kind in LINES), '{"curve": [[0, 1]], "checkpoints": [{"step": 0}]}']
    ),
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 9), st.text('{}[]",;:.\n e-09٣é\0', max_size=4)), max_size=4
    ),
)
def test_a_mangled_log_reads_or_gets_a_one_line_error(read, text, edits):
    for where, removed, inserted in edits:
        at = int(where * len(text))
        text = text[:at] + inserted + text[at + removed :]
    try:
        log = read(text)
    except LogError as error:
        assert "\n" not in str(error)
    else:
        assert all(len(s.x) == len(s.y) > 0 and (s.x[1:] > s.x[:-1]).all() for s in log.series)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (bytes(range(256)) * 9, "binary"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"Dear diary\n", "no line has"),
    ],
)
def test_files_that_are_no_log(read, content, cause):
    with pytest.raises(LogError, match=cause):
        read(content)


def test_a_long_name_does_not_make_a_long_message(read):
    with pytest.raises(LogError, match=r"leave it empty\.$") as error:
        read(f"step,loss {'x' * 50_000}\n1,2.5\n2,3.1.4\n")
    assert len(str(error.value)) < 600


def test_size_limits(tmp_path, read):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(LogError, match="limit of 400 MB"):
        read_log(tmp_path / "huge")
    (tmp_path / "packed").write_bytes(gzip.compress(b"0" * 2_000_000))
    with pytest.raises(LogError, match="limit of 1 MB"):
        read_log(tmp_path / "packed", max_bytes=1_000_000)
    with pytest.raises(LogError, match="more than 5,000 series"):
        read("".join(f'{{"step": 1, "m{n}": 1}}\n' for n in range(6000)))


@pytest.mark.parametrize(
    ("names", "best"),
    [
        (
            ["checkpoint-9/trainer_state.json", "trainer_state.json", "trainer_log.jsonl"],
            "trainer_state.json",
        ),
        (
            ["checkpoint-900/trainer_state.json", "checkpoint-1000/trainer_state.json"],
            "checkpoint-1000/trainer_state.json",
        ),
        (["logs/version_2/metrics.csv", "logs/version_10/metrics.csv"], "logs/version_10/metrics.csv"),
        (
            ["runs/a/events.out.tfevents.1.host", "runs/a/._events.out.tfevents.1.host"],
            "runs/a/events.out.tfevents.1.host",
        ),
        (["events.out.tfevents.1.host", "events.out.tfevents.2.host"], "."),
        (["log/log.txt", "log/model_05000.pt", "slurm-1.out"], "log/log.txt"),
        (["merges.txt", "config.json", "train.csv", "catalog.json", "wandb/debug.log", ".cache/a.log"], None),
    ],
)
def test_choose_log(names, best):
    assert choose_log(names) == choose_log(reversed(names)) == best


def test_a_folder_passes_over_a_half_written_log_and_says_so(tmp_path):
    state = json.dumps({"log_history": [{"step": 5, "loss": 2.5}]}, indent=2)
    for step, text in ((5, state), (10, state[:30])):
        (tmp_path / f"checkpoint-{step}").mkdir()
        (tmp_path / f"checkpoint-{step}/trainer_state.json").write_text(text)
    log = read_log(tmp_path)
    assert log.series[0].y.tolist() == [2.5]
    assert "passing over checkpoint-10/trainer_state.json" in log.notes[0]


def test_nothing_to_read(tmp_path):
    with pytest.raises(LogError, match="named like a log"):
        read_log(tmp_path)
    with pytest.raises(LogError, match="no such file"):
        read_log(tmp_path / "absent")


def test_importing_loads_nothing_heavy(request):
    code = "import sys, stepscope.curves; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], text=True, cwd=request.config.rootpath
    ).split()
    assert not {"torch", "pandas", "tensorboard", "google.protobuf"} & set(loaded)
