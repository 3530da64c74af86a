"""Push a written Space to the Hub.

What its owner added or edited there is kept, nothing becomes more public than they said, and a push that fails
leaves no empty Space behind.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, errors, get_token

from engines.errors import UserError
from stepscope.catalog import checkpoint_files, load_registry
from stepscope.features.space.copy_files import TOP, is_suite_file
from stepscope.features.space.hub_errors import explaining_errors
from stepscope.features.space.own_files import MARKER, Hashes, Update, plan, read_marker
from stepscope.features.space.weights_repo import WeightsRepo
from stepscope.service.hosting import WEIGHTS_LIST, StoredWeights, read_weights_list
from stepscope.service.settings import SPACE_DISK
from stepscope.units import show_bytes

SPACE_REPO_BYTES = 800_000_000  # of the 1 GB that a Space's repository holds, its history included
LARGE_FILE = 10_000_000  # bytes; the Hub counts any such file against that, as it does all weights
WEIGHTS = (".safetensors", ".gguf", ".pt", ".pth", ".bin", ".ckpt")
ZERO_GPU = "zero-a10g"  # the Hub's name for it, whatever its card
KEPT_HARDWARE = "It was there already, so it keeps its hardware. Change that in its settings."
CODE = ("stepscope/", "engines/", "assets/page/", "assets/report/")


@dataclass(frozen=True)
class _OnTheHub:
    """A Space before this push. The defaults are those of one that does not exist yet."""

    exists: bool = False
    is_private: bool = True
    used_bytes: int = 0
    files: frozenset[str] = frozenset()
    earlier: Hashes = field(default_factory=dict)  # what we wrote there
    present: dict[str, str] = field(default_factory=dict)  # the hashes of the files that `plan` is to know of
    weights: dict[str, str] = field(default_factory=dict)  # the hashes of those in its model repository


def check(repo: str) -> None:
    """Refuse a wrong name or a missing token, before any work is done."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]{0,95}", repo, re.ASCII) or re.search(r"--|\.\.|[.-]$", repo):
        raise UserError(f"--push takes a Space's name as owner/name, not {repo!r}.")
    if not get_token():
        raise UserError("Pushing needs a token that may write. Log in with `hf auth login`, or set HF_TOKEN.")


def has_own_gpu(hardware: str | None) -> bool:
    """Say whether this hardware has a GPU for the app alone. ZeroGPU's is only lent, for a minute at a time."""
    return not (hardware or "cpu").startswith(("cpu", "zero"))


def hardware_of(repo: str, if_new: str | None) -> str | None:
    """Return the hardware that a Space will run on after a push. One that exists keeps its own."""
    api = HfApi()
    with explaining_errors(repo):
        if not api.repo_exists(repo, repo_type="space"):
            return if_new
        runtime = api.space_info(repo).runtime
    return (runtime.requested_hardware or runtime.hardware) if runtime else None


def _logs_named_in(folder: Path) -> list[Path]:
    """The logs that a Space's registry names. Under format 1 they were copied whole."""
    try:
        runs = load_registry(folder / "registry.yaml").runs
    except UserError:
        return []
    return [Path(stage.log) for run in runs for stage in run.stages if stage.log]


def _taken_for_ours(present: dict[str, str], downloaded: Path) -> Hashes:
    """The code, checkpoints and raw logs of a Space that has no hashes to go by. Its history keeps them."""
    stale = _logs_named_in(downloaded)
    stale += [downloaded / name for name in checkpoint_files.checkpoints(present, TOP)]
    return {
        name: [found]
        for name, found in present.items()
        if name.startswith(CODE) or any((downloaded / name).is_relative_to(path) for path in stale)
    }


def _look_at(api: HfApi, repo: str, static: bool) -> _OnTheHub:
    if not api.repo_exists(repo, repo_type="space"):
        return _OnTheHub()
    info = api.space_info(repo)
    listed = api.list_repo_tree(repo, recursive=True, repo_type="space")
    present = {f.path: f.lfs.sha256 if f.lfs else f.blob_id for f in listed if isinstance(f, RepoFile)}
    files = frozenset(present)
    with TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        for name in files & {MARKER, WEIGHTS_LIST, "registry.yaml"}:
            shutil.copy(api.hf_hub_download(repo, name, repo_type="space", cache_dir=scratch), scratch / name)
        stored = read_weights_list(scratch)
        earlier = read_marker(scratch / MARKER)
        if earlier is None:
            earlier = _taken_for_ours(present, scratch)
            known = set(earlier)
            if "registry.yaml" in files and not static:  # then its README already suits the app
                known.add("README.md")
            present = {name: found for name, found in present.items() if name in known}
    weights = stored.files if stored else {}
    return _OnTheHub(
        True, bool(info.private), info.used_storage or 0, files, earlier, weights | present, weights
    )


def _refuse_exposure(repo: str, before: _OnTheHub, update: Update, public: bool) -> None:
    """Refuse a push that would show others more than this command publishes."""
    if not public and not before.is_private:
        raise UserError(f"{repo} exists and is public. Add --public to update it, or choose another name.")
    dropped_suites = [name for name in update.removes if is_suite_file(name)]
    if public and before.is_private and dropped_suites:
        raise UserError(
            f"{repo} is private, and holds {dropped_suites[0]}, which its history would make public. "
            "Choose another name for the public Space."
        )


