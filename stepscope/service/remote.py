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
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import httpx

from engines import remote
from engines.errors import ContextTooLong, ModelError, PromptError, UserError
from engines.events import Event, Generate, Progress, Request
from stepscope.catalog import Cancelled, Entry

SLOW_SECONDS = 2.0  # of silence, after which a server is taken to be asleep
WAKE_SECONDS = 600.0  # a GPU host may first have to fetch the weights
ABSENT_SECONDS = 15.0  # for a port that nothing listens on, which a restart explains only for a moment
SILENT_SECONDS = 300.0
MAX_EVENT = 4_000_000  # bytes of one event, or of a list of models
WAKING = Progress("loading", detail="Waking up the model's server")


def standing_notes(entry: Entry) -> tuple[str, ...]:
    """Say what a checkpoint's server cannot give. That is known without asking it, and a local one has no such note."""
    return remote.ready(entry.remote, {}).notes if entry.remote else ()


def run(entry: Entry, request: Request | None, put: Callable[[Event], None], cancel: threading.Event) -> None:
    """Put a request to the checkpoint's server. With no request, the server is only woken."""
    if request is not None and (not isinstance(request, Generate) or request.reply_ids or request.prompt_ids):
        raise PromptError(
            f"{entry.label} runs on another server, which sends only text, so it cannot feed this view."
        )

    async def until_cancelled() -> None:
        talk = asyncio.ensure_future(_Server(entry, put).talk(request))
        while not (await asyncio.wait([talk], timeout=0.1))[0]:
            if cancel.is_set():
                raise Cancelled  # leaving the loop cancels the task, which closes its connection
        talk.result()

    asyncio.run(until_cancelled())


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
        label = self._entry.label
        try:
            async with self._client:
                listed = await self._wake()
                if request is None:
                    self._put(remote.ready(self._protocol, listed))
                else:
                    await self._ask(request, listed)
        except remote.Said as said:
            raise ModelError(f"The server of {label} failed: {self._scrubbed(str(said))}") from None
        except httpx.TimeoutException:
            raise ModelError(f"The server of {label} stopped answering. Try again.") from None
        except httpx.HTTPError:
            raise ModelError(f"The connection to the server of {label} broke. Try again.") from None

    async def _wake(self) -> dict[str, Any]:
        """The server's own record of the model, as far as it has one."""
        response = await self._send("GET", "models" if self._protocol == "openai" else "health")
        document = await _read(response)
        wanted = self._entry.remote_model
        if response.status_code not in (200, 404, 405):
            raise self._refusal(response, document)
        data = document.get("data") if isinstance(document, dict) else None
        models = [m for m in data if isinstance(m, dict) and "id" in m] if isinstance(data, list) else []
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
        response, started = await self._send("POST", call.path, call.body), call.started
        if response.status_code in (400, 422):
            document = await _read(response)
            if not any(name in json.dumps(document) for name in remote.EXTENSIONS):
                raise self._refusal(response, document)
            plain = {name: value for name, value in call.body.items() if name not in remote.EXTENSIONS}
            note = "This server refused the top-k or repetition penalty, so it ran without them."
            response, started = await self._send("POST", call.path, plain), replace(started, notes=(note,))
        if response.status_code != 200:
            raise self._refusal(response, await _read(response))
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
            return ModelError(f"{server} refused our key ({status}). The owner can {cure}.")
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
