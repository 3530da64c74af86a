"""Reading a program's request and answering it, for as long as it stays connected. No route is defined here."""

import asyncio
import json
import logging
import math
from collections.abc import AsyncGenerator, Coroutine, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from engines.errors import Busy, ModelError, UserError
from engines.events import Done, Event, Failed, Ready
from stepscope.service.requests import explain

log = logging.getLogger(__name__)

Body = TypeVar("Body", bound=BaseModel)
Result = TypeVar("Result")
UPDATE_SECONDS = 0.08
SSE = "text/event-stream"
CHECK_HEADER = "X-Stepscope-Check"
CUT_HEADER = "X-Stepscope-Prompt-Cut"
CLIENT_LEFT = 499  # nginx's status for it; only the log sees it


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False).encode()


def finite(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values with null in place of NaN, which JSON lacks and a research model's probe may read."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(part) for part in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return {name: plain(value) for name, value in values.items()}


def event(data: Mapping[str, Any]) -> str:
    """A server-sent event. It is ASCII, since some clients also end a line at U+2028."""
    return f"data: {json.dumps(data)}\n\n"


def with_check(response: Response, ready: Ready | None) -> Response:
    """Say in a header that the model is still being checked, for replies whose body has no place for it."""
    if ready and ready.check:
        response.headers[CHECK_HEADER] = ready.check
    return response


def error_of(last: Event) -> UserError | None:
    """Why a channel ended early, if it did. While its client is connected, only the server cancels one."""
    if isinstance(last, Failed):
        return last.as_error()
    if isinstance(last, Done) and last.finish_reason == "cancelled":
        return ModelError("The reply was cancelled by the server. Try again.")
    return None


def status_of(error: UserError) -> tuple[int, dict[str, str]]:
    if isinstance(error, Busy):
        return 429, {"Retry-After": str(error.retry_after)}
    if isinstance(error, ModelError):
        return 500, {}
    return 400, {}


def refusal(path: str, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return Json(_error(path, status, message), status, headers)


def _error(path: str, status: int, message: str) -> dict[str, Any]:
    """An error's body, in the shape that this path's clients know."""
    if path == "/v1" or path.startswith("/v1/"):
        return openai_error(status, message)
    return {"error": message}


def openai_error(
    status: int, message: str, code: str | None = None, param: str | None = None
) -> dict[str, Any]:
    if status >= 500:
        kind = "server_error"
    elif status == 429:
        kind = "rate_limit_error"
    else:
        kind = "invalid_request_error"
    code = code or {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


async def read(request: Request, shape: type[Body]) -> Body:
    """Parse a body, whose size and nesting the guard has limited. A null takes the field's default."""
    # `curl -d` names another type, and means no harm. A page must name this one, which makes its browser ask first.
    is_json = request.headers.get("content-type", "").startswith("application/json")
    if "origin" in request.headers and not is_json:
        raise UserError("Send this request as application/json.")
    try:
        fields = json.loads(await request.body() or "{}")
    except ValueError as error:
        raise UserError(f"The request is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise UserError("The request must be a JSON object.")
    try:
        return shape.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise explain(error) from None


async def while_connected(request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """Cancel `work` if the client leaves. The request's body must have been read."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def streamed(request: Request, parts: AsyncGenerator[str], media_type: str) -> Response:
    """Stream the parts. The status waits for the first, so that whatever is raised before it is an HTTP error."""

    async def first() -> str:
        return await anext(parts, "")

    async def whole(opening: str) -> AsyncGenerator[str]:
        yield opening
        try:
            async for part in parts:
                yield part
        except UserError as error:
            if media_type != SSE:
                raise
            yield event(_error(request.scope["path"], status_of(error)[0], str(error)))

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no", "X-Content-Type-Options": "nosniff"}
    opening = await while_connected(request, first())
    response = _Streamed(whole(opening), 200, headers, media_type)
    response.source = parts
    return response


class _Streamed(StreamingResponse):
    source: AsyncGenerator[str]  # closed however the response ends, which stops its work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self.source):
            try:
                await super().__call__(scope, receive, send)
            except UserError:
                # Plain text has no way to tell of a failure but to break off, which leaving it unfinished does.
                log.warning("A plain-text reply failed, and its connection was broken off.")
