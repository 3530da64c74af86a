"""The real mixture of experts, as llama.cpp's converter writes it, behind a range server."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from engines.spec import ModelSpec
from scripts import llama_tools
from scripts.launching import peak_rss
from stepscope.service import Service, Settings, make_ask
from stepscope.service.status import status
from tests.engines.experts.small import answer_of, disk_use
from tests.support.range_server import OnDisk, RangeServer
from tests.support.running_moe import GRANITE, loaded, logits_of, on_demand_spec

pytestmark = [pytest.mark.slow, pytest.mark.spawned_workers]


@pytest.fixture(scope="module")
def granite():
    return llama_tools.converted(GRANITE)


@pytest.fixture(scope="module")
def whole(granite):
    with loaded(ModelSpec(granite, context=256, slots=1)) as batcher:
        ids = batcher.tokenizer.encode(
            "The keeper climbed the stairs of the lighthouse, and lit the lamp again."
        )
        return ids[:-3], ids[-3:], logits_of(batcher, ids[:-3], ids[-3:])


@pytest.mark.parametrize("split", [False, True], ids=["single", "split"])
def test_logits_are_bit_identical_at_three_cache_sizes(split, granite, whole, tmp_path):
    paths = [granite]
    if split:
        splitter = llama_tools.program("llama-gguf-split") or pytest.skip("llama-gguf-split is not to be had")
        command = [splitter, "--split-max-size", "500M", granite, tmp_path / "granite"]
        subprocess.run(command, check=True, capture_output=True)
        paths = sorted(tmp_path.glob("*.gguf"))
        assert len(paths) == 3
    prompt, more, expected = whole
    with RangeServer({path.name: OnDisk(path) for path in paths}) as server:
        for cache in ("30MB", "200MB", "650MB"):  # less than one layer, less than one token, half
            with loaded(on_demand_spec(server.url, tmp_path, expert_cache=cache, context=256)) as batcher:
                assert np.array_equal(logits_of(batcher, prompt, more), expected)
    for path in tmp_path.rglob("*"):  # gigabytes, which pytest would keep
        if path.is_file():
            path.unlink()


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="the peak is read from /proc")
def test_it_runs_in_500_mb_after_fetching_a_tenth(granite, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path))
    options = {"expert_cache": "200MB", "expert_disk": "600MB", "context": "1024", "kind": "completer"}
    with RangeServer({"granite.gguf": OnDisk(granite)}) as server:
        with Service(Settings((server.url,), options=options, threads=1)) as service:
            assert answer_of(service.load("granite")).ready.precision == "Q8_0"
            assert server.bytes_sent <= 0.15 * granite.stat().st_size

            ask = make_ask("granite", "The capital of France is", {"max_tokens": 4, "temperature": 0}, seed=0)
            assert "Paris" in answer_of(service.compare([ask])).text
            text = "The keeper climbed the stairs of the lighthouse, and lit the lamp again. " * 4
            assert len(answer_of(service.score("granite", text)).scored.logprobs) >= 64  # the largest buffers
            told = status(service)
            peak = peak_rss(told["resident"][0]["pid"])
        print(f"peak RSS {peak / 1e6:.0f} MB")
        assert peak <= 500e6
    assert 550e6 < disk_use(tmp_path) <= 600e6

    experts = told["experts"]
    assert (told["active_experts"], experts["summary"], experts["tokens"]) == (8, "8 of 32 active", 4)
    assert np.array(experts["counts"]).sum(axis=1).tolist() == [4 * 8] * 24
    assert round(experts["active_parameters"] / 1e6) == 429
    assert experts["cache"]["in_ram"] == 101
