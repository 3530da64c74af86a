"""Get our own server's page to a browser quickly: compressed, with its scripts named early, and kept for next time."""

import functools
from pathlib import Path

import gradio as gr
from starlette.datastructures import MutableHeaders
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepscope.components import assets

GRADIOS_SCRIPT = '<script type="module" crossorigin'
KEPT = {  # by folder. The names of Gradio's scripts change with their contents, and those of its fonts do not.
    "assets": "private, max-age=31536000, immutable",
    "static": "private, max-age=86400",
}


def _bundled(stem: str) -> str:
    """Give the address of one of Gradio's own scripts."""
    (path,) = Path(gr.__file__).parent.glob(f"templates/frontend/assets/{stem}-*.js")
    return f"./assets/{path.name}"


@functools.cache
def _before_gradio() -> str:
    """Write the tags that go before Gradio's script. It finds each of its files only when the last has arrived."""
    early = [_bundled("Blocks"), _bundled("HTML"), *(f"./page/{name}" for name in assets.modules())]
    links = "".join(f'<link rel="modulepreload" href="{address}">' for address in early)
    patch = (
        f'import {{ AppTree }} from "{_bundled("core")}";'
        'import { buildTabsWhenOpened } from "./page/lazy.js";'
        'import { restore } from "./page/no_timer.js";'
        f'import "{_bundled("statustracker")}";'
        "restore();"
        "buildTabsWhenOpened(AppTree, window.gradio_config);"
    )
    return f'<script type="module">{patch}</script>{links}'


class Delivery:
    """Edits the page that Gradio writes, and lets a browser keep Gradio's files."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._compressed_page = GZipMiddleware(self._page, compresslevel=3)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET":
            return await self._app(scope, receive, send)
        if scope["path"] == "/":
            return await self._compressed_page(scope, receive, send)

        folder = scope["path"].removeprefix("/").partition("/")[0]

        async def keeping(message: Message) -> None:
            if message.get("status") == 200 and folder in KEPT:
                MutableHeaders(scope=message)["Cache-Control"] = KEPT[folder]
            await send(message)

        return await self._app(scope, receive, keeping)

    async def _page(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, page = await assets.page_from(self._app, scope, receive)
        # The configuration comes earlier in the page, and holds the owner's words.
        before, script, after = page.rpartition(GRADIOS_SCRIPT)
        if script:
            page = before + _before_gradio() + script + after
        await HTMLResponse(page, status)(scope, receive, send)
