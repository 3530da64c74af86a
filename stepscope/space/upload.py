"""Put a written folder on the Hub as a Space. It is never more public than the owner said."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from engines.errors import UserError
from stepscope.space.carrying import TOP

# Left over from an earlier push, they are deleted.
_OURS = [f"{TOP}/*", "stepscope/*", "engines/*", "assets/*"]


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


def push(folder: Path, repo: str, *, public: bool, static: bool) -> str:
    """The Space's address."""
    from huggingface_hub import HfApi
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
        api.upload_folder(
            repo_id=repo,
            repo_type="space",
            folder_path=folder,
            commit_message="Publish with Stepscope",
            delete_patterns=_OURS if existed else None,
        )
        if public and was_private:
            api.update_repo_settings(repo, private=False, repo_type="space")
    return f"{api.endpoint}/spaces/{repo}"
