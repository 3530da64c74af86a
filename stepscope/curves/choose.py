"""Which of a run's files is its log, judged by names alone, so that nothing is downloaded to find out."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

EVENTS = r".*tfevents.*"
# Best first: a format that is always a loss log, before a name that only suggests one.
PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(.*[_.-])?stats\.json",
        r"trainer_state.*\.json",
        r".*trainer_log\.jsonl",
        EVENTS,
        r"metrics\.(csv|jsonl)|log\.txt|main\.log",
        r"wandb_export.*\.csv|run-.*-tag-.*\.csv",
        r"(.*[_. -])?(logs?|loss|losses|metrics|history|curves?)([_. -].*)?\.(csv|tsv|jsonl|ndjson|json|txt)",
        r".*\.(log|out)",
    )
]
# Files with a log's name and no loss in them.
NOT_LOGS = re.compile(r"(debug.*|.*install.*|.*error.*)\.log|(dataset|data|token|tokenizer)_stats\.json")


def is_event_file(name: str) -> bool:
    return "tfevents" in name and not name.startswith(".") and not name.endswith(".profile-empty")


def choose_log(names: Iterable[str]) -> str | None:
    """The likeliest log among relative POSIX paths; a folder where several event files make up the log."""
    return next(iter(rank_logs(names)), None)


def rank_logs(names: Iterable[str]) -> list[str]:
    paths = [path for path in map(PurePosixPath, names) if _kind(path) is not None]
    paths.sort(key=_numbers, reverse=True)  # checkpoint-1000 before checkpoint-500
    paths.sort(key=lambda path: (_kind(path), len(path.parts)))
    events = [path for path in paths if is_event_file(path.name)]
    merged = _shared_folder(events) if len(events) > 1 else None
    return list(dict.fromkeys(merged if merged and is_event_file(p.name) else str(p) for p in paths))


def _kind(path: PurePosixPath) -> int | None:
    name = path.name.lower().removesuffix(".gz")
    hidden = any(part.startswith(".") or part == "__MACOSX" for part in path.parts)
    if hidden or NOT_LOGS.fullmatch(name) or ("tfevents" in name and not is_event_file(path.name)):
        return None
    return next((rank for rank, pattern in enumerate(PATTERNS) if pattern.fullmatch(name)), None)


def _numbers(path: PurePosixPath) -> tuple[list[int], str]:
    return [int(digits) for digits in re.findall(r"\d{1,30}", str(path))], str(path)


def _shared_folder(paths: list[PurePosixPath]) -> str:
    return str(next(folder for folder in paths[0].parents if all(p.is_relative_to(folder) for p in paths)))
