"""A small Hugging Face Hub on loopback, for what the real one cannot be asked to do: branches, gates, faults.

with HubStandin() as hub:
    hub.add("owner/repo", folder, revision="step100")
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
"""

import hashlib
import json
import re
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.support.local_server import LocalServer

LFS_SUFFIXES = (".gguf", ".safetensors", ".bin", ".pt", ".pth", ".pkl")


@dataclass(frozen=True)
class Seen:
    method: str
    path: str  # unquoted, without the query
    headers: dict  # lower-case names


@dataclass
class Fault:
    match: str
    times: int
    status: int | None = None
    headers: dict = field(default_factory=dict)
    drop_after: int | None = None
    stall_after: int | None = None
    corrupt: bool = False
    ignore_range: bool = False


class _File:
    def __init__(self, name, content):
        self.content = content.encode() if isinstance(content, str) else content  # bytes, or a Path
        self.size = self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)
        self.lfs = name.endswith(LFS_SUFFIXES) or self.size > 10_000_000
        digest = hashlib.sha256() if self.lfs else hashlib.sha1(f"blob {self.size}\0".encode())
        for start in range(0, self.size, 1 << 22):
            digest.update(self.read(start, 1 << 22))
        self.etag = digest.hexdigest()

    def read(self, start, count):
        if not isinstance(self.content, Path):
            return self.content[start : start + count]
        with self.content.open("rb") as file:
            file.seek(start)
            return file.read(count)


