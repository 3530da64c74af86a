"""From a path to the reader for its format."""

import json
from pathlib import Path

from stepscope.curves.formats import stats
from stepscope.curves.series import Log, LogError

MAX_BYTES = 400_000_000


def read_log(path: Path) -> Log:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LogError("it is larger than 400 MB.")
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or "curve" not in document:
            raise LogError('it has no "curve".')
        return stats.read(document)
    except (OSError, ValueError, LogError) as error:
        raise LogError(f"Cannot read {path.name} as a training log: {error}") from None
