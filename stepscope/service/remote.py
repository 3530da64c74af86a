"""Talk to the server of a `remote` entry: wake it, ask it, and leave the moment that we are told to.

Its address and key never reach a message, so httpx's own errors, which quote them, are never passed on.
"""

import asyncio
import json
import os
import re
import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import httpx

from engines import remote
from engines.errors import ContextTooLong, ModelError, PromptError, UserError
from engines.events import Event, Generate, Progress, Request
from stepscope.catalog import Cancelled, Entry

Value = TypeVar("Value")

SLOW_SECONDS = 2.0  # of silence, after which a server is taken to be asleep
WAKE_SECONDS = 600.0  # a GPU host may first have to fetch the weights
ABSENT_SECONDS = 15.0  # for a port that nothing listens on, which a restart explains only for a moment
SILENT_SECONDS = 300.0
MAX_EVENT = 4_000_000  # bytes of one event, or of a list of models
WAKING = Progress("loading", detail="Waking up the model's server")


class KeyRefused(ModelError):
    """The server wants a key, or another one."""


def standing_notes(entry: Entry) -> tuple[str, ...]:
    """Say what a checkpoint's server cannot give. That is known without asking it, and a local one has no such note."""
    return remote.ready(entry.remote, {}).notes if entry.remote else ()


def run(entry: Entry, request: Request | None, put: Callable[[Event], None], cancel: threading.Event) -> None:
    """Put a request to the checkpoint's server. With no request, the server is only woken."""
    if request is not None and (not isinstance(request, Generate) or _has_unsendable_ids(entry, request)):
        raise PromptError(
            f"{entry.label} runs on another server, which sends only text, so it cannot feed this view."
        )
    _until_cancelled(_Server(entry, put).talk(request), cancel)


def _has_unsendable_ids(entry: Entry, request: Generate) -> bool:
    return bool(request.reply_ids or (request.prompt_ids and entry.remote != "openai"))


def models_at(entry: Entry) -> list[str]:
    """List the names of the models that an entry's server offers, which is none if it does not tell."""
    return _until_cancelled(_Server(entry, lambda _: None).names(), threading.Event())


def _until_cancelled(work: Coroutine[Any, Any, Value], cancel: threading.Event) -> Value:
    async def watch() -> Value:
        task = asyncio.ensure_future(work)
        while not (await asyncio.wait([task], timeout=0.1))[0]:
            if cancel.is_set():
                raise Cancelled  # leaving the loop cancels the task, which closes its connection
        return task.result()

    with ThreadPoolExecutor(1, "remote") as thread:  # a notebook's own thread has an event loop already
        try:
            return thread.submit(asyncio.run, watch()).result()
        except KeyboardInterrupt:
            cancel.set()
            raise


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # reading the certificates takes longer than a first token should


def _key(entry: Entry) -> str:
    key = os.environ.get(entry.api_key_env, "").strip() if entry.api_key_env else ""
    if entry.api_key_env and not (key and key.isascii() and key.isprintable()):
        raise ModelError(
            f"{entry.label} needs its server's key. The owner must set {entry.api_key_env} to it."
        )
    return key


async def _read(response: httpx.Response) -> Any:
    """A whole body, as JSON if it is that."""
    body = b""
    async for block in response.aiter_bytes():
        body += block
        if len(body) > MAX_EVENT:
            break
    await response.aclose()
    with suppress(ValueError, RecursionError):
        return json.loads(body)
    return None


async def _events(response: httpx.Response) -> AsyncIterator[str]:
    """The data of each server-sent event. httpx's own lines also end at U+2028, which a model may write."""
    if response.headers.get("content-type", "").startswith("application/json"):  # it does not stream
        yield json.dumps(await _read(response))
        return
    rest = b""
    async for block in response.aiter_bytes():
        *lines, rest = (rest + block).split(b"\n")
        if len(rest) > MAX_EVENT:
            raise ModelError("The model's server sent something that is not a stream of tokens.")
        for line in lines:
            if line.startswith(b"data:") and line[5:].strip():
                yield line[5:].strip().decode(errors="replace")


