"""The device in words and as JSON, for the terminal, the page and the API. `engines/devices` finds it."""

import logging
from typing import Any

from engines import devices
from stepscope.log_format import announcements
from stepscope.service.settings import Settings, on_space
from stepscope.units import show_bytes

log = logging.getLogger(__name__)

# A Space's owner cannot run pip there. The details of another public server's trouble stay in its log.
ON_A_SPACE = "On a Space, pushing it again with `stepscope space` puts the GPU's builds in requirements.txt."
FOR_VISITORS = "This server has a GPU that it cannot use for every model. Its log says why."


def sentence(hardware: devices.Hardware) -> str:
    """Say where models run."""
    place = hardware.name
    if hardware.memory:
        place += f" ({show_bytes(hardware.memory)})"
    elif hardware.uses_gpu:
        place += "'s GPU"
    if hardware.llama == "absent":
        return f"Models run on the {place}, with torch alone: llama.cpp is not installed."
    return f"Models run on the {place}."


def problem(hardware: devices.Hardware) -> str | None:
    """Say why a GPU stands idle, and the cure."""
    if hardware.problem and on_space() and not devices.on_zero_gpu():
        return f"{hardware.problem} {ON_A_SPACE}"
    return hardware.problem


def tell(hardware: devices.Hardware) -> None:
    """Tell the owner where models run, and warn of a GPU that stands idle."""
    announcements.info("%s", sentence(hardware))
    if hardware.problem:
        log.warning("%s", problem(hardware))


def describe(settings: Settings) -> dict[str, Any]:
    hardware = settings.hardware
    is_withheld = hardware.problem and settings.is_public and not on_space()
    return {
        "kind": hardware.kind,
        "name": hardware.name,
        "uses_gpu": hardware.uses_gpu,
        "bfloat16": hardware.bfloat16,
        "llama_cpp": hardware.llama,
        "problem": FOR_VISITORS if is_withheld else problem(hardware),
    }
