"""What the owner set by flag or variable. None leaves the choice to the registry, and then to a default."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs
from pydantic import BaseModel, Field, ValidationError

from engines import devices
from engines.errors import UserError
from engines.spec import BATCH_SLOTS, Device, ModelSpec
from stepscope.catalog import shipped_registry
from stepscope.catalog.registry.schema import Registry
from stepscope.pool.scheduling import cgroups
from stepscope.pool.scheduling.pool import Caps

RAM_SHARE = 0.8  # the rest is for the web process, and for estimates that fall short
GPU_SHARE = 0.9  # the rest is for the driver and a desktop, and likewise
SPACE_DISK = 40_000_000_000  # of a Space's 50 GB
MOST_EFFORT = 100


class EnvSettings(BaseModel):
    check: bool = True  # compare each float16 model with float32, once
    review: bool = True  # review the runs on this disk while a page is served, without being asked
    effort: float = Field(1, ge=0, le=MOST_EFFORT)  # of a review's search for narrow changes
    max_queue: int = Field(128, ge=1)  # requests in progress; a comparison counts once for each model
    max_per_visitor: int = Field(32, ge=1)
    hang_timeout: float = Field(30, gt=0)  # seconds that a step may take, and as much again for each GB


def read_env_settings() -> EnvSettings:
    given = {name: os.environ.get(f"STEPSCOPE_{name.upper()}") for name in EnvSettings.model_fields}
    try:
        return EnvSettings.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"STEPSCOPE_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None


def on_space() -> bool:
    return "SPACE_ID" in os.environ


def home() -> Path:
    chosen = os.environ.get("STEPSCOPE_HOME")
    if chosen:
        return Path(chosen).expanduser().absolute()
    if on_space() and os.access("/data", os.W_OK):
        return Path("/data")
    return platformdirs.user_data_path("stepscope")


@dataclass(frozen=True)
class Settings:
    sources: tuple[str, ...] = ()
    registry: Path | None = None
    options: Mapping[str, object] = field(default_factory=dict)  # checkpoint fields, for every checkpoint
    default_model: str | None = None
    max_resident: int | None = None
    ram: int | None = None
    gpu_memory: int | None = None
    disk: int | None = None
    threads: int | None = None
    idle_timeout: float | None = None
    device: Device = "auto"
    slots: int | None = None  # requests that a model decodes at once
    ray: str | None = None  # the address of a cluster, on which a command runs its checkpoints
    review: bool | None = None  # as in EnvSettings
    watch_experts: bool = True
    is_public: bool = False  # other machines can reach it, so it knows only what may leave
    train: Path | None = None  # the training rows of the sources, which the owner's own page may quote
    wait: bool = False  # for the first checkpoint in a folder that has none yet

    def placed(self, spec: ModelSpec) -> ModelSpec:
        """Return a spec with those of these settings that the choice of its back end depends on."""
        return replace(spec, device=self.device, is_for_batches=(self.slots or 0) >= BATCH_SLOTS)

    def registry_path(self) -> Path:
        here = Path("registry.yaml")
        return self.registry or (here.absolute() if here.is_file() else shipped_registry())

    @property
    def hardware(self) -> devices.Hardware:
        """What models run on here. With a Ray cluster, a named device is its nodes', and need not be here."""
        return devices.find("auto" if self.ray and self.device != "cpu" else self.device)

    def caps(self, registry: Registry) -> Caps:
        timeouts = (self.idle_timeout, registry.idle_timeout, 900)
        whole_gpu = self.hardware.memory
        return Caps(
            max_resident=self.max_resident or registry.max_resident or 4,
            ram=self.ram or registry.ram or int(cgroups.memory() * RAM_SHARE),
            threads=min(self.threads or cgroups.cores(), cgroups.cores()),
            idle_timeout=next(timeout for timeout in timeouts if timeout is not None),
            gpu=min(self.gpu_memory or registry.gpu_memory or int(whole_gpu * GPU_SHARE), whole_gpu),
        )
