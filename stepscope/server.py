"""Put the faces on one port, in one Gradio app."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

# Gradio reads these as it is imported. Its server-side rendering puts Node in front, which does not
# forward our routes.
os.environ["GRADIO_SSR_MODE"] = "false"
os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")

import gradio as gr

from engines.errors import UserError
from stepscope.api import endpoints
from stepscope.api import routes as api_routes
from stepscope.service import Service
from stepscope.ui import page
from stepscope.ui import routes as page_routes

MAX_STREAMS = 256  # Gradio's limit on calls in progress; ours are coroutines that wait on the pool


def check_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host} port {port}: {os.strerror(error.errno) if (error.errno or 0) > 0 else error}. "
            "Choose another with --host or --port."
        ) from None


@contextmanager
def serving(service: Service, host: str, port: int) -> Iterator[str]:
    """Serve in background threads, and give the page's address."""
    check_port(host, port)
    with gr.Blocks(title=service.catalog.registry.title or "Stepscope", fill_width=True) as blocks:
        page.render()
        endpoints.register(service)
    _, url, _ = blocks.launch(
        server_name=f"[{host}]" if ":" in host else host,
        server_port=port,
        ssr_mode=False,
        share=False,
        quiet=True,
        prevent_thread_lock=True,
        max_threads=MAX_STREAMS,
        max_file_size=1,  # no endpoint takes a file
        enable_monitoring=False,
        app_kwargs={"routes": [*api_routes.routes(service), *page_routes.routes(service)]},
        **page.launch_options(),
    )
    try:
        service.start()
        yield url
    finally:
        blocks.close(verbose=False)
