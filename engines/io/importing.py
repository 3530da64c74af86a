"""Import Python that an owner has opted in to, and blame it for what it raises. Only workers come here."""

import importlib.util
import itertools
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from engines.errors import ModelError, UserError
from engines.io.files import one_line

_numbers = itertools.count()


@cache
def _package(folder: Path) -> str:
    """Make the folder a package, and put it on the path too, so that its files can import each other either way."""
    package = ModuleType(f"stepscope_code_{next(_numbers)}")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package
    sys.path.insert(0, str(folder))
    return package.__name__


def _module(folder: Path, module: str) -> ModuleType:
    file = folder / f"{module}.py"
    if "." not in module or not file.is_file():
        return importlib.import_module(f"{_package(folder)}.{module}")
    spec = importlib.util.spec_from_file_location(f"{_package(folder)}.{module.replace('.', '_')}", file)
    assert spec and spec.loader
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # such as model.v2.py
    spec.loader.exec_module(code)
    return code


def imported(folder: Path, module: str, name: str) -> Any:
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # the folder is not ours, and is watched
    try:
        with blaming(folder):
            code = _module(folder, module)
    finally:
        sys.dont_write_bytecode = writes
    if not callable(getattr(code, name, None)):
        raise ModelError(f"{code.__file__} has no function or class {name}. Check the name.")
    return getattr(code, name)


@contextmanager
def blaming(folder: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # a training script may parse arguments when imported
        frames = traceback.extract_tb(error.__traceback__)
        # A folder may hold the whole environment, or Stepscope itself.
        ours = str(Path(__file__).parent.parent), sys.prefix, sys.base_prefix
        own = [f for f in frames if f.filename.startswith(str(folder)) and not f.filename.startswith(ours)]
        where = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        cure = " Install what it imports." if isinstance(error, ModuleNotFoundError) else ""
        raise ModelError(f"The model's own code failed{where}: {one_line(error)}.{cure}") from error
