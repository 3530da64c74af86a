"""A server's model answers before its check is over. Whatever is to be stored waits for the verdict."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait

from engines.events import Progress
from stepscope.catalog import Cancelled
from stepscope.pool.load_job import CHECKING
from stepscope.service.answers import Answer
from stepscope.service.service import Service

WAYS = 3  # to run a model, each tried after the one before has failed its check


def settle(
    service: Service,
    answers: Sequence[Answer],
    cancel: threading.Event,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> bool:
    """Put the verdict into each answer. False if one failed: ask again, and the model runs in a truer way."""
    for answer in answers:
        if answer.ready:
            verdict = service.checks.settled(answer.ready)
            while not wait([verdict], timeout=0.1).done:
                on_progress(CHECKING)
                if cancel.is_set():
                    raise Cancelled
            answer.ready = verdict.result()
            if answer.ready is None:
                return False
    return True
