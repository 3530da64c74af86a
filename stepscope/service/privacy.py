"""What may leave the owner's hands: in a report, in a Space, or to a visitor.

There is one rule for suites. A suite is private until its owner publishes it, with `--suite` on that command or with
`publish_suite`. Whatever writes for others works on `published(entry)`, which knows nothing of a private suite, so
that its prompts, answers, name, categories, graders and scores cannot reach the output.

Messages are written for the owner, and name files by their paths. A visitor gets only the files' names.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from engines.events import Event, Failed, Ready
from stepscope.catalog.registry.schema import GRADERS, Entry
from stepscope.service.settings import home

_FOLDERS = re.compile(r"(?<![\w:/.<|])/(?:[^\s/]+/)+")
# A run's saved review is among them, since it quotes the suite that it was made with.
_OF_A_SUITE = {"suite": None, "graders": (), "examples_from_suite": False, "findings": None}


def withheld_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a checkpoint that may not leave, each with the empty value that takes its place."""
    if not fields.get("suite"):
        return {"graders": ()} if fields.get("graders") else {}
    if fields.get("publish_suite"):
        return {}
    return {name: empty for name, empty in _OF_A_SUITE.items() if fields.get(name)}


def published(entry: Entry) -> Entry:
    """The checkpoint as others may know it: without its suite and graders, unless the owner published them."""
    withheld = withheld_fields(dict(entry))
    return entry.model_copy(update=withheld) if withheld else entry


def private_suites(entries: Iterable[Entry]) -> list[Path]:
    """The files of these checkpoints' suites that may not leave."""
    return sorted({Path(entry.suite) for entry in entries if entry.suite and not published(entry).suite})


def file_of_grader(grader: str) -> Path | None:
    """The file that holds a grader of the owner's own. A built-in one has none."""
    return None if grader.partition(":")[0] in GRADERS else Path(grader.rpartition(":")[0])


def private_files(entries: Sequence[Entry]) -> set[Path]:
    """The files that no output may hold a copy of: private suites, their graders, and saved reviews."""

    def suite_files(entry: Entry) -> set[Path]:
        files = {file for file in map(file_of_grader, entry.graders) if file}
        return files | {Path(entry.suite)} if entry.suite else files

    named = {file for entry in entries for file in suite_files(entry)}
    allowed = {file for entry in entries for file in suite_files(published(entry))}
    return (named - allowed) | {Path(entry.findings) for entry in entries if entry.findings}


def suite_notices(entries: Iterable[Entry]) -> list[str]:
    """Lines that tell the owner which suites were left out, and how to publish them."""
    return [
        f"The suite {path.name} stays private, with its graders, its scores and what a review draws from it. "
        "To publish it, name it with --suite, or set `publish_suite`."
        for path in private_suites(entries)
    ]


def system_prompt_notices(entries: Iterable[Entry]) -> list[str]:
    """Lines that tell the owner whose system prompt or tools are open to others, without quoting them."""
    notices = []
    for entry in entries:
        if entry.system:
            notices.append(f"Visitors can read the system prompt of {entry.run}, so keep no secret in it.")
        if entry.tools:
            notices.append(f"Visitors can read the tools of {entry.run}, so keep no secret in them.")
    return list(dict.fromkeys(notices))


def without_paths(text: str, entry: Entry | None = None) -> str:
    """The text with each absolute path cut down to its last name."""
    known = {home(), Path.home()}
    if entry:
        places = (entry.source, entry.tokenizer, entry.base, entry.start, entry.loader)
        known |= {Path(place).parent for place in places if place and place.startswith("/")}
    # The folders that we know go first, since they may hold spaces, at which the pattern would stop.
    for folder in sorted(map(str, known - {Path("/")}), key=len, reverse=True):
        text = re.sub(rf"(?<![\w:/.]){re.escape(folder)}/", "/-/", text)
    return _FOLDERS.sub("", text)


def for_visitor(event: Event, entry: Entry) -> Event:
    """The event with no path in its message or notes."""
    if isinstance(event, Failed):
        return replace(event, message=without_paths(event.message, entry))
    if isinstance(event, Ready) and event.notes:
        return replace(event, notes=tuple(without_paths(note, entry) for note in event.notes))
    return event
