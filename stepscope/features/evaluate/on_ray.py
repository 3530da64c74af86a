"""An evaluation as one Ray task for each checkpoint. Workers measure; the caller alone keeps the results."""

import importlib
import logging
import socket
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import engines
import stepscope
from engines.errors import UserError
from stepscope.catalog import Entry, Registry, Run, dump_registry
from stepscope.features.evaluate.measuring import Prompter
from stepscope.features.evaluate.running import Checkpoint, Evaluation, Step, steps
from stepscope.features.evaluate.suites import Item
from stepscope.service.service import Service
from stepscope.service.settings import Settings

ATTEMPTS = 3  # for one checkpoint, in a row, without a new result

log = logging.getLogger(__name__)


def _task(
    entry: Entry,
    settings: Settings,
    items: Mapping[str, Item],
    max_tokens: int,
    batch: int,
    done: Mapping[str, Collection[str]],
) -> Iterator[Step | UserError]:
    """A mistake is sent as a value: Ray would wrap a raised one in its traceback."""
    alone = Entry(**entry.model_dump(exclude={"stage"}, exclude_defaults=True) | {"kind": entry.kind})
    with tempfile.TemporaryDirectory() as folder:
        registry = Path(folder, "registry.yaml")
        run = Run(id=entry.run, label=entry.run, checkpoints=(alone,))
        registry.write_text(dump_registry(Registry(runs=(run,))), encoding="utf-8")
        try:
            with Service(replace(settings, registry=registry, sources=(entry.id,), options={})) as service:
                prompter = Prompter(service, service.entry(entry.id))
                yield from steps(prompter, items, max_tokens, batch, lambda identity: done.get(identity, ()))
        except UserError as error:
            yield UserError(str(error))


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


def run_on_ray(
    evaluation: Evaluation, on_change: Callable[[Checkpoint], None], address: str, *, batch: int = 1
) -> None:
    with redirect_stdout(sys.stderr):  # Ray prints the cluster's troubles, which are no part of the results
        ray = _connect(address)
        try:
            _RayRun(ray, evaluation, on_change, batch).run()
        finally:
            ray.shutdown()


class _RayRun:
    def __init__(
        self, ray: Any, evaluation: Evaluation, on_change: Callable[[Checkpoint], None], batch: int
    ) -> None:
        self._ray, self._evaluation, self._on_change, self._batch = ray, evaluation, on_change, batch
        self._settings = replace(
            evaluation.service.settings, threads=evaluation.service.settings.threads or 1
        )
        needs = {"num_cpus": self._settings.threads, "num_gpus": int(self._settings.device == "cuda")}
        # Ray's own retries would start a checkpoint from its first item.
        self._task = ray.remote(max_retries=0, **needs)(_task)
        self._items = ray.put(evaluation.items)
        self._running: dict[Any, Checkpoint] = {}
        self._losses = dict.fromkeys(evaluation.checkpoints, 0)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(
            n.get("CPU", 0) >= needs["num_cpus"] and n.get("GPU", 0) >= needs["num_gpus"] for n in nodes
        ):
            log.warning(
                "No node has the CPUs and GPUs for a task (see --threads and --device). Waiting for one."
            )

    def run(self) -> None:
        for checkpoint in self._evaluation.checkpoints:
            self._submit(checkpoint)
        while self._running:
            for stream in self._ray.wait(list(self._running), num_returns=1, timeout=1)[0]:
                self._hear(stream)

    def _submit(self, checkpoint: Checkpoint) -> None:
        evaluation = self._evaluation
        identity = checkpoint.identity or evaluation.last_identity(checkpoint)
        done = {identity: {*evaluation.stored(identity), *checkpoint.results}} if identity else {}
        arguments = (self._settings, self._items, evaluation.max_tokens, self._batch, done)
        self._running[self._task.remote(checkpoint.entry, *arguments)] = checkpoint

    def _hear(self, stream: Any) -> None:
        checkpoint, errors = self._running.pop(stream), self._ray.exceptions
        try:
            step = self._ray.get(next(stream))
        except StopIteration:
            checkpoint.finished = True
        except (errors.RayTaskError, errors.RuntimeEnvSetupError) as error:
            cause = str(error).strip().splitlines()[-1]
            checkpoint.error = f"Its Ray task failed ({cause}). Every node needs Stepscope's dependencies."
        except errors.RayError as error:  # the worker or its node is gone
            self._losses[checkpoint] += 1
            if self._losses[checkpoint] < ATTEMPTS:
                log.warning("%s: its Ray worker was lost, so another carries on.", checkpoint.entry.id)
                self._submit(checkpoint)
            else:
                checkpoint.error = (
                    f"{ATTEMPTS} Ray workers were lost in a row ({type(error).__name__}). Run again."
                )
        else:
            if isinstance(step, UserError):
                checkpoint.error = str(step)
            else:
                self._evaluation.absorb(checkpoint, step)
                self._running[stream] = checkpoint
                if isinstance(step, dict):
                    self._losses[checkpoint] = 0
        checkpoint.finished |= bool(checkpoint.error)
        self._on_change(checkpoint)
