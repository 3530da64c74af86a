"""The optional API key. It stands before everything on the port, so no route can forget it."""

import asyncio
import hashlib
import hmac
import logging
import re
import time
from pathlib import Path
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stepscope.api.guard import Refused, checked_body
from stepscope.api.wire import Json, refusal
from stepscope.web import visitor_of

log = logging.getLogger(__name__)

LOGIN = "/login"  # where gradio_client's `auth=` posts, too
COOKIE_DAYS = 30
MAX_FORM = 4096  # bytes
MAX_PASSES = 8  # cookies of ours in one request: one for each server on this host
PENALTY_SECONDS = 0.5  # for each wrong key, one after another for one address
LONGEST_WAIT = 10  # past this, that address is refused without a look at its key
_CHALLENGE = {"WWW-Authenticate": "Bearer", "Cache-Control": "no-store"}
_FOR_PROGRAMS = "This server needs its API key. Send it in the header `Authorization: Bearer KEY`."
_FOR_VISITORS = "This page needs its key again. Reload the page to enter it."


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


class KeyCheck:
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
        headers, aim = request.headers, (request.method, request.scope["path"])
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        # From another site, only a link to the page is fine.
        has_pass = _same(request.cookies.get(self._cookie, ""), self._pass)
        if aim == ("POST", LOGIN):
            return await self._login(request)
        # A private Space keeps Authorization for its own token; gradio_client sends `token=` under the last name.
        given = (headers.get(name) for name in ("authorization", "x-api-key", "x-hf-authorization"))
        keys = [re.sub(r"(?i)^bearer +", "", key) for key in given if key]
        is_right = any(_same(key, self._key) for key in keys)
        passes = [name for name in request.cookies if name.startswith("stepscope-")]
        if aim == ("GET", "/") or not is_foreign:  # a pass can be made from a guess, so it counts as one
            is_right |= has_pass and len(passes) <= MAX_PASSES
        if (keys or (passes and not has_pass) or is_right) and await self._paced(request, is_right):
            return self._app
        return self._refusal(request)

    async def _paced(self, request: Request, is_right: bool) -> bool:
        """After a wrong key, the right one waits too: a quick answer would otherwise give it away."""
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
        return refusal(path, 401, _FOR_VISITORS if path.startswith("/page/") else _FOR_PROGRAMS, _CHALLENGE)

    async def _login(self, request: Request) -> Response:
        form = parse_qs((await checked_body(request.headers, request.receive, MAX_FORM)).decode())
        if not await self._paced(request, _same(form.get("password", [""])[0].strip(), self._key)):
            return refusal(LOGIN, 401, "That is not the key. Check it, and try again.", _CHALLENGE)
        # A Space's page is a frame on another site, where only a partitioned cookie is kept; that needs https.
        is_secure = request.headers.get("origin", "").startswith("https:") or request.url.scheme == "https"
        reach = "SameSite=None; Secure; Partitioned" if is_secure else "SameSite=Lax"
        cookie = f"{self._cookie}={self._pass}; Path=/; Max-Age={COOKIE_DAYS * 86400}; HttpOnly; {reach}"
        return Json({"success": True}, headers={"Set-Cookie": cookie, "Cache-Control": "no-store"})
