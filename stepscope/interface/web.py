"""What the interfaces on HTTP share: who the visitor is, and how errors are told."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gradio as gr
from starlette.requests import HTTPConnection

from engines.errors import UserError
from stepscope.service.privacy import without_paths
from stepscope.service.settings import on_space

MAX_BODY = 4_000_000


def visitor_of(request: HTTPConnection) -> str:
    """Whom a request counts against: its address, or on a Space the one that the Space's proxy reports."""
    if on_space():
        # From the right, since a client can write whatever it likes at the left.
        for hop in reversed(request.headers.get("x-forwarded-for", "").split(",")):
            with suppress(ValueError):
                if ipaddress.ip_address(hop.strip()).is_global:
                    return _subscriber(hop.strip())
    return _subscriber(request.client.host) if request.client else "unknown"


def _subscriber(address: str) -> str:
    """Reduce an address to its subscriber's: with IPv6, one home has a whole /64 to choose addresses from."""
    with suppress(ValueError):
        parsed = ipaddress.IPv6Address(address)
        return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
    return address


def sampling_settings(*values: Any) -> dict[str, Any]:
    """Name the sampling settings, given in the order in which every gradio_client endpoint takes them."""
    names = ("max_tokens", "temperature", "seed", "top_k", "top_p", "repetition_penalty", "stop")
    return dict(zip(names, values, strict=True))


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise gr.Error(without_paths(str(error)), print_exception=False) from None
