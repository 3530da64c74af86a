"""What the owner set by flag or variable. None leaves the choice to the registry, and then to a default."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from engines.spec import Device
from stepscope.catalog import shipped_registry
from stepscope.catalog.schema import Registry
from stepscope.pool import limits
from stepscope.pool.pool import Caps

RAM_SHARE = 0.8  # the rest is for the web process, and for estimates that fall short
SPACE_DISK = 40_000_000_000  # of a Space's 50 GB


def on_space() -> bool:
    return "SPACE_ID" in os.environ


def home() -> Path:
    if chosen := os.environ.get("STEPSCOPE_HOME"):
        return Path(chosen).expanduser().absolute()
    if on_space() and os.access("/data", os.W_OK):
        return Path("/data")
    return platformdirs.user_data_path("stepscope")


@dataclass(frozen=True)
class Settings:
    sources: tuple[str, ...] = ()
    registry: Path | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # checkpoint fields, for every checkpoint
    default_model: str | None = None
    max_resident: int | None = None
    ram: int | None = None
    disk: int | None = None
    threads: int | None = None
    idle_timeout: float | None = None
    device: Device = "auto"
    watch_experts: bool = True
    wait: bool = False  # for the first checkpoint in a folder that has none yet

    def registry_path(self) -> Path:
        here = Path("registry.yaml")
        return self.registry or (here.absolute() if here.is_file() else shipped_registry())

    def caps(self, registry: Registry) -> Caps:
        timeouts = (self.idle_timeout, registry.idle_timeout, 900)
        return Caps(
            max_resident=self.max_resident or registry.max_resident or 4,
            ram=self.ram or registry.ram or int(limits.memory() * RAM_SHARE),
            threads=min(self.threads or limits.cores(), limits.cores()),
            idle_timeout=next(timeout for timeout in timeouts if timeout is not None),
        )
