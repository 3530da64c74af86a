import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from engines.errors import UserError
from engines.experts.cache.store import runs
from engines.runtimes.base import Chunk
from engines.spec import ModelSpec
from tests.engines.experts.small import DESIGN, EXPERT_BYTES, MORE, PROMPT, disk_use, run
from tests.support import generated_moe
from tests.support.helpers import DEMO
from tests.support.hub_standin import HubStandin
from tests.support.range_server import RangeServer
from tests.support.running_moe import cache_report, loaded, logits_of, on_demand_spec

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("cache", ["220kB", "1MB", "8.5MB", "50MB"])  # one expert; part of a layer; two; all
@pytest.mark.parametrize("changes", [{}, {"expert_type": "Q4_K", "shards": 3}], ids=["single", "split"])
def test_logits_are_those_of_the_whole_model(cache, changes, tmp_path):
    design = replace(DESIGN, **changes)
    path = generated_moe.write(design, tmp_path)
    with loaded(ModelSpec(path)) as batcher:
        whole = logits_of(batcher, PROMPT, MORE)
    assert whole.std() > 0.1
    with RangeServer(generated_moe.shards(design)) as server:
        for source in (server.url, path):
            logits, report = run(source, tmp_path / "home", cache)
            assert np.array_equal(logits, whole)
            assert 0 < report["ram_bytes"] <= report["ram_cap_bytes"]


def test_batched_visitors_get_the_whole_models_logits(small_moe, server, tmp_path):
    def mixed(batcher):
        batcher.runtime.forward([Chunk(0, PROMPT, 0), Chunk(2, MORE, 0)])
        results = batcher.runtime.forward([Chunk(2, [7], 1), Chunk(1, PROMPT, 3), Chunk(0, [9], 1)])
        return np.concatenate(results)

    with loaded(ModelSpec(small_moe)) as batcher:
        whole = mixed(batcher)
    with loaded(on_demand_spec(server.url, tmp_path, expert_cache="1MB"), slots=4) as batcher:
        assert np.array_equal(mixed(batcher), whole)


def test_a_load_fetches_no_expert_and_a_token_only_its_own(server, tmp_path):
    spec = on_demand_spec(server.url, tmp_path, expert_cache="50MB")
    with loaded(spec) as batcher:
        before = server.bytes_sent
        assert before < spec.fetch.layout.core_bytes + 100_000
        batcher.runtime.forward([Chunk(0, [5], 1)])
        assert server.bytes_sent - before == 3 * 4 * EXPERT_BYTES
        report = cache_report(batcher)
    assert (report["in_ram"], report["on_disk"], report["remote"], report["hit_rate"]) == (12, 0, 36, 0)
    assert report["bytes_per_token"] == 12 * EXPERT_BYTES
    assert [row.count("r") for row in report["where"]] == [4, 4, 4]


def test_a_hundred_gigabytes_of_experts_cost_a_load_nothing(tmp_path):
    vast = replace(DESIGN, layers=2, experts=512, expert_width=262_144, active=1)
    files = generated_moe.shards(vast)
    with RangeServer(files) as server:
        spec = on_demand_spec(server.url, tmp_path, expert_cache="1GB", expert_disk="1kB")
        assert spec.fetch.layout.expert_bytes > 100e9
        before = psutil.Process().memory_info().rss
        with loaded(spec):
            grown = psutil.Process().memory_info().rss - before
    assert grown < spec.fetch.layout.core_bytes + 100e6


def test_neighbouring_experts_share_a_request(server, tmp_path):
    assert list(runs([9, 0, 1, 2, 3, 5], 3)) == [[0, 1, 2], [3], [5], [9]]
    _, report = run(server.url, tmp_path, "50MB")
    assert report["requests"] < report["fetches"]  # apart, each expert would take three


def test_the_disk_cache_survives_a_restart(server, tmp_path, expected):
    run(server.url, tmp_path)
    before = server.bytes_sent
    logits, report = run(server.url, tmp_path)
    assert np.array_equal(logits, expected)
    assert report["fetches"] == 0
    assert server.bytes_sent - before < 100_000  # the header


