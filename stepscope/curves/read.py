"""From a file or folder to the reader for its format, within the size limits."""

import gzip
import io
import os
import re
import zlib
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path, PurePosixPath

from stepscope.curves import names
from stepscope.curves.formats import (
    printed,
    records,
    series_json,
    stats,
    tables,
    tensorboard,
    trainer_console,
)
from stepscope.curves.series import Log, LogError
from stepscope.curves.table import table_log
from stepscope.curves.text import clean_text, first_lines
from stepscope.delimited import TableError

MAX_BYTES = 400_000_000
MAX_FILES = 100_000
MAX_TRIES = 20
WANDB_FILE = (
    "it is W&B's own binary record of a run. Upload an offline run with `wandb sync`; then export a chart's panel "
    "as CSV, or its history with pandas.DataFrame(wandb.Api().run(PATH).scan_history()).to_csv(FILE)."
)
# An object or a list, perhaps after comment lines or the opening of a Markdown code block.
JSON_START = re.compile(r"""((?:\s*+(?://|#|```).*+)*+\s*+)(?:\{\s*["}]|\[\s*[\[\]{]|[\[{]\s*$)""")


def read_log(path: Path, *, max_bytes: int = MAX_BYTES) -> Log:
    """Read a log in any known format, or a folder's best log. `max_bytes` bounds unpacked and merged sizes."""
    try:
        return _folder(path, max_bytes) if path.is_dir() else _file(path, max_bytes)
    except (LogError, TableError) as error:
        cause = str(error)
    except FileNotFoundError:
        cause = "there is no such file or folder. Check the path."
    except OSError as error:
        cause = f"{error.strerror or error}. Check the path and its permissions."
    if len(cause) > 500:  # it quotes a name from the file; the cure is at its end
        cause = f"{cause[:250]}...{cause[-250:]}"
    raise LogError(" ".join(f"Cannot read {path.name or path} as a training log: {cause}".splitlines()))


def may_be_log(path: Path) -> bool:
    """Say whether a text file with no telling name starts as a log does. Data sets are too large to just try."""
    if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".ndjson", ".txt") and path.is_file():
        with suppress(OSError, LogError), path.open("rb") as file:
            start = clean_text(file.read(4096)).lower()
            return "loss" in start and bool(re.search(r"step|iter|epoch|tokens", start))
    return False


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise LogError(
            f"it is over the limit of {max_bytes / 1e6:g} MB. Keep every tenth line, or export a CSV."
        )


