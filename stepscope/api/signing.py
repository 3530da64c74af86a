"""Serve the page so that it works in a private Space's frame without cookies. assets/page/sign.js says how."""

import functools
import re
from pathlib import Path
from urllib.parse import parse_qs, quote

import gradio as gr
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stepscope.components import assets

_OWN_FILE = re.compile(r"""(<(?:script|link)\b[^<>]*\b(?:src|href)=")(\.?/[\w./-]+)(?=")""")


@functools.cache
def _script() -> str:
    bundled = Path(gr.__file__).parent.glob("templates/frontend/assets/*.js")
    paths = [*(f"assets/{p.name}" for p in bundled), *(f"page/{name}" for name in assets.modules())]
    return (
        f'<script data-modules="{" ".join(paths)}">{(assets.FOLDER / "sign.js").read_text("utf-8")}</script>'
    )


def signed(page: str, signature: str) -> str:
    """The page with the signature in the address of each of its files, and the script that signs the rest."""
    query = f"?__sign={quote(signature, safe='')}"
    page = _OWN_FILE.sub(lambda found: found[0] + query, page)
    return re.sub(r"<base [^>]*>|(?=<title>)", lambda found: found[0] + _script(), page, count=1)


class Signing:
    """Signs the page for a request whose own address is signed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_page = (scope.get("method"), scope.get("path")) == ("GET", "/")
        signatures = parse_qs(scope["query_string"].decode("latin-1")).get("__sign") if is_page else None
        if not signatures:
            return await self._app(scope, receive, send)
        status, page = await assets.page_from(self._app, scope, receive)
        headers = {"Cache-Control": "no-store"}
        return await HTMLResponse(signed(page, signatures[0]), status, headers)(scope, receive, send)
