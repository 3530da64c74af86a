"""Finding the device, with stand-ins for the driver, and for the torch and llama.cpp that the probes import."""

import platform
import subprocess
import sys
from dataclasses import replace

import pynvml
import pytest
import torch

from engines.devices import builds, finding
from engines.errors import ModelError
from tests.support.gpu_standin import GB, UUID, DriverStandin

find = finding.find.__wrapped__  # without its cache

TORCH = """from types import SimpleNamespace as Space
def init(): {init}
card = Space(name="Tesla T4", uuid="0a1b", total_memory=15 * 10**9, major={major}, minor=5, is_integrated=0)
cuda = Space(init=init, get_device_properties=lambda _: card, get_arch_list=lambda: ["sm_75", "sm_80", "sm_90"])
"""
LLAMA = "def llama_backend_init(): {init}\ndef llama_supports_gpu_offload(): return {sees}\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Set up a Linux machine with one card. By default, all on it works."""
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(builds, "_folders", lambda package: [tmp_path / package])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def set_up(cuda="12.8", major=7, torch_init="pass", llama="cuda", llama_init="pass", sees=True, **driver):
        files = {
            "torch/version.py": f"cuda: Optional[str] = {cuda!r}\nhip: Optional[str] = None\n",
            "torch/__init__.py": TORCH.format(init=torch_init, major=major),
            "llama_cpp/__init__.py": LLAMA.format(init=llama_init, sees=sees),
            f"llama_cpp/lib/libggml-{llama}.so": "",
            "nvidia/cublas/lib/libcublas.so.12": "",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(builds, "has_llama", lambda: bool(llama))
        DriverStandin(**driver).install(monkeypatch)

    return set_up


@pytest.mark.parametrize(("major", "bfloat16"), [(7, False), (8, True)])
def test_a_gpu_is_chosen_by_default_and_has_bfloat16_from_ampere_on(machine, major, bfloat16):
    machine(major=major, llama_init="import os; assert 'cublas' in os.environ['LD_LIBRARY_PATH']")
    assert find() == finding.Hardware("cuda", "Tesla T4", bfloat16, 15 * GB, "gpu", UUID, None)
    assert not find("cpu").uses_gpu and find("cpu").problem is None


@pytest.mark.parametrize(
    ("broken", "kind", "llama", "cause", "cure"),
    [
        (
            {"cuda": None, "llama": "cpu"},
            "cpu",
            "cpu",
            "stands idle: torch was built without CUDA",
            "for CUDA 12",
        ),
        ({"cuda": None}, "cpu", "gpu", "serves only llama.cpp", "pytorch.org"),
        ({"cuda": "13.0", "llama": None}, "cpu", "absent", "runs CUDA up to 12.8", "Update the driver"),
        (
            {"major": 6, "llama": None},
            "cpu",
            "absent",
            "no kernels for its compute capability, 6.5",
            "CUDA 12.6",
        ),
        ({"major": 12, "llama": None}, "cpu", "absent", "no kernels", "12.8 or newer"),
        (
            {"torch_init": "raise RuntimeError('Error 802')", "llama": None},
            "cpu",
            "absent",
            "802",
            "nvidia-smi",
        ),
        ({"failure": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}, "cpu", "cpu", "mismatch", "restart"),
        ({"llama": "cpu"}, "cuda", "cpu", "llama.cpp was built without the GPU", "./run"),
        ({"sees": False}, "cuda", "cpu", "llama.cpp cannot start the GPU", "./run"),
        ({"llama_init": "raise OSError('libcudart.so.13')"}, "cuda", "absent", "libcudart.so.13", "./run"),
    ],
)
def test_a_gpu_that_a_runtime_cannot_use_is_told_with_its_cure(machine, broken, kind, llama, cause, cure):
    machine(**broken)
    found = find()
    assert (found.kind, found.llama) == (kind, llama)
    assert cause in found.problem and cure in found.problem
    assert bool(found.memory) == found.uses_gpu


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        *(("CUDA_VISIBLE_DEVICES", value, "hidden by CUDA_VISIBLE_DEVICES") for value in ("", "-1", "1")),
        ("SPACES_ZERO_GPU", "true", "ZeroGPU"),
    ],
)
def test_a_hidden_or_lent_gpu_is_left_alone_and_refused_by_name(machine, monkeypatch, name, value, cause):
    machine()
    monkeypatch.setenv(name, value)
    assert not find().uses_gpu and cause in find().problem
    with pytest.raises(ModelError, match=f"no CUDA GPU to use.*{cause}"):
        find("cuda")


def test_no_driver_is_no_problem(machine):
    machine(failure=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert replace(find(), bfloat16=False) == finding.Hardware()
    for device in ("cuda", "mps"):
        with pytest.raises(ModelError, match=f"no {device.upper()} GPU"):
            find(device)


@pytest.mark.parametrize(("macos", "kind"), [("15.1", "mps"), ("13.6", "cpu")])
def test_a_macs_gpu_has_no_memory_of_its_own(machine, monkeypatch, macos, kind):
    machine(llama="metal")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(platform, "mac_ver", lambda: (macos,))
    answers = {"machdep.cpu.brand_string": "Apple M3", "hw.optional.arm.FEAT_BF16": "1"}
    monkeypatch.setattr(finding, "_sysctl", answers.get)
    found = find("mps")
    assert (found.kind, found.name, found.bfloat16, found.memory, found.llama) == (
        kind,
        "Apple M3",
        True,
        0,
        "gpu",
    )
    assert bool(found.problem) == (kind == "cpu")
    with pytest.raises(ModelError, match="no CUDA GPU"):
        find("cuda")


@pytest.mark.parametrize(
    ("built_for", "capability", "runs"),
    [
        (["sm_80"], (8, 9), True),
        (["sm_86"], (8, 0), False),
        (["sm_90a"], (10, 0), False),
        (["sm_90", "compute_90"], (12, 0), True),
        (["sm_100", "sm_120", "compute_120"], (7, 5), False),
    ],
)
def test_which_kernels_run_on_which_card(built_for, capability, runs):
    assert finding.has_kernels(built_for, *capability) == runs


def test_the_real_torch_is_read_as_it_describes_itself():
    assert builds.torch_build() == builds.TorchBuild(torch.version.cuda, torch.version.hip)


def test_a_worker_sees_only_the_gpu_that_was_counted(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, 3")
    assert builds.worker_variables()["CUDA_VISIBLE_DEVICES"] == "2"


@pytest.mark.parametrize(("version", "is_seen"), [("0.10.0", False), ("0.17.0", True)])
def test_a_torchao_that_peft_would_refuse_looks_absent_to_a_worker(tmp_path, version, is_seen):
    (tmp_path / "torchao.py").touch()
    (tmp_path / f"torchao-{version}.dist-info").mkdir()
    (tmp_path / f"torchao-{version}.dist-info/METADATA").write_text(f"Name: torchao\nVersion: {version}\n")
    code = f"""import importlib.util, sys; sys.path.insert(0, {str(tmp_path)!r}); import engines.runtimes.torch
print(importlib.util.find_spec("torchao") is not None)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(is_seen)
