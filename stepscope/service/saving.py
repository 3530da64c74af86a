"""Save a checkpoint, at its strength, in a new folder. The folder appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from engines import readers
from engines.errors import DiskError, UserError
from engines.io.files import spare_bytes
from engines.saving import Folder, folder_for
from engines.spec import ModelSpec
from stepscope.catalog import Entry
from stepscope.catalog.download.fetching import base_of
from stepscope.catalog.sources import Hub, parse_source
from stepscope.service.abilities import abilities_of
from stepscope.service.service import Service
from stepscope.units import show_bytes


def refuse_destination(service: Service, entries: Iterable[Entry], out: Path) -> None:
    """Raise unless `out` is new, can be made, and lies outside these checkpoints' runs and bases."""
    if os.path.lexists(out):
        raise UserError(f"{out} exists already, and nothing is overwritten. Name a new folder.")
    place = out.resolve()
    for entry in entries:
        for folder in _folders_of(service, entry):
            if place.is_relative_to(folder.resolve()):
                raise UserError(f"{out} is inside {folder}, which is never changed. Name a place outside it.")
    existing = next(folder for folder in place.parents if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise UserError(f"{out} cannot be made, since {existing} is no folder that may be written to.")


def _folders_of(service: Service, entry: Entry) -> list[Path]:
    """List the folders of an entry's run: each checkpoint's, the one that its trainer saves into, and its base's."""
    folders = []
    for one in (entry, *service.catalog.run_of(entry).checkpoints):
        sources = [parse_source(text) for text in (one.source, one.base, one.start) if text]
        folders += [source for source in sources if isinstance(source, Path)]
        is_a_save = one.step is not None and str(one.step) in Path(one.source).name
        if is_a_save and not one.before_training and isinstance(sources[0], Path):
            folders.append(sources[0].parent)
    spec = service.catalog.local_spec(entry)
    return [*folders, spec.weights_path] if spec else folders


def save_model(
    service: Service, entry: Entry, out: Path, card: str | None = None, extra: Mapping[str, str] = {}
) -> Folder:
    """Write an entry as a PEFT adapter or a transformers folder, and return what was written.

    `card` is the text of its README.md, and `extra` has any other files' texts, by name.
    """
    refuse_destination(service, [entry], out)
    if not abilities_of(entry).reads_weights:
        raise UserError(f"{entry.label} cannot be saved, since its weights are not on this machine.")
    with service.catalog.hold(entry):
        spec = service.catalog.fetch(entry, lambda _: None, service.closed)
        identity = service.catalog.identify(spec)
        folder = folder_for(spec, _base_settings(entry, spec), entry.template)
        folder.texts.update({"README.md": card or _usual_card(entry, folder), **extra})
        if folder.size > spare_bytes(out.absolute()):
            raise DiskError(
                f"{entry.label} needs {show_bytes(folder.size)}, and the disk of {out} has "
                f"{show_bytes(spare_bytes(out.absolute()))} to spare. Free some, or name another disk."
            )
        # Hidden, so that whatever watches the folder above does not take it for a checkpoint.
        draft = out.absolute().with_name(f".stepscope-{secrets.token_hex(4)}")
        try:
            draft.mkdir(parents=True)
            folder.write(draft)
            identity.verify()
            refuse_destination(service, [], out)
            draft.rename(out)  # which fails, if another program has put anything there since
        except OSError as error:
            raise DiskError(f"{out} could not be written ({error.strerror}).") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _base_settings(entry: Entry, spec: ModelSpec) -> dict[str, Any]:
    """Name the base that an adapter runs on here, in a way that holds wherever its folder is moved."""
    if not spec.base:
        return {}
    source = parse_source(entry.base) if entry.base else base_of(readers.inspect(ModelSpec(spec.path)))
    if isinstance(source, Hub) and not source.path:
        return {"base_model_name_or_path": source.repo, "revision": source.revision}
    return {"base_model_name_or_path": str(spec.base), "revision": None}


def _usual_card(entry: Entry, folder: Folder) -> str:
    lines = ["---", f"library_name: {'peft' if folder.is_adapter else 'transformers'}", "---", ""]
    name = entry.id.replace("`", "'")
    if entry.strength:
        lines.append(
            f"This is `{name}`: a checkpoint at strength `{entry.strength}`, saved by Stepscope. Each weight is "
            "where training began, plus that share of the change that training made."
        )
    else:
        lines.append(f"This is the checkpoint `{name}`, saved by Stepscope.")
    return "\n".join(lines) + "\n"
