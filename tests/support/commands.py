"""The `stepscope` command, in this process or in one of its own. Both give a `CompletedProcess`."""

import contextlib
import io
import logging
import os
import subprocess
import sys
import warnings

import pytest

from scripts.launching import ROOT
from stepscope.cli import main


def stepscope(*arguments, cwd=ROOT, stdin="", **variables):
    """Run the command in this process, which saves a second. Its models still have processes of their own."""
    words = list(map(str, arguments))
    output, errors = _text_stream(), _text_stream()
    with pytest.MonkeyPatch.context() as patch, _diagnostics_to(errors), pytest.raises(SystemExit) as ended:
        patch.chdir(cwd)
        patch.setattr(sys, "stdin", _text_stream(stdin))
        patch.setattr(sys, "stdout", output)
        patch.setattr(sys, "stderr", errors)
        for name, value in variables.items():
            patch.setenv(name, str(value))
        main(words)
    return subprocess.CompletedProcess(words, ended.value.code, _written(output), _written(errors))


def stepscope_process(*arguments, cwd=ROOT, preexec_fn=None, **variables):
    """Run the command in a process of its own, for what only a process has: limits, signals, a locale, imports."""
    command = [sys.executable, "-m", "stepscope", *map(str, arguments)]
    env = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, cwd=cwd, env=env, preexec_fn=preexec_fn, capture_output=True, text=True)


def _text_stream(text=""):
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", write_through=True)


def _written(stream):
    return stream.buffer.getvalue().decode()


@contextlib.contextmanager
def _diagnostics_to(stream):
    """Print logs and warnings as a bare process would, where pytest would keep them for itself."""
    handler = logging.StreamHandler(stream)
    handler.setLevel(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        with warnings.catch_warnings():
            for hidden_by_default in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
                warnings.simplefilter("ignore", hidden_by_default)
            warnings.showwarning = lambda message, *_: print(message, file=stream)
            yield
    finally:
        logging.root.removeHandler(handler)
