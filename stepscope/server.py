"""Put the interfaces on one port, behind one guard."""

import ipaddress
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import stepscope.gradio_import  # noqa: F401

# isort: split
import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp

from engines.errors import UserError
from stepscope import gradio_patches
from stepscope.api import gradio_endpoints
from stepscope.api import plain as api_routes
from stepscope.api.guard import LOGIN, Guard, HostCheck, KeyCheck, RequestLog
from stepscope.api.signing import Signing
from stepscope.api.uploads import MAX_UPLOAD, Uploads
from stepscope.api.wire import CHECK_HEADER, CUT_HEADER
from stepscope.components import assets
from stepscope.service import Service
from stepscope.ui import Page, theme
from stepscope.ui.delivery import Delivery

log = logging.getLogger(__name__)

MAX_STREAMS = 256  # Gradio's limit on calls in progress; ours are coroutines that wait on the pool
GRACE_SECONDS = 1  # for open streams to say their last, once we are told to stop
_AROUND_THE_PAGE = """
.app.app.app { padding: 0 0 12px; }
footer > .divider:not(.show-api-divider) { display: none; }
footer button, footer a { color: var(--body-text-color-subdued) !important; }
"""
_NAMED_IN_LOG = {
    "/v1/chat/completions",
    "/v1/completions",
    "/gradio_api/queue/join",
    "/gradio_api/upload",
}


def listen(host: str, port: int) -> socket.socket:
    """Open the port, or say why it cannot be opened."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise UserError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another with --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a small write can wait 40 ms
    return listener


def application(
    service: Service, api_key: str | None, cors_origins: Sequence[str], hosts: Sequence[str], scratch: Path
) -> ASGIApp:
    """Build the page and the API as one application.

    It answers to localhost, to bare addresses, and to names that match `hosts`. Uploads go to `scratch`.
    """
    os.environ["GRADIO_TEMP_DIR"] = str(scratch)
    files = assets.routes()
    with gr.Blocks(title=service.registry.title or "Stepscope", fill_width=True) as blocks:
        Page(service)
        gradio_endpoints.register(service)
    blocks.max_threads = MAX_STREAMS
    blocks.state_session_capacity = 256
    blocks.queue(api_open=False)

    # Mounted rather than launched: a launched Gradio lets every origin in, and nothing can be put before it.
    own = api_routes.routes(service)
    paths = frozenset({LOGIN, *(route.path for route in own if isinstance(route, Route))})
    app = FastAPI(openapi_url=None)
    gradio_patches.patch(blocks)
    # The last one added is the first that a request meets.
    app.add_middleware(Delivery)
    app.add_middleware(Guard, paths=paths, uploads=Uploads(scratch))
    if api_key:
        app.add_middleware(KeyCheck, key=api_key)
    app.add_middleware(Signing)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=list(cors_origins),
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["Retry-After", CHECK_HEADER, CUT_HEADER],
    )
    app.add_middleware(HostCheck, allowed=hosts)
    app.add_middleware(RequestLog, paths=paths | _NAMED_IN_LOG)
    gr.mount_gradio_app(
        app,
        blocks,
        "/",
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
        show_error=False,
        enable_monitoring=False,
        app_kwargs={
            "routes": [*own, *files],
            "exception_handlers": dict(api_routes.EXCEPTION_HANDLERS),
        },
        theme=theme(),
        head=assets.head(),
        css=_AROUND_THE_PAGE,
        favicon_path=assets.FOLDER / "icon.svg",
        footer_links=["api", "gradio"],
        run_history=False,
        max_file_size=MAX_UPLOAD,
    )
    return app


def _address(host: str, port: int) -> str:
    """Where a browser on this machine finds the page."""
    if host in ("0.0.0.0", "::"):
        return f"http://localhost:{port}/"
    if ":" in host:
        return f"http://[{host}]:{port}/"
    return f"http://{host}:{port}/"


@contextmanager
def serving(
    service: Service,
    host: str,
    port: int,
    api_key: str | None,
    cors_origins: Sequence[str],
    allowed_hosts: Sequence[str],
) -> Iterator[str]:
    """Serve in background threads, and give the page's address."""
    with listen(host, port) as listener, TemporaryDirectory(prefix="stepscope-") as scratch:
        is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        hosts = [host, *allowed_hosts] if is_local or allowed_hosts else ["*"]
        config = uvicorn.Config(
            application(service, api_key, cors_origins, hosts, Path(scratch).resolve()),
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="server", daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise UserError("The web server did not start. The log above says why.")
                time.sleep(0.005)
            service.start()
            yield _address(host, listener.getsockname()[1])
        finally:
            # It reports each cut stream as a fault.
            logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
            server.should_exit = True
            service.stop_replies()
            thread.join(GRACE_SECONDS + 1)
