"""Put a written folder on the Hub as a Space. It is never more public than the owner said."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from engines.errors import UserError
from stepscope.space import updating
from stepscope.space.carrying import TOP
from stepscope.space.updating import MARKER


@contextmanager
def _plain_errors(repo: str) -> Iterator[None]:
    """The library's messages run to many lines, and can quote a header."""
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

    try:
        yield
    except UserError:
        raise
    except OfflineModeIsEnabled:
        raise UserError("HF_HUB_OFFLINE is set. Unset it to push.") from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        cure = {
            401: "Log in with `hf auth login`, or set HF_TOKEN to a token that may write.",
            402: "A Space that runs code needs a paid plan; `--static` publishes the report instead.",
            403: f"Check that your token may write to {repo.partition('/')[0]}.",
        }.get(status, f"{' '.join((error.server_message or '').split())[:200]} Try again.".strip())
        raise UserError(f"The Hub refused {repo} ({status}). {cure}") from None
    except Exception as error:  # its HTTP and Xet clients share no narrower type
        is_card = str(error).startswith("Invalid metadata")
        cause = " ".join(str(error).split()) if is_card else f"{type(error).__name__}. Check the network"
        raise UserError(f"{repo} could not be uploaded: {cause}. Run this again, and it resumes.") from None


def check(repo: str) -> None:
    """Before any work is done."""
    from huggingface_hub import get_token

    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]{0,95}", repo, re.ASCII) or re.search(r"--|\.\.|[.-]$", repo):
        raise UserError(f"--push takes a Space's name as owner/name, not {repo!r}.")
    if not get_token():
        raise UserError("Pushing needs a token that may write. Log in with `hf auth login`, or set HF_TOKEN.")


def _remote_state(api: Any, repo: str) -> tuple[updating.Hashes, dict[str, str]]:
    """What we wrote there, and what is there now."""
    from huggingface_hub import RepoFile
    from huggingface_hub.errors import EntryNotFoundError, RepositoryNotFoundError

    listed = api.list_repo_tree(repo, recursive=True, repo_type="space")
    present = {f.path: f.lfs.sha256 if f.lfs else f.blob_id for f in listed if isinstance(f, RepoFile)}
    with suppress(ValueError, EntryNotFoundError, RepositoryNotFoundError), TemporaryDirectory() as scratch:
        marker = MARKER in present and api.hf_hub_download(repo, MARKER, repo_type="space", cache_dir=scratch)
        if marker and (earlier := updating.read_marker(Path(marker).read_bytes())) is not None:
            return earlier, present
    # With no hashes to go by, the folders that we fill are taken for ours. The Space's history keeps the rest.
    ours = {name: [found] for name, found in present.items() if name.startswith((f"{TOP}/", *updating.CODE))}
    return ours, {name: present[name] for name in ours}


def push(folder: Path, repo: str, *, public: bool, static: bool) -> tuple[str, list[str]]:
    """The Space's address, and what to tell its owner."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
    from huggingface_hub.errors import HfHubHTTPError

    api, existed = HfApi(), False
    with _plain_errors(repo):
        try:
            api.create_repo(
                repo, repo_type="space", space_sdk="static" if static else "gradio", private=not public
            )
        except HfHubHTTPError as error:
            # A token that may write to one Space need not be allowed to create any.
            existed = error.response.status_code in (402, 403, 409) and api.repo_exists(
                repo, repo_type="space"
            )
            if not existed:
                raise
        was_private = api.space_info(repo).private if existed else not public
        if not (was_private or public):
            raise UserError(
                f"{repo} exists and is public. Add --public to update it, or choose another name."
            )
        update = updating.plan(folder, *(_remote_state(api, repo) if existed else ({}, {})))
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationDelete(name) for name in update.removes),
            *(CommitOperationAdd(place, folder / name) for name, place in update.writes.items()),
            *([] if static else [CommitOperationAdd(MARKER, update.marker.encode())]),
        ]
        api.create_commit(repo, operations, commit_message="Publish with Stepscope", repo_type="space")
        if public and was_private:
            api.update_repo_settings(repo, private=False, repo_type="space")
    return f"{api.endpoint}/spaces/{repo}", update.notes
