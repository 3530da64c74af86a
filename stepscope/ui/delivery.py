"""Get our own server's page to a browser quickly: compressed, with its scripts named early, and kept for next time."""

import functools
import gzip
from pathlib import Path

import gradio as gr
from starlette.datastructures import Headers
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stepscope.components import assets

BUNDLE = Path(gr.__file__).parent / "templates/frontend/assets"
GRADIOS_SCRIPT = '<script type="module" crossorigin'
GZIP_LEVEL = 3
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
FOR_GOOD = "private, max-age=31536000, immutable"  # the names of Gradio's files change with their contents
FOR_A_DAY = "private, max-age=86400"
WHILE_UNCHANGED = "no-cache"  # or an upgrade would mix old modules with new


def _bundled(stem: str) -> str:
    """Give the address of one of Gradio's own scripts."""
    (path,) = BUNDLE.glob(f"{stem}-*.js")
    return f"./assets/{path.name}"


@functools.cache
def _patch() -> str:
    """Write the script that changes Gradio before it starts."""
    return (
        f'<script type="module">import {{ AppTree }} from "{_bundled("core")}";'
        'import { buildTabsWhenOpened } from "./page/lazy.js";'
        'import { restore } from "./page/no_timer.js";'
        f'import "{_bundled("statustracker")}";'
        "restore(); buildTabsWhenOpened(AppTree, window.gradio_config);</script>"
    )


@functools.cache
def _preloads() -> str:
    """Name the scripts that would otherwise be found only when the one before has run."""
    early = [_bundled("Blocks"), _bundled("HTML"), *(f"./page/{name}" for name in assets.modules())]
    return "".join(f'<link rel="modulepreload" fetchpriority="low" href="{address}">' for address in early)


@functools.cache
def _files() -> dict[str, tuple[Path, str]]:
    """List the scripts and styles by their address, each with how long a browser may keep it."""
    files = {
        f"/assets/{path.name}": (path, FOR_GOOD) for path in BUNDLE.iterdir() if path.suffix in MEDIA_TYPES
    }
    files |= {f"/page/{name}": (assets.FOLDER / name, WHILE_UNCHANGED) for name in assets.modules()}
    return files | {"/page/plotly.js": (assets.plotly_script(), FOR_A_DAY)}


@functools.cache
def _compressed(path: Path, version: str) -> bytes:
    """Compress a file once for each version of it."""
    return gzip.compress(path.read_bytes(), GZIP_LEVEL)


def _file(address: str, asked: Headers) -> Response:
    path, keeping = _files()[address]
    stat = path.stat()
    version = f'"{stat.st_mtime_ns}-{stat.st_size}"'
    headers = {"Cache-Control": keeping, "ETag": version, "Vary": "Accept-Encoding"}
    if asked.get("if-none-match") == version:
        return Response(status_code=304, headers=headers)
    headers["Content-Encoding"] = "gzip"
    return Response(_compressed(path, version), headers=headers, media_type=MEDIA_TYPES[path.suffix])


class Delivery:
    """Edits the page that Gradio writes, and serves its ninety files, which Gradio would compress at each request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._compressed_page = GZipMiddleware(self._page, compresslevel=GZIP_LEVEL)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp = self._app
        if scope.get("method") == "GET":
            asked = Headers(scope=scope)
            if scope["path"] == "/":
                answer = self._compressed_page
            elif scope["path"] in _files() and "gzip" in asked.get("accept-encoding", ""):
                answer = _file(scope["path"], asked)
        await answer(scope, receive, send)

    async def _page(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, page = await assets.page_from(self._app, scope, receive)
        # The configuration comes earlier in the page, and holds the owner's words.
        before, script, after = page.rpartition(GRADIOS_SCRIPT)
        if script:
            page = before + _patch() + script + after.replace("</head>", f"{_preloads()}</head>", 1)
        await HTMLResponse(page, status)(scope, receive, send)
