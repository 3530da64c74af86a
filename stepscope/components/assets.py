"""Where a browser gets the components' scripts and styles, and plotly's own copy of plotly.js."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope

from stepscope.catalog import assets_folder

FOLDER = assets_folder() / "page"
_has_routes = False


def plotly_script() -> Path:
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


def styles() -> list[Path]:
    return sorted(FOLDER.glob("*.css"))


def modules() -> list[str]:
    """Give each JavaScript module's path within the folder. sign.js is a plain script."""
    return sorted(
        path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.js") if path.name != "sign.js"
    )


def addresses() -> dict[str, Any]:
    """Give the files' addresses, from the app's root. Under a plain `launch()`, Gradio serves them by path."""
    if _has_routes:
        return {"folder": "page/", "plotly": "page/plotly.js", "styles": []}
    import gradio as gr

    gr.set_static_paths([FOLDER, plotly_script()])
    folder, plotly = (f"gradio_api/file={quote(path.as_posix())}" for path in (FOLDER, plotly_script()))
    return {"folder": f"{folder}/", "plotly": plotly, "styles": [path.name for path in styles()]}


class _Scripts(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"  # or an upgrade would mix old modules with new
        return response


def routes() -> list[BaseRoute]:
    """Make the routes for our own server, which keeps Gradio's file route shut. Call it before building."""
    global _has_routes
    _has_routes = True
    plotly = Route(
        "/page/plotly.js", lambda _: FileResponse(plotly_script(), headers={"Cache-Control": "max-age=86400"})
    )
    return [plotly, Mount("/page", _Scripts(directory=FOLDER))]


def head() -> str:
    """Give the styles for our own page's head, so that nothing jumps."""
    return f"<style>{''.join(path.read_text(encoding='utf-8') for path in styles())}</style>"


async def page_from(app: ASGIApp, scope: Scope, receive: Receive) -> tuple[int, str]:
    """Ask an application for the page, so as to edit it. Give the answer's status and text."""
    said: list[Message] = []

    async def keep(message: Message) -> None:
        said.append(message)

    uncompressed = [(name, value) for name, value in scope["headers"] if name != b"accept-encoding"]
    await app({**scope, "headers": uncompressed}, receive, keep)
    status = next(message["status"] for message in said if "status" in message)
    return status, b"".join(message.get("body", b"") for message in said).decode()
