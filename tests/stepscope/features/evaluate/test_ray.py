import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from scripts.launching import ROOT, free_port
from tests.stepscope.features.evaluate.running import evaluate, start, stored, write_suite
from tests.support.commands import stepscope_process

pytestmark = pytest.mark.slow

pytest.importorskip("ray")

ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray from looking for an outside address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_worker_niceness": "0",  # or they hardly run beside the other tests
}


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # its sockets need a short path
        for name, value in (ON_LOOPBACK | {"RAY_TMPDIR": folder}).items():
            monkeypatch.setenv(name, value)
        script = [sys.executable, "-P", Path(__file__).with_name("ray_cluster.py")]
        env = os.environ | {"STEPSCOPE_HOME": f"{folder}/home"}
        process = subprocess.Popen(script, stdout=subprocess.PIPE, text=True, cwd=folder, env=env)
        try:
            yield process
        finally:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.communicate()


def test_ray_agrees_with_a_local_run_although_a_node_is_lost(cluster, tmp_path):
    arguments = (
        "demo-30",
        "demo-3000",
        "demo-chat-400",
        "--suite",
        write_suite(tmp_path, every=6),
        "--batch",
        1,
    )
    local = evaluate(tmp_path / "local", *arguments)
    address = cluster.stdout.readline().strip()
    assert address.startswith("127.0.0.1:")

    run = start(tmp_path / "driver", *arguments, "--ray", address)
    try:
        output, said = run.communicate(timeout=300)
    finally:
        run.kill()
    assert run.returncode == 0, said
    assert "its Ray worker was lost" in said
    assert json.loads(output) == local
    assert stored(tmp_path / "driver") == stored(tmp_path / "local")

    script = [sys.executable, "-m", "tests.stepscope.features.evaluate.ray_batch", address]
    done = subprocess.run(script, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "ray://127.0.0.1:{}"])
def test_an_address_with_no_cluster_is_refused_at_once(address):
    done = stepscope_process("eval", "demo-0", "--ray", address.format(free_port()))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Cannot join a Ray cluster" in done.stderr
