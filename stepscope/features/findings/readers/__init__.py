"""The readers of findings. Each module here has a `READER` (see `../reading.py`), and nothing else lists them."""

import importlib
import pkgutil

from stepscope.features.findings.reading import Kind, Reader

_MODULES = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
READERS: list[Reader] = sorted((module.READER for module in _MODULES), key=lambda reader: reader.order)
KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in sorted((kind for reader in READERS for kind in reader.kinds), key=lambda kind: kind.rank)
}
