"""One folder for each thing that a visitor or the owner can do. A folder plugs in by the modules that it has:

- `page.py`, with `TAB`: a `Panel` (see components/sync/panel.py), which gets a tab
- `endpoint.py`, with `endpoints(service)`: functions for gradio_client
- `command.py`, with `COMMANDS`: the command line's, by name
- `idle_job.py`, with `JOB`: an `IdleJob`'s class (see service/idle_loop.py), which gets turns while a page is served

A feature uses another only through the names that the other's `__init__.py` lists in `__all__`.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

from stepscope.service import Service


def parts(name: str) -> list[ModuleType]:
    """Import that module of each feature that has one."""
    features = (feature.name for feature in pkgutil.iter_modules(__path__))
    having = (feature for feature in features if Path(__path__[0], feature, f"{name}.py").is_file())
    return [importlib.import_module(f"{__name__}.{feature}.{name}") for feature in having]


def start_idle_jobs(service: Service) -> None:
    """Begin the work that features do in the background while a page is served."""
    for part in parts("idle_job"):
        service.idle.job(part.JOB, service)