@pytest.mark.parametrize("cap", [100_000, 1_000_000, 5_000_000])  # too small for the core, then large enough
def test_the_disk_stays_within_its_cap(cap, server, tmp_path, expected):
    run(server.url, tmp_path)  # under a larger cap
    logits, report = run(server.url, tmp_path, expert_disk=f"{cap}B")
    assert np.array_equal(logits, expected)
    assert report["disk_bytes"] <= disk_use(tmp_path / "models" / "experts") <= cap
    assert (report["disk_bytes"] > 0) == (cap > EXPERT_BYTES)


def test_two_workers_share_one_cap(server, tmp_path, expected):
    spec = on_demand_spec(server.url, tmp_path, expert_cache="1MB", expert_disk="5MB")
    with loaded(spec) as first, loaded(spec) as second:
        for batcher in (second, first, second):
            assert np.array_equal(logits_of(batcher, PROMPT, MORE), expected)
    assert disk_use(tmp_path / "models" / "experts") <= 5e6


@pytest.mark.parametrize("etag", ['"second"', None])
def test_another_revision_uses_nothing_of_the_old(etag, server, tmp_path):
    server.etag = etag and '"first"'
    run(server.url, tmp_path / "home")
    newer = replace(DESIGN, seed=1)  # the same header and size
    server.files, server.etag = generated_moe.shards(newer), etag
    with loaded(ModelSpec(generated_moe.write(newer, tmp_path))) as batcher:
        assert np.array_equal(run(server.url, tmp_path / "home")[0], logits_of(batcher, PROMPT, MORE))
    assert len(list((tmp_path / "home").rglob("core.gguf"))) == bool(etag)


def test_from_the_hub_it_resolves_once_and_keeps_the_token_at_home(tmp_path, expected, monkeypatch):
    folder = generated_moe.write(replace(DESIGN, shards=3), tmp_path / "files").parent
    with HubStandin() as hub:
        commit = hub.add("owner/moe", {f"Q8/{path.name}": path for path in folder.iterdir()}, gated=True)
        for name, value in {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.token, "MODELS_DIR": tmp_path}.items():
            monkeypatch.setenv(name, str(value))
        spec = on_demand_spec("hf://owner/moe/Q8", tmp_path, expert_cache="2MB")
        assert hub.token not in repr(spec) + repr(spec.fetch.origins)
        hub.requests.clear()
        with loaded(spec) as batcher:
            batcher.runtime.forward([Chunk(0, [5], 1)])
            resolves = [seen for seen in hub.requests if "/resolve/" in seen.path]
            assert len(resolves) == len({seen.path for seen in resolves}) == 2
            assert all(s.method == "HEAD" and commit in s.path and "range" not in s.headers for s in resolves)

            hub.fault("/cdn/", times=3, status=403)  # the signed address has expired
            assert np.array_equal(logits_of(batcher, PROMPT, MORE), expected)
        assert sum("/resolve/" in seen.path for seen in hub.requests) > 2
        assert not any("authorization" in seen.headers for seen in hub.requests if "/cdn/" in seen.path)


def test_what_cannot_run_on_demand_says_why(small_moe, server, tmp_path):
    def refusal(source, cache="2MB"):
        with pytest.raises(UserError) as raised:
            on_demand_spec(source, tmp_path, expert_cache=cache)
        return str(raised.value)

    assert "one expert of generated.gguf takes 213 kB" in refusal(small_moe, "100kB")
    assert "is a dense model" in refusal(generated_moe.write(replace(DESIGN, layers=1), tmp_path / "dense"))
    assert "GGUF" in refusal(next(DEMO.rglob("config.json")).parent)
    assert "was not found" in refusal(server.url.replace("generated", "other"))
    server.files["generated.gguf"].size -= 1000
    assert "is truncated" in refusal(server.url)
    server.files = generated_moe.shards(replace(DESIGN, shards=3))
    server.files["generated.gguf"] = next(iter(server.files.values()))
    assert "parts do not all match" in refusal(server.url)


def test_a_local_file_that_is_overwritten_is_not_mixed(small_moe, tmp_path):
    path = Path(shutil.copy(small_moe, tmp_path))
    with loaded(on_demand_spec(path, tmp_path, expert_cache="1MB")) as batcher:
        generated_moe.write(replace(DESIGN, seed=1), tmp_path)
        with pytest.raises(UserError, match="changed while it was in use"):
            logits_of(batcher, PROMPT, MORE)
