"""Under which key a checkpoint's results are stored, and when: only once its check has a verdict."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait

from engines import readers
from engines.events import Progress, Ready
from engines.identity import Identity, digest
from engines.precision_plan import PrecisionPlan, can_narrow
from engines.spec import GGUFS
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.loading.fidelity_check import CHECKING
from stepscope.service.results import Answer
from stepscope.service.service import Service

BACKENDS = 3  # to run a model, each tried after the one before has failed its check


def identify(service: Service, entry: Entry) -> Identity | None:
    """None where there is no telling: on another server, before a download, or on demand and not loaded."""
    if entry.expert_cache:
        key = service.catalog.key(entry)
        loaded = (resident.identity for resident in service.pool.residents() if resident.key == key)
        return next((identity for identity in loaded if identity and identity.is_current()), None)
    spec = None if entry.remote else service.catalog.local_spec(entry)
    return service.catalog.identify(spec) if spec else None


def results_key(identity: Identity, entry: Entry) -> str:
    """It reads the weights, the first time. Copies of one model share it."""
    return digest(identity.content(), entry.kind, entry.template, *filter(None, [entry.system]))


def key_as_run(key: str, ready: Ready) -> str:
    """What a rounded model says unchecked holds for that rounding alone, which a later check may reject."""
    precision = "q8" if ready.precision == "Q8_0" else ready.precision
    return f"{key} {ready.runtime} {precision}" if ready.check == "not checked" else key


def key_if_unchecked(key: str, service: Service, identity: Identity) -> str:
    """`key_as_run`, if the model were loaded now and not checked."""
    spec = identity.spec
    if spec.fetch or not can_narrow(spec) or readers.inspect(spec).format in GGUFS:
        return key
    backend, _ = PrecisionPlan(spec, service.catalog.native_folder).choose()
    return key if backend.precision == "float32" else f"{key} {backend.runtime} {backend.precision}"


def wait_for_checks(
    service: Service,
    answers: Sequence[Answer],
    cancel: threading.Event,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> bool:
    """Put the verdict into each answer. False if one failed: ask again, and the model runs in a truer way."""
    for answer in answers:
        if answer.ready:
            verdict = service.checks.final_ready(answer.ready)
            while not wait([verdict], timeout=0.1).done:
                on_progress(CHECKING)
                if cancel.is_set():
                    raise Cancelled
            answer.ready = verdict.result()
            if answer.ready is None:
                return False
    return True
