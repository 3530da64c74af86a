"""The Hub stand-in, with the routes that huggingface_hub uses to create repositories and upload to them by LFS."""

import base64
import hashlib
import json
import re

from tests.support import hub_standin

STORAGE_FULL = "Repository storage limit reached (Max: 1 GB)"


def git_hash(body):
    return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()


class UploadStandin(hub_standin.HubStandin):
    def __enter__(self):
        self.spaces = {}  # name -> {"private", "sdk", "files", "secrets", "used"}
        self.models = {}  # name -> {"private", "files"}
        self.blobs = {}
        self.may_create = self.is_paid = True
        self.space_bytes = 1_000_000_000  # that a Space's repository holds in LFS, its history included
        super().__enter__()
        for server in self._servers:
            server.RequestHandlerClass = _Handler
        return self

    def history(self, name):
        """The names of the files in any commit of a model repository."""
        return {file for (repo, _), files in self._commits.items() if repo == name for file in files}


class _Handler(hub_standin._Handler):
    def route(self, path):
        if found := re.fullmatch(r"/spaces/([^/]+/[^/]+)/resolve/[^/]+/(.*)", path):
            body = self.hub.spaces[found[1]]["files"][found[2]]
            self.begin(200, {"ETag": git_hash(body), "X-Repo-Commit": "0" * 40, "Content-Length": len(body)})
            return self.wfile.write(body if self.command == "GET" else b"")
        if found := re.fullmatch(r"/api/spaces/([^/]+/[^/]+)(.*)", path):
            return self.route_space(*found.groups())
        name, rest = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(.*)", path).groups()
        model = self.hub.models.get(name)
        if model and model["private"] and self.headers.get("Authorization") != f"Bearer {self.hub.token}":
            return self.refuse(401, "RepoNotFound")
        if model and not rest:
            head = self.hub._branches[name]["main"]
            return self.answer(200, {"id": name, "private": model["private"], "sha": head})
        return super().route(path)

    def route_space(self, name, rest):
        if not (space := self.hub.spaces.get(name)):
            return self.refuse(404, "RepoNotFound")
        if rest == "/secrets":
            secrets = space.get("secrets", {})
            return self.answer(
                200, {key: {"description": secrets[key].get("description")} for key in secrets}
            )
        if rest.startswith("/tree"):
            files = [
                {"type": "file", "path": path, "size": 0, "oid": git_hash(body)}
                for path, body in space["files"].items()
            ]
            return self.answer(200, files)
        runtime = {"stage": "RUNNING", "hardware": {"current": None, "requested": space.get("hardware")}}
        told = {"id": name, "private": space["private"], "usedStorage": space.get("used", 0)}
        return self.answer(200, told | {"runtime": runtime})

    def do_POST(self):
        status, document = self.change(self.server.hub, self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(document).encode()
        self.begin(status, {"Content-Type": "application/json", "Content-Length": len(body)})
        self.wfile.write(body)

    do_PUT = do_DELETE = do_POST

    def change(self, hub, body):
        path = self.path.partition("?")[0]
        if path.startswith("/blob/"):
            hub.blobs[path.removeprefix("/blob/")] = body
            return 200, {}
        if self.headers.get("Authorization") != f"Bearer {hub.token}":
            return 401, {"error": "Invalid credentials"}
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            return self.create(hub, json.loads(body))
        if path == "/api/repos/delete":
            del hub.spaces["{organization}/{name}".format(**json.loads(body))]
            return 200, {}
        if path.endswith("/objects/batch"):
            return self.admit(hub, path, json.loads(body)["objects"])
        kind, name, verb = re.match(r"/api/(spaces|models)/([^/]+/[^/]+)/([\w-]+)", path).groups()
        repo = getattr(hub, kind)[name]
        if verb == "commit":
            return self.commit(hub, kind, name, map(json.loads, body.splitlines()))
        given = json.loads(body)
        if verb == "preupload":
            paths = [file["path"] for file in given["files"]]
            modes = {p: "lfs" if p.endswith(hub_standin.LFS_SUFFIXES) else "regular" for p in paths}
            return 200, {"files": [{"path": p, "uploadMode": modes[p], "shouldIgnore": False} for p in paths]}
        if verb == "settings":
            repo["private"] = given["visibility"] == "private"
        elif verb == "super-squash":
            hub._commits = {key: files for key, files in hub._commits.items() if key[0] != name}
            hub._branches[name] = {"main": hub.add(name, dict(repo["files"]), revision="squashed")}
        elif self.command == "DELETE":
            del repo["secrets"][given["key"]]
        else:
            repo.setdefault("secrets", {})[given["key"]] = given
        return 200, {}

    def admit(self, hub, path, objects):
        if found := re.match(r"/spaces/([^/]+/[^/]+)\.git/", path):
            space = hub.spaces[found[1]]
            used = space.get("used", 0) + sum(one["size"] for one in objects if one["oid"] not in hub.blobs)
            if used > hub.space_bytes:
                return 403, {"error": STORAGE_FULL}
            space["used"] = used
        wanted = [one | {"actions": {"upload": {"href": f"{hub.url}/blob/{one['oid']}"}}} for one in objects]
        return 200, {"objects": wanted}

    def create(self, hub, wanted):
        name, private = f"{wanted['organization']}/{wanted['name']}", wanted["visibility"] == "private"
        if wanted.get("type") != "space":
            hub.models[name] = {"private": private, "files": {".gitattributes": b""}}
            hub.add(name, dict(hub.models[name]["files"]))
            return 200, {"url": f"{hub.url}/{name}"}
        if name in hub.spaces:
            return 409, {"error": "You already created this space repo"}
        is_free = wanted["sdk"] == "static" or wanted.get("hardware") == "zero-a10g"
        if not hub.may_create or not (hub.is_paid or is_free):
            return 402, {"error": "This hardware needs a plan"}
        hub.spaces[name] = {"private": private, "sdk": wanted["sdk"], "hardware": wanted.get("hardware")}
        hub.spaces[name]["files"] = {}
        return 200, {"url": f"{hub.url}/spaces/{name}"}

    def commit(self, hub, kind, name, lines):
        files = getattr(hub, kind)[name]["files"]
        for line in lines:
            key, value = line["key"], line["value"]
            if key == "deletedFile":
                del files[value["path"]]
            elif key == "lfsFile":
                files[value["path"]] = hub.blobs[value["oid"]]
            elif key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
        oid = hub.add(name, dict(files)) if kind == "models" else "0" * 40
        address = f"{hub.url}/{name}" if kind == "models" else f"{hub.url}/spaces/{name}"
        return 200, {"commitUrl": f"{address}/commit/{oid}", "commitOid": oid}
