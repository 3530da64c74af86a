"""`stepscope serve`: the page and the API, until interrupted."""

import logging
import os
import re
import signal
import sys
import time
from dataclasses import replace
from typing import Annotated

import typer

from engines.errors import UserError
from stepscope import features
from stepscope.features.evaluate import run_suite
from stepscope.features.findings.reviewer import reviewer_of
from stepscope.interface import flags
from stepscope.log_format import Format, Level, announcements, start
from stepscope.service import Service, Settings, hosting
from stepscope.service.settings import on_space
from stepscope.units import parse_seconds

log = logging.getLogger(__name__)


@flags.with_settings(*flags.TO_RUN_MODELS, *flags.OF_THE_RUN, "max_resident")
def serve(
    settings: Settings,
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="Folders, files, hf:// sources or GGUF URLs."),
    ] = None,
    model_path: Annotated[
        list[str] | None,
        typer.Option(
            "--model-path", metavar="SOURCE", help="Another way to give a source; so is STEPSCOPE_MODEL_PATH."
        ),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            envvar=["STEPSCOPE_HOST", "GRADIO_SERVER_NAME"],
            help="Default: 127.0.0.1, or every address on a Space.",
        ),
    ] = None,
    port: Annotated[
        int,
        typer.Option(
            envvar=["STEPSCOPE_PORT", "GRADIO_SERVER_PORT"],
            help="The port for the page and the API.",
            min=1,
            max=65535,
        ),
    ] = 7860,
    api_key: Annotated[
        str | None,
        flags.setting(
            "api-key", "Lock the page and the API. The variable keeps it out of `ps`.", metavar="KEY"
        ),
    ] = None,
    cors_origins: Annotated[
        list[str] | None,
        flags.setting("cors-origins", "Other sites whose pages may call the API, or *.", metavar="ORIGINS"),
    ] = None,
    allowed_hosts: Annotated[
        list[str] | None,
        flags.setting(
            "allowed-hosts", "Names besides localhost that it answers to, such as a proxy's.", metavar="NAMES"
        ),
    ] = None,
    log_format: Annotated[
        Format, flags.setting("log-format", "auto is JSON, except at a terminal.")
    ] = "auto",
    log_level: Annotated[
        Level, flags.setting("log-level", "debug adds the text of errors, which may quote a prompt.")
    ] = "info",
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
    review: flags.ToReview = True,
) -> None:
    """Serve the page and the API."""
    named = [*(sources or ()), *(model_path or ())]
    settings = replace(
        settings,
        sources=tuple(named or filter(None, [os.environ.get("STEPSCOPE_MODEL_PATH")])),
        default_model=default_model,
        idle_timeout=flags.parsed("--idle-timeout", idle_timeout, parse_seconds),
        watch_experts=watch_experts,
        review=review,
        wait=True,
    )
    key, origins = _checked_key(api_key), _origins(cors_origins or [])
    host = host or ("0.0.0.0" if on_space() else "127.0.0.1")
    start(log_format, log_level)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    hosts = " ".join(allowed_hosts or ()).replace(",", " ").lower().split()
    hosting.keep_downloads()
    with Service(settings) as service:
        run_suite.check(service.entries)
        report_start = hosting.join_zero_gpu()
        from stepscope import server  # Gradio takes seconds to import; a mistake should not wait for it

        with server.serving(service, host, port, key, origins, hosts) as url:
            report_start()
            if warning := hosting.unused_gpu():
                log.warning("%s", warning)
            announcements.info("Stepscope is running at %s (Ctrl-C stops it)", url)
            features.start_idle_jobs(service)
            reviewer_of(service).is_automatic = review
            told: set[str] = set()
            while True:
                for problem in [problem for problem in service.problems if problem not in told]:
                    told.add(problem)
                    log.warning("%s", problem)
                time.sleep(1)


def _checked_key(key: str | None) -> str | None:
    if key is None:
        return None
    key = key.strip()  # a secret pasted into a form often ends in a line break
    if not (key and key.isascii() and key.isprintable()):
        raise UserError(
            "The API key must be printable ASCII, and not empty. `openssl rand -hex 24` makes one."
        )
    return key


def _origins(given: list[str]) -> list[str]:
    origins = [origin.rstrip("/").lower() for origin in " ".join(given).replace(",", " ").split()]
    for origin in origins:
        if not re.fullmatch(r"\*|null|[a-z][\w+.-]*://[^/*?#]+", origin):
            raise UserError(
                f"--cors-origins takes origins such as https://example.org, or *, not {origin!r}."
            )
    return origins


COMMANDS = {"serve": serve}
