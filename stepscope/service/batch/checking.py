"""Hold answers back until the model that gave them has passed its check against float32."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait

from engines.events import Progress
from stepscope.catalog import Cancelled
from stepscope.pool.loading.fidelity_check import CHECKING
from stepscope.service.results import Answer
from stepscope.service.service import Service

PRECISIONS = 7  # ways to run a model, each tried after the one before has failed its check


def wait_for_checks(
    service: Service,
    answers: Sequence[Answer],
    cancel: threading.Event,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> bool:
    """Put the check's verdict into each answer. Give False if one failed, and must be asked for again."""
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
