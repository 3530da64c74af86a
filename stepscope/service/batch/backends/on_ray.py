"""The back end of a Ray cluster: an actor for each checkpoint, which runs a pool of its own. Only the caller stores."""

import importlib
import logging
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import engines
import stepscope
from engines.errors import ModelError, UserError
from engines.events import Event, Progress, Request
from stepscope.catalog import Cancelled, Entry, Registry, TrainingRun, dump_registry
from stepscope.service.abilities import ON_RAY, Abilities
from stepscope.service.batch.backends import Listener, WorkerLost
from stepscope.service.batch.backends.local import LocalSession
from stepscope.service.batch.keys import KeyedBy, Keys
from stepscope.service.service import Service
from stepscope.service.settings import Settings

log = logging.getLogger(__name__)

CLOSE_SECONDS = 5  # for an actor to end its workers, before it is killed


@contextmanager
def joined(address: str, settings: Settings) -> Iterator["RayCluster"]:
    with redirect_stdout(sys.stderr):  # Ray prints the cluster's troubles, which are no part of the results
        ray = _connect(address)
        try:
            yield RayCluster(ray, settings)
        finally:
            ray.shutdown()


def _connect(address: str) -> Any:
    try:
        ray = importlib.import_module("ray")
    except ImportError:
        raise UserError('--ray needs Ray. In Stepscope\'s folder, run: pip install ".[ray]"') from None
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            place = urlsplit(f"//{address}")
            if "/" in address or not (place.hostname and place.port):
                raise ValueError("it should be the head node's HOST:PORT, or auto")
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        code = [str(Path(module.__path__[0])) for module in (engines, stepscope)]
        # This very code goes to the workers, so no other version of it can have a part in the results.
        shipped = {"py_modules": code, "excludes": ["__pycache__", "/shipped"]}
        ray.init(address, runtime_env=shipped, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot join a Ray cluster at {address}: {str(error).rstrip('.')}. Check --ray against `ray status`."
        ) from None
    return ray


class RayCluster:
    checkpoints_at_once = 256  # Ray queues those that it has no room for, and may add nodes for them
    identifies = True

    def __init__(self, ray: Any, settings: Settings) -> None:
        self._ray = ray
        self._settings = replace(settings, threads=settings.threads or 1, ray=None)
        cpus = self._settings.threads
        gpus = 1 if settings.device == "cuda" else 0
        self._actor_class = ray.remote(num_cpus=cpus, num_gpus=gpus)(_Actor)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            log.warning(
                "No node has the CPUs and GPUs for a task (see --threads and --device). Waiting for one."
            )

    def abilities(self, entry: Entry) -> Abilities | None:
        return None if entry.remote else ON_RAY

    def open(self, entry: Entry, partners: Sequence[Entry], cancel: threading.Event) -> "RaySession":
        return RaySession(self._ray, self._actor_class.remote(entry, partners, self._settings), cancel)


class RaySession:
    def __init__(self, ray: Any, actor: Any, cancel: threading.Event) -> None:
        self._ray = ray
        self._actor = actor
        self._cancel = cancel

    def keys(self, entry: Entry, keyed_by: KeyedBy) -> Keys | None:
        keys: Keys | None = self._call("keys", entry.id, keyed_by)
        return keys

    def is_current(self) -> bool:
        return bool(self._call("is_current"))

    def run(self, requests: Sequence[Request | None], hear: Listener) -> None:
        for index, event in self._call("run", requests):
            hear(index, event)

    def widen_context(self, needed: int) -> bool:
        return bool(self._call("widen_context", needed))

    def close(self) -> None:
        if not self._cancel.is_set():
            with suppress(self._ray.exceptions.RayError):
                self._ray.get(self._actor.close.remote(), timeout=CLOSE_SECONDS)
        self._ray.kill(self._actor)

    def _call(self, method: str, *arguments: Any) -> Any:
        errors = self._ray.exceptions
        reference = self._actor.call.remote(method, *arguments)
        while not self._ray.wait([reference], timeout=0.5)[0]:
            if self._cancel.is_set():
                raise Cancelled
        try:
            value = self._ray.get(reference)
        except (errors.RayTaskError, errors.RuntimeEnvSetupError) as error:
            raise _task_failed(error) from None
        except errors.RayError as error:
            if getattr(error, "actor_init_failed", False):
                raise _task_failed(error) from None
            raise WorkerLost(type(error).__name__) from None
        if isinstance(value, UserError):
            raise value
        return value


def _task_failed(error: Exception) -> ModelError:
    cause = str(error).strip().splitlines()[-1]
    return ModelError(f"Its Ray task failed ({cause}). Every node needs Stepscope's dependencies.")


class _Actor:
    """A local session, on a node of the cluster."""

    def __init__(self, entry: Entry, partners: Sequence[Entry], settings: Settings) -> None:
        self._entries = [entry, *partners]
        self._settings = settings
        self._stack = ExitStack()
        self._opened: tuple[Service, LocalSession] | None = None

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method, and send a mistake as a value: Ray would wrap a raised one in its traceback."""
        try:
            self._opened = self._opened or self._open()
            return getattr(self, method)(*self._opened, *arguments)
        except UserError as error:
            return UserError(str(error))

    def keys(self, service: Service, session: LocalSession, model: str, keyed_by: KeyedBy) -> Keys | None:
        return session.keys(service.entry(model), keyed_by)

    def is_current(self, service: Service, session: LocalSession) -> bool:
        return session.is_current()

    def widen_context(self, service: Service, session: LocalSession, needed: int) -> bool:
        return session.widen_context(needed)

    def run(
        self, service: Service, session: LocalSession, requests: Sequence[Request | None]
    ) -> list[tuple[int, Event]]:
        events: list[tuple[int, Event]] = []
        session.run(requests, lambda index, event: events.append((index, event)))
        return [(index, event) for index, event in events if not isinstance(event, Progress)]

    def close(self) -> None:
        self._stack.close()

    def _open(self) -> tuple[Service, LocalSession]:
        own = self._entries[0]
        checkpoints = []
        for entry in self._entries:
            fields = entry.model_dump(exclude={"stage"}, exclude_defaults=True)
            checkpoints.append(Entry(**fields | {"kind": entry.kind, "run": own.run}))
        run = TrainingRun(id=own.run, label=own.run, checkpoints=tuple(checkpoints))
        registry = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "registry.yaml")
        registry.write_text(dump_registry(Registry(runs=(run,))), encoding="utf-8")
        sources = tuple(entry.id for entry in checkpoints)
        settings = replace(self._settings, registry=registry, sources=sources, options={}, default_model=None)
        service = self._stack.enter_context(Service(settings))
        return service, LocalSession(service, service.entry(own.id), "", threading.Event())
