"""`stepscope serve`: the page and the API, until interrupted."""

import logging
import signal
import sys
import time
from typing import Annotated

import typer

from stepscope.cli import options as flags
from stepscope.service import Service
from stepscope.service.settings import on_space


def serve(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="Folders, files, hf:// sources or GGUF URLs."),
    ] = None,
    registry: flags.Registry = None,
    host: Annotated[
        str | None, flags.setting("host", "Default: 127.0.0.1, or every address on a Space.")
    ] = None,
    port: Annotated[
        int, flags.setting("port", "The port for the page and the API.", min=1, max=65535)
    ] = 7860,
    max_resident: flags.MaxResident = None,
    ram: flags.Ram = None,
    disk: flags.Disk = None,
    threads: flags.Threads = None,
    device: flags.Device = "auto",
    default_model: Annotated[
        str | None, flags.setting("default-model", "For requests that name none.")
    ] = None,
    idle_timeout: Annotated[
        str | None, flags.setting("idle-timeout", "Unload after this long, such as 15m.")
    ] = None,
    watch_experts: Annotated[
        bool,
        typer.Option(
            envvar="STEPSCOPE_WATCH_EXPERTS", help="Report which experts a mixture of experts uses."
        ),
    ] = True,
    precision: flags.Precision = None,
    option: flags.Options = None,
) -> None:
    """Serve the page and the API."""
    settings = flags.settings(
        sources=tuple(sources or ()),
        registry=registry,
        max_resident=max_resident,
        ram=ram,
        disk=disk,
        threads=threads,
        device=device,
        default_model=default_model,
        idle_timeout=idle_timeout,
        watch_experts=watch_experts,
        precision=precision,
        options=option,
    )
    logging.basicConfig(format="stepscope: %(message)s", level=logging.WARNING)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with Service(settings) as service:
        from stepscope.server import (
            serving,
        )  # Gradio takes seconds to import; a mistake should not wait for it

        with serving(service, host or ("0.0.0.0" if on_space() else "127.0.0.1"), port) as url:
            print(f"Stepscope is running at {url} (Ctrl-C stops it)", flush=True)
            told: set[str] = set()
            while True:
                for problem in [problem for problem in service.catalog.problems if problem not in told]:
                    told.add(problem)
                    logging.warning("%s", problem)
                time.sleep(1)
