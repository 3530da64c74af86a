"""Put the interfaces on one port, behind one guard."""

import ipaddress
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace

import stepscope.gradio_import  # noqa: F401

# isort: split
import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp

from engines.errors import UserError
from stepscope.api import gradio_endpoints
from stepscope.api import plain as api_routes
from stepscope.api.guard import LOGIN, Guard, HostCheck, KeyCheck, RequestLog
from stepscope.api.wire import CHECK_HEADER
from stepscope.service import Service
from stepscope.ui import page

log = logging.getLogger(__name__)

MAX_STREAMS = 256  # Gradio's limit on calls in progress; ours are coroutines that wait on the pool
GRACE_SECONDS = 1  # for open streams to say their last, once we are told to stop
_NAMED_IN_LOG = {
    "/v1/chat/completions",
    "/v1/completions",
    "/gradio_api/queue/join",
    "/page/ask",
    "/page/load",
}


def listen(host: str, port: int) -> socket.socket:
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
    service: Service, api_key: str | None, cors_origins: Sequence[str], hosts: Sequence[str]
) -> ASGIApp:
    """It answers to localhost, to bare addresses, and to names that match `hosts`."""
    with gr.Blocks(title=service.registry.title or "Stepscope", fill_width=True) as blocks:
        page.render()
        gradio_endpoints.register(service)
    blocks.max_threads = MAX_STREAMS
    blocks.state_session_capacity = 32  # each keeps its last arguments, which we never read again
    blocks.queue(api_open=False)
    # Its queue looks for work a thousand times a second, and each look takes a core from a model for a moment.
    blocks._queue.sleep_when_free = 0.02
    blocks._queue.progress_update_sleep_when_free = 60  # we use no gr.Progress
    # Gradio prints a failed call's traceback past the log, and its text can list the call's arguments.
    gr.queueing.traceback = SimpleNamespace(print_exc=lambda: log.exception("A gradio_client call failed"))

    # Mounted rather than launched: a launched Gradio lets every origin in, and nothing can be put before it.
    own = api_routes.routes(service)
    paths = frozenset({LOGIN, *(route.path for route in own if isinstance(route, Route))})
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard, paths=paths)  # the last one added is the first that a request meets
    if api_key:
        app.add_middleware(KeyCheck, key=api_key)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=list(cors_origins),
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["Retry-After", CHECK_HEADER],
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
            "routes": [*own, *page.routes(service)],
            "exception_handlers": dict(api_routes.EXCEPTION_HANDLERS),
        },
        **page.launch_options(),
    )
    return app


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
    with listen(host, port) as listener:
        is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        hosts = [host, *allowed_hosts] if is_local or allowed_hosts else ["*"]
        config = uvicorn.Config(
            application(service, api_key, cors_origins, hosts),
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
            shown = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
            yield f"http://{shown}:{listener.getsockname()[1]}/"
        finally:
            # It reports each cut stream as a fault.
            logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
            server.should_exit = True
            service.stop_replies()
            thread.join(GRACE_SECONDS + 1)
