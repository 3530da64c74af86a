"""The flags that commands share. Each can also be given as its STEPSCOPE_* variable."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from engines import spec
from engines.errors import UserError
from stepscope.service import Settings
from stepscope.units import parse_bytes, parse_seconds

Value = TypeVar("Value")


def setting(name: str, help: str, **more: Any) -> Any:
    variable = "STEPSCOPE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=help, **more)


Registry = Annotated[
    Path | None, setting("registry", "The registry. Default: ./registry.yaml, or the shipped one.")
]
MaxResident = Annotated[int | None, setting("max-resident", "Models in memory at once.", min=1)]
Ram = Annotated[str | None, setting("ram", "Memory for models, such as 12GB.", metavar="SIZE")]
Disk = Annotated[
    str | None, setting("disk", "Disk for Stepscope's own downloads, such as 40GB.", metavar="SIZE")
]
Threads = Annotated[int | None, setting("threads", "Threads for all models together.", min=1)]
Device = Annotated[spec.Device, setting("device", "Where models run.")]
Precision = Annotated[
    spec.Precision | None, setting("precision", "Default: the fastest that is true to the weights.")
]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option", metavar="KEY=VALUE", help="Any registry field of a checkpoint, such as n_head=12."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _parsed(flag: str, text: str | None, parse: Callable[[str], Value]) -> Value | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}.") from None


def _size(flag: str, text: str | None) -> int | None:
    size = _parsed(flag, text, parse_bytes)
    if size == 0:
        raise UserError(f"{flag} must be more than 0. Leave it out for the default.")
    return size


def settings(
    *,
    precision: str | None,
    options: list[str] | None,
    ram: str | None,
    disk: str | None,
    idle_timeout: str | None = None,
    **plain: Any,
) -> Settings:
    fields = {"precision": precision} if precision else {}
    for option in options or ():
        key, equals, value = option.partition("=")
        if not equals:
            raise UserError(f"--option takes KEY=VALUE, such as n_head=12, not {option!r}.")
        fields[key.strip()] = value
    return Settings(
        options=fields,
        ram=_size("--ram", ram),
        disk=_size("--disk", disk),
        idle_timeout=_parsed("--idle-timeout", idle_timeout, parse_seconds),
        **plain,
    )
