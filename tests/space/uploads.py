"""The Hub stand-in, with the routes that huggingface_hub uses to create a Space and upload to it through LFS."""

import base64
import hashlib
import json
import re

from tests.support import hub_standin


def git_hash(body):
    return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()


class UploadStandin(hub_standin.HubStandin):
    def __enter__(self):
        self.spaces = {}  # name -> {"private", "sdk", "files"}
        self.blobs = {}
        self.may_create = self.is_paid = True
        super().__enter__()
        for server in self._servers:
            server.RequestHandlerClass = _Handler
        return self


class _Handler(hub_standin._Handler):
    def route(self, path):
        if found := re.fullmatch(r"/spaces/([^/]+/[^/]+)/resolve/[^/]+/(.*)", path):
            body = self.hub.spaces[found[1]]["files"][found[2]]
            self.begin(200, {"ETag": git_hash(body), "X-Repo-Commit": "0" * 40, "Content-Length": len(body)})
            return self.wfile.write(body * (self.command == "GET"))
        if not (found := re.fullmatch(r"/api/spaces/([^/]+/[^/]+)(.*)", path)):
            return super().route(path)
        name, rest = found.groups()
        if not (space := self.hub.spaces.get(name)):
            return self.refuse(404, "RepoNotFound")
        if rest.startswith("/tree"):
            files = [
                {"type": "file", "path": path, "size": 0, "oid": git_hash(body)}
                for path, body in space["files"].items()
            ]
            return self.answer(200, files)
        return self.answer(200, {"id": name, "private": space["private"]})

    def do_POST(self):
        status, document = self.change(self.server.hub, self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(document).encode()
        self.begin(status, {"Content-Type": "application/json", "Content-Length": len(body)})
        self.wfile.write(body)

    do_PUT = do_POST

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
        if path.endswith("/objects/batch"):
            wanted = json.loads(body)["objects"]
            return 200, {
                "objects": [
                    o | {"actions": {"upload": {"href": f"{hub.url}/blob/{o['oid']}"}}} for o in wanted
                ]
            }
        name, verb = re.match(r"/api/spaces/([^/]+/[^/]+)/(\w+)", path).groups()
        if verb == "settings":
            hub.spaces[name]["private"] = json.loads(body)["visibility"] == "private"
            return 200, {}
        if verb == "preupload":
            modes = {
                f["path"]: "lfs" if f["path"].endswith(hub_standin.LFS_SUFFIXES) else "regular"
                for f in json.loads(body)["files"]
            }
            return 200, {
                "files": [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes.items()]
            }
        return self.commit(hub, name, map(json.loads, body.splitlines()))

    def create(self, hub, wanted):
        name = f"{wanted['organization']}/{wanted['name']}"
        is_free = wanted["sdk"] == "static" or wanted.get("hardware") == "zero-a10g"
        if name in hub.spaces or not hub.may_create or not (hub.is_paid or is_free):
            return 409 if name in hub.spaces else 402, {"error": "no"}
        hub.spaces[name] = {"private": wanted["visibility"] == "private", "sdk": wanted["sdk"], "files": {}}
        hub.spaces[name]["hardware"] = wanted.get("hardware")
        return 200, {"url": f"{hub.url}/spaces/{name}"}

    def commit(self, hub, name, lines):
        files = hub.spaces[name]["files"]
        for line in lines:
            kind, value = line["key"], line["value"]
            if kind == "deletedFile":
                del files[value["path"]]
            elif kind != "header":
                files[value["path"]] = (
                    hub.blobs[value["oid"]] if kind == "lfsFile" else base64.b64decode(value["content"])
                )
        return 200, {"commitUrl": f"{hub.url}/spaces/{name}/commit/{'0' * 40}", "commitOid": "0" * 40}
