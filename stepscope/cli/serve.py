"""`stepscope serve`: the page and the API, until interrupted."""

import logging
import os
import re
import signal
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from stepscope import features
from stepscope.features.evaluate import run_suite
from stepscope.interface import flags
from stepscope.log_format import Format, Level, announcements, start
from stepscope.service import Service, Settings, hosting, privacy
from stepscope.service.settings import on_space
from stepscope.suites import read_training_rows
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
    train: Annotated[
        Path | None, typer.Option(help="The training rows, to list those that show each finding.")
    ] = None,
) -> None:
    """Serve the page and the API."""
    named = [*(sources or ()), *(model_path or ())]
    host = host or ("0.0.0.0" if on_space() else "127.0.0.1")
    hosts = _listed(allowed_hosts or [])
    behind_a_proxy = bool(hosts)  # or a tunnel: nothing else needs a name
    settings = replace(
        settings,
        sources=tuple(named or filter(None, [os.environ.get("STEPSCOPE_MODEL_PATH")])),
        default_model=default_model,
        idle_timeout=flags.parsed("--idle-timeout", idle_timeout, parse_seconds),
        watch_experts=watch_experts,
        review=review,
        is_public=on_space() or behind_a_proxy or not _is_loopback(host),
        train=train and train.absolute(),
        wait=True,
    )
    _check_train(settings)
    key, origins = _checked_key(api_key), _origins(cors_origins or [])
    start(log_format, log_level)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    hosting.keep_downloads()
    _fetch_weights(settings.registry_path().parent)
    with Service(settings) as service:
        run_suite.check(service.entries)
        hosting.report_to_zero_gpu()
        from stepscope import server  # Gradio takes seconds to import; a mistake should not wait for it

        with server.serving(service, host, port, key, origins, hosts) as url:
            told: set[str] = set()
            _warn_once(_notices(service), told)
            announcements.info("Stepscope is running at %s (Ctrl-C stops it)", url)
            service.tell_device()
            features.start_idle_jobs(service)
            while True:
                _warn_once([*service.problems, *_notices(service)], told)
                time.sleep(1)


def _check_train(settings: Settings) -> None:
    """Refuse training rows that others could read on the page, or that are of no run, or cannot be read."""
    if not settings.train:
        return
    if settings.is_public:
        raise UserError(
            "Training rows stay private, and others can reach this server. Leave out --train, or serve on "
            "127.0.0.1 with no --allowed-hosts."
        )
    if not settings.sources:
        raise UserError(
            "--train needs the run that was trained on those rows: stepscope serve RUN --train FILE."
        )
    read_training_rows(settings.train)


def _fetch_weights(folder: Path) -> None:
    """Download the weights of a Space that keeps them in a model repository."""
    stored = hosting.read_weights_list(folder)
    if stored:
        announcements.info("Downloading the weights from %s", stored.repo)
        hosting.download_weights(stored, folder)


def _notices(service: Service) -> list[str]:
    """What the owner should know of what visitors can and cannot read. It changes with the registry."""
    notices = privacy.system_prompt_notices(service.entries)
    if service.settings.is_public:
        notices += privacy.suite_notices(service.catalog.stated_entries)
    return notices


def _warn_once(warnings: Iterable[str], told: set[str]) -> None:
    for warning in warnings:
        if warning not in told:
            told.add(warning)
            log.warning("%s", warning)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _listed(given: list[str]) -> list[str]:
    """The names in a repeated flag, each of which may list several with commas or spaces."""
    return " ".join(given).replace(",", " ").lower().split()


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
    origins = [origin.rstrip("/") for origin in _listed(given)]
    for origin in origins:
        if not re.fullmatch(r"\*|null|[a-z][\w+.-]*://[^/*?#]+", origin):
            raise UserError(
                f"--cors-origins takes origins such as https://example.org, or *, not {origin!r}."
            )
    return origins


COMMANDS = {"serve": serve}
