"""The device through a real service and real workers. The GPU is a stand-in, so they all compute on the CPU."""

import logging
import re
from dataclasses import replace

import pytest

from engines import devices
from engines.devices import Hardware
from stepscope.components.live import Telemetry
from stepscope.pool.scheduling import gpu as gpu_module
from stepscope.service import status
from tests.engines.readers import builders
from tests.support import tiny
from tests.support.commands import stepscope
from tests.support.gpu_standin import GB, UUID, DriverStandin
from tests.support.helpers import ask

TRAINER = 1  # its process id
FOR_LLAMA = Hardware("cpu", "Tesla T4", memory=16 * GB, llama="gpu", uuid=UUID, problem="Torch lacks <CUDA>.")
FOR_TORCH = Hardware("cuda", "Tesla T4", memory=16 * GB, uuid=UUID)


@pytest.fixture
def machine(monkeypatch):
    def set_up(hardware, **driver):
        cpu = Hardware(llama="absent" if hardware.llama == "absent" else "cpu")
        monkeypatch.setattr(devices, "find", lambda device="auto": cpu if device == "cpu" else hardware)
        monkeypatch.setattr(gpu_module, "FRESH_SECONDS", 0)
        return DriverStandin(**driver).install(monkeypatch)

    return set_up


@pytest.mark.long
def test_the_gpu_shows_in_the_status_the_page_and_the_log(machine, service, caplog):
    driver = machine(FOR_LLAMA, held={TRAINER: 9 * GB})
    app = service(threads=1, gpu_memory=5 * GB)
    with caplog.at_level(logging.WARNING):
        assert not any(answer.error for answer in ask(app, "demo-0", "demo-3000").wait())
    assert caplog.messages == [FOR_LLAMA.problem]
    assert status.status(app)["gpu_memory"]["own_bytes"] is None  # as in a container, no process is listed
    assert "Models may use 5 GB of it" in str(Telemetry().draw(app))
    driver.held |= {resident.worker.pid: GB for resident in app.pool.residents()}

    told = status.status(app)
    assert (told["device"]["name"], told["device"]["problem"]) == ("Tesla T4", FOR_LLAMA.problem)
    sizes = {"used_bytes": 11 * GB, "own_bytes": 2 * GB, "limit_bytes": 16 * GB, "cap_bytes": 5 * GB}
    assert told["gpu_memory"] == sizes
    assert [resident["gpu_bytes"] for resident in told["resident"]] == [GB, GB]
    page = str(Telemetry().draw(app))
    assert "Tesla T4" in page and "11 GB of 16 GB" in page and "All else uses 9 GB" in page
    assert "Torch lacks &lt;CUDA&gt;." in page


def test_a_public_server_keeps_the_details_of_its_trouble_for_its_log(machine, service):
    machine(FOR_LLAMA)
    assert "Its log says why" in status.status(service(is_public=True))["device"]["problem"]


def test_llama_cpp_takes_the_layers_that_fit(machine, service):
    machine(FOR_LLAMA, held={TRAINER: 16 * GB})
    (answer,) = ask(service(threads=1), "demo-3000").wait()
    assert answer.text and "The GPU has room for 0 of its layers" in " ".join(answer.ready.notes)


@pytest.mark.long
def test_beside_a_trainer_that_fills_the_gpu_a_base_runs_on_the_cpu_and_its_adapters_follow(
    machine, service, tmp_path
):
    driver = machine(FOR_TORCH, held={TRAINER: 15_900_000_000})
    base = tiny.save(tiny.llama(), tmp_path / "base")
    tiny.train(tiny.lora(tiny.llama(), base)).save_pretrained(tmp_path / "adapter")
    app = service(threads=1)
    for source in (base, tmp_path / "adapter"):
        (answer,) = ask(app, app.add(str(source))[-1].id).wait()
        assert (answer.error, answer.ready.device, answer.ready.runtime) == (None, "cpu", "llama.cpp")
        assert re.search(
            "It runs on the CPU: it needs about .* other programs leave 100 MB", str(answer.ready.notes)
        )
        driver.held.clear()
    assert len({resident.worker.pid for resident in app.pool.residents()}) == 1


def test_a_gpu_that_was_named_is_never_left_for_the_cpu(machine):
    machine(FOR_TORCH)
    flags = ("--device", "cuda", "--gpu-memory", "100MB", "--precision", "float32")
    done = stepscope("compare", "demo-0", "--prompt", "A", *flags)
    assert done.returncode == 2 and "Models run on the Tesla T4 (16 GB)." in done.stderr
    assert "of GPU memory, and models may use 100 MB" in done.stderr and "`gpu_memory`" in done.stderr


@pytest.mark.long
@pytest.mark.torch_workers
def test_without_llama_cpp_torch_serves_all_but_a_gguf(machine, service, tmp_path):
    machine(replace(Hardware(), llama="absent"))
    builders.gguf_file(tmp_path / "export.gguf")
    app = service(threads=1)
    (gguf,) = app.add(str(tmp_path / "export.gguf"))
    plain, refused = ask(app, "demo-3000", gguf.id).wait()
    assert plain.text and plain.ready.runtime == "torch"
    assert "A GGUF needs llama.cpp" in refused.error and "pip install llama-cpp-python==" in refused.error
