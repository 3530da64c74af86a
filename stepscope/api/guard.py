"""The checks that every request on the port passes first, Gradio's own included, so that no route can forget them.

They are of its host, the API key, the list of open routes, and the limits on its body.
"""

import asyncio
import hashlib
import hmac
import ipaddress
import json
import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engines.io.files import nesting
from stepscope.api.uploads import ROUTE as UPLOAD
from stepscope.api.uploads import Uploads
from stepscope.api.wire import CLIENT_LEFT, Json, refusal
from stepscope.interface.web import MAX_BODY, visitor_of
from stepscope.units import show_bytes

log = logging.getLogger("stepscope.requests")

MAX_NESTING = 32
BODY_SECONDS = 10  # for a body to arrive, and then as long as it takes at the slowest speed
SLOWEST = 50_000  # bytes a second
# Gradio also brings routes that read, upload and proxy files, or edit code. A list of what we use keeps
# them shut, and those of its next version too.
_OPEN = re.compile(
    r"/(|config/?|theme\.css|favicon\.ico|robots\.txt|manifest\.json|(assets|static|svelte|page|v1)/.*"
    r"|gradio_api/(info/?|openapi\.json|app_id/?|theme\.css|queue/(join|data)|cancel|reset/?|(call|heartbeat)/.+"
    r"|run/predict|component_server/?|upload))",
    re.DOTALL,
)

_PAGE_CALLS = ("/gradio_api/run/predict", "/gradio_api/component_server/")
_OF_THE_PAGE = (*_PAGE_CALLS, UPLOAD)

LOGIN = "/login"  # where gradio_client's `auth=` posts, too
COOKIE_DAYS = 30
MAX_FORM = 4096  # bytes
MAX_PASSES = 8  # cookies of ours in one request: one for each server on this host
PENALTY_SECONDS = 0.5  # for each wrong key, one after another for one address
LONGEST_WAIT = 10  # past this, that address is refused without a look at its key
_CHALLENGE = {"WWW-Authenticate": "Bearer", "Cache-Control": "no-store"}
_FOR_PROGRAMS = "This server needs its API key. Send it in the header `Authorization: Bearer KEY`."
_FOR_VISITORS = "This page needs its key again. Reload the page to enter it."


class Refused(Exception):
    """A request that is turned away, with the status, message and headers of its answer."""


async def checked_body(headers: Headers, receive: Receive, limit: int = MAX_BODY) -> bytes:
    """Read a request's body as UTF-8. One that is too large, too slow or too deeply nested is refused."""
    too_large = Refused(413, f"That request is too large: the limit is {show_bytes(limit)}.")
    if int(headers.get("content-length", 0)) > limit:
        raise too_large
    due = asyncio.get_running_loop().time() + BODY_SECONDS
    body, more = bytearray(), True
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


def _refuse_files(body: bytes, is_uploaded: Callable[[object], bool]) -> None:
    """Refuse any file object that was not uploaded: Gradio would fetch its path or URL, whatever the endpoint."""

    def look(fields: dict[str, Any]) -> dict[str, Any]:
        meta = fields.get("meta")
        if (
            isinstance(meta, dict)
            and meta.get("_type") == "gradio.FileData"
            and not is_uploaded(fields.get("path"))
        ):
            raise Refused(
                400, "No endpoint takes a file. Name a checkpoint by its id, and send text as text."
            )
        return fields

    try:
        json.loads(body or "{}", object_hook=look)
    except ValueError:
        raise Refused(400, "That request is not valid JSON.") from None


def _replaying(body: bytes, receive: Receive) -> Receive:
    """A `receive` that gives the body once more, for the application behind the guard."""
    waiting = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


class Guard:
    """Lets through only the open routes, with bodies within the limits. `paths` are our own at the top level."""

    def __init__(self, app: ASGIApp, paths: frozenset[str], uploads: Uploads) -> None:
        self._app = app
        self._paths = paths
        self._uploads = uploads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path, headers = scope["path"], Headers(scope=scope)
        try:
            if path not in self._paths and not _OPEN.fullmatch(path):
                raise Refused(404, "There is no such route.")
            if (scope["method"], path) == ("POST", UPLOAD):  # it is read as a stream, under its own limits
                response = await self._uploads.receive(Request(scope, receive))
                return await response(scope, receive, send)
            if scope["method"] not in ("GET", "HEAD"):
                body = await checked_body(headers, receive)
                if path.startswith("/gradio_api/"):
                    _refuse_files(body, self._uploads.holds)
                receive = _replaying(body, receive)
        except Refused as refused:
            return await refusal(path, *refused.args)(scope, receive, send)
        return await self._app(scope, receive, send)


class HostCheck:
    """Refuses unknown host names, since a page elsewhere could reach loopback by pointing its own name there."""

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


