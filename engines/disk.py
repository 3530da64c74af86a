"""Writing to a disk that a training run may need too."""

import shutil
import uuid
from pathlib import Path

RESERVE = 2_000_000_000  # bytes that are always left free, or a tenth of a small disk


def spare_bytes(place: Path) -> int:
    """What may still be written there. The place need not exist yet."""
    usage = shutil.disk_usage(next(folder for folder in (place, *place.parents) if folder.is_dir()))
    return max(0, usage.free - min(RESERVE, usage.total // 10))


def write_whole(path: Path, data: str | bytes) -> None:
    """Readers in other processes see the old file or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data.encode() if isinstance(data, str) else data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
