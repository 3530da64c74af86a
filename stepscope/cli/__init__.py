"""The interface for the owner's terminal. A mistake exits 2 with one line; progress goes to stderr."""

import io
import sys
from collections.abc import Callable, Sequence
from typing import Any

import typer

from engines.errors import UserError
from stepscope import features, log_format
from stepscope.cli import files, serve

# Typer took this class from click until 0.26, and has had a copy of its own since. It exports neither.
_UsageError: Any = next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "ClickException")

app = typer.Typer(
    help="See what training changed: language-model checkpoints side by side.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for part in (serve, files, *features.parts("command")):
    for name, command in part.COMMANDS.items():
        app.command(name, short_help=command.__doc__)(command)  # or --help would cut it short


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model may write what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    log_format.start_for_a_command()
    try:
        sys.exit(app(arguments, prog_name="stepscope", standalone_mode=False) or 0)
    except UserError as error:
        message = str(error)
    except typer.Abort:
        sys.exit(130)
    except _UsageError as error:
        message = error.format_message()
        if message.startswith("Usage:"):  # no command was given
            print(message)
            sys.exit(2)
        message = f"{message.rstrip('.')}. See --help."
    print(f"stepscope: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(2)
