"""The available checkpoints: the registry, discovery and downloads. Running them is the pool's job."""

from stepscope.catalog.catalog import Catalog
from stepscope.catalog.errors import Cancelled, UnknownModel
from stepscope.catalog.registry.file import assets_folder, dump_registry, load_registry, shipped_registry
from stepscope.catalog.registry.schema import Entry, Registry, TrainingRun
