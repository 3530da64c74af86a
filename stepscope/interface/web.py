"""What the interfaces on HTTP share: who the visitor is, their request's body, and how errors are told."""

import ipaddress
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import gradio as gr
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from engines.errors import Busy, UserError
from stepscope.service.privacy import without_paths
from stepscope.service.requests import explain
from stepscope.service.settings import on_space
from stepscope.units import show_bytes

MAX_BODY = 4_000_000
Body = TypeVar("Body", bound=BaseModel)


async def limited(request: Request, limit: int, content_type: str) -> AsyncIterator[bytes]:
    # Another site's page cannot send these content types without the browser asking us first.
    if not request.headers.get("content-type", "").startswith(content_type):
        raise UserError(f"Send this request as {content_type}.")
    size = 0
    async for block in request.stream():
        size += len(block)
        if size > limit:
            raise UserError(f"That is too large: the limit is {show_bytes(limit)}.")
        yield block


async def body(request: Request, shape: type[Body]) -> Body:
    data = b"".join([block async for block in limited(request, MAX_BODY, "application/json")])
    try:
        return shape.model_validate_json(data)
    except ValidationError as error:
        raise explain(error) from None


def post(path: str, shape: type[Body], answer: Callable[[Body, str], object]) -> Route:
    """`answer` gets the body and the visitor, in a thread. What is not a Response is sent as JSON."""

    async def endpoint(request: Request) -> Response:
        result = await run_in_threadpool(answer, await body(request, shape), visitor_of(request))
        return result if isinstance(result, Response) else JSONResponse(result)

    return Route(path, endpoint, methods=["POST"])


async def refusal(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, Busy):
        return JSONResponse({"error": str(error)}, 429, {"Retry-After": str(error.retry_after)})
    return JSONResponse({"error": without_paths(str(error))}, 400)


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
    """With IPv6, one home has a whole /64 to choose addresses from."""
    with suppress(ValueError):
        parsed = ipaddress.IPv6Address(address)
        return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
    return address


def sampling_settings(*values: Any) -> dict[str, Any]:
    """By name, from the order in which every gradio_client endpoint takes them."""
    names = ("max_tokens", "temperature", "seed", "top_k", "top_p", "repetition_penalty", "stop")
    return dict(zip(names, values, strict=True))


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise gr.Error(without_paths(str(error)), print_exception=False) from None
