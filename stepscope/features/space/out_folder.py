"""Put a written Space in the folder that `--out` names. What its owner added or edited there is kept."""

from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.io.files import write_whole
from stepscope.features.space.own_files import MARKER, Hashes, files_in, hashes_of, plan, read_marker


def _is_empty(out: Path) -> bool:
    """Whether there is no such folder, or nothing in it but what a fresh clone has."""
    if not out.exists():
        return True
    return out.is_dir() and {path.name for path in out.iterdir()} <= {".git", ".gitattributes"}


def earlier_in(out: Path) -> Hashes:
    """The files that an earlier run wrote there. A folder in which they cannot be told apart is refused."""
    if _is_empty(out):
        return {}
    earlier = read_marker(out / MARKER)
    if earlier is not None:
        return earlier
    if (out / MARKER).exists():
        raise UserError(
            f"{out} was written by another version of Stepscope, so its files cannot be told from yours. "
            "Nothing in it was changed. Name a new folder, and copy your own edits there."
        )
    raise UserError(f"{out} exists, and `stepscope space` did not write it. Name a new or empty folder.")


def move_into(draft: Path, out: Path) -> list[str]:
    """Move the draft's files into place, and return what to tell the owner.

    It only renames, so a failure while the draft was being written has left the earlier Space whole.
    """
    earlier = earlier_in(out)
    out.mkdir(exist_ok=True)
    names = {*files_in(draft), *earlier}
    concerned = names | {f"{name}.new" for name in names}
    present = {name: hashes_of(out / name)[0] for name in files_in(out) if name in concerned}
    update = plan(draft, earlier, present)
    if not (out / MARKER).exists():
        write_whole(out / MARKER, update.marker)  # so that a run that is cut off can be repeated
    for name in update.removes:
        (out / name).unlink()
        for folder in Path(name).parents[:-1]:
            with suppress(OSError):  # it still holds something
                (out / folder).rmdir()
    for name, place in update.writes.items():
        (out / place).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(out / place)
    write_whole(out / MARKER, update.marker)
    return update.notes