class RequestLog:
    """Writes a line of log for each request that asks for work.

    A path is only named where it is one of `paths`, since a visitor can write anything there. The page's own calls,
    of which there is one a second, get no line.
    """

    def __init__(self, app: ASGIApp, paths: frozenset[str]) -> None:
        self._app = app
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] != "http"
            or scope["method"] in ("GET", "HEAD", "OPTIONS")
            or scope["path"] in _PAGE_CALLS
        ):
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
            top = next((f"/{top}/*" for top in ("v1", "gradio_api") if path.startswith(f"/{top}/")), "*")
            fields = {"route": path if path in self._paths else top, "status": status}
            log.info("request", extra={"fields": fields | {"seconds": round(time.monotonic() - began, 3)}})


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def _keys_in(headers: Headers) -> list[str]:
    # A private Space keeps Authorization for its own token; gradio_client sends `token=` under the last name.
    given = (headers.get(name) for name in ("authorization", "x-api-key", "x-hf-authorization"))
    return [re.sub(r"(?i)^bearer +", "", key) for key in given if key]


class KeyCheck:
    """Lets through only requests with the API key, or with the cookie that a browser gets for it."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key
        self._barred_until: dict[str, float] = {}  # by address
        self._form = (Path(__file__).parent / "login.html").read_text(encoding="utf-8")
        # A browser keeps a pass made from the key, never the key. It outlasts a restart, but not a new key.
        digest = hmac.new(key.encode(), b"stepscope page", hashlib.sha256).hexdigest()
        self._cookie, self._pass = f"stepscope-{digest[:8]}", digest[8:]  # cookies do not tell ports apart

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            answer = await self._answer(request)
        except Refused as refused:
            answer = refusal(scope["path"], *refused.args)
        if isinstance(answer, Response) and answer.status_code >= 400 and request.method != "GET":
            answer.headers["Connection"] = "close"  # so that no more of its body is taken
        return await answer(scope, receive, send)

    async def _answer(self, request: Request) -> ASGIApp:
        """The application, if the request may reach it, or else the response that it gets."""
        route = (request.method, request.scope["path"])
        if route == ("POST", LOGIN):
            return await self._login(request)
        keys = _keys_in(request.headers)
        is_right = any(_same(key, self._key) for key in keys)
        passes = [name for name in request.cookies if name.startswith("stepscope-")]
        has_pass = _same(request.cookies.get(self._cookie, ""), self._pass)
        # From another site, a pass is good only for a link to the page.
        is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if has_pass and len(passes) <= MAX_PASSES and (route == ("GET", "/") or not is_foreign):
            is_right = True
        # A pass can be made from a guess at the key, so a wrong pass counts as a wrong key.
        is_attempt = is_right or keys or (passes and not has_pass)
        if is_attempt and await self._paced(request, is_right):
            return self._app
        return self._refusal(request)

    async def _paced(self, request: Request, is_right: bool) -> bool:
        """Wait out the address's wrong keys. The right one waits too, or a quick answer would give it away."""
        address, now = visitor_of(request), time.monotonic()
        self._barred_until = {known: until for known, until in self._barred_until.items() if until > now}
        wait = self._barred_until.get(address, now) - now
        if wait > LONGEST_WAIT:
            raise Refused(429, "Too many wrong keys. Try again later.", {"Retry-After": str(LONGEST_WAIT)})
        if not is_right:
            wait += PENALTY_SECONDS
            self._barred_until[address] = now + wait
            log.warning("A wrong API key came from %s.", address)
        await asyncio.sleep(wait)
        return is_right

    def _refusal(self, request: Request) -> Response:
        path = request.scope["path"]
        if path == "/health":  # for a host's health check, which has no key
            return Json({"status": "ok", "ready": True})
        if path == "/":
            return HTMLResponse(self._form, 401, _CHALLENGE)
        return refusal(path, 401, _FOR_VISITORS if path in _OF_THE_PAGE else _FOR_PROGRAMS, _CHALLENGE)

    async def _login(self, request: Request) -> Response:
        body = await checked_body(request.headers, request.receive, MAX_FORM)
        given = parse_qs(body.decode()).get("password", [""])[0].strip()
        if not await self._paced(request, _same(given, self._key)):
            return refusal(LOGIN, 401, "That is not the key. Check it, and try again.", _CHALLENGE)
        # A Space's page is a frame on another site, where only a partitioned cookie is kept; that needs https.
        is_secure = request.headers.get("origin", "").startswith("https:") or request.url.scheme == "https"
        reach = "SameSite=None; Secure; Partitioned" if is_secure else "SameSite=Lax"
        cookie = f"{self._cookie}={self._pass}; Path=/; Max-Age={COOKIE_DAYS * 86400}; HttpOnly; {reach}"
        return Json({"success": True}, headers={"Set-Cookie": cookie, "Cache-Control": "no-store"})
