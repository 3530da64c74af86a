"""Drive one panel of the page without a browser, for tests and benchmarks, by the exchange of docs/sync.md."""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import httpx
from markupsafe import Markup


class PageClient:
    def __init__(
        self, http: httpx.Client, panel: str, browser: str = "", key: str = "", copy_of: str = "", **link: Any
    ) -> None:
        """`http` has the app's address as its `base_url`. With an earlier client's `key`, this is a reload."""
        self._http, self._panel, self.key = http, panel, key or secrets.token_hex(16)
        self.props = {one["id"]: one["props"] for one in http.get("/config").json()["components"]}
        values = (props.get("value") for props in self.props.values())
        self._layout = next(one for one in values if isinstance(one, dict) and one.get("panel") == panel)
        self._identity = {
            "key": self.key,
            "copy_of": copy_of,
            "load": time.time_ns(),
            "browser": browser or self.key,
            "root": "/",
        }
        self._drawn = self._events = 0
        self._edits: dict[str, Any] = {}
        self.is_busy = False
        self.effects: dict[str, Any] = {}  # the last of each kind
        self.send({"link": urlencode(link, doseq=True)} if link else None)

    def send(self, event: dict[str, Any] | None = None) -> None:
        """Make one exchange. It raises `httpx.HTTPStatusError` if the server refuses it."""
        events = []
        if event or self._edits:
            self._events += 1
            events = [{"number": self._events, "panel": self._panel, "edits": self._edits} | (event or {})]
            self._edits = {}
        request = self._identity | {"drawn": self._drawn, "showing": [self._panel], "events": events}
        call = {"component_id": self._layout["wire"], "fn_name": "exchange", "session_hash": "stepscope"}
        response = self._http.post("/gradio_api/component_server/", json=call | {"data": request})
        answer = response.raise_for_status().json()
        self._drawn, self.is_busy = answer["draw"], answer["busy"]
        for change in answer["changes"]:
            self._take(change["target"], change["name"], change["value"])

    def _take(self, target: int | None, name: str, value: Any) -> None:
        if target is None:
            self.effects[name] = value
        elif name == "html":
            self.props[target]["value"]["html"] = value
        elif name == "texts":
            drawing = self.props[target]["value"]
            drawing["tokens"] = {
                key: drawing["tokens"].get(key, "") + added if is_kept else added
                for key, (is_kept, added) in value.items()
            }
        else:
            self.props[target][name] = value

    def find(self, name: str) -> int:
        """Give the component of this panel with that label, or the button with those words."""
        mine = {output["id"] for output in self._layout["outputs"]}
        mine |= {action["source"] for action in self._layout["actions"]}
        return int(
            next(
                at
                for at in sorted(mine)
                if name in (self.props[at].get("label"), self.props[at].get("value"))
            )
        )

    def fire(self, source: int, event: str, data: Any = None) -> None:
        """Trigger a component's event. `data` stands in for the value that its action is given."""
        for number, action in enumerate(self._layout["actions"]):
            if (action["source"], action["event"]) == (source, event):
                has_own = data is None and action["given"] is not None
                self.send(
                    {"action": number, "given": self.props[action["given"]].get("value") if has_own else data}
                )
                return
        raise LookupError(f"Component {source} has no action for {event}.")

    def fill(self, label: str, value: Any) -> None:
        """Edit a field. The server hears of it in the next exchange."""
        at = self.find(label)
        name = next(field["name"] for field in self._layout["fields"] if field["id"] == at)
        self._edits[name] = {"was": self.props[at].get("value"), "now": value}
        self.props[at]["value"] = value

    def press(self, label: str) -> None:
        self.fire(self.find(label), "click")

    def upload(self, label: str, name: str, content: bytes) -> None:
        response = self._http.post("/gradio_api/upload", files={"files": (name, content)})
        self.fire(self.find(label), "upload", response.raise_for_status().json())

    def stream(self) -> Iterator[None]:
        """Follow its jobs as the page does, and yield at each update."""
        while self.is_busy:
            self.send()
            yield

    def wait(self, seconds: float = 0) -> str:
        """Wait until its jobs have ended, or else for so long. Give the words that are then on screen."""
        time.sleep(seconds)
        self.send()
        while self.is_busy and not seconds:
            self.send()
        return self.words

    @property
    def views(self) -> list[dict[str, Any]]:
        values = (self.props[output["id"]].get("value") for output in self._layout["outputs"])
        return [value for value in values if isinstance(value, dict) and "html" in value]

    @property
    def words(self) -> str:
        return " ".join(Markup(view["html"]).striptags() for view in self.views)

    @property
    def replies(self) -> list[str]:
        lines = {key: lines for view in self.views for key, lines in view["tokens"].items()}
        return ["".join(json.loads(line)[0] for line in one.splitlines()) for one in lines.values()]
