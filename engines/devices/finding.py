"""Choose the device. Where there is a GPU that a runtime cannot use, say why, and what would cure it."""

import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from engines.devices import builds
from engines.devices.hardware import Device, Hardware
from engines.errors import ModelError

TORCH_PROBE = Path(__file__).with_name("torch_probe.py")
LLAMA_PROBE = (
    "import llama_cpp as llama; llama.llama_backend_init(); print(llama.llama_supports_gpu_offload())"
)
PROBE_SECONDS = 120
AMD_DRIVER = Path("/dev/kfd")
OLDEST_MACOS = 14  # that today's torch runs MPS on

GET_TORCH = "Install a torch built for {}: https://pytorch.org/get-started/locally/ gives the command."
GET_LLAMA = "./run installs the right build, and docs/install.md has the command for pip."


class Unusable(Exception):
    """Why torch cannot use a GPU that is there, and the cure."""


def on_zero_gpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


@cache
def find(device: Device = "auto") -> Hardware:
    """Return the hardware that models run on. A GPU that was asked for by name is never replaced by the CPU."""
    cpu = Hardware(bfloat16=_cpu_has_bfloat16(), llama="cpu" if builds.has_llama() else "absent")
    if device == "cpu":
        return cpu
    if on_zero_gpu():
        problem = (
            "ZeroGPU lends its GPU for a minute at a time, so the models run on the CPU. A paid GPU is used."
        )
        found = replace(cpu, problem=problem)
    elif sys.platform == "darwin":
        found = _apple(cpu)
    else:
        found = _nvidia_or_amd(cpu)
    is_apple = sys.platform == "darwin"
    if device == "auto" or (found.uses_gpu and is_apple == (device == "mps")):
        return found
    reason = found.problem or "Set it to auto or cpu."
    raise ModelError(f"The device is set to {device}, but there is no {device.upper()} GPU to use. {reason}")


def _sysctl(name: str) -> str:
    return subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True).stdout.strip()


def _cpu_has_bfloat16() -> bool:
    with suppress(OSError):
        if sys.platform == "darwin":
            return _sysctl("hw.optional.arm.FEAT_BF16") == "1"
        flags = Path("/proc/cpuinfo").read_text().split()
        return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(flags)  # the last is ARM's
    return False


def _apple(cpu: Hardware) -> Hardware:
    if platform.machine() != "arm64":
        return cpu
    found = replace(cpu, name=_sysctl("machdep.cpu.brand_string") or "Apple silicon")
    if builds.llama_gpu_backend():
        found = replace(found, llama="gpu")
    if int(platform.mac_ver()[0].split(".")[0]) < OLDEST_MACOS:
        problem = f"This Mac's GPU needs macOS {OLDEST_MACOS} or newer for torch. Update macOS to use it."
        return replace(found, name=found.name if found.uses_gpu else cpu.name, problem=problem)
    return replace(found, kind="mps")  # its GPU has bfloat16 from the M2 on, as its CPU has


def _nvidia_or_amd(cpu: Hardware) -> Hardware:
    from engines.devices import nvidia  # slow to import, and no worker needs it

    driver, build = nvidia.driver(), builds.torch_build()
    is_amd = bool(build.hip) and AMD_DRIVER.exists()
    if driver and driver.failure and not is_amd:
        problem = f"The NVIDIA driver does not answer ({driver.failure}), so the models run on the CPU."
        return replace(cpu, problem=f"{problem} After an update of the driver, restart the machine.")
    if not is_amd and not (driver and driver.cards):
        return cpu

    cards = driver.cards if driver and not is_amd else ()
    first = builds.first_visible_gpu()
    if not first or first.startswith("-") or (cards and first.isdigit() and int(first) >= len(cards)):
        problem = "The GPU is hidden by CUDA_VISIBLE_DEVICES, so the models run on the CPU."
        return replace(cpu, problem=f"{problem} Unset that variable to use it.")

    found = _as_llama_sees_it(cpu)
    try:
        if driver and not is_amd:
            _refuse_unfit_build(build, driver.cuda)
        return _as_torch_sees_it(found, is_amd=is_amd)
    except Unusable as reason:
        named = (
            card for index, card in enumerate(cards) if first == str(index) or card.uuid.startswith(first)
        )
        card = next(named, None)
        if card and found.llama == "gpu":
            problem = f"The {card.name} serves only llama.cpp: {reason}"
            return replace(found, name=card.name, memory=card.memory, uuid=card.uuid, problem=problem)
        return replace(found, problem=f"The {card.name if card else 'GPU'} stands idle: {reason}")


