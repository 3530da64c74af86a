"""The flags that commands share. Each can also be given as its STEPSCOPE_* variable."""

import functools
import inspect
import os
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from engines import spec
from engines.errors import UserError
from stepscope.service import Settings
from stepscope.units import parse_bytes

Value = TypeVar("Value")


def setting(name: str, help: str, **more: Any) -> Any:
    variable = "STEPSCOPE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=help, **more)


_OPTION_HELP = "Any registry field of a checkpoint, such as n_head=12."
_SUITE_HELP = (
    "The run's test: a text, CSV, JSON(L) or Parquet file. A report, Space or public server publishes it."
)
_SHARED = {
    "precision": Annotated[
        spec.Precision | None, setting("precision", "Default: the fastest that is true to the weights.")
    ],
    "option": Annotated[list[str] | None, typer.Option("--option", metavar="KEY=VALUE", help=_OPTION_HELP)],
    "registry": Annotated[
        Path | None, setting("registry", "The registry. Default: ./registry.yaml, or the shipped one.")
    ],
    "ram": Annotated[str | None, setting("ram", "Memory for models, such as 12GB.", metavar="SIZE")],
    "gpu_memory": Annotated[
        str | None, setting("gpu-memory", "GPU memory for models, such as 6GB.", metavar="SIZE")
    ],
    "disk": Annotated[
        str | None, setting("disk", "Disk for Stepscope's own files, such as 40GB.", metavar="SIZE")
    ],
    "threads": Annotated[int | None, setting("threads", "Threads for all models together.", min=1)],
    "device": Annotated[spec.Device | None, setting("device", "Where models run. Default: auto.")],
    "max_resident": Annotated[int | None, setting("max-resident", "Models in memory at once.", min=1)],
    "ray": Annotated[
        str | None,
        typer.Option("--ray", metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto."),
    ],
    "system": Annotated[
        str | None, setting("system", "The system prompt that the run was trained with.", metavar="TEXT")
    ],
    "suite": Annotated[Path | None, typer.Option("--suite", help=_SUITE_HELP)],
    "grader": Annotated[
        list[str] | None,
        typer.Option(
            "--grader",
            metavar="GRADER",
            help="regex[:PATTERN], not_regex:PATTERN, number[:TOLERANCE], json or FILE.py:FUNCTION. May be repeated.",
        ),
    ],
    "intended": Annotated[
        list[str] | None,
        typer.Option(
            "--intended",
            metavar="HABIT",
            help="A habit that the run was meant to learn: its phrase, or a name such as json. May be repeated.",
        ),
    ],
    "examples_from_suite": Annotated[
        bool | None,
        typer.Option("--examples-from-suite", help="Suggest the suite's prompts in place of ours."),
    ],
}
TO_RUN_MODELS = ("precision", "option", "registry", "ram", "gpu_memory", "disk", "threads", "device")
OF_THE_RUN = ("system", "suite", "grader", "intended", "examples_from_suite")
MODEL_HELP = (
    "A registry id, a local file or folder, hf://owner/repo[@revision][/path], or a GGUF's URL. "
    "Add @0.5 for half its strength."
)
Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
ToReview = Annotated[
    bool, typer.Option("--review/--no-review", envvar="STEPSCOPE_REVIEW", help="Find what training changed.")
]
Required = Annotated[
    list[str] | None,
    typer.Option(
        "--require",
        metavar="THRESHOLD",
        help='Exit 1 unless the last checkpoint meets this, such as "urgent >= 90%". May be repeated.',
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parsed(flag: str, text: str | None, parse: Callable[[str], Value]) -> Value | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}.") from None


def _size(flag: str, text: str | None) -> int | None:
    size = parsed(flag, text, parse_bytes)
    if size == 0:
        raise UserError(f"{flag} must be more than 0. Leave it out for the default.")
    return size


def _settings(option: list[str] | None = None, **plain: Any) -> Settings:
    """Make settings of the shared flags. Those that describe checkpoints go into `options`."""
    fields: dict[str, object] = {}
    for name in ("precision", *OF_THE_RUN):
        given = plain.pop(name, None)
        if given:
            fields["graders" if name == "grader" else name] = given
    if "suite" in fields:  # to name it on a command that publishes is to name it for that
        fields |= {"suite": str(fields["suite"]), "publish_suite": True}
    for text in option or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise UserError(f"--option takes KEY=VALUE, such as n_head=12, not {text!r}.")
        fields[key.strip()] = value
    for name in ("ram", "gpu_memory", "disk"):
        plain[name] = _size(f"--{name.replace('_', '-')}", plain.get(name))
    return Settings(options=fields, **plain)


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these shared flags. It gets them as Settings, in its first argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(*arguments: Any, **given: Any) -> None:
            taken = {name: given.pop(name, None) for name in names}
            shared = {name: value for name, value in taken.items() if value is not None}
            # The variable names a suite without publishing it: it may have been set for another command.
            if "suite" in names and "suite" not in shared and os.environ.get("STEPSCOPE_SUITE"):
                shared["option"] = [f"suite={os.environ['STEPSCOPE_SUITE']}", *shared.get("option", ())]
            command(_settings(**shared), *arguments, **given)

        _, *own = inspect.signature(command).parameters.values()
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_SHARED[name]) for name in names
        ]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return run

    return decorate