class _Server:
    def __init__(self, entry: Entry, put: Callable[[Event], None]) -> None:
        assert entry.remote
        self._entry, self._protocol, self._put = entry, entry.remote, put
        self._key = _key(entry)
        self._url = httpx.URL(entry.source)
        base = re.sub(r"(/chat)?/completions$", "", self._url.path.rstrip("/"))
        self._base = base or ("/v1" if entry.remote == "openai" else "")
        self._client = httpx.AsyncClient(
            headers={"User-Agent": "stepscope"}
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=httpx.Timeout(SILENT_SECONDS, connect=ABSENT_SECONDS),
            follow_redirects=True,  # Modal redirects a request that waits long; httpx keeps the key to its origin
            verify=_tls(),
        )

    async def talk(self, request: Generate | None) -> None:
        async with self._connected():
            listed = self._own_record(await self._wake())
            if request is None:
                self._put(remote.ready(self._protocol, listed))
            else:
                await self._ask(request, listed)

    async def names(self) -> list[str]:
        async with self._connected():
            return [str(model["id"]) for model in await self._wake()]

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        label = self._entry.label
        try:
            async with self._client:
                yield
        except remote.Said as said:
            raise ModelError(f"The server of {label} failed: {self._scrubbed(str(said))}") from None
        except httpx.TimeoutException:
            raise ModelError(f"The server of {label} stopped answering. Try again.") from None
        except httpx.HTTPError:
            raise ModelError(f"The connection to the server of {label} broke. Try again.") from None

    async def _wake(self) -> list[dict[str, Any]]:
        """Wait for the server, and give its records of its models, as far as it has any."""
        response = await self._send("GET", "models" if self._protocol == "openai" else "health")
        document = await _read(response)
        if response.status_code not in (200, 404, 405):
            raise self._refusal(response, document)
        data = document.get("data") if isinstance(document, dict) else None
        return [m for m in data if isinstance(m, dict) and "id" in m] if isinstance(data, list) else []

    def _own_record(self, models: list[dict[str, Any]]) -> dict[str, Any]:
        wanted = self._entry.remote_model
        if not models or self._protocol == "nanochat":
            return {"id": wanted}
        if not wanted and len(models) == 1:
            return models[0]
        # Checked here, because llama-server answers to any name with the one model that it has.
        name = wanted or self._entry.id
        for model in models:
            aliases = model["aliases"] if isinstance(model.get("aliases"), list) else []
            if model["id"] in (name, f"{name}:latest") or name in aliases:
                return model
        raise ModelError(
            f"The server of {self._entry.label} does not offer it under that name. "
            "The owner can set `remote_model` to an id from that server's list of models."
        )

    async def _ask(self, request: Generate, listed: dict[str, Any]) -> None:
        call = remote.call(self._protocol, request, listed["id"])
        body, started = call.body, call.started
        response = await self._send("POST", call.path, body)
        while response.status_code != 200:
            document = await _read(response)
            is_bad_request = response.status_code in (400, 422)
            said = json.dumps(document)
            if is_bad_request and any(name in said and name in body for name in remote.EXTENSIONS):
                refused: tuple[str, ...] = remote.EXTENSIONS
                note = "This server refused the top-k or repetition penalty, so it ran without them."
                started = replace(started, notes=(note,))
            elif "logprobs" in body and (is_bad_request or "logprobs" in said):
                refused = remote.LOGPROBS
            else:
                raise self._refusal(response, document)
            body = {name: value for name, value in body.items() if name not in refused}
            response = await self._send("POST", call.path, body)
        if "html" in response.headers.get("content-type", ""):
            raise self._misplaced()
        self._put(remote.ready(self._protocol, listed))
        self._put(started)
        listener = remote.Listener(self._protocol, request, call.body["max_tokens"])
        async for data in _events(response):
            for token in listener.hear(data):
                self._put(token)
            if listener.over:
                break
        self._put(listener.finish())

    async def _send(self, method: str, path: str, body: Any = None) -> httpx.Response:
        """The response as soon as it begins, after waiting out a cold start."""
        url, began = self._url.copy_with(path=f"{self._base}/{path}"), time.monotonic()
        slow = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._put, WAKING)
        try:
            while True:
                try:
                    response = await self._client.send(
                        self._client.build_request(method, url, json=body), stream=True
                    )
                    if response.status_code not in (502, 503, 504):
                        return response
                    await response.aclose()
                    retry, fault = WAKE_SECONDS, f"did not wake up in {WAKE_SECONDS / 60:.0f} minutes"
                except (httpx.ConnectError, httpx.ConnectTimeout):
                    retry, fault = ABSENT_SECONDS, "cannot be reached"
                waited = time.monotonic() - began
                if waited > retry:
                    raise ModelError(
                        f"The server of {self._entry.label} {fault}. Try again, or tell the owner."
                    )
                self._put(WAKING)
                await asyncio.sleep(min(0.25 + waited / 4, 3))
        finally:
            slow.cancel()

    def _refusal(self, response: httpx.Response, document: Any) -> UserError:
        status, server = response.status_code, f"The server of {self._entry.label}"
        said = self._scrubbed(remote.error_text(document)) if document else "it gave no reason."
        if status in (401, 403):
            cure = (
                f"check {self._entry.api_key_env}"
                if self._key
                else "name the key's variable in `api_key_env`"
            )
            return KeyRefused(f"{server} refused our key ({status}). The owner can {cure}.")
        if status == 429:
            return ModelError(f"{server} is too busy. Try again in a moment.")
        if status in (404, 405):
            return self._misplaced()
        if status in (400, 413, 422):
            refusal = ContextTooLong if remote.is_about_context(said) else PromptError
            return refusal(f"{server} refused this request: {said}")
        return ModelError(f"{server} failed ({status}): {said}")

    def _misplaced(self) -> ModelError:
        return ModelError(
            f"There is no such model at the address of {self._entry.label}. "
            "The owner can check `source`, `remote` and `remote_model`."
        )

    def _scrubbed(self, said: str) -> str:
        url = self._url
        private = [self._key, url.password, url.username, url.netloc.decode(), url.host, *url.params.values()]
        for secret in sorted(filter(None, private), key=len, reverse=True):
            said = said.replace(secret, "…")
        said = re.sub(r"\w+://\S+|(?<!\w)/[\w.-]+/\S+", "…", said[:2000])  # its addresses and paths
        return " ".join(said.encode(errors="replace").decode().split())[:300]