def _file(path: Path, max_bytes: int) -> Log:
    _check_size(path.stat().st_size, max_bytes)
    if not path.is_file():
        raise LogError("it is not an ordinary file. Save the log to a file first.")
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(max_bytes + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise LogError("it is a damaged or unfinished gzip file. Pack or copy it again.") from None
        _check_size(len(data), max_bytes)
    if data.startswith(b":W&B"):
        raise LogError(WANDB_FILE)
    if tensorboard.recognises(data):
        return tensorboard.merge({PurePosixPath(path.name): tensorboard.read(io.BytesIO(data))})
    text = clean_text(data)
    del data  # a second copy of a large log
    return _text(text, path.name)


def _text(text: str, file_name: str) -> Log:
    lines = first_lines(text)
    if not lines:
        raise LogError("it is empty. Try again once the run has logged a step.")
    if len(lines) > 1 and lines[0] not in ("{", "[") and records.recognises(lines):
        return records.read_lines(text)
    start = JSON_START.match(text)
    if start:
        # Blank lines stand in for the comments, so that an error names the right line.
        return _json("\n" * start[1].count("\n") + text[start.end(1) :].rstrip("` \n"))
    if printed.is_llmc(lines):
        return printed.read_llmc(text)
    if printed.is_build_nanogpt(lines):
        return printed.read_build_nanogpt(text)
    if trainer_console.recognises(text):
        return trainer_console.read(text)
    tables.refuse_runs_table(lines[0])
    if tables.is_clocked(lines):
        rows = (",".join(line.split()[:3]) for line in text.split("\n"))
        text = "\n".join(["Wall time,Value,Step", *rows])
    text = tables.tidied(text)
    found = tables.find_header(text)
    if found:
        titles = tables.respelt(found[0].names)
        table, notes = tables.read_table(text, *found, titles)
        if tables.is_wandb(titles):
            return tables.read_wandb(table, titles, notes)
        if tables.is_tensorboard_csv(titles):
            return tables.read_tensorboard_csv(table, file_name, notes)
        return table_log("csv", table, notes)
    return printed.read_console(text)


def _json(text: str) -> Log:
    try:
        document = records.parse(text)
    except ValueError as error:
        if any(" loss" in line or "loss:" in line for line in first_lines(text)[1:]):
            with suppress(LogError):  # printed output that opens with a dump of its settings
                return printed.read_console(text)
        is_unclosed = text.count("{") + text.count("[") > text.count("}") + text.count("]")
        cure = "If it is still being written, try again." if is_unclosed else "Correct it there."
        raise LogError(f"it is not valid JSON: {error}. {cure}") from None
    if isinstance(document, list):
        return records.read_list(document)
    if series_json.KEY in document:
        return series_json.read(document)
    keys = {names.key(name): value for name, value in document.items()}
    if "curve" in keys:
        return stats.read({name.strip().lower(): value for name, value in document.items()})
    if "loghistory" in keys:
        return records.read_trainer_state(keys["loghistory"])
    if (
        any(isinstance(document[name], int | float) for name in names.x_candidates(document))
        and "\n" not in text.strip()
    ):
        return records.read_lines(text)  # the first line of a JSON Lines file
    return records.read_lists(document)


def _folder(folder: Path, max_bytes: int) -> Log:
    files = _files_under(folder)
    failures: list[str] = []
    lossless = None
    unnamed = (name for name in sorted(files) if "/" not in name and may_be_log(folder / name))
    for name in islice(chain(names.rank_logs(files), unnamed), MAX_TRIES):
        try:
            if (folder / name).is_dir():
                log = _event_files(folder / name, [folder / file for file in files], max_bytes)
            else:
                log = _file(folder / name, max_bytes)
        except (LogError, TableError, OSError) as error:
            failures.append(f"{name}: {error.strerror if isinstance(error, OSError) else error}")
            continue
        notes = [f"Read from {name}, after passing over {failures[0]}"] if failures else []
        log = replace(log, notes=(*log.notes, *notes))
        if log.main_curve:
            return log
        lossless = lossless or log
    if lossless:
        return lossless
    if any(name.endswith(".wandb") for name in files):
        raise LogError(WANDB_FILE)
    raise LogError(
        failures[0] if failures else "no file in it is named like a log. Give the log file itself."
    )


def _files_under(folder: Path) -> list[str]:
    files: list[str] = []
    for visited, (parent, children, file_names) in enumerate(os.walk(folder)):
        children[:] = [child for child in children if not child.startswith(".")]
        prefix = Path(parent).relative_to(folder).as_posix()
        files += [name if prefix == "." else f"{prefix}/{name}" for name in file_names]
        if len(files) + visited > MAX_FILES:
            raise LogError(f"it holds more than {MAX_FILES:,} files. Give the log file itself.")
    return files


def _event_files(folder: Path, paths: list[Path], max_bytes: int) -> Log:
    paths = [p for p in paths if names.is_event_file(p.name) and p.is_relative_to(folder) and p.is_file()]
    _check_size(sum(path.stat().st_size for path in paths), max_bytes)
    found = {}
    for path in paths:
        with path.open("rb") as file:
            found[PurePosixPath(path.relative_to(folder).as_posix())] = tensorboard.read(file)
    return tensorboard.merge(found)
