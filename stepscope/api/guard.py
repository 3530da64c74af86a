"""What every request on the port passes first, Gradio's own included: its host, closed routes, and its body."""

import asyncio
import ipaddress
import json
import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engines.tokenizers.files import nesting
from stepscope.api.wire import CLIENT_LEFT, refusal
from stepscope.units import show_bytes
from stepscope.web import MAX_BODY

log = logging.getLogger("stepscope.requests")

MAX_NESTING = 32
BODY_SECONDS = 10  # for a body to arrive, and then as long as it takes at the slowest speed
SLOWEST = 50_000  # bytes a second
# Gradio also brings routes that read, upload and proxy files, or edit code. A list of what we use keeps
# them shut, and those of its next version too.
_OPEN = re.compile(
    r"/(|config/?|theme\.css|favicon\.ico|robots\.txt|manifest\.json|(assets|static|svelte|page|v1)/.*"
    r"|gradio_api/(info/?|openapi\.json|app_id/?|theme\.css|queue/(join|data)|cancel|reset/?|(call|heartbeat)/.+))",
    re.DOTALL,
)


class Refused(Exception):
    """With a status and a message."""


async def checked_body(headers: Headers, receive: Receive, limit: int = MAX_BODY) -> bytes:
    too_large = Refused(413, f"That request is too large: the limit is {show_bytes(limit)}.")
    if int(headers.get("content-length", 0)) > limit:
        raise too_large
    body, more, due = bytearray(), True, asyncio.get_running_loop().time() + BODY_SECONDS
    while more:
        try:
            async with asyncio.timeout_at(due + len(body) / SLOWEST):
                message = await receive()
        except TimeoutError:
            raise Refused(
                408, "That request's body did not arrive in time.", {"Connection": "close"}
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        more = message.get("more_body", False)
        if len(body) > limit:
            raise too_large
    try:  # a file from PowerShell has a BOM, or is UTF-16
        text = body.decode(json.detect_encoding(body)).encode()
    except UnicodeError:
        raise Refused(400, "That request is not valid text. Send it as UTF-8.") from None
    if text.count(b"[") + text.count(b"{") > MAX_NESTING and nesting(text) > MAX_NESTING:
        raise Refused(400, f"That request is nested too deeply: the limit is {MAX_NESTING} levels.")
    return text


def _refuse_files(body: bytes) -> None:
    """Gradio fetches the path or URL of any file object among a call's arguments, whatever the endpoint takes."""

    def look(fields: dict[str, Any]) -> None:
        if fields.get("_type") == "gradio.FileData":
            raise Refused(
                400, "No endpoint takes a file. Name a checkpoint by its id, and send text as text."
            )

    try:
        json.loads(body or "{}", object_hook=look)
    except ValueError:
        raise Refused(400, "That request is not valid JSON.") from None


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
                raise Refused(404, "There is no such route.")
            # The page's uploads are read as a stream, each under its own limit.
            if scope["method"] not in ("GET", "HEAD") and not (is_upload and path.startswith("/page/")):
                body = await checked_body(headers, receive)
                if path.startswith("/gradio_api/"):
                    _refuse_files(body)
                receive = _replaying(body, receive)
        except Refused as refused:
            return await refusal(path, *refused.args)(scope, receive, send)
        return await self._app(scope, receive, send)


class HostCheck:
    """For a server on loopback, which a page elsewhere could reach by pointing its own name at 127.0.0.1."""

    def __init__(self, app: ASGIApp, allowed: Sequence[str]) -> None:
        self._app = app
        self._allowed = ("localhost", "*.localhost", *allowed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or self._admits(Headers(scope=scope).get("host", "localhost")):
            return await self._app(scope, receive, send)
        message = "This server does not answer to that host name. The owner can add it with --allowed-hosts."
        return await refusal(scope["path"], 400, message, {"Connection": "close"})(scope, receive, send)

    def _admits(self, host: str) -> bool:
        name = re.sub(r":\d+$", "", host).lower().removesuffix(".")
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name.strip("[]")))
        return any(fnmatchcase(name, pattern) for pattern in self._allowed)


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
