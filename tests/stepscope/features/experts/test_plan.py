import json
from dataclasses import replace

import pytest

from engines import memory_estimate, readers
from engines.spec import ModelSpec
from stepscope.cli import main
from tests.engines.experts.small import DESIGN, EXPERT_BYTES, disk_use, run
from tests.support import generated_moe
from tests.support.helpers import DEMO
from tests.support.hub_standin import HubStandin
from tests.support.range_server import RangeServer


@pytest.fixture
def plan(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path / "home"))

    def planned(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(["plan", *map(str, arguments)])
        out, error = capsys.readouterr()
        assert exit.value.code == status, error
        return json.loads(out) if "--json" in arguments else out + error

    return planned


@pytest.mark.long
def test_a_plan_says_what_the_load_then_does(plan, server, tmp_path):
    options = (server.url, "--option", "expert_cache=2MB", "--option", "expert_disk=6MB", "--json")
    planned = plan(*options)
    assert server.bytes_sent < 0.05 * planned["file_bytes"]
    assert not list(tmp_path.rglob("core.*"))
    assert planned["on_demand"]["uncached_bytes_per_token"] == 12 * EXPERT_BYTES
    assert planned["parameters"] - planned["active_parameters"] == 3 * 12 * 3 * 256 * 256

    run(server.url, tmp_path / "home", "2MB", expert_disk="6MB")
    assert planned["download_bytes"] == next(tmp_path.rglob("core.gguf")).stat().st_size
    assert (
        planned["disk_bytes"] - 2 * EXPERT_BYTES < disk_use(tmp_path / "home/models") <= planned["disk_bytes"]
    )
    assert plan(*options)["download_bytes"] == 0


@pytest.mark.long
def test_a_model_like_kimi_is_said_to_run_but_not_to_chat(plan):
    with RangeServer(
        generated_moe.shards(replace(generated_moe.KIMI_STYLE, layers=61, shards=8)), 20e6
    ) as server:
        options = (server.url, "--option", "expert_cache=2GB", "--option", "expert_disk=25GB", "--ram", "14")
        planned = plan(*options, "--json")
        assert server.bytes_sent < 40e6
        server.bytes_per_second = None
        assert "cannot chat" in plan(*options)
        assert "set `expert_cache`" in plan(server.url, "--ram", "14")
    demand, speed = planned["on_demand"], planned["bandwidth_bytes_per_second"]
    assert demand["uncached_bytes_per_token"] == 60 * 8 * 3 * 7168 * 2048 * 84 // 256
    assert planned["file_bytes"] > 330e9 > 14e9 > planned["ram_bytes"]
    assert speed < 2.1 * 20e6
    assert (
        demand["bytes_per_token"] / speed
        < planned["seconds_per_token"]
        < demand["uncached_seconds_per_token"]
    )


def test_a_hub_model_is_planned_from_its_headers(plan, tmp_path, monkeypatch):
    folder = next(DEMO.rglob("config.json")).parent
    facts = readers.inspect(ModelSpec(folder))
    with HubStandin() as hub:
        hub.add("owner/dense", folder)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("MODELS_DIR", str(tmp_path / "models"))
        planned = plan("hf://owner/dense", "--precision", "float32", "--json")
        assert hub.bytes_sent < facts.weight_bytes / 2
    assert planned["parameters"] == facts.parameters
    assert planned["ram_bytes"] == memory_estimate.estimate(ModelSpec(folder, precision="float32"), facts)
    assert planned["download_bytes"] >= facts.weight_bytes
    assert (planned["experts"], planned["warnings"]) == (0, [])


def test_local_models_need_no_download(plan, tmp_path):
    folder = next(DEMO.rglob("config.json")).parent
    assert "nothing before the first prompt" in plan(folder)
    assert "4 of 16 active" in plan(generated_moe.write(replace(DESIGN, shards=3), tmp_path))
    assert "GGUF" in plan(folder, "--option", "expert_cache=1GB", status=2)