class HubStandin:
    """LFS files redirect to /cdn/ on a second port, which is another origin, as the real Hub's CDN is."""

    token = "hf_standin_secret"  # opens the gated repositories

    def __init__(self, bytes_per_second=None):
        self.bytes_per_second = bytes_per_second  # per connection; may be changed at any time
        self.has_refs_api = True
        self.page_size = 1000
        self.requests = []
        self.bytes_sent = 0  # of files
        self._branches = {}  # repo -> branch -> commit
        self._commits = {}  # (repo, commit) -> name -> file
        self._gated = set()
        self._faults = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._serving = ExitStack()

    def __enter__(self):
        self._servers = [self._serving.enter_context(LocalServer(_Handler)) for _ in range(2)]
        for server in self._servers:
            server.hub = self
        self.url, self.cdn_url = (server.url for server in self._servers)
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._closing.set()
        self._serving.close()

    def add(self, repo, files, revision="main", gated=False):
        """Make a commit of a folder, one file, or {name: bytes, text or path}, and return its hash."""
        if not isinstance(files, dict):
            root = Path(files)
            paths = sorted(root.rglob("*")) if root.is_dir() else [root]
            top = root if root.is_dir() else root.parent
            files = {path.relative_to(top).as_posix(): path for path in paths if path.is_file()}
        held = {name: _File(name, content) for name, content in files.items()}
        commit = hashlib.sha1(repr((revision, [(n, f.etag) for n, f in held.items()])).encode()).hexdigest()
        self._commits[repo, commit] = held
        self._branches.setdefault(repo, {})[revision] = commit
        if gated:
            self._gated.add(repo)
        return commit

    def file_url(self, repo, name, revision="main"):
        return f"{self.url}/{repo}/resolve/{revision}/{quote(name)}"

    def fault(self, match, times=1, **how):
        """Spoil the next `times` requests whose path contains `match`. See Fault for the ways."""
        self._faults.append(Fault(match, times, **how))

    def downloaded(self):
        """The name of the file in each GET of a repository's file, in order."""
        found = (
            re.search(r"/resolve/[^/]+/(.*)", seen.path) for seen in self.requests if seen.method == "GET"
        )
        return [match[1] for match in found if match]

    def _take_fault(self, path, of_body):
        with self._lock:
            for fault in self._faults:
                if fault.times > 0 and fault.match in path and (fault.status is None) == of_body:
                    fault.times -= 1
                    return fault
        return None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.hub = self.server.hub
        self.address = urlsplit(self.path)
        self.plain_path = unquote(self.address.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.hub.requests.append(Seen(self.command, self.plain_path, headers))
        with suppress(ConnectionError):
            if fault := self.hub._take_fault(self.plain_path, of_body=False):
                self.answer(fault.status, {"error": "injected"}, fault.headers)
            else:
                self.route(self.address.path)

    do_HEAD = do_GET

    def route(self, path):
        if match := re.fullmatch(r"/cdn/([^/]+/[^/]+)/(\w+)/(.+)", path):
            return self.send_file(self.hub._commits[match[1], match[2]][unquote(match[3])], {})
        api = re.fullmatch(
            r"/api/models/([^/]+/[^/]+)(?:/(revision|tree|refs)(?:/([^/]+)(?:/(.*))?)?)?", path
        )
        match = api or re.fullmatch(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", path)
        if not match or (match[2] == "refs" and not self.hub.has_refs_api):
            return self.answer(404, {"error": "no such page"})
        repo, verb, revision, name = match[1], match[2], unquote(match[3] or "main"), unquote(match[4] or "")
        has_token = self.headers.get("Authorization") == f"Bearer {self.hub.token}"
        if repo not in self.hub._branches:
            return self.refuse(404 if has_token else 401, "RepoNotFound")
        branches = self.hub._branches[repo]
        if verb == "refs":
            listed = [{"name": b, "ref": f"refs/heads/{b}", "targetCommit": c} for b, c in branches.items()]
            return self.answer(200, {"branches": listed, "tags": [], "converts": []})
        commit = branches.get(revision, revision)
        if (files := self.hub._commits.get((repo, commit))) is None:
            return self.refuse(404, "RevisionNotFound")
        shut_out = repo in self.hub._gated and not has_token
        if verb == "tree":
            return self.send_tree(files, name, shut_out)
        if verb != "resolve":
            siblings = [{"rfilename": name} for name in files]
            return self.answer(200, {"id": repo, "sha": commit, "siblings": siblings})
        if shut_out:
            return self.refuse(403 if "Authorization" in self.headers else 401, "GatedRepo")
        if name not in files:
            return self.refuse(404, "EntryNotFound", {"X-Repo-Commit": commit})
        file, headers = files[name], {"X-Repo-Commit": commit}
        if not file.lfs:
            return self.send_file(file, headers)
        headers |= {"X-Linked-Etag": f'"{file.etag}"', "X-Linked-Size": file.size}
        return self.answer(
            302, {}, headers | {"Location": f"{self.hub.cdn_url}/cdn/{repo}/{commit}/{quote(name)}"}
        )

    def send_tree(self, files, folder, shut_out):
        query = parse_qs(self.address.query)
        recursive = query.get("recursive", [""])[0].lower() in ("1", "true")
        prefix, items = f"{folder}/" if folder else "", {}
        for name, file in files.items():
            parts = name.removeprefix(prefix).split("/") if name.startswith(prefix) else []
            for depth in range(1, len(parts) + 1 if recursive else min(len(parts), 1) + 1):
                path = prefix + "/".join(parts[:depth])
                item = items[path] = {"type": "directory", "path": path, "size": 0, "oid": "0" * 40}
                if path == name:
                    item |= {"type": "file", "size": file.size, "oid": file.etag[:40]}
                if path == name and file.lfs:
                    item["lfs"] = {
                        "oid": "*" * 64 if shut_out else file.etag,
                        "size": file.size,
                        "pointerSize": 134,
                    }
        start = int(query.get("cursor", [0])[0])
        end = start + self.hub.page_size
        following = f"{self.hub.url}{self.address.path}?recursive={str(recursive).lower()}&cursor={end}"
        link = {"Link": f'<{following}>; rel="next"'} if end < len(items) else {}
        self.answer(200, list(items.values())[start:end], link)

    def send_file(self, file, headers):
        fault = (self.command == "GET" and self.hub._take_fault(self.plain_path, of_body=True)) or Fault(
            "", 0
        )
        asked = (
            None if fault.ignore_range else re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        )
        start, end = (
            (int(asked[1]), min(int(asked[2] or file.size) + 1, file.size)) if asked else (0, file.size)
        )
        if asked and start >= file.size:
            return self.answer(416, {}, {"Content-Range": f"bytes */{file.size}"})
        headers |= {"ETag": f'"{file.etag}"', "Accept-Ranges": "bytes", "Content-Length": end - start}
        if asked:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{file.size}"
        self.begin(206 if asked else 200, headers)
        cut = next((at for at in (fault.drop_after, fault.stall_after) if at is not None), end)
        end = min(end, start + cut) if self.command == "GET" else start
        while start < end and not self.hub._closing.is_set():
            rate = self.hub.bytes_per_second
            chunk = file.read(start, min(end - start, max(1, int(rate / 50)) if rate else 1 << 20))
            with self.hub._lock:
                self.hub.bytes_sent += len(chunk)
            self.wfile.write(bytes(len(chunk)) if fault.corrupt else chunk)
            start += len(chunk)
            if rate:
                self.hub._closing.wait(len(chunk) / rate)
        if fault.stall_after is not None:
            self.hub._closing.wait()
        return None

    def refuse(self, status, code, headers=None):
        self.answer(status, {"error": code}, {"X-Error-Code": code, **(headers or {})})

    def answer(self, status, document, headers=None):
        body = json.dumps(document).encode()
        self.begin(
            status, {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})}
        )
        if self.command == "GET":
            self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
