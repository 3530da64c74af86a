"""One folder for each thing that a visitor or the owner can do. A folder plugs in by the modules that it has:

- `page.py`, with `TAB`: a `Panel` (see components/sync/panel.py), which gets a tab
- `endpoint.py`, with `endpoints(service)`: functions for gradio_client
- `command.py`, with `COMMANDS`: the command line's, by name
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType


def parts(name: str) -> list[ModuleType]:
    """That module of each feature that has one."""
    features = (feature.name for feature in pkgutil.iter_modules(__path__))
    having = (feature for feature in features if Path(__path__[0], feature, f"{name}.py").is_file())
    return [importlib.import_module(f"{__name__}.{feature}.{name}") for feature in having]
