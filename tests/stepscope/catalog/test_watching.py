"""A run that is still training, and checkpoints that repeat each other."""

import os
import shutil

import pytest

from tests.stepscope.catalog.making import (
    entries,
    fetch,
    gguf_files,
    ids,
    model,
    trainer_checkpoint,
    trainer_state,
    values,
    weights,
    write,
)
from tests.support.helpers import until

pytestmark = pytest.mark.slow


def last_step(catalog):
    return catalog.log("out", "train").main_loss.x[-1]


def test_a_run_is_followed_from_before_its_first_checkpoint(catalog, tmp_path):
    folder = write(tmp_path / "out", {"log.txt": "0 train 9.000000\n"})
    opened = catalog(folder)
    assert "No checkpoint" in opened.problems[0]
    opened.start()
    write(folder, model(under="step-10/"))
    until(lambda: ids(opened) == ["out-10"] and not opened.problems)
    version = opened.version
    write(folder, {"log.txt": "0 train 9.000000\n10 train 5.000000\n20 train 4.1"})
    until(lambda: opened.get("out-10").loss == 5)
    assert opened.version > version
    assert last_step(opened) == 10


@pytest.mark.parametrize(
    ("more", "last"),
    [
        ({"trainer_log.jsonl": '{"step": 20, "loss": 50}\n{"step": 30, "loss": 33}\n'}, 30),
        ({"trainer_log.jsonl": '{"step": 20, "loss": 7}\n{"step": 30, "loss": 6}\n'}, 20),  # another run's
        ({"trainer_state.json": trainer_state(10)}, 20),  # from before it was resumed
    ],
)
def test_the_curve_goes_as_far_as_any_of_the_runs_logs(catalog, tmp_path, more, last):
    assert last_step(catalog(write(tmp_path / "out", trainer_checkpoint(20) | more))) == last


def test_a_long_log_that_grows_is_followed_without_a_new_search(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr("stepscope.catalog.catalog.REFRESH_EVERY", 1e9)
    log = "".join(f"{step} train 9.000000\n" for step in range(2000))
    folder = write(tmp_path / "out", model(under="step-3000/") | {"log.txt": log})
    opened, searches = catalog(folder), []
    monkeypatch.setattr(opened, "refresh", lambda search=opened.refresh: searches.append(search()))
    opened.start()
    until(lambda: searches)
    with (folder / "log.txt").open("a") as file:
        file.write("3000 train 2.000000\n")
    until(lambda: opened.get("out-3000").loss == 2)
    assert len(searches) == 1
    write(folder, model(1, under="step-4000/"))
    until(lambda: len(ids(opened)) == 2)


def test_checkpoints_come_and_go_and_the_log_follows(catalog, tmp_path):
    folder = write(tmp_path / "out", trainer_checkpoint(20))
    opened = catalog(folder)
    opened.refresh()
    version = opened.version
    opened.refresh()
    assert opened.version == version
    write(folder, trainer_checkpoint(100) | {"checkpoint-100/trainer_state.json": '{"log_hi'})
    opened.refresh()
    assert (ids(opened), last_step(opened)) == (["out-20", "out-100"], 20)
    write(folder, trainer_checkpoint(100))
    shutil.rmtree(folder / "checkpoint-20")
    opened.refresh()
    assert (ids(opened), last_step(opened), opened.problems) == (["out-100"], 100, [])


@pytest.mark.parametrize(
    "name", ["step-9/model.safetensors", "step-9/config.json", "a.gguf", "b.pt", "c.bin"]
)
def test_a_half_written_file_waits(catalog, tmp_path, name):
    folder = write(tmp_path / "out", model(1, under="step-1/"))
    opened = catalog(folder)
    if name.endswith((".pt", ".bin")):
        from tests.engines.readers import builders

        (builders.nanogpt if name == "b.pt" else builders.llmc)(folder / name, builders.tiny_model("gpt2"))
    else:
        write(folder, gguf_files(name) if name == "a.gguf" else model(9, under="step-9/"))
    whole = (folder / name).read_bytes()
    for size in (0, 3, len(whole) // 2, len(whole) - 1, len(whole)):
        write(folder, {name: whole[:size]})
        opened.refresh()
        assert len(ids(opened)) == 1 + (size == len(whole)), size
    assert not opened.problems


def test_an_overwritten_checkpoint_is_never_stale(catalog, tmp_path):
    from tests.engines.readers import builders

    path = builders.nanogpt(tmp_path / "out/ckpt.pt", step=250)
    opened = catalog(tmp_path / "out")
    entry, before = entries(opened)[0], path.stat()
    identity = opened.identify(opened.local_spec(entry))
    path.write_bytes(b"PK")
    opened.refresh()
    assert entries(opened) == [entry]  # its pane keeps its place meanwhile
    builders.nanogpt(path, step=251)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as cp -p and rsync leave it
    assert not identity.is_current()  # even before the watcher looks
    fetch(opened)
    assert opened.get(entry.id).step == 251


def test_identical_weights_are_flagged_whatever_else_differs(catalog, tmp_path):
    from safetensors.numpy import save

    almost = values(1)
    almost[-1, -1] += 1
    held = model(1, under="step-1/") | model(2, under="step-2/")
    held |= model(under="step-3/", **{"model.safetensors": weights(1, saved="later")})
    held |= model(under="step-4/", **{"model.safetensors": save({"wte.weight": almost})})
    opened = catalog(write(tmp_path / "out", held))
    opened.find_duplicates()
    assert [opened.duplicates(entry) for entry in entries(opened)] == [("out-3",), (), ("out-1",), ()]
    write(tmp_path / "out", model(3, under="step-3/"))
    opened.refresh()
    assert not any(map(opened.duplicates, entries(opened)))


def test_nothing_is_kept_of_a_duplicate_that_was_deleted(catalog, tmp_path):
    opened = catalog(write(tmp_path / "out", model(1, under="step-1/") | model(1, under="step-2/")))
    opened.find_duplicates()
    assert opened.duplicates(opened.get("out-2")) == ("out-1",)
    shutil.rmtree(tmp_path / "out/step-1")
    opened.refresh()
    opened.find_duplicates()
    remembered = {*opened._duplicates._samples, *opened._duplicates._hashed}
    assert {spec.path.name for spec in remembered} == {"step-2"}


def test_identical_branches_are_flagged_before_any_download(catalog, hub):
    for branch, seed in {"step1": 1, "step2": 2, "step3": 2, "main": 4}.items():
        hub.add("a/m", model(seed), revision=branch)
    opened = catalog("hf://a/m")
    opened.start()
    assert until(lambda: opened.duplicates(opened.get("m-step2"))) == ("m-step3",)
    assert (opened.duplicates(opened.get("m-step1")), hub.downloaded()) == ((), [])


def test_one_source_is_one_resident_copy(catalog, tmp_path):
    write(tmp_path / "m", model())
    opened = catalog(
        yaml="""
        runs:
          - id: r
            checkpoints:
              - {id: a, source: m}
              - {id: b, source: ./m/model.safetensors, kind: chat, template: roles}
              - {id: c, source: m, precision: float32}
              - {id: d, source: hf://a/m}
              - {id: e, source: "https://huggingface.co/a/m/tree/main"}
              - {id: f, source: hf://a/m@step1}
        """
    )
    keys = [opened.key(entry) for entry in entries(opened)]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3, 3, 5]
