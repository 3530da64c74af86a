"""What a Hub repository holds, and where its files belong in the standard cache. No weights move here."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

from engines.io.files import write_whole
from engines.io.http import RetryPolicy, retrying
from engines.io.ranges import Origin
from stepscope.catalog.download.net import HttpRequest, gated, in_background, is_set, refuse_failure
from stepscope.catalog.download.transfer import Transfer, has_size
from stepscope.catalog.errors import Gated, Offline, SourceError
from stepscope.catalog.local_files import walk
from stepscope.catalog.sources import COMMIT, Hub, Source, stays_inside

FRESH_FOR = 300  # seconds before a branch is asked again where it points
MAX_FILES = 50_000

_DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def cache_root() -> Path:
    for name in ("MODELS_DIR", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        folder = os.environ.get(name)
        if folder:
            return Path(os.path.expandvars(folder)).expanduser().absolute()
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface"
    return Path(os.path.expandvars(home)).expanduser().absolute() / "hub"


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _request(path: str, shown: str) -> HttpRequest:
    from huggingface_hub import get_token

    # HF_TOKEN, or else what `hf auth login` saved.
    token = None if is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") else get_token()
    if token and not re.fullmatch(r"[!-~]+", token):
        raise Gated("HF_TOKEN holds characters that no token has. Copy it again.")
    return HttpRequest(f"{_endpoint()}/{path}", shown, token, on_hub=True)


def _repo_folder(repo: str) -> Path:
    return cache_root() / f"models--{repo.replace('/', '--')}"


@dataclass(frozen=True)
class Listing:
    """A repository at one commit."""

    hub: Hub
    commit: str
    sizes: dict[str, int]
    digests: dict[str, str]  # absent for a file that this token may not read

    @property
    def snapshot(self) -> Path:
        return _repo_folder(self.hub.repo) / "snapshots" / self.commit

    def has(self, name: str) -> bool:
        """Say whether a file is already in the cache."""
        return has_size(self.snapshot / name, self.sizes[name])

    def read(self, name: str) -> bytes:
        return (self.snapshot / name).read_bytes()

    def transfer(self, name: str) -> Transfer:
        if name not in self.digests:
            raise gated(str(self.hub))
        folder, digest = _repo_folder(self.hub.repo), self.digests[name]
        return Transfer(
            _request(f"{self.hub.repo}/resolve/{self.commit}/{quote(name)}", str(self.hub.at(name))),
            self.sizes[name],
            blob=folder / "blobs" / digest,
            path=self.snapshot / name,
            lock=folder.parent / ".locks" / folder.name / f"{digest}.lock",  # the one huggingface_hub takes
            digest=digest,
        )

    def origin(self, name: str) -> Origin:
        request = self.transfer(name).request
        return Origin(Path(name).name, request.url, request.token)

    def note_branch(self) -> None:
        """Point the cache's copy of the branch at this commit, once its files are there."""
        if self.hub.branch != self.commit and _cached_commit(self.hub) != self.commit:
            with suppress(OSError):  # a read-only cache still serves
                write_whole(_repo_folder(self.hub.repo) / "refs" / self.hub.branch, self.commit)


