"""An evaluation as one Ray task for each checkpoint. Workers measure; the caller alone keeps the results."""

import importlib
import logging
import socket
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import engines
import stepscope
from engines.errors import UserError
from stepscope.catalog import Entry, Registry, TrainingRun, dump_registry
from stepscope.features.evaluate.measuring import Prompter
from stepscope.features.evaluate.running import Checkpoint, Evaluation, Manner, Step, Store, steps
from stepscope.service.service import Service
from stepscope.service.settings import Settings
from stepscope.suites.items import Item

ATTEMPTS = 3  # for one checkpoint, in a row, without a new result

log = logging.getLogger(__name__)


def _task(
    entry: Entry,
    settings: Settings,
    items: Mapping[str, Item],
    manner: Manner,
    done: Mapping[str, Collection[str]],
) -> Iterator[Step | UserError]:
    """A mistake is sent as a value: Ray would wrap a raised one in its traceback."""
    alone = Entry(**entry.model_dump(exclude={"stage"}, exclude_defaults=True) | {"kind": entry.kind})
    with tempfile.TemporaryDirectory() as folder:
        registry = Path(folder, "registry.yaml")
        run = TrainingRun(id=entry.run, label=entry.run, checkpoints=(alone,))
        registry.write_text(dump_registry(Registry(runs=(run,))), encoding="utf-8")
        try:
            with Service(replace(settings, registry=registry, sources=(entry.id,), options={})) as service:
                prompter = Prompter(service, service.entry(entry.id))
                yield from steps(prompter, items, manner, lambda identity: done.get(identity, ()))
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


def run_on_ray(evaluation: Evaluation, on_change: Callable[[Checkpoint], None], address: str) -> None:
    with redirect_stdout(sys.stderr):  # Ray prints the cluster's troubles, which are no part of the results
        ray = _connect(address)
        try:
            _run(ray, evaluation, on_change)
        finally:
            ray.shutdown()


def _run(ray: Any, evaluation: Evaluation, on_change: Callable[[Checkpoint], None]) -> None:
    settings = replace(evaluation.service.settings, threads=evaluation.service.settings.threads or 1)
    cpus, gpus = settings.threads, int(settings.device == "cuda")
    # Ray's own retries would start a checkpoint from its first item.
    task = ray.remote(max_retries=0, num_cpus=cpus, num_gpus=gpus)(_task)
    items = ray.put(evaluation.items)
    running: dict[Any, Checkpoint] = {}
    losses: Counter[Checkpoint] = Counter()
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
        log.warning("No node has the CPUs and GPUs for a task (see --threads and --device). Waiting for one.")

    def submit(checkpoint: Checkpoint) -> None:
        identity = checkpoint.identity or Store().identity(evaluation.address(checkpoint.entry))
        done = {identity: {*evaluation.stored(identity), *checkpoint.results}} if identity else {}
        stream = task.remote(checkpoint.entry, settings, items, evaluation.manner, done)
        running[stream] = checkpoint

    def hear(stream: Any, checkpoint: Checkpoint) -> None:
        try:
            step = ray.get(next(stream))
        except StopIteration:
            checkpoint.finished = True
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            cause = str(error).strip().splitlines()[-1]
            checkpoint.error = f"Its Ray task failed ({cause}). Every node needs Stepscope's dependencies."
        except ray.exceptions.RayError as error:  # the worker or its node is gone
            losses[checkpoint] += 1
            if losses[checkpoint] < ATTEMPTS:
                log.warning("%s: its Ray worker was lost, so another carries on.", checkpoint.entry.id)
                submit(checkpoint)
            else:
                checkpoint.error = (
                    f"{ATTEMPTS} Ray workers were lost in a row ({type(error).__name__}). Run again."
                )
        else:
            if isinstance(step, UserError):
                checkpoint.error = str(step)
            else:
                evaluation.absorb(checkpoint, step)
                running[stream] = checkpoint
                if isinstance(step, dict):
                    losses[checkpoint] = 0
        checkpoint.finished |= bool(checkpoint.error)
        on_change(checkpoint)

    for checkpoint in evaluation.checkpoints:
        submit(checkpoint)
    while running:
        for stream in ray.wait(list(running), num_returns=1, timeout=1)[0]:
            hear(stream, running.pop(stream))
