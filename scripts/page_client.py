"""One panel of the page without a browser, for tests and benchmarks: the same Gradio events, over HTTP."""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import httpx
from markupsafe import Markup


class PageClient:
    def __init__(self, http: httpx.Client, panel: str, browser: str = "", key: str = "", **link: Any) -> None:
        """`http` has the app's address as its `base_url`."""
        self._http, self.session, self.key = http, secrets.token_hex(6), key or secrets.token_hex(16)
        config = http.get("/config").json()
        self.props = {component["id"]: component["props"] for component in config["components"]}
        self._wire = next(
            at for at, props in self.props.items() if f'"panel": "{panel}"' in props.get("js_on_load", "")
        )
        self._events = [event for event in config["dependencies"] if event["backend_fn"]]
        self._shown = self._event(self._wire, "open")["outputs"]
        hello = {"key": self.key, "browser": browser or self.key, "root": "/", "tab": panel}
        self.fire(self._wire, "open", hello | {"link": urlencode(link, doseq=True)})

    def _event(self, target: int, name: str) -> dict[str, Any]:
        return next(event for event in self._events if [target, name] in event["targets"])

    def _call(self, target: int, name: str, data: Any = None) -> dict[str, Any]:
        event = self._event(target, name)
        values = [self.props[at].get("value") for at in event["inputs"]]
        return {
            "data": values,
            "event_data": data,
            "fn_index": event["id"],
            "trigger_id": target,
            "session_hash": self.session,
        }

    def find(self, name: str) -> int:
        """The component of this panel with that label, or the button with those words."""
        mine = {
            at
            for e in self._events
            if self._wire in e["outputs"]
            for at in (*e["outputs"], *(t for t, _ in e["targets"]))
        }
        return next(
            at for at in sorted(mine) if name in (self.props[at].get("label"), self.props[at].get("value"))
        )

    def fire(self, target: int, name: str, data: Any = None) -> httpx.Response:
        response = self._http.post("/gradio_api/run/predict", json=self._call(target, name, data))
        self._take(self._event(target, name), response.json().get("data", ()))
        return response

    def _take(self, event: dict[str, Any], values: list[Any]) -> None:
        for at, value in zip(event["outputs"], values, strict=False):
            self.props[at] |= value if isinstance(value, dict) and "__type__" in value else {"value": value}

    def fill(self, label: str, value: Any) -> None:
        self.props[self.find(label)]["value"] = value

    def press(self, label: str) -> httpx.Response:
        return self.fire(self.find(label), "click")

    def upload(self, label: str, name: str, content: bytes) -> None:
        (path,) = (
            self._http.post("/gradio_api/upload", files={"files": (name, content)}).raise_for_status().json()
        )
        file, button = {"path": path, "meta": {"_type": "gradio.FileData"}}, self.find(label)
        self.props[button]["value"] = file if self.props[button]["file_count"] == "single" else [file]
        self.fire(button, "upload").raise_for_status()

    def stream(self) -> Iterator[None]:
        """Follow its jobs as the page does, and yield at each update."""
        self._http.post("/gradio_api/queue/join", json=self._call(self._wire, "follow")).raise_for_status()
        with self._http.stream(
            "GET", "/gradio_api/queue/data", params={"session_hash": self.session}
        ) as response:
            for line in response.iter_lines():
                message = json.loads(line.removeprefix("data:") or "{}")
                if message.get("msg") == "process_generating":
                    yield
                elif (
                    message.get("msg") == "process_completed"
                ):  # this one is whole; those before are differences
                    self._take(self._event(self._wire, "follow"), message["output"]["data"])

    def wait(self, seconds: float = 0) -> str:
        """Until its jobs have ended, or else for so long. It gives the words that are then on screen."""
        time.sleep(seconds)
        for _ in () if seconds else self.stream():
            pass
        self.fire(self._wire, "redraw")
        return self.words

    @property
    def views(self) -> list[dict[str, Any]]:
        values = (self.props[at].get("value") for at in self._shown)
        return [value for value in values if isinstance(value, dict) and "html" in value]

    @property
    def words(self) -> str:
        return " ".join(Markup(view["html"]).striptags() for view in self.views)

    @property
    def replies(self) -> list[str]:
        lines = {key: lines for view in self.views for key, lines in view["tokens"].items()}
        return ["".join(json.loads(line)[0] for line in one.splitlines()) for one in lines.values()]