def _weights_to_move(draft: Path, update: Update, before: _OnTheHub) -> dict[str, Path]:
    """The files that go to the model repository, by their names there: none, if the Space can hold them."""
    paths = {place: draft / name for name, place in update.writes.items()}
    sizes = {place: path.stat().st_size for place, path in paths.items()}
    if sum(sizes.values()) > SPACE_DISK:
        raise UserError(
            f"That is {show_bytes(sum(sizes.values()))}, and a Space's disk has room for "
            f"{show_bytes(SPACE_DISK)}. Name fewer checkpoints."
        )
    changed = (place for place in paths if before.present.get(place) not in update.written[place])
    if not before.weights and before.used_bytes + sum(sizes[place] for place in changed) <= SPACE_REPO_BYTES:
        return {}
    return {
        place: path
        for place, path in paths.items()
        if place.startswith(f"{TOP}/") and (path.suffix.lower() in WEIGHTS or sizes[place] >= LARGE_FILE)
    }


def _create(api: HfApi, repo: str, public: bool, static: bool, hardware: str | None) -> list[str]:
    """Create the Space, and return what to tell of its hardware."""

    def create_on(wanted: Any) -> None:
        sdk = "static" if static else "gradio"
        api.create_repo(repo, repo_type="space", space_sdk=sdk, private=not public, space_hardware=wanted)

    on_zero_gpu = "The models run on its CPU, and use no visitor's GPU quota."
    try:
        create_on(hardware)
    except errors.HfHubHTTPError as error:
        if hardware or static or error.response.status_code not in (402, 403):
            raise
        create_on(ZERO_GPU)  # an account with no paid plan may have no other
        return [f"It is on ZeroGPU hardware, which needs no paid plan. {on_zero_gpu}"]
    if static:
        return []
    if hardware == ZERO_GPU:
        return [f"It is on ZeroGPU hardware. {on_zero_gpu}"]
    return [f"It is on {hardware or 'cpu-basic'} hardware."]


@contextmanager
def _deleting_on_failure(api: HfApi, repo: str, is_new: bool) -> Iterator[None]:
    """Delete a Space that this push has just created, if the push then fails or is interrupted."""
    try:
        yield
    except BaseException as failure:
        if is_new:
            try:
                with explaining_errors(repo):
                    api.delete_repo(repo, repo_type="space")
            except UserError:
                raise UserError(
                    f"{failure} The empty Space {repo} could not be deleted. Push again, or delete it."
                ) from None
        raise


def _operations(
    draft: Path, update: Update, before: _OnTheHub, stored: StoredWeights | None, static: bool
) -> list[CommitOperationAdd | CommitOperationDelete]:
    """The one commit that brings the Space's own repository up to date."""
    elsewhere = set(stored.files if stored else ())
    removed = {*update.removes, *elsewhere}
    added: dict[str, Path | bytes] = {
        place: draft / name for name, place in update.writes.items() if place not in elsewhere
    }
    if stored and stored.files:
        added[WEIGHTS_LIST] = stored.model_dump_json(indent=1).encode()
    else:
        removed.add(WEIGHTS_LIST)
    if not static or MARKER in before.files:  # a report alone is two files, which are simply replaced
        added[MARKER] = update.marker.encode()
    return [
        *(CommitOperationDelete(name) for name in sorted(removed & before.files)),
        *(CommitOperationAdd(place, content) for place, content in added.items()),
    ]


def push(
    draft: Path, repo: str, *, public: bool, static: bool, hardware: str | None = None
) -> tuple[str, list[str]]:
    """Upload the draft, and return the Space's address and what to tell its owner."""
    api = HfApi()
    with explaining_errors(repo):
        before = _look_at(api, repo, static)
    update = plan(draft, before.earlier, before.present)
    _refuse_exposure(repo, before, update, public)
    notes = list(update.notes)

    # The weights go first, so that the Space never names a file that has yet to arrive.
    weights_repo = WeightsRepo(api, repo, public)
    moved = _weights_to_move(draft, update, before)
    replaced = {*update.removes, *update.writes.values()}
    hashes = {name: found for name, found in before.weights.items() if name not in replaced}
    hashes |= {place: update.written[place][0] for place in moved}
    stored = weights_repo.upload(moved, hashes) if hashes else None
    if stored:
        notes.append(
            f"The weights are too large for a Space, so they are in the {'public' if public else 'private'} "
            f"model repository {stored.repo}. The Space downloads them when it starts."
        )
    elif before.weights:
        notes.append(f"The Space no longer uses {weights_repo.name}, which you may delete.")

    if not before.exists:
        with explaining_errors(repo):
            notes += _create(api, repo, public, static, hardware)
    elif hardware:
        notes.append(KEPT_HARDWARE)
    with _deleting_on_failure(api, repo, is_new=not before.exists), explaining_errors(repo):
        if stored:
            notes += weights_repo.give_access()
        operations = _operations(draft, update, before, stored, static)
        api.create_commit(repo, operations, commit_message="Publish with Stepscope", repo_type="space")
        if public and before.exists and before.is_private:
            api.update_repo_settings(repo, private=False, repo_type="space")
            notes.append("It was private. Its earlier commits are now public too.")
    return f"{api.endpoint}/spaces/{repo}", notes
