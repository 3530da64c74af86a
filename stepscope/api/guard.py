"""What every request on the port passes first, Gradio's own included: closed routes, and limits on its body."""

import json
import logging
import re
import time
from typing import Any

import numpy as np
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepscope.api.wire import CLIENT_LEFT, refusal
from stepscope.units import show_bytes
from stepscope.web import MAX_BODY

log = logging.getLogger("stepscope.requests")

MAX_NESTING = 32
# Gradio also brings routes that read, upload and proxy files, or edit code. A list of what we use keeps
# them shut, and those of its next version too.
_OPEN = re.compile(
    r"/(|config/?|theme\.css|favicon\.ico|robots\.txt|manifest\.json|(assets|static|svelte|page|v1)/.*"
    r"|gradio_api/(info/?|openapi\.json|app_id/?|theme\.css|queue/(join|data)|cancel|reset/?|(call|heartbeat)/.+))",
    re.DOTALL,
)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class _Refused(Exception):
    """With a status and a message."""


def nesting(text: bytes) -> int:
    """How deep some JSON nests, in linear time and without parsing it."""
    outside = b"".join(text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    brackets = np.frombuffer(outside.translate(None, _NOT_BRACKETS), np.uint8)
    return int(np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0))


async def _checked_body(headers: Headers, receive: Receive) -> bytes:
    too_large = _Refused(413, f"That request is too large: the limit is {show_bytes(MAX_BODY)}.")
    if int(headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body, more = bytearray(), True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        more = message.get("more_body", False)
        if len(body) > MAX_BODY:
            raise too_large
    try:  # a file from PowerShell has a BOM, or is UTF-16
        text = body.decode(json.detect_encoding(body)).encode()
    except UnicodeError:
        raise _Refused(400, "That request is not valid text. Send it as UTF-8.") from None
    if text.count(b"[") + text.count(b"{") > MAX_NESTING and nesting(text) > MAX_NESTING:
        raise _Refused(400, f"That request is nested too deeply: the limit is {MAX_NESTING} levels.")
    return text


def _refuse_files(body: bytes) -> None:
    """Gradio fetches the path or URL of any file object among a call's arguments, whatever the endpoint takes."""

    def look(fields: dict[str, Any]) -> None:
        if fields.get("_type") == "gradio.FileData":
            raise _Refused(
                400, "No endpoint takes a file. Name a checkpoint by its id, and send text as text."
            )

    try:
        json.loads(body or "{}", object_hook=look)
    except ValueError:
        raise _Refused(400, "That request is not valid JSON.") from None


def _replaying(body: bytes, receive: Receive) -> Receive:
    waiting = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


class Guard:
    """`paths` are our own routes at the top level."""

    def __init__(self, app: ASGIApp, paths: frozenset[str]) -> None:
        self._app = app
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path, headers = scope["path"], Headers(scope=scope)
        is_upload = headers.get("content-type", "").startswith("application/octet-stream")
        try:
            if path not in self._paths and not _OPEN.fullmatch(path):
                raise _Refused(404, "There is no such route.")
            # The page's uploads are read as a stream, each under its own limit.
            if scope["method"] not in ("GET", "HEAD") and not (is_upload and path.startswith("/page/")):
                body = await _checked_body(headers, receive)
                if path.startswith("/gradio_api/"):
                    _refuse_files(body)
                receive = _replaying(body, receive)
        except _Refused as refused:
            return await refusal(path, *refused.args)(scope, receive, send)
        return await self._app(scope, receive, send)


class Journal:
    """A line of log for each request that asks for work. A path is only named where it is one of `paths`,
    since a visitor can write anything there."""

    def __init__(self, app: ASGIApp, paths: frozenset[str]) -> None:
        self._app = app
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] in ("GET", "HEAD", "OPTIONS"):
            return await self._app(scope, receive, send)
        began, status, path = time.monotonic(), 500, scope["path"]

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting)
        except ClientDisconnect:
            status = CLIENT_LEFT
        finally:
            top = next(
                (f"/{top}/*" for top in ("v1", "page", "gradio_api") if path.startswith(f"/{top}/")), "*"
            )
            fields = {"route": path if path in self._paths else top, "status": status}
            log.info("request", extra={"fields": fields | {"seconds": round(time.monotonic() - began, 3)}})
