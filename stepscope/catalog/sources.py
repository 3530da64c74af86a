"""The three kinds of place that an owner can name. Only their spelling is handled here."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from stepscope.catalog.errors import SourceError, quoted

COMMIT = re.compile(r"[0-9a-f]{40}")

# Models from before the Hub had owners, which trainers still name without one.
_OWNERS = {
    "distilgpt2": "distilbert",
    **dict.fromkeys(("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl", "openai-gpt"), "openai-community"),
}
_REPO = r"[A-Za-z0-9_][\w.-]*/[\w.-]+"
_HUB = re.compile(rf"hf://({_REPO})(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*))?")
_HUB_PAGE = re.compile(
    rf"https://(?:huggingface\.co|hf\.co)/({_REPO})(?:/(?:tree|blob|resolve)/([^/]+)(/.*)?)?/?"
)


@dataclass(frozen=True)
class Hub:
    repo: str
    revision: str | None = None  # None is main, and lets discovery look at the other branches
    path: str = ""

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://{self.repo}{revision}" + (f"/{self.path}" if self.path else "")

    @property
    def branch(self) -> str:
        return self.revision or "main"

    @property
    def is_pinned(self) -> bool:
        return bool(COMMIT.fullmatch(self.branch))

    def at(self, path: str) -> "Hub":
        return replace(self, path=path)


@dataclass(frozen=True)
class Url:
    address: str

    def __str__(self) -> str:
        return self.address

    @property
    def name(self) -> str:
        name = unquote(urlsplit(self.address).path).replace("\\", "/").rpartition("/")[2]
        return name if stays_inside(name) else "download"

    @property
    def shown(self) -> str:
        """The address without a password or a signature, for messages."""
        parts = urlsplit(self.address)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def beside(self, name: str) -> "Url":
        if name == self.name:
            return self
        parts = urlsplit(self.address)
        return Url(parts._replace(path=f"{parts.path.rpartition('/')[0]}/{quote(name)}").geturl())


Source = Path | Hub | Url


def stays_inside(name: str) -> bool:
    """Say whether a relative name is safe to join to a folder."""
    return not re.search(r"[\\\0]|^\w:", name) and not {"", ".", ".."} & set(name.split("/"))


def parse_source(text: str, folder: Path | None = None) -> Source:
    """Read a path, a Hub source or a URL.

    A relative path starts from `folder`, or else from the working directory.
    """
    text = text.strip()
    if not text or re.search(r"[\0-\x1f]", text):
        raise SourceError(f"{quoted(text)} is not a source. Name a file, a folder, hf://owner/repo or a URL.")
    page = _HUB_PAGE.fullmatch(text.partition("?")[0])
    if page:
        repo, revision, path = page.groups("")
        text = f"hf://{repo}@{revision}" if revision else f"hf://{repo}"
        text += unquote(path)
    if text.startswith("hf:"):
        return _parse_hub(text)
    if re.match(r"https?://", text):
        return _parse_url(text)
    scheme = re.match(r"(\w{2,})://", text)
    if scheme:
        raise SourceError(
            f"{scheme[0]} sources are not supported. Use a path, hf://owner/repo or an https URL."
        )
    # Links are not followed: a Hub snapshot's files are links whose own names and neighbours matter.
    return Path(os.path.normpath((folder or Path.cwd()) / os.path.expanduser(text)))  # noqa: PTH111


def parse_companion(text: str, folder: Path | None = None) -> Source:
    """Read the source of a tokenizer or a base, which may also be a bare owner/repo, as transformers spells it."""
    source = parse_source(text, folder)
    if isinstance(source, Path) and not os.path.exists(source):  # noqa: PTH110
        if text in _OWNERS:
            return Hub(f"{_OWNERS[text]}/{text}")
        if re.fullmatch(_REPO, text) and not text.endswith((".json", ".pkl", ".model", ".gguf")):
            return Hub(text)
    return source


def _parse_hub(text: str) -> Hub:
    other = re.match(r"hf://(datasets|spaces|buckets|kernels)/", text)
    if other:
        raise SourceError(
            f"Only models are read from the Hub, not {other[1]}. Download it, and name its folder."
        )
    match = _HUB.fullmatch(re.sub(r"^hf://models/", "hf://", text).rstrip("/"))
    if match:
        hub = Hub(match[1], unquote(match[2]) if match[2] else None, match[3] or "")
        if all(stays_inside(part) for part in (hub.repo, hub.revision, hub.path) if part):
            return hub
    raise SourceError(f"{quoted(text)} is not a Hub source. Write it like hf://owner/repo[@revision][/path].")


def _parse_url(text: str) -> Url:
    try:
        parts = urlsplit(text)
        if parts.hostname and parts.port != 0:
            return Url(text)
    except ValueError:
        pass
    raise SourceError("That URL has no valid host and port. Write it like https://host/path/model.gguf.")
