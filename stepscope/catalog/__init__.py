"""The checkpoints on offer: the registry, discovery and downloads. Running them is the pool's job."""

from stepscope.catalog.catalog import Catalog
from stepscope.catalog.dump import dump_registry
from stepscope.catalog.errors import (
    Cancelled,
    DiskFull,
    Gated,
    Missing,
    Offline,
    RegistryError,
    SourceError,
    UnknownModel,
)
from stepscope.catalog.registry import assets_folder, load_registry, shipped_registry
from stepscope.catalog.schema import Entry, Registry, Run, Stage
