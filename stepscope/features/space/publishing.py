"""Put a written Space in its folder or on the Hub. It keeps what its owner added or edited there, and is never
more public than they said.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, errors, get_token

from engines.errors import UserError
from engines.io.files import write_whole
from stepscope.catalog import checkpoint_files, load_registry
from stepscope.features.space.copy_files import TOP

MARKER = ".stepscope-space.json"  # the hashes of the files that we wrote, which alone may be replaced
FORMAT = 2
ZERO_GPU = "zero-a10g"  # the Hub's name for it, whatever its card
CPU_BUILDS = "ITS GPU WILL STAY IDLE until you put CUDA builds in its requirements.txt."
KEPT_HARDWARE = "It was there already, so it keeps its hardware. Change that in its settings."
CODE = ("stepscope/", "engines/", "assets/page/", "assets/report/")

# By relative name: SHA-256, and git's own, since the Hub tells one or the other.
Hashes = Mapping[str, list[str]]


@dataclass(frozen=True)
class Update:
    writes: dict[str, str]  # a file of the draft, and the name that it gets
    removes: list[str]
    marker: str
    notes: list[str]


def hashes_of(path: Path) -> list[str]:
    plain, git = hashlib.sha256(), hashlib.sha1(f"blob {path.stat().st_size}\0".encode())
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            plain.update(block)
            git.update(block)
    return [plain.hexdigest(), git.hexdigest()]


def files_in(folder: Path) -> list[str]:
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in found if path.parts[0] != ".git")


def read_marker(data: bytes) -> Hashes | None:
    """None for format 1, which named only the top folders. A ValueError for what is no marker."""
    with suppress(LookupError, TypeError, AttributeError):
        marker = json.loads(data)
        if marker["format"] in (1, FORMAT):
            return (
                {name: list(both) for name, both in marker["files"].items()} if marker["format"] > 1 else None
            )
    raise ValueError("not a marker")


def plan(draft: Path, earlier: Hashes, present: Mapping[str, str]) -> Update:
    """`present` has either hash of each file that is there now."""
    ours, writes, notes = {name: hashes_of(draft / name) for name in files_in(draft)}, {}, []
    untouched = {name for name, found in present.items() if found in earlier.get(name, ())}
    written = dict(ours)
    for name, hashes in ours.items():
        if name not in present or name in untouched or present[name] in hashes:
            writes[name] = name
        elif name == ".gitattributes":  # the Hub's own will do, and so will the owner's
            continue
        elif hashes != earlier.get(name) or f"{name}.new" in untouched:
            writes[name], written[f"{name}.new"] = f"{name}.new", hashes
            notes.append(f"Kept your {name}. The one that would have replaced it is {name}.new.")
    stale = sorted(untouched - written.keys())
    if "registry.yaml" in ours and writes.get("registry.yaml") != "registry.yaml":  # it may still name them
        written |= {name: earlier[name] for name in stale if name.startswith(f"{TOP}/")}
    marker = json.dumps({"format": FORMAT, "files": written}, indent=1)
    return Update(writes, [name for name in stale if name not in written], marker, notes)


def earlier_in(out: Path) -> Hashes | None:
    """What an earlier run wrote there. Any other folder with files in it is refused, but for a bare clone."""
    if not out.exists() or (out.is_dir() and {p.name for p in out.iterdir()} <= {".git", ".gitattributes"}):
        return {}
    with suppress(OSError, ValueError):
        return read_marker((out / MARKER).read_bytes())
    raise UserError(f"{out} exists, and `stepscope space` did not write it. Name a new or empty folder.")


def _logs_named_in(folder: Path) -> list[Path]:
    """By a Space's registry. Under format 1 they were copied whole."""
    try:
        runs = load_registry(folder / "registry.yaml").runs
    except UserError:
        return []
    return [Path(stage.log) for run in runs for stage in run.stages if stage.log]


