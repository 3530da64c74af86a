"""Messages are written for the owner, and name files by their paths. A visitor gets only the files' names."""

import re
from dataclasses import replace
from pathlib import Path

from engines.events import Event, Failed, Ready
from stepscope.catalog.registry.schema import Entry
from stepscope.service.settings import home

_FOLDERS = re.compile(r"(?<![\w:/.<|])/(?:[^\s/]+/)+")


def without_paths(text: str, entry: Entry | None = None) -> str:
    places = (entry.source, entry.tokenizer, entry.base, entry.loader) if entry else ()
    known = {Path(place).parent for place in places if place and place.startswith("/")} | {
        home(),
        Path.home(),
    }
    for folder in sorted(map(str, known - {Path("/")}), key=len, reverse=True):  # these may hold spaces
        text = re.sub(rf"(?<![\w:/.]){re.escape(folder)}/", "/-/", text)
    return _FOLDERS.sub("", text)


def for_visitor(event: Event, entry: Entry) -> Event:
    if isinstance(event, Failed):
        return replace(event, message=without_paths(event.message, entry))
    if isinstance(event, Ready) and event.notes:
        return replace(event, notes=tuple(without_paths(note, entry) for note in event.notes))
    return event
