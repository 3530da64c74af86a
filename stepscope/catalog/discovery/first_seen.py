"""The order in which a source's folders and checkpoints were first seen. The elder keeps an id that two want.

Without it, a sibling that sorts first would take over an id at the next start.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from engines.identity import digest
from engines.io.files import write_whole
from stepscope.catalog.naming import stem, step_of

FORMAT = 1


class FirstSeen:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def ranks(self, source: object, present: Iterable[str]) -> dict[str, int]:
        """Rank names by when they were first seen, and save that. Newcomers rank last, in the order given."""
        path, known = self._folder / f"{digest(str(source))[:24]}.json", []
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads(path.read_bytes())
            known = list(map(str, stored["seen"])) if stored["format"] == FORMAT else []
        here = dict.fromkeys(present)
        # A trainer deletes old steps for good. Anything else may only be away while it is saved again.
        remembered = [name for name in known if name in here or step_of(stem(name)) is None]
        seen = list(dict.fromkeys([*remembered, *here]))
        if seen != known and here:
            with suppress(OSError):
                write_whole(path, json.dumps({"format": FORMAT, "seen": seen}))
        return {name: rank for rank, name in enumerate(seen)}