def _set_aside(draft: Path, out: Path) -> list[str]:
    """Format 1 does not tell our files from the owner's, so all that may be ours is moved and none deleted."""
    logs = _logs_named_in(out)
    names = (out.with_name(f"{out.name}.before{'-' * bool(n)}{n or ''}") for n in range(1000))
    backup = next(path for path in names if not path.exists())
    for name in files_in(out):
        is_log = any((out / name).is_relative_to(log) for log in logs)
        if name != "README.md" and (is_log or name.startswith(CODE) or (draft / name).exists()):
            (backup / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(out / name, backup / name)
    return [f"The files that were replaced are in {backup}."]


def move_into(draft: Path, out: Path) -> list[str]:
    """Only renames, so a failure while writing has left the earlier Space whole. It returns what to tell."""
    earlier = earlier_in(out)
    notes = _set_aside(draft, out) if earlier is None else []
    out.mkdir(exist_ok=True)
    concerned = {name + end for name in (*files_in(draft), *(earlier or ())) for end in ("", ".new")}
    update = plan(draft, earlier or {}, {n: hashes_of(out / n)[0] for n in files_in(out) if n in concerned})
    if not (out / MARKER).exists():
        write_whole(out / MARKER, update.marker)  # so that a run that is cut off can be repeated
    for name in update.removes:
        (out / name).unlink()
        for folder in Path(name).parents[:-1]:
            with suppress(OSError):
                (out / folder).rmdir()
    for name, place in update.writes.items():
        (out / place).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(out / place)
    write_whole(out / MARKER, update.marker)
    return notes + update.notes


@contextmanager
def _plain_errors(repo: str) -> Iterator[None]:
    """The library's messages run to many lines, and can quote a header."""
    try:
        yield
    except UserError:
        raise
    except errors.OfflineModeIsEnabled:
        raise UserError("HF_HUB_OFFLINE is set. Unset it to push.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        cure = {
            401: "Log in with `hf auth login`, or set HF_TOKEN to a token that may write.",
            402: "With no paid plan, an account that is verified and 30 days old may have two ZeroGPU Spaces. "
            "`--static` publishes the report, which needs neither.",
            403: f"Check that your token may write to {repo.partition('/')[0]}.",
        }.get(status, f"{' '.join((error.server_message or '').split())[:200]} Try again.".strip())
        raise UserError(f"The Hub refused {repo} ({status}). {cure}") from None
    except Exception as error:  # its HTTP and Xet clients share no narrower type
        is_card = str(error).startswith("Invalid metadata")
        cause = " ".join(str(error).split()) if is_card else f"{type(error).__name__}. Check the network"
        raise UserError(f"{repo} could not be uploaded: {cause}. Run this again, and it resumes.") from None


def check(repo: str) -> None:
    """Before any work is done."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]{0,95}", repo, re.ASCII) or re.search(r"--|\.\.|[.-]$", repo):
        raise UserError(f"--push takes a Space's name as owner/name, not {repo!r}.")
    if not get_token():
        raise UserError("Pushing needs a token that may write. Log in with `hf auth login`, or set HF_TOKEN.")


def _remote_state(api: HfApi, repo: str, static: bool) -> tuple[Hashes, dict[str, str]]:
    """What we wrote there, and what is there now."""
    listed = api.list_repo_tree(repo, recursive=True, repo_type="space")
    present = {f.path: f.lfs.sha256 if f.lfs else f.blob_id for f in listed if isinstance(f, RepoFile)}
    with TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        for name in present.keys() & {MARKER, "registry.yaml"}:
            shutil.copy(api.hf_hub_download(repo, name, repo_type="space", cache_dir=scratch), scratch / name)
        with suppress(OSError, ValueError):
            if (earlier := read_marker((scratch / MARKER).read_bytes())) is not None:
                return earlier, present
        logs = _logs_named_in(scratch)
    # With no hashes to go by, code, checkpoints and raw logs are taken for ours. The Space's history keeps them.
    stale = logs + [scratch / name for name in checkpoint_files.checkpoints(present, TOP)]
    ours = {
        name: [found]
        for name, found in present.items()
        if name.startswith(CODE) or any(map((scratch / name).is_relative_to, stale))
    }
    kept = {"README.md"} if "registry.yaml" in present and not static else set()  # it already suits the app
    return ours, {name: found for name, found in present.items() if name in ours or name in kept}


def _create(api: HfApi, repo: str, public: bool, static: bool, hardware: str | None) -> list[str] | None:
    """What to tell of its hardware; None if it exists. An account with no paid plan may have only ZeroGPU."""
    wanted: list[Any] = [hardware] if hardware or static else [None, ZERO_GPU]
    for choice in wanted:
        try:
            sdk = "static" if static else "gradio"
            api.create_repo(repo, repo_type="space", space_sdk=sdk, private=not public, space_hardware=choice)
        except errors.HfHubHTTPError as error:
            # A token that may write to one Space need not be allowed to create any.
            if error.response.status_code not in (402, 403, 409):
                raise
            if api.repo_exists(repo, repo_type="space"):
                return None
            if choice == wanted[-1]:
                raise
        else:
            break
    if static:
        return []
    if choice == ZERO_GPU:
        why = "" if hardware else ", which needs no paid plan"
        return [f"It is on ZeroGPU hardware{why}. The models run on its CPU, and use no visitor's GPU quota."]
    is_gpu = choice and not choice.startswith("cpu")
    return [f"It is on {choice or 'cpu-basic'} hardware." + f" {CPU_BUILDS}" * bool(is_gpu)]


def push(
    folder: Path, repo: str, *, public: bool, static: bool, hardware: str | None = None
) -> tuple[str, list[str]]:
    """The Space's address, and what to tell its owner."""
    api = HfApi()
    with _plain_errors(repo):
        chosen = _create(api, repo, public, static, hardware)
        existed = chosen is None
        was_private = api.space_info(repo).private if existed else not public
        if not (was_private or public):
            raise UserError(
                f"{repo} exists and is public. Add --public to update it, or choose another name."
            )
        update = plan(folder, *(_remote_state(api, repo, static) if existed else ({}, {})))
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationDelete(name) for name in update.removes),
            *(CommitOperationAdd(place, folder / name) for name, place in update.writes.items()),
            *([] if static else [CommitOperationAdd(MARKER, update.marker.encode())]),
        ]
        api.create_commit(repo, operations, commit_message="Publish with Stepscope", repo_type="space")
        if public and was_private:
            api.update_repo_settings(repo, private=False, repo_type="space")
    return f"{api.endpoint}/spaces/{repo}", update.notes + (chosen or [KEPT_HARDWARE] * bool(hardware))