def _ask(*arguments: str) -> str:
    """Run Python as a worker would be run, and return the last line that it prints."""
    command, variables = [sys.executable, "-P", *arguments], os.environ | builds.worker_variables()
    try:
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        raise Unusable(f"no answer in {PROBE_SECONDS} seconds") from None
    if done.returncode:
        raise Unusable(done.stderr.strip().rpartition("\n")[2].rstrip(".") or "it crashed")
    return done.stdout.strip().rpartition("\n")[2]


def _as_llama_sees_it(cpu: Hardware) -> Hardware:
    if cpu.llama == "absent":
        return cpu
    if not builds.llama_gpu_backend():
        return replace(
            cpu, problem=f"GGUF files run on the CPU: llama.cpp was built without the GPU. {GET_LLAMA}"
        )
    try:
        sees_it = _ask("-c", LLAMA_PROBE) == "True"
    except Unusable as reason:  # most often it was built for another CUDA than torch brought
        problem = f"GGUF files do not open: llama.cpp does not load ({reason}). {GET_LLAMA}"
        return replace(cpu, llama="absent", problem=problem)
    if sees_it:
        return replace(cpu, llama="gpu")
    return replace(
        cpu, problem=f"GGUF files run on the CPU: this llama.cpp cannot start the GPU. {GET_LLAMA}"
    )


def _refuse_unfit_build(build: builds.TorchBuild, driver_cuda: str) -> None:
    major = driver_cuda.partition(".")[0]
    cure = GET_TORCH.format(f"CUDA {major}")
    if not build.cuda:
        raise Unusable(f"torch was built without CUDA. {cure}")
    if int(build.cuda.partition(".")[0]) > int(major):  # within a major version, any driver runs any build
        raise Unusable(
            f"its driver runs CUDA up to {driver_cuda}, and torch was built for {build.cuda}. "
            f"Update the driver, or keep it and change torch. {cure}"
        )


def _as_torch_sees_it(found: Hardware, *, is_amd: bool) -> Hardware:
    """Ask torch itself, in a process of its own: it alone knows the order of the GPUs, and its own kernels."""
    try:
        seen = json.loads(_ask(str(TORCH_PROBE)))
    except Unusable as reason:
        raise Unusable(
            f"torch cannot start it ({reason}). See that nvidia-smi works, or install torch again."
        ) from None
    major, minor = seen["capability"]
    if not is_amd and not has_kernels(seen["built_for"], major, minor):
        cure = GET_TORCH.format("CUDA 12.6" if major < 10 else "CUDA 12.8 or newer")
        raise Unusable(f"this torch has no kernels for its compute capability, {major}.{minor}. {cure}")
    return replace(
        found,
        kind="cuda",
        name=seen["name"],
        bfloat16=major >= (9 if is_amd else 8),  # before Ampere, torch emulates it
        memory=0 if seen["shares_ram"] else seen["memory"],
        uuid=None if is_amd else seen["uuid"],
    )


def has_kernels(built_for: list[str], major: int, minor: int) -> bool:
    """Say whether a torch with these architectures, such as "sm_86" and "compute_90", runs on a GPU.

    Machine code runs on later GPUs of its own major version. PTX ("compute") is compiled for any later GPU.
    """
    for form, built_major, built_minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for)):
        is_no_newer = (int(built_major), int(built_minor)) <= (major, minor)
        if is_no_newer and (form == "compute" or int(built_major) == major):
            return True
    return False
