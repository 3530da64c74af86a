"""The optional API key. It stands before everything on the port, so no route can forget it."""

import hashlib
import hmac
import re
from pathlib import Path
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stepscope.api.wire import Json, refusal

LOGIN = "/login"  # where gradio_client's `auth=` posts, too
COOKIE_DAYS = 30
_CHALLENGE = {"WWW-Authenticate": "Bearer", "Cache-Control": "no-store"}
_FOR_PROGRAMS = "This server needs its API key. Send it in the header `Authorization: Bearer KEY`."
_FOR_VISITORS = "This page needs its key again. Reload the page to enter it."


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


class KeyCheck:
    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key
        self._form = (Path(__file__).parent / "login.html").read_text(encoding="utf-8")
        # A browser keeps a pass made from the key, never the key. It outlasts a restart, but not a new key.
        digest = hmac.new(key.encode(), b"stepscope page", hashlib.sha256).hexdigest()
        self._cookie, self._pass = f"stepscope-{digest[:8]}", digest[8:]  # cookies do not tell ports apart

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        if (scope["path"], request.method) == (LOGIN, "POST"):
            return await (await self._login(request))(scope, receive, send)
        answer = self._app if self._admits(request) else self._refusal(request)
        return await answer(scope, receive, send)

    def _admits(self, request: Request) -> bool:
        headers = request.headers
        # A private Space keeps Authorization for its own token; gradio_client sends `token=` under the last name.
        for name in ("authorization", "x-api-key", "x-hf-authorization"):
            if _same(re.sub(r"(?i)^bearer +", "", headers.get(name, "")), self._key):
                return True
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        # A link to the page is fine.
        if is_foreign and (request.method, request.scope["path"]) != ("GET", "/"):
            return False
        return _same(request.cookies.get(self._cookie, ""), self._pass)

    def _refusal(self, request: Request) -> Response:
        path = request.scope["path"]
        if path == "/health":  # for a host's health check, which has no key
            return Json({"status": "ok", "ready": True})
        if path == "/":
            return HTMLResponse(self._form, 401, _CHALLENGE)
        return refusal(path, 401, _FOR_VISITORS if path.startswith("/page/") else _FOR_PROGRAMS, _CHALLENGE)

    async def _login(self, request: Request) -> Response:
        form = parse_qs((await request.body())[:4096].decode(errors="replace"))
        if not _same(form.get("password", [""])[0].strip(), self._key):
            return refusal(LOGIN, 401, "That is not the key. Check it, and try again.", _CHALLENGE)
        # A Space's page is a frame on another site, where only a partitioned cookie is kept; that needs https.
        is_secure = request.headers.get("origin", "").startswith("https:") or request.url.scheme == "https"
        reach = "SameSite=None; Secure; Partitioned" if is_secure else "SameSite=Lax"
        cookie = f"{self._cookie}={self._pass}; Path=/; Max-Age={COOKIE_DAYS * 86400}; HttpOnly; {reach}"
        return Json({"success": True}, headers={"Set-Cookie": cookie, "Cache-Control": "no-store"})