class Listings:
    """Listings and branch names, remembered on disk so that what was once seen works offline."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: dict[Path, tuple[float, Listing]] = {}  # with when it goes stale
        self._refused: set[Hub] = set()

    def _file(self, hub: Hub, what: str) -> Path:
        name = hashlib.sha256(f"{_endpoint()} {hub.repo} {what}".encode()).hexdigest()[:32]
        return self._folder / f"{name}.v1.json"

    def known(self, hub: Hub) -> list[Listing]:
        """List what is known with no network: the last listing, then whatever the cache holds of another commit."""
        hub, file = hub.at(""), self._file(hub, hub.branch)
        if file not in self._seen:
            with suppress(OSError, ValueError, TypeError):
                self._seen[file] = (0, Listing(hub, **json.loads(file.read_bytes())))
        found = [self._seen[file][1]] if file in self._seen else []
        commit = _cached_commit(hub)
        if commit and not (found and found[0].commit == commit):
            found.append(_listing_of_snapshot(hub, commit))
        return [listing for listing in found if listing.sizes]

    def last_known(self, hub: Hub) -> Listing | None:
        known = self.known(hub)
        return known[0] if known else None

    def fresh(self, hub: Hub, retry: RetryPolicy) -> Listing:
        hub, file = hub.at(""), self._file(hub, hub.branch)
        if file in self._seen and time.monotonic() < self._seen[file][0]:
            return self._seen[file][1]
        listing = _ask_listing(hub, retry)
        self._seen[file] = (time.monotonic() + FRESH_FOR, listing)
        if listing.digests.keys() != listing.sizes.keys():
            self._seen[file] = (0, listing)  # access may be granted at any moment
        with suppress(OSError):  # only the next offline start would miss it
            fields = {"commit": listing.commit, "sizes": listing.sizes, "digests": listing.digests}
            write_whole(file, json.dumps(fields))
        return listing

    def latest(self, hub: Hub, retry: RetryPolicy) -> Listing:
        """Return the Hub's answer or, where it cannot be reached, the last one."""
        known = self.known(hub)
        try:
            return self.fresh(hub, retry.briefly() if known else retry)
        except (Offline, Gated):
            if known:
                return known[0]
            raise

    def list_some(self, sources: Iterable[Source], most: int, stopped: Callable[[], bool]) -> None:
        """List a few of those that never were. A failure is told when somebody loads that checkpoint."""
        hubs = dict.fromkeys(source.at("") for source in sources if isinstance(source, Hub))
        unlisted = [hub for hub in hubs if hub not in self._refused and not self.known(hub)]
        for hub in unlisted[:most]:
            if stopped():
                return
            try:
                self.fresh(hub, RetryPolicy().briefly())
            except Offline:
                return
            except SourceError:
                self._refused.add(hub)

    def branches(self, hub: Hub, retry: RetryPolicy) -> list[str]:
        file = self._file(hub, "all branches")
        try:
            (refs,) = _ask(
                hub,
                retry.briefly() if file.exists() else retry,
                lambda api: [api.list_repo_refs(hub.repo)],
            )
        except (Offline, Gated):
            with suppress(OSError, ValueError):
                return list(json.loads(file.read_bytes()))
            raise
        found = (*refs.branches, *(tag for tag in refs.tags if "step" in tag.name))  # other tags are versions
        names = list(dict.fromkeys(ref.name for ref in found if stays_inside(ref.name)))
        with suppress(OSError):
            write_whole(file, json.dumps(names))
        return names


def _cached_commit(hub: Hub) -> str | None:
    if hub.is_pinned:
        return hub.branch
    with suppress(OSError, ValueError):
        commit = (_repo_folder(hub.repo) / "refs" / hub.branch).read_text("ascii").strip()
        return commit if COMMIT.fullmatch(commit) else None
    return None


def _listing_of_snapshot(hub: Hub, commit: str) -> Listing:
    """Return what huggingface_hub left in the cache, for a repository that Stepscope has never listed."""
    snapshot = _repo_folder(hub.repo) / "snapshots" / commit
    sizes = walk(snapshot)
    targets = {name: (snapshot / name).readlink().name for name in sizes if (snapshot / name).is_symlink()}
    return Listing(hub, commit, sizes, {name: to for name, to in targets.items() if _DIGEST.fullmatch(to)})


def _ask(hub: Hub, retry: RetryPolicy, question: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """Put a question to HfApi, under our own timeouts, retries and messages."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError

    request = _request("", str(hub))
    api = HfApi(_endpoint(), token=request.token or False)

    def answers() -> Iterator[list[Any]]:
        yield list(islice(question(api), MAX_FILES + 1))

    def attempt() -> list[Any]:
        try:
            with in_background(request, retry, answers) as arrivals:
                return list(next(arrivals))
        except HfHubHTTPError as error:
            refuse_failure(error.response, request)
            raise
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Offline(
                f"The answer about {hub} is not the Hub's. Check the network and HF_ENDPOINT."
            ) from None

    return retrying(attempt, retry, request.failed)


def _ask_listing(hub: Hub, retry: RetryPolicy) -> Listing:
    (commit,) = _ask(
        hub, retry, lambda api: [COMMIT.findall(api.model_info(hub.repo, revision=hub.branch).sha)[0]]
    )
    found = _ask(hub, retry, lambda api: api.list_repo_tree(hub.repo, recursive=True, revision=commit))
    if len(found) > MAX_FILES:
        raise SourceError(f"{hub} has too many files to list. Download the checkpoint, and name its folder.")
    files = [file for file in found if hasattr(file, "blob_id") and stays_inside(file.path)]
    digests = {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}
    sizes = {file.path: file.size for file in files}
    return Listing(
        hub, commit, sizes, {name: digest for name, digest in digests.items() if _DIGEST.fullmatch(digest)}
    )
